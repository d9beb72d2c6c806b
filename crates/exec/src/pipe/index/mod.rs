//! One snapshot of a dimension table, held in memory and indexed by its primary key.
//!
//! Only the key and the columns that the pipe reads are loaded. A row with a NULL in its key matches nothing.

mod bytes;
mod column;
mod keys;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{BatchCoalescer, concat_batches};
use datafusion::arrow::datatypes::FieldRef;
use datafusion::catalog::TableProvider;
use datafusion::common::{DataFusionError, Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;
use datafusion_pipes_sql::render;
use futures::TryStreamExt;

use self::column::{Column, used_bytes};
use self::keys::{Keys, NO_ROW};

/// What a row takes in a column of text, before the text itself.
const VIEW_BYTES: usize = size_of::<u128>();
/// The most that is set aside on the word of an estimate, which a host's table may get wrong.
const MAX_BYTES_SET_ASIDE: usize = 1 << 30;

/// What a plan needs of one dimension table.
#[derive(Debug, Clone)]
pub struct Dimension {
    /// The table, as the pipe names it.
    pub name: String,
    /// The table itself.
    pub provider: Arc<dyn TableProvider>,
    /// Selects the key, then the columns that the pipe reads.
    pub(super) query: LogicalPlan,
    pub(super) key_names: Vec<String>,
}

impl Dimension {
    /// Whether an index that was loaded for `other` has the layout that this one needs.
    pub fn has_layout_of(&self, other: &Self) -> bool {
        self.name == other.name
            && self.query.expressions() == other.query.expressions()
            && self.query.schema() == other.query.schema()
    }
}

/// Why a dimension could not be indexed.
#[derive(Debug)]
pub enum IndexError {
    /// Two rows have the same key; the text names it and the remedy.
    DuplicateKey(String),
    /// Anything else.
    Other(DataFusionError),
}

impl<E: Into<DataFusionError>> From<E> for IndexError {
    fn from(error: E) -> Self {
        Self::Other(error.into())
    }
}

/// A dimension's rows, ready to be probed.
pub struct LookupIndex {
    keys: Keys,
    pub(super) columns: Vec<Column>,
    rows: usize,
    _memory: MemoryReservation,
}

impl LookupIndex {
    /// Reads the dimension, whose loaded columns may take `max_bytes`.
    pub async fn load(
        dimension: &Dimension,
        state: &SessionState,
        max_bytes: usize,
    ) -> Result<Self, IndexError> {
        let Dimension { name, key_names, .. } = dimension;
        let memory =
            MemoryConsumer::new(format!("LookupIndex[{name}]")).register(&state.runtime_env().memory_pool);
        let table = read(dimension, state, max_bytes, &memory).await?;

        let (key_columns, columns) = table.columns().split_at(key_names.len());
        let keys = match Keys::build(key_columns)? {
            Ok(keys) => keys,
            Err(row) => return Err(duplicate(dimension, key_columns, row)?),
        };
        let columns = columns.iter().map(Column::new).collect::<Result<Vec<_>>>()?;
        memory.try_resize(
            keys.memory_size() + columns.iter().map(Column::memory_size).sum::<Result<usize>>()?,
        )?;
        Ok(Self { keys, columns, rows: table.num_rows(), _memory: memory })
    }

    /// How many rows the dimension had.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The dimension's row for each key, or NULL.
    pub(super) fn probe(&self, key_columns: &[ArrayRef]) -> Result<UInt32Array> {
        self.keys.probe(key_columns)
    }
}

/// Gathers numbers and text into columns of their final size as they arrive: joining batches holds them twice.
async fn read(
    dimension: &Dimension,
    state: &SessionState,
    max_bytes: usize,
    memory: &MemoryReservation,
) -> Result<RecordBatch> {
    let plan = state.create_physical_plan(&dimension.query).await?;
    let estimate = plan.partition_statistics(None)?.num_rows.get_value().copied().unwrap_or(0);
    let width = |field: &FieldRef| field.data_type().primitive_width().unwrap_or(VIEW_BYTES);
    let row_bytes = plan.schema().fields().iter().map(width).sum::<usize>().max(1);
    let most_rows = max_bytes.min(MAX_BYTES_SET_ASIDE) / row_bytes;
    let room = estimate.min(most_rows).max(state.config().batch_size()).max(1);
    let mut stream = execute_stream(plan, state.task_ctx())?;
    let (mut gathered, mut rows) = (BatchCoalescer::new(stream.schema(), room), 0);
    while let Some(batch) = stream.try_next().await? {
        memory.try_grow(batch.columns().iter().map(used_bytes).sum::<Result<usize>>()?)?;
        rows += batch.num_rows();
        if memory.size() > max_bytes || rows >= NO_ROW as usize {
            return plan_err!(
                "the dimension {} needs more than {max_bytes} bytes in memory; \
                 read fewer of its columns, shrink it, or raise pipes.max_dimension_bytes",
                dimension.name
            );
        }
        gathered.push_batch(batch)?;
    }
    gathered.finish_buffered_batch()?;
    // One batch, unless there was too little room.
    let batches: Vec<_> = std::iter::from_fn(|| gathered.next_completed_batch()).collect();
    Ok(concat_batches(&stream.schema(), &batches)?)
}

fn duplicate(dimension: &Dimension, keys: &[ArrayRef], row: usize) -> Result<IndexError> {
    let mut parts = Vec::new();
    for (name, key) in dimension.key_names.iter().zip(keys) {
        parts.push(format!("{name} = {}", render::to_json(&key.slice(row, 1))?.value(0)));
    }
    Ok(IndexError::DuplicateKey(format!(
        "the dimension {} has more than one row with {}; a primary key must be unique, so remove the duplicates",
        dimension.name,
        parts.join(" and ")
    )))
}

//! One snapshot of a dimension table, held in memory and indexed by its primary key.
//!
//! Only the key and the columns that the pipe reads are loaded. No row keeps the others from being used: one whose key
//! has a NULL, or cannot be cast to the type in which it is compared, matches nothing, and a repeated key fails only
//! the lookups of that key.

mod bytes;
mod column;
mod keys;
mod refreshed;
mod table;

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch, UInt32Array,
};
use datafusion::arrow::compute::{BatchCoalescer, concat_batches, nullif};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use datafusion::physical_plan::execute_stream;
use datafusion_pipes_sql::render;
use futures::TryStreamExt;
use itertools::Itertools;

use self::column::{Column, used_bytes};
use self::keys::{Keys, NO_ROW};
pub use self::refreshed::RefreshedIndex;
pub use self::table::{DimensionTable, declared_keys};
use super::row_expr::{RowExpr, unpack};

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
    /// The name of each column of the key, and its conversion from a column of `query` to the type that is compared.
    pub(super) keys: Vec<(String, Expr)>,
}

impl Dimension {
    /// Whether an index that was loaded for `other` has the layout that this one needs.
    pub fn has_layout_of(&self, other: &Self) -> bool {
        self.name == other.name
            && self.keys == other.keys
            && self.query.expressions() == other.query.expressions()
            && self.query.schema() == other.query.schema()
    }
}

/// A dimension's rows, ready to be probed.
pub struct LookupIndex {
    name: String,
    key_names: Vec<String>,
    keys: Keys,
    /// For each row, whether a later one has its key. `None` if all keys are unique.
    is_repeated: Option<BooleanArray>,
    pub(super) columns: Vec<Column>,
    rows: usize,
    faults: Vec<String>,
    _memory: MemoryReservation,
}

/// What a batch of keys found.
pub(super) struct Matches {
    /// The dimension's row for each key. NULL for a miss, and for a failure.
    pub(super) rows: UInt32Array,
    /// The position of each key that several rows have, with the reason in words.
    pub(super) failures: Vec<(usize, String)>,
}

impl LookupIndex {
    /// Reads the dimension, whose loaded columns may take `max_bytes`.
    pub async fn load(dimension: &Dimension, state: &SessionState, max_bytes: usize) -> Result<Self> {
        let name = dimension.name.clone();
        let memory =
            MemoryConsumer::new(format!("LookupIndex[{name}]")).register(&state.runtime_env().memory_pool);
        let (table, cast_failure) = read(dimension, state, max_bytes, &memory).await?;

        let (key_columns, columns) = table.columns().split_at(dimension.keys.len());
        let (rows, mut repeated) = (table.num_rows(), None);
        let keys = Keys::build(key_columns, &memory, |row| {
            let bits = repeated.get_or_insert_with(|| {
                let mut bits = BooleanBufferBuilder::new(rows);
                bits.append_n(rows, false);
                bits
            });
            bits.set_bit(row as usize, true);
        })?;
        let is_repeated = repeated.map(|mut bits| BooleanArray::new(bits.finish(), None));
        let columns = columns.iter().map(Column::new).collect::<Result<Vec<_>>>()?;
        memory.try_resize(
            keys.memory_size()
                + is_repeated.as_ref().map_or(0, Array::get_buffer_memory_size)
                + columns.iter().map(Column::memory_size).sum::<Result<usize>>()?,
        )?;

        let key_names: Vec<_> = dimension.keys.iter().map(|(name, _)| name.clone()).collect();
        let mut faults = Vec::new();
        if let Some(row) = is_repeated.as_ref().and_then(|bits| bits.values().set_indices().next()) {
            faults.push(repeated_key(&name, &key_names, key_columns, row)?);
        }
        faults.extend(cast_failure.map(|reason| {
            format!("the dimension {name} has a key that no record can match ({reason}); correct or delete its row")
        }));
        Ok(Self { name, key_names, keys, is_repeated, columns, rows, faults, _memory: memory })
    }

    /// How many rows the dimension had.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The first repeated key and the first that could not be cast, if there are any, each with its remedy.
    pub fn faults(&self) -> &[String] {
        &self.faults
    }

    pub(super) fn probe(&self, key_columns: &[ArrayRef]) -> Result<Matches> {
        let rows = self.keys.probe(key_columns)?;
        let Some(is_repeated) = &self.is_repeated else { return Ok(Matches { rows, failures: Vec::new() }) };
        let has_failed = BooleanArray::from_unary(&rows, |row| is_repeated.value(row as usize));
        let failed = has_failed.iter().positions(|has_failed| has_failed == Some(true));
        let failures = failed.map(|at| Ok((at, repeated_key(&self.name, &self.key_names, key_columns, at)?)));
        Ok(Matches {
            failures: failures.collect::<Result<_>>()?,
            rows: nullif(&rows, &has_failed)?.as_primitive().clone(),
        })
    }
}

/// Gathers numbers and text into columns of their final size as they arrive: joining batches holds them twice.
///
/// Also returns the reason of the first key that could not be cast. Such a key is NULL.
async fn read(
    dimension: &Dimension,
    state: &SessionState,
    max_bytes: usize,
    memory: &MemoryReservation,
) -> Result<(RecordBatch, Option<String>)> {
    let plan = state.create_physical_plan(&dimension.query).await?;
    if plan.properties().boundedness.is_unbounded() {
        return plan_err!(
            "the dimension {} has no end, so it cannot be held in memory; join a table",
            dimension.name
        );
    }
    let (mut fields, mut conversions) = (plan.schema().fields().to_vec(), Vec::new());
    for (field, (_, key)) in fields.iter_mut().zip(&dimension.keys) {
        let data_type = match key.get_type(dimension.query.schema())? {
            DataType::Dictionary(_, values) => *values,
            other => other,
        };
        *field = Arc::new(Field::new(field.name(), data_type, true));
        conversions.push(RowExpr::try_new(key, &plan.schema(), state.execution_props())?);
    }
    let schema = Arc::new(Schema::new(fields));

    let estimate = plan.partition_statistics(None)?.num_rows.get_value().copied().unwrap_or(0);
    let width = |field: &FieldRef| field.data_type().primitive_width().unwrap_or(VIEW_BYTES);
    let row_bytes = schema.fields().iter().map(width).sum::<usize>().max(1);
    let most_rows = max_bytes.min(MAX_BYTES_SET_ASIDE) / row_bytes;
    let room = estimate.min(most_rows).max(state.config().batch_size()).max(1);
    let mut stream = execute_stream(plan, state.task_ctx())?;
    let (mut gathered, mut rows, mut cast_failure) =
        (BatchCoalescer::new(Arc::clone(&schema), room), 0, None);
    while let Some(stored) = stream.try_next().await? {
        let mut columns = stored.columns().to_vec();
        for (column, conversion) in columns.iter_mut().zip(&conversions) {
            let key = conversion.evaluate(&stored)?;
            cast_failure = cast_failure.or(key.failures.into_iter().next().map(|(_, reason)| reason));
            *column = unpack(&key.values)?;
        }
        let batch = RecordBatch::try_new(Arc::clone(&schema), columns)?;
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
    let copy = memory.new_empty();
    copy.try_grow(if batches.len() > 1 { memory.size().min(rows * row_bytes) } else { 0 })?;
    Ok((concat_batches(&schema, &batches)?, cast_failure))
}

fn repeated_key(dimension: &str, key_names: &[String], keys: &[ArrayRef], row: usize) -> Result<String> {
    let mut parts = Vec::new();
    for (name, key) in key_names.iter().zip(keys) {
        parts.push(format!("{name} = {}", render::to_json(&key.slice(row, 1))?.value(0)));
    }
    Ok(format!(
        "the dimension {dimension} has more than one row with {}; a primary key must be unique, so remove the duplicates",
        parts.join(" and ")
    ))
}

//! One snapshot of a dimension table, held in memory and indexed by its primary key.
//!
//! Only the key and the columns that the pipe reads are loaded. A row with a NULL in its key matches nothing.

use std::hash::BuildHasher;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, RecordBatch, UInt32Array};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::catalog::TableProvider;
use datafusion::common::{DataFusionError, Result};
use datafusion::dataframe::DataFrame;
use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::LogicalPlan;
use datafusion_pipes_sql::render;
use foldhash::fast::RandomState;
use futures::TryStreamExt;
use hashbrown::HashTable;

const NO_ROW: u32 = u32::MAX;

/// Integer keys are looked up by position while at least one in this many is in use.
const MAX_DENSE_SPREAD: u64 = 8;

/// A view holds a value of up to this many bytes in itself.
const INLINE_BYTES: u32 = 12;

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
    columns: Vec<ArrayRef>,
    rows: usize,
    _memory: MemoryReservation,
}

enum Keys {
    /// `rows[key - first]`, for integers that lie close together.
    Dense {
        first: i64,
        rows: Vec<u32>,
    },
    Hashed(HashedKeys),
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
        let mut stream = DataFrame::new(state.clone(), dimension.query.clone()).execute_stream().await?;
        let (mut batches, mut rows) = (Vec::new(), 0);
        while let Some(batch) = stream.try_next().await? {
            memory.try_grow(batch.columns().iter().map(used_bytes).sum::<Result<usize>>()?)?;
            rows += batch.num_rows();
            if memory.size() > max_bytes || rows >= NO_ROW as usize {
                return Err(IndexError::Other(DataFusionError::Plan(format!(
                    "the dimension {name} needs more than {max_bytes} bytes in memory; \
                     read fewer of its columns, shrink it, or raise pipes.max_dimension_bytes"
                ))));
            }
            batches.push(batch);
        }
        let table: RecordBatch = concat_batches(&stream.schema(), &batches)?;
        drop(batches);

        let (key_columns, columns) = table.columns().split_at(key_names.len());
        let keys = match Keys::build(key_columns)? {
            Ok(keys) => keys,
            Err(row) => {
                return Err(IndexError::DuplicateKey(describe_duplicate(dimension, key_columns, row)?));
            }
        };
        memory.try_grow(keys.memory_size())?;
        Ok(Self { keys, columns: columns.to_vec(), rows, _memory: memory })
    }

    /// How many rows the dimension had.
    pub fn rows(&self) -> usize {
        self.rows
    }

    pub(super) fn columns(&self) -> &[ArrayRef] {
        &self.columns
    }

    /// The dimension's row for each key, or NULL.
    pub(super) fn probe(&self, key_columns: &[ArrayRef]) -> Result<UInt32Array> {
        let mut rows: Vec<u32> = match &self.keys {
            Keys::Dense { first, rows } => {
                let keys = key_columns[0].as_primitive::<Int64Type>().values().iter();
                keys.map(|key| rows.get(key.wrapping_sub(*first) as usize).copied().unwrap_or(NO_ROW))
                    .collect()
            }
            Keys::Hashed(hashed) => {
                let keys = encode(key_columns)?;
                (0..keys.len()).map(|row| hashed.find(&keys, row).unwrap_or(NO_ROW)).collect()
            }
        };
        let found = NullBuffer::new(BooleanBuffer::collect_bool(rows.len(), |row| rows[row] != NO_ROW));
        let found = NullBuffer::union(Some(&found), incomplete_keys(key_columns).as_ref());
        // Some kernels read the slot under a NULL, so it must be in range.
        for row in &mut rows {
            *row = if *row == NO_ROW { 0 } else { *row };
        }
        Ok(UInt32Array::new(rows.into(), found.filter(|found| found.null_count() > 0)))
    }
}

impl Keys {
    /// The inner error is the first row whose key an earlier row has.
    fn build(columns: &[ArrayRef]) -> Result<Result<Self, usize>> {
        if let [column] = columns
            && let Some(keys) = column.as_primitive_opt::<Int64Type>()
            && let (Some(first), Some(last)) = (keys.iter().flatten().min(), keys.iter().flatten().max())
            && last.abs_diff(first) / MAX_DENSE_SPREAD < keys.len() as u64
        {
            let mut rows = vec![NO_ROW; last.abs_diff(first) as usize + 1];
            for (row, key) in keys.iter().enumerate().filter_map(|(row, key)| Some((row, key?))) {
                if std::mem::replace(&mut rows[key.abs_diff(first) as usize], row as u32) != NO_ROW {
                    return Ok(Err(row));
                }
            }
            return Ok(Ok(Self::Dense { first, rows }));
        }
        Ok(HashedKeys::build(encode(columns)?, incomplete_keys(columns).as_ref()).map(Self::Hashed))
    }

    fn memory_size(&self) -> usize {
        match self {
            Self::Dense { rows, .. } => size_of_val(rows.as_slice()),
            Self::Hashed(hashed) => hashed.rows.allocation_size() + size_of_val(&hashed.keys.views()[..]),
        }
    }
}

/// Any key, as bytes. A short one is hashed and compared as its view, without following a pointer.
struct HashedKeys {
    keys: BinaryViewArray,
    rows: HashTable<u32>,
    hasher: RandomState,
}

impl HashedKeys {
    fn build(keys: BinaryViewArray, valid: Option<&NullBuffer>) -> Result<Self, usize> {
        let mut this =
            Self { rows: HashTable::with_capacity(keys.len()), keys, hasher: RandomState::default() };
        for row in (0..this.keys.len()).filter(|&row| valid.is_none_or(|valid| valid.is_valid(row))) {
            if this.find(&this.keys, row).is_some() {
                return Err(row);
            }
            let hash_of = |row: &u32| hash(&this.hasher, &this.keys, *row as usize);
            this.rows.insert_unique(hash_of(&(row as u32)), row as u32, hash_of);
        }
        Ok(this)
    }

    #[inline]
    fn find(&self, keys: &BinaryViewArray, row: usize) -> Option<u32> {
        let (view, hash) = (keys.views()[row], hash(&self.hasher, keys, row));
        if view as u32 <= INLINE_BYTES {
            self.rows.find(hash, |&candidate| self.keys.views()[candidate as usize] == view).copied()
        } else {
            self.rows.find(hash, |&candidate| self.keys.value(candidate as usize) == keys.value(row)).copied()
        }
    }
}

#[inline]
fn hash(hasher: &RandomState, keys: &BinaryViewArray, row: usize) -> u64 {
    let view = keys.views()[row];
    if view as u32 <= INLINE_BYTES { hasher.hash_one(view) } else { hasher.hash_one(keys.value(row)) }
}

/// Bytes that are equal exactly when the keys are.
fn encode(columns: &[ArrayRef]) -> Result<BinaryViewArray> {
    if let [column] = columns
        && let Some(text) = column.as_string_view_opt()
    {
        return Ok(text.clone().to_binary_view());
    }
    let converter =
        RowConverter::new(columns.iter().map(|column| SortField::new(column.data_type().clone())).collect())?;
    Ok(BinaryViewArray::from(&converter.convert_columns(columns)?.try_into_binary()?))
}

fn incomplete_keys(columns: &[ArrayRef]) -> Option<NullBuffer> {
    columns
        .iter()
        .fold(None, |nulls, column| NullBuffer::union(nulls.as_ref(), column.logical_nulls().as_ref()))
}

/// Batches of one scan share buffers, so their allocated size would count the same bytes many times.
fn used_bytes(column: &ArrayRef) -> Result<usize> {
    match column.data_type() {
        DataType::Utf8View => {
            let text = column.as_string_view();
            Ok(size_of_val(&text.views()[..]) + text.total_buffer_bytes_used())
        }
        DataType::Struct(_) => column.as_struct().columns().iter().map(used_bytes).sum(),
        _ => Ok(column.to_data().get_slice_memory_size()?),
    }
}

fn describe_duplicate(dimension: &Dimension, keys: &[ArrayRef], row: usize) -> Result<String> {
    let mut parts = Vec::new();
    for (name, key) in dimension.key_names.iter().zip(keys) {
        parts.push(format!("{name} = {}", render::to_json(&key.slice(row, 1))?.value(0)));
    }
    Ok(format!(
        "the dimension {} has more than one row with {}; a primary key must be unique, so remove the duplicates",
        dimension.name,
        parts.join(" and ")
    ))
}

//! A row's identity: the file in which it was first inserted, and its position there.
//!
//! So inserting stores nothing. A file of rewritten rows stores their ids as compressed runs after each row group,
//! where no other reader looks: a column would show in a glob over a Parquet table's folder.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, FixedSizeBinaryArray};
use arrow::datatypes::DataType;
use parquet::file::metadata::{KeyValue, ParquetMetaData};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use crate::Result;
use crate::stored::parse_versioned;

/// The type of a row's id. Its bytes mean nothing to callers.
pub const ROW_ID_TYPE: DataType = DataType::FixedSizeBinary(16);

const POSITION_BITS: u32 = 40;
const FOOTER_KEY: &str = "pipes.row-ids";
const VERSION: u32 = 1;
/// The gap from the end of the run before, and the length.
const RUN_BYTES: usize = 16 + 8;

/// The id of the first row inserted into the file at `path`.
pub(crate) fn first_in(path: &str) -> u128 {
    XxHash3_128::oneshot(path.as_bytes()) >> POSITION_BITS << POSITION_BITS
}

/// The ids of consecutive rows, as pairs of a first id and a count.
#[derive(Default)]
pub(crate) struct RowIds(VecDeque<(u128, u64)>);

impl RowIds {
    pub(crate) fn push(&mut self, first: u128, count: u64) {
        match self.0.back_mut() {
            Some((start, length)) if start.wrapping_add((*length).into()) == first => *length += count,
            _ => self.0.push_back((first, count)),
        }
    }

    /// Appends an array of [`ROW_ID_TYPE`] without NULLs.
    pub(crate) fn extend(&mut self, ids: &ArrayRef) {
        for id in ids.as_fixed_size_binary().value_data().as_chunks().0 {
            self.push(u128::from_be_bytes(*id), 1);
        }
    }

    /// Removes the first `rows` ids, or as many as there are.
    pub(crate) fn take(&mut self, rows: usize) -> Result<ArrayRef> {
        let (mut bytes, mut wanted) = (Vec::with_capacity(rows * 16), rows as u64);
        while wanted > 0
            && let Some((first, count)) = self.0.pop_front()
        {
            let taken = count.min(wanted);
            for offset in 0..taken {
                bytes.extend(first.wrapping_add(offset.into()).to_be_bytes());
            }
            if taken < count {
                self.0.push_front((first.wrapping_add(taken.into()), count - taken));
            }
            wanted -= taken;
        }
        Ok(Arc::new(FixedSizeBinaryArray::try_new(16, bytes.into(), None)?))
    }

    pub(crate) fn memory_size(&self) -> usize {
        self.0.capacity() * size_of::<(u128, u64)>()
    }

    pub(crate) fn encode(&self) -> io::Result<Vec<u8>> {
        let (mut bytes, mut end) = (Vec::with_capacity(self.0.len() * RUN_BYTES), 0);
        for &(first, count) in &self.0 {
            bytes.extend(first.wrapping_sub(end).to_le_bytes());
            bytes.extend(count.to_le_bytes());
            end = first.wrapping_add(count.into());
        }
        zstd::encode_all(bytes.as_slice(), 1)
    }

    /// Appends what [`encode`](Self::encode) made.
    pub(crate) fn decode(&mut self, encoded: &[u8]) -> io::Result<()> {
        let mut end = 0_u128;
        for run in zstd::decode_all(encoded)?.chunks(RUN_BYTES) {
            let (gap, count) = run.split_first_chunk().ok_or(io::ErrorKind::UnexpectedEof)?;
            let count = u64::from_le_bytes(count.try_into().map_err(io::Error::other)?);
            let first = end.wrapping_add(u128::from_le_bytes(*gap));
            self.0.push_back((first, count));
            end = first.wrapping_add(count.into());
        }
        Ok(())
    }
}

/// Where in a file the ids are, as its footer says.
#[derive(Serialize, Deserialize)]
pub(crate) struct Directory {
    version: u32,
    /// Tells the file from a copy into which another program carried the footer's entries.
    file: String,
    pub(crate) row_groups: Vec<Range<u64>>,
}

impl Directory {
    pub(crate) fn new(path: &str) -> Self {
        Self { version: VERSION, file: format!("{:032x}", first_in(path)), row_groups: Vec::new() }
    }

    /// `None` if the rows of the file at `path` were inserted there.
    pub(crate) fn read(path: &str, footer: &ParquetMetaData) -> Result<Option<Self>> {
        let mut entries = footer.file_metadata().key_value_metadata().into_iter().flatten();
        let Some(json) = entries.find(|entry| entry.key == FOOTER_KEY).and_then(|entry| entry.value.as_ref())
        else {
            return Ok(None);
        };
        let directory: Self = parse_versioned(path, json.as_bytes(), VERSION)?;
        Ok((directory.file == Self::new(path).file).then_some(directory))
    }

    pub(crate) fn to_entry(&self) -> io::Result<KeyValue> {
        Ok(KeyValue::new(FOOTER_KEY.to_owned(), serde_json::to_string(self)?))
    }
}

//! The delete files that other engines write, and the rows of a data file that they leave.
//!
//! A delete file is read whole, once for all the data files of one listing that it applies to.

mod file;
mod index;

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::datatypes::FieldRef;
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringTreemap;

pub(crate) use self::file::DeleteFile;
use self::file::{Contents, Keys, key_rows};
pub(super) use self::index::DeleteIndex;
use super::StoredFile;
use super::conform::Conformer;
use crate::storage::CONCURRENCY;
use crate::{Result, Table};

/// What has been deleted from one data file.
#[derive(Default)]
pub(super) struct Deletes {
    positions: RoaringTreemap,
    /// Those with the same fields are neighbours.
    keys: Vec<Arc<Keys>>,
}

impl Deletes {
    pub(super) async fn load(table: &Table, file: &StoredFile) -> Result<Self> {
        let loads: Vec<_> = file.deletes.iter().map(|delete| delete.contents(table)).collect();
        let contents: Vec<_> = stream::iter(loads).buffer_unordered(CONCURRENCY).try_collect().await?;
        let mut deletes = Self::default();
        for contents in contents {
            match contents {
                Contents::Positions(by_file) => {
                    by_file.get(file.path()).into_iter().for_each(|positions| deletes.positions |= positions);
                }
                Contents::Keys(keys) => deletes.keys.push(Arc::clone(keys)),
            }
        }
        deletes.keys.sort_by(|left, right| left.field_ids.cmp(&right.field_ids));
        Ok(deletes)
    }

    /// The columns that have to be read to tell which rows are left.
    pub(super) fn columns(&self) -> impl Iterator<Item = &FieldRef> {
        self.keys.iter().flat_map(|keys| &keys.leaves).map(|leaf| &leaf.field)
    }

    /// Which rows are left of a batch as it was read, whose first is at `start` in the file. `None` is all.
    pub(super) fn left_of(
        &self,
        read: &RecordBatch,
        start: u64,
        file: &Conformer,
    ) -> Result<Option<BooleanArray>> {
        if self.positions.is_empty() && self.keys.is_empty() {
            return Ok(None);
        }
        let positions = start..start + read.num_rows() as u64;
        let mut is_left: Vec<_> = positions.map(|position| !self.positions.contains(position)).collect();
        for alike in self.keys.chunk_by(|left, right| left.field_ids == right.field_ids) {
            let rows = key_rows(read, &alike[0].leaves, file)?;
            for (is_left, row) in is_left.iter_mut().zip(&rows) {
                *is_left = *is_left && !alike.iter().any(|keys| keys.values.contains(row.data()));
            }
        }
        Ok(Some(is_left.into()))
    }
}

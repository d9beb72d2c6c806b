//! Which delete files apply to which data file, by Iceberg's rules of partitions and sequence numbers.

use std::collections::HashMap;
use std::sync::Arc;

use iceberg::spec::DataContentType;

use super::DeleteFile;
use crate::metadata::entries::Entry;
use crate::{Partition, Result, StoredFile, Table};

#[derive(Default)]
pub(in crate::read) struct DeleteIndex {
    by_path: HashMap<String, Vec<Arc<DeleteFile>>>,
    by_partition: HashMap<Partition, Vec<Arc<DeleteFile>>>,
    everywhere: Vec<Arc<DeleteFile>>,
}

impl DeleteIndex {
    pub(in crate::read) fn add(&mut self, table: &Table, spec_id: i32, entry: &Entry) -> Result<()> {
        let files = match entry.only_target() {
            Some(path) => self.by_path.entry(path).or_default(),
            None if table.spec(spec_id)?.is_unpartitioned() => &mut self.everywhere,
            None => {
                self.by_partition.entry(Partition::new(spec_id, entry.data_file.partition())).or_default()
            }
        };
        files.push(Arc::new(DeleteFile::new(entry.bare.clone())));
        Ok(())
    }

    /// Those that apply to a file whose rows have this sequence number, always in the same order.
    pub(in crate::read) fn of(
        &self,
        file: &StoredFile,
        sequence_number: Option<i64>,
    ) -> Vec<Arc<DeleteFile>> {
        let in_partition = (!self.by_partition.is_empty()).then(|| self.by_partition.get(&file.partition()));
        let candidates = [self.by_path.get(file.path()), in_partition.flatten(), Some(&self.everywhere)];
        let applies = |delete: &&Arc<DeleteFile>| match delete.entry.content_type() {
            DataContentType::EqualityDeletes => delete.entry.sequence_number > sequence_number,
            _ => delete.entry.sequence_number >= sequence_number,
        };
        let mut deletes: Vec<_> =
            candidates.into_iter().flatten().flatten().filter(applies).cloned().collect();
        deletes.sort_by(|left, right| left.identity().cmp(&right.identity()));
        deletes
    }
}

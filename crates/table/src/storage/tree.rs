//! Folders within folders, as the partitions of a Parquet table make.

use std::collections::BTreeSet;
use std::fs;

use super::{Storage, local_path, on_disk};

impl Storage {
    /// Removes the local folders between `root` and these deleted files, as far as they are empty.
    pub(crate) async fn discard_empty_folders(&self, root: &str, files: BTreeSet<String>) {
        let Some(top) = local_path(root) else { return };
        let removing = on_disk(root, move || {
            for file in files.iter().filter_map(|file| local_path(file)) {
                let mut folders = file.ancestors().skip(1).take_while(|folder| *folder != top);
                _ = folders.try_for_each(fs::remove_dir);
            }
            Ok(())
        });
        _ = removing.await;
    }
}

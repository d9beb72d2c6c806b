//! Folders within folders, as the partitions of a Parquet table make.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use futures::TryStreamExt;

use super::{Place, Storage, if_present, in_store, local_path, on_disk};
use crate::Result;

impl Storage {
    /// The paths of the files at any depth below a folder, from that folder. Links are not followed.
    pub(crate) async fn list_tree(&self, folder: &str) -> Result<Vec<String>> {
        let paths = match self.place(folder)? {
            Place::Local(root) => on_disk(folder, move || walk(&root)).await,
            Place::Remote(store, root) => {
                let below = |path: &str| path[root.as_ref().len()..].trim_start_matches('/').to_owned();
                let paths = store.list(Some(&root)).map_ok(|object| below(object.location.as_ref()));
                in_store(folder, paths.try_collect()).await
            }
        };
        Ok(if_present(paths)?.unwrap_or_default())
    }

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

fn walk(root: &Path) -> io::Result<Vec<String>> {
    let (mut folders, mut files) = (vec![PathBuf::new()], Vec::new());
    while let Some(folder) = folders.pop() {
        let entries = match fs::read_dir(root.join(&folder)) {
            // It was removed meanwhile, or is someone else's.
            Err(error)
                if folder != Path::new("")
                    && matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) =>
            {
                continue;
            }
            entries => entries?,
        };
        for entry in entries {
            let entry = entry?;
            let path = folder.join(entry.file_name());
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(path);
            } else {
                files.extend(path.into_os_string().into_string());
            }
        }
    }
    Ok(files)
}

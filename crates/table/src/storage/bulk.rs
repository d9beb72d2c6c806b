//! Listing and deleting many files at once.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use futures::{StreamExt, TryStreamExt, stream};

use super::{Place, Storage, UNKNOWN_BYTES, if_present, local_path, on_disk};
use crate::Result;

/// As many as one request to S3 takes.
const DELETES_AT_ONCE: usize = 1000;

/// A file, as a listing shows it.
pub(crate) struct Listed {
    pub(crate) location: String,
    pub(crate) size: u64,
    pub(crate) modified_ms: i64,
}

impl Storage {
    /// The files in a folder, at any depth. Links are not followed.
    pub(crate) async fn walk(&self, folder: &str) -> Result<Vec<Listed>> {
        self.walk_where(folder, |_| true).await
    }

    /// Those whose location `is_wanted`. The others take no memory.
    pub(crate) async fn walk_where(
        &self,
        folder: &str,
        is_wanted: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> Result<Vec<Listed>> {
        let files = match self.place(folder)? {
            Place::Local(path) => {
                let location = folder.to_owned();
                on_disk(folder, move || {
                    let mut files = Vec::new();
                    let mut found = |file: Listed| files.extend(is_wanted(&file.location).then_some(file));
                    walk_disk(&path, &location, &mut found).map(|()| files)
                })
                .await
            }
            Place::Remote(store, path) => {
                let listed = |object: object_store::ObjectMeta| {
                    let inside =
                        object.location.as_ref().strip_prefix(path.as_ref())?.trim_start_matches('/');
                    let (location, modified_ms) =
                        (format!("{folder}/{inside}"), object.last_modified.timestamp_millis());
                    is_wanted(&location).then_some(Listed { location, size: object.size, modified_ms })
                };
                self.list(folder, store.as_ref(), &path, listed).await
            }
        };
        Ok(if_present(files)?.unwrap_or_default())
    }

    /// Deletes files, if they are there. After a power cut some may be back.
    pub(crate) async fn delete_all(&self, mut locations: Vec<String>) -> Result<()> {
        // Vended credentials are good for one folder of a bucket, and perhaps no others are.
        let store_of = |location: &str| {
            let grant = self.grants.find(location).map(|grant| Arc::as_ptr(&grant).addr());
            (location.splitn(4, '/').take(3).collect::<String>(), grant)
        };
        locations.sort_unstable();
        let stores: Vec<_> = locations.chunk_by(|left, right| store_of(left) == store_of(right)).collect();
        for in_one_store in stores {
            for locations in in_one_store.chunks(DELETES_AT_ONCE) {
                self.delete_together(locations).await?;
            }
        }
        Ok(())
    }

    /// Deletes a folder with all that is in it.
    pub(crate) async fn delete_folder(&self, folder: &str) -> Result<()> {
        match local_path(folder) {
            Some(path) => on_disk(folder, || unless_gone(fs::remove_dir_all(path))).await,
            None => {
                self.delete_all(self.walk(folder).await?.into_iter().map(|file| file.location).collect())
                    .await
            }
        }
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

    async fn delete_together(&self, locations: &[String]) -> Result<()> {
        let Some(first) = locations.first() else { return Ok(()) };
        let (mut local, mut remote, mut their_store) = (Vec::new(), Vec::new(), None);
        for location in locations {
            match self.place(location)? {
                Place::Local(path) => local.push(path),
                Place::Remote(store, path) => {
                    remote.push(path);
                    their_store = Some(store);
                }
            }
        }
        if let Some(store) = their_store {
            let delete = || {
                let deleted = store.delete_stream(stream::iter(remote.clone()).map(Ok).boxed());
                let was_there = |reply: &object_store::Result<_>| {
                    std::future::ready(!matches!(reply, Err(object_store::Error::NotFound { .. })))
                };
                deleted.filter(was_there).try_collect::<Vec<_>>()
            };
            self.in_store(first, UNKNOWN_BYTES, delete).await?;
        }
        on_disk(first, move || local.iter().try_for_each(|path| unless_gone(fs::remove_file(path)))).await
    }
}

fn walk_disk(folder: &Path, location: &str, found: &mut impl FnMut(Listed)) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let Ok(name) = entry.file_name().into_string() else { continue };
        let location = format!("{location}/{name}");
        match entry.metadata() {
            Ok(metadata) if metadata.is_dir() => match walk_disk(&entry.path(), &location, found) {
                // It is someone else's.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
                walked => unless_gone(walked)?,
            },
            Ok(metadata) => {
                let modified_ms = DateTime::<Utc>::from(metadata.modified()?).timestamp_millis();
                found(Listed { location, size: metadata.len(), modified_ms });
            }
            // It may only have been renamed, to a name that this listing has passed.
            Err(_) => found(Listed { location, size: 0, modified_ms: i64::MAX }),
        }
    }
    Ok(())
}

fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

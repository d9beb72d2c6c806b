//! A new file, written piece by piece from a blocking thread. One that is dropped unfinished leaves nothing behind.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use futures::executor::block_on;
use object_store::buffered::BufWriter;
use tokio::io::AsyncWriteExt;
use tokio::runtime::Handle;

use super::{Place, Storage, local};
use crate::{Error, Result};

/// Parts of an upload in flight; each holds 10 MiB.
const UPLOAD_CONCURRENCY: usize = 2;

/// Empty once the file is finished.
pub(crate) struct Sink(Option<Target>);

enum Target {
    Local(File, PathBuf),
    Remote(Box<BufWriter>, Handle),
}

impl Storage {
    pub(crate) fn sink(&self, location: &str) -> Result<Sink> {
        Ok(Sink(Some(match self.place(location)? {
            Place::Local(path) => {
                Target::Local(local::create(&path).map_err(|error| Error::storage(location, error))?, path)
            }
            Place::Remote(store, path) => {
                let upload = BufWriter::new(store, path).with_max_concurrency(UPLOAD_CONCURRENCY);
                Target::Remote(
                    Box::new(upload),
                    Handle::try_current().unwrap_or_else(|_| self.runtime.clone()),
                )
            }
        })))
    }
}

impl Sink {
    /// Makes the file durable.
    pub(crate) fn finish(&mut self) -> io::Result<()> {
        match self.0.take() {
            Some(Target::Local(file, path)) => local::sync(&file, &path).inspect_err(|_| {
                fs::remove_file(&path).ok();
            }),
            Some(Target::Remote(mut upload, runtime)) => wait(&runtime, upload.shutdown()),
            None => Ok(()),
        }
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.0 {
            Some(Target::Local(file, _)) => file.write(bytes),
            Some(Target::Remote(upload, runtime)) => {
                let written = wait(runtime, upload.write(bytes));
                // An upload that has failed must not be polled again, as a buffer above would on being dropped.
                written.inspect_err(|_| self.0 = None)
            }
            None => Err(io::Error::other("the file is closed")),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        // Nothing refers to the file, so failing to remove it only wastes space.
        match self.0.take() {
            Some(Target::Local(_, path)) => drop(fs::remove_file(path)),
            Some(Target::Remote(mut upload, runtime)) => {
                runtime.spawn(async move { upload.abort().await });
            }
            None => {}
        }
    }
}

fn wait<T>(runtime: &Handle, request: impl Future<Output = T>) -> T {
    let _context = runtime.enter();
    block_on(request)
}

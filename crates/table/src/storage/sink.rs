//! A new file, written piece by piece from a blocking thread. One that is dropped unfinished leaves nothing behind.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use futures::executor::block_on;
use tokio::runtime::Handle;

use super::local_file::LocalFile;
use super::upload::Upload;
use super::{Place, Storage};
use crate::{Error, Result};

/// Empty once the file is finished, or a write to it has failed.
pub(crate) struct Sink(Option<Target>);

enum Target {
    Local(LocalFile, PathBuf),
    Remote(Box<Upload>, Handle),
}

impl Storage {
    pub(crate) fn sink(&self, location: &str) -> Result<Sink> {
        Ok(Sink(Some(match self.place(location)? {
            Place::Local(path) => Target::Local(
                LocalFile::create(&path).map_err(|error| Error::storage(location, error))?,
                path,
            ),
            Place::Remote(store, path) => {
                let upload = Upload::new(self.clone(), location, store, path);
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
            Some(Target::Local(file, path)) => file.finish(&path).inspect_err(|_| {
                fs::remove_file(&path).ok();
            }),
            Some(Target::Remote(upload, runtime)) => wait(&runtime, upload.finish()),
            None => Err(closed()),
        }
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = match &mut self.0 {
            Some(Target::Local(file, _)) => file.write(bytes),
            Some(Target::Remote(upload, runtime)) => wait(runtime, upload.write(bytes)),
            None => Err(closed()),
        };
        // A failed sync is reported once, so the file must not be finished after it. Nor may an upload that has
        // failed be polled again, as a buffer above would on being dropped.
        written.inspect_err(|_| *self = Self(None))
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
            Some(Target::Remote(upload, runtime)) => {
                runtime.spawn(upload.abort());
            }
            None => {}
        }
    }
}

fn closed() -> io::Error {
    io::Error::other("the file is closed")
}

fn wait<T>(runtime: &Handle, request: impl Future<Output = Result<T>>) -> io::Result<T> {
    let _context = runtime.enter();
    // The writer adds the location again.
    block_on(request).map_err(|error| match error {
        Error::Storage(_, cause) => io::Error::other(cause),
        other => io::Error::other(other),
    })
}

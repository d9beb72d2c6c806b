//! A new file on the local disk, synced while it grows so that its commit has little left to wait for.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use super::local;

/// The Parquet writer hands over 8 KiB at a time, and the system takes large writes much more cheaply.
const BUFFER_BYTES: usize = 128 << 10;
const BYTES_BETWEEN_SYNCS: usize = 4 << 20;

pub(super) struct LocalFile {
    file: BufWriter<Arc<File>>,
    unsynced_bytes: usize,
    /// The system reports a failed write to one sync only, so none may be left unheard.
    syncing: Option<JoinHandle<io::Result<()>>>,
}

impl LocalFile {
    pub(super) fn create(path: &Path) -> io::Result<Self> {
        let file = BufWriter::with_capacity(BUFFER_BYTES, Arc::new(local::create(path)?));
        Ok(Self { file, unsynced_bytes: 0, syncing: None })
    }

    /// Makes the file durable.
    pub(super) fn finish(mut self, path: &Path) -> io::Result<()> {
        self.file.flush()?;
        self.await_sync()?;
        local::sync(self.file.get_ref(), path)
    }

    fn await_sync(&mut self) -> io::Result<()> {
        let Some(syncing) = self.syncing.take() else { return Ok(()) };
        syncing.join().unwrap_or_else(|_| Err(io::Error::other("a sync stopped unexpectedly")))
    }
}

impl Write for LocalFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsynced_bytes >= BYTES_BETWEEN_SYNCS
            && self.syncing.as_ref().is_none_or(JoinHandle::is_finished)
        {
            self.await_sync()?;
            let file = Arc::clone(self.file.get_ref());
            // Without a thread, the last sync has more to do.
            self.syncing = thread::Builder::new().spawn(move || file.sync_data()).ok();
            self.unsynced_bytes = 0;
        }
        let written = self.file.write(bytes)?;
        self.unsynced_bytes += written;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

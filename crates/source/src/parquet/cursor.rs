//! Lets any number of threads read one open file, each at a place of its own.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek, SeekFrom};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::file::reader::{ChunkReader, Length};

/// A smaller file is held in memory, or the many that wait for a worker would use up the process's descriptors.
const OPEN_FILE_BYTES: u64 = 1 << 20;

/// A place in a file that other threads read too. Clones of a `File` would share one place.
#[derive(Clone)]
pub(super) struct FileCursor {
    file: Arc<Mutex<dyn Seekable>>,
    pub(super) size: u64,
    offset: u64,
}

trait Seekable: Read + Seek + Send {}

impl<T: Read + Seek + Send> Seekable for T {}

impl FileCursor {
    pub(super) fn new(mut file: File) -> io::Result<Self> {
        let size = file.metadata()?.len();
        if size >= OPEN_FILE_BYTES {
            return Ok(Self { file: Arc::new(Mutex::new(file)), size, offset: 0 });
        }
        let mut bytes = vec![0; size as usize];
        file.rewind()?;
        file.read_exact(&mut bytes)?;
        Ok(Self { file: Arc::new(Mutex::new(Cursor::new(bytes))), size, offset: 0 })
    }

    pub(super) fn at(&self, offset: u64) -> Self {
        Self { offset, ..self.clone() }
    }
}

impl Read for FileCursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(self.offset))?;
        let length = file.read(buffer)?;
        self.offset += length as u64;
        Ok(length)
    }
}

impl Length for FileCursor {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for FileCursor {
    type T = BufReader<Self>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::new(self.at(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        // Checked first, since a damaged length must not be allocated.
        if self.size.saturating_sub(start) < length as u64 {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        let mut bytes = vec![0; length];
        self.at(start).read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}

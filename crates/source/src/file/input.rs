//! One file, object or stream that can be opened for reading.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::content::Raw;
use super::object::Object;

/// Bounds on what reading an input may hold or produce.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// About how much text makes one chunk.
    pub chunk_bytes: usize,
    /// A larger record is refused. No record can exceed 1 GiB, whatever this says.
    pub max_record_bytes: usize,
    /// Reading fails once a compressed input has expanded to more than this.
    pub max_decompressed_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { chunk_bytes: 1 << 20, max_record_bytes: 128 << 20, max_decompressed_bytes: 1 << 40 }
    }
}

/// What a listing tells of a file's version. While it is the same, the file need not be opened again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    size: u64,
    modified_micros: u64,
}

/// Something to load.
#[derive(Clone)]
pub struct Input {
    name: Arc<str>,
    pub(crate) origin: Origin,
}

#[derive(Clone)]
pub(crate) enum Origin {
    File {
        path: PathBuf,
        size: u64,
        modified: Option<SystemTime>,
    },
    Object(Object),
    /// A named pipe or a device, which is opened only when its turn comes.
    Special(PathBuf),
    Stream(Arc<Mutex<Option<Box<dyn Read + Send>>>>),
}

impl Input {
    pub(crate) fn new(name: &str, origin: Origin) -> Self {
        Self { name: name.into(), origin }
    }

    /// A stream that can be read once, such as standard input.
    pub fn from_reader(name: impl AsRef<str>, reader: Box<dyn Read + Send>) -> Self {
        Self::new(name.as_ref(), Origin::Stream(Arc::new(Mutex::new(Some(reader)))))
    }

    /// The canonical absolute path, the URL without credentials, or the name given to a stream.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The size as stored, when the input was found.
    pub fn size(&self) -> Option<u64> {
        match &self.origin {
            Origin::File { size, .. } => Some(*size),
            Origin::Object(object) => Some(object.size()),
            Origin::Special(_) | Origin::Stream(_) => None,
        }
    }

    /// Its version when it was found. A stream has none.
    pub fn stamp(&self) -> Option<Stamp> {
        let modified = match &self.origin {
            Origin::File { modified, .. } => *modified,
            Origin::Object(object) => Some(object.modified()),
            Origin::Special(_) | Origin::Stream(_) => None,
        };
        let age = modified.and_then(|modified| modified.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
        Some(Stamp { size: self.size()?, modified_micros: age.as_micros() as u64 })
    }

    /// Whether opening it again gives the same bytes, so that a load can resume.
    pub fn is_repeatable(&self) -> bool {
        self.size().is_some()
    }

    /// The stored bytes from `offset` on. A stream is always read from its start.
    pub(crate) fn raw(&self, offset: u64) -> io::Result<Raw> {
        Ok(match &self.origin {
            Origin::File { path, .. } => {
                let mut file = File::open(path)?;
                file.seek(SeekFrom::Start(offset))?;
                Raw::File(file)
            }
            Origin::Object(object) => Raw::Stream(Box::new(object.reader(offset))),
            Origin::Special(path) => Raw::Stream(Box::new(File::open(path)?)),
            Origin::Stream(slot) => {
                let stream = slot.lock().ok().and_then(|mut slot| slot.take());
                Raw::Stream(stream.ok_or_else(|| io::Error::other("a stream can be read only once"))?)
            }
        })
    }
}

impl fmt::Debug for Input {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Input").field(&self.name).finish()
    }
}

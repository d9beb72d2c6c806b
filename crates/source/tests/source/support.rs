//! A file to write, read and resume.

use std::fs;
use std::future::Future;
use std::io::Write;
use std::path::{Path, PathBuf};

use datafusion_pipes_source::{Bookmark, Chunk, Input, Limits, Reader, Result, Section, Unfinished, expand};
use tempfile::TempDir;

pub(crate) struct Sample {
    path: PathBuf,
    pub(crate) limits: Limits,
    _folder: TempDir,
}

impl Sample {
    pub(crate) fn new(name: &str, bytes: impl AsRef<[u8]>) -> Self {
        let folder = TempDir::new().unwrap();
        let sample = Self { path: folder.path().join(name), limits: Limits::default(), _folder: folder };
        sample.write(bytes);
        sample
    }

    pub(crate) fn write(&self, bytes: impl AsRef<[u8]>) {
        fs::write(&self.path, bytes).unwrap();
    }

    pub(crate) fn append(&self, bytes: impl AsRef<[u8]>) {
        fs::File::options().append(true).open(&self.path).unwrap().write_all(bytes.as_ref()).unwrap();
    }

    pub(crate) fn open(&self, resume: Option<&Bookmark>) -> Result<Reader> {
        find(&self.path)?[0].open(resume, &self.limits)
    }

    /// The file as another machine finds it.
    pub(crate) fn elsewhere(&self) -> Input {
        let address = find(&self.path).unwrap()[0].address().unwrap();
        address.input(&|url| Err(format!("no store for {url}").into())).unwrap()
    }

    pub(crate) fn section(&self, section: &Section) -> Result<Read> {
        Read::all(self.elsewhere().open_section(section, &self.limits)?)
    }

    pub(crate) fn read(&self) -> Read {
        self.resume(None).unwrap()
    }

    /// Resumes from the bookmark as it comes back from storage.
    pub(crate) fn resume(&self, bookmark: Option<&Bookmark>) -> Result<Read> {
        let stored = serde_json::to_string(&bookmark).unwrap();
        Read::all(self.open(serde_json::from_str::<Option<Bookmark>>(&stored).unwrap().as_ref())?)
    }

    pub(crate) fn error(&self) -> String {
        self.resume(None).unwrap_err().to_string()
    }
}

/// All that a reader gave.
#[derive(Debug)]
pub(crate) struct Read {
    pub(crate) chunks: Vec<Chunk>,
    pub(crate) unfinished: Option<Unfinished>,
    pub(crate) stored_bytes: u64,
}

impl Read {
    pub(crate) fn all(mut reader: Reader) -> Result<Self> {
        let chunks = std::iter::from_fn(|| reader.next_chunk().transpose()).collect::<Result<_>>()?;
        Ok(Self { chunks, unfinished: reader.unfinished(), stored_bytes: reader.bytes_read() })
    }

    pub(crate) fn records(&self) -> Vec<String> {
        let records = self.chunks.iter().flat_map(|chunk| chunk.records.iter());
        records.map(|record| String::from_utf8_lossy(record).into_owned()).collect()
    }

    pub(crate) fn lines(&self) -> Vec<u64> {
        let lines =
            self.chunks.iter().flat_map(|chunk| (0..chunk.records.len()).map(|record| chunk.line(record)));
        lines.collect()
    }

    /// Each refusal as `line: reason`.
    pub(crate) fn refusals(&self) -> Vec<String> {
        let refused = self.chunks.iter().flat_map(|chunk| &chunk.refused);
        refused.map(|refused| format!("{}: {}", refused.line, refused.reason)).collect()
    }

    pub(crate) fn end(&self) -> Option<&Bookmark> {
        self.chunks.last().map(Chunk::end)
    }
}

pub(crate) fn find(pattern: &Path) -> Result<Vec<Input>> {
    block_on(expand(pattern.to_str().unwrap(), &|url| Err(format!("no store for {url}").into())))
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

/// The records of a file that has no extension to go by.
pub(crate) fn records(bytes: impl AsRef<[u8]>) -> Vec<String> {
    Sample::new("data", bytes).read().records()
}

pub(crate) fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

//! A file to write, read and resume.

use std::fs;
use std::future::Future;
use std::io::Write;
use std::path::{Path, PathBuf};

use arrow::util::display::array_value_to_string;
use datafusion_pipes_source::{
    Account, Bookmark, Chunk, Data, FileFormat, Input, Limits, ReadOptions, Reader, Result, Section, Wanted,
    expand, is_sparse,
};
use serde_json::Value;
use tempfile::TempDir;

pub(crate) struct Sample {
    path: PathBuf,
    pub(crate) limits: Limits,
    options: ReadOptions,
    _folder: TempDir,
}

impl Sample {
    pub(crate) fn new(name: &str, bytes: impl AsRef<[u8]>) -> Self {
        let folder = TempDir::new().unwrap();
        let (limits, options) = Default::default();
        let sample = Self { path: folder.path().join(name), limits, options, _folder: folder };
        sample.write(bytes);
        sample
    }

    /// As it is read for a table with these columns.
    pub(crate) fn wanting(mut self, names: &[&str]) -> Self {
        let names = names.iter().map(ToString::to_string).collect();
        self.options.wanted = Wanted { names, are_columns: true, takes_others: false, ..Wanted::default() };
        self
    }

    pub(crate) fn with(mut self, options: &[(&str, &str)]) -> Self {
        let options = options.iter().map(|(name, value)| (name.to_string(), value.to_string()));
        self.options.format = FileFormat::parse(&options.collect()).unwrap();
        self
    }

    pub(crate) fn options(&self) -> ReadOptions {
        ReadOptions { limits: self.limits, ..self.options.clone() }
    }

    pub(crate) fn write(&self, bytes: impl AsRef<[u8]>) {
        fs::write(&self.path, bytes).unwrap();
    }

    pub(crate) fn append(&self, bytes: impl AsRef<[u8]>) {
        fs::File::options().append(true).open(&self.path).unwrap().write_all(bytes.as_ref()).unwrap();
    }

    pub(crate) fn open(&self, resume: Option<&Bookmark>) -> Result<Reader> {
        find(&self.path)?[0].open(resume, &self.options())
    }

    /// The file as another machine finds it.
    pub(crate) fn elsewhere(&self) -> Input {
        let address = find(&self.path).unwrap()[0].address().unwrap();
        address.input(&|url| Err(format!("no store for {url}").into())).unwrap()
    }

    pub(crate) fn section(&self, section: &Section) -> Result<Read> {
        Read::all(self.elsewhere().open_section(section, &self.options())?)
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
    pub(crate) account: Account,
    pub(crate) stored_bytes: u64,
}

impl Read {
    pub(crate) fn all(mut reader: Reader) -> Result<Self> {
        let chunks = std::iter::from_fn(|| reader.next_chunk().transpose()).collect::<Result<_>>()?;
        Ok(Self { chunks, account: reader.account(), stored_bytes: reader.bytes_read() })
    }

    pub(crate) fn records(&self) -> Vec<String> {
        self.chunks.iter().flat_map(decode).filter_map(|(_, record)| record.ok()).collect()
    }

    pub(crate) fn lines(&self) -> Vec<u64> {
        self.chunks.iter().flat_map(decode).filter_map(|(line, record)| record.ok().map(|_| line)).collect()
    }

    /// Each record that is refused or malformed, with its line, its bytes and the reason.
    pub(crate) fn bad(&self) -> Vec<(u64, Bad)> {
        let refused = self.chunks.iter().flat_map(|chunk| &chunk.refused);
        let mut bad: Vec<_> = refused.map(|it| (it.line, (it.bytes.clone(), it.reason.clone()))).collect();
        bad.extend(
            self.chunks.iter().flat_map(decode).filter_map(|(line, record)| Some((line, record.err()?))),
        );
        bad.sort();
        bad
    }

    /// Each of those as `line: reason`.
    pub(crate) fn refusals(&self) -> Vec<String> {
        self.bad().iter().map(|(line, (_, reason))| format!("{line}: {reason}")).collect()
    }

    pub(crate) fn end(&self) -> Option<&Bookmark> {
        self.chunks.last().map(Chunk::end)
    }
}

pub(crate) fn held_bytes(chunk: &Chunk) -> usize {
    match &chunk.data {
        Data::Json(records) => records.buffer().capacity(),
        Data::Typed(rows) => rows.byte_len(),
    }
}

type Bad = (Vec<u8>, String);

/// Each record with its line. A typed row is shown as an object of strings.
fn decode(chunk: &Chunk) -> Vec<(u64, Result<String, Bad>)> {
    let rows = match &chunk.data {
        Data::Typed(rows) => rows,
        Data::Json(records) => {
            let texts = records.iter().map(|record| Ok(String::from_utf8_lossy(record).into_owned()));
            return (0..).map(|record| chunk.line(record)).take(records.len()).zip(texts).collect();
        }
    };
    let (fields, mut records) = (rows.schema().fields(), Vec::new());
    for decoded in rows.decode(&(0..fields.len()).collect::<Vec<_>>()).unwrap().map(Result::unwrap) {
        for (row, &record) in decoded.records.iter().enumerate() {
            let members = fields.iter().zip(&decoded.columns).filter_map(|(field, column)| {
                let value = column.is_valid(row).then(|| array_value_to_string(column, row).unwrap());
                (value.is_some() || !is_sparse(field))
                    .then(|| format!("{}:{}", Value::from(field.name().as_str()), Value::from(value)))
            });
            records.push((
                chunk.line(record as usize),
                Ok(format!("{{{}}}", members.collect::<Vec<_>>().join(","))),
            ));
        }
        let malformed = decoded.malformed.into_iter();
        records.extend(malformed.map(|row| (chunk.line(row.record as usize), Err((row.bytes, row.reason)))));
    }
    records
}

pub(crate) fn find(pattern: &Path) -> Result<Vec<Input>> {
    block_on(expand(pattern.to_str().unwrap(), &|url| Err(format!("no store for {url}").into())))
        .map(|it| it.inputs)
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

//! A place in an input, with a fingerprint of everything before it.
//!
//! In text, offsets and fingerprints are of the decoded bytes, so they mean the same for every encoding, and a
//! bookmark sits at the last byte of a record, before any line end. In Parquet, [`Hashed`] says what they are of.

use std::io::{self, Read};

use datafusion_pipes_json::frame::{Layout, Stop};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use super::format::Format;

const BLOCK_BYTES: u64 = 256 << 10;
/// A head is the longest start of the content whose length is a power of two, up to this.
pub(super) const MAX_HEAD_BYTES: u64 = 64 << 10;

/// Where to resume reading an input.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    version: Version,
    offset: u64,
    pub(super) fingerprint: String,
    /// The hash of the head, by which the file is found under another name. Release 0.1.0 had none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) head: Option<u32>,
    /// The hashes of the first few records that differ, by which an edited file is told from a new one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) samples: Vec<u32>,
    /// Release 0.1.0 did not say, and read Parquet as JSON text.
    #[serde(default)]
    pub(crate) hashed: Option<Hashed>,
    /// In Parquet, the number of rows before this place.
    pub(crate) line: u64,
    pub(crate) format: Format,
    #[serde(with = "StoredLayout")]
    pub(crate) layout: Layout,
    /// The last record had no line end, and would be another record if its line went on.
    pub(crate) open_ended: bool,
}

/// What a fingerprint is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Hashed {
    Text,
    /// The bytes of a Parquet file, up to the end of the last row group that was begun.
    RowGroups,
    /// The values of its rows so far. This is slow, but still holds once the bad row that follows has been corrected.
    Values,
}

/// A bookmark of any other version fails to deserialize.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Version {
    #[serde(rename = "1")]
    One,
    /// For Parquet, and for CSV with no header.
    #[serde(rename = "2")]
    Two,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Layout", rename_all = "snake_case")]
enum StoredLayout {
    Unknown,
    Records,
    InArray,
    AfterArray,
}

impl Bookmark {
    /// The place of `stop`, where `prefix` is all the text up to it.
    pub(crate) fn new(prefix: &Prefix, stop: &Stop, format: Format, samples: Vec<u32>) -> Self {
        let is_headerless = matches!(format, Format::Csv(dialect) if dialect.headerless);
        Self {
            version: if is_headerless { Version::Two } else { Version::One },
            head: prefix.head,
            samples,
            offset: prefix.length,
            fingerprint: prefix.fingerprint(),
            hashed: Some(Hashed::Text),
            line: stop.last_line,
            format,
            layout: stop.layout,
            open_ended: stop.open_ended,
        }
    }

    /// The place after the first `rows` of a Parquet file, of which `prefix` has what is `hashed`.
    pub(crate) fn in_parquet(prefix: &Prefix, hashed: Hashed, rows: u64) -> Self {
        Self {
            version: Version::Two,
            head: prefix.head,
            samples: Vec::new(),
            offset: prefix.length,
            fingerprint: prefix.fingerprint(),
            hashed: Some(hashed),
            line: rows,
            format: Format::Parquet,
            layout: Layout::Records,
            open_ended: false,
        }
    }

    /// How many bytes come before this place.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub(crate) fn follows(&self, prefix: &Prefix) -> bool {
        self.offset == prefix.length && self.fingerprint == prefix.fingerprint()
    }
}

/// The length and running hash of the text read so far.
#[derive(Clone, Default)]
pub(crate) struct Prefix {
    length: u64,
    hasher: XxHash3_128,
    pub(super) head: Option<u32>,
    /// Of the text since the start of the current section, once a survey has made a cut.
    since_cut: Option<Box<XxHash3_128>>,
}

impl Prefix {
    /// For a reader that starts at `offset`, and so can vouch only for the text since that cut.
    pub(crate) fn cut_at(offset: u64) -> Self {
        Self { length: offset, ..Self::default() }
    }

    pub(crate) fn len(&self) -> u64 {
        self.length
    }

    pub(crate) fn extend(&mut self, text: &[u8]) {
        let length = self.length + text.len() as u64;
        let (in_head, rest) = text.split_at(head_length(length).saturating_sub(self.length) as usize);
        if !in_head.is_empty() {
            self.hasher.write(in_head);
            self.head = Some(self.hasher.finish_128() as u32);
        }
        self.hasher.write(rest);
        self.length = length;
        if let Some(since_cut) = &mut self.since_cut {
            since_cut.write(text);
        }
    }

    /// Extends it from `input` until it has `length` bytes, or the input ends.
    pub(crate) fn read_to(&mut self, length: u64, mut input: impl Read) -> io::Result<()> {
        let mut block = vec![0; length.saturating_sub(self.length).min(BLOCK_BYTES) as usize];
        while self.length < length {
            let wanted = (length - self.length).min(BLOCK_BYTES) as usize;
            match input.read(&mut block[..wanted]) {
                Ok(0) => break,
                Ok(read) => self.extend(&block[..read]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Starts a section before `latest`, which is the end of the text so far.
    pub(crate) fn cut_before(&mut self, latest: &[u8]) {
        self.since_cut.insert(Box::default()).write(latest);
    }

    pub(super) fn fingerprint(&self) -> String {
        fingerprint(&self.hasher)
    }

    pub(crate) fn fingerprint_since_cut(&self) -> String {
        fingerprint(self.since_cut.as_deref().unwrap_or(&self.hasher))
    }
}

pub(super) fn head_length(length: u64) -> u64 {
    length.min(MAX_HEAD_BYTES).checked_ilog2().map_or(0, |power| 1 << power)
}

fn fingerprint(hasher: &XxHash3_128) -> String {
    format!("{:032x}", hasher.finish_128())
}

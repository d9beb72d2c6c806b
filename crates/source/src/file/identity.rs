//! The evidence that a file is one which was loaded before: its content, and what its file system says of it.

use std::collections::{BTreeMap, HashMap};
use std::fs::Metadata;
use std::io::{self, Cursor, Read};
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::bookmark::{Hashed, MAX_HEAD_BYTES, Prefix, head_length};
use super::codec::EXTENSIONS;
use super::content::Content;
use super::reader::Inner;
use super::{Bookmark, Input};
use crate::error::{Cause, Result};
use crate::options::ReadOptions;

/// How many records a bookmark keeps the hashes of.
pub(super) const SAMPLES: usize = 2;

pub(super) fn sample(record: &[u8]) -> u32 {
    XxHash3_64::oneshot(record) as u32
}

/// What a listing says of a file that survives renaming it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "[u64; 3]", into = "[u64; 3]")]
pub struct Identity {
    /// The inode and when it was made, since its number is soon used again. Zero where the store has none.
    inode: (u64, u64),
    pub(super) modified_micros: u64,
}

impl Identity {
    pub(super) fn of(file: &Metadata) -> Self {
        #[cfg(unix)]
        let number = std::os::unix::fs::MetadataExt::ino(file);
        #[cfg(not(unix))]
        let number = 0;
        Self { inode: (number, micros(file.created())), modified_micros: micros(file.modified()) }
    }

    pub(super) fn of_object(modified: SystemTime) -> Self {
        Self { inode: (0, 0), modified_micros: micros(Ok(modified)) }
    }

    pub(super) fn born_micros(&self) -> u64 {
        self.inode.1
    }

    /// Whether the two are known to be different files. Nothing is known of objects.
    pub fn is_other_file_than(&self, other: &Self) -> bool {
        self.inode != other.inode && self.inode.0 != 0 && other.inode.0 != 0
    }

    /// Whether the two were last written at the same time, as a move to another disk leaves them.
    pub fn has_time_of(&self, other: &Self) -> bool {
        self.modified_micros == other.modified_micros
    }
}

impl From<[u64; 3]> for Identity {
    fn from([number, born_micros, modified_micros]: [u64; 3]) -> Self {
        Self { inode: (number, born_micros), modified_micros }
    }
}

impl From<Identity> for [u64; 3] {
    fn from(Identity { inode, modified_micros }: Identity) -> Self {
        [inode.0, inode.1, modified_micros]
    }
}

fn micros(time: io::Result<SystemTime>) -> u64 {
    time.ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).map_or(0, |age| age.as_micros() as u64)
}

/// The extension of `name` that stands for a compression, if it has one.
pub fn codec_extension(name: &str) -> Option<&'static str> {
    let (_, extension) = name.rsplit_once('.')?;
    EXTENSIONS.into_iter().find(|known| known.eq_ignore_ascii_case(extension))
}

/// Bookmarks, each with a value, that can be searched by content.
pub struct Bookmarks<T> {
    /// By head, and then by offset.
    by_head: HashMap<Option<u32>, BTreeMap<u64, ByFingerprint<T>>>,
}

type ByFingerprint<T> = HashMap<String, Vec<T>>;

impl<T> FromIterator<(Bookmark, T)> for Bookmarks<T> {
    fn from_iter<I: IntoIterator<Item = (Bookmark, T)>>(all: I) -> Self {
        let mut this = Self { by_head: HashMap::new() };
        for (bookmark, value) in all {
            let at_offset =
                this.by_head.entry(bookmark.head).or_default().entry(bookmark.offset()).or_default();
            at_offset.entry(bookmark.fingerprint).or_default().push(value);
        }
        this
    }
}

impl<T> Bookmarks<T> {
    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.by_head.is_empty()
    }

    /// Those that `input` holds all the content of, the furthest first, and whether it starts as any does.
    ///
    /// It is read once, and past its head only if that matches.
    pub fn held_by(&self, input: &Input, options: &ReadOptions) -> Result<(Vec<&T>, bool)> {
        input.with_content(options, |content| {
            let mut start = Vec::new();
            content.take(MAX_HEAD_BYTES).read_to_end(&mut start)?;
            let (mut prefix, mut heads) = (Prefix::default(), vec![None]);
            for length in
                (0..=MAX_HEAD_BYTES.ilog2()).map(|power| 1 << power).take_while(|&it| it <= start.len())
            {
                prefix.extend(&start[prefix.len() as usize..length]);
                heads.push(prefix.head);
            }
            let is_alike = heads[1..].iter().any(|head| self.by_head.contains_key(head));
            let mut places: Vec<_> =
                heads.iter().filter_map(|head| self.by_head.get(head)).flatten().collect();
            places.sort_by_key(|(offset, _)| **offset);

            let (mut prefix, mut held) = (Prefix::default(), Vec::new());
            let mut content = Cursor::new(start).chain(content);
            for (&offset, by_fingerprint) in places {
                prefix.read_to(offset, &mut content)?;
                if prefix.len() < offset {
                    break;
                }
                held.extend(by_fingerprint.get(&prefix.fingerprint()).into_iter().flatten());
            }
            held.reverse();
            Ok((held, is_alike))
        })
    }
}

impl Input {
    /// Whether it still starts as it did when `bookmark` was made. Only opening it checks all of a large file.
    pub fn seems_to_hold(&self, bookmark: &Bookmark, options: &ReadOptions) -> Result<bool> {
        self.with_content(options, |content| {
            let mut prefix = Prefix::default();
            if bookmark.offset() <= MAX_HEAD_BYTES || bookmark.head.is_none() {
                return prefix.read_to(bookmark.offset(), content).map(|()| bookmark.follows(&prefix));
            }
            prefix.read_to(head_length(bookmark.offset()), content).map(|()| prefix.head == bookmark.head)
        })
        .map(|holds| holds || bookmark.hashed == Some(Hashed::Values))
    }

    /// Whether it starts with records, none of which is an early one of the file that `bookmark` was made in.
    pub fn is_unrelated_to(&self, bookmark: &Bookmark, options: &ReadOptions) -> Result<bool> {
        let Inner::Text(mut reader) = self.peek(options)?.0 else { return Ok(false) };
        reader.most_samples = usize::MAX;
        let Some(chunk) = reader.next_chunk()? else { return Ok(false) };
        Ok(!bookmark.samples.is_empty() && !chunk.end.samples.iter().any(|it| bookmark.samples.contains(it)))
    }

    fn with_content<T>(
        &self,
        options: &ReadOptions,
        read: impl FnOnce(&mut dyn Read) -> io::Result<T>,
    ) -> Result<T> {
        let read = Content::unverified(self, options).and_then(|mut it| Ok(read(&mut it.stream)?));
        read.map_err(|cause: Cause| cause.of(self.name()))
    }
}

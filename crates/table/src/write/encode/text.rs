//! Encodes string columns: as ids while the dictionary pays, and plain from then on.

use std::borrow::Cow;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::UInt32Type;
use parquet::basic::Encoding;
use parquet::data_type::ByteArray;
use parquet::errors::Result;
use parquet::file::properties::DEFAULT_PAGE_SIZE;
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::schema::types::ColumnDescPtr;

use super::chunk::Chunk;
use super::dictionary::{Id, Size, Trial};
use super::text_dictionary::{TextDictionary, gather, push_bytes, push_plain};
use super::{Compressor, EncodedChunk, Encoder, PAGE_ROWS, bits, present};

/// A bound is shortened to this length.
const BOUND_BYTES: usize = 64;

pub(super) struct TextEncoder {
    chunk: Chunk,
    /// `None` once it is given up.
    dictionary: Option<TextDictionary>,
    trial: Trial,
    /// The open page while there is a dictionary.
    ids: Vec<Id>,
    /// The open page afterwards.
    plain: Vec<u8>,
    /// Of the plain values, and of the dictionary once it is complete.
    bounds: Bounds,
}

impl TextEncoder {
    pub(super) fn new(column: ColumnDescPtr) -> Self {
        let dictionary = Some(TextDictionary::default());
        Self {
            chunk: Chunk::new(column),
            dictionary,
            trial: Trial::default(),
            ids: Vec::new(),
            plain: Vec::new(),
            bounds: Bounds::default(),
        }
    }

    /// Returns false, with nothing written, if there is no dictionary or it had to be given up.
    fn write_ids(
        &mut self,
        array: &ArrayRef,
        nulls: Option<&NullBuffer>,
        compressor: &mut Compressor,
    ) -> Result<bool> {
        let Some(dictionary) = &mut self.dictionary else { return Ok(false) };
        let (size_before, start) = (dictionary.size(), self.ids.len());
        let count = array.len() - nulls.map_or(0, NullBuffer::null_count);
        self.ids.resize(start + count, 0);
        let ids = &mut self.ids[start..];
        let interned = if let Some(array) = array.as_dictionary_opt::<UInt32Type>() {
            dictionary.intern_keys(&present(array.keys().values(), nulls), array.values(), ids)
        } else {
            let strings = array.as_string_view();
            dictionary.intern_views(&present(strings.views(), nulls), strings.data_buffers(), ids)
        };
        if interned.is_none() || !self.trial.passes(ids, dictionary.size()) {
            self.ids.truncate(start);
            self.end_dictionary(compressor, size_before)?;
            return Ok(false);
        }
        let entries = dictionary.size().entries;
        self.chunk.add_rows(array.len(), nulls);
        if self.chunk.open_rows() >= PAGE_ROWS {
            self.end_page_of_ids(compressor, entries)?;
        }
        Ok(true)
    }

    fn write_plain(
        &mut self,
        array: &ArrayRef,
        nulls: Option<&NullBuffer>,
        compressor: &mut Compressor,
    ) -> Result<()> {
        let (strings, views) = if let Some(array) = array.as_dictionary_opt::<UInt32Type>() {
            let strings = array.values().as_string_view();
            (strings, Cow::Owned(gather(strings.views(), &present(array.keys().values(), nulls))))
        } else {
            (array.as_string_view(), present(array.as_string_view().views(), nulls))
        };
        // Each round takes the values that fill the page and the NULLs among them.
        let (mut views, mut row) = (&*views, 0);
        while row < array.len() {
            let mut taken = 0;
            while taken < views.len() && self.plain.len() < DEFAULT_PAGE_SIZE {
                self.bounds.include(push_plain(&mut self.plain, views[taken], strings.data_buffers()));
                taken += 1;
            }
            views = &views[taken..];
            let rest = nulls.map(|nulls| nulls.slice(row, array.len() - row));
            let rows = match &rest {
                Some(rest) => rest.valid_indices().nth(taken).unwrap_or(rest.len()),
                None => taken,
            };
            self.chunk.add_rows(rows, rest.map(|rest| rest.slice(0, rows)).as_ref());
            row += rows;
            if self.plain.len() >= DEFAULT_PAGE_SIZE || self.chunk.open_rows() >= PAGE_ROWS {
                self.end_plain_page(compressor)?;
            }
        }
        Ok(())
    }

    fn end_page_of_ids(&mut self, compressor: &mut Compressor, entries: usize) -> Result<()> {
        self.chunk
            .end_page(Encoding::RLE_DICTIONARY, compressor, |out| bits::ids(out, &self.ids, entries))?;
        self.ids.clear();
        Ok(())
    }

    fn end_plain_page(&mut self, compressor: &mut Compressor) -> Result<()> {
        self.chunk.end_page(Encoding::PLAIN, compressor, |out| out.append(&mut self.plain))
    }

    /// Stores the dictionary as it was at `size`. If it has saved little, and only the open page refers to it, that
    /// page turns plain instead.
    fn end_dictionary(&mut self, compressor: &mut Compressor, size: Size) -> Result<()> {
        let Some(dictionary) = self.dictionary.take() else { return Ok(()) };
        for id in 0..size.entries {
            self.bounds.include(dictionary.value(id as Id));
        }
        if self.chunk.is_on_first_page() && (self.ids.is_empty() || size.saves_little(self.ids.len())) {
            for id in std::mem::take(&mut self.ids) {
                push_bytes(&mut self.plain, dictionary.value(id));
            }
            return Ok(());
        }
        self.end_page_of_ids(compressor, size.entries)?;
        self.chunk
            .set_dictionary(size.entries, compressor, |out| out.extend_from_slice(dictionary.plain(size)))
    }
}

impl Encoder for TextEncoder {
    fn write(&mut self, array: &ArrayRef, compressor: &mut Compressor) -> Result<()> {
        let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        if !self.write_ids(array, nulls.as_ref(), compressor)? {
            self.write_plain(array, nulls.as_ref(), compressor)?;
        }
        Ok(())
    }

    fn compressed_bytes(&self) -> usize {
        self.chunk.compressed_bytes
    }

    fn memory_size(&self) -> usize {
        self.chunk.memory_size()
            + self.dictionary.as_ref().map_or(0, TextDictionary::memory_size)
            + self.ids.capacity() * size_of::<Id>()
            + self.plain.capacity()
    }

    fn finish(mut self: Box<Self>, compressor: &mut Compressor) -> Result<EncodedChunk> {
        if let Some(size) = self.dictionary.as_ref().map(TextDictionary::size) {
            self.end_dictionary(compressor, size)?;
        }
        self.end_plain_page(compressor)?;
        let statistics = self.bounds.statistics(self.chunk.nulls);
        self.chunk.finish(statistics, compressor)
    }
}

/// The least and the greatest string, each cut one byte past the length of a bound so that a cut shows.
#[derive(Default)]
struct Bounds(Option<(Vec<u8>, Vec<u8>)>);

impl Bounds {
    #[inline]
    fn include(&mut self, value: &[u8]) {
        let value = &value[..value.len().min(BOUND_BYTES + 1)];
        match &mut self.0 {
            Some((_, max)) if value > max.as_slice() => value.clone_into(max),
            Some((min, _)) if value < min.as_slice() => value.clone_into(min),
            Some(_) => {}
            None => self.0 = Some((value.to_vec(), value.to_vec())),
        }
    }

    fn statistics(&self, nulls: u64) -> Statistics {
        let is_whole = |value: &[u8]| value.len() <= BOUND_BYTES;
        let bounds = self.0.as_ref().and_then(|(min, max)| {
            let upper = if is_whole(max) { max.clone() } else { successor(shortened(max))?.into_bytes() };
            Some((ByteArray::from(shortened(min)), ByteArray::from(upper)))
        });
        let (lower, upper) = bounds.unzip();
        let (min_is_exact, max_is_exact) =
            self.0.as_ref().map_or((false, false), |(min, max)| (is_whole(min), is_whole(max)));
        let statistics = ValueStatistics::new(lower, upper, None, Some(nulls), false);
        statistics.with_min_is_exact(min_is_exact).with_max_is_exact(max_is_exact).into()
    }
}

/// As many whole characters as fit in a bound.
fn shortened(text: &[u8]) -> &str {
    text[..text.len().min(BOUND_BYTES)].utf8_chunks().next().map_or("", |chunk| chunk.valid())
}

/// A short string that is greater than every one that starts with `prefix`.
fn successor(prefix: &str) -> Option<String> {
    prefix
        .char_indices()
        .rev()
        .find_map(|(at, last)| Some(format!("{}{}", &prefix[..at], (last..=char::MAX).nth(1)?)))
}

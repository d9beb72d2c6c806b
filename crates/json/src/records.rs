//! A buffer of input and where its records lie.
//!
//! Nothing here has been validated: a record is any bytes that framing took for one JSON text.

use std::ops::Range;

use arrow::buffer::Buffer;

/// Records that share one buffer, so that the values found in them can be views into it.
#[derive(Clone, Debug, Default)]
pub struct Records {
    buffer: Buffer,
    spans: Vec<Range<u32>>,
}

impl Records {
    /// Takes a buffer and the span of each record in it.
    ///
    /// # Panics
    /// If a span is not within the buffer.
    pub fn new(buffer: Buffer, spans: Vec<Range<u32>>) -> Self {
        let fits = |span: &Range<u32>| span.start <= span.end && span.end as usize <= buffer.len();
        assert!(spans.iter().all(fits), "a record lies outside its buffer");
        Self { buffer, spans }
    }

    /// The number of records.
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    /// Whether there are no records.
    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    /// The bytes of a record.
    pub fn get(&self, record: usize) -> &[u8] {
        &self.buffer[self.span(record)]
    }

    /// The bytes of each record, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        (0..self.len()).map(|record| self.get(record))
    }

    /// Where a record starts in the buffer.
    pub fn offset(&self, record: usize) -> usize {
        self.span(record).start
    }

    /// The length of the buffer, including whatever lies between the records.
    pub fn byte_len(&self) -> usize {
        self.buffer.len()
    }

    /// The buffer that holds the records.
    pub fn buffer(&self) -> &Buffer {
        &self.buffer
    }

    /// Some of the records, in the same buffer.
    pub fn slice(&self, records: Range<usize>) -> Self {
        Self { buffer: self.buffer.clone(), spans: self.spans[records].to_vec() }
    }

    /// Keeps only the first `len` records.
    pub fn truncate(&mut self, len: usize) {
        self.spans.truncate(len);
    }

    pub(crate) fn span(&self, record: usize) -> Range<usize> {
        let span = &self.spans[record];
        span.start as usize..span.end as usize
    }
}

//! The records of one append, for a caller that has their text already and cannot trust its size.

use std::fmt::{self, Debug, Formatter};

use bytes::Bytes;
use datafusion::arrow::buffer::Buffer;
use datafusion_pipes_json as json;
use datafusion_pipes_json::frame::{Framer, Layout, Rest};

use crate::context::definitions::PipeDefinition;
use crate::error::{Error, Result};

/// Offsets into an append are 32 bits wide.
const MAX_BYTES: usize = (1 << 31) - 1;
/// Text is split this much at a time, so that too many records are noticed before they fill the memory.
const STEP_BYTES: usize = 256 << 10;

/// JSON text that has been split into records, without being copied or validated.
#[derive(Clone, Default)]
pub struct Records {
    values: json::Records,
    /// If the text starts with an array, its elements. Which of the two the pipe takes is not known until it is bound.
    elements: Option<Result<json::Records>>,
}

impl Records {
    /// Splits `text`, and fails if it holds more than `max_records`.
    ///
    /// It reads all of the text, so call it off the async threads when that is long.
    pub fn split(text: Bytes, max_records: usize) -> Result<Self> {
        if text.len() > MAX_BYTES {
            return Err(Error::invalid_input(
                "one append must be smaller than 2 GiB; send the records in several",
            ));
        }
        let text = Buffer::from(text);
        let values = frame(Framer::for_message(), &text, max_records)?;
        let is_array = values.iter().next().is_some_and(|first| first.starts_with(b"["));
        let elements =
            is_array.then(|| frame(Framer::new(Layout::AfterArray, 1, usize::MAX), &text, max_records));
        Ok(Self { values, elements })
    }

    /// How many records it has, counting both an array at its start and that array's elements.
    pub fn count(&self) -> usize {
        self.values.len() + self.elements.iter().flatten().map(json::Records::len).sum::<usize>()
    }

    /// A query may read an array as `$1`. Matching by name has no use for one, and takes its elements.
    pub(super) fn for_pipe(self, pipe: &PipeDefinition) -> Result<json::Records> {
        self.elements.filter(|_| pipe.copy.match_by_column_name.is_some()).unwrap_or(Ok(self.values))
    }
}

fn frame(mut framer: Framer, text: &Buffer, max_records: usize) -> Result<json::Records> {
    let (mut spans, mut start, mut end) = (Vec::new(), 0, 0);
    while end < text.len() {
        // The framer reads an unfinished record again, so the step grows with it.
        end = text.len().min(end + STEP_BYTES.max(end - start));
        let found =
            framer.split(&text[start..end], if end < text.len() { Rest::More } else { Rest::Nothing });
        if spans.len() + found.spans.len() > max_records {
            return Err(Error::invalid_input(format!(
                "one append holds at most {max_records} records; send them in several"
            )));
        }
        spans.extend(found.spans.iter().map(|span| span.start + start as u32..span.end + start as u32));
        start += found.consumed;
    }
    Ok(json::Records::new(text.clone(), spans))
}

impl Debug for Records {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.debug_struct("Records")
            .field("count", &self.values.len())
            .field("bytes", &self.values.byte_len())
            .finish_non_exhaustive()
    }
}

//! The records of one append, for a caller that has their text already and cannot trust its size.

use std::fmt::{self, Debug, Formatter};

use bytes::Bytes;
use datafusion::arrow::buffer::Buffer;
use datafusion_pipes_json::frame::{Framer, Layout, Rest};

use crate::error::{Error, Result};

/// Offsets into an append are 32 bits wide.
const MAX_BYTES: usize = (1 << 31) - 1;
/// Text is split this much at a time, so that too many records are noticed before they fill the memory.
const STEP_BYTES: usize = 256 << 10;

/// JSON text that has been split into records, without being copied or validated.
#[derive(Clone, Default)]
pub struct Records(pub(super) datafusion_pipes_json::Records);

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
        let mut framer = Framer::new(Layout::Records, 1, usize::MAX);
        let (mut spans, mut start, mut end) = (Vec::new(), 0, 0);
        while end < text.len() {
            end = text.len().min(end + STEP_BYTES);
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
        Ok(Self(datafusion_pipes_json::Records::new(Buffer::from(text), spans)))
    }
}

impl Debug for Records {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.debug_struct("Records").field("count", &self.0.len()).field("bytes", &self.0.byte_len()).finish()
    }
}

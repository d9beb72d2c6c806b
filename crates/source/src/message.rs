//! A run of messages from one partition of a topic, and the place where it ends.
//!
//! A message is one record, however it is batched, so a broken one never takes its neighbours with it.

use std::hash::Hasher;
use std::iter::repeat_n;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, Int64Array, StringViewArray, TimestampMicrosecondArray};
use arrow::buffer::Buffer;
use datafusion_pipes_json::Records;
use datafusion_pipes_json::frame::{BYTE_ORDER_MARK, Refused};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

/// A schema registry's serializer writes a zero and the schema's id before the value.
const REGISTRY_HEADER_BYTES: usize = 5;

/// Where to resume reading a partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    /// The first offset that has not been read.
    pub next: i64,
    /// Offsets alone cannot tell a topic from one that was created again under its name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last: Option<Witness>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Witness {
    offset: i64,
    fingerprint: String,
}

impl Cursor {
    /// A place that was chosen, and not reached by reading.
    pub fn at(next: i64) -> Self {
        Self { next, last: None }
    }

    /// The offset of the last message that was read.
    pub fn last_offset(&self) -> Option<i64> {
        self.last.as_ref().map(|last| last.offset)
    }

    /// Whether `message`, the first at or after the last offset, fits what was read. Compaction may remove that one.
    pub fn agrees_with(&self, message: &Message) -> bool {
        message.offset >= self.next || self.last.as_ref() == Some(&message.witness())
    }
}

/// One message, as a client hands it over.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    /// Its place in the partition.
    pub offset: i64,
    /// Milliseconds since 1970.
    pub timestamp: Option<i64>,
    /// Its key.
    pub key: Option<&'a [u8]>,
    /// Its value. A tombstone's is empty.
    pub value: &'a [u8],
}

impl Message<'_> {
    fn witness(&self) -> Witness {
        let mut hasher = XxHash3_64::new();
        hasher.write(&self.timestamp.unwrap_or(-1).to_le_bytes());
        hasher.write(self.key.unwrap_or_default());
        hasher.write(self.value);
        Witness { offset: self.offset, fingerprint: format!("{:016x}", hasher.finish()) }
    }
}

/// A message whose bytes are in a shared buffer.
#[derive(Clone)]
struct Entry {
    offset: i64,
    timestamp: Option<i64>,
    key: Option<Range<usize>>,
    value: Range<usize>,
}

impl Entry {
    fn message<'a>(&self, bytes: &'a [u8]) -> Message<'a> {
        let (key, value) = (self.key.clone().map(|key| &bytes[key]), &bytes[self.value.clone()]);
        Message { offset: self.offset, timestamp: self.timestamp, key, value }
    }
}

/// The messages of one partition that have not been handed on yet.
pub struct Gathering {
    topic: Arc<str>,
    partition: i32,
    start: Cursor,
    next: i64,
    bytes: Vec<u8>,
    entries: Vec<Entry>,
}

impl Gathering {
    /// Nothing yet, after `start`.
    pub fn new(topic: Arc<str>, partition: i32, start: Cursor) -> Self {
        Self { topic, partition, next: start.next, start, bytes: Vec::new(), entries: Vec::new() }
    }

    /// The first offset that has not been gathered.
    pub fn next_offset(&self) -> i64 {
        self.next
    }

    /// About how much memory it holds.
    pub fn size(&self) -> usize {
        self.bytes.len() + self.entries.len() * size_of::<Entry>()
    }

    /// Adds the next message. All that is gathered must stay under 4 GiB.
    pub fn push(&mut self, Message { offset, timestamp, key, value }: Message) {
        let mut keep = |bytes: &[u8]| {
            self.bytes.extend_from_slice(bytes);
            self.bytes.len() - bytes.len()..self.bytes.len()
        };
        let entry = Entry { offset, timestamp, key: key.map(&mut keep), value: keep(value) };
        self.entries.push(entry);
        self.pass_to(offset.saturating_add(1));
    }

    /// Moves over offsets that hold no message, such as the markers of transactions.
    pub fn pass_to(&mut self, next: i64) {
        self.next = self.next.max(next);
    }

    /// Hands on what was gathered, unless the partition has not moved.
    pub fn take(&mut self) -> Option<Messages> {
        if self.next == self.start.next {
            return None;
        }
        let mut messages = Messages {
            topic: Arc::clone(&self.topic),
            partition: self.partition,
            start: self.start.clone(),
            next: self.next,
            entries: std::mem::take(&mut self.entries),
            records: Records::new(Buffer::from_vec(std::mem::take(&mut self.bytes)), Vec::new()),
            refused: Vec::new(),
            record_entries: Vec::new(),
        };
        messages.sort_entries();
        self.start = messages.end();
        Some(messages)
    }
}

/// Consecutive messages of one partition.
#[derive(Clone)]
pub struct Messages {
    /// The values that may be JSON, not yet validated.
    pub records: Records,
    /// Those that cannot be. The `line` of each is its offset.
    pub refused: Vec<Refused>,
    /// The partition's number.
    pub partition: i32,
    /// The offset after them.
    pub next: i64,
    topic: Arc<str>,
    start: Cursor,
    entries: Vec<Entry>,
    /// Which of the entries each record is.
    record_entries: Vec<usize>,
}

impl Messages {
    /// Where to resume once these are committed.
    pub fn end(&self) -> Cursor {
        let last = self.entries.last().map(|entry| entry.message(self.records.buffer()).witness());
        Cursor { next: self.next, last: last.or_else(|| self.start.last.clone()) }
    }

    /// The offset of a record.
    pub fn offset(&self, record: usize) -> u64 {
        self.entries[self.record_entries[record]].offset as u64
    }

    /// How many have no value.
    pub fn tombstones(&self) -> usize {
        self.entries.len() - self.records.len() - self.refused.len()
    }

    /// The topic, partition, offset, key and timestamp of some of the records.
    pub fn metadata(&self, records: Range<usize>) -> Vec<ArrayRef> {
        let entries = &self.record_entries[records];
        let messages = || entries.iter().map(|&entry| self.entries[entry].message(self.records.buffer()));
        let micros = messages().map(|message| message.timestamp?.checked_mul(1000));
        vec![
            Arc::new(StringViewArray::from_iter_values(repeat_n(&self.topic, entries.len()))),
            Arc::new(Int64Array::from_value(self.partition.into(), entries.len())),
            Arc::new(Int64Array::from_iter_values(messages().map(|message| message.offset))),
            Arc::new(messages().map(|message| message.key).collect::<BinaryArray>()),
            Arc::new(micros.collect::<TimestampMicrosecondArray>().with_timezone_utc()),
        ]
    }

    /// The messages before `offset`, if there are any.
    pub fn cut_before(&self, offset: u64) -> Option<Self> {
        let mut cut = Self { next: offset as i64, ..self.clone() };
        cut.entries.retain(|entry| entry.offset < offset as i64);
        cut.sort_entries();
        (!cut.entries.is_empty()).then_some(cut)
    }

    /// Sorts the entries into records, refusals and tombstones.
    fn sort_entries(&mut self) {
        let (buffer, mut spans) = (self.records.buffer().clone(), Vec::new());
        (self.refused, self.record_entries) = (Vec::new(), Vec::new());
        for (index, Entry { offset, value, .. }) in self.entries.iter().enumerate() {
            let bytes = &buffer[value.clone()];
            match json_start(bytes) {
                _ if bytes.is_empty() => {}
                Ok(start) => {
                    spans.push((value.start + start) as u32..value.end as u32);
                    self.record_entries.push(index);
                }
                Err(what) => self.refused.push(Refused {
                    line: *offset as u64,
                    bytes: bytes.to_vec(),
                    is_truncated: false,
                    reason: format!("the message is {what}, and only JSON can be read; produce it as JSON"),
                }),
            }
        }
        self.records = Records::new(buffer, spans);
    }
}

/// Where the JSON of a value starts, or what the value is instead.
fn json_start(value: &[u8]) -> Result<usize, &'static str> {
    let opens = |text: &[u8]| matches!(text.trim_ascii_start(), [b'{' | b'[', ..]);
    let is_binary =
        |text: &[u8]| text.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace());
    match value {
        _ if opens(value) => Ok(0),
        _ if value.starts_with(BYTE_ORDER_MARK) => Ok(BYTE_ORDER_MARK.len()),
        [0, _, _, _, _, rest @ ..] if opens(rest) && !is_binary(rest) => Ok(REGISTRY_HEADER_BYTES),
        [0, _, _, _, _, ..] => Err("Avro or Protobuf, as a schema registry's serializer writes it"),
        [b'O', b'b', b'j', 1, ..] | [0xC3, 1, ..] => Err("Avro"),
        _ if is_binary(value) => Err("binary, perhaps Avro or Protobuf"),
        _ => Ok(0),
    }
}

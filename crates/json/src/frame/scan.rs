//! Finds the end of one record by following its quotes, brackets and line starts.
//!
//! A valid value ends where its brackets close. A damaged one ends before the first later line that
//! starts a value no further right than the record began. Such a line may also be a legal
//! continuation (`{"a":` and then `{"b":1}`), so it is held in doubt until what follows it decides.

use super::{is_blank, is_line_end, is_opener};

/// Lines in doubt at once. Bounds how often a byte is read again, which keeps bad input linear.
const MAX_DOUBTS: u8 = 16;

/// What surrounds the record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Within {
    Lines,
    /// Text in which a comma may separate two objects on one line.
    List,
    Array,
}

/// The size of a record, without the blanks after it.
#[derive(Clone, Copy, Default)]
pub(super) struct Extent {
    pub(super) bytes: usize,
    pub(super) line_breaks: u64,
}

impl Extent {
    /// That of the whole of `record`.
    #[inline]
    pub(super) fn of(record: &[u8]) -> Self {
        let ends = memchr::memchr2_iter(b'\n', b'\r', record);
        let line_breaks = ends.filter(|&at| !record[..=at].ends_with(b"\r\n")).count() as u64;
        Self { bytes: record.len(), line_breaks }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    /// In the blanks that start a line.
    Margin,
    Code,
    String,
    Escape,
    /// After the bracket that closes the record.
    Closed,
    /// After that bracket and a comma.
    Comma,
}

/// Lines that either continue the record or are records of their own.
#[derive(Clone, Copy)]
struct Doubt {
    /// The record without these lines.
    before: Extent,
    lines: u8,
    /// The depth at which the latest of them starts, and its first byte.
    depth: usize,
    first: u8,
}

/// The search for one record's end. It keeps no text, so it can pass over a record of any size.
pub(super) struct Scan {
    within: Within,
    first: u8,
    /// The indentation of the record's first line, and of the current one.
    margin: usize,
    indent: usize,
    seen: Extent,
    /// Up to the last byte that was not blank, which is `last`.
    filled: Extent,
    last: u8,
    after_return: bool,
    place: Place,
    depth: usize,
    /// One bit for each of the innermost open brackets, set for an object.
    objects: u64,
    /// Quotes and brackets can no longer be trusted; only a line start ends the record.
    broken: bool,
    doubt: Option<Doubt>,
    /// The record has shown that it starts nested values at the margin, as GeoJSON often does.
    nests_at_margin: bool,
}

impl Scan {
    pub(super) fn new(first: u8, margin: usize, within: Within) -> Self {
        Self {
            within,
            first,
            margin,
            indent: margin,
            seen: Extent::default(),
            filled: Extent::default(),
            last: first,
            after_return: false,
            place: Place::Code,
            depth: 0,
            objects: 0,
            broken: false,
            doubt: None,
            nests_at_margin: false,
        }
    }

    /// Ignores quotes and brackets from here on.
    pub(super) fn trust_only_lines(&mut self) {
        self.broken = true;
    }

    /// How many bytes have been read.
    pub(super) fn seen(&self) -> usize {
        self.seen.bytes
    }

    /// What has been read, without the blanks at its end.
    pub(super) fn filled(&self) -> Extent {
        self.filled
    }

    /// Reads the bytes that follow those already seen, until the record's extent is known.
    pub(super) fn advance(&mut self, mut text: &[u8]) -> Option<Extent> {
        loop {
            if self.place == Place::String {
                let plain =
                    text.iter().take_while(|&&byte| !matches!(byte, b'"' | b'\\' | b'\n' | b'\r')).count();
                self.seen.bytes += plain;
                self.filled = self.seen;
                text = &text[plain..];
            }
            let (&byte, others) = text.split_first()?;
            text = others;
            self.seen.bytes += 1;
            let extent = if is_line_end(byte) { self.end_line(byte) } else { self.step(byte) };
            self.after_return = byte == b'\r';
            if extent.is_some() {
                return extent;
            }
        }
    }

    /// The record's extent at the end of the text, or `None` if more text could complete it.
    pub(super) fn finish(&self) -> Option<Extent> {
        let line_is_over = self.place == Place::Margin;
        let is_over = match self.doubt {
            Some(doubt) => line_is_over || (self.depth == doubt.depth && self.place == Place::Code),
            None if line_is_over => self.broken || self.is_one_line(),
            None => matches!(self.place, Place::Closed | Place::Comma),
        };
        is_over.then(|| self.cut())
    }

    /// Stops holding lines in doubt. Gives the record's extent without them, if there were any.
    pub(super) fn settle(&mut self) -> Option<Extent> {
        self.nests_at_margin = true;
        self.doubt.map(|doubt| doubt.before)
    }

    fn cut(&self) -> Extent {
        self.doubt.map_or(self.filled, |doubt| doubt.before)
    }

    /// Whether the record so far looks like a line of NDJSON, not like the `{` of a pretty-printed one.
    fn is_one_line(&self) -> bool {
        let is_one_line = self.filled.line_breaks == 0 && self.filled.bytes > 1;
        is_one_line && self.within != Within::Array && is_opener(self.first)
    }

    fn in_object(&self) -> bool {
        self.objects & 1 == 1
    }

    fn step(&mut self, byte: u8) -> Option<Extent> {
        match self.place {
            Place::String | Place::Escape => {
                self.place = match (self.place, byte) {
                    (Place::String, b'"') => Place::Code,
                    (Place::String, b'\\') => Place::Escape,
                    _ => Place::String,
                };
                self.filled = self.seen;
                None
            }
            place if is_blank(byte) => {
                self.indent += usize::from(place == Place::Margin && byte != 0);
                None
            }
            Place::Margin => self.start_line(byte).or_else(|| self.token(byte)),
            Place::Code => self.token(byte),
            Place::Closed
                if byte == self.first && matches!([self.last, byte], [b'}', b'{'] | [b']', b'[']) =>
            {
                Some(self.filled)
            }
            Place::Closed if byte == b',' && self.indent <= self.margin => {
                self.place = Place::Comma;
                None
            }
            Place::Comma if self.within == Within::List && [self.first, byte] == *b"{{" => Some(self.filled),
            Place::Closed | Place::Comma => {
                self.broken = true;
                self.token(byte)
            }
        }
    }

    fn token(&mut self, byte: u8) -> Option<Extent> {
        let ends_element = matches!(byte, b',' | b']') && self.depth == 0 && !self.broken;
        if ends_element && self.within == Within::Array {
            return Some(self.filled);
        }
        self.filled = self.seen;
        self.last = byte;
        self.place = Place::Code;
        if self.broken {
            return None;
        }
        match byte {
            b'"' => self.place = Place::String,
            b'{' | b'[' => {
                self.depth += 1;
                self.objects = self.objects << 1 | u64::from(byte == b'{');
            }
            b',' | b':' => self.confirm(),
            b'}' | b']' => {
                self.confirm();
                self.depth = self.depth.saturating_sub(1);
                self.objects >>= 1;
                if self.depth == 0 && is_opener(self.first) {
                    self.place = Place::Closed;
                    return (self.within == Within::Array).then_some(self.filled);
                }
            }
            _ => {}
        }
        None
    }

    /// Punctuation right after a value in doubt shows that it was nested.
    fn confirm(&mut self) {
        if let Some(doubt) = self.doubt.take_if(|doubt| doubt.depth == self.depth) {
            self.nests_at_margin = is_opener(doubt.first);
        }
    }

    fn end_line(&mut self, byte: u8) -> Option<Extent> {
        if matches!(self.place, Place::Closed | Place::Comma) {
            return Some(self.filled);
        }
        if !is_opener(self.first) && !self.broken {
            match self.within {
                // An indented member: the rest of a pretty-printed record whose start is missing.
                Within::Lines | Within::List
                    if self.margin > 0 && matches!(self.last, b',' | b'{' | b'[') =>
                {
                    self.broken = true;
                    self.margin = 0;
                }
                Within::Array if self.depth > 0 => {}
                _ => return Some(self.filled),
            }
        }
        self.broken |= matches!(self.place, Place::String | Place::Escape);
        self.seen.line_breaks += u64::from(byte == b'\r' || !self.after_return);
        self.place = Place::Margin;
        self.indent = 0;
        None
    }

    fn start_line(&mut self, byte: u8) -> Option<Extent> {
        if self.indent > self.margin && !(byte == b'{' && self.is_one_line()) {
            return None;
        }
        let fits = match (byte, self.last) {
            (b']', _) if self.within == Within::Array => !self.broken && !self.in_object(),
            (b',' | b':' | b'}' | b']', _) => true,
            _ if self.broken => false,
            (_, b':' | b'[') => self.hold_in_doubt(byte),
            (_, b',' | b'{') => (byte == b'"' || !self.in_object()) && self.hold_in_doubt(byte),
            _ => false,
        };
        (!fits).then(|| self.cut())
    }

    /// Notes a line that may be a record of its own. False when too many are in doubt.
    fn hold_in_doubt(&mut self, first: u8) -> bool {
        if self.nests_at_margin {
            return true;
        }
        let lines = self.doubt.map_or(1, |doubt| doubt.lines + 1);
        self.doubt = Some(Doubt { before: self.cut(), lines, depth: self.depth, first });
        lines <= MAX_DOUBTS
    }
}

//! Reads the relaxed JSON that `PARSE_JSON` accepts and writes it as the JSON that a VARIANT holds.
//!
//! The open containers are kept in a list, not on the call stack, so no input can overflow it.

use std::borrow::Cow;

use datafusion_pipes_json::{Value, validate};

use crate::functions::limits::MAX_DEPTH;

/// Each word, which may be in any case, and how it is written.
const KEYWORDS: [(&str, &str); 7] = [
    ("true", "true"),
    ("false", "false"),
    ("null", "null"),
    ("undefined", "null"),
    ("nan", "NaN"),
    ("inf", "Infinity"),
    ("infinity", "Infinity"),
];

/// What to do when an object has a key twice.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Duplicates {
    Refuse,
    /// Both are written; every reader of a VARIANT takes the last.
    KeepLast,
}

/// Appends the strict form of `text` to `out`. Returns false, for NULL, if the text is blank or `undefined`.
pub(super) fn parse(text: &str, duplicates: Duplicates, out: &mut String) -> Result<bool, String> {
    let content = text.trim_ascii();
    if content.is_empty() || content.eq_ignore_ascii_case("undefined") {
        return Ok(false);
    }
    let mut parser = Parser { rest: text, out, duplicates, open: Vec::new(), keys: Vec::new() };
    match parser.document() {
        Ok(()) => Ok(true),
        Err(cause) => Err(format!("invalid JSON at byte {}: {cause}", text.len() - parser.rest.len())),
    }
}

type Parsed<T = ()> = Result<T, Cow<'static, str>>;

struct Parser<'a, 'o> {
    rest: &'a str,
    out: &'o mut String,
    duplicates: Duplicates,
    open: Vec<Container>,
    /// The keys of every open object, outermost first.
    keys: Vec<Cow<'a, str>>,
}

#[derive(Clone, Copy)]
enum Container {
    Array,
    Object { first_key: usize },
}

impl<'a> Parser<'a, '_> {
    fn document(&mut self) -> Parsed {
        loop {
            while self.enter()? {}
            if !self.advance()? {
                return if self.peek().is_none() { Ok(()) } else { Err("text follows the value".into()) };
            }
        }
    }

    /// Reads a whole value, or else the start of a container and returns true: its first value is next.
    fn enter(&mut self) -> Parsed<bool> {
        let container = match self.peek() {
            Some(b'[' | b'{') if self.open.len() == MAX_DEPTH => {
                return Err(format!("nested more than {MAX_DEPTH} levels deep").into());
            }
            _ if self.copy('[') => (!self.copy(']')).then_some(Container::Array),
            _ if self.copy('{') => {
                (!self.copy('}')).then_some(Container::Object { first_key: self.keys.len() })
            }
            _ => {
                self.scalar()?;
                None
            }
        };
        self.open.extend(container);
        if let Some(Container::Object { .. }) = container {
            self.key()?;
        }
        Ok(container.is_some())
    }

    /// After a value, closes containers until another value is due. Returns false if none is.
    fn advance(&mut self) -> Parsed<bool> {
        while let Some(&container) = self.open.last() {
            match container {
                Container::Array if self.copy(',') => return Ok(true),
                Container::Array if self.copy(']') => {}
                Container::Array => return Err("expected ',' or ']'".into()),
                Container::Object { .. } if self.copy(',') => return self.key().map(|()| true),
                Container::Object { first_key } if self.copy('}') => self.forget_keys(first_key)?,
                Container::Object { .. } => return Err("expected ',' or '}'".into()),
            }
            self.open.pop();
        }
        Ok(false)
    }

    fn scalar(&mut self) -> Parsed {
        match self.peek() {
            Some(b'"' | b'\'') => return self.string().map(drop),
            Some(b'-') if self.rest[1..].starts_with(['I', 'i']) => {
                self.copy('-');
                return self.scalar();
            }
            Some(b'0'..=b'9' | b'-' | b'+' | b'.') => return self.number(),
            Some(b',' | b']') if matches!(self.open.last(), Some(Container::Array)) => {
                self.out.push_str("null");
            }
            _ => {
                let word = self.take_while(char::is_alphanumeric);
                let keyword = KEYWORDS.iter().find(|(spelling, _)| word.eq_ignore_ascii_case(spelling));
                self.out.push_str(keyword.ok_or("expected a value")?.1);
            }
        }
        Ok(())
    }

    fn key(&mut self) -> Parsed {
        let key = if let Some(b'"' | b'\'') = self.peek() {
            self.string()?
        } else {
            let word = self.take_while(|c| c.is_alphanumeric() || c == '_' || c == '$');
            if word.is_empty() {
                return Err("expected a key".into());
            }
            self.out.extend(["\"", word, "\""]);
            Cow::Borrowed(word)
        };
        self.keys.push(key);
        if self.copy(':') { Ok(()) } else { Err("expected ':'".into()) }
    }

    fn forget_keys(&mut self, first_key: usize) -> Parsed {
        if self.duplicates == Duplicates::Refuse {
            let keys = &mut self.keys[first_key..];
            keys.sort_unstable();
            if let Some([key, _]) = keys.windows(2).find(|pair| pair[0] == pair[1]) {
                return Err(
                    format!("duplicate key \"{key:.100}\"; PARSE_JSON(text, 'd') keeps the last").into()
                );
            }
        }
        self.keys.truncate(first_key);
        Ok(())
    }

    /// Copies a string in either kind of quotes and returns its content.
    fn string(&mut self) -> Parsed<Cow<'a, str>> {
        let bytes = self.rest.as_bytes();
        let (start, quote) = (self.out.len(), bytes[0]);
        let (mut at, mut copied) = (1, 1);
        self.out.push('"');
        loop {
            let special = bytes.get(at..).and_then(|rest| memchr::memchr3(quote, b'"', b'\\', rest));
            at += special.ok_or("the string never ends")?;
            self.out.push_str(&self.rest[copied..at]);
            (copied, at) = match bytes[at..] {
                [b'\\', b'\'', ..] => (at + 1, at + 2),
                [b'\\', ..] => (at, at + 2),
                [byte, ..] if byte == quote => break,
                _ => {
                    self.out.push('\\');
                    (at, at + 1)
                }
            };
        }
        self.out.push('"');
        let (raw, written) = (&self.rest[1..at], &self.out[start..]);
        validate(written.as_bytes(), 1).map_err(|_| "the string has a bad escape or a control character")?;
        self.rest = &self.rest[at + 1..];
        Ok(match Value::of(written) {
            Value::String(content) if content != raw => Cow::Owned(content.into_owned()),
            _ => Cow::Borrowed(raw),
        })
    }

    /// Copies a number, less a plus sign or leading zeros, and with a digit on each side of its point.
    fn number(&mut self) -> Parsed {
        let digits = |parser: &mut Self| parser.take_while(|c| c.is_ascii_digit());
        if self.take(&['-', '+']) == "-" {
            self.out.push('-');
        }
        let whole = digits(self);
        let fraction = if self.take(&['.']).is_empty() { "" } else { digits(self) };
        if whole.is_empty() && fraction.is_empty() {
            return Err("expected a digit".into());
        }
        let whole = whole.trim_start_matches('0');
        self.out.push_str(if whole.is_empty() { "0" } else { whole });
        if !fraction.is_empty() {
            self.out.extend([".", fraction]);
        }
        if !self.take(&['e', 'E']).is_empty() {
            let (sign, exponent) = (self.take(&['-', '+']), digits(self));
            if exponent.is_empty() {
                return Err("expected a digit".into());
            }
            self.out.extend(["e", sign, exponent]);
        }
        Ok(())
    }

    /// The next byte that is not whitespace.
    fn peek(&mut self) -> Option<u8> {
        self.rest = self.rest.trim_ascii_start();
        self.rest.bytes().next()
    }

    /// Copies `mark` if it is next.
    fn copy(&mut self, mark: char) -> bool {
        self.peek();
        let taken = self.take(&[mark]);
        self.out.push_str(taken);
        !taken.is_empty()
    }

    /// Takes the next character if it is one of the ASCII `choices`.
    fn take(&mut self, choices: &[char]) -> &'a str {
        self.split(usize::from(self.rest.starts_with(choices)))
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        self.split(self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len()))
    }

    fn split(&mut self, at: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(at);
        self.rest = rest;
        taken
    }
}

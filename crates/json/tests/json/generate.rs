//! Seeded JSON texts, selections that often find something in them, and damage.

use std::fmt::Write;

use datafusion_pipes_json::{Path, Selection, Split, Step};
use fastrand::Rng;

/// Few, so that they repeat and are found. Their lengths straddle those at which keys are handled differently.
const KEYS: &[&str] = &[
    "a",
    "b",
    "",
    "a\0",
    "é\"\\😀",
    "sixteen_bytes_ok",
    "sixteen_bytes_ok2",
    "the_same_sixteen_1_and_the_same_end",
    "the_same_sixteen_2_and_the_same_end",
];

const CHARACTERS: &[char] =
    &['a', 'z', '0', ' ', '"', '\\', '/', '\n', '\u{1f}', '\u{7f}', '{', ']', ',', 'ö', '€', '😀'];

const DAMAGE: &[&[u8]] = &[
    b"\"",
    b"\\",
    b",",
    b":",
    b"{",
    b"}",
    b"[",
    b"]",
    b"0",
    b"-",
    b"+",
    b".",
    b"e",
    b" ",
    b"\n",
    b"\0",
    b"\x0c",
    b"\xff",
    b"\xc3",
    b"\xed\xa0\x80",
    b"\\u",
    b"\\ud800",
    b"\\udc00",
    b"null",
    b"tru",
];

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Writes texts whose structure and spelling come from `shape`, and whose scalars from `content`.
struct Writer<'a> {
    shape: Rng,
    content: &'a mut Rng,
    out: String,
}

/// A valid text. Those with the same `shape` differ only in their scalars, as a stream's records do.
pub(crate) fn json(shape: u64, content: &mut Rng) -> String {
    let mut writer = Writer { shape: Rng::with_seed(shape), content, out: String::new() };
    writer.value(0);
    writer.out
}

impl Writer<'_> {
    fn value(&mut self, depth: u8) {
        self.space();
        match self.shape.u8(depth * 2..depth * 3 + 5) {
            0..=2 | 4 | 6 => self.container(['{', '}'], |writer| {
                writer.space();
                let key = if writer.shape.bool() {
                    pick(&mut writer.shape, &KEYS[..2])
                } else {
                    pick(&mut writer.shape, KEYS)
                };
                string(&mut writer.out, key, &mut writer.shape);
                writer.space();
                writer.out.push(':');
                writer.value(depth + 1);
            }),
            3 | 5 => self.container(['[', ']'], |writer| writer.value(depth + 1)),
            _ => self.scalar(),
        }
        self.space();
    }

    fn container(&mut self, [opener, closer]: [char; 2], child: impl Fn(&mut Self)) {
        self.out.push(opener);
        for index in 0..self.shape.u8(..5) {
            self.out.extend((index > 0).then_some(','));
            child(self);
        }
        self.space();
        self.out.push(closer);
    }

    fn space(&mut self) {
        if self.shape.u8(..6) == 0 {
            self.out.push_str(pick(&mut self.shape, &[" ", " ", "\t", "\r\n  "]));
        }
    }

    fn scalar(&mut self) {
        let rng = &mut *self.content;
        match rng.u8(..5) {
            0 => self.out.push_str(pick(rng, &["null", "true", "false"])),
            1 | 2 => {
                let digits =
                    |rng: &mut Rng| (rng.u64(..) >> rng.u32(..64)) % 10_u64.pow(pick(rng, &[1, 3, 7, 19]));
                let _ = write!(self.out, "{}{}", pick(rng, &["", "", "-"]), digits(rng));
                if rng.bool() {
                    let _ = write!(self.out, ".{:02}", digits(rng));
                }
                self.out.push_str(pick(rng, &["", "", "", "", "e5", "E-07", "e+0"]));
            }
            _ => {
                let alphabet = pick(rng, &[&CHARACTERS[..4], CHARACTERS]);
                let longest = pick(rng, &[16, 16, 100]);
                let text: String = (0..rng.usize(..longest)).map(|_| pick(rng, alphabet)).collect();
                string(&mut self.out, &text, rng);
            }
        }
    }
}

fn string(out: &mut String, text: &str, rng: &mut Rng) {
    if rng.u8(..8) > 0 {
        out.push_str(&serde_json::Value::from(text).to_string());
        return;
    }
    out.push('"');
    for unit in text.encode_utf16() {
        let _ = if rng.bool() { write!(out, "\\u{unit:04x}") } else { write!(out, "\\u{unit:04X}") };
    }
    out.push('"');
}

/// Cuts `text` short, or deletes, inserts or replaces something in it.
pub(crate) fn damage(text: &mut Vec<u8>, rng: &mut Rng) {
    let at = rng.usize(..=text.len());
    let next = text.len().min(at + 1);
    match rng.u8(..4) {
        0 => text.truncate(at),
        1 => _ = text.drain(at..next),
        2 => _ = text.splice(at..at, pick(rng, DAMAGE).iter().copied()),
        _ => _ = text.splice(at..next, pick(rng, DAMAGE).iter().copied()),
    }
}

pub(crate) fn selection(rng: &mut Rng) -> Selection {
    let paths = |rng: &mut Rng, most| (0..rng.usize(..=most)).map(|_| path(rng, 3)).collect();
    let split = (rng.u8(..4) > 0).then(|| Split { array: path(rng, 1), element_paths: paths(rng, 5) });
    Selection { paths: paths(rng, 12), split }
}

fn path(rng: &mut Rng, most_steps: usize) -> Path {
    let steps = (0..rng.usize(..=most_steps)).map(|_| match rng.u8(..4) {
        0 => Step::Index(rng.usize(..3)),
        1 => Step::Key(pick(rng, KEYS).to_owned()),
        _ => Step::Key(pick(rng, &KEYS[..2]).to_owned()),
    });
    Path(steps.collect())
}

//! The scanner agrees with `serde_json`, on every instruction set.

use std::sync::LazyLock;

use datafusion_pipes_json::Selection;

use crate::oracle::{self, SERDE_DEPTH, paths, split};

/// Parts one record from the next. No valid record holds it.
const BOUNDARY: u8 = 0x01;

/// What lies between the records in their buffer.
const SEPARATORS: [&[u8]; 4] = [b"\n", b"", b"\"]}                              ", b"\xff"];

static SELECTIONS: LazyLock<[Selection; 4]> = LazyLock::new(|| {
    let long_keys = ["sixteen_bytes_ok", "a_key_that_is_longer_than_a_lead_can_be", "\"\""];
    [
        Selection { paths: paths(&["", "a", "a.b", "[1]", "[0].a"]), split: None },
        Selection { paths: paths(&long_keys), split: Some(split("a.a", &[""])) },
        Selection { paths: paths(&["b", "a[1].a"]), split: Some(split("a", &["a", "b.a"])) },
        Selection { paths: paths(&["a"]), split: Some(split("", &["", "a", "[0]"])) },
    ]
});

pub(crate) fn check(text: &[u8], depth: usize, setup: usize) {
    let texts: Vec<_> = text.splitn(8, |&byte| byte == BOUNDARY).collect();
    // A second round meets the keys that the scanner remembers from the first.
    let records = oracle::records(&texts.repeat(1 + setup % 2), SEPARATORS[setup / 2 % 4]);
    oracle::check(&records, &SELECTIONS[setup / 8 % 4], SERDE_DEPTH - depth);
    if let Ok(text) = str::from_utf8(text)
        && text.len() < 512
    {
        oracle::read_unchecked(text);
    }
}

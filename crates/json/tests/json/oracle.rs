//! Holds the crate to `serde_json`, and its several ways of reading a value to each other.
//!
//! The fuzz target includes this file too.

#![expect(clippy::unwrap_used, reason = "a panic is how a check fails")]

use arrow::array::{Array, StringViewArray};
use arrow::buffer::Buffer;
use datafusion_pipes_json::{
    Elements, FlattenMode, FlattenOptions, InstructionSet, Path, Records, Scanned, Scanner, Selection, Split,
    Step, Value, Wanted, extract, find, flatten, unquote, validate,
};
use serde_json::Value as Tree;

/// The deepest nesting that `serde_json` reads.
pub(crate) const SERDE_DEPTH: usize = 127;

const NON_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

pub(crate) fn paths(paths: &[&str]) -> Vec<Path> {
    paths.iter().map(|path| path.parse().unwrap()).collect()
}

pub(crate) fn split(array: &str, element_paths: &[&str]) -> Split {
    Split { array: array.parse().unwrap(), element_paths: paths(element_paths) }
}

/// The texts in one buffer, each followed by `separator`.
pub(crate) fn records(texts: &[impl AsRef<[u8]>], separator: &[u8]) -> Records {
    let (mut buffer, mut spans) = (Vec::new(), Vec::new());
    for text in texts {
        let start = buffer.len() as u32;
        buffer.extend_from_slice(text.as_ref());
        spans.push(start..buffer.len() as u32);
        buffer.extend_from_slice(separator);
    }
    Records::new(Buffer::from_vec(buffer), spans)
}

/// Scans `records` and checks all of the result. `max_depth` is at most [`SERDE_DEPTH`].
pub(crate) fn check(records: &Records, selection: &Selection, max_depth: usize) -> Scanned {
    let scan =
        |instructions| Scanner::new(selection, max_depth).with_instructions(instructions).scan(records);
    let scanned = scan(InstructionSet::PORTABLE);
    for other in InstructionSet::available().filter(|&set| set != InstructionSet::PORTABLE).map(scan) {
        assert_eq!((&other.records, &other.malformed), (&scanned.records, &scanned.malformed));
        assert_eq!(other.columns, scanned.columns);
        assert_eq!(other.elements.as_ref().map(parts), scanned.elements.as_ref().map(parts));
    }

    check_verdicts(records, &scanned, max_depth);
    let valid = scanned.records.iter().map(|&record| str::from_utf8(records.get(record as usize)).unwrap());
    let whole = StringViewArray::from_iter_values(valid.map(str::trim_ascii));
    assert_eq!(extract(&whole, &selection.paths), scanned.columns);
    check_values(&whole, &selection.paths, &scanned.columns);
    assert_eq!(selection.split.is_some(), scanned.elements.is_some());
    if let Some((split, elements)) = selection.split.as_ref().zip(scanned.elements.as_ref()) {
        check_elements(&whole, split, elements);
    }
    scanned
}

fn parts(elements: &Elements) -> (&[i32], &[StringViewArray]) {
    (&elements.offsets, &elements.columns)
}

fn check_verdicts(records: &Records, scanned: &Scanned, max_depth: usize) {
    let (mut valid, mut malformed) = (Vec::new(), Vec::new());
    for (record, text) in (0..).zip(records.iter()) {
        let verdict = validate(text, max_depth);
        let expected = match serde_json::from_slice::<Tree>(&strict(text)) {
            Ok(_) => depth(text) <= max_depth,
            // The grammar allows what does not fit a float, and `serde_json` has not seen the rest.
            Err(error) if error.to_string().starts_with("number out of range") => verdict.is_ok(),
            Err(_) => false,
        };
        assert_eq!(verdict.is_ok(), expected, "{verdict:?} for {}", text.escape_ascii());
        match verdict {
            Ok(()) => valid.push(record),
            Err(error) => malformed.push((record, error)),
        }
    }
    assert_eq!((&scanned.records, &scanned.malformed), (&valid, &malformed));
}

fn tree(json: &str) -> serde_json::Result<Tree> {
    serde_json::from_slice(&strict(json.as_bytes()))
}

/// Rewrites what only we accept: `NaN` and the infinities as `true`, and a lone surrogate as U+FFFD.
fn strict(mut text: &[u8]) -> Vec<u8> {
    let unit = |text: &[u8]| {
        let digits = text.strip_prefix(b"\\u")?.get(..4)?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let (mut out, mut in_string) = (Vec::new(), false);
    while let Some(&byte) = text.first() {
        let word = NON_FINITE.iter().find(|word| !in_string && text.starts_with(word.as_bytes()));
        let (length, replacement) = match (word, unit(text), text.get(6..).and_then(unit)) {
            (Some(word), ..) => (word.len(), Some("true")),
            (_, Some(0xD800..0xDC00), Some(0xDC00..0xE000)) => (12, None),
            (_, Some(0xD800..0xE000), _) => (6, Some("\\ufffd")),
            _ => (text.len().min(1 + usize::from(byte == b'\\')), None),
        };
        out.extend_from_slice(replacement.map_or(&text[..length], str::as_bytes));
        in_string ^= byte == b'"';
        text = &text[length..];
    }
    out
}

/// Counted on the text, since a parsed tree has lost the values of repeated keys.
fn depth(json: &[u8]) -> usize {
    let (mut depth, mut deepest, mut in_string) = (0, 0, false);
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth -= 1,
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

fn check_values(whole: &StringViewArray, paths: &[Path], columns: &[StringViewArray]) {
    let unquoted: Vec<_> = columns.iter().map(unquote).collect();
    for (row, text) in whole.iter().flatten().enumerate() {
        let Ok(tree) = tree(text) else { continue };
        assert_eq!(rebuild(text), tree);
        for ((path, column), unquoted) in paths.iter().zip(columns).zip(&unquoted) {
            let expected = path.0.iter().try_fold(&tree, |tree, step| match step {
                Step::Key(key) => tree.get(key),
                Step::Index(index) => tree.get(index),
            });
            let found = column.is_valid(row).then(|| column.value(row));
            assert_eq!(found.map(|found| self::tree(found).unwrap()).as_ref(), expected, "{path} of {text}");
            assert_eq!(found, find(text, path));
            let plain = expected.filter(|tree| !tree.is_null()).and_then(|tree| tree.as_str().or(found));
            assert_eq!(unquoted.is_valid(row).then(|| unquoted.value(row)), plain);
        }
    }
}

fn rebuild(json: &str) -> Tree {
    match Value::of(json) {
        Value::Null => Tree::Null,
        Value::Bool(value) => value.into(),
        Value::Number(number) if NON_FINITE.contains(&number) => true.into(),
        Value::Number(number) => Tree::Number(number.parse().unwrap()),
        Value::String(text) => text.into(),
        Value::Array(items) => items.map(rebuild).collect(),
        Value::Object(members) => {
            members.sorted().into_iter().map(|(key, value)| (key, rebuild(value))).collect()
        }
    }
}

fn check_elements(whole: &StringViewArray, split: &Split, elements: &Elements) {
    let options =
        FlattenOptions { path: split.array.clone(), mode: FlattenMode::Array, ..Default::default() };
    let flattened = flatten(whole, &options, Wanted::default());
    let parents = (0..).zip(elements.offsets.lengths()).flat_map(|(row, len)| std::iter::repeat_n(row, len));
    assert_eq!(elements.offsets.len(), whole.len() + 1);
    assert_eq!(parents.collect::<Vec<u32>>(), flattened.parents);
    assert_eq!(elements.columns, extract(&flattened.value, &split.element_paths));
    check_values(&flattened.value, &split.element_paths, &elements.columns);
}

/// Reads text that need not be JSON in every way that promises not to panic on it.
pub(crate) fn read_unchecked(text: &str) {
    let column = StringViewArray::from(vec![text]);
    let options = FlattenOptions { outer: true, recursive: true, ..Default::default() };
    let flattened = flatten(&column, &options, Wanted { key: true, path: true, this: true });
    for array in [unquote(&column), unquote(&flattened.value), flattened.value] {
        array.to_data().validate_full().unwrap();
    }
    let is_json = validate(text.as_bytes(), usize::MAX).is_ok();
    assert_eq!(extract(&column, &[Path::default()])[0].is_valid(0), is_json);
}

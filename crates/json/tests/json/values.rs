//! Single values and strings.

use std::borrow::Cow;

use arrow::array::StringViewArray;
use datafusion_pipes_json::{Value, unquote, write_string};

use crate::texts;

#[test]
fn unquote_opens_strings_drops_null_and_leaves_the_rest() {
    let cases = [
        (None, None),
        (Some("null"), None),
        (Some(r#""null""#), Some("null")),
        (Some(r#""""#), Some("")),
        (Some(r#""ten bytes!""#), Some("ten bytes!")),
        (Some(r#""twelve bytes""#), Some("twelve bytes")),
        (Some(r#""thirteen byte""#), Some("thirteen byte")),
        (Some(r#""12345678\n""#), Some("12345678\n")),
        (Some(r#""\ud83d\ude00 and then \"more\"""#), Some("😀 and then \"more\"")),
        (Some(r#""\ude00\ud83d\ud83d\ude00\ud83d""#), Some("\u{FFFD}\u{FFFD}😀\u{FFFD}")),
        (Some("-1.50"), Some("-1.50")),
        (Some(r#"{"a": "b\n", "c": null}"#), Some(r#"{"a": "b\n", "c": null}"#)),
    ];
    let (json, expected): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    let json = StringViewArray::from(json);
    assert_eq!(texts(&unquote(&json)), expected);
    assert_eq!(texts(&unquote(&json.slice(1, 8))), expected[1..9]);
    assert_eq!(unquote(&json).value(6).as_ptr(), json.value(6)[1..].as_ptr());
}

#[test]
fn unquote_opens_a_string_of_any_length_and_leaves_one_that_is_not_closed() {
    let mut cases = Vec::new();
    for len in 0..20 {
        for (written, meant) in [("", ""), ("é", "é"), (r#"\""#, "\""), (r"\\", "\\"), ("\0", "\0")] {
            for at in 0..=len {
                let around = |middle| format!("{}{middle}{}", "a".repeat(at), "b".repeat(len - at));
                cases.push((format!("\"{}\"", around(written)), around(meant)));
                let unclosed = format!("\"{}c", around(written));
                cases.push((unclosed.clone(), unclosed));
            }
        }
    }
    let (json, expected): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    assert_eq!(unquote(&StringViewArray::from(json)), StringViewArray::from(expected));
}

#[test]
fn unquote_spreads_large_copies_over_buffers() {
    let content = "x".repeat(9 << 20);
    let unquoted =
        unquote(&StringViewArray::from_iter_values((0..3).map(|n| format!(r#""{n}\t{content}""#))));
    assert!((0..3).all(|n| unquoted.value(n) == format!("{n}\t{content}")));
}

#[test]
fn a_string_is_written_as_serde_json_writes_it_and_reads_back() {
    let text: String = ('\0'..='\u{100}').chain(['\u{2028}', '😀']).collect();
    let mut json = String::new();
    write_string(&mut json, &text);
    assert_eq!(json, serde_json::to_string(&text).unwrap());
    assert!(matches!(Value::of(&json), Value::String(read) if read == text));
}

#[test]
fn members_come_as_written_until_they_are_sorted() {
    let Value::Object(members) = Value::of(r#"{"b": 1, "a": [2], "\u0062": 3}"#) else {
        panic!("not an object")
    };
    let member = |key, value| (Cow::Borrowed(key), value);
    assert_eq!(members.clone().collect::<Vec<_>>(), [member("b", "1"), member("a", "[2]"), member("b", "3")]);
    assert_eq!(members.sorted(), [member("a", "[2]"), member("b", "3")]);
}

//! The scanner's rules, one at a time.

use arrow::array::{Array, StringViewArray};
use arrow::buffer::Buffer;
use datafusion_pipes_json::{
    Cause, Path, Records, Scanned, Scanner, Selection, Split, Step, extract, validate,
};

use crate::oracle::{SERDE_DEPTH, check, paths, records, split};
use crate::texts;

fn scan(lines: &[impl AsRef<[u8]>], selected: &[&str], split: Option<Split>) -> Scanned {
    check(&records(lines, b"\n"), &Selection { paths: paths(selected), split }, SERDE_DEPTH)
}

#[test]
fn paths_may_repeat_nest_and_miss() {
    let selected = ["", "a", "a.b[1]", "a.b[1]", "a.b[2]", "a[0]", "a.b.c", "A", "n", "n.x"];
    let scanned = scan(&[r#" {"a": {"b": [1, "two" ] } , "n":null} "#], &selected, None);
    let row: Vec<_> = scanned.columns.iter().flat_map(texts).collect();
    let (whole, a) = (r#"{"a": {"b": [1, "two" ] } , "n":null}"#, r#"{"b": [1, "two" ] }"#);
    let two = Some(r#""two""#);
    assert_eq!(row, [Some(whole), Some(a), two, two, None, None, None, None, Some("null"), None]);
}

#[test]
fn values_are_views_into_the_input() {
    let records = records(&[r#"{"a":"long enough not to be inline"}"#], b"");
    let scanned = Scanner::new(&Selection { paths: paths(&["a"]), split: None }, 1).scan(&records);
    assert_eq!(scanned.columns[0].value(0).as_ptr(), records.get(0)[5..].as_ptr());
}

#[test]
fn the_last_of_a_repeated_key_wins_with_all_that_is_in_it() {
    let lines = [r#"{"a":{"b":1,"b":2}}"#, r#"{"a":{"b":1},"a":{"c":2}}"#, r#"{"a":{"b":1},"a":3}"#];
    assert_eq!(texts(&scan(&lines, &["a.b"], None).columns[0]), [Some("2"), None, None]);
}

#[test]
fn a_repeated_key_replaces_the_elements_of_the_split_array() {
    let lines = [r#"{"a":{"xs":[1]}}"#, r#"{"a":{"xs":[2,3],"xs":[4]}}"#, r#"{"a":{"xs":[5]},"a":null}"#];
    let elements = scan(&lines, &[], Some(split("a.xs", &[""]))).elements.unwrap();
    assert_eq!(*elements.offsets, [0, 1, 2, 2]);
    assert_eq!(texts(&elements.columns[0]), [Some("1"), Some("4")]);
}

#[test]
fn an_escaped_key_matches_its_unescaped_form_only() {
    let lines = [r#"{"k\u00f6ln":1}"#, r#"{"köln":2,"\u006böln":3}"#, r#"{"a\n":4}"#, r#"{"a\\n":5}"#];
    let scanned = scan(&lines, &["köln", r"a\n"], None);
    assert_eq!(texts(&scanned.columns[0]), [Some("1"), Some("3"), None, None]);
    assert_eq!(texts(&scanned.columns[1]), [None, None, None, Some("5")]);
}

#[test]
fn a_thousand_similar_keys_are_told_apart() {
    let keys: Vec<_> = (0..1000).map(|n| format!("{}{n}", "column_".repeat(n % 4 + 1))).collect();
    let members: Vec<_> = keys.iter().enumerate().map(|(n, key)| format!(r#""{key}":{n}"#)).collect();
    let line = format!("{{{}}}", members.join(","));
    let selected: Vec<_> = keys.iter().step_by(2).map(String::as_str).collect();
    let scanner = Scanner::new(&Selection { paths: paths(&selected), split: None }, 1);
    for (n, column) in scanner.scan(&records(&[&line, &line], b"\n")).columns.iter().enumerate() {
        assert_eq!(texts(column), [Some((n * 2).to_string().as_str()); 2]);
    }
}

#[test]
fn a_split_takes_apart_only_arrays_and_leaves_them_selectable() {
    let lines = [r#"{"xs":[{"v":1},{}, {"v":2},3,null]}"#, r#"{"xs":{"v":4}}"#, r#"{"xs":[]}"#, "5"];
    let scanned = scan(&lines, &["xs[2].v", "xs.v"], Some(split("xs", &["v"])));
    assert_eq!(texts(&scanned.columns[0]), [Some("2"), None, None, None]);
    assert_eq!(texts(&scanned.columns[1]), [None, Some("4"), None, None]);
    let elements = scanned.elements.unwrap();
    assert_eq!(*elements.offsets, [0, 5, 5, 5, 5]);
    assert_eq!(texts(&elements.columns[0]), [Some("1"), None, Some("2"), None, None]);
}

#[test]
fn a_malformed_record_leaves_nothing_and_costs_its_neighbours_nothing() {
    let lines: [&[u8]; 7] = [
        br#"{"id":0,"xs":[1]}"#,
        br#"{"id":1,"xs":[2,3],"unread":tru}"#,
        br#"{"id":2,"xs":[4],"open":"quote}"#,
        b"{\"id\":3,\"xs\":[5],\"latin\":\"\xf6\"}",
        br#"{"id":4,"xs":[6,"#,
        b"7]}",
        r#"{"xs":["ö"]}"#.as_bytes(),
    ];
    let scanned = scan(&lines, &["id"], Some(split("xs", &[""])));
    assert_eq!(scanned.records, [0, 6]);
    assert_eq!(texts(&scanned.columns[0]), [Some("0"), None]);
    assert_eq!(texts(&scanned.elements.unwrap().columns[0]), [Some("1"), Some("\"ö\"")]);
}

#[test]
fn records_may_touch_overlap_and_come_in_any_order() {
    let buffer = Buffer::from(r#"1234["é","b"]                                  "#.as_bytes());
    let records = Records::new(buffer, vec![10..13, 0..2, 2..4, 4..14, 5..9, 5..7, 7..9, 3..3]);
    let scanned = check(&records, &Selection { paths: paths(&[""]), split: None }, 1);
    assert_eq!(texts(&scanned.columns[0]), [r#""b""#, "12", "34", r#"["é","b"]"#, r#""é""#].map(Some));
}

#[test]
fn a_character_cut_between_two_records_is_invalid_in_both() {
    let scanned = check(&records(&[b"\"\xc3", b"\xa9\""], b""), &Selection::default(), 1);
    assert_eq!(
        scanned.malformed.iter().map(|(_, error)| error.cause).collect::<Vec<_>>(),
        [Cause::InvalidUtf8; 2]
    );
}

#[test]
fn an_error_names_the_byte_and_the_cause() {
    let cases: [(&[u8], usize, Cause); 16] = [
        (b"", 0, Cause::UnexpectedEnd),
        (br#"{"a":"b"#, 7, Cause::UnexpectedEnd),
        (b"[1,]", 3, Cause::ExpectedValue),
        (b"nan", 0, Cause::ExpectedValue),
        (b"-NaN", 1, Cause::InvalidNumber),
        (b"// note", 0, Cause::Comment),
        (b"{a:1}", 1, Cause::ExpectedKey),
        (br#"{"a" 1}"#, 5, Cause::ExpectedColon),
        (br#"{"a":1]"#, 6, Cause::ExpectedCommaOrBrace),
        (b"[1 2]", 3, Cause::ExpectedCommaOrBracket),
        (b"{} x", 3, Cause::TrailingText),
        (b"[01]", 1, Cause::InvalidNumber),
        (b"[1.]", 3, Cause::InvalidNumber),
        (b"\"a\tb\"", 2, Cause::ControlCharacter),
        (br#""a\x""#, 2, Cause::InvalidEscape),
        (b"[?\"\xc0\x80\"]", 3, Cause::InvalidUtf8),
    ];
    for (text, offset, cause) in cases {
        let (_, error) = scan(&[text, b"[]"], &["a", "[0]"], None).malformed[0];
        assert_eq!((error.offset, error.cause), (offset, cause), "{}", text.escape_ascii());
    }
    let message = validate(br#"{"a" 1}"#, 1).unwrap_err().to_string();
    assert_eq!(message, "invalid JSON at byte 6: expected ':' after the key");
}

#[test]
fn numbers_may_be_of_any_size() {
    assert_eq!(validate(format!("[1e99999,-{}.5]", "9".repeat(400)).as_bytes(), 1), Ok(()));
}

fn nested(depth: usize) -> String {
    "[".repeat(depth) + &"]".repeat(depth)
}

#[test]
fn the_depth_limit_is_exact_whether_or_not_a_path_leads_there() {
    for steps in [0, 3, 511, 512, 600] {
        let selection = Selection { paths: vec![Path(vec![Step::Index(0); steps])], split: None };
        let scanned = Scanner::new(&selection, 512).scan(&records(&[nested(513), nested(512)], b"\n"));
        assert_eq!(scanned.records, [1]);
        assert_eq!((scanned.malformed[0].1.offset, scanned.malformed[0].1.cause), (512, Cause::TooDeep));
    }
}

#[test]
fn no_depth_of_input_or_path_overflows_the_stack() {
    let on_a_small_stack = std::thread::Builder::new().stack_size(128 << 10).spawn(|| {
        let json = StringViewArray::from(vec![nested(100_000)]);
        assert_eq!(validate(json.value(0).as_bytes(), usize::MAX), Ok(()));
        assert_eq!(extract(&json, &[Path(vec![Step::Index(0); 3000])])[0].value(0), nested(97_000));
    });
    on_a_small_stack.unwrap().join().unwrap();
}

/// Were any of these to read on into its successors, the test would take many minutes.
#[test]
fn input_that_is_all_bad_takes_linear_time() {
    let scanner =
        Scanner::new(&Selection { paths: paths(&["a"]), split: Some(split("", &[""])) }, usize::MAX);
    for line in [&b"["[..], b"\"", b"\"\\", b"{\"a\":", b"[1,", b" ", b"\xff"] {
        let outcome = scanner.scan(&records(&vec![line; 50_000], b"\n"));
        assert_eq!(outcome.malformed.len(), 50_000);
        assert!(outcome.columns[0].is_empty() && outcome.elements.unwrap().columns[0].is_empty());
    }
}

#[test]
fn extract_reads_slices_of_arrays_with_several_buffers_and_nulls() {
    let part = |n| {
        StringViewArray::from(vec![None, Some(format!(r#"["the long value {n}"]"#)), Some(format!("[{n}]"))])
    };
    let joined = arrow::compute::concat(&[&part(1), &part(2)]).unwrap();
    let json = joined.as_any().downcast_ref::<StringViewArray>().unwrap().slice(2, 4);
    let expected = [Some("1"), None, Some(r#""the long value 2""#), Some("2")];
    assert_eq!(texts(&extract(&json, &paths(&["[0]"]))[0]), expected);
}

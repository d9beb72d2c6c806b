//! JSON as people save it, whole and damaged.

use std::io::Cursor;

use datafusion_pipes_json::frame;
use datafusion_pipes_source::{Data, Input, ReadOptions};

use crate::support::{Read, Sample, records};

const A: &str = r#"{"a":1}"#;
const B: &str = r#"{"b":"} {"}"#;
const C: &str = r#"{"c":[{"d":2},{"d":3}]}"#;
const PRETTY: &str = "{\n  \"a\": [\n    {\n      \"b\": \"x\"\n    },\n    2\n  ],\n  \"c\": {\n    \"d\": 1\n  },\n  \"e\": 3\n}";

#[test]
fn any_separation_gives_the_same_records() {
    for between in ["\n", "\r\n", "\r", "\n\n  \t\n", "", " ", "\t", ",\n", "\n\u{FEFF}", "\n\u{1E}"] {
        for (before, after) in [("", ""), ("", "\n"), ("\u{FEFF}", "\r\n\r\n"), ("\n  ", " ")] {
            let text = format!("{before}{}{after}", [A, B, C, A].join(between));
            assert_eq!(records(&text), [A, B, C, A], "{text:?}");
        }
    }
}

#[test]
fn records_run_together_on_a_later_line() {
    assert_eq!(records(format!("{A}\n{A}\n{C}{A}  {C}\n{A}\n")), [A, A, C, A, C, A]);
}

#[test]
fn lines_are_counted_under_every_line_end() {
    for end in ["\n", "\r\n", "\r"] {
        let text = format!("{A}\n\n{PRETTY}\n{A}{A}\n{A}").replace('\n', end);
        assert_eq!(Sample::new("data", text).read().lines(), [1, 3, 15, 15, 16]);
    }
}

#[test]
fn a_record_may_span_lines_in_any_style() {
    let flush_left = PRETTY.replace("  ", "");
    let comma_first = "{\"a\":{\"x\":1}\n,\"b\":2\n}";
    let geojson = format!("{{\"features\":[{A},\n{C},\n{A}],\"bbox\":[1,\n2]}}");
    let hanging = "{\"a\":\n{\"b\":1}\n}";
    for record in [PRETTY, &flush_left, comma_first, &geojson, hanging] {
        assert_eq!(records(format!("{record}\n{record}{record}\n{A}")), [record, record, record, A]);
    }
}

#[test]
fn a_top_level_array_gives_its_elements() {
    let elements = [A, "\"x,]\"", "-1.5e3", "null", "[1,[2]]", PRETTY, "{}"];
    for (open, comma, close) in
        [("[", ",", "]"), ("[\n", ",\n", "\n]\n"), (" [ ", "\r\n, ", ",]"), ("[", ",\n", "]\n")]
    {
        let read = Sample::new("data", format!("{open}{}{close}", elements.join(comma))).read();
        assert_eq!((read.records(), read.account.unfinished), (elements.map(String::from).to_vec(), None));
    }
    assert_eq!(records("[1,2]\n"), ["1", "2"]);
    assert_eq!(records("[\n1\n]\n[\n2\n]\n"), ["1", "2"]);
    assert_eq!(records(" [] "), [""; 0]);
}

#[test]
fn lines_that_are_arrays_stay_records() {
    assert_eq!(records("[1,2]\n[3,4]\n"), ["[1,2]", "[3,4]"]);
    assert_eq!(records("[1,\n[3,4]\n[5]"), ["[1,", "[3,4]", "[5]"]);
    assert_eq!(records("[1]\noops\n[2]\n"), ["[1]", "oops", "[2]"]);
}

#[test]
fn a_scalar_is_a_record() {
    for scalar in ["42", "-0.1", "\"a, b\"", "\"\"", "true", "null"] {
        assert_eq!(records(scalar), [scalar]);
        assert_eq!(records(format!("{scalar}\n{scalar}\n")), [scalar, scalar]);
    }
}

#[test]
fn a_line_cut_anywhere_never_swallows_the_next() {
    let line = r#"{"id":1,"s":"a\"b,c","o":{"k":[1,{"x":[]},"y"]},"t":true}"#;
    for cut in (1..line.len()).map(|length| &line[..length]) {
        for lines in [vec![cut, A, B], vec![A, cut, C], vec![A, cut, cut, A], vec![cut, "7", A]] {
            for end in ["", "\n"] {
                let text = lines.join("\n") + end;
                assert_eq!(records(&text), lines, "{text:?}");
            }
        }
    }
}

#[test]
fn a_damaged_first_line_does_not_make_json_look_like_csv() {
    let line = r#"{"a":1,"b":2,"c":3}"#;
    for first in
        [r#"":1,"b":2,"c":3}"#, "a,b,c", "// exported today", "[INFO] started, at last", "{a:1,b:2,c:3}"]
    {
        assert_eq!(records(format!("{first}\n{line}\n{line}\n")), [first, line, line]);
    }
}

#[test]
fn a_code_fence_does_not_hide_a_top_level_array() {
    assert_eq!(records(format!("```json\n[{A},{B}]\n```\n")), ["```json", A, B, "```"]);
}

#[test]
fn framing_recovers_after_a_broken_pretty_record() {
    let cut = (1..PRETTY.len()).map(|length| PRETTY[..length].trim_end().to_owned());
    let holed = (1..PRETTY.len() - 2).map(|at| format!("{}{}", &PRETTY[..at], &PRETTY[at + 1..]));
    for broken in cut.chain(holed).chain([PRETTY[2..].to_owned()]) {
        let found = records(format!("{PRETTY}\n{broken}\n{PRETTY}\n{PRETTY}\n"));
        let [first, between @ .., third, fourth] = found.as_slice() else { panic!("{found:?}") };
        assert_eq!([first, third, fourth], [PRETTY; 3], "{broken}");
        let is_fragment =
            |part: &String| *part != broken && serde_json::from_str::<serde_json::Value>(part).is_ok();
        assert!(!between.is_empty() && !between.iter().any(is_fragment), "{between:?}");
    }
}

#[test]
fn a_broken_element_costs_no_other() {
    let element = "{\n    \"a\": \"x\"\n  }";
    for broken in ["{\n    \"a\": \"x\n  }", "{\n    \"a\": \"x\"", "{\n    \"a\" \"x\"\n  }", "oops"] {
        let read =
            Sample::new("data", format!("[\n  {broken},\n  {element},\n  {element},\n  {broken}\n]")).read();
        let found = read.records();
        assert_eq!(
            (found.len(), &found[1..3], read.account.unfinished),
            (4, &[element; 2].map(String::from)[..], None)
        );
    }
}

#[test]
fn lines_that_all_stay_open_are_each_a_record() {
    assert_eq!(records("{\"a\":\n".repeat(20_000)).len(), 20_000);
}

#[test]
fn a_stream_passes_on_its_cut_off_last_line() {
    let input = Input::from_reader("-", Box::new(Cursor::new(format!("{A}\n{{\"a\":"))));
    let read = Read::all(input.open(None, &ReadOptions::default()).unwrap()).unwrap();
    assert_eq!((read.records(), read.account.unfinished), (vec![A.to_owned(), "{\"a\":".to_owned()], None));
    assert!(!input.is_repeatable() && input.open(None, &ReadOptions::default()).is_err());
}

#[test]
fn a_slow_stream_hands_over_what_it_has() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    std::io::Write::write_all(&mut writer, format!("{A}\n").as_bytes()).unwrap();
    let mut reader = Input::from_reader("-", Box::new(reader)).open(None, &ReadOptions::default()).unwrap();
    let first = reader.next_chunk().unwrap().unwrap().data;
    assert!(matches!(first, Data::Json(records) if records.get(0) == A.as_bytes()));
    drop(writer);
    assert!(reader.next_chunk().unwrap().is_none());
}

#[test]
fn an_array_that_is_never_closed_is_reported() {
    let read = Sample::new("data", format!("[\n{A},\n{A}\n")).read();
    assert_eq!((read.records().len(), read.account.unfinished), (2, Some((4, 0))));
}

#[test]
fn a_message_keeps_an_array_whole_and_passes_on_a_cut_off_end() {
    let message = frame::message(format!("[1,2]\r\n{PRETTY}{A}\n{{\"a").into_bytes().into());
    let found: Vec<_> = message.iter().map(|record| str::from_utf8(record).unwrap()).collect();
    assert_eq!(found, ["[1,2]", PRETTY, A, "{\"a"]);
}

//! Damage costs one record, however the records are separated, and valid text is left alone.

use std::time::{Duration, Instant};

use datafusion_pipes_json::frame::{Framer, Layout, Rest};
use datafusion_pipes_json::validate;
use serde_json::Value;

/// What comes before, between and after the records.
type Style = (&'static str, &'static str, &'static str);

const RUNS: [Style; 3] = [("", "", ""), ("", " ", "\n"), ("{\"id\":0}\n", "", "\n{\"id\":0}\n")];
const LISTS: [Style; 6] = [
    ("[", ",", "]"),
    ("[", ", ", "]\n"),
    ("[\n", ",\n", "\n]\n"),
    ("[\n  ", ",\n  ", "\n]"),
    ("", ",", ""),
    ("", ", ", "\n"),
];

fn record(id: usize) -> String {
    let nested = r#""user":{"id":70,"name":"n"},"items":[{"n":1,"id":80},{"n":[2],"id":90}]"#;
    format!(r#"{{"id":{id},"note":"a, {{b}}: \"c\"",{nested},"tags":["x","y"],"last":{{"id":60}}}}"#)
}

fn pretty(record: &str, margin: &str) -> String {
    format!("{:#}", record.parse::<Value>().unwrap_or_default()).replace('\n', &format!("\n{margin}"))
}

fn join((open, between, close): Style, records: &[impl AsRef<str>]) -> String {
    format!("{open}{}{close}", records.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(between))
}

/// The records of a file that is read `piece` bytes at a time.
fn frame(text: &str, piece: usize) -> Vec<&str> {
    let mut framer = Framer::new(Layout::Unknown, 1, 1 << 20);
    let (mut records, mut start) = (Vec::new(), 0);
    let ends = (piece..text.len()).step_by(piece).map(|end| (end, Rest::More));
    for (end, rest) in ends.chain([(text.len(), Rest::Later)]) {
        let found = framer.split(&text.as_bytes()[start..end], rest);
        records
            .extend(found.spans.iter().map(|it| &text[start + it.start as usize..start + it.end as usize]));
        start += found.consumed;
    }
    records
}

fn is_valid(record: &str) -> bool {
    validate(record.as_bytes(), usize::MAX).is_ok()
}

/// The valid records, less those of a style's own lines, and the others.
fn sorted(text: &str) -> (Vec<&str>, Vec<&str>) {
    let records = frame(text, usize::MAX);
    assert_eq!(frame(text, 37), records, "{text}");
    records.into_iter().filter(|record| *record != "{\"id\":0}").partition(|record| is_valid(record))
}

/// The record cut at each place, without each quote and bracket, and with a stray one at each place.
fn damaged(record: &str) -> Vec<String> {
    let mut all = Vec::new();
    for at in 0..record.len() {
        let (head, tail) = record.split_at(at);
        all.push(head.to_owned());
        all.extend(tail.strip_prefix(['"', '{', '}', '[', ']', ',']).map(|tail| format!("{head}{tail}")));
        all.extend(
            ["\"", "{", "}"]
                .iter()
                .filter(|_| head.rsplit('\n').next().is_some_and(|line| line.trim().len() > 1))
                .map(|stray| format!("{head}{stray}{tail}")),
        );
    }
    // A brace before a whole record is a record that was cut after its first byte.
    all.retain(|text| !text.is_empty() && !is_valid(text) && *text != format!("{{{record}"));
    // A value that ends with its line is a record, whatever the next line holds.
    all.retain(|text| !text.strip_suffix("\n}").is_some_and(is_valid));
    all
}

fn assert_local(styles: &[Style], record: impl Fn(usize) -> String) {
    let good: Vec<_> = (1..5).map(&record).collect();
    let mut failures = Vec::new();
    for broken in damaged(&record(9)) {
        for &style in styles {
            let text = join(style, &[&good[0], &broken, &good[1], &good[2], &good[3]]);
            let (valid, rejected) = sorted(&text);
            if valid != good || rejected.is_empty() {
                failures.push(format!("{style:?} {broken:?}: {} landed", valid.len()));
            }
        }
    }
    assert!(failures.is_empty(), "{} failures:\n{}", failures.len(), failures.join("\n"));
}

#[test]
fn damage_costs_one_of_the_records_that_run_together() {
    assert_local(&RUNS, record);
    assert_local(&RUNS[..1], |id| pretty(&record(id), ""));
}

#[test]
fn damage_costs_one_of_the_records_that_commas_separate() {
    assert_local(&LISTS, record);
    assert_local(&LISTS[3..4], |id| pretty(&record(id), "  "));
}

#[test]
fn the_records_around_the_damage_may_have_other_keys() {
    let good = [r#"{"id":1}"#, r#"{"id":3}"#, r#"{"id":4}"#, r#"{"id":5}"#];
    let broken = [
        r#"{"id":2,"note":"cut of"#,
        r#"{"id":2,"note""#,
        r#"{"id":2,"note":"#,
        r#"{"id":2,"o":{"x":1}"#,
        r#"{"id":2,"o":{"x":"#,
        r#"{"id":2,"a":[1,2"#,
        r#"{"id":2,"a":[{"x":1},{"x":2}"#,
        r#"{"id":2,"a":[{"x":1},{"x":"cu"#,
        r#"{"id":2,"s":"5" tall","a":[{"id":7},{"id":8}]}"#,
        r#"{"id":2,"s":"{"id":7}"}"#,
        r#"{"id":2}}"#,
        r#"{"id":2,"o":{"x":1}},"b":2}"#,
        r#""id":2}"#,
        "oops",
        "<html>503 \"Slow Down</html>",
    ];
    for broken in broken {
        for style in RUNS.into_iter().chain(LISTS) {
            let text = join(style, &[good[0], broken, good[1], good[2], good[3]]);
            let (valid, rejected) = sorted(&text);
            let rejected: Vec<_> = rejected.iter().map(|record| record.trim_end_matches(',')).collect();
            assert_eq!((valid, rejected), (good.to_vec(), vec![broken]), "{text}");
        }
    }
}

#[test]
fn the_first_and_the_last_record_may_be_the_damaged_one() {
    let (good, broken) = ([r#"{"id":1}"#, r#"{"id":2}"#], r#"{"id":9,"s":"a"b"}"#);
    for style in RUNS.into_iter().chain(LISTS) {
        for records in [[broken, good[0], good[1]], [good[0], good[1], broken]] {
            let text = join(style, &records);
            let (valid, rejected) = sorted(&text);
            assert_eq!((valid, rejected.len()), (good.to_vec(), 1), "{text}");
        }
    }
}

#[test]
fn a_damaged_line_gives_up_none_of_its_objects() {
    for line in [r#"INFO got {"id":7}"#, r#"{"id":7},{"id":8}]}"#, r#"{"id":1,"kid":{"id":7,"kid":null}"#] {
        let text = format!("{0}\n{line}\n{0}\n", record(1));
        assert_eq!(sorted(&text).1, [line]);
    }
}

#[test]
fn records_that_could_be_the_children_of_a_tree_wait_for_the_line_to_end() {
    let [good, cut] = [r#"{"id":1,"a":[]}"#, r#"{"id":2,"a":[{"id":7,"n":1}"#];
    let text = join(LISTS[0], &[good, cut, good, good]);
    assert_eq!(frame(&text, usize::MAX), [good]);
    assert_eq!(frame(&format!("{text}\n"), usize::MAX), [good, cut, good, good]);
}

#[test]
fn every_line_of_a_list_is_divided() {
    assert_eq!(frame("{},{}\n{},{}\n{}\n{},{}\n{}", usize::MAX), ["{}"; 8]);
}

#[test]
fn valid_text_that_is_still_being_written_waits() {
    let tree =
        r#"{"id":1,"kid":{"id":2,"kid":null,"kids":[]},"kids":[{"id":3},{"id":4,"kid":NaN,"kids":[]}]}"#;
    for record in [record(1), tree.to_owned(), pretty(&record(1), "  ")] {
        for style in RUNS[..2].iter().chain(&LISTS) {
            let text = join(*style, &[&record; 3]);
            for written in (1..text.len()).map(|length| &text[..length]) {
                assert!(frame(written, usize::MAX).iter().all(|found| *found == record), "{written}");
            }
            assert_eq!(frame(&text, 1), [&record; 3]);
        }
    }
}

#[test]
fn records_follow_a_cut_in_an_array_that_would_outgrow_the_limit() {
    let mut records = vec![record(1); 20_000];
    records[1] = record(2).split_inclusive("\"x\"").next().unwrap().to_owned();
    assert_eq!(frame(&join(LISTS[0], &records), 1 << 18), records);
}

#[test]
fn nul_bytes_between_records_are_blanks() {
    let (padding, records) = ("\0".repeat(3 << 20), [record(1), record(2), record(3), record(4)]);
    let [a, b, c, d] = &records;
    for text in [format!("{padding}{a}\n\0\0{b}\0\0{c}\n{d}{padding}"), format!("\0[{a},\0{b}\0,{c},{d}]\0")]
    {
        assert_eq!(frame(&text, 1 << 16), records);
    }
}

#[test]
fn damage_takes_linear_time() {
    let units = [r#"{"a":"#, r#"{"a":[1,{"a":[]},"#, r#"{"a":1}},"#, r#""a":1,"#, "x,", r#"{"a":"x{"b":1}"#];
    for unit in units.into_iter().chain(["{\"a\":[,{\"b\":1},", "oops\n", "{\"", "{\"a\":[1,\n"]) {
        for open in ["[", "{}", ""] {
            let (text, started) =
                (format!("{open}{}", unit.repeat((256 << 10) / unit.len())), Instant::now());
            frame(&text, usize::MAX);
            assert!(started.elapsed() < Duration::from_secs(10), "{open}{unit}");
        }
    }
}

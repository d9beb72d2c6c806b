//! The text form of paths.

use datafusion_pipes_json::{Path, Step};

fn key(key: &str) -> Step {
    Step::Key(key.to_owned())
}

#[test]
fn every_spelling_of_a_step_is_read() {
    let path: Path = r#"a.b[0]."x.""y"['it''s']:c-d[ "e" ]"#.parse().unwrap();
    assert_eq!(path.0, [key("a"), key("b"), Step::Index(0), key("x.\"y"), key("it's"), key("c-d"), key("e")]);
    assert_eq!("".parse(), Ok(Path::default()));
}

#[test]
fn what_is_written_reads_back() {
    let path =
        Path(vec![Step::Index(2), key("a_1"), key("a b"), key(""), key("1"), key("']"), key("é"), key("z")]);
    assert_eq!(path.to_string(), "[2].a_1['a b']['']['1'][''']']['é'].z");
    assert_eq!(path.to_string().parse(), Ok(path));
}

#[test]
fn a_mistake_is_named() {
    let cases = [
        ("a..b", "expected a key"),
        (".a", "expected a key"),
        ("a.", "expected a key"),
        ("a b", "between steps"),
        ("a[-1]", "an index from 0"),
        ("a[99999999999999999999]", "an index from 0"),
        ("a[1", "expected ']'"),
        ("a.\"b", "not closed"),
    ];
    for (text, problem) in cases {
        let message = text.parse::<Path>().unwrap_err().to_string();
        assert!(message.contains(text) && message.contains(problem), "{message}");
    }
}

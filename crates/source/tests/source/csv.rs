//! CSV as spreadsheets and people write it.

use crate::support::{Sample, records};

const ROWS: [&str; 2] =
    [r#"{"id":"1","name":"Zoë, \"Z\"","note":null}"#, r#"{"id":"2","name":"Bo","note":"x"}"#];
const PLAIN: &str = "id,name,note\n1,\"Zoë, \"\"Z\"\"\",\n2,Bo,x\n";

#[test]
fn habits_of_spreadsheets_give_the_same_objects() {
    let semicolons = "id;name;note\n1;Zoë, \"Z\";\n2;Bo;x\n";
    let variants = [
        PLAIN.to_owned(),
        PLAIN.replace('\n', "\r\n"),
        PLAIN.replace('\n', "\r"),
        PLAIN.trim_end().to_owned(),
        PLAIN.replace('\n', "\n\n"),
        PLAIN.replace('\n', ",\n"),
        format!("\u{FEFF}{PLAIN},,\n  \n,,\n"),
        format!("Sales\n\n{PLAIN}"),
        format!("Sales,,\n{PLAIN}"),
        format!("Exported by,Ann,\nOn,Monday,\n,,\n{PLAIN}"),
        format!("sep=;\r\n{semicolons}"),
        semicolons.to_owned(),
        semicolons.replace(';', "\t"),
        semicolons.replace(';', "|"),
        "id , name , note\n1 , \"Zoë, \"\"Z\"\"\" , \n2 , Bo , x\n".to_owned(),
        "\"id\",\"name\",\"note\"\n\"1\",\"Zoë, \"\"Z\"\"\",\"\"\n\"2\",\"Bo\",\"x\"\n".to_owned(),
    ];
    for text in variants {
        let read = Sample::new("data", &text).read();
        assert_eq!(read.records(), ROWS, "{text:?}");
        assert!(read.refusals().is_empty() && read.unfinished.is_none(), "{text:?}");
    }
}

#[test]
fn decimal_commas_do_not_pass_for_separators() {
    assert_eq!(records("a;b\n1,5;2,5\n3,5;4,5\n")[0], r#"{"a":"1,5","b":"2,5"}"#);
}

#[test]
fn a_quoted_field_may_hold_line_ends_and_json() {
    let read = Sample::new("data", "id,body\n1,\"{\n  \"\"a\"\": 1\n}\"\n2,y\n").read();
    assert_eq!(read.records(), [r#"{"id":"1","body":"{\n  \"a\": 1\n}"}"#, r#"{"id":"2","body":"y"}"#]);
    assert_eq!(read.lines(), [2, 5]);
}

#[test]
fn every_column_gets_a_key_of_its_own() {
    assert_eq!(records(",a,a\n0,1,2\n"), [r#"{"column_1":"0","a":"1","a_2":"2"}"#]);
}

#[test]
fn equal_names_are_numbered_past_those_that_are_taken() {
    assert_eq!(
        records("a_3,a,a,a,a_2\n0,1,2,3,4\n"),
        [r#"{"a_3":"0","a":"1","a_2":"2","a_4":"3","a_2_2":"4"}"#]
    );
    let wide = Sample::new("a.csv", format!("{}a\n{}2\n", "a,".repeat(19_999), "1,".repeat(19_999)));
    assert!(wide.read().records()[0].ends_with(r#""a_19999":"1","a_20000":"2"}"#));
}

#[test]
fn one_column_needs_the_name_to_say_csv() {
    let text = "city\nOslo\nRome\n";
    assert_eq!(Sample::new("a.CSV", text).read().records(), [r#"{"city":"Oslo"}"#, r#"{"city":"Rome"}"#]);
    assert!(Sample::new("a.txt", text).error().contains("neither JSON nor CSV"));
}

#[test]
fn a_bad_row_is_refused_alone() {
    let cases: [(&[u8], &str); 5] = [
        (b"1", "only 1 of the header's 2 fields"),
        (b"1,2,3", "more fields than the 2 of the header"),
        (b"1,\"cut", "not closed"),
        (b"1,\"a\"b", "not closed"),
        (b"1,Zo\xEB", "not UTF-8"),
    ];
    for (row, reason) in cases {
        for next in ["3,c\n4,d\n", "\"3\",\"c\"\n\"4\",\"d\""] {
            let read = Sample::new("a.csv", [b"id,v\n0,a\n", row, b"\n", next.as_bytes()].concat()).read();
            assert_eq!(read.lines(), [2, 4, 5], "{reason}");
            let refusals = read.refusals();
            assert!(refusals.len() == 1 && refusals[0].starts_with("3: ") && refusals[0].contains(reason));
            assert_eq!(read.bad()[0].1.0, row);
        }
    }
}

#[test]
fn a_missing_header_is_an_error() {
    assert!(Sample::new("a.csv", "1,Ann\n2,Bo\n").error().contains("not a header"));
}

#[test]
fn titles_are_told_from_the_header_and_its_rows() {
    assert_eq!(records("id,name,\nx1,a,\nx2,b,\n\nx3,c,note\nx4,d,\n").len(), 4);
    assert_eq!(
        records("Who,,What,\nid,name,kind,size\nx1,a,b,c\n"),
        [r#"{"id":"x1","name":"a","kind":"b","size":"c"}"#]
    );
    assert_eq!(records("Who,,What\nid,name,size\n1,a,2\n"), [r#"{"id":"1","name":"a","size":"2"}"#]);
    assert_eq!(records("id,,size\n1,a,2\n2,b,3\n").len(), 2);
    let unquoted = Sample::new("names.csv", "name\nSmith, John\nDoe, Jane\n").read();
    assert_eq!((unquoted.records().len(), unquoted.refusals().len()), (0, 2));
}

#[test]
fn a_quoted_field_that_is_still_being_written_gives_no_row() {
    let read = Sample::new("data.csv", "id,text\nw0,done\nw1,\"line one\nsecond, part").read();
    assert_eq!((read.records().len(), read.refusals().len()), (1, 0));
    assert!(read.unfinished.is_some());
}

//! CSV as spreadsheets and people write it.

use datafusion_pipes_source::Skipped;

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
        PLAIN.replace("\n2,", "\n\u{FEFF}id,name,note\n2,"),
        PLAIN.replace("id,name,note", "ID,Na me,_NO-TE"),
        semicolons.replace(';', "\t"),
        semicolons.replace(';', "|"),
        "id , name , note\n1 , \"Zoë, \"\"Z\"\"\" , \n2 , Bo , x\n".to_owned(),
        "\"id\",\"name\",\"note\"\n\"1\",\"Zoë, \"\"Z\"\"\",\\N\n\"2\",\"Bo\",\"x\"\n".to_owned(),
    ];
    for text in variants {
        let read = Sample::new("data", &text).wanting(&["id", "name", "note", "absent"]).read();
        assert_eq!(read.records(), ROWS, "{text:?}");
        assert!(read.refusals().is_empty() && read.account.unfinished.is_none(), "{text:?}");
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
fn one_column_needs_its_name_to_be_wanted_or_the_files_to_say_csv() {
    let text = "city\nOslo\nRome\n";
    assert_eq!(Sample::new("a.CSV", text).read().records(), [r#"{"city":"Oslo"}"#, r#"{"city":"Rome"}"#]);
    assert_eq!(Sample::new("a.txt", text).wanting(&["city"]).read().lines(), [2, 3]);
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
fn an_unclosed_quote_costs_only_its_line() {
    for (bad, good) in [("1,\"cut,x", "2,b,c\n"), ("\"1,cut,x", "2,\"\",c\n"), ("1,a,\"cut\nnote", "2,b,c\n")]
    {
        let read = Sample::new("a.csv", format!("id,v,w\n{bad}\n{}", good.repeat(1000))).read();
        assert_eq!((read.records().len(), read.account.unfinished), (1000, None), "{bad}");
        assert!(read.refusals()[0].starts_with("2: a quoted CSV field is not closed"));
    }
}

#[test]
fn the_header_is_the_first_row_with_the_most_wanted_names() {
    let text = "Account,Main\nday,Monday\n\nday,,,amount\n1,a,b,2\nday,x,y,amount \n,,,\n\"Day\",,,AMOUNT,\n\x003,c,d,4\n\x1A";
    let read = Sample::new("data", text).wanting(&["day", "amount"]).read();
    assert_eq!(read.lines(), [5, 6, 9]);
    assert_eq!(read.account.skipped, Skipped { titles: 2, empty_rows: 2, repeated_headers: 1 });

    let commas_in_names = Sample::new("data", "id;price, net, in EUR\n1;2,5\n").wanting(&["id"]);
    assert_eq!(commas_in_names.read().records(), [r#"{"id":"1","price, net, in EUR":"2,5"}"#]);
    let one_column = Sample::new("data", "name\nSmith, John\n\n\"\"\n").wanting(&["name"]).read();
    assert_eq!(one_column.records(), [r#"{"name":"Smith, John"}"#, r#"{"name":""}"#]);
    assert_eq!(one_column.account.skipped.empty_rows, 1);
}

#[test]
fn what_cannot_be_told_is_an_error_that_names_the_remedy() {
    let cases = [
        ("1,Ann\n2,Bo\n", "PARSE_HEADER = FALSE"),
        ("red,big\nshoe,id\ngreen,big\n", "PARSE_HEADER = FALSE"),
        ("id,First Name,first-name\n1,a,b\n", "both match first_name"),
        ("id,first_name\n1,a\nfirst_name,id\nb,2\n", "line 3 is a header with the columns in another order"),
        ("id\tfirst_name\n1\t\"a\n2\tb\n3\t12\"\n", "on line 2, a quoted field would swallow a whole row"),
    ];
    for (text, reason) in cases {
        let error = Sample::new("a.csv", text).wanting(&["id", "first_name"]).error();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn options_say_what_the_file_does_not() {
    type Options<'a> = &'a [(&'a str, &'a str)];
    let cases: [(&[u8], Options, &str); 12] = [
        (b"1|a|\n", &[("parse_header", "false")], r#""a""#),
        (b"1;a,b\n", &[("parse_header", "false")], r#""a,b""#),
        (b"Nr,Text\n1,a\n", &[("skip_header", "1")], r#""a""#),
        (b"id,v\n#,text\n1,a\n", &[("skip_header", "2")], r#""a""#),
        (b"id,v\n#,text\nv,id\n1,a\n", &[("skip_header", "3"), ("parse_header", "false")], r#""a""#),
        (b"id\x01v\n1\x01a\n", &[("field_delimiter", "0x01")], r#""a""#),
        (b"id\tv\n1\t\"a\n", &[("field_optionally_enclosed_by", "none")], r#""\"a""#),
        (b"id\tv\n1\t\"a\tb\nc\"\n", &[("field_optionally_enclosed_by", "\"")], r#""a\tb\nc""#),
        (b"id,v\n1,'a,''b'\n", &[("field_optionally_enclosed_by", "'")], r#""a,'b""#),
        (b"id,v\n1,\"a\\\",\\\\\"\n", &[("escape", "\\")], r#""a\",\\""#),
        (b"id,v\n1,\"n/a\"\n", &[("null_if", "('NA', 'n/a')")], "null"),
        (b"id,v\n1,\x80\n", &[("encoding", "WINDOWS1252")], r#""€""#),
    ];
    for (text, options, value) in cases {
        let read = Sample::new("data", text).wanting(&["id", "v"]).with(options).read();
        assert_eq!(read.records(), [format!(r#"{{"id":"1","v":{value}}}"#)], "{options:?}");
    }
}

#[test]
fn a_row_over_several_lines_with_a_field_too_many_is_refused_whole() {
    let read = Sample::new("a.csv", "a,b\n1,\"x\nfoo,bar\nend\",extra\n4,w\n").read();
    assert_eq!((read.lines(), read.refusals().len()), (vec![5], 1));
}

#[test]
fn only_a_bare_cell_is_null() {
    assert_eq!(records("a,b,c,d\n,\"\",\\N,\"\\N\"\n"), [r#"{"a":null,"b":"","c":null,"d":"\\N"}"#]);
}

#[test]
fn a_quoted_field_that_is_still_being_written_gives_no_row() {
    let read = Sample::new("data.csv", "id,text\nw0,done\nw1,\"line one\nsecond, part").read();
    assert_eq!((read.records().len(), read.refusals().len()), (1, 0));
    assert!(read.account.unfinished.is_some());
}

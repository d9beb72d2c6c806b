//! The three formats, and what happens when nobody reads them.

use std::io::Read;

use crate::support::{Folder, Run};

fn printed(format: &str, sql: &str) -> String {
    Folder::new().run(&["--format", format, "-c", sql]).exits(0).output
}

#[test]
fn ndjson_keeps_types_digits_and_column_order() {
    let sql = r#"SELECT 'a"b' AS z, NULL AS a, '12345678901234567890.12'::NUMBER(38, 2) AS n,
                        PARSE_JSON('{"k": [1, true]}') AS v"#;
    assert_eq!(
        printed("ndjson", sql),
        "{\"z\":\"a\\\"b\",\"a\":null,\"n\":12345678901234567890.12,\"v\":{\"k\":[1,true]}}\n"
    );
}

#[test]
fn columns_of_one_name_get_distinct_keys() {
    let sql = "SELECT a.id, b.id, 3 AS id_2 FROM (SELECT 1 AS id) a, (SELECT 2 AS id) b";
    assert_eq!(printed("ndjson", sql), "{\"id\":1,\"id_3\":2,\"id_2\":3}\n");
}

#[test]
fn csv_quotes_what_it_must_and_tells_null_from_empty() {
    let sql = r#"SELECT 'a,"b"' AS "x,y", '' AS e, NULL AS n, 'two\nlines' AS l, 1.5 AS d"#;
    assert_eq!(printed("csv", sql), "\"x,y\",e,n,l,d\n\"a,\"\"b\"\"\",\"\",,\"two\nlines\",1.5\n");
}

#[test]
fn a_table_is_the_default() {
    let run = Folder::new().run(&["-c", "SELECT 'é' AS a, NULL AS b"]).exits(0);
    assert_eq!(run.output, "+---+------+\n| a | b    |\n+---+------+\n| é | NULL |\n+---+------+\n");
}

#[test]
fn a_result_without_rows_still_names_its_columns() {
    let sql = "SELECT 1 AS a WHERE FALSE";
    assert_eq!(printed("csv", sql), "a\n");
    assert_eq!(printed("ndjson", sql), "");
    assert!(printed("table", sql).contains("| a |"));
}

#[test]
fn only_queries_print() {
    let run = Folder::new().run(&["-c", "CREATE TABLE t (a INT); INSERT INTO t VALUES (1)"]).exits(0);
    assert_eq!((run.output.as_str(), run.messages.as_str()), ("", ""));
}

#[test]
fn a_closed_pipe_ends_the_query_quietly_and_the_script_goes_on() {
    let folder = Folder::new();
    let sql =
        "SELECT * FROM generate_series(1, 1000000000000); CREATE TABLE t (id INT); INSERT INTO t VALUES (7)";
    let mut child = folder.spawn(&["--format", "csv", "-c", sql]);
    child.stdout.take().unwrap().read_exact(&mut [0; 100]).unwrap();
    assert_eq!(Run::of(child).exits(0).messages, "");
    assert_eq!(folder.ids(), ["7"]);
}

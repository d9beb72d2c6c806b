//! Dates and numbers as files spell them.

use std::io::Cursor;

use serde_json::json;

use crate::fixture::Fixture;
use crate::ingesting::SOURCE;

/// The column `v` of this type, as loaded by name from these CSV cells. Or the error, or the first rejection.
async fn loaded(sql_type: &str, separator: char, cells: &[&str], options: &[(&str, &str)]) -> String {
    let fixture = Fixture::with(&format!("CREATE TABLE t (id INT, v {sql_type})")).await;
    let rows: Vec<_> =
        cells.iter().zip(1..).map(|(cell, id)| format!("{id}{separator}\"{cell}\"\n")).collect();
    let file = ("a.csv", format!("id{separator}v\n{}", rows.concat()));
    match fixture.load_file("t-STREAMING", file, options).await {
        Ok(report) if report.records_rejected > 0 => format!("rejected: {}", report.first_rejected[0].reason),
        Ok(_) => fixture.rows("SELECT v::STRING FROM t ORDER BY id").await.replace('\n', " "),
        Err(error) => {
            assert_eq!(fixture.rows("SELECT COUNT(*) FROM t").await, "0");
            error.to_string().split_once("a.csv: ").unwrap().1.to_owned()
        }
    }
}

#[tokio::test]
async fn a_column_of_dates_shows_the_order_of_day_and_month() {
    let cases: [(&[&str], &str); 6] = [
        (&["03/04/2031", "25/12/2030", ""], "2031-04-03 2030-12-25 NULL"),
        (&["3/4/31", "12/25/99", "2031-01-02"], "2031-03-04 1999-12-25 2031-01-02"),
        (&["03-04-2031", "25-12-2030 10:20"], "2031-04-03 2030-12-25"),
        (&["3.4.2031"], "2031-04-03"),
        (&["3.4.2031", "12.25.2030"], "2031-03-04 2030-12-25"),
        (&["01/01/2031"], "2031-01-01"),
    ];
    for (cells, expected) in cases {
        assert_eq!(loaded("DATE", ',', cells, &[]).await, expected);
    }
    let refused: [(&[&str], &str); 5] = [
        (&["15032024"], "which is not YYYYMMDD"),
        (&["03/04/2031"], "could have the day or the month first, and no other value tells; set DATE_FORMAT"),
        (&["03/04/2031", "25/12/2030", "12/25/2030"], "its other values disagree"),
        (&["25/12/2030", "26/12/2030", "12/25/2030"], "'12/25/2030 (the column has the day first)' to DATE"),
        (&["45366"], "for a spreadsheet's serial number"),
    ];
    for (cells, reason) in refused {
        let outcome = loaded("DATE", ',', cells, &[]).await;
        assert!(outcome.contains(reason), "{outcome}");
    }
}

#[tokio::test]
async fn a_column_of_numbers_shows_its_decimal_mark() {
    let cases: [(&str, char, &[&str], &str); 9] = [
        ("FLOAT", ';', &["1.234", "2,5", "-1.000.000,25", "1,5E+03"], "1234 2.5 -1000000.25 1500"),
        ("FLOAT", ',', &["1,234", "2.5", "12,34,567", ""], "1234 2.5 1234567 NULL"),
        ("FLOAT", ';', &["1 234,5", "1\u{202F}000"], "1234.5 1000"),
        ("FLOAT", ';', &["1'234.5"], "1234.5"),
        ("FLOAT", ',', &["1.234", "5"], "1.234 5"),
        ("FLOAT", ';', &["1.234", "0.125"], "1.234 0.125"),
        ("FLOAT", ';', &["0,125", "1,234"], "0.125 1.234"),
        ("INT", ',', &["1,234", "7"], "1234 7"),
        ("NUMBER(9,2)", '\t', &["12,5"], "12.50"),
    ];
    for (sql_type, separator, cells, expected) in cases {
        assert_eq!(loaded(sql_type, separator, cells, &[]).await, expected);
    }
    for (separator, cell) in [(';', "1.234"), (';', "1,234"), (',', "1,234")] {
        assert!(loaded("FLOAT", separator, &[cell], &[]).await.ends_with("set DECIMAL_MARK to '.' or ','"));
    }
}

#[tokio::test]
async fn options_settle_what_the_values_do_not() {
    let day_first = [("DATE_FORMAT", "DD/MM/YYYY")];
    assert_eq!(loaded("DATE", ',', &["03/04/2031", "2031-01-02"], &day_first).await, "2031-04-03 2031-01-02");
    assert_eq!(loaded("TIMESTAMP", ',', &["03/04/2031 10:20"], &day_first).await, "2031-04-03 10:20:00.000");
    assert!(loaded("DATE", ',', &["12/25/2031"], &day_first).await.starts_with("rejected"));
    let own = [("TIMESTAMP_FORMAT", "YYYY DD MM HH24.MI")];
    assert_eq!(loaded("TIMESTAMP", ',', &["2031 03 04 10.20"], &own).await, "2031-04-03 10:20:00.000");
    assert_eq!(loaded("FLOAT", ',', &["1.234", "1,234"], &[("DECIMAL_MARK", ",")]).await, "1234 1.234");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_proof_counts_wherever_it_is_in_the_file_and_however_the_column_is_read() {
    let fixture = Fixture::with(&format!(
        "CREATE TABLE t (a DATE, b DATE, n FLOAT);
         CREATE PIPE p AS COPY INTO t (a, b, n) FROM (
           SELECT TRY_TO_DATE(r.$1:a::STRING), e.value:b, r.$1:n::FLOAT
           FROM {SOURCE} r, LATERAL FLATTEN(input => r.$1:list) e)"
    ))
    .await;
    let record = |day: u8, number: &str| {
        let list = [json!({ "b": format!("03/{:02}/2031", day + 1) })];
        let record =
            json!({ "a": format!("{day:02}/04/2031"), "list": list, "n": number, "pad": "x".repeat(1000) });
        record.to_string().replace('/', "\\/") + "\n"
    };
    let (doubtful, proof) = (record(3, "1,234").repeat(3000), record(25, "1,5"));
    let expected = "2031-04-03 | 2031-03-04 | 1.234 | 3000";
    let query = "SELECT a, b, n::STRING, COUNT(*) FROM t WHERE n < 1.5 GROUP BY ALL";

    fixture.load_file("p", ("last.json", doubtful.clone() + &proof), &[]).await.unwrap();
    assert_eq!(fixture.rows(query).await, expected);

    fixture.run("TRUNCATE TABLE t").await;
    fixture.load_file("p", ("first.json", &proof), &[]).await.unwrap();
    fixture.load_file("p", ("first.json", &doubtful), &[]).await.unwrap();
    assert_eq!(fixture.rows(query).await, expected);

    fixture.run("TRUNCATE TABLE t").await;
    fixture.pipes.load("p").reader("stdin", Cursor::new(proof + &doubtful)).run().await.unwrap();
    assert_eq!(fixture.rows(query).await, expected);
}

#[tokio::test]
async fn text_is_settled_through_the_functions_that_only_pass_it_on() {
    let fixture = Fixture::with(&format!(
        "CREATE TABLE t (a DATE, b DATE, c DATE, n FLOAT);
         CREATE PIPE p AS COPY INTO t (a, b, c, n) FROM (
           SELECT TRIM($1:d)::DATE, NULLIF($1:d::STRING, '31/12/9999')::DATE, COALESCE($1:e, $1:d)::DATE,
             REPLACE(REPLACE($1:n, '.', ''), ',', '.')::FLOAT
           FROM {SOURCE})"
    ))
    .await;
    fixture.load_file("p", ("a.csv", "d;n\n03/04/2031;1.234,5\n31/12/9999;1,125\n"), &[]).await.unwrap();
    let expected = "2031-04-03 | 2031-04-03 | 2031-04-03 | 1234.5\n9999-12-31 | NULL | 9999-12-31 | 1.125";
    assert_eq!(fixture.rows("SELECT * FROM t ORDER BY a").await, expected);
}

#[tokio::test]
async fn a_channel_follows_the_options_or_else_snowflake() {
    let fixture = Fixture::with(&format!(
        "CREATE TABLE t (d DATE, n FLOAT);
         CREATE PIPE p AS COPY INTO t FROM {SOURCE} MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE
           FILE_FORMAT = (DATE_FORMAT = 'DD/MM/YYYY' DECIMAL_MARK = ',')"
    ))
    .await;
    fixture.land("p", r#"{"d": "03/04/2031", "n": "1,5"} {"d": null, "n": 2.5}"#).await.unwrap();
    fixture.land("t-STREAMING", r#"{"d": "03/04/2031", "n": "3.5"} {"n": "4,5"}"#).await.unwrap();
    assert_eq!(
        fixture.rows("SELECT * FROM t ORDER BY n").await,
        "2031-04-03 | 1.5\nNULL | 2.5\n2031-03-04 | 3.5"
    );
}

#[tokio::test]
async fn a_pipe_reads_the_dates_that_a_query_refuses_as_snowflake_does() {
    let fixture = Fixture::with("CREATE TABLE t (d DATE)").await;
    let records = r#"{"d": "2024/03/15"} {"d": 20240315} {"d": 1710460800000} {"d": 45366}"#;
    fixture.land("t-STREAMING", records).await.unwrap();
    assert_eq!(fixture.rows("SELECT d, COUNT(*) FROM t GROUP BY d").await, "2024-03-15 | 3");
}

#[tokio::test]
async fn a_csv_cell_is_parsed_for_a_column_that_holds_json() {
    let fixture = Fixture::with(&format!(
        "CREATE TABLE t (a ARRAY, l ARRAY(INT), o OBJECT, v VARIANT, s STRING);
         CREATE PIPE p AS COPY INTO t (a, l, o, v, s) FROM (SELECT $1:a::ARRAY, $1:l, $1:o, $1:v, $1:s FROM {SOURCE})"
    ))
    .await;
    for pipe in ["t-STREAMING", "p"] {
        let text = "A;L;O;V;S\n[1];[2];{\"k\":3};[4];[5]\n\"\";\"\";\"\";[x;\"\"\n";
        fixture.load_file(pipe, (&format!("{pipe}.csv"), text), &[]).await.unwrap();
        let rows = fixture.rows("SELECT a[0], l[0], o:k, TYPEOF(v), s FROM t ORDER BY 4").await;
        assert_eq!(rows, "1 | 2 | 3 | ARRAY | [5]\nNULL | NULL | NULL | VARCHAR | ");
        fixture.run("TRUNCATE TABLE t").await;
    }
}

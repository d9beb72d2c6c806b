//! Matching by name changes no value on a table that evolves, and lands no record that fills no column.

use std::sync::Arc;

use datafusion_pipes::datafusion::arrow::array::{ArrayRef, Float64Array, RecordBatch};

use crate::fixture::Fixture;

async fn evolving(columns: &str) -> Fixture {
    Fixture::with(&format!("CREATE TABLE t ({columns}) ENABLE_SCHEMA_EVOLUTION = TRUE")).await
}

#[tokio::test]
async fn a_value_fits_exactly_or_is_rejected() {
    let cases = [
        ("INT", r#"19 19.0 1.9e1 "19""#, r#"19.49 "19.49" true 1e-1 "01067""#),
        ("TIMESTAMP", r#""2031-02-03T10:20:30Z""#, r#""2031-02-03T10:20:30+02:00""#),
        ("NUMBER(9,2)", "1.5 1.250", "1.255"),
        (
            "FLOAT",
            "0.1 0.10000000000000001 9007199254740992 NaN",
            "9007199254740993 98765432109876543.21 1e-400",
        ),
        ("DATE", r#""2031-02-03" "2031-02-03T00:00:00""#, r#""2031-02-03T10:20" 1710498030"#),
        ("ARRAY(INT)", "[1,2.0] []", "[1,2.5] 1"),
        ("STRING", "19.49", "1234567890123456789012345678901234567890"),
    ];
    for (sql_type, fitting, changing) in cases {
        let fixture = evolving(&format!("v {sql_type}")).await;
        let records: Vec<_> =
            fitting.split(' ').chain(changing.split(' ')).map(|v| format!("{{\"v\":{v}}}\n")).collect();
        let report = fixture.load_file("t-STREAMING", ("a.json", records.concat()), &[]).await.unwrap();
        let lines: Vec<_> = report.first_rejected.iter().map(|it| it.line as usize).collect();
        assert_eq!(lines, (fitting.split(' ').count() + 1..=records.len()).collect::<Vec<_>>(), "{sql_type}");
        assert!(report.first_rejected.iter().all(|it| it.reason.contains("would change as")), "{report:?}");
    }
}

#[tokio::test]
async fn so_does_a_cell_or_a_typed_value() {
    let fixture = evolving("v INT").await;
    let report = fixture.load_file("t-STREAMING", ("a.csv", "v;w\n1.000,0;a\n2,5;b\n"), &[]).await.unwrap();
    assert_eq!(report.records_rejected, 1);

    let mut channel = fixture.pipes.open_channel("t-STREAMING", "c").await.unwrap();
    let floats: ArrayRef = Arc::new(Float64Array::from(vec![20.0, 20.6]));
    let batch = RecordBatch::try_from_iter([("v", Arc::clone(&floats)), ("new", floats)]).unwrap();
    channel.append_batch(&batch, "1").await.unwrap();
    channel.flush().await.unwrap();
    assert_eq!(fixture.rows("SELECT v, new / 8 FROM t ORDER BY v").await, "20 | 2.5\n1000 | NULL");
}

#[tokio::test]
async fn a_new_column_keeps_every_digit() {
    let fixture = evolving("id INT").await;
    fixture.land("t-STREAMING", r#"{"owed": 98765432109876543.21, "rate": NaN}"#).await.unwrap();
    assert_eq!(fixture.rows("SELECT owed::STRING FROM t").await, "98765432109876543.21");
    assert!(fixture.rows("DESCRIBE TABLE t").await.contains("rate | FLOAT"));
}

#[tokio::test]
async fn a_record_with_keys_must_fill_a_column() {
    let fixture = Fixture::with(
        "CREATE TABLE t (id INT, v INT);
         CREATE SOURCE s (id INT, userId INT, body VARIANT) WITH (connector = 'files', path = '{dir}/in');
         CREATE SINK k WITH (connector = 'iceberg', table = 't');
         CREATE STREAMING PIPELINE p AS INSERT INTO k SELECT COALESCE(id, userId) AS id, body:a.b::INT AS v FROM s",
    )
    .await;
    let records = r#"{"ID": 1} {} {"id": null} {"Order ID": 4, "x": 5} {"Id": 6, "iD": 6}"#;
    let report = fixture.load_file("t-STREAMING", ("in/a.json", records), &[]).await.unwrap();
    assert_eq!((report.rows_inserted, report.unfilled_columns), (3, vec!["v".to_owned()]));
    assert!(
        report.first_rejected[0].reason.starts_with("none of the record's keys ('Order ID', 'x') matches")
    );

    fixture.write("in/a.json", r#"{"USERID": 7, "Body": {"a": {"b": 8}}}"#);
    let report = fixture.pipes.drain("p").await.unwrap();
    assert_eq!((report.rows_inserted, report.records_rejected), (4, 2));
    assert_eq!(fixture.rows("SELECT * FROM t WHERE v > 0").await, "7 | 8");
}

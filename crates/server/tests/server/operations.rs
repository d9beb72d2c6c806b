//! SQL and metrics.

use std::sync::Arc;

use datafusion_pipes::datafusion::arrow::datatypes::DataType;
use datafusion_pipes::datafusion::error::DataFusionError;
use datafusion_pipes::datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion_pipes_server::Credentials;
use reqwest::Method;
use serde_json::json;

use crate::fixture::{Fixture, NEVER, SCHEMA, SOON, Setup, records, send};

#[tokio::test]
async fn sql_gives_rows_or_a_clear_error() {
    let credentials = Credentials::default().admin_token("admin").unwrap();
    let setup = Setup { credentials, token: Some("admin".to_owned()), ..Setup::new(SOON) };
    let server = setup.start().await;
    let sql = |sql: &str| send(server.post("/sql").body(sql.to_owned()));
    assert_eq!(sql("CREATE TABLE u (k INT)").await.ok(), json!({ "columns": [], "rows": [] }));
    let script = "INSERT INTO t VALUES (1), (NULL);
                  SELECT id, 'a\"b' AS \"x\"\"\", PARSE_JSON('{\"k\": [1]}') AS v FROM t ORDER BY id";
    let rows = json!([[1, "a\"b", { "k": [1] }], [null, "a\"b", { "k": [1] }]]);
    assert_eq!(sql(script).await.ok(), json!({ "columns": ["id", "x\"", "v"], "rows": rows }));
    assert!(
        sql("SELECT 12345678901234567890.10::NUMBER(30,2)").await.text.contains("[12345678901234567890.10]")
    );

    sql("SELECT * FROM nowhere").await.refused(400, "nowhere");
    sql("SELECT 1 / (id - 1) FROM t").await.refused(400, "zero");
    sql("").await.refused(400, "no statement");
    sql("SELECT REPEAT('x', 1048576) FROM generate_series(1, 65)")
        .await
        .refused(413, "result is larger than the limit of 67108864 bytes");
    send(server.post("/sql").body(vec![0xff])).await.refused(400, "UTF-8");
    send(server.anonymous(Method::POST, "/sql").body("SELECT 1"))
        .await
        .refused(401, "credentials are missing");
}

#[tokio::test]
async fn only_a_single_statement_is_told_to_try_again() {
    let credentials = Credentials::default().admin_token("admin").unwrap();
    let setup = Setup { credentials, token: Some("admin".to_owned()), ..Setup::new(SOON) };
    let server = setup.start().await;
    let busy = Arc::new(|_: &[ColumnarValue]| Err(DataFusionError::ResourcesExhausted("no room".to_owned())));
    server.context.register_udf(create_udf(
        "busy",
        vec![DataType::Int64],
        DataType::Int64,
        Volatility::Volatile,
        busy,
    ));
    let sql = |sql: &str| send(server.post("/sql").body(sql.to_owned()));
    sql("SELECT busy(1);").await.refused(503, "no room");
    sql("INSERT INTO t VALUES (0); SELECT busy(1)").await.refused(500, "have taken effect");
    server.assert_landed(0..1).await;
}

#[tokio::test]
async fn metrics_tell_what_a_pipe_has_committed_and_what_waits() {
    let server = Fixture::new(NEVER).await;
    let setup = "CREATE TABLE d (k INT PRIMARY KEY RELY); INSERT INTO d VALUES (0);
        CREATE OR REPLACE PIPE p AS COPY INTO t (id) FROM (
          SELECT d.k FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING')) s
          LEFT OUTER JOIN d ON s.$1:id::INT = d.k WHERE s.$1:id::INT < 3)";
    server.pipes.sql(setup).await.unwrap();
    let of_pipe = async |name: &str| server.metric(&format!("{name}{{kind=\"pipe\",name=\"p\"}}")).await;
    let body = records(0..4) + "{oops}\n";
    send(server.rows("c", &server.open("c").await).body(body.clone())).await.ok();
    assert!(of_pipe("lag_seconds").await > Some(0.0));
    assert_eq!((of_pipe("rows_total").await, of_pipe("commit_age_seconds").await), (Some(0.0), None));

    // The totals do not go with the channel.
    send(server.channel(Method::DELETE, "c")).await.ok();
    for (name, expected) in [
        ("records_total", 5),
        ("rows_total", 3),
        ("filtered_records_total", 1),
        ("rejected_records_total", 1),
        ("bytes_total", body.len()),
        ("commits_total", 1),
        ("lag_seconds", 0),
    ] {
        assert_eq!(of_pipe(name).await, Some(expected as f64), "{name}");
    }
    assert!(
        of_pipe("commit_seconds_total").await > Some(0.0) && of_pipe("commit_age_seconds").await > Some(0.0)
    );
    assert_eq!(server.metric(r#"lookup_misses_total{kind="pipe",name="p",dimension="d"}"#).await, Some(2.0));

    server.pipes.sql("DROP PIPE p").await.unwrap();
    assert_eq!(of_pipe("rows_total").await, None);
}

#[tokio::test]
async fn labels_are_escaped_and_never_come_from_a_request_alone() {
    let server = Fixture::new(SOON).await;
    server.pipes.sql("CREATE TABLE \"a\n}\\\" (id INT)").await.unwrap();
    let append = |table: &str| server.post(&format!("/v2/streaming/data/{SCHEMA}/tables/{table}/rows"));
    send(append("a%0A%7D%5C").body(records(0..1))).await.ok();
    assert_eq!(server.metric(r#"rows_total{kind="pipe",name="\"a\n}\\-STREAMING\""}"#).await, Some(1.0));

    for made_up in ["invented1", "invented2"] {
        send(append(made_up)).await.refused(404, "does not exist");
        send(server.post(&format!("/{made_up}"))).await.refused(404, "nothing is served");
        server.open(made_up).await;
    }
    assert!(!server.metrics().await.contains("invented"));
    let route = "/v2/streaming/data/databases/{database}/schemas/{schema}/tables/{table}/rows";
    assert_eq!(
        server.metric(&format!("http_requests_total{{route=\"{route}\",status=\"404\"}}")).await,
        Some(2.0)
    );
    assert_eq!(server.metric(r#"http_requests_total{route="none",status="404"}"#).await, Some(2.0));
}

#[tokio::test]
async fn metrics_tell_a_pipelines_lag() {
    let (server, folder) = (Fixture::new(SOON).await, tempfile::tempdir().unwrap());
    std::fs::write(folder.path().join("a.json"), records(0..3)).unwrap();
    let setup = format!(
        "CREATE SOURCE s (id INT) WITH (connector = 'files', path = '{}');
         CREATE SINK k WITH (connector = 'iceberg', table = 't');
         CREATE STREAMING PIPELINE p AS INSERT INTO k SELECT id FROM s",
        folder.path().display()
    );
    server.pipes.sql(&setup).await.unwrap();
    server.wait_for_metric(r#"pipeline_lag{name="p"}"#, |lag| lag > 0.0).await;
    server.pipes.run_pipelines().await.unwrap();
    server.wait_for_metric(r#"pipeline_lag{name="p"}"#, |lag| lag == 0.0).await;
    server.wait_for_metric(r#"rows_total{kind="pipeline",name="p"}"#, |rows| rows > 2.0).await;
    assert_eq!(server.metric(r#"pipeline_failing{name="p"}"#).await, Some(0.0));
    server.stop().await;
}

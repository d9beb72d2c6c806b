//! What installing adds to the host's session, and what it leaves alone.

use std::sync::Arc;
use std::time::Duration;

use datafusion_pipes::datafusion::arrow::datatypes::DataType;
use datafusion_pipes::datafusion::catalog::MemoryCatalogProvider;
use datafusion_pipes::datafusion::common::Constraint;
use datafusion_pipes::datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion_pipes::datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use datafusion_pipes::datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_pipes::datafusion::scalar::ScalarValue;
use datafusion_pipes::{ErrorKind, Pipes};
use parquet::file::reader::{FileReader, SerializedFileReader};

use crate::fixture::{Fixture, text};

fn constant_function(name: &str, value: i64) -> ScalarUDF {
    let body = move |_: &[ColumnarValue]| Ok(ColumnarValue::Scalar(ScalarValue::from(value)));
    create_udf(name, vec![DataType::Int64], DataType::Int64, Volatility::Immutable, Arc::new(body))
}

/// The plan, the schema and the rows of `sql`, or its error.
async fn outcome(ctx: &SessionContext, sql: &str) -> String {
    match ctx.sql(sql).await {
        Ok(frame) => {
            let plan =
                frame.clone().into_optimized_plan().map(|plan| plan.display_indent_schema().to_string());
            format!("{plan:?} {:?}", frame.collect().await)
        }
        Err(error) => error.to_string(),
    }
}

#[tokio::test]
async fn the_hosts_own_sql_means_what_it_did() {
    let ctx = SessionContext::new();
    ctx.register_udf(constant_function("iff", 42));
    ctx.sql("CREATE TABLE own (a INT, s VARCHAR) AS VALUES (7, 'x'), (8, NULL)").await.unwrap();
    ctx.sql("PREPARE kept(INT) AS SELECT $1 + 1").await.unwrap();
    let queries = [
        "SELECT a / 2, 1.5, concat(s, NULL, 'y'), substr('hello', 0, 3) FROM own ORDER BY a",
        "SELECT CAST(2.7 AS INT), '1.5'::FLOAT, CAST('2026-01-02 03:04:05' AS TIMESTAMP)",
        r"SELECT [10, 20][1], named_struct('k', 1)['k'], 'a\n', greatest(1, NULL)",
        "SELECT iff(1), to_char(DATE '2026-01-02', '%Y'), split_part('a,b', ',', 1)",
        "SELECT * FROM unnest([1, 2]) CROSS JOIN generate_series(1, 2) ORDER BY 1, 2",
        "EXECUTE kept(1)",
        "SELECT * FROM stored",
    ];
    let mut before = Vec::new();
    for query in queries {
        before.push(outcome(&ctx, query).await);
    }
    let session = ctx.state().session_id().to_owned();

    let fixture = Fixture::on(ctx.clone(), |builder| builder).await;
    fixture
        .run("CREATE TABLE stored (a INT); ALTER SESSION SET TIMEZONE = 'Asia/Tokyo'; SELECT * FROM own")
        .await;
    for (query, before) in queries.iter().zip(before) {
        assert_eq!(outcome(&ctx, query).await, before, "{query}");
    }
    assert_eq!(ctx.state().session_id(), session);
}

#[tokio::test]
async fn the_host_gains_tables_flatten_and_functions() {
    let fixture = Fixture::with(
        r#"CREATE TABLE t (id INT, v VARIANT);
           INSERT INTO t SELECT 1, PARSE_JSON('{"tags": ["a", "b"]}')"#,
    )
    .await;
    let flattened = "SELECT id, f.index, f.value::VARCHAR FROM lake.public.t, LATERAL FLATTEN(input => v:tags) f ORDER BY 2";
    assert_eq!(fixture.host_rows(flattened).await, "1 | 0 | a\n1 | 1 | b");
    assert_eq!(fixture.host_rows("SELECT to_json(parse_json('[1, 2]'))").await, "[1,2]");
    assert_eq!(fixture.host_rows("SELECT count(*) FROM ERROR_TABLE(lake.public.t)").await, "0");
}

#[tokio::test]
async fn the_hosts_insert_obeys_the_declaration() {
    let fixture =
        Fixture::with("CREATE TABLE t (id INT NOT NULL, code VARCHAR(2) DEFAULT UPPER('eu'), v VARIANT)")
            .await;
    assert_eq!(fixture.host_rows("INSERT INTO lake.public.t (id) VALUES (1), (2)").await, "2");
    for (sql, cause) in [
        ("INSERT INTO lake.public.t (id) VALUES (3), (NULL)", "null"),
        ("INSERT INTO lake.public.t (code) VALUES ('us')", "column id of table t is not null"),
        ("INSERT INTO lake.public.t (id, code) VALUES (3, 'usa')", "too long for column code"),
        ("INSERT OVERWRITE lake.public.t (id) VALUES (3)", "not supported"),
        ("DELETE FROM lake.public.t WHERE false", "not supported"),
        ("CREATE TABLE lake.public.u (a INT)", "pipes::sql"),
    ] {
        let error = async { fixture.ctx.sql(sql).await?.collect().await }.await.unwrap_err().to_string();
        assert!(error.to_lowercase().contains(cause), "{sql}: {error}");
    }
    assert_eq!(fixture.rows("SELECT * FROM t ORDER BY id").await, "1 | EU | NULL\n2 | EU | NULL");
}

#[tokio::test]
async fn the_host_is_told_of_a_key_only_with_rely() {
    let fixture = Fixture::with(
        "CREATE TABLE relied (a INT, b INT, PRIMARY KEY (b, a) RELY); CREATE TABLE plain (a INT PRIMARY KEY)",
    )
    .await;
    for (table, expected) in [("relied", vec![Constraint::PrimaryKey(vec![1, 0])]), ("plain", vec![])] {
        let provider = fixture.ctx.table_provider(format!("lake.public.{table}")).await.unwrap();
        assert_eq!(provider.constraints().unwrap().to_vec(), expected);
    }
}

#[tokio::test]
async fn a_view_of_the_host_follows_its_table() {
    let fixture = Fixture::with("CREATE TABLE t (gone INT, a INT)").await;
    fixture.host_rows("CREATE VIEW v AS SELECT a FROM lake.public.t").await;
    fixture
        .run("INSERT INTO t VALUES (0, 1); ALTER TABLE t DROP COLUMN gone; INSERT INTO t VALUES (2)")
        .await;
    assert_eq!(fixture.host_rows("SELECT sum(a) FROM v").await, "3");

    fixture.run("DROP TABLE t").await;
    let error = fixture.ctx.sql("SELECT * FROM v").await.unwrap().collect().await.unwrap_err();
    assert!(error.to_string().contains("was dropped"), "{error}");
}

#[tokio::test]
async fn our_sql_sees_what_the_host_registers_later() {
    let config = SessionConfig::new().with_default_catalog_and_schema("app", "main");
    let fixture = Fixture::on(SessionContext::new_with_config(config), |builder| builder).await;
    fixture.ctx.register_udf(constant_function("answer", 42));
    fixture.host_rows("CREATE TABLE t AS VALUES (1)").await;
    assert_eq!(fixture.rows("SELECT answer(column1) FROM t").await, "42");

    fixture.run("CREATE TABLE t (column1 INT); INSERT INTO t VALUES (2)").await;
    assert_eq!(
        fixture.rows("SELECT ours.column1, theirs.column1 FROM t ours, app.main.t theirs").await,
        "2 | 1"
    );
    assert_eq!(fixture.host_rows("SELECT * FROM t").await, "1");
}

#[tokio::test]
async fn a_source_does_not_hide_the_errors_of_what_shares_its_name() {
    let fixture = Fixture::with(
        "CREATE TABLE t (a INT NOT NULL); CREATE VIEW v AS SELECT a FROM t; CREATE STREAM s ON TABLE t",
    )
    .await;
    fixture.host_rows("CREATE TABLE own AS VALUES (1)").await;
    let cases = [
        ("v", "SELECT nothing FROM v"),
        ("s", "SELECT nothing FROM s"),
        ("range", "SELECT nothing FROM range(1)"),
        ("own", "INSERT INTO t SELECT NULLIF(column1, 1) FROM own"),
    ];
    for (name, sql) in cases {
        let alone = fixture.error(sql).await.to_string();
        let source = format!("CREATE SOURCE {name} (a INT) WITH (connector = 'files', path = '{{dir}}/in')");
        fixture.run(&source).await;
        assert_eq!(fixture.error(sql).await.to_string(), alone);
    }
}

#[tokio::test]
async fn an_insert_stays_within_the_hosts_memory_limit() {
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(256 << 10, 1.0).build_arc().unwrap();
    let ctx = SessionContext::new_with_config_rt(
        SessionConfig::new().with_target_partitions(1),
        Arc::clone(&runtime),
    );
    let fixture = Fixture::on(ctx, |builder| builder).await;
    fixture.run("CREATE TABLE t (a INT) WITH (format = 'parquet', location = '{dir}/t')").await;
    fixture.run("INSERT INTO t SELECT value FROM generate_series(1, 200000)").await;
    assert_eq!(fixture.rows("SELECT count(*), max(a) FROM t").await, "200000 | 200000");
    let mut files = std::fs::read_dir(fixture.dir().join("t")).unwrap().map(|entry| entry.unwrap().path());
    let file = std::fs::File::open(files.find(|file| file.extension() == Some("parquet".as_ref())).unwrap())
        .unwrap();
    assert!(
        SerializedFileReader::new(file).unwrap().num_row_groups() > 1,
        "row groups end early to free memory"
    );
    assert_eq!(runtime.memory_pool.reserved(), 0);
}

#[tokio::test]
async fn installing_needs_the_name_lake() {
    let fixture = Fixture::with("CREATE TABLE t (a INT)").await;
    let elsewhere = fixture.dir().join("elsewhere");
    let builder = Pipes::builder(elsewhere.to_str().unwrap());

    let twice = builder.clone().install(&fixture.ctx).await.unwrap_err();
    assert!(twice.to_string().contains("already installed"), "{twice}");
    assert_eq!(fixture.host_rows("SELECT count(*) FROM lake.public.t").await, "0");

    let ctx = SessionContext::new();
    ctx.register_catalog("lake", Arc::new(MemoryCatalogProvider::new()));
    let taken = builder.clone().install(&ctx).await.unwrap_err();
    assert!(taken.to_string().contains("already has a catalog called lake"), "{taken}");

    let never = builder.commit_interval(Duration::ZERO).install(&SessionContext::new()).await.unwrap_err();
    assert_eq!(never.kind(), ErrorKind::InvalidInput);
    assert!(!elsewhere.exists());
}

#[tokio::test]
async fn dropping_the_session_and_the_pipes_frees_both() {
    let fixture = Fixture::with("CREATE TABLE t (a INT DEFAULT 1); INSERT INTO t VALUES (2)").await;
    assert_eq!(text(fixture.ctx.table("lake.public.t").await.unwrap()).await, "2");
    let (state, runtime) = (fixture.ctx.state_weak_ref(), Arc::downgrade(&fixture.ctx.runtime_env()));
    drop(fixture);
    assert!(state.upgrade().is_none());
    assert!(runtime.upgrade().is_none());
}

//! The warehouse as a catalog of the host's: its name, its lifetime, and the host's statements on it.

use datafusion_pipes::datafusion::common::stats::Precision;
use datafusion_pipes::datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_pipes::datafusion::scalar::ScalarValue;
use datafusion_pipes::{ErrorKind, Pipes};

use crate::fixture::{Fixture, text};
use crate::ingesting::{SOURCE, files_ending};

impl Fixture {
    async fn host_error(&self, sql: &str) -> String {
        async { self.ctx.sql(sql).await?.collect().await }.await.unwrap_err().to_string()
    }
}

#[tokio::test]
async fn two_warehouses_share_a_session_under_their_own_names() {
    let first = Fixture::with("CREATE TABLE t (id INT); INSERT INTO t VALUES (1)").await;
    let mut second = Fixture::on(first.ctx.clone(), |builder| builder.catalog_name("archive")).await;
    second
        .run(&format!(
            "CREATE SCHEMA archive.old; CREATE TABLE archive.public.t (id INT); INSERT INTO t SELECT id + 1 FROM lake.public.t;
             CREATE FUNCTION twice(n INT) RETURNS INT AS 'n * 2';
             CREATE PIPE p AS COPY INTO archive.public.t (id) FROM (SELECT archive.public.twice($1::INT) FROM {SOURCE});
             CREATE MATERIALIZED VIEW total REFRESH USING INSERT ONLY AS SELECT sum(id) AS n FROM archive.public.t"
        ))
        .await;
    second.land("archive.public.p", "2\noops").await.unwrap();
    assert_eq!(
        first.host_rows("SELECT a.id, b.n FROM lake.public.t a, archive.public.total b").await,
        "1 | 6"
    );
    for (fixture, table, errors) in
        [(&first, "t", "0"), (&second, "t", "1"), (&first, "archive.public.t", "1")]
    {
        assert_eq!(fixture.rows(&format!("SELECT count(*) FROM ERROR_TABLE({table})")).await, errors);
    }
    assert_eq!(first.host_rows("SELECT count(*) FROM ERROR_TABLE(t)").await, "0");
    assert_eq!(second.rows("SHOW SCHEMAS").await, "old | archive | false\npublic | archive | true");
    assert_eq!(second.error("DROP SCHEMA lake.old").await.kind(), ErrorKind::NotFound);

    second.restart().await;
    second.land("p", "5").await.unwrap();
    assert_eq!(second.rows("SELECT n FROM total").await, "16");
}

#[tokio::test]
async fn pipes_can_be_installed_again_after_their_shutdown() {
    let (ctx, builder) = (SessionContext::new(), Pipes::in_memory());
    let count = async || text(ctx.sql("SELECT count(*) FROM lake.public.t").await.unwrap()).await;
    for (builder, expected) in [(builder.clone(), "1"), (builder, "2"), (Pipes::in_memory(), "1")] {
        let pipes = builder.install(&ctx).await.unwrap();
        pipes.sql("CREATE TABLE IF NOT EXISTS t (id INT)").await.unwrap();
        pipes.open_channel("t-STREAMING", "c").await.unwrap().append("{\"id\": 1}\noops", 0).await.unwrap();
        pipes.shutdown().await.unwrap();
        assert_eq!(count().await, expected);
        assert_eq!(text(ctx.sql("SELECT count(*) FROM ERROR_TABLE(t)").await.unwrap()).await, expected);
    }
}

async fn ddl_happens_or_fails() {
    let fixture =
        Fixture::with("CREATE TABLE t (a INT); CREATE TABLE u (a INT); CREATE VIEW v AS SELECT 1 AS a").await;
    for sql in
        ["CREATE SCHEMA lake.s", "CREATE SCHEMA IF NOT EXISTS lake.s", "DROP SCHEMA IF EXISTS lake.public"]
    {
        assert!(fixture.host_error(sql).await.contains("through Pipes::sql"), "{sql}");
    }
    fixture.host_error("CREATE OR REPLACE TABLE lake.public.t AS VALUES (1)").await;
    fixture.ctx.deregister_table("lake.public.t").unwrap_err();
    assert_eq!(fixture.rows("SELECT count(*) FROM t").await, "0");

    for (name, sql) in [
        ("t", "DROP TABLE IF EXISTS lake.public.t"),
        ("u", "DROP TABLE lake.public.u"),
        ("v", "DROP VIEW IF EXISTS lake.public.v"),
    ] {
        fixture.host_rows(sql).await;
        fixture.error(&format!("SELECT * FROM {name}")).await;
    }
    fixture.another().await.run("CREATE SCHEMA s; CREATE TABLE s.t (a INT)").await;
    assert_eq!(fixture.host_rows("SELECT count(*) FROM lake.s.t").await, "0");
    fixture.pipes.shutdown().await.unwrap();
}

#[tokio::test]
async fn the_hosts_ddl_happens_or_fails_on_one_thread() {
    ddl_happens_or_fails().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_hosts_ddl_happens_or_fails_on_many_threads() {
    ddl_happens_or_fails().await;
}

#[tokio::test]
async fn a_view_made_of_our_query_stays_current() {
    let fixture =
        Fixture::with("CREATE TABLE t (a INT); CREATE VIEW v AS SELECT a FROM t; CREATE STREAM s ON TABLE t")
            .await;
    let frame = fixture
        .pipes
        .sql("SELECT a FROM t UNION ALL SELECT a FROM v UNION ALL SELECT a FROM s")
        .await
        .unwrap();
    fixture.ctx.register_table("kept", frame.clone().into_view()).unwrap();
    fixture.run("INSERT INTO t VALUES (1)").await;
    assert_eq!(fixture.host_rows("SELECT count(*) FROM kept").await, "3");
    assert_eq!(fixture.rows("SELECT count(*) FROM kept").await, "3");
    assert_eq!(text(frame).await, "", "the statement itself reads the versions that it looked up");
}

#[tokio::test]
async fn the_host_describes_its_own_table_while_the_warehouse_is_down() {
    let ctx = SessionContext::new_with_config(SessionConfig::new().with_information_schema(true));
    let fixture = Fixture::on(ctx, |builder| builder).await;
    fixture.another().await.run("CREATE TABLE t (a INT)").await;
    fixture.run("SELECT 1").await;
    fixture.host_rows("CREATE TABLE own (b INT)").await;
    for file in files_ending(&fixture.warehouse(), ".metadata.json") {
        std::fs::remove_file(file).unwrap();
    }
    assert_eq!(
        fixture.host_rows("SHOW COLUMNS FROM own").await,
        "datafusion | public | own | b | Int32 | YES"
    );
    assert!(fixture.host_rows("SHOW TABLES").await.contains("own"));
    assert!(fixture.host_error("SELECT * FROM lake.public.t").await.contains("metadata.json"));
}

#[tokio::test]
async fn a_struct_that_only_looks_like_a_variant_is_not_stored() {
    let fixture = Fixture::with("CREATE TABLE t (v VARIANT, a ARRAY)").await;
    for (column, value) in
        [("v", "named_struct('json_variant', '{oops')"), ("a", "named_struct('json_array', '1')")]
    {
        let insert = format!("INSERT INTO lake.public.t ({column}) SELECT {value}");
        assert!(fixture.host_error(&insert).await.contains("use PARSE_JSON"));
        assert!(fixture.error(&insert).await.to_string().contains("use PARSE_JSON"));
    }
    assert_eq!(fixture.rows("SELECT count(*) FROM t").await, "0");
}

#[tokio::test]
async fn a_scan_gives_its_statistics() {
    let fixture = Fixture::with(
        "CREATE TABLE t (n INT, day DATE); INSERT INTO t VALUES (3, '2026-01-01'), (NULL, NULL); INSERT INTO t VALUES (9, NULL)",
    )
    .await;
    let table = fixture.ctx.table_provider("lake.public.t").await.unwrap();
    assert_eq!(table.statistics().unwrap().num_rows.get_value(), Some(&3));
    let statistics =
        table.scan(&fixture.ctx.state(), None, &[], None).await.unwrap().partition_statistics(None).unwrap();
    let [n, day] = &statistics.column_statistics[..] else { panic!("{statistics:?}") };
    assert_eq!((statistics.num_rows, n.null_count), (Precision::Exact(3), Precision::Inexact(1)));
    let bounds = [&n.min_value, &n.max_value, &day.max_value]
        .map(|bound| bound.get_value().map(ScalarValue::to_string));
    assert_eq!(bounds.map(Option::unwrap), ["3", "9", "2026-01-01"]);
    assert!(!fixture.rows("EXPLAIN SELECT count(*) FROM t").await.contains("TableScanExec"));
}

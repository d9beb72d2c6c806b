//! What `install` adds to the host's own SQL, and what the planner takes from the host.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::prelude::SessionContext;
use datafusion_pipes_sql::install;

use crate::session::{Session, rows};

const RECORDS: &str = r#"(SELECT column1 AS id, parse_json(column2) AS v
    FROM (VALUES (1, '{"a":{"B":"2.5"},"xs":[1,[2]]}'), (2, '{"xs":[]}'))) t"#;

fn installed() -> SessionContext {
    let context = SessionContext::new();
    install(&context, |_| false).unwrap();
    install(&context, |_| false).unwrap();
    context
}

async fn answer(context: &SessionContext, sql: &str) -> String {
    let rows = rows(&context.sql(sql).await.unwrap().collect().await.unwrap()).unwrap();
    rows.iter().map(|row| row.join(" ")).collect::<Vec<_>>().join("; ")
}

fn register_identity(context: &SessionContext, name: &str) {
    let identity = Arc::new(|args: &[ColumnarValue]| Ok(args[0].clone()));
    context.register_udf(create_udf(
        name,
        vec![DataType::Int64],
        DataType::Int64,
        Volatility::Immutable,
        identity,
    ));
}

#[tokio::test]
async fn existing_sql_keeps_its_meaning() {
    let (before, after) = (SessionContext::new(), installed());
    for sql in [
        "SELECT 7 / 2, CAST(2.5 AS INT), arrow_typeof(CAST(1 AS INT)), arrow_typeof(1.5), 'a\\b'",
        "SELECT concat('a', NULL), substr('abc', 0, 2), greatest(1, NULL), [1, 2][1], {'a': 1}['a']",
        "SELECT flatten([[1], [2]]), date_trunc('month', DATE '2027-03-09'), 'a_' LIKE 'a\\_'",
        "SELECT localtime, localtimestamp, iff, year FROM (VALUES (1, 2, 3, 4)) t (localtime, localtimestamp, iff, year)",
        "SELECT sum(value), count(*) FROM generate_series(1, 4) WHERE value > 1",
        "EXPLAIN SELECT column1 + 1 FROM (VALUES (1), (2)) WHERE column1 = 2.0",
    ] {
        assert_eq!(answer(&before, sql).await, answer(&after, sql).await, "{sql}");
    }
}

#[tokio::test]
async fn a_name_that_the_host_uses_stays_its_own() {
    let context = SessionContext::new();
    register_identity(&context, "typeof");
    install(&context, |_| false).unwrap();
    assert_eq!(
        answer(&context, "SELECT typeof(5), iff(true, 'a', 'b'), length(uuid_string())").await,
        "5 a 36"
    );
}

#[tokio::test]
async fn the_host_reads_paths_and_casts_variants() {
    let sql = format!(
        "SELECT v:a.B, v:a.B::INT AS n, arrow_typeof(v:a.B::INT), CAST(v:xs[1][0] AS DOUBLE), TRY_CAST(v:a AS BIGINT),
            upper(v:a::VARCHAR), array_size(v:xs), dateadd('day', id, DATE '2027-01-31')
         FROM {RECORDS} WHERE v:a.B = '2.5' AND v:xs[0] < 2"
    );
    assert_eq!(answer(&installed(), &sql).await, r#""2.5" 3 Int32 2 NULL {"B":"2.5"} 2 2027-02-01"#);
}

#[tokio::test]
async fn the_host_flattens() {
    let context = installed();
    for (from, expected) in [
        (", LATERAL FLATTEN(input => t.v:xs) f", "1 0 1; 1 1 [2]"),
        (" CROSS JOIN LATERAL FLATTEN(v, path => 'xs', outer => true) f", "1 0 1; 1 1 [2]; 2 NULL NULL"),
        (", LATERAL FLATTEN(t.v:xs) e, LATERAL FLATTEN(e.value) f", "1 0 2"),
        (", TABLE(FLATTEN(split('a', ','))) f", r#"1 0 "a"; 2 0 "a""#),
    ] {
        let sql = format!("SELECT id, f.index, f.value FROM {RECORDS}{from} ORDER BY id, f.index");
        assert_eq!(answer(&context, &sql).await, expected, "{from}");
    }
}

#[tokio::test]
async fn our_sql_uses_the_hosts_functions_and_types() {
    let mut session = Session::new();
    install(&session.context, |_| false).unwrap();
    register_identity(&session.context, "same");
    let create = "CREATE TABLE t AS SELECT CAST(7 AS INT) AS n, CAST(0.5 AS REAL) AS r, [1, 2] AS list, {'k': 'x'} AS s";
    answer(&session.context, create).await;
    session.run("INSERT INTO t VALUES (2.5, '0.25', make_array(3), named_struct('k', 'y'))").await.unwrap();
    let found =
        session.run("SELECT same(n) / 2, n = '7', r = 0.5, list[0], s:k, s.k FROM t ORDER BY r DESC").await;
    let found: Vec<_> = found.unwrap().iter().map(|row| row.join(" ")).collect();
    assert_eq!(found, [r#"3.500000 true true 1 "x" x"#, "1.500000 false false 3 \"y\" y"]);
}

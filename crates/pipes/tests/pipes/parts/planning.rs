//! How the host's queries are planned: over a streaming source, and over our types.

use std::sync::Arc;

use datafusion_pipes::datafusion::arrow::datatypes::DataType;
use datafusion_pipes::datafusion::catalog::TableFunctionArgs;
use datafusion_pipes::datafusion::physical_plan::execution_plan::EmissionType;
use datafusion_pipes::datafusion::physical_plan::{ExecutionPlanProperties, displayable};
use datafusion_pipes::datafusion::prelude::{JoinType, SessionContext, cast, col, lit};
use datafusion_pipes::datafusion::scalar::ScalarValue;
use datafusion_pipes::{DataFrameExt, variant_path};

use super::{ENRICHED, READINGS, error, of_readings, rows, session, source};
use crate::fixture::{Fixture, text};
use crate::ingesting::SOURCE;

#[tokio::test]
async fn the_plan_has_a_pipes_operators_and_true_properties() {
    let ctx = session(source(READINGS, 100)).await;
    let plan = ctx.sql(ENRICHED).await.unwrap().create_physical_plan().await.unwrap();
    insta::assert_snapshot!(displayable(plan.as_ref()).indent(false), @r"
    StreamingQueryExec: source=events
      LandExec: columns=[unit, v], rejects=record
        ComputeExec: v = cast[FLOAT](r.value:v')
          LookupJoinExec: table=tags, on=[tag_id = key of tags]
            ComputeExec: key of tags = cast[VARCHAR](r.value:tag)
              RespellExec: r.value:v'
                FlattenExec: input=$1:readings
                  StreamingSourceExec: reads=[$1:readings, $1:readings[*](r.value:tag, r.value:v)]
    ");
    assert!(plan.boundedness().is_unbounded() && plan.pipeline_behavior() == EmissionType::Incremental);

    let analyzed = rows(&ctx, &format!("EXPLAIN ANALYZE {ENRICHED}")).await;
    assert_eq!(
        analyzed.matches("output_rows=3, elapsed_compute=").count(),
        analyzed.matches("Exec:").count(),
        "{analyzed}"
    );
}

#[tokio::test]
async fn a_query_that_cannot_stream_is_refused_in_a_pipes_words() {
    let (ctx, fixture) =
        (session(source(READINGS, 100)).await, Fixture::with("CREATE TABLE t (a VARIANT)").await);
    for query in [
        "SELECT count(*) FROM {}",
        "SELECT 1 FROM {} GROUP BY record",
        "SELECT DISTINCT record::VARCHAR FROM {}",
        "SELECT record FROM {} ORDER BY record",
        "SELECT row_number() OVER (ORDER BY record) FROM {}",
        "SELECT (SELECT 1) FROM {}",
    ] {
        let piped = query.replace("{}", SOURCE).replace("record", "$1");
        let words =
            fixture.error(&format!("CREATE PIPE p AS COPY INTO t (a) FROM ({piped})")).await.to_string();
        let refusal = error(&ctx, &query.replace("{}", "events")).await;
        assert!(refusal.contains(words.trim_start_matches("pipe p: ")), "{refusal}\n{words}");
    }
    for (from, cause) in [
        ("events LEFT JOIN units ON record:tag = tag_id", "wrap it in a DimensionTable"),
        ("events LEFT JOIN tags ON (record:tag)::VARCHAR = unit", "must match exactly its primary key"),
        (
            "events FULL JOIN tags ON (record:tag)::VARCHAR = tag_id",
            "the join to tags must be a LEFT OUTER JOIN",
        ),
        ("tags LEFT JOIN events ON (record:tag)::VARCHAR = tag_id", "the source must come first"),
        ("events a JOIN events b ON a.record = b.record", "two streams"),
        ("events WHERE (record:tag)::VARCHAR IN (SELECT tag_id FROM tags)", "WHERE cannot hold a subquery"),
    ] {
        let refusal = error(&ctx, &format!("SELECT 1 FROM {from}")).await;
        assert!(refusal.contains(cause), "{from}: {refusal}");
    }
    assert_eq!(rows(&ctx, ENRICHED).await.lines().count(), 3, "no refusal has used the stream up");
}

#[tokio::test]
async fn any_spelling_of_a_streaming_query_will_do() {
    let inner = "WITH r AS (SELECT (record:id)::INT AS id, (f.value:tag)::VARCHAR AS tag FROM events, LATERAL FLATTEN(record:readings) f)
                 SELECT id, unit FROM r JOIN tags ON tag = tag_id WHERE id BETWEEN 1 AND 3";
    assert_eq!(of_readings(inner).await, "1 | bar\n3 | volt");
    let using = "SELECT * FROM (SELECT (record:readings[0].tag)::VARCHAR AS tag_id FROM events) e LEFT JOIN tags USING (tag_id)";
    assert_eq!(of_readings(using).await, "a | bar\nNULL | NULL\nb | volt");
    let twice = "SELECT a.unit, b.unit FROM events LEFT JOIN tags a ON a.tag_id = 'a' LEFT JOIN tags b ON b.tag_id = 'b' LIMIT 1";
    assert_eq!(of_readings(twice).await, "bar | volt");

    let ctx = session(source(READINGS, 100)).await;
    rows(&ctx, "CREATE VIEW ids AS SELECT (record:id)::INT AS id FROM events").await;
    rows(&ctx, "PREPARE later(INT) AS SELECT id FROM ids WHERE id > $1").await;
    assert_eq!(rows(&ctx, "EXECUTE later(1)").await, "2\n3");

    let ctx = session(source("1", 1)).await;
    ctx.register_table("more", Arc::new(source("2", 1))).unwrap();
    let both = rows(&ctx, "SELECT record FROM events UNION ALL SELECT record FROM more").await;
    assert!(both == "1\n2" || both == "2\n1", "{both}");

    let unregistered = SessionContext::new();
    assert_eq!(text(unregistered.read_table(Arc::new(source("1\n2", 1))).unwrap()).await, "1\n2");
}

#[tokio::test]
async fn a_dataframe_flattens_and_looks_up() {
    let ctx = session(source(READINGS, 100)).await;
    let tag = cast(variant_path(col("r.value"), "tag").unwrap(), DataType::Utf8);
    let frame =
        ctx.table("events").await.unwrap().flatten("r", [col("record"), lit("readings"), lit(true)]).unwrap();
    let frame =
        frame.join_on(ctx.table("tags").await.unwrap(), JoinType::Left, [tag.eq(col("tag_id"))]).unwrap();
    let frame = frame.filter(variant_path(col("record"), "id").unwrap().gt(lit(1))).unwrap();
    let frame = frame.select([col("r.index"), col("unit")]).unwrap();
    assert!(text(frame.clone().explain(false, false).unwrap()).await.contains("LookupJoinExec"));
    assert_eq!(text(frame).await, "NULL | NULL\n0 | volt");

    let array = ctx.sql("SELECT 1").await.unwrap().parse_sql_expr("parse_json('[4, 5]')").unwrap();
    let (function, state) = (ctx.table_function("flatten").unwrap(), ctx.state());
    let table = function.create_table_provider_with_args(TableFunctionArgs::new(&[array], &state)).unwrap();
    assert_eq!(text(ctx.read_table(table).unwrap().select_columns(&["value"]).unwrap()).await, "4\n5");
}

#[tokio::test]
async fn a_left_join_to_flatten_keeps_a_row_without_elements() {
    let select = "SELECT record:id, f.index, f.path, f.this IS NULL, f.seq IS NULL FROM";
    let expected = "1 | 0 | [0] | false | false\n1 | 1 | [1] | false | false\n2 | NULL | NULL | true | true\n3 | 0 | [0] | false | false";
    for table in ["events", "(SELECT * FROM events LIMIT 9)"] {
        let query = format!("{select} {table} LEFT JOIN LATERAL FLATTEN(input => record:readings) f ON true");
        assert_eq!(of_readings(&query).await, expected, "{table}");
        let inner = query.replace("LEFT JOIN", "JOIN").replace("ON true", "ON f.index = 1");
        assert_eq!(of_readings(&inner).await, "1 | 1 | [1] | false | false");
        let refusal =
            error(&session(source(READINGS, 9)).await, &query.replace("ON true", "ON f.index = 1")).await;
        assert!(refusal.contains("or take a join condition"), "{refusal}");
    }
}

const VALUES: &str = r#"CREATE TABLE t AS SELECT column1 AS id, parse_json(column2) AS v, to_timestamp_tz(column3) AS at FROM (VALUES
    (1, '{"n": 2, "s": "x"}', '2026-01-01 12:00 +01:00'), (2, '{"s": "x", "n": 2.0}', '2026-01-01 11:00 +00:00'),
    (3, '{"n": 10, "s": "y"}', '2026-01-01 11:30 +02:00'))"#;

#[tokio::test]
async fn the_host_compares_our_types_by_value() {
    let ctx = session(source("", 1)).await;
    rows(&ctx, VALUES).await;
    for (query, expected) in [
        ("SELECT id FROM t WHERE v:n BETWEEN 1 AND 3 ORDER BY id", "1 2"),
        ("SELECT id FROM t WHERE v:n NOT IN (2, 3)", "3"),
        ("SELECT id FROM t WHERE v:n IS DISTINCT FROM 2", "3"),
        ("SELECT id FROM t WHERE v:n IN (SELECT 10)", "3"),
        ("SELECT CASE v:s WHEN 'x' THEN 'ex' END FROM t ORDER BY id", "ex ex NULL"),
        ("SELECT id FROM t ORDER BY v:n DESC, id", "3 1 2"),
        ("SELECT count(*) FROM t a JOIN t b ON a.at = b.at", "5"),
        ("SELECT count(*) FROM t a JOIN t b USING (at)", "5"),
        ("SELECT count(*) FROM t a JOIN t b USING (v)", "5"),
        ("SELECT count(*) FROM t GROUP BY v ORDER BY 1", "1 2"),
        ("SELECT count(*) FROM (SELECT DISTINCT at FROM t)", "2"),
        ("SELECT count(*) FROM (SELECT v FROM t WHERE id = 1 INTERSECT SELECT v FROM t WHERE id = 2)", "1"),
        ("SELECT count(DISTINCT v) FROM t", "2"),
        ("SELECT rank() OVER (ORDER BY v:n) FROM t ORDER BY id", "1 1 3"),
        ("SELECT count(*) OVER (PARTITION BY at) FROM t ORDER BY id", "2 2 1"),
    ] {
        assert_eq!(rows(&ctx, query).await.replace('\n', " "), expected, "{query}");
    }
    assert!(error(&ctx, "SELECT max(v:n) FROM t").await.contains("MAX cannot compare a VARIANT"));
}

#[tokio::test]
async fn a_bound_value_counts_beside_a_variant() {
    let ctx = session(source(READINGS, 100)).await;
    rows(&ctx, VALUES).await;
    for (query, value, expected) in [
        ("SELECT id FROM t WHERE v:n = $1", ScalarValue::from(10), "3"),
        ("SELECT id FROM t WHERE $1 = v:s", "y".into(), "3"),
        ("SELECT (v:n + $1) * 2 FROM t WHERE id = 3", 1.into(), "22"),
        ("SELECT v:s || $1 FROM t WHERE id = 3", "!".into(), "y!"),
        ("SELECT id FROM t WHERE v:n BETWEEN $1 AND 20", 5.into(), "3"),
        ("SELECT iff(id = 3, $1, 0) FROM t WHERE id = 3", 7.into(), "7"),
        ("SELECT record:id FROM events WHERE record:id > $1", 2.into(), "3"),
    ] {
        let frame = ctx.sql(query).await.unwrap().with_param_values(vec![value]).unwrap();
        assert_eq!(text(frame).await, expected, "{query}");
    }
    rows(&ctx, "PREPARE find AS SELECT id FROM t WHERE v:n = $1").await;
    assert_eq!(rows(&ctx, "EXECUTE find(10)").await, "3");
}

#[tokio::test]
async fn a_variant_has_an_extension_type_and_shows_as_json() {
    let query = "SELECT record, record:id, f.value, parse_json('1'), (record:id)::INT AS n FROM events, LATERAL FLATTEN(record:readings) f";
    let batches = session(source(READINGS, 100)).await.sql(query).await.unwrap().collect().await.unwrap();
    let schema = batches[0].schema();
    let extensions: Vec<_> = schema.fields().iter().map(|field| field.extension_type_name()).collect();
    assert_eq!(extensions, [[Some("datafusion_pipes.variant"); 4].as_slice(), &[None]].concat());

    let frame = session(source("{\"a\": [1]}", 9)).await.table("events").await.unwrap();
    assert!(frame.to_string().await.unwrap().contains(r#"| {"a": [1]} |"#));
}

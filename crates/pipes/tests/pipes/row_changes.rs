//! Statements that change rows: which files they rewrite, and how they fare beside other writers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion_pipes::datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion_pipes::datafusion::prelude::{SessionConfig, SessionContext};
use futures::future::join_all;

use crate::fixture::{Fixture, TABLE_KINDS};
use crate::ingesting::{files_ending, records};

#[tokio::test(flavor = "multi_thread")]
async fn only_touched_files_are_rewritten() {
    let fixture = Fixture::with(
        "CREATE TABLE t (id INT); INSERT INTO t VALUES (1), (2); INSERT INTO t VALUES (3), (4);
         INSERT INTO t VALUES (5), (6)",
    )
    .await;
    let mut snapshots = fixture.snapshots().len();
    let mut check = async |sql: &str, expected: Option<[Option<&str>; 3]>| {
        fixture.run(sql).await;
        let summaries = fixture.snapshots().split_off(snapshots);
        let counts = summaries.iter().map(|summary| {
            ["deleted-data-files", "added-data-files", "added-records"].map(|count| summary[count].as_str())
        });
        assert_eq!(counts.collect::<Vec<_>>(), Vec::from_iter(expected), "{sql}");
        snapshots += summaries.len();
    };
    check("DELETE FROM t WHERE false", None).await;
    check("UPDATE t SET id = 0 WHERE id > 6", None).await;
    check("UPDATE t SET id = 30 WHERE id = 3", Some([Some("1"), Some("1"), Some("2")])).await;
    check("DELETE FROM t WHERE id < 3", Some([Some("1"), None, None])).await;
    let merge = "MERGE INTO t USING (VALUES (5), (7)) s (id) ON t.id = s.id
                 WHEN MATCHED THEN UPDATE SET id = 50 WHEN NOT MATCHED THEN INSERT VALUES (s.id)";
    check(merge, Some([Some("1"), Some("2"), Some("3")])).await;
    fixture.assert_ids(&[4..=4, 6..=7, 30..=30, 50..=50]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_statement_leaves_no_file() {
    let fixture = Fixture::with("CREATE TABLE t (id INT NOT NULL); INSERT INTO t VALUES (1), (2)").await;
    let before = files_ending(&fixture.warehouse().join("tables"), "");
    for sql in [
        "UPDATE t SET id = NULLIF(id, 2)",
        "MERGE INTO t USING (VALUES (1), (1), (3)) s (id) ON t.id = s.id
         WHEN MATCHED THEN UPDATE SET id = 0 WHEN NOT MATCHED THEN INSERT VALUES (s.id)",
        "INSERT OVERWRITE INTO t VALUES (NULL)",
        "CREATE OR REPLACE TABLE t (id INT NOT NULL) AS SELECT NULLIF(id, 2) FROM t",
    ] {
        fixture.error(sql).await;
        assert_eq!(files_ending(&fixture.warehouse().join("tables"), ""), before, "{sql}");
    }
    fixture.assert_ids(&[1..=2]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn rewrites_beside_a_running_pipe_lose_and_repeat_nothing() {
    for kind in TABLE_KINDS {
        let fixture = Fixture::of_ids(kind, Duration::from_millis(5)).await;
        fixture
            .run("CREATE MATERIALIZED VIEW v REFRESH USING INSERT ONLY AS SELECT COUNT(*) AS n FROM t")
            .await;
        let other = fixture.another().await;
        let feeding = async {
            let mut channel = fixture.open("c").await;
            for first in (0..20).map(|round| round * 10 + 1) {
                channel.append(records(first..=first + 9), first.to_string()).await.unwrap();
                channel.flush().await.unwrap();
            }
        };
        let changing = async {
            for _ in 0..5 {
                other
                    .run(
                        "UPDATE t SET id = -id WHERE id % 3 = 0; DELETE FROM t WHERE id % 2 = 0 AND id > 100",
                    )
                    .await;
            }
        };
        tokio::join!(feeding, changing);
        assert_eq!(fixture.rows("SELECT n FROM v").await, "200");

        let mut channel = fixture.open("d").await;
        let feeding = async {
            for id in 201..=210 {
                channel.append(records(id..=id), id.to_string()).await.unwrap();
                channel.flush().await.unwrap();
            }
        };
        let overwrite = "INSERT OVERWRITE INTO t SELECT ABS(id) FROM t;".repeat(4);
        tokio::join!(feeding, other.run(&overwrite));
        other.run("DELETE FROM t WHERE id % 2 = 0 AND id > 100").await;
        let odd = (101..210).step_by(2).map(|id| id..=id);
        fixture.assert_ids(&std::iter::once(1..=100).chain(odd).collect::<Vec<_>>()).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn replacing_a_table_with_its_own_rows_keeps_those_committed_meanwhile() {
    let fixture = Fixture::with("CREATE TABLE t (id INT); CREATE VIEW v AS SELECT id FROM t").await;
    let other = fixture.another().await;
    let inserting = async {
        for id in 1..=20 {
            while let Err(error) = fixture.query(&format!("INSERT INTO t VALUES ({id})")).await {
                assert!(error.to_string().contains("dropped or replaced"), "{error}");
            }
        }
    };
    let replace =
        "CREATE OR REPLACE TABLE t AS SELECT id FROM t; CREATE OR REPLACE TABLE t AS SELECT id FROM v;";
    let replace = replace.repeat(3);
    tokio::join!(inserting, other.run(&replace));
    fixture.assert_ids(&[1..=20]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_merges_take_effect_one_after_another() {
    let fixture = Fixture::with("CREATE TABLE counts (k INT, n INT)").await;
    let engines = [fixture.another().await, fixture.another().await, fixture.another().await];
    join_all(engines.iter().map(async |engine| {
        for key in [1, 2, 1, 3] {
            let merge = format!(
                "MERGE INTO counts c USING (SELECT {key} AS k) s ON c.k = s.k
                 WHEN MATCHED THEN UPDATE SET n = n + 1 WHEN NOT MATCHED THEN INSERT VALUES (k, 1)"
            );
            engine.run(&merge).await;
        }
    }))
    .await;
    assert_eq!(fixture.rows("SELECT * FROM counts ORDER BY k").await, "1 | 6\n2 | 3\n3 | 3");
}

#[tokio::test(flavor = "multi_thread")]
async fn of_racing_creations_one_wins_whole() {
    let fixture = Fixture::new().await;
    let other = fixture.another().await;
    let create = |value| format!("CREATE TABLE IF NOT EXISTS t AS SELECT {value} AS id FROM range(100)");
    let (first, second) = (create(1), create(2));
    tokio::join!(fixture.run(&first), other.run(&second));
    assert_eq!(fixture.rows("SELECT COUNT(*), COUNT(DISTINCT id) FROM t").await, "100 | 1");
    assert_eq!(files_ending(&fixture.warehouse(), ".parquet").len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_update_larger_than_the_memory_pool_spills() {
    let runtime = Arc::new(RuntimeEnvBuilder::new().with_memory_limit(6 << 20, 1.0).build().unwrap());
    let config = SessionConfig::new().with_batch_size(1024).with_sort_spill_reservation_bytes(1 << 20);
    let fixture = Fixture::on(SessionContext::new_with_config_rt(config, runtime), |builder| builder).await;
    fixture.run("CREATE TABLE t AS SELECT value AS id, '' AS text FROM range(60000)").await;
    assert_eq!(fixture.rows("UPDATE t SET text = LPAD(id::STRING, 150, '0')").await, "60000");
    assert_eq!(fixture.rows("SELECT COUNT(*) FROM t WHERE text = LPAD(id::STRING, 150, '0')").await, "60000");
}

#[tokio::test(flavor = "multi_thread")]
async fn random_changes_agree_with_a_map() {
    let mut random = fastrand::Rng::with_seed(7);
    let config = SessionConfig::new().with_batch_size(16).with_target_partitions(3);
    let fixture = Fixture::on(SessionContext::new_with_config(config), |builder| builder).await;
    fixture.run("CREATE TABLE t (k INT, v INT)").await;
    let mut model = BTreeMap::new();
    for _ in 0..30 {
        let (from, step) = (random.i64(0..300), random.i64(1..4));
        let (to, value) = (from + random.i64(1..200), random.i64(0..5));
        let keys = (from..to).step_by(step as usize);
        let source = format!("(SELECT value AS k FROM range({from}, {to}, {step}))");
        let sql = match random.u8(0..4) {
            0 => {
                keys.for_each(|key| _ = model.remove(&key));
                format!("DELETE FROM t WHERE k IN {source}")
            }
            1 => {
                keys.for_each(|key| _ = model.entry(key).and_modify(|old| *old += value));
                format!("UPDATE t SET v = v + {value} FROM {source} s WHERE s.k = t.k")
            }
            _ => {
                for key in keys {
                    if model.insert(key, value) == Some(value) {
                        model.remove(&key);
                    }
                }
                format!(
                    "MERGE INTO t USING {source} s ON s.k = t.k WHEN MATCHED AND v = {value} THEN DELETE
                     WHEN MATCHED THEN UPDATE SET v = {value} WHEN NOT MATCHED THEN INSERT VALUES (k, {value})"
                )
            }
        };
        fixture.run(&sql).await;
        let expected: Vec<_> = model.iter().map(|(key, value)| format!("{key} | {value}")).collect();
        assert_eq!(fixture.rows("SELECT * FROM t ORDER BY k").await, expected.join("\n"), "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_host_reads_views_but_cannot_change_rows() {
    let fixture = Fixture::with(
        "CREATE TABLE t AS SELECT 1 AS id, [1, 2] AS items;
         CREATE VIEW v AS SELECT id, f.value::INT AS item FROM t, LATERAL FLATTEN(input => items) f",
    )
    .await;
    for sql in [
        "DELETE FROM lake.public.t WHERE false",
        "INSERT OVERWRITE lake.public.t SELECT * FROM lake.public.t",
    ] {
        assert!(fixture.ctx.sql(sql).await.unwrap().collect().await.is_err(), "{sql}");
    }
    assert_eq!(fixture.host_rows("SELECT * FROM lake.public.v ORDER BY item").await, "1 | 1\n1 | 2");
}

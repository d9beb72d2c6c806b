//! Streams: what they cost, what the host can do with them, and what other writers can do to them.

mod consumers;
mod replicas;

use datafusion_pipes::datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_pipes_table::{Commit, Remove, Scan, Table};
use futures::TryStreamExt;
use serde_json::Value;

use crate::fixture::{Fixture, TABLE_KINDS, text};
use crate::ingesting::files_ending;
use crate::views::sorted;

const STREAMS: &str = "CREATE STREAM net ON TABLE t; CREATE STREAM adds ON TABLE t APPEND_ONLY = TRUE";

/// Whether a rewrite keeps the ids of its rows, as ours do and another engine's cannot.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ids {
    Kept,
    Lost,
}

/// Copies all the rows of `table` into one file.
pub(crate) async fn compact(table: &Table, ids: Ids) {
    let files = table.files().await.unwrap();
    let mut writer = if ids == Ids::Kept { table.rewriter() } else { table.writer() };
    for split in table.read(&files, &Scan { row_id: ids == Ids::Kept, ..Scan::all(table) }).await.unwrap() {
        for batch in split.read().try_collect::<Vec<_>>().await.unwrap() {
            writer.write(&batch).unwrap();
        }
    }
    let commit = Commit {
        rewritten: writer.finish().unwrap(),
        remove: Remove::Compacted(files.iter().map(|file| file.path().to_owned()).collect()),
        ..Commit::default()
    };
    table.commit(&commit).await.unwrap().committed().unwrap();
}

impl Fixture {
    /// The pending changes of a stream whose source has the columns `k` and `n`.
    pub(crate) async fn changes(&self, stream: &str) -> Vec<String> {
        sorted(&self.rows(&format!("SELECT k, n, metadata$action, metadata$isupdate FROM {stream}")).await)
    }

    async fn has_data(&self, stream: &str) -> bool {
        self.rows(&format!("SELECT SYSTEM$STREAM_HAS_DATA('{stream}')")).await.parse().unwrap()
    }

    /// Changes the metadata of the table `t` as another engine would have.
    async fn edit_metadata(&mut self, edit: impl FnOnce(&mut Value)) {
        let files = files_ending(&self.warehouse(), ".metadata.json");
        let latest = files.iter().filter(|file| file.to_string_lossy().contains("/public.t-")).max().unwrap();
        let mut metadata = serde_json::from_slice(&std::fs::read(latest).unwrap()).unwrap();
        edit(&mut metadata);
        std::fs::write(latest, metadata.to_string()).unwrap();
        self.restart().await;
    }

    /// Makes the last snapshot of `t` look like another engine's.
    pub(crate) async fn disown_last_snapshot(&mut self) {
        self.edit_metadata(|metadata| {
            let current = metadata["current-snapshot-id"].clone();
            let mut snapshots = metadata["snapshots"].as_array_mut().unwrap().iter_mut();
            let last = snapshots.find(|snapshot| snapshot["snapshot-id"] == current).unwrap();
            last["summary"].as_object_mut().unwrap().retain(|key, _| !key.starts_with("pipes."));
        })
        .await;
    }

    /// Expires all but the last `count` snapshots of `t`.
    pub(crate) async fn keep_snapshots(&mut self, count: i64) {
        self.edit_metadata(|metadata| {
            let last = metadata["last-sequence-number"].as_i64().unwrap();
            let is_kept = |snapshot: &Value| snapshot["sequence-number"].as_i64().unwrap() > last - count;
            metadata["snapshots"].as_array_mut().unwrap().retain(is_kept);
            metadata["snapshot-log"] = Value::Array(Vec::new());
        })
        .await;
    }

    /// Every way to use the stream fails, and says why and what to do.
    pub(crate) async fn assert_stale(&self, stream: &str, reason: &str) {
        self.run("CREATE TABLE IF NOT EXISTS sink (k INT)").await;
        for sql in [
            format!("SELECT * FROM {stream}"),
            format!("SELECT SYSTEM$STREAM_HAS_DATA('{stream}')"),
            format!("INSERT INTO sink SELECT k FROM {stream} WHERE false"),
        ] {
            let error = self.error(&sql).await.to_string();
            let says = |words: &str| assert!(error.contains(words), "{sql}: {error}");
            ["is stale", reason, "CREATE OR REPLACE STREAM"].into_iter().for_each(says);
        }
        let shown = self.rows(&format!("DESCRIBE STREAM {stream}")).await;
        assert!(shown.contains("| true |") && shown.contains(reason), "{shown}");
    }
}

#[tokio::test]
async fn a_stream_on_an_ingest_target_reads_only_what_was_landed_since() {
    for kind in TABLE_KINDS {
        let fixture = Fixture::with(&format!("CREATE TABLE t (k INT, n INT) {kind}")).await;
        fixture.land("t-STREAMING", r#"{"k": 1, "n": 1}"#).await.unwrap();
        let old = files_ending(fixture.dir(), ".parquet");
        fixture.run(STREAMS).await;
        fixture.run("CREATE TABLE names (k INT, n STRING); INSERT INTO names VALUES (2, 'two')").await;
        fixture.run("CREATE VIEW v AS SELECT k, names.n FROM t JOIN names USING (k); CREATE STREAM named ON VIEW v").await;
        fixture.land("t-STREAMING", r#"{"k": 2, "n": 2}"#).await.unwrap();

        for file in old {
            std::fs::write(file, "unreadable").unwrap();
        }
        fixture.error("SELECT * FROM t").await;
        assert_eq!(fixture.changes("net").await, ["2 | 2 | INSERT | false"]);
        assert_eq!(fixture.changes("adds").await, ["2 | 2 | INSERT | false"]);
        assert_eq!(fixture.changes("named").await, ["2 | two | INSERT | false"]);
    }
}

#[tokio::test]
async fn a_compaction_is_no_change_whoever_made_it() {
    for ids in [Ids::Kept, Ids::Lost] {
        let mut fixture = Fixture::with(&format!(
            "CREATE TABLE t (k INT, n INT); INSERT INTO t VALUES (1, 1), (1, 1); INSERT INTO t VALUES (2, 2), (3, 3);
             CREATE TABLE d (k INT, n INT); INSERT INTO d VALUES (1, 0), (2, 0);
             CREATE VIEW v AS SELECT t.k, t.n + d.n AS n, RANDOM() AS noise FROM t JOIN d ON t.k = d.k;
             CREATE STREAM noisy ON VIEW v; {STREAMS}"
        ))
        .await;
        compact(&fixture.stored_table("t").await, ids).await;
        if ids == Ids::Lost {
            fixture.disown_last_snapshot().await;
        }
        for stream in ["net", "adds", "noisy"] {
            assert!(fixture.changes(stream).await.is_empty() && !fixture.has_data(stream).await, "{stream}");
        }

        fixture.run("DELETE FROM t WHERE k = 2; INSERT INTO t VALUES (1, 1)").await;
        assert_eq!(fixture.changes("adds").await, ["1 | 1 | INSERT | false"]);
        for stream in ["net", "noisy"] {
            assert_eq!(fixture.changes(stream).await, ["1 | 1 | INSERT | false", "2 | 2 | DELETE | false"]);
        }
        fixture.run("UPDATE d SET n = 10 WHERE k = 1").await;
        let count = "SELECT SUM(IFF(metadata$action = 'INSERT', n, -n)), COUNT(*) FROM noisy";
        assert_eq!(fixture.rows(count).await, "29 | 6");
    }
}

#[tokio::test]
async fn ids_that_another_engines_compaction_changed_are_refused() {
    let mut fixture = Fixture::with(
        "CREATE TABLE t (k INT, n INT); INSERT INTO t VALUES (1, 1); CREATE TABLE copy AS SELECT * FROM t;
         CREATE STREAM net ON TABLE t; INSERT INTO t VALUES (2, 2)",
    )
    .await;
    compact(&fixture.stored_table("t").await, Ids::Lost).await;
    fixture.disown_last_snapshot().await;
    let ids = "SELECT COUNT(DISTINCT metadata$row_id) FROM net";
    for change in ["INSERT INTO t VALUES (3, 3)", "DELETE FROM t WHERE k = 3"] {
        fixture.run(change).await;
        assert!(fixture.error(ids).await.to_string().contains("gave its rows new ids"));
    }
    let exported = fixture.pipes.read_stream("net").await.unwrap().schema();
    assert_eq!(exported.fields().last().unwrap().name(), "metadata$isupdate");

    let insert = "WHEN NOT MATCHED THEN INSERT VALUES (c.k, c.n)";
    fixture.run(&format!("MERGE INTO copy USING (SELECT * FROM net) c ON copy.k = c.k {insert}")).await;
    fixture.run("UPDATE t SET n = 0").await;
    assert_eq!([fixture.rows("SELECT SUM(k) FROM copy").await, fixture.rows(ids).await], ["3", "2"]);
}

#[tokio::test]
async fn another_engines_overwrite_is_deletes_and_inserts_and_ends_an_append_only_stream() {
    let mut fixture = Fixture::with(&format!(
        "CREATE TABLE t (k INT, n INT); INSERT INTO t VALUES (1, 1); {STREAMS};
         INSERT OVERWRITE INTO t VALUES (1, 2)"
    ))
    .await;
    fixture.disown_last_snapshot().await;
    assert_eq!(fixture.changes("net").await, ["1 | 1 | DELETE | false", "1 | 2 | INSERT | false"]);
    fixture.assert_stale("adds", "another engine overwrote rows").await;
    fixture.run("CREATE OR REPLACE STREAM adds ON TABLE t APPEND_ONLY = TRUE SHOW_INITIAL_ROWS = TRUE").await;
    assert_eq!(fixture.changes("adds").await, ["1 | 2 | INSERT | false"]);
}

#[tokio::test]
async fn expiry_makes_a_stream_stale_once_it_takes_something_that_the_stream_needs() {
    let mut fixture = Fixture::with(&format!(
        "CREATE TABLE t (k INT, n INT); INSERT INTO t VALUES (1, 1); {STREAMS};
         CREATE STREAM initial ON TABLE t SHOW_INITIAL_ROWS = TRUE;
         CREATE VIEW v AS SELECT a.k, b.n FROM t a JOIN t b ON a.k = b.k; CREATE STREAM joined ON VIEW v;
         INSERT INTO t VALUES (2, 2); DELETE FROM t WHERE k = 1"
    ))
    .await;
    fixture.keep_snapshots(2).await;
    assert_eq!(fixture.changes("adds").await, ["2 | 2 | INSERT | false"]);
    for stream in ["net", "initial", "joined"] {
        fixture.assert_stale(stream, "have expired").await;
    }
    fixture.keep_snapshots(1).await;
    fixture.assert_stale("adds", "have expired").await;
}

#[tokio::test]
async fn a_rollback_past_the_offset_makes_a_stream_stale() {
    let mut fixture = Fixture::with("CREATE TABLE t (k INT, n INT); INSERT INTO t VALUES (1, 1)").await;
    let first = fixture.stored_table("t").await.snapshot_id().unwrap();
    fixture.run(&format!("INSERT INTO t VALUES (2, 2); {STREAMS}")).await;
    fixture
        .edit_metadata(|metadata| {
            metadata["current-snapshot-id"] = first.into();
            metadata["refs"]["main"]["snapshot-id"] = first.into();
        })
        .await;
    fixture.assert_stale("net", "rolled back").await;
    fixture.run("INSERT INTO t VALUES (3, 3)").await;
    fixture.assert_stale("adds", "rolled back").await;
}

#[tokio::test]
async fn the_two_versions_of_a_row_meet_wherever_batches_end() {
    let config = SessionConfig::new().with_batch_size(7).with_target_partitions(3);
    let fixture = Fixture::on(SessionContext::new_with_config(config), |builder| builder).await;
    fixture
        .run(&format!(
            "CREATE TABLE t AS SELECT value AS k, 0 AS n FROM range(1000); {STREAMS};
             UPDATE t SET n = 1 WHERE k % 10 = 0; DELETE FROM t WHERE k % 10 = 1"
        ))
        .await;
    let counts =
        fixture.rows("SELECT metadata$action, metadata$isupdate, n, COUNT(*) FROM net GROUP BY ALL").await;
    assert_eq!(
        sorted(&counts),
        ["DELETE | false | 0 | 100", "DELETE | true | 0 | 100", "INSERT | true | 1 | 100"]
    );
}

#[tokio::test]
async fn the_host_reads_a_stream_as_it_is_now_and_cannot_write_from_it() {
    let fixture =
        Fixture::with(&format!("CREATE TABLE t (k INT, n INT); CREATE TABLE sink (k INT); {STREAMS}")).await;
    let kept = fixture.ctx.sql("SELECT k FROM lake.public.net").await.unwrap();
    fixture.run("INSERT INTO t VALUES (1, 1)").await;
    assert_eq!(text(kept.clone()).await, "1");

    let insert = fixture.ctx.sql("INSERT INTO lake.public.sink SELECT k FROM lake.public.net").await.unwrap();
    let error = insert.collect().await.unwrap_err().to_string();
    assert!(error.contains("would not consume stream net"), "{error}");
    fixture.run("INSERT INTO sink SELECT k FROM net; INSERT INTO t VALUES (2, 2)").await;
    assert_eq!(text(kept.clone()).await, "2");

    fixture.run("ALTER TABLE t DROP COLUMN n").await;
    assert!(kept.collect().await.unwrap_err().to_string().contains("plan it again"));
}

#[tokio::test]
async fn a_dropped_replaced_or_refused_stream_leaves_nothing() {
    let fixture = Fixture::with(
        "CREATE TABLE t (k INT); CREATE STREAM s ON TABLE t; CREATE TABLE u (k INT);
         CREATE VIEW v AS SELECT k FROM t UNION ALL SELECT k FROM u; CREATE OR REPLACE STREAM s ON VIEW v;
         CREATE OR REPLACE STREAM s ON TABLE t AT (STREAM => 's')",
    )
    .await;
    assert_eq!(fixture.stored_table("u").await.followers().count(), 0);
    fixture.run("DROP VIEW v; DROP TABLE u").await;
    let followers = async || {
        let table = fixture.stored_table("t").await;
        table.properties().keys().filter(|key| key.starts_with("pipes.follower.stream.")).count()
    };
    assert_eq!(followers().await, 1);
    fixture.error("CREATE STREAM s ON TABLE t").await;
    fixture.run("DROP STREAM s").await;
    assert_eq!(followers().await, 0);
    let files = files_ending(&fixture.warehouse().join("tables"), "");
    assert!(files.iter().all(|file| file.to_string_lossy().contains("/public.t-")), "{files:?}");
}

#[tokio::test]
async fn streams_are_listed_with_what_they_follow() {
    let fixture = Fixture::with(&format!(
        "CREATE TABLE t (k INT); CREATE SCHEMA other; CREATE TABLE other.u (k INT); {STREAMS};
         CREATE VIEW v AS SELECT k FROM t JOIN other.u USING (k); CREATE STREAM other.both ON VIEW v COMMENT = 'x';
         ALTER STREAM adds SET COMMENT = 'arrivals'; ALTER STREAM other.both UNSET COMMENT"
    ))
    .await;
    let after_the_time = async |sql| {
        let rows = fixture.query(sql).await.unwrap();
        rows.iter().map(|row| row[1..].join(" | ")).collect::<Vec<_>>().join("\n")
    };
    insta::assert_snapshot!(after_the_time("SHOW STREAMS IN DATABASE").await, @"
    both | lake | other | NULL | v | View | other.u, t | DELTA | false | DEFAULT | NULL
    adds | lake | public | arrivals | t | Table | t | DELTA | false | APPEND_ONLY | NULL
    net | lake | public | NULL | t | Table | t | DELTA | false | DEFAULT | NULL
    ");
    assert_eq!(after_the_time("SHOW STREAMS LIKE 'N%'").await, after_the_time("DESCRIBE STREAM net").await);
}

//! Upkeep as users meet it: by itself, beside writers and followers, and after crashes.

mod leftovers;

use std::ops::RangeInclusive;
use std::time::Duration;

use datafusion_pipes::ErrorKind;
use serde_json::Value;

use crate::fixture::{Fixture, TABLE_KINDS, text};
use crate::ingesting::{NEVER, eventually, files_ending, records};
use crate::streams::{Ids, compact};

impl Fixture {
    /// Lands each id in a commit of its own.
    pub(crate) async fn commit_each(&self, ids: RangeInclusive<u32>) {
        let mut channel = self.open("c").await;
        for id in ids {
            channel.append(records(id..=id), id).await.unwrap();
            channel.flush().await.unwrap();
        }
    }

    async fn live_files(&self) -> usize {
        self.stored_table("t").await.files().await.unwrap().len()
    }

    /// The files with this ending in the folders of the tables whose names start so.
    fn files_of(&self, table: &str, ending: &str) -> usize {
        let files = files_ending(&self.warehouse().join("tables"), ending);
        files.iter().filter(|file| file.to_string_lossy().contains(&format!("/public.{table}"))).count()
    }

    /// Runs `VACUUM` with no retention, once the clock has moved on.
    pub(crate) async fn vacuum(&self, name: &str) {
        tokio::time::sleep(Duration::from_millis(2)).await;
        self.run(&format!("VACUUM {name} RETAIN 0 SECONDS")).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_small_commits_leave_few_files_manifests_and_snapshots() {
    let mut fixture = Fixture::of_ids("MIN_SNAPSHOTS = 20 SNAPSHOT_RETENTION = 0 DAYS", NEVER).await;
    let mut channel = fixture.open("c").await;
    for commit in 0..1000 {
        channel.append(records(commit * 5 + 1..=commit * 5 + 5), commit).await.unwrap();
        channel.flush().await.unwrap();
    }
    fixture.restart().await;

    fixture.assert_ids(&[1..=5000]).await;
    assert!(fixture.live_files().await < 50);
    assert!(fixture.files_of("t-", ".metadata.json") <= 101);
    let snapshots = fixture.snapshots().len();
    assert!((20..40).contains(&snapshots), "{snapshots}");
    fixture.vacuum("t").await;
    assert!(fixture.files_of("t-", ".avro") < 50);
    assert_eq!(fixture.files_of("t-", ".parquet"), fixture.live_files().await);
    fixture.assert_ids(&[1..=5000]).await;
}

#[tokio::test]
async fn a_channel_resumes_after_another_engine_rewrote_the_files_and_expired_the_rest() {
    let mut fixture = Fixture::of_ids("", NEVER).await;
    let mut channel = fixture.open("c").await;
    for last in [100, 200, 300, 400] {
        channel.append(records(last - 99..=last), last).await.unwrap();
        channel.flush().await.unwrap();
    }
    compact(&fixture.stored_table("t").await, Ids::Lost).await;
    fixture.disown_last_snapshot().await;
    fixture.keep_snapshots(1).await;

    let mut channel = fixture.open("c").await;
    let resumed: u32 = channel.committed_offset().unwrap().parse().unwrap();
    channel.append(records(resumed + 1..=450), 450).await.unwrap();
    channel.flush().await.unwrap();
    fixture.assert_ids(&[1..=450]).await;
}

#[tokio::test]
async fn processes_that_live_for_one_insert_leave_a_tidy_table_unless_upkeep_is_off() {
    for (options, is_tidy) in [("", true), ("UPKEEP = FALSE", false)] {
        let mut fixture = Fixture::with(&format!(
            "CREATE TABLE t (id INT) MIN_SNAPSHOTS = 2 SNAPSHOT_RETENTION = 0 DAYS FILE_RETENTION = 0 DAYS {options}"
        ))
        .await;
        for id in 1..=20 {
            fixture.restart().await;
            fixture.run(&format!("INSERT INTO t VALUES ({id})")).await;
        }
        fixture.restart().await;
        fixture.assert_ids(&[1..=20]).await;
        let found =
            (fixture.snapshots().len(), fixture.live_files().await, fixture.files_of("t-", ".parquet"));
        assert_eq!(found, if is_tidy { (2, 5, 5) } else { (20, 20, 20) });
    }
}

#[tokio::test]
async fn an_idle_table_ends_up_tidy_and_shutdown_ends_the_task() {
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let before = tasks();
    let fixture = Fixture::with(
        "CREATE TABLE t (id INT) UPKEEP = FALSE MIN_SNAPSHOTS = 1 SNAPSHOT_RETENTION = 0 DAYS FILE_RETENTION = '0 seconds';
         INSERT INTO t VALUES (1); INSERT OVERWRITE INTO t VALUES (2); ALTER TABLE t UNSET UPKEEP",
    )
    .await;
    eventually(async || fixture.files_of("t-", ".parquet") == 1).await;
    assert!(tasks() > before);
    fixture.pipes.shutdown().await.unwrap();
    eventually(async || tasks() == before).await;
    fixture.assert_ids(&[2..=2]).await;
}

#[tokio::test]
async fn the_tables_of_errors_views_and_streams_are_kept_too() {
    let mut fixture = Fixture::of_ids("SNAPSHOT_RETENTION = 0 DAYS", NEVER).await;
    fixture
        .run(
            "CREATE MATERIALIZED VIEW v REFRESH USING INSERT ONLY AS SELECT id FROM t;
             CREATE STREAM s ON TABLE t; CREATE TABLE sink (id INT)",
        )
        .await;
    for id in 1..=72 {
        fixture.land("p", format!("{}oops\n", records(id..=id))).await.unwrap();
        fixture.run("INSERT INTO sink SELECT id FROM s; ALTER MATERIALIZED VIEW v PUBLISH").await;
    }
    fixture.restart().await;

    for table in ["t-", "_errors", "_view", "v-", "_stream"] {
        let mut files = files_ending(&fixture.warehouse(), ".metadata.json");
        files.retain(|file| file.to_string_lossy().contains(&format!("/public.{table}")));
        let latest: Value =
            serde_json::from_slice(&std::fs::read(files.iter().max().unwrap()).unwrap()).unwrap();
        let snapshots = latest["snapshots"].as_array().unwrap();
        // Other engines read the view's own table, so it keeps its ten minutes.
        assert!(table == "v-" || snapshots.len() < 70, "{table} has {} snapshots", snapshots.len());
        let current =
            snapshots.iter().find(|snapshot| snapshot["snapshot-id"] == latest["current-snapshot-id"]);
        let files: u32 = current.unwrap()["summary"]["total-data-files"].as_str().unwrap().parse().unwrap();
        assert!(files < 30, "{table} has {files} files");
    }
    for name in ["t", "v", "s"] {
        fixture.vacuum(name).await;
    }
    for rows in ["ERROR_TABLE(t)", "v", "sink"] {
        assert_eq!(fixture.rows(&format!("SELECT COUNT(*) FROM {rows}")).await, "72");
    }
}

#[tokio::test]
async fn a_query_outlives_the_snapshot_that_it_reads() {
    let fixture = Fixture::of_ids("MIN_SNAPSHOTS = 1 SNAPSHOT_RETENTION = 0 DAYS", NEVER).await;
    fixture.commit_each(1..=2).await;
    let query = fixture.pipes.sql("SELECT SUM(id) FROM t").await.unwrap();
    fixture.run("OPTIMIZE t; TRUNCATE t; VACUUM t").await;
    assert_eq!(fixture.snapshots().len(), 1);
    assert_eq!(text(query).await, "3");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_producer_whose_files_were_cleaned_is_told_and_loses_nothing() {
    for kind in TABLE_KINDS {
        let fixture = Fixture::of_ids(kind, NEVER).await;
        fixture.commit_each(1..=1).await;
        let stored = || [".parquet", ".staged"].map(|ending| files_ending(fixture.dir(), ending).len());
        let (mut channel, before) = (fixture.open("c").await, stored());
        channel.append(records(2..=9), 9).await.unwrap();
        eventually(async || stored() != before).await;
        fixture.another().await.vacuum("t").await;
        assert_eq!(stored(), before);

        let error = channel.flush().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ReopenChannel);
        assert!(error.to_string().contains("was cleaned while"), "{error}");
        assert_eq!(fixture.open("c").await.committed_offset().unwrap(), "1");
        fixture.commit_each(2..=9).await;
        fixture.assert_ids(&[1..=9]).await;
    }
}

#[tokio::test]
async fn a_view_that_is_behind_keeps_what_it_needs_up_to_the_limit() {
    for (options, is_stale) in [("", false), ("MAX_FOLLOWER_SNAPSHOTS = 2", true)] {
        let fixture = Fixture::with(&format!(
            "CREATE TABLE t (id INT) UPKEEP = FALSE {options}; INSERT INTO t VALUES (1);
             CREATE MATERIALIZED VIEW v REFRESH USING INSERT ONLY AS SELECT SUM(id) AS total FROM t"
        ))
        .await;
        // From now on nothing absorbs.
        fixture.pipes.shutdown().await.unwrap();
        fixture.run("INSERT INTO t VALUES (2); INSERT INTO t VALUES (3); OPTIMIZE t; TRUNCATE t").await;
        fixture.vacuum("t").await;
        if is_stale {
            let error = fixture.error("SELECT * FROM v").await.to_string();
            assert!(error.contains("MAX_FOLLOWER_SNAPSHOTS") && error.contains("REFRESH"), "{error}");
        } else {
            assert_eq!(fixture.rows("SELECT * FROM v").await, "6");
        }
    }
}

#[tokio::test]
async fn commits_that_change_no_row_do_not_make_a_stream_stale() {
    let fixture = Fixture::with(
        "CREATE TABLE t (k INT, n INT) UPKEEP = FALSE MAX_FOLLOWER_SNAPSHOTS = 2; INSERT INTO t VALUES (1, 1);
         CREATE STREAM s ON TABLE t",
    )
    .await;
    for _ in 0..4 {
        fixture.pipes.open_channel("t-STREAMING", "c").await.unwrap();
    }
    fixture.vacuum("t").await;
    assert_eq!(fixture.files_of("t-", ".avro"), 2);
    fixture.run("DELETE FROM t").await;
    assert_eq!(fixture.changes("s").await, ["1 | 1 | DELETE | false"]);

    fixture.run("INSERT INTO t VALUES (2, 2); INSERT INTO t VALUES (3, 3)").await;
    fixture.vacuum("t").await;
    fixture.assert_stale("s", "MAX_FOLLOWER_SNAPSHOTS of table").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn streams_and_their_joins_outlast_their_snapshots() {
    let fixture = Fixture::with(
        "CREATE TABLE t (id INT, n INT) PARTITION BY (id); CREATE TABLE names (k INT, name STRING);
         INSERT INTO t VALUES (1, 1), (2, 2); INSERT INTO names VALUES (1, 'one'), (3, 'three');
         CREATE VIEW named AS SELECT name, n FROM t JOIN names ON id = k;
         CREATE STREAM s ON TABLE t; CREATE STREAM initial ON TABLE t SHOW_INITIAL_ROWS = TRUE;
         CREATE STREAM added ON TABLE t APPEND_ONLY = TRUE; CREATE STREAM joined ON VIEW named",
    )
    .await;
    fixture.run("INSERT INTO t VALUES (3, 3); INSERT INTO t VALUES (3, 4); OPTIMIZE t").await;
    fixture
        .run(
            "UPDATE t SET n = 9 WHERE n IN (1, 4); DELETE FROM t WHERE id = 2; DELETE FROM names WHERE k = 1",
        )
        .await;
    let read = async |fixture: &Fixture| {
        let mut all = Vec::new();
        for stream in ["s", "initial", "added", "joined"] {
            all.push(fixture.rows(&format!("SELECT * FROM {stream} ORDER BY 1, 2, 3")).await);
        }
        all
    };
    let before = read(&fixture).await;
    assert_eq!(before.iter().map(|rows| rows.lines().count()).collect::<Vec<_>>(), [5, 2, 2, 3]);
    for table in ["t", "names"] {
        fixture.vacuum(table).await;
    }
    assert_eq!(fixture.snapshots().len(), 1);
    assert_eq!(read(&fixture.another().await).await, before);
}

//! Hearing of commits, and exporting a stream.

use std::time::Duration;

use datafusion_pipes::{Changes, ErrorKind};
use futures::{StreamExt, TryStreamExt};

use crate::fixture::{Fixture, text};
use crate::ingesting::{NEVER, records};

#[tokio::test]
async fn a_subscriber_hears_of_each_commit_that_changes_rows_until_the_shutdown() {
    let fixture = Fixture::of_ids("", NEVER).await;
    fixture.run("INSERT INTO t VALUES (0); CREATE TABLE other (a INT)").await;
    let mut commits =
        fixture.pipes.commits("t").await.unwrap().map_ok(|commit| (commit.rows_added, commit.row_count));
    fixture.land("p", records(1..=2)).await.unwrap();
    assert_eq!(commits.try_next().await.unwrap(), Some((2, Some(3))));

    fixture.run("INSERT INTO other VALUES (1); INSERT INTO t VALUES (3); OPTIMIZE t; TRUNCATE TABLE t").await;
    let mut channel = fixture.open("c").await;
    channel.append(records(1..=5), 0).await.unwrap();
    fixture.pipes.shutdown().await.unwrap();
    assert_eq!(commits.try_collect::<Vec<_>>().await.unwrap(), [(1, Some(4)), (0, Some(0)), (5, Some(5))]);
}

#[tokio::test]
async fn a_subscriber_hears_of_other_processes_and_of_a_drop() {
    let fixture = Fixture::of_ids("", Duration::from_millis(10)).await;
    let (mut commits, other) = (fixture.pipes.commits("t").await.unwrap(), fixture.another().await);
    other.run("INSERT INTO t VALUES (1), (2)").await;
    assert_eq!(commits.try_next().await.unwrap().unwrap().rows_added, 2);
    other.run("DROP TABLE t").await;
    assert_eq!(commits.try_next().await.unwrap_err().kind(), ErrorKind::NotFound);
    assert!(commits.next().await.is_none());
    assert_eq!(fixture.pipes.commits("t").await.err().unwrap().kind(), ErrorKind::NotFound);
}

/// Reads the stream `s` to its end, and gives each change's id and action.
async fn read(fixture: &Fixture) -> (String, Changes) {
    let mut changes = fixture.pipes.read_stream("s").await.unwrap();
    let mut lines = Vec::new();
    while let Some(batch) = changes.try_next().await.unwrap() {
        let rows = text(fixture.ctx.read_batch(batch.project(&[0, 1]).unwrap()).unwrap()).await;
        lines.extend(rows.lines().map(str::to_owned));
    }
    lines.sort();
    (lines.join(", "), changes)
}

#[tokio::test]
async fn only_an_acknowledgement_of_all_that_was_read_consumes_a_stream() {
    let mut fixture =
        Fixture::with("CREATE TABLE t (id INT); CREATE STREAM s ON TABLE t; INSERT INTO t VALUES (1), (2)")
            .await;
    let unread = fixture.pipes.read_stream("s").await.unwrap();
    assert_eq!(unread.schema().fields().len(), 4);
    assert!(unread.ack().await.unwrap_err().to_string().contains("not read to their end"));
    drop(read(&fixture).await);
    fixture.restart().await;

    let ((rows, first), (_, second)) = (read(&fixture).await, read(&fixture).await);
    assert_eq!(rows, "1 | INSERT, 2 | INSERT");
    fixture.run("DELETE FROM t WHERE id = 1").await;
    first.ack().await.unwrap();
    assert_eq!(second.ack().await.unwrap_err().kind(), ErrorKind::Retry);

    let (rows, later) = read(&fixture).await;
    assert_eq!(rows, "1 | DELETE");
    later.ack().await.unwrap();
    let (rows, nothing) = read(&fixture).await;
    assert_eq!((rows.as_str(), nothing.ack().await.is_ok()), ("", true));
    assert_eq!(fixture.rows("SELECT count(*) FROM s").await, "0");
}

//! Each change is consumed once, wherever a consumer dies and whoever races with it.

use std::sync::Arc;

use datafusion_pipes::Pipes;
use futures::future::join_all;
use object_store::PutPayload;
use object_store::memory::InMemory;
use object_store::path::Path;

use crate::fixture::Fixture;
use crate::mortal::Engine;

const BOTH: &str = "SELECT k FROM s UNION ALL SELECT k FROM z";

/// Kills `consumer` after its first write, then after its second, and so on until it ends by itself.
///
/// Each time the streams `s` and `z` hold one row, which must end up either in `first` or, by a later statement, in
/// `second`. `afterwards` runs between the two.
async fn kill_after_every_write(consumer: &str, afterwards: &str) {
    const SETUP: &str = "CREATE TABLE t (k INT); CREATE TABLE first (k INT); CREATE TABLE second (k INT);
        CREATE STREAM s ON TABLE t; CREATE STREAM z ON TABLE t APPEND_ONLY = TRUE; INSERT INTO t VALUES (7)";
    let prepared = Arc::new(InMemory::new());
    Engine::start(&prepared).await.sql(SETUP).await;
    let mut landed = Vec::new();
    for writes in 1.. {
        let mut engine = Engine::start(&Arc::new(prepared.fork())).await;
        let was_cut_short =
            engine.crash_during(writes, async |pipes: &Pipes| pipes.sql(consumer).await).await;
        let in_first = engine.sql("SELECT k FROM first").await;
        let pending = engine.sql(&format!("{afterwards}; {BOTH}")).await;
        let in_second = engine.sql(&format!("INSERT INTO second {BOTH}; SELECT k FROM second")).await;
        assert_eq!(in_second, pending, "write {writes}");
        assert!(in_first.is_empty() || pending.is_empty(), "the streams parted at write {writes}");
        landed.push(!in_first.is_empty());
        assert_eq!([in_first, pending].concat(), ["7", "7"], "write {writes}");
        if !was_cut_short {
            break;
        }
    }
    assert!(landed.is_sorted() && landed.first() < landed.last(), "{landed:?}");
}

#[tokio::test(start_paused = true)]
async fn an_insert_consumes_two_streams_once_wherever_it_dies() {
    kill_after_every_write(&format!("INSERT INTO first {BOTH}"), "SELECT 1").await;
}

#[tokio::test(start_paused = true)]
async fn a_create_table_as_consumes_once_wherever_it_dies() {
    kill_after_every_write(&format!("CREATE OR REPLACE TABLE first AS {BOTH}"), "SELECT 1").await;
}

#[tokio::test(start_paused = true)]
async fn replacing_the_target_of_a_dead_consumer_brings_no_change_back() {
    kill_after_every_write(&format!("INSERT INTO first {BOTH}"), "CREATE OR REPLACE TABLE first (k INT)")
        .await;
}

#[tokio::test]
async fn a_stream_replaced_at_itself_on_fewer_tables_gives_no_change_twice() {
    const SETUP: &str = "CREATE TABLE t (k INT); CREATE TABLE u (k INT); CREATE TABLE sink (k INT);
        CREATE VIEW v AS SELECT k FROM t UNION ALL SELECT k FROM u; CREATE STREAM s ON VIEW v;
        INSERT INTO t VALUES (1); INSERT INTO u VALUES (2)";
    const CONSUME: &str = "INSERT INTO sink SELECT k FROM s";
    let memory = Arc::new(InMemory::new());
    let engine = Engine::start(&memory).await;
    let consumer = Engine::start(&memory).await;
    engine.sql(SETUP).await;
    let consume = async |_: Path, _: PutPayload| {
        consumer.sql(CONSUME).await;
    };
    engine.define_after("CREATE OR REPLACE STREAM s ON TABLE t AT (STREAM => 's')", consume).await.unwrap();

    engine.sql("INSERT INTO t VALUES (3); INSERT INTO u VALUES (4)").await;
    consumer.sql(CONSUME).await;
    assert_eq!(consumer.sql("SELECT k FROM sink").await, ["1", "2", "3"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn consumers_that_race_into_different_tables_share_the_changes() {
    const ROUNDS: usize = 8;
    let writer = Fixture::with(
        "CREATE TABLE t (k INT); CREATE TABLE sink0 (k INT); CREATE TABLE sink1 (k INT); CREATE STREAM s ON TABLE t",
    )
    .await;
    let consumers = [writer.another().await, writer.another().await, writer.another().await];
    for round in 0..ROUNDS {
        writer.run(&format!("INSERT INTO t VALUES ({round})")).await;
        let racing = consumers.iter().enumerate().map(|(index, consumer)| {
            let (pipes, sql) =
                (consumer.pipes.clone(), format!("INSERT INTO sink{} SELECT k FROM s", index % 2));
            tokio::spawn(async move { pipes.sql(&sql).await.map(drop) })
        });
        let racing = join_all(racing);
        writer.run(&format!("INSERT INTO t VALUES ({})", round + ROUNDS)).await;
        racing.await.into_iter().for_each(|outcome| outcome.unwrap().unwrap());
    }
    let counts = "SELECT COUNT(*), COUNT(DISTINCT k) FROM \
                  (SELECT k FROM sink0 UNION ALL SELECT k FROM sink1 UNION ALL SELECT k FROM s)";
    assert_eq!(writer.rows(counts).await, "16 | 16");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_racing_loader_sees_what_the_other_has_loaded() {
    const LOAD: &str = "INSERT INTO hub SELECT DISTINCT k FROM s WHERE k NOT IN (SELECT k FROM hub)";
    let first =
        Fixture::with("CREATE TABLE t (k INT); CREATE TABLE hub (k INT); CREATE STREAM s ON TABLE t").await;
    let second = first.another().await;
    let load = async |fixture: &Fixture| {
        for k in 0..6 {
            fixture.run(&format!("INSERT INTO t VALUES ({k}); {LOAD}")).await;
        }
    };
    tokio::join!(load(&first), load(&second));
    assert_eq!(first.rows("SELECT COUNT(*), COUNT(DISTINCT k) FROM hub").await, "6 | 6");
}

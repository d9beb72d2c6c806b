//! What a kill in the middle of a statement leaves, and telling that from a statement that is still running.

use std::sync::Arc;
use std::time::Duration;

use datafusion_pipes::{Error, ErrorKind, Pipes};
use datafusion_pipes_table::{Alteration, UpkeepSettings, Warehouse};
use object_store::memory::InMemory;

use crate::fixture::Fixture;
use crate::mortal::{Engine, LOCATION};
use crate::views::{OneStore, load};

const VIEW: &str = "CREATE OR REPLACE MATERIALIZED VIEW f REFRESH USING INSERT ONLY AS SELECT id FROM t";
const STREAM: &str = "CREATE OR REPLACE STREAM f ON TABLE t SHOW_INITIAL_ROWS = TRUE";

/// Runs `statement` with a kill after each of its writes in turn, and then `VACUUM`.
/// `followers` is how many `t` has before and after it.
async fn check_every_kill(setup: &str, statement: &str, followers: usize) {
    for writes in 0.. {
        let memory = Arc::new(InMemory::new());
        let mut engine = Engine::start(&memory).await;
        engine.sql(&format!("CREATE TABLE t (id INT); INSERT INTO t VALUES (1); {setup}")).await;
        let died = engine.crash_during(writes, async |pipes: &Pipes| pipes.sql(statement).await).await;
        tokio::time::sleep(Duration::from_millis(2)).await;
        engine.sql("VACUUM t RETAIN 0 SECONDS").await;

        let warehouse = Warehouse::open(LOCATION, Arc::new(OneStore(memory))).await.unwrap();
        let context = format!("{statement}, after {writes} writes");
        assert_eq!(load(&warehouse, "t").await.followers().count(), followers, "{context}");
        assert_eq!(warehouse.internal_tables("public").await.unwrap().len(), followers, "{context}");
        assert_eq!(engine.sql("SELECT id FROM f").await, ["1"], "{context}");
        if !died {
            break;
        }
    }
}

#[tokio::test]
async fn a_killed_view_stream_or_draft_leaves_nothing() {
    check_every_kill(VIEW, "ALTER MATERIALIZED VIEW f REFRESH", 1).await;
    check_every_kill(STREAM, STREAM, 1).await;
    let create = "CREATE OR REPLACE TABLE f FILE_RETENTION = '0 seconds' UPKEEP = FALSE AS SELECT id FROM t";
    check_every_kill(create, create, 0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_follower_that_is_made_beside_a_vacuum_is_whole_or_refused() {
    for create in [VIEW, STREAM] {
        let fixture = Fixture::with("CREATE TABLE t (id INT); INSERT INTO t VALUES (1)").await;
        let cleaner = fixture.another().await;
        for delay in 0..8 {
            let vacuum = async {
                tokio::time::sleep(Duration::from_millis(delay * 4)).await;
                cleaner.vacuum("t").await;
            };
            match tokio::join!(fixture.pipes.sql(create), vacuum).0.map_err(Error::from) {
                Ok(_) => assert_eq!(fixture.stored_table("t").await.followers().count(), 1),
                Err(error) => {
                    assert_ne!(error.kind(), ErrorKind::InvalidInput, "{error}");
                    fixture.run(create).await;
                }
            }
            assert_eq!(fixture.rows("SELECT id FROM f").await, "1");
        }
    }
}

/// As when a process is given the right database in PostgreSQL, and the wrong warehouse.
#[cfg(unix)]
#[tokio::test]
async fn what_belongs_to_another_warehouse_in_the_same_catalog_is_no_leftover() {
    let owner = Fixture::with(&format!("CREATE TABLE t (id INT); INSERT INTO t VALUES (1); {STREAM}")).await;
    let mut stranger = Fixture::new().await;
    let catalog = |fixture: &Fixture| fixture.warehouse().join("catalog.db");
    std::fs::remove_file(catalog(&stranger)).unwrap();
    std::os::unix::fs::symlink(catalog(&owner), catalog(&stranger)).unwrap();
    stranger.restart().await;
    // The stream is old enough to be taken for a leftover.
    let id = owner.stored_table("t").await.followers().next().unwrap().0;
    let set_properties = [(UpkeepSettings::FILE_RETENTION.to_owned(), "0".to_owned())].into();
    let offset = owner.stored_table(&format!("$stream-{id}")).await;
    offset.alter(Alteration { set_properties, ..Alteration::default() }).await.unwrap();

    stranger.run("CREATE TABLE other (id INT)").await;
    stranger.vacuum("other").await;
    let error = stranger.error("VACUUM t RETAIN 0 SECONDS").await;
    assert!(error.to_string().contains("clean it from there"), "{error}");
    assert_eq!(owner.stored_table("t").await.followers().count(), 1);
    assert_eq!(owner.rows("SELECT id FROM f").await, "1");
}

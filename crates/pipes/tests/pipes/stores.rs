//! An object store that falls silent, or cannot publish.

use std::sync::Arc;
use std::time::Duration;

use datafusion_pipes::datafusion::prelude::SessionContext;
use futures::TryStreamExt;
use object_store::memory::InMemory;
use object_store::throttle::{ThrottleConfig, ThrottledStore};
use object_store::{ObjectStore, ObjectStoreExt};

use crate::fixture::Fixture;
use crate::ingesting::records;
use crate::mortal::Engine;

#[tokio::test(flavor = "multi_thread")]
async fn the_request_timeout_ends_a_loads_listings_and_reads() {
    let (memory, silence) = (InMemory::new(), Duration::from_hours(1));
    memory.put(&"in/a.json".into(), records(1..=3).into()).await.unwrap();
    for config in [
        ThrottleConfig { wait_list_per_call: silence, ..ThrottleConfig::default() },
        ThrottleConfig { wait_get_per_call: silence, ..ThrottleConfig::default() },
    ] {
        let ctx = SessionContext::new();
        ctx.register_object_store(
            &"mem://slow".parse().unwrap(),
            Arc::new(ThrottledStore::new(memory.fork(), config)),
        );
        let fixture = Fixture::on(ctx, |builder| builder.request_timeout(Duration::from_secs(1))).await;
        fixture.run("CREATE TABLE t (id INT)").await;
        let error = fixture.pipes.load("t-STREAMING").file("mem://slow/in/").run().await.unwrap_err();
        assert!(error.to_string().contains("no reply within 1s"), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_publication_is_reported_and_made_up_for() {
    let memory = Arc::new(InMemory::new());
    memory.put(&"in/a.json".into(), records(1..=3).into()).await.unwrap();
    let engine = Engine::start(&memory).await;
    engine.sql("CREATE TABLE t (id INT) WITH (format = 'parquet', location = 'mem://bucket/out')").await;
    let is_in_status =
        async || engine.sql("SELECT SYSTEM$PIPE_STATUS('t-STREAMING')").await[0].contains("too large");
    let load = async || engine.pipes.load("t-STREAMING").file("mem://bucket/in/").run().await;

    for by_statement in [false, true] {
        engine.refuse_copies(true);
        let error = if by_statement {
            engine.pipes.sql("INSERT INTO t VALUES (4)").await.unwrap_err().to_string()
        } else {
            load().await.unwrap_err().to_string()
        };
        assert!(error.contains("are committed, but") && error.contains("too large to copy"), "{error}");
        assert!(is_in_status().await);
        engine.refuse_copies(false);
        load().await.unwrap();
        assert!(!is_in_status().await);
    }
    let stored: Vec<_> = memory.list(Some(&"out".into())).try_collect().await.unwrap();
    assert_eq!(stored.iter().map(|file| file.location.extension()).collect::<Vec<_>>(), [Some("parquet"); 2]);
    assert_eq!(engine.sql("SELECT id FROM t").await, ["1", "2", "3", "4"]);
}

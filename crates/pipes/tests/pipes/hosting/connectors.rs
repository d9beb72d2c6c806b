//! A source of the host's own in a pipeline.

use std::sync::Arc;
use std::time::Duration;

use datafusion_pipes::datafusion::prelude::SessionContext;
use datafusion_pipes::{Error, ErrorKind, Pipes, Positions, Result, Source, SourceContext, SourceError};
use futures::future::BoxFuture;
use tokio::sync::watch;

use crate::fixture::Fixture;
use crate::ingesting::{eventually, records};

/// A log of the ids up to a number. With `pushes` it waits for more, and otherwise it returns.
struct Log {
    length: watch::Receiver<u32>,
    pushes: bool,
}

fn position(offset: Option<String>) -> u32 {
    offset.map_or(0, |offset| offset.parse().unwrap())
}

impl Source for Log {
    fn run<'a>(&'a mut self, context: &'a mut SourceContext) -> BoxFuture<'a, Result<(), SourceError>> {
        Box::pin(async move {
            let mut input = context.open_input("log").await?;
            let mut read = position(input.committed_offset());
            loop {
                let length = *self.length.borrow_and_update();
                if length < read {
                    return Err(SourceError::Fatal(Error::new(
                        ErrorKind::InvalidInput,
                        "the log was cut short",
                    )));
                }
                for id in read + 1..=length {
                    context.append(&mut input, records(id..=id), id).await?;
                }
                read = length;
                if !self.pushes || context.is_draining() || self.length.changed().await.is_err() {
                    return Ok(());
                }
            }
        })
    }

    fn lag<'a>(&'a self, stored: &'a Positions) -> BoxFuture<'a, Result<Option<u64>>> {
        Box::pin(async {
            Ok(Some(self.length.borrow().saturating_sub(position(stored.committed_offset("log"))).into()))
        })
    }
}

async fn with_log(options: &str) -> (Fixture, Arc<watch::Sender<u32>>) {
    let length = Arc::new(watch::Sender::new(0));
    let log = Arc::clone(&length);
    let fixture = Fixture::on(SessionContext::new(), |builder| {
        builder.commit_interval(Duration::from_millis(20)).connector("log", move |options| {
            options.secret("password")?;
            Ok(Log { length: log.subscribe(), pushes: options.text("pushes").is_some() })
        })
    });
    let fixture = fixture.await;
    let script = format!(
        "CREATE SOURCE s (id INT) WITH (connector = 'log' {options}); CREATE SINK k WITH (connector = 'iceberg', table = 't');
         CREATE STREAMING PIPELINE p AS INSERT INTO k SELECT id FROM s"
    );
    fixture.run(&script).await;
    (fixture, length)
}

async fn lag(fixture: &Fixture) -> Option<u64> {
    fixture.pipes.pipeline_figures(Duration::from_mins(1)).await.unwrap()[0].lag
}

#[tokio::test(flavor = "multi_thread")]
async fn it_lands_exactly_once_in_two_processes_and_follows_start_and_stop() {
    for options in ["", ", pushes = 'yes'"] {
        let (fixture, length) = with_log(options).await;
        length.send_replace(5);
        assert_eq!(lag(&fixture).await, Some(5));
        assert_eq!(fixture.pipes.drain("p").await.unwrap().records, 5);

        let other = fixture.another().await;
        for process in [&fixture, &other] {
            process.pipes.run_pipelines().await.unwrap();
        }
        for end in [40, 41, 3000] {
            length.send_replace(end);
            eventually(async || lag(&fixture).await == Some(0)).await;
        }
        assert!(fixture.rows("DESCRIBE PIPELINE p").await.contains(r#"{"log":"3000"}"#));
        eventually(async || fixture.query("EXPLAIN ANALYZE PIPELINE p").await.is_ok()).await;
        other.pipes.shutdown().await.unwrap();

        fixture.run("STOP PIPELINE p").await;
        length.send_replace(3010);
        assert!(fixture.error("EXPLAIN ANALYZE PIPELINE p").await.to_string().contains("is not running"));
        fixture.assert_ids(&[1..=3000]).await;
        fixture.run("START PIPELINE p").await;
        eventually(async || lag(&fixture).await == Some(0)).await;
        fixture.assert_ids(&[1..=3010]).await;

        length.send_replace(1);
        eventually(async || fixture.rows("DESCRIBE PIPELINE p").await.contains("the log was cut short"))
            .await;
        fixture.pipes.shutdown().await.unwrap();
    }
}

#[tokio::test]
async fn its_options_and_its_name_are_checked() {
    let (fixture, _) = with_log("").await;
    for (options, cause) in [
        ("connector = 'log', colour = 'red'", "has no option colour"),
        ("connector = 'log', password = 'hunter2'", "secrets are never stored"),
        ("connector = 'lag'", "or 'log', not 'lag'"),
    ] {
        let refusal = fixture.error(&format!("CREATE SOURCE other WITH ({options})")).await.to_string();
        assert!(refusal.contains(cause) && !refusal.contains("hunter2"), "{refusal}");
    }
    let taken =
        Pipes::in_memory().connector("Files", |_| Ok(Log { length: watch::channel(0).1, pushes: false }));
    assert!(
        taken.install(&SessionContext::new()).await.unwrap_err().to_string().contains("already a connector")
    );
}

//! A connector of the application's own stays exactly once through a crash.
//!
//! The program runs itself as a child that dies halfway through the log, and then finishes the job.

use std::process::{self, Command};
use std::time::Duration;

use datafusion_pipes::datafusion::prelude::SessionContext;
use datafusion_pipes::{Pipes, Positions, Source, SourceContext, SourceError, render};
use futures::future::BoxFuture;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const ENTRIES: u64 = 1000;

/// Stands for a queue or a log that can be read from any offset.
struct Log {
    name: String,
    crashes: bool,
}

fn entries_before(offset: Option<String>) -> u64 {
    offset.and_then(|offset| offset.parse().ok()).unwrap_or(0)
}

impl Source for Log {
    fn run<'a>(
        &'a mut self,
        context: &'a mut SourceContext,
    ) -> BoxFuture<'a, std::result::Result<(), SourceError>> {
        Box::pin(async move {
            let mut input = context.open_input(&self.name).await?;
            for entry in entries_before(input.committed_offset())..ENTRIES {
                context.append(&mut input, format!(r#"{{"id": {entry}}}"#), entry + 1).await?;
                while self.crashes && entry == 400 && input.committed_offset().is_none() {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
                if self.crashes && entry == 600 {
                    process::exit(1);
                }
            }
            Ok(())
        })
    }

    fn lag<'a>(&'a self, stored: &'a Positions) -> BoxFuture<'a, datafusion_pipes::Result<Option<u64>>> {
        Box::pin(async { Ok(Some(ENTRIES - entries_before(stored.committed_offset(&self.name)))) })
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    if let Some(warehouse) = std::env::args().nth(1) {
        open(&warehouse, true).await?.drain("copy_log").await?;
        return Ok(());
    }
    let warehouse = tempfile::tempdir()?;
    assert!(!Command::new(std::env::current_exe()?).arg(warehouse.path()).status()?.success());

    let pipes = open(&warehouse.path().to_string_lossy(), false).await?;
    println!("after the crash, {} of {ENTRIES} entries were left", pipes.drain("copy_log").await?.records);
    let counts =
        pipes.sql("SELECT count(*) || ' rows, ' || count(DISTINCT id) || ' ids' FROM entries").await?;
    assert_eq!(render::to_text(counts.collect().await?[0].column(0))?.value(0), "1000 rows, 1000 ids");
    Ok(pipes.shutdown().await?)
}

async fn open(warehouse: &str, crashes: bool) -> Result<Pipes> {
    let pipes = Pipes::builder(warehouse)
        .connector("log", move |options| Ok(Log { name: options.required("name")?.to_owned(), crashes }))
        .install(&SessionContext::new())
        .await?;
    pipes
        .sql(
            "CREATE SOURCE IF NOT EXISTS audit (id INT) WITH (connector = 'log', name = 'audit');
             CREATE SINK IF NOT EXISTS landed WITH (connector = 'iceberg', table = 'entries');
             CREATE STREAMING PIPELINE IF NOT EXISTS copy_log AS INSERT INTO landed SELECT id FROM audit",
        )
        .await?;
    Ok(pipes)
}

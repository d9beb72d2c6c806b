//! Exports a table's changes after each commit, through a stream and with no staging table.

use datafusion_pipes::datafusion::arrow::util::pretty::print_batches;
use datafusion_pipes::datafusion::prelude::SessionContext;
use datafusion_pipes::{Pipes, Result};
use futures::TryStreamExt;

#[tokio::main]
async fn main() -> Result<()> {
    let pipes = Pipes::in_memory().install(&SessionContext::new()).await?;
    pipes.sql("CREATE TABLE stock (sku STRING, qty INT); CREATE STREAM outbox ON TABLE stock").await?;
    let mut commits = pipes.commits("stock").await?;

    for change in [
        "INSERT INTO stock VALUES ('bun', 12), ('espresso', 40)",
        "UPDATE stock SET qty = 11 WHERE sku = 'bun'",
    ] {
        pipes.sql(change).await?;
        if let Some(commit) = commits.try_next().await? {
            println!("snapshot {} has changed:", commit.snapshot_id);
            export(&pipes).await?;
        }
    }
    pipes.shutdown().await
}

/// If this fails or the process dies before the `ack`, the next call is given the same changes again.
async fn export(pipes: &Pipes) -> Result<()> {
    let mut changes = pipes.read_stream("outbox").await?;
    while let Some(batch) = changes.try_next().await? {
        print_batches(&[batch])?;
    }
    changes.ack().await
}

//! Measures how many calls of a one-line JavaScript function one core makes in a second.

use std::time::Instant;

use datafusion_pipes::Pipes;
use datafusion_pipes::datafusion::prelude::{SessionConfig, SessionContext};

const CALLS: u32 = 5_000_000;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let warehouse = tempfile::tempdir()?;
    let ctx = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    let pipes = Pipes::builder(warehouse.path().to_string_lossy()).install(&ctx).await?;
    pipes
        .sql(
            "CREATE FUNCTION shout(s STRING) RETURNS STRING LANGUAGE JAVASCRIPT AS 'return S.toUpperCase();'",
        )
        .await?;
    let words =
        pipes.sql(&format!("SELECT 'word-' || value AS word FROM range({CALLS})")).await?.cache().await?;
    ctx.register_table("words", words.into_view())?;

    let start = Instant::now();
    pipes.sql("SELECT MAX(shout(word)) FROM words").await?.collect().await?;
    println!("{:.2} million calls a second", f64::from(CALLS) / start.elapsed().as_secs_f64() / 1e6);
    Ok(pipes.shutdown().await?)
}

//! Flattens receipts, prices them from a menu, lands them in an Iceberg table and keeps running totals.

use datafusion_pipes::Pipes;
use datafusion_pipes::datafusion::prelude::SessionContext;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let warehouse = tempfile::tempdir()?;
    let ctx = SessionContext::new();
    let pipes = Pipes::builder(warehouse.path().to_string_lossy()).install(&ctx).await?;
    pipes.sql(include_str!("quickstart.sql")).await?;

    let mut channel = pipes.open_channel("receipts", "till-1").await?;
    channel.append(include_str!("receipts.ndjson"), "receipt-3").await?;
    channel.flush().await?;

    let sales = "SELECT shop, TO_CHAR(sold_at, 'YYYY-MM-DD HH24:MI TZH:TZM') AS local_time, item, total
                 FROM sales ORDER BY sold_at, item";
    pipes.sql(sales).await?.show().await?;
    pipes.sql("SELECT * FROM takings ORDER BY item").await?.show().await?;
    Ok(pipes.shutdown().await?)
}

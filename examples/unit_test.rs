//! Unit-tests the pipe of `quickstart.sql` in memory, with no folder to clean up.

use datafusion_pipes::datafusion::assert_batches_eq;
use datafusion_pipes::datafusion::prelude::SessionContext;
use datafusion_pipes::{Pipes, Result};

#[tokio::test]
async fn an_unknown_item_is_left_out_and_a_bad_quantity_is_rejected() -> Result<()> {
    let pipes = Pipes::in_memory().install(&SessionContext::new()).await?;
    pipes.sql(include_str!("quickstart.sql")).await?;

    let mut channel = pipes.open_channel("receipts", "test").await?;
    for lines in
        [r#"{"sku": "E1", "qty": 2}, {"sku": "nothing", "qty": 1}"#, r#"{"sku": "E1", "qty": "two"}"#]
    {
        channel
            .append(format!(r#"{{"shop": "osaka", "at": "2026-07-04 08:00:00", "lines": [{lines}]}}"#), 0)
            .await?;
    }
    channel.flush().await?;

    let landed = pipes.sql("SELECT item, total FROM sales").await?.collect().await?;
    let expected = [
        "+----------+-------+",
        "| item     | total |",
        "+----------+-------+",
        "| espresso | 4.80  |",
        "+----------+-------+",
    ];
    assert_batches_eq!(expected, &landed);
    assert_eq!(channel.status().records_rejected, 1);
    Ok(())
}

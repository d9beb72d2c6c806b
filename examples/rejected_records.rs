//! Loads a file that has bad records, looks at them, mends the pipe, and replays them.

use datafusion_pipes::Pipes;
use datafusion_pipes::datafusion::arrow::array::AsArray;
use datafusion_pipes::datafusion::prelude::SessionContext;

const PAYMENTS: &str = r#"{"id": 1, "amount": 12.5}
{"id": 2, "amount": "7,25"}
{"id": 3, "amo
{"id": 4, "amount": 3}
"#;

fn pipe_with(amount: &str) -> String {
    format!(
        "CREATE OR REPLACE PIPE payments_in AS COPY INTO payments (id, amount)
         FROM (SELECT $1:id::INT, {amount} FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING')))"
    )
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("payments.ndjson");
    std::fs::write(&file, PAYMENTS)?;

    let pipes = Pipes::builder(folder.path().join("warehouse").to_string_lossy())
        .install(&SessionContext::new())
        .await?;
    pipes.sql("CREATE TABLE payments (id INT, amount NUMBER(10,2))").await?;
    pipes.sql(&pipe_with("$1:amount::NUMBER(10,2)")).await?;

    let report = pipes.load("payments_in").file(file.to_string_lossy()).run().await?;
    for rejected in &report.first_rejected {
        println!("line {}: {}", rejected.line, rejected.reason);
    }

    pipes.sql(&pipe_with("REPLACE($1:amount::STRING, ',', '.')::NUMBER(10,2)")).await?;
    let failed_casts = r#"SELECT error_data:"$1"::STRING FROM ERROR_TABLE(payments) WHERE error_code = 2"#;
    let mut replay = pipes.open_channel("payments_in", "replay").await?;
    for batch in pipes.sql(failed_casts).await?.collect().await? {
        let records: Vec<&str> = batch.column(0).as_string_view().iter().flatten().collect();
        replay.append(records.join("\n"), "decimal commas").await?;
    }
    replay.flush().await?;

    pipes.sql("SELECT * FROM payments ORDER BY id").await?.show().await?;
    Ok(pipes.shutdown().await?)
}

//! An application that has its own table and function, and resumes its own log after a restart.

use std::sync::Arc;

use datafusion_pipes::Pipes;
use datafusion_pipes::datafusion::arrow::array::{AsArray, Float64Array, RecordBatch, StringArray};
use datafusion_pipes::datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion_pipes::datafusion::common::{Constraint, Constraints};
use datafusion_pipes::datafusion::datasource::MemTable;
use datafusion_pipes::datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion_pipes::datafusion::prelude::SessionContext;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const LOG: [&str; 3] = [
    r#"{"probe": 1, "fahrenheit": 41}"#,
    r#"{"probe": 2, "fahrenheit": -4}"#,
    r#"{"probe": 1, "fahrenheit": 50}"#,
];

#[tokio::main]
async fn main() -> Result<()> {
    let warehouse = tempfile::tempdir()?;
    let warehouse = warehouse.path().to_string_lossy();

    run(&warehouse, &LOG[..2]).await?;
    // The second run is given the whole log, and lands only the entry that is new.
    let ctx = run(&warehouse, &LOG).await?;

    ctx.sql("SELECT * FROM lake.public.temperatures ORDER BY celsius").await?.show().await?;
    Ok(())
}

async fn run(warehouse: &str, log: &[&str]) -> Result<SessionContext> {
    let ctx = application()?;
    let pipes = Pipes::builder(warehouse).install(&ctx).await?;
    pipes
        .sql(
            "CREATE TABLE IF NOT EXISTS temperatures (room STRING, celsius FLOAT);
             CREATE PIPE IF NOT EXISTS probes_in AS COPY INTO temperatures (room, celsius) FROM (
               SELECT p.room, to_celsius(s.$1:fahrenheit::FLOAT)
               FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING')) s
               LEFT OUTER JOIN probes p ON s.$1:probe::STRING = p.id)",
        )
        .await?;

    let mut channel = pipes.open_channel("probes_in", "log").await?;
    let landed: usize = channel.committed_offset().map_or(Ok(0), |offset| offset.parse())?;
    for (position, entry) in log.iter().enumerate().skip(landed) {
        channel.append(entry, position + 1).await?;
    }
    channel.flush().await?;
    pipes.shutdown().await?;
    Ok(ctx)
}

/// The session as it is before pipes are installed.
fn application() -> Result<SessionContext> {
    let ctx = SessionContext::new();

    let probes = RecordBatch::try_from_iter([
        ("id", Arc::new(StringArray::from(vec!["1", "2"])) as _),
        ("room", Arc::new(StringArray::from(vec!["cellar", "freezer"])) as _),
    ])?;
    let key = Constraints::new_unverified(vec![Constraint::PrimaryKey(vec![0])]);
    ctx.register_table(
        "probes",
        Arc::new(MemTable::try_new(probes.schema(), vec![vec![probes]])?.with_constraints(key)),
    )?;

    let to_celsius = Arc::new(|arguments: &[ColumnarValue]| {
        let fahrenheit = &ColumnarValue::values_to_arrays(arguments)?[0];
        let celsius: Float64Array =
            fahrenheit.as_primitive::<Float64Type>().unary(|degrees| (degrees - 32.0) / 1.8);
        Ok(ColumnarValue::Array(Arc::new(celsius)))
    });
    ctx.register_udf(create_udf(
        "to_celsius",
        vec![DataType::Float64],
        DataType::Float64,
        Volatility::Immutable,
        to_celsius,
    ));
    Ok(ctx)
}

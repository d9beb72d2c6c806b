//! Measures what a materialized view costs: how much it slows the `readings` workload, and how a small commit
//! depends on its number of groups. Each time includes the shutdown, so no work is left in the background.
//!
//! An optional argument scales the sizes: `views 0.1`.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use datafusion_pipes::Pipes;
use datafusion_pipes::datafusion::prelude::SessionContext;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const RECORDS: f64 = 1e6;
const MANY_GROUPS: f64 = 1e6;
const FEW_GROUPS: u32 = 1_000;
const TAGS: u32 = 1_000;
const LOADS: usize = 5;
const SMALL_COMMITS: u32 = 64;
const ROWS_PER_COMMIT: u32 = 100;

const WORKLOAD: &str = include_str!("../../workloads/readings.sql");
const READINGS_VIEW: &str = "CREATE MATERIALIZED VIEW readings_per_tag REFRESH USING INSERT ONLY AS \
                             SELECT tag_name, SUM(v) AS total, COUNT(*) AS n FROM readings GROUP BY tag_name";

#[tokio::main]
async fn main() -> Result<()> {
    let scale: f64 = std::env::args().nth(1).map_or(Ok(1.0), |scale| scale.parse())?;
    let data = tempfile::tempdir()?;
    generate(data.path(), (RECORDS * scale) as u32).await?;

    // In turns, so that a change in the machine's speed falls on both.
    let (mut plain, mut with_view) = (Vec::new(), Vec::new());
    for _ in 0..LOADS {
        plain.push(load(data.path(), None).await?);
        with_view.push(load(data.path(), Some(READINGS_VIEW)).await?);
    }
    let (plain, with_view) = (median(plain), median(with_view));
    let slowdown = (with_view.div_duration_f64(plain) - 1.0) * 100.0;
    println!("readings: {plain:.2?} without the view, {with_view:.2?} with it: {slowdown:+.0}%");

    let groups = ((MANY_GROUPS * scale) as u32).max(1);
    let (few, many) = (small_commit(FEW_GROUPS).await?, small_commit(groups).await?);
    println!(
        "small commit: {few:.1?} with {FEW_GROUPS} groups, {many:.1?} with {groups}: {:.2} times as long",
        many.div_duration_f64(few)
    );
    Ok(())
}

async fn open(warehouse: &Path) -> Result<Pipes> {
    Ok(Pipes::builder(warehouse.to_string_lossy()).install(&SessionContext::new()).await?)
}

fn quoted(path: &Path) -> String {
    path.to_string_lossy().replace('\\', "\\\\").replace('\'', "''")
}

/// Writes the workload's input: messages of up to 16 readings, a twentieth of them with an unknown tag.
async fn generate(data: &Path, records: u32) -> Result<()> {
    let pipes = open(&data.join("scratch")).await?;
    let tags = format!(
        "COPY (SELECT 'T' || value AS tag_id, 'spindle_sensor_' || value AS tag_name, 'degC' AS unit \
         FROM range({TAGS})) TO '{}/tags.parquet'",
        quoted(data)
    );
    pipes.sql(&tags).await?;
    pipes.shutdown().await?;

    let mut rng = fastrand::Rng::with_seed(0);
    let mut out = BufWriter::new(File::create(data.join("readings.ndjson"))?);
    for record in 0..records {
        let (device, site) = (rng.u32(..5000), ["ber", "sfo", "sin"][rng.usize(..3)]);
        let second = record / 20;
        let time = format!("{:02}:{:02}:{:02}", second / 3600 % 24, second / 60 % 60, second % 60);
        let firmware = format!("4.{}.{}", rng.u8(..9), rng.u8(..30));
        let readings: Vec<_> = (0..rng.u8(..17))
            .map(|_| {
                let (tag, value) = (rng.u32(..TAGS + TAGS / 20), rng.f64() * 100.0 - 5.0);
                format!(r#"{{"tag":"T{tag}","v":{value:.2},"q":{}}}"#, rng.u8(..4))
            })
            .collect();
        writeln!(
            out,
            r#"{{"device_id":"press-{device:04}","site":"{site}","ts":"2026-10-09 {time}","firmware":"{firmware}","readings":[{}]}}"#,
            readings.join(",")
        )?;
    }
    Ok(out.flush()?)
}

async fn load(data: &Path, view: Option<&str>) -> Result<Duration> {
    let warehouse = tempfile::tempdir()?;
    let pipes = open(warehouse.path()).await?;
    pipes.sql(&WORKLOAD.replace("{data}", &quoted(data))).await?;
    if let Some(view) = view {
        pipes.sql(view).await?;
    }
    let start = Instant::now();
    pipes.load("readings_pipe").file(data.join("readings.ndjson").to_string_lossy()).run().await?;
    pipes.shutdown().await?;
    Ok(start.elapsed())
}

/// The mean, so that the occasional merge of files counts. Each commit has an engine, and so a pass, of its own.
async fn small_commit(groups: u32) -> Result<Duration> {
    let warehouse = tempfile::tempdir()?;
    let pipes = open(warehouse.path()).await?;
    let script = format!(
        "CREATE TABLE t (k INT, n INT);
         INSERT INTO t SELECT value, 1 FROM range({groups});
         CREATE MATERIALIZED VIEW v REFRESH USING INSERT ONLY AS SELECT k, SUM(n) AS total FROM t GROUP BY k"
    );
    pipes.sql(&script).await?;
    pipes.shutdown().await?;

    let mut rng = fastrand::Rng::with_seed(0);
    let mut total = Duration::ZERO;
    for commit in 0..SMALL_COMMITS {
        let records: Vec<_> =
            (0..ROWS_PER_COMMIT).map(|_| format!(r#"{{"k":{},"n":1}}"#, rng.u32(..groups))).collect();
        let pipes = open(warehouse.path()).await?;
        let mut channel = pipes.open_channel("t-STREAMING", "bench").await?;
        let start = Instant::now();
        channel.append(records.join("\n"), commit).await?;
        channel.flush().await?;
        pipes.shutdown().await?;
        total += start.elapsed();
    }
    Ok(total / SMALL_COMMITS)
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

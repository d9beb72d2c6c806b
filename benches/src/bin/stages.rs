//! Measures each stage of a pipe on one core: `stages [NAME]...` runs those whose name holds one of the words.
//!
//! A stage's pipe does that work and then drops the row, so its cost is its time less that of the scan alone.

use std::fmt::Write;
use std::time::{Duration, Instant};

use datafusion_pipes::datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_pipes::{Channel, Pipes, Result};

const RECORDS_PER_APPEND: u32 = 5000;
const APPENDS: u32 = 100;
const RUNS: usize = 5;
const COMMITS: u32 = 100;

const TABLES: &str = "
    CREATE TABLE landed (n INT, x FLOAT, s STRING, at TIMESTAMP_NTZ);
    CREATE TABLE by_number (k INT PRIMARY KEY RELY, v STRING);
    CREATE TABLE by_text (k STRING PRIMARY KEY RELY, v STRING);
    INSERT INTO by_number SELECT value, 'v' || value % 50 FROM range(1000000);
    INSERT INTO by_text SELECT 'k' || value, 'v' || value % 50 FROM range(100000)";

/// A name, and what follows the source in its pipe.
const STAGES: [(&str, &str); 10] = [
    ("scan", "WHERE r.$1:n IS NULL"),
    ("cast to INT", "WHERE r.$1:n::INT IS NULL"),
    ("cast to FLOAT", "WHERE r.$1:x::FLOAT IS NULL"),
    ("cast to NUMBER", "WHERE r.$1:x::NUMBER(9,2) IS NULL"),
    ("cast to STRING", "WHERE r.$1:s::STRING IS NULL"),
    ("cast to TIMESTAMP", "WHERE r.$1:at::TIMESTAMP_NTZ IS NULL"),
    ("flatten four elements", ", LATERAL FLATTEN(input => r.$1:parts) f WHERE f.value:q IS NULL"),
    ("lookup of an INT", "LEFT OUTER JOIN by_number d ON r.$1:n::INT = d.k WHERE d.v IS NULL"),
    ("lookup of a STRING", "LEFT OUTER JOIN by_text d ON r.$1:s::STRING = d.k WHERE d.v IS NULL"),
    ("cast and write four columns", ""),
];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let is_chosen = |name: &str| words.is_empty() || words.iter().any(|word| name.contains(word));
    let warehouse = tempfile::tempdir()?;
    let ctx = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    let builder = Pipes::builder(warehouse.path().to_string_lossy()).commit_interval(Duration::from_mins(1));
    let pipes = builder.install(&ctx).await?;
    pipes.sql(TABLES).await?;

    let appends: Vec<String> = (0..APPENDS).map(records).collect();
    println!("records of {} bytes", appends[0].len() / RECORDS_PER_APPEND as usize);
    for (name, rest) in STAGES.into_iter().filter(|(name, _)| is_chosen(name)) {
        let mut channel = open(&pipes, rest).await?;
        let mut best = Duration::MAX;
        for _ in 0..RUNS {
            best = best.min(time(&mut channel, &appends).await?);
        }
        println!(
            "{name:<30}{:6.0} ns a record",
            best.as_secs_f64() * 1e9 / f64::from(APPENDS * RECORDS_PER_APPEND)
        );
    }
    if is_chosen("append") {
        let (mut channel, mut best) = (open(&pipes, "").await?, Duration::MAX);
        let singles: Vec<_> = appends.iter().flat_map(|lines| lines.lines()).map(str::to_owned).collect();
        for _ in 0..RUNS {
            best = best.min(time(&mut channel, &singles).await?);
        }
        let nanos = best.as_secs_f64() * 1e9 / singles.len() as f64;
        println!("{:<30}{nanos:6.0} ns a record (target: under 2000)", "the same, an append for each");
    }
    if is_chosen("commit") {
        let (mut channel, mut total) = (open(&pipes, "").await?, Duration::ZERO);
        for _ in 0..COMMITS {
            total += time(&mut channel, &["{}".to_owned()]).await?;
        }
        println!("{:<30}{:6.1} ms", "commit of one row", (total / COMMITS).as_secs_f64() * 1e3);
    }
    Ok(pipes.shutdown().await?)
}

fn records(append: u32) -> String {
    let mut rng = fastrand::Rng::with_seed(append.into());
    (0..RECORDS_PER_APPEND).fold(String::new(), |mut lines, _| {
        let (n, x, s) = (rng.u32(..1_000_000), f64::from(rng.i32(-999..99_999)) / 100.0, rng.u32(..100_000));
        let at = format!("2026-10-09 {:02}:{:02}:{:02}", rng.u8(..24), rng.u8(..60), rng.u8(..60));
        let parts = [(); 4].map(|()| format!(r#"{{"q":{}}}"#, rng.u8(..))).join(",");
        _ = writeln!(lines, r#"{{"n":{n},"x":{x},"s":"k{s}","at":"{at}","parts":[{parts}]}}"#);
        lines
    })
}

async fn open(pipes: &Pipes, rest: &str) -> Result<Channel> {
    let pipe = format!(
        "CREATE OR REPLACE PIPE p AS COPY INTO landed (n, x, s, at) FROM (
           SELECT r.$1:n::INT, r.$1:x::FLOAT, r.$1:s::STRING, r.$1:at::TIMESTAMP_NTZ
           FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING')) r {rest})"
    );
    pipes.sql(&pipe).await?;
    pipes.open_channel("p", "c").await
}

async fn time(channel: &mut Channel, appends: &[String]) -> Result<Duration> {
    let start = Instant::now();
    for records in appends {
        channel.append(records, 0).await?;
    }
    channel.flush().await?;
    Ok(start.elapsed())
}

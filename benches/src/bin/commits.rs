//! Measures how a table holds up under many small commits, made through a channel as fast as they go, with default
//! settings. The last hundred should be at most twice as slow as the first, and under 100 files should be live.
//!
//! An optional argument is the number of commits: `commits 1000`.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use datafusion_pipes::Pipes;
use datafusion_pipes::datafusion::prelude::SessionContext;
use iceberg::spec::{ManifestList, TableMetadata};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const COMMITS: usize = 10_000;
const ROWS_PER_COMMIT: usize = 5;
const SAMPLE: usize = 100;

#[tokio::main]
async fn main() -> Result<()> {
    let commits: usize = std::env::args().nth(1).map_or(Ok(COMMITS), |commits| commits.parse())?;
    if commits < SAMPLE {
        return Err(format!("it takes at least {SAMPLE} commits").into());
    }
    let warehouse = tempfile::tempdir()?;
    let pipes = Pipes::builder(warehouse.path().to_string_lossy()).install(&SessionContext::new()).await?;
    pipes.sql("CREATE TABLE t (id INT, note STRING)").await?;
    let mut channel = pipes.open_channel("t-STREAMING", "bench").await?;
    let mut times = Vec::new();
    for commit in 0..commits {
        let ids = commit * ROWS_PER_COMMIT..(commit + 1) * ROWS_PER_COMMIT;
        let records: Vec<_> = ids.map(|id| format!("{{\"id\": {id}, \"note\": \"row {id}\"}}\n")).collect();
        let began = Instant::now();
        channel.append(records.concat(), commit).await?;
        channel.flush().await?;
        times.push(began.elapsed());
    }
    let began = Instant::now();
    pipes.shutdown().await?;
    let shutdown = began.elapsed();
    let (rows, distinct) =
        (pipes.sql("SELECT id FROM t").await?, pipes.sql("SELECT DISTINCT id FROM t").await?);
    if [rows.count().await?, distinct.count().await?] != [commits * ROWS_PER_COMMIT; 2] {
        return Err("the table does not hold each row once".into());
    }

    let total = |times: &[Duration]| times.iter().sum::<Duration>();
    let (first, last) = (total(&times[..SAMPLE]), total(&times[commits - SAMPLE..]));
    let slowest = times.iter().max().copied().unwrap_or_default();
    println!("{commits} commits: {:.1?}, the slowest {slowest:.1?}, shutdown {shutdown:.1?}", total(&times));
    println!(
        "first hundred: {first:.1?}, last hundred: {last:.1?}, {:.2} times as long",
        last.div_duration_f64(first)
    );
    describe_table(&files_in(&warehouse.path().join("tables"))?)
}

fn describe_table(files: &[PathBuf]) -> Result<()> {
    let number = |file: &PathBuf| {
        let name = file.file_name()?.to_str()?.strip_suffix(".metadata.json")?;
        name.split('-').next()?.parse::<u64>().ok()
    };
    let json = fs::read(files.iter().max_by_key(|file| number(file)).ok_or("the table has no files")?)?;
    let metadata: TableMetadata = serde_json::from_slice(&json)?;
    let snapshot = metadata.current_snapshot().ok_or("the table has no snapshot")?;
    let list = fs::read(snapshot.manifest_list().trim_start_matches("file://"))?;
    let list = ManifestList::parse_with_version(&list, metadata.format_version())?;
    let live: u32 = list
        .entries()
        .iter()
        .flat_map(|file| [file.added_files_count, file.existing_files_count])
        .flatten()
        .sum();
    println!(
        "live files: {live}, manifests: {}, snapshots: {}, metadata: {} KB",
        list.entries().len(),
        metadata.snapshots().len(),
        json.len() / 1000
    );
    let bytes = files.iter().map(|file| Ok(file.metadata()?.len())).sum::<Result<u64>>()?;
    println!("on disk, with what waits for readers: {} files, {} MB", files.len(), bytes / 1_000_000);
    Ok(())
}

fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        files.extend(if path.is_dir() { files_in(&path)? } else { vec![path] });
    }
    Ok(files)
}

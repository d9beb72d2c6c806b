//! Measures how a table holds up under many small commits, made through a channel as fast as they go, with default
//! settings. Once the history is full, commits should stay as quick, and under 100 files should be live.
//!
//! Optional arguments are the number of commits, and `stream` for one that is read only at the end: `commits 1000 stream`.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use datafusion_pipes::Pipes;
use datafusion_pipes::datafusion::prelude::SessionContext;
use iceberg::spec::{ManifestList, TableMetadata};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const COMMITS: usize = 10_000;
const ROWS_PER_COMMIT: usize = 5;
const TENTHS: usize = 10;

#[tokio::main]
async fn main() -> Result<()> {
    let commits: usize = std::env::args().nth(1).map_or(Ok(COMMITS), |commits| commits.parse())?;
    if commits < TENTHS {
        return Err(format!("it takes at least {TENTHS} commits").into());
    }
    let warehouse = tempfile::tempdir()?;
    let pipes = Pipes::builder(warehouse.path().to_string_lossy()).install(&SessionContext::new()).await?;
    pipes.sql("CREATE TABLE t (id INT, note STRING)").await?;
    let has_stream = std::env::args().nth(2).is_some_and(|argument| argument == "stream");
    if has_stream {
        pipes.sql("CREATE STREAM s ON TABLE t").await?;
    }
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
    for name in ["t"].into_iter().chain(has_stream.then_some("s")) {
        let began = Instant::now();
        for ids in ["id", "DISTINCT id"] {
            if pipes.sql(&format!("SELECT {ids} FROM {name}")).await?.count().await?
                != commits * ROWS_PER_COMMIT
            {
                return Err(format!("{name} does not hold each row once").into());
            }
        }
        println!("reading {name} twice: {:.1?}", began.elapsed());
    }

    let total = |times: &[Duration]| times.iter().sum::<Duration>();
    let means: Vec<_> = times.chunks(commits / TENTHS).map(|part| total(part) / part.len() as u32).collect();
    let slowest = times.iter().max().copied().unwrap_or_default();
    println!("{commits} commits: {:.1?}, the slowest {slowest:.1?}, shutdown {shutdown:.1?}", total(&times));
    println!("the mean of each tenth: {means:.1?}");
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

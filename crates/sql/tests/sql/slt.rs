//! Runs the sqllogictest files of `testdata/expressions`, each in a session of its own.
//!
//! `SLT=text` runs only the files whose name holds `text`. Besides queries and DataFusion's statements,
//! a file may use `CREATE FUNCTION`, `ALTER SESSION SET TIMEZONE = '...'` and `SET pipes.strict = ...`.
//!
//! Values are separated by blanks. Empty text shows as `(empty)`, a tab as `⇥`, a line break as `↵`, and
//! a blank at either end of a value or next to another blank as `␣`.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use datafusion::common::{DataFusionError, Result};
use futures::{StreamExt, stream};
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Record, Runner};

use crate::session::Session;

#[tokio::test(flavor = "multi_thread")]
async fn expressions() {
    let filter = std::env::var("SLT").unwrap_or_default();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../testdata/expressions");
    let mut files: Vec<_> = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| {
        let name = file.file_name().unwrap().to_string_lossy();
        name.contains(&filter) && (cfg!(feature = "javascript") || !name.contains("javascript"))
    });
    files.sort();
    assert!(!files.is_empty(), "no file's name holds {filter}");
    let runs = stream::iter(files).map(|file| async { tokio::spawn(run_file(file)).await.unwrap() });
    let failures = runs.buffered(4).concat().await;
    assert!(failures.is_empty(), "{} records failed:\n\n{}", failures.len(), failures.join("\n"));
}

/// The failures of one file. It goes on after each, so that one run shows them all.
async fn run_file(file: PathBuf) -> Vec<String> {
    let mut runner = Runner::new(|| async { Ok(Session::new()) });
    let records: Vec<Record<DefaultColumnType>> = sqllogictest::parse_file(file).unwrap();
    let mut failures = Vec::new();
    for record in records {
        failures.extend(runner.run_async(record).await.err().map(|failure| failure.to_string()));
    }
    failures
}

#[async_trait]
impl AsyncDB for Session {
    type Error = DataFusionError;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>> {
        let mut rows = Session::run(self, sql).await?;
        for value in rows.iter_mut().flatten() {
            *value = visible(value);
        }
        Ok(DBOutput::Rows { types: vec![DefaultColumnType::Any; rows.first().map_or(0, Vec::len)], rows })
    }

    async fn shutdown(&mut self) {}
}

/// The comparison ignores whitespace, so whitespace that matters is replaced by a mark.
fn visible(value: &str) -> String {
    if value.is_empty() {
        return "(empty)".to_owned();
    }
    let padded: Vec<char> = format!(" {value} ").chars().collect();
    let mark = |window: &[char]| match *window {
        [' ', ' ', _] | [_, ' ', ' '] => '␣',
        [_, '\t', _] => '⇥',
        [_, '\n', _] => '↵',
        _ => window[1],
    };
    padded.windows(3).map(mark).collect()
}

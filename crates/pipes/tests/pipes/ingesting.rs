//! What the tests of channels and loads share.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use datafusion_pipes::datafusion::prelude::SessionContext;
use datafusion_pipes::{Channel, ChannelStatus, LoadReport};
use serde_json::Value;

use crate::fixture::Fixture;

pub(crate) const SOURCE: &str = "TABLE(DATA_SOURCE(TYPE => 'STREAMING'))";

/// A commit interval that never passes, so that only a flush or a shutdown commits.
pub(crate) const NEVER: Duration = Duration::MAX;

/// One record `{"id": n}` a line.
pub(crate) fn records(ids: RangeInclusive<u32>) -> String {
    ids.map(|id| format!("{{\"id\": {id}}}")).collect::<Vec<_>>().join("\n") + "\n"
}

pub(crate) fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

impl Fixture {
    pub(crate) async fn committing_every(interval: Duration, script: &str) -> Self {
        let fixture = Self::on(SessionContext::new(), |builder| builder.commit_interval(interval)).await;
        fixture.run(script).await;
        fixture
    }

    /// The table `t (id)` of the given kind, and the pipe `p` into it.
    pub(crate) async fn of_ids(kind: &str, interval: Duration) -> Self {
        let script = format!(
            "CREATE TABLE t (id INT) {kind}; CREATE PIPE p AS COPY INTO t (id) FROM (SELECT $1:id::INT FROM {SOURCE})"
        );
        Self::committing_every(interval, &script).await
    }

    pub(crate) async fn open(&self, channel: &str) -> Channel {
        self.pipes.open_channel("p", channel).await.unwrap()
    }

    /// Lands `records` through `pipe`, on a channel called `test`.
    pub(crate) async fn land(
        &self,
        pipe: &str,
        records: impl AsRef<[u8]>,
    ) -> datafusion_pipes::Result<ChannelStatus> {
        let mut channel = self.pipes.open_channel(pipe, "test").await?;
        channel.append(records, "token").await?;
        channel.flush().await?;
        Ok(channel.status())
    }

    /// Writes a file, and loads it through `pipe` with `options`.
    pub(crate) async fn load_file(
        &self,
        pipe: &str,
        (name, bytes): (&str, impl AsRef<[u8]>),
        options: &[(&str, &str)],
    ) -> datafusion_pipes::Result<LoadReport> {
        self.write(name, bytes);
        let load = self.pipes.load(pipe).file(self.dir().join(name).to_str().unwrap());
        options.iter().fold(load, |load, (name, value)| load.option(name, *value)).run().await
    }

    /// Checks that `t` holds each id of `ranges` once, and nothing else.
    pub(crate) async fn assert_ids(&self, ranges: &[RangeInclusive<u32>]) {
        let expected: Vec<String> = ranges.iter().cloned().flatten().map(|id| id.to_string()).collect();
        assert_eq!(self.rows("SELECT id FROM t ORDER BY id").await, expected.join("\n"));
    }

    pub(crate) async fn status(&self, pipe: &str) -> Value {
        serde_json::from_str(&self.rows(&format!("SELECT SYSTEM$PIPE_STATUS('{pipe}')")).await).unwrap()
    }

    /// The summaries of the snapshots of the table that has a column `id`, oldest first.
    pub(crate) fn snapshots(&self) -> Vec<Value> {
        let read = |file: &PathBuf| serde_json::from_slice::<Value>(&std::fs::read(file).unwrap()).unwrap();
        let mut files = files_ending(&self.warehouse(), ".metadata.json");
        // Of two with the same last snapshot, the later one counts.
        files.sort();
        let versions = files.iter().map(read);
        let versions = versions.filter(|metadata| metadata["schemas"][0]["fields"][0]["name"] == "id");
        let latest = versions.max_by_key(|metadata| metadata["last-sequence-number"].as_u64()).unwrap();
        let mut snapshots = latest["snapshots"].as_array().cloned().unwrap_or_default();
        snapshots.sort_by_key(|snapshot| snapshot["sequence-number"].as_u64());
        snapshots.into_iter().map(|snapshot| snapshot["summary"].clone()).collect()
    }
}

pub(crate) fn files_ending(folder: &Path, ending: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = entries.flat_map(|path| if path.is_dir() { files_ending(&path, ending) } else { vec![path] });
    files.filter(|file| file.to_string_lossy().ends_with(ending)).collect()
}

/// Waits for something that happens by itself. The limit only keeps a failing test from hanging.
pub(crate) async fn eventually(mut has_happened: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !has_happened().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_mins(2), waiting).await.unwrap();
}

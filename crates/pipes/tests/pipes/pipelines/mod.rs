//! Streaming pipelines, and what their tests share: a pipeline `p` from a source `s` into a table `t (id)`.

mod files;
#[cfg(feature = "kafka")]
mod kafka;
mod rotation;
mod running;
mod streams;

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::time::Duration;

use datafusion_pipes::DrainReport;

use crate::fixture::Fixture;
use crate::ingesting::eventually;

const OFTEN: Duration = Duration::from_millis(20);

/// The sink `k` and the pipeline `p`.
fn pipeline(options: &str) -> String {
    format!(
        "CREATE SINK k WITH (connector = 'iceberg', table = 't');
         CREATE STREAMING PIPELINE p WITH ({options}) AS INSERT INTO k SELECT id FROM s"
    )
}

impl Fixture {
    /// With the source `s` on the folder `in`, and nothing running yet.
    async fn watching(script: &str) -> Self {
        let source =
            "CREATE SOURCE s (id INT) WITH (connector = 'files', path = '{dir}/in', poll_interval = '10 ms')";
        let fixture = Self::committing_every(OFTEN, &format!("{source}; {script}")).await;
        fs::create_dir(fixture.dir().join("in")).unwrap();
        fixture
    }

    /// Adds to a file in the temporary folder.
    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = self.dir().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::File::options().create(true).append(true).open(path).unwrap().write_all(bytes.as_ref()).unwrap();
    }

    async fn drain(&self) -> DrainReport {
        self.pipes.drain("p").await.unwrap()
    }

    async fn drain_error(&self) -> String {
        self.pipes.drain("p").await.unwrap_err().to_string()
    }

    /// Some columns of `DESCRIBE PIPELINE p`.
    async fn described(&self, columns: &str) -> String {
        let frame = self.pipes.sql("DESCRIBE PIPELINE p").await.unwrap();
        let names: Vec<String> = frame.schema().fields().iter().map(|field| field.name().clone()).collect();
        let row = crate::fixture::text(frame).await;
        let cells: HashMap<&str, &str> = names.iter().map(String::as_str).zip(row.split(" | ")).collect();
        columns.split(", ").map(|column| cells[column]).collect::<Vec<_>>().join(" | ")
    }

    async fn await_described(&self, columns: &str, expected: &str) {
        eventually(async || self.described(columns).await == expected).await;
    }

    async fn await_rows(&self, rows: u32) {
        eventually(async || self.rows("SELECT count(*) FROM t").await.parse::<u32>().unwrap() >= rows).await;
    }
}

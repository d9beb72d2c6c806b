//! The `readings` workload of the benchmarks at a small scale, and warehouses to land it in.

use std::fs;
use std::io::Write;
use std::sync::LazyLock;

use datafusion_pipes::datafusion::prelude::SessionContext;
use datafusion_pipes::{LoadReport, Pipes, render};
use fastrand::Rng;
use flate2::Compression;
use flate2::write::GzEncoder;
use tempfile::TempDir;
use tokio::runtime::Runtime;

const WORKLOAD: &str = include_str!("../../../../benches/workloads/readings.sql");
const TAGS: &str = "
    COPY (SELECT 'T' || value::STRING AS tag_id, 'tag ' || value::STRING AS tag_name, 'bar' AS unit FROM range(1000))
    TO '{data}/tags.parquet' STORED AS PARQUET";

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// A folder of input, with one warehouse for the cluster and one for `dfpipe load`.
pub(crate) struct Readings {
    pub(crate) input: String,
    pub(crate) shared: Warehouse,
    pub(crate) alone: Warehouse,
    _folder: TempDir,
}

pub(crate) struct Warehouse {
    pub(crate) location: String,
    pipes: Pipes,
}

impl Readings {
    /// Without input.
    pub(crate) fn empty() -> Self {
        let folder = TempDir::new().unwrap();
        let data = folder.path().to_str().unwrap();
        let [shared, alone] = ["shared", "alone"].map(|name| Warehouse::new(format!("{data}/{name}")));
        alone.rows(&TAGS.replace("{data}", data));
        for warehouse in [&shared, &alone] {
            warehouse.rows(&WORKLOAD.replace("{data}", data));
        }
        let input = format!("{data}/input");
        fs::create_dir(&input).unwrap();
        Self { input, shared, alone, _folder: folder }
    }

    /// With a file of about eight sections, a compressed one, and some that share a task.
    pub(crate) fn new() -> Self {
        let (readings, mut rng) = (Self::empty(), Rng::with_seed(11));
        readings.write("large.ndjson", records(&mut rng, 24_000));
        readings.write("packed.ndjson.gz", gzip(&records(&mut rng, 2_000)));
        for number in 0..5 {
            readings.write(&format!("small-{number}.ndjson"), records(&mut rng, 300));
        }
        readings
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(format!("{}/{name}", self.input), content).unwrap();
    }

    /// Asserts that the cluster has landed what `dfpipe load` does, and left it nothing to do.
    pub(crate) fn assert_loaded_once(&self) {
        let expected = self.alone.load("readings_pipe", &self.input);
        let [mut landed, mut alone] = [&self.shared, &self.alone].map(|it| it.rows("SELECT * FROM readings"));
        assert!(expected.rows_inserted > 0);
        assert_eq!(landed.len() as u64, expected.rows_inserted);
        landed.sort_unstable();
        alone.sort_unstable();
        assert!(landed == alone);
        assert_eq!(self.shared.load("readings_pipe", &self.input).records, 0);
    }
}

impl Warehouse {
    fn new(location: String) -> Self {
        let pipes = RUNTIME.block_on(Pipes::builder(&location).install(&SessionContext::new())).unwrap();
        Self { location, pipes }
    }

    /// What `dfpipe load` runs.
    pub(crate) fn load(&self, pipe: &str, files: &str) -> LoadReport {
        RUNTIME.block_on(self.pipes.load(pipe).file(files).run()).unwrap()
    }

    /// A line for each row.
    pub(crate) fn rows(&self, sql: &str) -> Vec<String> {
        let batches = RUNTIME.block_on(async { self.pipes.sql(sql).await?.collect().await });
        let mut rows = Vec::new();
        for batch in batches.unwrap_or_else(|error| panic!("{sql}\nfailed: {error}")) {
            let columns: Vec<_> =
                batch.columns().iter().map(|column| render::to_json(column).unwrap()).collect();
            let line = |row| columns.iter().map(|column| column.value(row)).collect::<Vec<_>>().join(" ");
            rows.extend((0..batch.num_rows()).map(line));
        }
        rows
    }
}

pub(crate) fn records(rng: &mut Rng, count: usize) -> String {
    let mut record = |number: usize| {
        let (device, site) = (rng.u16(..5000), rng.choice(["ber", "sfo", "sin"]).unwrap());
        let time = format!("2026-10-09 {:02}:{:02}:{:02}", number / 3600 % 24, number / 60 % 60, number % 60);
        let readings: Vec<_> = (0..rng.u8(..17))
            .map(|_| {
                format!(
                    r#"{{"tag":"T{}","v":{:.2},"q":{}}}"#,
                    rng.u16(..1050),
                    rng.f64() * 100.0 - 5.0,
                    rng.u8(..4)
                )
            })
            .collect();
        let readings = readings.join(",");
        format!(
            r#"{{"device_id":"press-{device:04}","site":"{site}","ts":"{time}","firmware":"4.1.0","readings":[{readings}]}}"#
        ) + "\n"
    };
    (0..count).map(&mut record).collect()
}

pub(crate) fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

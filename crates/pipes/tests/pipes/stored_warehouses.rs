//! Warehouses that releases wrote, in `testdata/warehouses`: each must open whole, and go on ingesting.
//!
//! Locations in a warehouse are absolute, so these lie in an object store, which is a folder wherever the test runs.
//! `KEEP_WAREHOUSE=$PWD/testdata/warehouses/VERSION.tar.gz` keeps the one that this code writes. Never replace one.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use datafusion_pipes::Pipes;
use datafusion_pipes::datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray, UInt32Array};
use datafusion_pipes::datafusion::prelude::SessionContext;
use object_store::local::LocalFileSystem;
use parquet::arrow::ArrowWriter;
use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use tempfile::TempDir;

use crate::fixture::Fixture;
use crate::ingesting::{files_ending, records};

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../testdata/warehouses");
/// Enough for their positions to leave the table's properties for a segment.
const SMALL_FILES: u32 = 130;
const SECRET: [u8; 32] = [1; 32];

struct Stored {
    fixture: Fixture,
    bucket: TempDir,
    brokers: MockCluster<'static, DefaultProducerContext>,
}

impl Stored {
    async fn open(bucket: TempDir) -> Self {
        let ctx = SessionContext::new();
        let store = LocalFileSystem::new_with_prefix(bucket.path()).unwrap();
        ctx.register_object_store(&"stored://bucket".parse().unwrap(), Arc::new(store));
        let fixture = Fixture::on(ctx, |_| Pipes::builder("stored://bucket/warehouse")).await;
        let brokers = MockCluster::new(1).unwrap();
        brokers.create_topic("ids", 1, 1).unwrap();
        let source = format!(
            "CREATE OR REPLACE SOURCE topic (id INT) WITH (connector = 'kafka', bootstrap_servers = '{}', topic = 'ids')",
            brokers.bootstrap_servers()
        );
        fixture.run(&source).await;
        Self { fixture, bucket, brokers }
    }

    /// Gives every input what it holds after `days` days, old records included, and lands what is new.
    async fn feed(&self, days: u32) {
        let pipes = &self.fixture.pipes;
        let mut channel = pipes.open_channel("p", "till").await.unwrap();
        for day in channel.committed_offset().map_or(1, |day| day.parse::<u32>().unwrap() + 1)..=days {
            channel.append(records(day..=day) + "{\"id\": \"bad\"}", day.to_string()).await.unwrap();
        }
        channel.flush().await.unwrap();

        self.write("loaded/growing.json", &records(11..=10 + days));
        for file in 0..SMALL_FILES {
            self.write(&format!("loaded/{file}.json"), &records(100 + file..=100 + file));
        }
        pipes.load("p").file("stored://bucket/loaded/*.json").run().await.unwrap();
        self.fixture.run("INSERT INTO taken_evens SELECT id FROM new_evens").await;

        self.write_kinds(days);
        pipes.load("kinds").file("stored://bucket/kinds/").run().await.unwrap();

        self.write("watched/growing.json", &records(1..=days));
        self.send(days);
        for pipeline in ["watch", "consume", "follow"] {
            pipes.drain(pipeline).await.unwrap();
        }
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.bucket.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// A growing file of each kind, which holds the ids up to `last_id` and the name of its kind.
    fn write_kinds(&self, last_id: u32) {
        let folder = self.bucket.path().join("kinds");
        let rows: Vec<_> = (1..=last_id).map(|id| format!("{id};csv\n")).collect();
        self.write("kinds/growing.csv", &format!("sep=;\nid;kind\n{}", rows.concat()));

        self.write("kinds/growing.json", &records(1..=last_id).replace('}', r#", "kind": "gzip"}"#));
        assert!(Command::new("gzip").arg("-f").arg(folder.join("growing.json")).status().unwrap().success());

        let ids: ArrayRef = Arc::new(UInt32Array::from_iter_values(1..=last_id));
        let kinds: ArrayRef = Arc::new(StringArray::from(vec!["parquet"; last_id as usize]));
        let batch = RecordBatch::try_from_iter([("id", ids), ("kind", kinds)]).unwrap();
        let file = fs::File::create(folder.join("growing.parquet")).unwrap();
        let mut writer = ArrowWriter::try_new(file, batch.schema(), None).unwrap();
        for row in 0..batch.num_rows() {
            writer.write(&batch.slice(row, 1)).unwrap();
            writer.flush().unwrap();
        }
        writer.close().unwrap();
    }

    fn send(&self, last_id: u32) {
        let producer: BaseProducer =
            ClientConfig::new().set("bootstrap.servers", self.brokers.bootstrap_servers()).create().unwrap();
        for id in 1..=last_id {
            // The timestamp is part of what tells a topic from another of its name.
            let value = records(id..=id);
            producer.send(BaseRecord::<(), _>::to("ids").timestamp(1).payload(&value)).unwrap();
        }
        producer.flush(Duration::from_mins(1)).unwrap();
    }

    async fn assert_holds(&self, days: u32) {
        let rows = async |sql: &str| self.fixture.rows(sql).await;
        let ids = async |table: &str| rows(&format!("SELECT id FROM {table} ORDER BY id")).await;
        let lines = |ids: &[u32]| ids.iter().map(u32::to_string).collect::<Vec<_>>().join("\n");
        let daily: Vec<u32> = (1..=days).collect();
        let piped: Vec<u32> = (1..=days).chain(11..=10 + days).chain(100..100 + SMALL_FILES).collect();
        let evens: Vec<u32> = piped.iter().copied().filter(|id| id % 2 == 0).collect();

        for (table, expected) in [
            ("t", &piped),
            ("from_stream", &piped),
            ("evens", &evens),
            ("taken_evens", &evens),
            ("from_folder", &daily),
            ("from_topic", &daily),
        ] {
            assert_eq!(ids(table).await, lines(expected), "{table}");
        }
        for kind in ["csv", "gzip", "parquet"] {
            assert_eq!(ids(&format!("by_kind WHERE kind = '{kind}'")).await, lines(&daily), "{kind}");
            let partition = self.bucket.path().join(format!("by_kind/kind={kind}"));
            assert!(!files_ending(&partition, ".parquet").is_empty(), "{kind}");
        }
        assert_eq!(
            rows("SELECT count(*) FROM t WHERE twice <> id * 2 OR parity NOT IN ('EVEN', 'ODD')").await,
            "0"
        );
        assert_eq!(rows("SELECT count(*) FROM ERROR_TABLE(t)").await, days.to_string());
        assert_eq!(
            rows("SELECT * FROM totals ORDER BY parity").await,
            rows("SELECT parity, COUNT(*), SUM(twice), MAX(id), ROUND(VAR_POP(id), 2), APPROX_COUNT_DISTINCT(id)
                  FROM t GROUP BY parity ORDER BY parity").await
        );
        assert_eq!(
            rows("SELECT METADATA$ACTION, METADATA$ISUPDATE, word FROM parity_changes ORDER BY 1").await,
            "DELETE | true | uneven\nINSERT | true | odd"
        );
        assert_eq!(
            rows("SELECT * FROM depot.every_type").await,
            "true | 7 | 1.25 | 0.5 | köln | C0DE | 2026-03-01 | 12:30:00 | 2026-03-01T12:30:00 | 2026-03-01T11:30:00Z \
             | 2026-03-01T12:30:00+05:45 | null | [1,\"a\"] | {\"k\":2}"
        );
        assert_eq!(self.fixture.pipes.shared_secret([2; 32]).await.unwrap(), SECRET);
    }
}

fn tar(action: &str, archive: impl AsRef<OsStr>, folder: &Path) {
    let status = Command::new("tar").arg(action).arg(archive).arg("-C").arg(folder).arg(".").status();
    assert!(status.unwrap().success());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_warehouse_can_hold_one_of_every_object() {
    let stored = Stored::open(TempDir::new().unwrap()).await;
    stored.fixture.run(&fs::read_to_string(Path::new(STORED).join("objects.sql")).unwrap()).await;
    stored.fixture.pipes.shared_secret(SECRET).await.unwrap();
    stored.feed(2).await;
    stored.fixture.run("OPTIMIZE t; ALTER MATERIALIZED VIEW totals PUBLISH").await;
    stored.assert_holds(2).await;
    stored.fixture.pipes.shutdown().await.unwrap();
    assert_eq!(files_ending(&stored.bucket.path().join("warehouse/positions"), ".json.zst").len(), 1);
    if let Some(archive) = std::env::var_os("KEEP_WAREHOUSE") {
        tar("-czf", archive, stored.bucket.path());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_release_s_warehouse_opens_whole_and_goes_on() {
    let archives = files_ending(Path::new(STORED), ".tar.gz");
    assert!(!archives.is_empty());
    for archive in archives {
        let bucket = TempDir::new().unwrap();
        tar("-xzf", archive, bucket.path());
        let stored = Stored::open(bucket).await;
        stored.assert_holds(2).await;
        stored.feed(4).await;
        stored.fixture.run("OPTIMIZE t; VACUUM t RETAIN 0 SECONDS").await;
        stored.assert_holds(4).await;
    }
}

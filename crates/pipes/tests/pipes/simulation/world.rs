//! The tables of a simulation, what its processes do to them, and what must hold in the end.
//!
//! Record `n` has the id `n`. Every fifth is bad, so the ids say which rows and which rejected records must exist.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use datafusion_pipes::datafusion::arrow::array::AsArray;
use datafusion_pipes::datafusion::arrow::datatypes::Int64Type;
use datafusion_pipes::datafusion::prelude::{
    DataFrame, ParquetReadOptions, SessionConfig, SessionContext, col, lit,
};
use datafusion_pipes::{Error, ErrorKind, Pipes, Result};
use fastrand::Rng;
use object_store::memory::InMemory;
use object_store::{ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;

use super::network::{Fence, Network};
#[cfg(feature = "rest")]
use crate::databases::mock::{Contents, Mock};
use crate::mortal::LOCATION;

const CHANNELS: [Range<i64>; 2] = [100..118, 200..218];
const FILE: Range<i64> = 300..310;
/// A commit each, which is just too few for upkeep to compact by itself.
const EARLIER_ROWS: Range<i64> = 0..14;
const FIRST_INSERT: i64 = 1000;
const RECORDS_PER_APPEND: i64 = 3;

const ARCHIVE: &str = "INSERT INTO archive SELECT id FROM arrivals";
const JOURNAL: &str = "INSERT INTO journal SELECT id, IFF(metadata$action = 'INSERT', 1, -1) FROM changes";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Target {
    Iceberg,
    Partitioned,
    Parquet,
    /// One that background upkeep compacts, and sweeps without sparing any reader or writer.
    Swept,
    /// In a REST catalog.
    Rest,
    RestSwept,
}

/// A store that holds the tables and the file to load, and the catalog that goes with it.
pub(super) struct Prepared {
    pub(super) target: Target,
    pub(super) memory: Arc<InMemory>,
    #[cfg(feature = "rest")]
    catalog: Contents,
}

impl Prepared {
    pub(super) async fn new(target: Target) -> Self {
        let layout = match target {
            Target::Partitioned => "PARTITION BY (k)",
            Target::Parquet => "WITH (format = 'parquet', location = 'mem://bucket/events')",
            _ => "",
        };
        let events = target.table();
        let script = format!(
            "CREATE TABLE {events} (id INT, k INT, updates INT DEFAULT 0) {layout} MIN_SNAPSHOTS = 2 SNAPSHOT_RETENTION = 0 DAYS;
             CREATE PIPE p AS COPY INTO {events} (id, k)
               FROM (SELECT $1:id::INT, $1:k::INT FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING')));
             CREATE MATERIALIZED VIEW counts REFRESH USING INSERT ONLY AS SELECT id, COUNT(*) AS n FROM {events} GROUP BY id;
             CREATE STREAM arrivals ON TABLE {events} APPEND_ONLY = TRUE;
             CREATE STREAM changes ON TABLE {events};
             CREATE TABLE archive (id INT);
             CREATE TABLE journal (id INT, sign INT)"
        );
        let network = Network::new(InMemory::new(), Rng::new(), Fence::Kept);
        let prepared = Self {
            target,
            memory: Arc::clone(&network.memory),
            #[cfg(feature = "rest")]
            catalog: Contents::default(),
        };
        #[cfg(feature = "rest")]
        let catalog = prepared.start_catalog(&network).await;
        prepared.memory.put(&"records.ndjson".into(), records(FILE).into()).await.unwrap();
        let pipes = start(Arc::clone(&prepared.memory) as _, super::TIMEOUT).await.unwrap();
        pipes.sql(&script).await.unwrap();
        for id in target.earlier_rows() {
            pipes.sql(&target.insertion(id)).await.unwrap();
        }
        if target.is_swept() {
            pipes.sql(&format!("ALTER TABLE {events} SET FILE_RETENTION = '0 seconds'")).await.unwrap();
        }
        pipes.shutdown().await.unwrap();
        Self {
            #[cfg(feature = "rest")]
            catalog: catalog.map(|mock| mock.state().contents.clone()).unwrap_or_default(),
            ..prepared
        }
    }

    /// Starts a copy of its REST catalog, if it has one, and tells the network's warehouse where that is.
    #[cfg(feature = "rest")]
    pub(super) async fn start_catalog(&self, network: &Arc<Network>) -> Option<Mock> {
        if !self.target.table().starts_with("prod.") {
            return None;
        }
        let mock = super::rest::start(network, self.catalog.clone()).await;
        let pipes = start(Arc::clone(&network.memory) as _, super::TIMEOUT).await.unwrap();
        pipes.sql(&format!("{}; CREATE SCHEMA IF NOT EXISTS prod.sales", mock.definition(""))).await.unwrap();
        Some(mock)
    }
}

impl Target {
    pub(super) const ALL: &[Self] =
        [Self::Iceberg, Self::Partitioned, Self::Parquet, Self::Swept, Self::Rest, Self::RestSwept]
            .split_at(if cfg!(feature = "rest") { 6 } else { 4 })
            .0;

    fn table(self) -> &'static str {
        if matches!(self, Self::Rest | Self::RestSwept) { "prod.sales.events" } else { "events" }
    }

    fn is_swept(self) -> bool {
        matches!(self, Self::Swept | Self::RestSwept)
    }

    fn insertion(self, id: i64) -> String {
        format!("INSERT INTO {} (id, k) VALUES ({id}, 0)", self.table())
    }

    fn earlier_rows(self) -> Range<i64> {
        if self.is_swept() { EARLIER_ROWS } else { 0..0 }
    }
}

pub(super) async fn start(store: Arc<dyn ObjectStore>, request_timeout: Duration) -> Result<Pipes> {
    let ctx = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    ctx.register_object_store(&LOCATION.parse().unwrap(), store);
    let builder = Pipes::builder(LOCATION).commit_interval(Duration::from_millis(30));
    builder.request_timeout(request_timeout).install(&ctx).await
}

fn is_bad(id: i64) -> bool {
    id % 5 == 0
}

fn records(ids: Range<i64>) -> String {
    ids.fold(String::new(), |mut lines, id| {
        let k = if is_bad(id) { "\"bad\"".to_owned() } else { (id % 2).to_string() };
        writeln!(lines, r#"{{"id": {id}, "k": {k}}}"#).unwrap();
        lines
    })
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Action {
    /// Opens a channel, which fences its rival, and goes on from its committed offset.
    Produce {
        channel: usize,
        appends: usize,
    },
    Load,
    Insert,
    Update,
    Consume(&'static str),
    Optimize(&'static str),
    Vacuum(&'static str),
    Read,
}

impl Action {
    pub(super) fn random(rng: &mut Rng, target: Target) -> Self {
        let table = if rng.usize(..4) < 3 { target.table() } else { "archive" };
        match rng.u8(..20) {
            0..7 => Self::Produce { channel: rng.usize(..CHANNELS.len()), appends: rng.usize(1..4) },
            7 => Self::Load,
            8..10 => Self::Insert,
            10 => Self::Update,
            11..13 => Self::Consume(ARCHIVE),
            13 => Self::Consume(JOURNAL),
            14..16 => Self::Optimize(if target == Target::Parquet { "archive" } else { table }),
            16..19 => Self::Vacuum(table),
            _ => Self::Read,
        }
    }
}

/// What the processes were told, and so what the tables owe them.
pub(super) struct World {
    target: Target,
    /// For each `INSERT`, whether it landed, if its process was told.
    inserts: Mutex<Vec<Option<bool>>>,
    /// For each channel, the highest offset that a flush has confirmed.
    flushed: Mutex<[i64; CHANNELS.len()]>,
    violations: Mutex<Vec<String>>,
}

impl World {
    pub(super) fn new(target: Target) -> Self {
        let (inserts, flushed, violations) = Default::default();
        Self { target, inserts, flushed, violations }
    }

    /// An error is a fault that the process was told of, which breaks no promise.
    pub(super) async fn act(&self, pipes: &Pipes, action: Action) -> Result<()> {
        let events = self.target.table();
        let sql = match action {
            Action::Produce { channel, appends } => return self.produce(pipes, channel, appends).await,
            Action::Load => return pipes.load("p").file("mem://bucket/records.ndjson").run().await.map(drop),
            Action::Insert => return self.insert(pipes).await,
            Action::Read => {
                let rows = counted(pipes, &format!("SELECT id, 1 FROM {events}")).await?;
                self.require(rows.values().all(|&count| count == 1), || format!("a reader saw {rows:?}"));
                return Ok(());
            }
            Action::Update => format!("UPDATE {events} SET updates = updates + 1 WHERE id % 3 = 0"),
            Action::Consume(sql) => sql.to_owned(),
            Action::Optimize(table) => format!("OPTIMIZE {table}"),
            Action::Vacuum(table) => format!("VACUUM {table} RETAIN 0 SECONDS"),
        };
        pipes.sql(&sql).await?.collect().await?;
        Ok(())
    }

    async fn produce(&self, pipes: &Pipes, number: usize, appends: usize) -> Result<()> {
        let (ids, flushed) = (&CHANNELS[number], self.flushed.lock()[number]);
        let mut channel = pipes.open_channel("p", &number.to_string()).await?;
        let mut next = channel.committed_offset().map_or(ids.start, |offset| offset.parse().unwrap());
        self.require(next >= flushed, || format!("channel {number} went back from {flushed} to {next}"));
        for _ in 0..appends {
            let end = ids.end.min(next + RECORDS_PER_APPEND);
            channel.append(records(next..end), end).await?;
            next = end;
        }
        channel.flush().await?;
        let flushed = &mut self.flushed.lock()[number];
        *flushed = next.max(*flushed);
        Ok(())
    }

    async fn insert(&self, pipes: &Pipes) -> Result<()> {
        let number = {
            let mut inserts = self.inserts.lock();
            inserts.push(None);
            inserts.len() - 1
        };
        let outcome = pipes
            .sql(&self.target.insertion(FIRST_INSERT + number as i64))
            .await
            .map(drop)
            .map_err(Error::from);
        self.inserts.lock()[number] = match &outcome {
            Ok(()) => Some(true),
            Err(error) => (error.kind() == ErrorKind::Retry).then_some(false),
        };
        outcome
    }

    /// Sends whatever is still to be sent, with no faults, and returns the promises that were broken.
    pub(super) async fn conclude(&self, pipes: &Pipes) -> Vec<String> {
        if let Err(error) = self.finish_and_check(pipes).await {
            self.violations.lock().push(format!("it did not recover: {error}"));
        }
        self.violations.lock().clone()
    }

    async fn finish_and_check(&self, pipes: &Pipes) -> Result<()> {
        let (target, events) = (self.target, self.target.table());
        if target.is_swept() {
            pipes.sql(&format!("ALTER TABLE {events} UNSET FILE_RETENTION")).await?;
        }
        for (channel, ids) in CHANNELS.iter().enumerate() {
            let appends = ((ids.end - ids.start) / RECORDS_PER_APPEND) as usize;
            self.act(pipes, Action::Produce { channel, appends }).await?;
        }
        for action in [Action::Load, Action::Consume(ARCHIVE), Action::Consume(JOURNAL)] {
            self.act(pipes, action).await?;
        }

        let landed = counted(pipes, &format!("SELECT id, 1 FROM {events}")).await?;
        let (bad, good): (Vec<_>, Vec<_>) =
            CHANNELS.into_iter().flatten().chain(FILE).partition(|&id| is_bad(id));
        // An INSERT of unknown outcome may have landed, but then everything must agree that it has.
        let inserts = (FIRST_INSERT..).zip(self.inserts.lock().clone());
        let inserted =
            inserts.filter_map(|(id, told)| told.unwrap_or(landed.contains_key(&id)).then_some(id));
        let rows = once_each(good.into_iter().chain(inserted).chain(target.earlier_rows()));
        let rejected = once_each(bad);

        self.compare("the table", &landed, &rows);
        let errors =
            &format!(r#"SELECT PARSE_JSON(error_data:"$1"::STRING):id::INT, 1 FROM ERROR_TABLE({events})"#);
        self.compare("the error table", &counted(pipes, errors).await?, &rejected);
        self.compare("the view", &counted(pipes, "SELECT id, n FROM counts").await?, &rows);
        self.compare("the append-only stream", &counted(pipes, "SELECT id, 1 FROM archive").await?, &rows);
        self.compare("the standard stream", &counted(pipes, "SELECT id, sign FROM journal").await?, &rows);
        if target == Target::Parquet {
            // Unlike an external table in an object store, this reads only `*.parquet`.
            let ctx = SessionContext::new_with_state(pipes.sql("SELECT 1").await?.into_parts().0);
            let files = ctx.read_parquet("mem://bucket/events/", ParquetReadOptions::default()).await?;
            self.compare("the folder", &summed(files.select([col("id"), lit(1_i64)])?).await?, &rows);
        }
        Ok(())
    }

    fn compare(&self, what: &str, found: &Counts, expected: &Counts) {
        self.require(found == expected, || {
            let count = |counts: &Counts, id| counts.get(id).copied().unwrap_or(0);
            let ids =
                found.keys().chain(expected.keys()).filter(|id| count(found, id) != count(expected, id));
            let wrong: Counts = ids.map(|id| (*id, count(found, id))).collect();
            format!("{what} has these ids the wrong number of times: {wrong:?}")
        });
    }

    fn require(&self, holds: bool, violation: impl FnOnce() -> String) {
        self.violations.lock().extend((!holds).then(violation));
    }
}

/// How often each id occurs.
type Counts = BTreeMap<i64, i64>;

fn once_each(ids: impl IntoIterator<Item = i64>) -> Counts {
    ids.into_iter().map(|id| (id, 1)).collect()
}

async fn counted(pipes: &Pipes, sql: &str) -> Result<Counts> {
    summed(pipes.sql(sql).await?).await
}

/// Sums a query's second column by its first.
async fn summed(query: DataFrame) -> Result<Counts> {
    let mut counts = Counts::new();
    for batch in query.collect().await? {
        let column = |index: usize| batch.column(index).as_primitive::<Int64Type>().values();
        for (id, count) in column(0).iter().zip(column(1)) {
            *counts.entry(*id).or_default() += count;
        }
    }
    Ok(counts)
}

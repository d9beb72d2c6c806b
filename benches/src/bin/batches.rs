//! Compares the CPU time of appending Arrow batches to a table's default pipe with that of an `INSERT` of the same
//! batches. Appending should take at most 1.5 times as much. Each time is that of the whole process, and includes the
//! shutdown, so no work is left in the background. It needs Linux's `/proc`.
//!
//! An optional argument is the number of batches: `batches 50`.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use datafusion_pipes::Pipes;
use datafusion_pipes::datafusion::arrow::array::{
    ArrayRef, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int64Array, RecordBatch, StringArray,
    TimestampMicrosecondArray,
};
use datafusion_pipes::datafusion::datasource::MemTable;
use datafusion_pipes::datafusion::prelude::SessionContext;
use fastrand::Rng;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const BATCHES: i64 = 250;
const ROWS_PER_BATCH: i64 = 8192;
const TURNS: usize = 5;
const TARGET: f64 = 1.5;

/// The unit of the times in `/proc`, which does not depend on the kernel's own tick rate.
const TICK: Duration = Duration::from_millis(10);
/// 2026-10-09, in days since 1970.
const FIRST_DAY: i32 = 20_735;

const TABLE: &str = "CREATE TABLE t (id INT, customer_id INT, quantity INT, score FLOAT, amount NUMBER(12,2), \
                     paid BOOLEAN, placed_at TIMESTAMP_NTZ, due_on DATE, region STRING, note STRING)";

#[derive(Clone, Copy, Debug)]
enum Method {
    Append,
    Insert,
}

#[tokio::main]
async fn main() -> Result<()> {
    let count: i64 = std::env::args().nth(1).map_or(Ok(BATCHES), |count| count.parse())?;
    let mut rng = Rng::with_seed(0);
    let batches: Vec<_> =
        (0..count).map(|number| generate(&mut rng, number * ROWS_PER_BATCH)).collect::<Result<_>>()?;

    // In turns, so that a change in the machine's speed falls on both.
    let (mut append, mut insert) = (Vec::new(), Vec::new());
    for turn in 0..TURNS {
        for (method, times) in [(Method::Append, &mut append), (Method::Insert, &mut insert)] {
            let warehouse = tempfile::tempdir()?;
            times.push(write(warehouse.path(), &batches, method).await?);
            if turn == 0 && !holds_exactly(warehouse.path(), &batches).await? {
                return Err(format!("{method:?} did not land the rows of the batches").into());
            }
        }
    }
    let (append, insert) = (median(append), median(insert));
    println!(
        "{count} batches of {ROWS_PER_BATCH} rows: append_batch {append:.2?} of CPU, INSERT {insert:.2?}"
    );
    if insert < 10 * TICK {
        return Err("these times are too short for a ratio; use more batches".into());
    }
    println!("{:.2} times as much; the target is at most {TARGET}", append.div_duration_f64(insert));
    Ok(())
}

/// One batch of the columns of [`TABLE`], with ids from `first_id`.
fn generate(rng: &mut Rng, first_id: i64) -> Result<RecordBatch> {
    let ids = || first_id..first_id + ROWS_PER_BATCH;
    let first_second = i64::from(FIRST_DAY) * 86_400;

    let id: Int64Array = ids().collect();
    let customer_id: Int64Array = ids().map(|_| rng.i64(0..1_000_000)).collect();
    let quantity: Int64Array = ids().map(|_| (rng.u8(..20) > 0).then(|| rng.i64(1..=100))).collect();
    let score: Float64Array =
        ids().map(|_| (rng.u8(..10) > 0).then(|| f64::from(rng.u32(..1_000_000)) / 1000.0)).collect();
    let amount = Decimal128Array::from_iter_values(ids().map(|_| rng.i128(0..1_000_000)));
    let paid: BooleanArray = ids().map(|_| Some(rng.u8(..4) > 0)).collect();
    let placed_at = TimestampMicrosecondArray::from_iter_values(
        ids().map(|id| (first_second + id / 20 + rng.i64(0..60)) * 1_000_000),
    );
    let due_on = Date32Array::from_iter_values(ids().map(|_| FIRST_DAY + rng.i32(0..365)));
    let region = StringArray::from_iter_values(ids().map(|_| ["EU", "US", "APAC", "LATAM"][rng.usize(..4)]));
    let note: StringArray = ids()
        .map(|_| {
            let text = ["leave at door", "gift", "fragile, ring twice"][rng.usize(..3)];
            (rng.u8(..10) > 0).then(|| format!("{text} ref {:020x}", rng.u128(..1 << 80)))
        })
        .collect();

    let columns: [(_, ArrayRef, _); 10] = [
        ("id", Arc::new(id), false),
        ("customer_id", Arc::new(customer_id), false),
        ("quantity", Arc::new(quantity), true),
        ("score", Arc::new(score), true),
        ("amount", Arc::new(amount.with_precision_and_scale(12, 2)?), false),
        ("paid", Arc::new(paid), false),
        ("placed_at", Arc::new(placed_at), false),
        ("due_on", Arc::new(due_on), false),
        ("region", Arc::new(region), false),
        ("note", Arc::new(note), true),
    ];
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}

/// Opens the warehouse in a session that has the batches as its table `mem`.
async fn open(warehouse: &Path, batches: &[RecordBatch]) -> Result<Pipes> {
    let schema = batches.first().ok_or("it takes at least one batch")?.schema();
    let ctx = SessionContext::new();
    ctx.register_table("mem", Arc::new(MemTable::try_new(schema, vec![batches.to_vec()])?))?;
    Ok(Pipes::builder(warehouse.to_string_lossy()).install(&ctx).await?)
}

/// Writes the batches to a new table, and returns the CPU time that it took.
async fn write(warehouse: &Path, batches: &[RecordBatch], method: Method) -> Result<Duration> {
    let pipes = open(warehouse, batches).await?;
    pipes.sql(TABLE).await?;
    let start = cpu_time()?;
    match method {
        Method::Append => {
            let mut channel = pipes.open_channel("t-STREAMING", "bench").await?;
            for (offset, batch) in batches.iter().enumerate() {
                channel.append_batch(batch, offset).await?;
            }
            channel.flush().await?;
        }
        Method::Insert => {
            pipes.sql("INSERT INTO t SELECT * FROM mem").await?;
        }
    }
    pipes.shutdown().await?;
    Ok(cpu_time()?.saturating_sub(start))
}

/// Whether the table holds each row of the batches once, and no other. It relies on the rows being distinct.
async fn holds_exactly(warehouse: &Path, batches: &[RecordBatch]) -> Result<bool> {
    let pipes = open(warehouse, batches).await?;
    let rows = pipes.sql("SELECT id FROM t").await?.count().await?;
    let missing = pipes.sql("SELECT * FROM mem EXCEPT SELECT * FROM t").await?.count().await?;
    pipes.shutdown().await?;
    Ok(missing == 0 && rows == batches.iter().map(RecordBatch::num_rows).sum::<usize>())
}

/// The user and system time of all the threads of this process, including those that have ended.
fn cpu_time() -> Result<Duration> {
    let stat = fs::read_to_string("/proc/self/stat")?;
    // The times are fields 14 and 15. Field 2 is the program's name in parentheses, which may hold spaces.
    let (_, fields) = stat.rsplit_once(')').ok_or("/proc/self/stat has no program name")?;
    let ticks = fields.split_whitespace().skip(11).take(2).map(|field| Ok(field.parse::<u32>()?));
    Ok(TICK * ticks.sum::<Result<u32>>()?)
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

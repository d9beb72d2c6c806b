//! Runs one job three ways, on all cores and from the same bytes in memory: as a query over a `StreamingSource`, as a
//! pipe that computes every column and writes none, and on stock DataFusion's JSON reader, `unnest` and hash join.
//!
//! The query should take at most 1.1 times as long as the pipe, and be three times as fast as stock DataFusion.
//! An optional argument is the size of the input in MB: `parts 20`.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use datafusion_pipes::datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion_pipes::datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion_pipes::datafusion::object_store::ObjectStoreExt;
use datafusion_pipes::datafusion::object_store::memory::InMemory;
use datafusion_pipes::datafusion::prelude::{JsonReadOptions, SessionContext};
use datafusion_pipes::datafusion::scalar::ScalarValue;
use datafusion_pipes::{DimensionTable, Pipes, StreamingSource, register_all};
use futures::{TryStreamExt, stream};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const TURNS: usize = 7;
const PIECE_BYTES: usize = 1 << 20;

const TAGS: &str = "
    SELECT ('tag-' || value)::VARCHAR AS tag_id, ('unit-' || (value % 7))::VARCHAR AS unit FROM range(900)";
const QUERY: &str = "
    SELECT (e.record:device)::VARCHAR AS device, (e.record:ts)::BIGINT AS ts, t.unit, (r.value:v)::DOUBLE AS v
    FROM events e CROSS JOIN LATERAL FLATTEN(input => e.record:readings) r
    LEFT JOIN tags t ON (r.value:tag)::VARCHAR = t.tag_id
    WHERE t.tag_id IS NOT NULL AND (r.value:v)::DOUBLE >= 0";
const STOCK: &str = "
    SELECT e.device, e.ts, t.unit, e.r['v'] AS v
    FROM (SELECT device, ts, unnest(readings) AS r FROM events) e LEFT JOIN tags t ON e.r['tag'] = t.tag_id
    WHERE t.tag_id IS NOT NULL AND e.r['v'] >= 0";
const PIPE: &str = "
    CREATE TABLE landed (device STRING, ts INT, unit STRING, v FLOAT);
    CREATE PIPE p AS COPY INTO landed (device, ts, unit, v) FROM (
      SELECT s.device, s.ts, t.unit, s.v
      FROM (SELECT e.$1:device::STRING AS device, e.$1:ts::INT AS ts, r.value:tag::STRING AS tag, r.value:v::FLOAT AS v
            FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING')) e, LATERAL FLATTEN(input => e.$1:readings) r) s
      LEFT OUTER JOIN tags t ON s.tag = t.tag_id
      WHERE t.tag_id IS NOT NULL AND s.v >= 0 AND discard(s.device, s.ts, t.unit, s.v))";

#[derive(Clone, Copy, Debug)]
enum Way {
    Query,
    Pipe,
    Stock,
}

#[tokio::main]
async fn main() -> Result<()> {
    let megabytes = std::env::args().nth(1).map_or(Ok(300), |size| size.parse())?;
    let pieces: Vec<Bytes> = (0..megabytes).map(piece).collect();
    let (mut best, mut rows) = ([Duration::MAX; 3], [0; 3]);
    for _ in 0..TURNS {
        for way in [Way::Query, Way::Pipe, Way::Stock] {
            let time;
            (time, rows[way as usize]) = run(way, &pieces).await?;
            best[way as usize] = best[way as usize].min(time);
        }
    }
    if rows != [rows[0]; 3] {
        return Err(format!("the three ways gave different numbers of rows: {rows:?}").into());
    }
    let [query, pipe, stock] = best.map(|time| time.as_secs_f64());
    println!(
        "{megabytes} MB, {} rows: query {query:.3} s, pipe {pipe:.3} s, stock DataFusion {stock:.3} s",
        rows[0]
    );
    println!("query / pipe: {:.2} (target: at most 1.10)", query / pipe);
    println!("stock / query: {:.2} (target: at least 3)", stock / query);
    Ok(())
}

/// About a megabyte of whole records, which also have members that the job does not read.
fn piece(seed: u64) -> Bytes {
    let (mut rng, mut text) = (fastrand::Rng::with_seed(seed), String::new());
    while text.len() < PIECE_BYTES {
        let readings = (0..rng.u8(1..8)).map(|_| {
            let (tag, v) = (rng.u32(..1000), f64::from(rng.i32(-999..99_999)) / 100.0);
            format!(r#"{{"tag":"tag-{tag}","v":{v},"quality":"good"}}"#)
        });
        let readings = readings.collect::<Vec<_>>().join(",");
        let (device, ts, firmware) = (rng.u32(..5000), rng.u64(1_790_000_000..1_800_000_000), rng.u8(..));
        _ = writeln!(
            text,
            r#"{{"device":"device-{device}","ts":{ts},"meta":{{"firmware":"2.{firmware}","site":"ber"}},"readings":[{readings}]}}"#
        );
    }
    text.into()
}

/// The time from planning to the last row, and the number of rows.
async fn run(way: Way, pieces: &[Bytes]) -> Result<(Duration, usize)> {
    let ctx = SessionContext::new();
    let tags = ctx.sql(TAGS).await?.cache().await?.into_view();
    ctx.register_table("tags", Arc::new(DimensionTable::try_new(tags, ["tag_id"])?))?;
    let sql = match way {
        Way::Pipe => return run_pipe(&ctx, pieces).await,
        Way::Query => {
            register_all(&ctx)?;
            let bytes = stream::iter(pieces.iter().cloned().map(Ok).collect::<Vec<_>>());
            ctx.register_table("events", Arc::new(StreamingSource::json(bytes)))?;
            QUERY
        }
        Way::Stock => {
            register_stock_reader(&ctx, pieces.concat().into()).await?;
            STOCK
        }
    };
    let began = Instant::now();
    let batches = ctx.sql(sql).await?.execute_stream().await?;
    let rows = batches.try_fold(0, async |rows, batch| Ok(rows + batch.num_rows())).await?;
    Ok((began.elapsed(), rows))
}

/// It is told the schema, with only the members that the job reads.
async fn register_stock_reader(ctx: &SessionContext, text: Bytes) -> Result<()> {
    let store = Arc::new(InMemory::new());
    store.put(&"events.json".into(), text.into()).await?;
    ctx.register_object_store(&"memory://bench".parse()?, store);
    let field = |name, data_type| Field::new(name, data_type, true);
    let reading =
        DataType::Struct(vec![field("tag", DataType::Utf8View), field("v", DataType::Float64)].into());
    let schema = Schema::new(vec![
        field("device", DataType::Utf8View),
        field("ts", DataType::Int64),
        field("readings", DataType::new_list(reading, true)),
    ]);
    Ok(ctx
        .register_json("events", "memory://bench/events.json", JsonReadOptions::default().schema(&schema))
        .await?)
}

/// `discard` is given every column of every row, and lets none land.
async fn run_pipe(ctx: &SessionContext, pieces: &[Bytes]) -> Result<(Duration, usize)> {
    let rows = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&rows);
    let discard = Arc::new(move |columns: &[ColumnarValue]| {
        counter.fetch_add(columns[0].to_array(1)?.len(), Ordering::Relaxed);
        Ok(ColumnarValue::Scalar(ScalarValue::from(false)))
    });
    let columns = vec![DataType::Utf8View, DataType::Int64, DataType::Utf8View, DataType::Float64];
    ctx.register_udf(create_udf("discard", columns, DataType::Boolean, Volatility::Volatile, discard));
    let pipes = Pipes::in_memory().install(ctx).await?;
    pipes.sql(PIPE).await?;
    let mut channel = pipes.open_channel("p", "bench").await?;

    let began = Instant::now();
    for piece in pieces {
        channel.append(piece, 0).await?;
    }
    channel.flush().await?;
    let time = began.elapsed();
    pipes.shutdown().await?;
    Ok((time, rows.load(Ordering::Relaxed)))
}

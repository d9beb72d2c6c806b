//! The parts on a session that has no warehouse.

mod dimensions;
mod planning;
mod streaming;

use std::sync::Arc;

use bytes::Bytes;
use datafusion_pipes::datafusion::error::Result;
use datafusion_pipes::datafusion::prelude::SessionContext;
use datafusion_pipes::{DimensionTable, StreamingSource, register_all};
use futures::channel::mpsc;
use futures::{StreamExt, stream};

use crate::fixture::text;

const READINGS: &str = r#"{"id": 1, "readings": [{"tag": "a", "v": 1.5}, {"tag": "x", "v": 2}]}
{"id": 2, "readings": []}
{"id": 3, "readings": [{"tag": "b", "v": -1}]}
"#;

const ENRICHED: &str = "SELECT t.unit, (r.value:v)::DOUBLE AS v
    FROM events e CROSS JOIN LATERAL FLATTEN(input => e.record:readings) r
    LEFT JOIN tags t ON (r.value:tag)::VARCHAR = t.tag_id";

/// A source whose text arrives `piece` bytes at a time.
pub(crate) fn source(text: impl AsRef<[u8]>, piece: usize) -> StreamingSource {
    let pieces: Vec<_> = text.as_ref().chunks(piece).map(|piece| Ok(Bytes::copy_from_slice(piece))).collect();
    StreamingSource::json(stream::iter(pieces))
}

/// A source that lasts as long as its sender.
fn endless() -> (mpsc::UnboundedSender<&'static str>, StreamingSource) {
    let (sender, texts) = mpsc::unbounded();
    (sender, StreamingSource::json(texts.map(|text: &str| Ok(Bytes::copy_from_slice(text.as_bytes())))))
}

/// A session with the table `events`, and the dimension `tags`.
async fn session(events: StreamingSource) -> SessionContext {
    on(SessionContext::new(), events).await
}

async fn on(ctx: SessionContext, events: StreamingSource) -> SessionContext {
    register_all(&ctx).unwrap();
    register_all(&ctx).unwrap();
    ctx.register_table("events", Arc::new(events)).unwrap();
    ctx.sql("CREATE TABLE units (tag_id VARCHAR, unit VARCHAR) AS VALUES ('a', 'bar'), ('b', 'volt')")
        .await
        .unwrap();
    let tags = DimensionTable::try_new(ctx.table_provider("units").await.unwrap(), ["tag_id"]).unwrap();
    ctx.register_table("tags", Arc::new(tags)).unwrap();
    ctx
}

async fn rows(ctx: &SessionContext, sql: &str) -> String {
    text(ctx.sql(sql).await.unwrap_or_else(|error| panic!("{sql}\nfailed: {error}"))).await
}

/// The rows of `sql` over [`READINGS`].
async fn of_readings(sql: &str) -> String {
    rows(&session(source(READINGS, 7)).await, sql).await
}

async fn error(ctx: &SessionContext, sql: &str) -> String {
    let outcome: Result<_> = async { ctx.sql(sql).await?.collect().await }.await;
    outcome.unwrap_err().to_string()
}

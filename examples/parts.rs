//! The parts on an application's own session, with no warehouse: a stream is flattened and enriched in SQL, and then
//! another through the `DataFrame` API.

use std::sync::Arc;

use datafusion_pipes::datafusion::error::Result;
use datafusion_pipes::datafusion::prelude::{SessionContext, col};
use datafusion_pipes::{DataFrameExt, DimensionTable, StreamingSource, register_all, variant_path};
use futures::{TryStreamExt, stream};

const EVENTS: &str = r#"{"readings": [{"tag": "t1", "v": 71.4}, {"tag": "t2", "v": 2.1}]}
{"readings": [{"tag": "t1", "v": "hot"}]}
{"readings": [{"tag": "t9", "v": 0}]}
"#;

/// Any stream of bytes will do, cut anywhere, and it need not end.
fn events() -> StreamingSource {
    StreamingSource::json(stream::iter(EVENTS.as_bytes().chunks(16).map(|piece| Ok(piece.into()))))
}

#[tokio::main]
async fn main() -> Result<()> {
    let ctx = SessionContext::new();
    register_all(&ctx)?;

    let source = events().on_rejected(|record, _bytes| {
        println!("set aside {record}");
        Ok(())
    });
    ctx.register_table("events", Arc::new(source))?;
    let tags = ctx.sql("SELECT * FROM (VALUES ('t1', 'celsius'), ('t2', 'bar')) AS t (tag_id, unit)").await?;
    ctx.register_table("tags", Arc::new(DimensionTable::try_new(tags.into_view(), ["tag_id"])?))?;

    let query = "SELECT t.unit, (r.value:v)::DOUBLE AS v
                 FROM events e CROSS JOIN LATERAL FLATTEN(input => e.record:readings) r
                 LEFT JOIN tags t ON (r.value:tag)::VARCHAR = t.tag_id";
    let mut batches = ctx.sql(query).await?.execute_stream().await?;
    while let Some(batch) = batches.try_next().await? {
        ctx.read_batch(batch)?.show().await?;
    }

    let readings =
        ctx.read_table(Arc::new(events()))?.flatten("r", [variant_path(col("record"), "readings")?])?;
    readings.select([col("r.index"), variant_path(col("r.value"), "tag")?.alias("tag")])?.show().await
}

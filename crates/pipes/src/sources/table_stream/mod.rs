//! Reads and consumes streams, which give the changes of a table or a view since their offset.
//!
//! A stream holds no rows. Its offset is a point in the history of each table that it follows, and reading it plans
//! the changes from there to the tables' current versions. A read gives all of those or fails, and writes nothing.
//! Only a consumer's commit moves the offset, as `claim` describes.
//!
//! As a pipeline's source, an append-only stream is consumed as a statement consumes it. The stream keeps the offset,
//! so the pipeline's own position holds only counts. Rows go to the plan as JSON records.

mod claim;
mod consume;
mod offset;
mod pin;
pub(crate) mod plan;
mod portion;
mod stream;

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, StructArray};
use datafusion::arrow::buffer::Buffer;
use datafusion_pipes_json::Records;
use datafusion_pipes_sql::render;
use datafusion_pipes_sql::statement::{Reposition, SourceColumn, parse_name};
use datafusion_pipes_sql::types::SqlType;
use futures::TryStreamExt;
use futures::future::{self, BoxFuture};
use serde_json::{Value, json};

pub(crate) use self::consume::{Consumption, Reading, settle_into};
pub(crate) use self::offset::{Offset, Record};
pub(crate) use self::pin::pin;
use self::portion::Portion;
pub(crate) use self::stream::{Stream, current_offset};
use super::{Moves, Positions, Source, SourceContext, SourceError, Until};
use crate::commit::{ChunkEnd, InputProperties, SourcePosition};
use crate::context::definitions::{ConnectorDefinition, StreamMode};
use crate::context::{Context, ObjectName, Options, blocking};
use crate::error::{Error, Result};
use crate::runtime::Chunk;

/// A range of changes cannot be committed in part, so the source says when to commit.
const CHANGES: &InputProperties = &InputProperties {
    commits_only_on_flush: true,
    ..InputProperties::new("changes", "stream_name", "record_number")
};

/// About how many rows of a backlog go into one commit.
const ROWS_PER_COMMIT: u64 = 1 << 22;
const CHUNK_BYTES: usize = 1 << 20;

pub(super) fn connect(
    context: &Arc<Context>,
    source: &ConnectorDefinition,
    options: &mut Options,
) -> Result<Box<dyn Source>> {
    let name = ObjectName::resolve(&parse_name(options.required("stream")?)?, &source.name.schema)?;
    Ok(Box::new(TableStream { context: Arc::clone(context), name }))
}

struct TableStream {
    context: Arc<Context>,
    name: ObjectName,
}

impl TableStream {
    async fn open(&self) -> Result<Stream> {
        let stream = Stream::named(&self.context, &self.name).await?;
        if stream.definition.mode != StreamMode::AppendOnly {
            return Err(Error::invalid_input(format!(
                "stream {} also gives deletes, which a pipeline cannot apply; create it with APPEND_ONLY = TRUE",
                self.name
            )));
        }
        Ok(stream)
    }
}

impl Source for TableStream {
    fn properties(&self) -> &'static InputProperties {
        CHANGES
    }

    fn run<'a>(&'a mut self, context: &'a mut SourceContext) -> BoxFuture<'a, Result<(), SourceError>> {
        Box::pin(async move {
            let table = context.table().await?;
            let writer = context.open(context.resume(&table, &self.name.to_string()).await?);
            loop {
                let stream = self.open().await?;
                // A column that the plan does not know of yet would be left out without a word.
                if columns_of(&stream) != context.columns {
                    return Err(SourceError::Fenced);
                }
                if let Some(Portion { mut rows, consumption, is_last }) =
                    stream.next_portion(&self.context, ROWS_PER_COMMIT).await?
                {
                    while let Some(batch) = rows.try_next().await? {
                        for records in blocking(move || to_records(batch)).await? {
                            context.submit(&writer, Chunk { records, ..Chunk::default() }).await?;
                        }
                    }
                    let end = ChunkEnd {
                        position: Some(SourcePosition::default()),
                        hook: Some(Arc::new(consumption)),
                    };
                    context.submit(&writer, Chunk::empty(end)).await?;
                    context.flush().await?;
                    if !is_last {
                        continue;
                    }
                }
                if context.until == Until::CaughtUp {
                    return Ok(());
                }
                context.report_healthy().await;
                context.sleep(context.checkpoint_interval).await?;
            }
        })
    }

    fn columns(&self, declared: Vec<SourceColumn>) -> BoxFuture<'_, Result<Vec<SourceColumn>>> {
        Box::pin(async move {
            if !declared.is_empty() {
                return Err(Error::invalid_input(
                    "it has the columns of its stream; leave out the column list",
                ));
            }
            Ok(columns_of(&self.open().await?))
        })
    }

    fn exclusive_resource(&self) -> Option<String> {
        Some(format!("the stream {}", self.name))
    }

    fn check_sink<'a>(&'a self, table: &'a ObjectName, _: Option<&'a str>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            if self.open().await?.follows(table) {
                return Err(Error::invalid_input(format!(
                    "it would read its own output, since stream {} follows {table}; give the sink another table",
                    self.name
                )));
            }
            Ok(())
        })
    }

    fn describe(&self, _: &Positions) -> Result<Value> {
        Ok(json!({ "stream": self.name.to_string() }))
    }

    fn lag<'a>(&'a self, _: &'a Positions) -> BoxFuture<'a, Result<Option<u64>>> {
        Box::pin(async move { self.open().await?.backlog().await.map(Some) })
    }

    fn reposition<'a>(&'a self, _: &'a Positions, _: &'a Reposition) -> BoxFuture<'a, Result<Moves>> {
        let message =
            format!("stream {} keeps the offset; move that with CREATE OR REPLACE STREAM", self.name);
        Box::pin(future::err(Error::invalid_input(message)))
    }
}

fn columns_of(stream: &Stream) -> Vec<SourceColumn> {
    let sql_type = |data_type| SqlType::of(data_type).unwrap_or(SqlType::Variant);
    stream
        .source_columns()
        .iter()
        .map(|field| SourceColumn::new(field.name(), sql_type(field.data_type())))
        .collect()
}

fn to_records(batch: RecordBatch) -> Result<Vec<Records>> {
    let (mut chunks, mut text, mut spans) = (Vec::new(), Vec::new(), Vec::new());
    let rows = render::to_json(&StructArray::from(batch))?;
    let mut rows = rows.iter().flatten().peekable();
    while let Some(row) = rows.next() {
        spans.push(text.len() as u32..(text.len() + row.len()) as u32);
        text.extend_from_slice(row.as_bytes());
        if text.len() >= CHUNK_BYTES || rows.peek().is_none() {
            chunks
                .push(Records::new(Buffer::from_vec(std::mem::take(&mut text)), std::mem::take(&mut spans)));
        }
    }
    Ok(chunks)
}

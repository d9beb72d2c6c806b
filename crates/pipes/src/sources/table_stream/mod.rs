//! Reads and consumes streams, which give the changes of a table or a view since their offset.
//!
//! A stream holds no rows. Its offset is a point in the history of each table that it follows, and reading it plans
//! the changes from there to the tables' current versions. A read gives all of those or fails, and writes nothing.
//! Only a consumer's commit moves the offset, as `claim` describes.
//!
//! As a pipeline's source, an append-only stream is consumed as a statement consumes it. The stream keeps the offset,
//! so the pipeline's own position holds only counts.

mod claim;
mod consume;
mod export;
mod offset;
mod pin;
pub(crate) mod plan;
mod portion;
mod pruned;
mod stream;

use std::sync::Arc;

use crate::sources::Connected;
use datafusion::arrow::datatypes::Schema;
use datafusion_pipes_sql::statement::{Reposition, SourceColumn, parse_name};
use datafusion_pipes_sql::types::SqlType;
use futures::TryStreamExt;
use futures::future::{self, BoxFuture};
use serde_json::{Value, json};

pub(crate) use self::consume::{Consumption, Reading, settle_into};
pub use self::export::Changes;
pub(crate) use self::offset::{Offset, Record};
pub(crate) use self::pin::pin;
use self::portion::Portion;
use self::pruned::Projection;
pub(crate) use self::stream::{Stream, current_offset};
use super::{Moves, Positions, Source, SourceContext, SourceError, Until};
use crate::commit::{ChunkEnd, InputProperties, InputWriter, SourcePosition};
use crate::context::definitions::{ConnectorDefinition, StreamMode};
use crate::context::{Context, ObjectName, Options};
use crate::error::{Error, Result};
use crate::runtime::Chunk;

/// A range of changes cannot be committed in part, so the source says when to commit.
const CHANGES: &InputProperties = &InputProperties {
    commits_only_on_flush: true,
    ..InputProperties::new("changes", "stream_name", "record_number")
};

/// About how many rows of a backlog go into one commit.
const ROWS_PER_COMMIT: u64 = 1 << 22;

pub(super) fn connect(
    context: &Arc<Context>,
    source: &ConnectorDefinition,
    options: &mut Options,
) -> Result<Box<dyn Connected>> {
    let name = ObjectName::resolve(
        &parse_name(options.required("stream")?)?,
        context.lake.name(),
        &source.name.schema,
    )?;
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

    async fn open_writer(&self, context: &mut SourceContext) -> Result<Arc<InputWriter>, SourceError> {
        let table = context.table().await?;
        Ok(context.open(context.resume(&table, &self.name.to_string()).await?))
    }
}

/// Submits the rows of `portion`, and commits them as its consumer.
async fn land(
    Portion { mut rows, consumption, .. }: Portion,
    projection: &Arc<Projection>,
    writer: &Arc<InputWriter>,
    context: &SourceContext,
) -> Result<(), SourceError> {
    while let Some(batch) = rows.try_next().await?.filter(|_| !projection.was_too_narrow()) {
        context.submit(writer, Chunk { data: projection.rows(batch), ..Chunk::default() }).await?;
    }
    // A portion that was not submitted whole must not be consumed.
    if !projection.was_too_narrow() {
        let end = ChunkEnd { position: Some(SourcePosition::default()), hook: Some(Arc::new(consumption)) };
        context.submit(writer, Chunk::empty(end)).await?;
    }
    context.flush().await
}

impl Source for TableStream {
    fn run<'a>(&'a mut self, context: &'a mut SourceContext) -> BoxFuture<'a, Result<(), SourceError>> {
        Box::pin(async move {
            let (mut writer, mut reads_all) = (self.open_writer(context).await?, false);
            loop {
                let stream = self.open().await?;
                // A column that the plan does not know of yet would be left out without a word.
                if columns_of(&stream) != context.columns {
                    return Err(SourceError::Fenced);
                }
                let schema = Arc::new(Schema::new(stream.source_columns()));
                let columns = if reads_all {
                    (0..schema.fields().len()).collect()
                } else {
                    context.columns_read(&schema).await?
                };
                let portion = stream.next_portion(&self.context, &columns, ROWS_PER_COMMIT, context.cores);
                if let Some(portion) = portion.await? {
                    let (projection, is_last) = (Projection::new(schema, columns), portion.is_last);
                    let rejected = writer.summary().counts.rejected;
                    let landed = land(portion, &projection, &writer, context).await;
                    if projection.was_too_narrow() {
                        // This discards the rest of the portion, since one of its chunks has failed.
                        _ = context.flush().await;
                        (writer, reads_all) = (self.open_writer(context).await?, true);
                        continue;
                    }
                    landed?;
                    reads_all &= writer.summary().counts.rejected > rejected;
                    if !is_last {
                        continue;
                    }
                }
                if context.until == Until::CaughtUp {
                    return Ok(());
                }
                context.report_healthy().await;
                context.sleep(context.commit_interval()).await?;
            }
        })
    }

    fn lag<'a>(&'a self, _: &'a Positions) -> BoxFuture<'a, Result<Option<u64>>> {
        Box::pin(async move { self.open().await?.backlog().await.map(Some) })
    }
}

impl Connected for TableStream {
    fn properties(&self) -> &'static InputProperties {
        CHANGES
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

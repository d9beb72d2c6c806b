//! An append-only stream, consumed as a statement consumes it.
//!
//! The stream keeps the offset, so the pipeline's own position holds only counts. Rows go to the plan as JSON records.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, StructArray};
use datafusion::arrow::buffer::Buffer;
use datafusion_pipes_json::Records;
use datafusion_pipes_sql::render;
use datafusion_pipes_sql::statement::{Reposition, SourceColumn, parse_name};
use datafusion_pipes_sql::types::SqlType;
use futures::TryStreamExt;
use futures::future::BoxFuture;
use serde_json::{Value, json};

use super::{Connector, Feed};
use crate::definitions::StreamMode;
use crate::engine::{Engine, ObjectName};
use crate::error::{Error, Result};
use crate::ingest::{Batch, InputKind, Mark, Progress, blocking};
use crate::pipeline::intake::{Intake, Until};
use crate::pipeline::positions::Positions;
use crate::pipeline::{Fault, Options, Pipeline, Sink};
use crate::streams::{Portion, Stream};

/// About how many rows of a backlog go into one commit.
const ROWS_PER_COMMIT: u64 = 1 << 22;
const CHUNK_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(super) struct Changes {
    stream: ObjectName,
}

impl Changes {
    pub(super) fn new(options: &mut Options, schema: &str) -> Result<Self> {
        Ok(Self { stream: ObjectName::resolve(&parse_name(options.required("stream")?)?, schema)? })
    }

    async fn open(&self, engine: &Engine) -> Result<Stream> {
        let stream =
            engine.stream(&self.stream).await?.ok_or_else(|| Error::not_found("stream", &self.stream))?;
        if stream.definition.mode != StreamMode::AppendOnly {
            return Err(Error::invalid_input(format!(
                "stream {} also gives deletes, which a pipeline cannot apply; create it with APPEND_ONLY = TRUE",
                self.stream
            )));
        }
        Ok(stream)
    }
}

impl Connector for Changes {
    fn input_kind(&self) -> InputKind {
        InputKind::Changes
    }

    fn columns<'a>(
        &'a self,
        engine: &'a Arc<Engine>,
        declared: Vec<SourceColumn>,
    ) -> BoxFuture<'a, Result<Vec<SourceColumn>>> {
        Box::pin(async move {
            if !declared.is_empty() {
                return Err(Error::invalid_input(
                    "it has the columns of its stream; leave out the column list",
                ));
            }
            Ok(columns_of(&self.open(engine).await?))
        })
    }

    fn exclusive_claim(&self) -> Option<String> {
        Some(format!("the stream {}", self.stream))
    }

    fn check_apart_from<'a>(&'a self, engine: &'a Arc<Engine>, sink: &'a Sink) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            if self.open(engine).await?.follows(&sink.table) {
                return Err(Error::invalid_input(format!(
                    "it would read its own output, since stream {} follows {}; give the sink another table",
                    self.stream, sink.table
                )));
            }
            Ok(())
        })
    }

    fn feed(&self) -> Box<dyn Feed> {
        Box::new(self.clone())
    }

    fn describe(&self, _: &Positions) -> Value {
        json!({ "stream": self.stream.to_string() })
    }

    fn lag<'a>(
        &'a self,
        engine: &'a Arc<Engine>,
        _: &'a Pipeline,
        _: &'a Positions,
    ) -> BoxFuture<'a, Result<u64>> {
        Box::pin(async move { self.open(engine).await?.backlog().await })
    }

    fn reposition<'a>(
        &'a self,
        _: &'a Arc<Engine>,
        _: &'a Pipeline,
        _: &'a Positions,
        _: &'a Reposition,
    ) -> BoxFuture<'a, Result<Vec<(String, Progress)>>> {
        Box::pin(async move {
            Err(Error::invalid_input(format!(
                "stream {} keeps the offset; move that with CREATE OR REPLACE STREAM",
                self.stream
            )))
        })
    }
}

impl Feed for Changes {
    fn run<'a>(&'a mut self, intake: &'a mut Intake<'_>) -> BoxFuture<'a, Result<(), Fault>> {
        Box::pin(async move {
            let table = intake.table().await?;
            let lane = intake.open_lane(&table, &self.stream.to_string()).await?;
            loop {
                let stream = self.open(intake.engine).await?;
                // A column that the plan does not know of yet would be left out without a word.
                if columns_of(&stream) != intake.columns {
                    return Err(Fault::Overtaken);
                }
                if let Some(Portion { mut rows, consumption, is_last }) =
                    stream.next_portion(intake.engine, ROWS_PER_COMMIT).await?
                {
                    while let Some(batch) = rows.try_next().await? {
                        for records in blocking(move || to_records(batch)).await? {
                            intake.submit(&lane, (Batch::Appended(records), Mark::Part)).await?;
                        }
                    }
                    intake.mark(&lane, Mark::Changes(Arc::new(consumption))).await?;
                    intake.flush().await?;
                    if !is_last {
                        continue;
                    }
                }
                if intake.until == Until::CaughtUp {
                    return Ok(());
                }
                intake.report_healthy().await;
                intake.rest(intake.checkpoint_interval).await?;
            }
        })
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

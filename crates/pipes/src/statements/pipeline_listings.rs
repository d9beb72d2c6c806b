//! `SHOW`, `DESCRIBE` and `EXPLAIN` of pipelines.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::arrow::array::RecordBatch;
use datafusion::common::TableReference;
use datafusion_pipes_sql::statement::Scope;
use serde_json::json;

use super::listing::{Listing, explained, schemas_in};
use crate::commit::Totals;
use crate::context::Context;
use crate::pipeline::{Pipeline, Runners};
use crate::runtime::{BoundPipe, Runtime};
use crate::{Error, Result};

/// Only what the definitions hold, so that it never waits for a source.
pub(super) async fn show(context: &Context, scope: &Scope) -> Result<RecordBatch> {
    let (schemas, definitions) = (schemas_in(context, scope).await?, context.definitions().await?);
    let pipelines = Pipeline::all(&definitions.streaming, |it| schemas.contains(&it.name.parent()))?;
    heading(&pipelines).text("definition", |pipeline| &pipeline.definition.sql).finish()
}

pub(super) async fn describe(
    context: &Context,
    runners: &Runners,
    name: &TableReference,
) -> Result<RecordBatch> {
    let pipeline = find(context, name).await?;
    let (tuning, bad_data, table) = (pipeline.tuning()?, pipeline.bad_data()?, pipeline.sink()?.table);
    let status = runners.status(&pipeline).await?;
    let Totals { counts, last_rejection } = &status.totals;
    let age = status.last_commit_on.map(|commit| (Utc::now() - commit).num_seconds().max(0) as u64);
    let cores = context.host.copied_config().target_partitions();
    heading(&[pipeline])
        .text("table", |_| table.to_string())
        .optional_text("positions", |_| (!status.positions.is_null()).then(|| status.positions.to_string()))
        .count("lag", |_| status.lag)
        .count("records", |_| counts.records)
        .count("rows_inserted", |_| counts.rows)
        .count("records_filtered", |_| counts.filtered)
        .count("records_rejected", |_| counts.rejected)
        .count("tombstones", |_| counts.tombstones)
        .text("lookups", |_| json!(counts.lookups).to_string())
        .instant("last_commit_on", |_| status.last_commit_on)
        .count("last_commit_age_seconds", |_| age)
        .flag("retrying", |_| status.retrying)
        .optional_text("last_error", |_| status.last_error.as_ref())
        .instant("last_error_on", |_| status.last_error_on)
        .optional_text("commit_notice", |_| status.commit_notice.as_ref())
        .optional_text("last_rejection", |_| last_rejection.as_ref().map(|last| &last.message))
        .count("parallelism", |_| tuning.parallelism.unwrap_or(cores) as u64)
        .text("checkpoint_interval", |_| {
            format!("{:?}", tuning.checkpoint_interval.unwrap_or(context.commit_interval))
        })
        .text("bad_data", |_| bad_data.name())
        .text("definition", |pipeline| &pipeline.definition.sql)
        .finish()
}

pub(super) async fn explain(
    context: &Arc<Context>,
    runtime: &Runtime,
    name: &TableReference,
    analyze: bool,
) -> Result<RecordBatch> {
    let pipeline = find(context, name).await?;
    match runtime.running_pipeline(pipeline.definition.id).filter(|_| analyze) {
        Some(running) => explained(&running.checked().await?.plan, analyze),
        None if analyze => Err(Error::invalid_input(format!(
            "pipeline {} is not running in this process, so it has no metrics here; start it, or leave out ANALYZE",
            pipeline.name()
        ))),
        None => explained(&BoundPipe::check(context, pipeline.pipe(context).await?).await?.plan, analyze),
    }
}

async fn find(context: &Context, name: &TableReference) -> Result<Pipeline> {
    Pipeline::find(&context.definitions().await?.streaming, &context.resolve(name)?)
}

fn heading(pipelines: &[Pipeline]) -> Listing<'_, Pipeline> {
    Listing::of(pipelines)
        .instant("created_on", |pipeline| DateTime::from_timestamp_millis(pipeline.definition.created_on_ms))
        .names(Pipeline::name)
        .text("state", Pipeline::state)
        .text("source", |pipeline| pipeline.definition.source.to_string())
        .text("sink", |pipeline| pipeline.definition.sink.to_string())
}

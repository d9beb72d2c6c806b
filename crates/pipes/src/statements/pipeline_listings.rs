//! `SHOW`, `DESCRIBE` and `EXPLAIN` of pipelines.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::arrow::array::RecordBatch;
use datafusion::common::TableReference;
use datafusion_pipes_sql::statement::Scope;
use serde_json::json;

use super::listing::{Listing, schemas_in};
use crate::Result;
use crate::commit::Totals;
use crate::context::Context;
use crate::pipeline::{Pipeline, Runners, Status};
use crate::runtime::BoundPipe;

/// Only what the definitions hold, so that it never waits for a source.
pub(super) async fn show(context: &Context, scope: &Scope) -> Result<RecordBatch> {
    let (schemas, definitions) = (schemas_in(context, scope).await?, context.definitions().await?);
    let shown =
        definitions.streaming.pipelines().filter(|pipeline| schemas.contains(&pipeline.name.parent()));
    let shown = shown.map(|pipeline| Pipeline::new(&definitions.streaming, pipeline.clone()));
    let pipelines = shown.collect::<Result<Vec<_>>>()?;
    heading(&pipelines).text("definition", |pipeline| &pipeline.definition.sql).finish()
}

pub(super) async fn describe(runners: &Runners, name: &TableReference) -> Result<RecordBatch> {
    let context = &runners.runtime.context;
    let pipeline = find(context, name).await?;
    let (tuning, bad_data, table) = (pipeline.tuning()?, pipeline.bad_data()?, pipeline.sink()?.table);
    let Status {
        positions,
        lag,
        totals: Totals { counts, last_rejection },
        last_commit_on,
        retrying,
        last_error,
        last_error_on,
    } = runners.status(&pipeline).await?;
    let age = last_commit_on.map(|commit| (Utc::now() - commit).num_seconds().max(0) as u64);
    let cores = context.host.copied_config().target_partitions();
    heading(&[pipeline])
        .text("table", |_| table.to_string())
        .optional_text("positions", |_| (!positions.is_null()).then(|| positions.to_string()))
        .count("lag", |_| lag)
        .count("records", |_| counts.records)
        .count("rows_inserted", |_| counts.rows)
        .count("records_filtered", |_| counts.filtered)
        .count("records_rejected", |_| counts.rejected)
        .count("tombstones", |_| counts.tombstones)
        .text("lookups", |_| json!(counts.lookups).to_string())
        .instant("last_commit_on", |_| last_commit_on)
        .count("last_commit_age_seconds", |_| age)
        .flag("retrying", |_| retrying)
        .optional_text("last_error", |_| last_error.as_ref())
        .instant("last_error_on", |_| last_error_on)
        .optional_text("last_rejection", |_| last_rejection.as_ref().map(|last| &last.message))
        .count("parallelism", |_| tuning.parallelism.unwrap_or(cores) as u64)
        .text("checkpoint_interval", |_| {
            format!("{:?}", tuning.checkpoint_interval.unwrap_or(context.commit_interval))
        })
        .text("bad_data", |_| bad_data.name())
        .text("definition", |pipeline| &pipeline.definition.sql)
        .finish()
}

pub(super) async fn explain(context: &Arc<Context>, name: &TableReference) -> Result<RecordBatch> {
    let pipe = find(context, name).await?.pipe(context).await?;
    let plan = BoundPipe::check(context, pipe).await?.plan.explain();
    Listing::of(&plan.lines().collect::<Vec<_>>()).text("plan", |line| line).finish()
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

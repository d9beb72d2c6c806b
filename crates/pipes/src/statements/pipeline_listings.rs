//! `SHOW`, `DESCRIBE` and `EXPLAIN` of pipelines.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::arrow::array::RecordBatch;
use datafusion::common::TableReference;
use datafusion_pipes_sql::statement::Scope;
use serde_json::json;

use super::listing::{Listing, schemas_in};
use crate::Result;
use crate::engine::Engine;
use crate::ingest::{BoundPipe, Totals};
use crate::pipeline::{Pipeline, Status};

/// Only what the definitions hold, so that it never waits for a source.
pub(super) async fn show(engine: &Engine, scope: &Scope) -> Result<RecordBatch> {
    let (schemas, definitions) = (schemas_in(engine, scope).await?, engine.definitions().await?);
    let shown =
        definitions.streaming.pipelines().filter(|pipeline| schemas.contains(&pipeline.name.parent()));
    let shown = shown.map(|pipeline| Pipeline::new(&definitions.streaming, pipeline.clone()));
    let pipelines = shown.collect::<Result<Vec<_>>>()?;
    heading(&pipelines).text("definition", |pipeline| &pipeline.definition.sql).finish()
}

pub(super) async fn describe(engine: &Arc<Engine>, name: &TableReference) -> Result<RecordBatch> {
    let pipeline = find(engine, name).await?;
    let (tuning, bad_data, table) = (pipeline.tuning()?, pipeline.bad_data()?, pipeline.sink()?.table);
    let Status {
        positions,
        lag,
        totals: Totals { counts, last_rejection },
        last_commit_on,
        retrying,
        last_error,
        last_error_on,
    } = pipeline.status(engine).await?;
    let age = last_commit_on.map(|commit| (Utc::now() - commit).num_seconds().max(0) as u64);
    let cores = engine.host.copied_config().target_partitions();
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
            format!("{:?}", tuning.checkpoint_interval.unwrap_or(engine.commit_interval))
        })
        .text("bad_data", |_| bad_data.name())
        .text("definition", |pipeline| &pipeline.definition.sql)
        .finish()
}

pub(super) async fn explain(engine: &Arc<Engine>, name: &TableReference) -> Result<RecordBatch> {
    let pipe = find(engine, name).await?.pipe(engine).await?;
    let plan = BoundPipe::check(engine, pipe).await?.plan.explain();
    Listing::of(&plan.lines().collect::<Vec<_>>()).text("plan", |line| line).finish()
}

async fn find(engine: &Engine, name: &TableReference) -> Result<Pipeline> {
    Pipeline::find(&engine.definitions().await?.streaming, &engine.resolve(name)?)
}

fn heading(pipelines: &[Pipeline]) -> Listing<'_, Pipeline> {
    Listing::of(pipelines)
        .instant("created_on", |pipeline| DateTime::from_timestamp_millis(pipeline.definition.created_on_ms))
        .names(Pipeline::name)
        .text("state", Pipeline::state)
        .text("source", |pipeline| pipeline.definition.source.to_string())
        .text("sink", |pipeline| pipeline.definition.sink.to_string())
}

//! The answer of `SYSTEM$PIPE_STATUS`.

use std::time::SystemTime;

use chrono::{DateTime, Utc};
use datafusion_pipes_exec::table::SqlTable;
use datafusion_pipes_table::{Error as TableError, Table};
use serde_json::{Value, json};

use super::Runtime;
use crate::commit::{InputState, PipeMetrics, Totals, inputs_of};
use crate::context::{Context, ObjectName};
use crate::error::{Error, ErrorKind, Result};

/// The state of a pipe and the totals of its inputs, as JSON. The pipe is bound to find out whether it can run.
pub(crate) async fn pipe_status(runtime: &Runtime, name: &ObjectName) -> Result<String> {
    let context = &runtime.context;
    let definition = context.pipe(name).await?;
    let target = latest_known(context, &definition.target).await?;
    let bound = runtime.pipe(name).checked().await.and_then(|bound| Ok((bound.current_indexes()?, bound)));

    let mut totals = Totals::default();
    if let Some(target) = &target {
        for stored in target.table().position_index(&inputs_of(definition.id)).await?.iter() {
            let (input, position) = stored?;
            totals.add(&InputState::of(&input, &position)?);
        }
    }
    let Totals { counts, last_rejection } = totals;

    let mut status = json!({
        "executionState": match (&bound, &target) {
            _ if definition.paused => "PAUSED",
            (Ok(_), _) => "RUNNING",
            (Err(error), Some(_)) if is_outage(error) || error.kind() == ErrorKind::Retry && !error.is_out_of_memory() => "STALLED_EXECUTION_ERROR",
            (Err(_), None) => "STOPPED_MISSING_TABLE",
            (Err(_), Some(_)) => "STALLED_COMPILATION_ERROR",
        },
        "records": counts.records,
        "rowsInserted": counts.rows,
        "recordsFiltered": counts.filtered,
        "recordsRejected": counts.rejected,
    });
    if let Some(metrics) = runtime.metrics.of_pipe(name) {
        add_losses(&metrics, &mut status);
    }
    if let Some(target) = &target {
        add_commit_health(target.table(), &mut status);
        if let Some(notice) = target.table().pace_notice(context.commit_interval) {
            status["commitNotice"] = json!(notice);
        }
    }
    if let Some(rejection) = last_rejection {
        status["lastRejection"] = json!(rejection.message);
        status["lastRejectionTimestamp"] =
            json!(DateTime::from_timestamp_micros(rejection.at).map(|at| at.to_rfc3339()));
    }
    match bound {
        Err(error) => status["error"] = json!(error.to_string()),
        Ok((indexes, bound)) => {
            let faults: Vec<_> = indexes.iter().flat_map(|index| index.faults()).cloned().collect();
            if !faults.is_empty() {
                status["fault"] = json!(faults.join(". "));
            }
            let dimensions = bound.dimensions().zip(&indexes).map(|((dimension, loaded), index)| {
                let lookups = counts.lookups.get(&dimension.name).copied().unwrap_or_default();
                let described =
                    json!({ "rows": index.rows(), "snapshot": loaded.snapshot, "hits": lookups.hits, "misses": lookups.misses });
                (dimension.name.clone(), described)
            });
            status["dimensions"] = Value::Object(dimensions.collect());
        }
    }
    Ok(status.to_string())
}

/// A table as it is now or, in an outage, as it was last seen.
async fn latest_known(context: &Context, name: &ObjectName) -> Result<Option<SqlTable>> {
    match (context.table(name).await, context.warehouse.last_seen(&name.table_name())) {
        (Err(error), Some(known)) if is_outage(&error) => Ok(Some(SqlTable::new(known)?)),
        (latest, _) => latest,
    }
}

/// Whether a catalog or a store is at fault.
fn is_outage(error: &Error) -> bool {
    let mut causes =
        std::iter::successors(Some(error as &(dyn std::error::Error + 'static)), |&error| error.source());
    causes.any(|cause| matches!(cause.downcast_ref::<TableError>(), Some(TableError::Storage(..))))
}

/// Adds to a pipe's status what its channels in this process accepted and could not commit.
fn add_losses(metrics: &PipeMetrics, status: &mut Value) {
    if let lost @ 1.. = metrics.read().records_lost {
        status["recordsLost"] = json!(lost);
    }
    if let Some((since, error)) = metrics.loss() {
        (status["commitError"], status["commitErrorSince"]) = (json!(error.to_string()), instant(since));
    }
}

fn instant(at: SystemTime) -> Value {
    json!(DateTime::<Utc>::from(at).to_rfc3339())
}

/// Adds to a pipe's status how the commits to its table are going.
fn add_commit_health(table: &Table, status: &mut Value) {
    let health = table.health();
    if let Some(at) = health.last_commit {
        status["lastCommitTimestamp"] = instant(at);
        status["secondsSinceLastCommit"] = json!(at.elapsed().unwrap_or_default().as_secs());
    }
    if let Some(failure) = health.failure {
        status["commitError"] = json!(failure.message);
        status["commitErrorSince"] = instant(failure.since);
    }
}

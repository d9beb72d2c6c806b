//! The answer of `SYSTEM$PIPE_STATUS`.

use chrono::DateTime;
use serde_json::{Value, json};

use super::outage;
use super::progress::{Progress, Totals, stored_inputs};
use crate::engine::Engine;
use crate::error::Result;

/// The state of a pipe and the totals of its inputs, as JSON. The pipe is bound to find out whether it can run.
pub(crate) async fn pipe_status(engine: &Engine, pipe: &str) -> Result<String> {
    let name = engine.pipe_name(pipe).await?;
    let definition = engine.find_pipe(&*engine.definitions().await?, &name).await?;
    let target = outage::latest_known(engine, &definition.target).await?;
    let bound = engine.ingest.pipe(&name).checked(engine).await;

    let mut totals = Totals::default();
    if let Some(target) = &target {
        for (_, position) in stored_inputs(target.table(), definition.id, None).await? {
            totals.add(&Progress::of(&position)?);
        }
    }
    let Totals { counts, last_rejection } = totals;

    let mut status = json!({
        "executionState": match (&bound, &target) {
            _ if definition.paused => "PAUSED",
            (Ok(_), _) => "RUNNING",
            (Err(error), Some(_)) if outage::is_cause_of(error) => "STALLED_EXECUTION_ERROR",
            (Err(_), None) => "STOPPED_MISSING_TABLE",
            (Err(_), Some(_)) => "STALLED_COMPILATION_ERROR",
        },
        "records": counts.records,
        "rowsInserted": counts.rows,
        "recordsFiltered": counts.filtered,
        "recordsRejected": counts.rejected,
    });
    if let Some(target) = &target {
        outage::describe(target.table(), &mut status);
    }
    if let Some(rejection) = last_rejection {
        status["lastRejection"] = json!(rejection.message);
        status["lastRejectionTimestamp"] =
            json!(DateTime::from_timestamp_micros(rejection.at).map(|at| at.to_rfc3339()));
    }
    match bound {
        Err(error) => status["error"] = json!(error.to_string()),
        Ok(bound) => {
            let problems: Vec<&str> =
                bound.indexes.iter().filter_map(|loaded| loaded.problem.as_deref()).collect();
            if !problems.is_empty() {
                status["fault"] =
                    json!(format!("lookups still use the last good version: {}", problems.join("; ")));
            }
            let dimensions = bound.dimensions().map(|(dimension, loaded)| {
                let lookups = counts.lookups.get(&dimension.name).copied().unwrap_or_default();
                let described =
                    json!({ "rows": loaded.index.rows(), "snapshot": loaded.snapshot, "hits": lookups.hits, "misses": lookups.misses });
                (dimension.name.clone(), described)
            });
            status["dimensions"] = Value::Object(dimensions.collect());
        }
    }
    Ok(status.to_string())
}

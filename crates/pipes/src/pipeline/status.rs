//! What `DESCRIBE PIPELINE` says. It comes from the warehouse and the source, so it is the same in every process.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use futures::future::{BoxFuture, join_all};
use serde_json::Value;
use tokio::time::timeout;

use super::{Pipeline, health};
use crate::Pipes;
use crate::engine::Engine;
use crate::error::{Error, ErrorKind, Result};
use crate::ingest::Totals;

#[derive(Default)]
pub(crate) struct Status {
    /// As the connector describes them.
    pub(crate) positions: Value,
    /// In the connector's unit. `None` if the source did not answer.
    pub(crate) lag: Option<u64>,
    pub(crate) totals: Totals,
    pub(crate) last_commit_on: Option<DateTime<Utc>>,
    pub(crate) retrying: bool,
    pub(crate) last_error: Option<String>,
    pub(crate) last_error_on: Option<DateTime<Utc>>,
}

/// How a started pipeline is doing, whichever process runs it.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct PipelineFigures {
    /// As SQL would write it.
    pub name: String,
    /// Whether it has failed, is trying to get past an error, or has a state that could not be read.
    pub is_failing: bool,
    /// The `lag` of `DESCRIBE PIPELINE`. `None` if the source did not answer.
    pub lag: Option<u64>,
}

impl Pipes {
    /// The figures of every started pipeline. It waits no longer than `patience` for the definitions, and as long
    /// again for the sources.
    pub fn pipeline_figures(&self, patience: Duration) -> BoxFuture<'_, Result<Vec<PipelineFigures>>> {
        Box::pin(async move {
            let definitions = timeout(patience, self.engine.definitions()).await.map_err(|_| {
                Error::new(ErrorKind::Retry, format!("the definitions were not read within {patience:?}"))
            })??;
            let mut pipelines = Vec::new();
            for started in definitions.streaming.pipelines().filter(|pipeline| pipeline.started) {
                pipelines.push(Pipeline::new(&definitions.streaming, started.clone())?);
            }
            Ok(join_all(pipelines.iter().map(|pipeline| pipeline.figures(&self.engine, patience))).await)
        })
    }
}

impl Pipeline {
    async fn figures(&self, engine: &Arc<Engine>, patience: Duration) -> PipelineFigures {
        let mut status = Status::default();
        // An error or a silence of the source shows as a lag that is not known.
        let (health, _) = futures::join!(
            timeout(patience, health::read(engine, self)),
            timeout(patience, self.add_progress(engine, &mut status))
        );
        let is_well = matches!(&health, Ok(Ok(health)) if health.as_ref().is_none_or(|it| !it.retrying));
        PipelineFigures {
            name: self.name().to_string(),
            is_failing: !is_well || self.definition.failure.is_some(),
            lag: status.lag,
        }
    }

    pub(crate) fn state(&self) -> &'static str {
        match (&self.definition.failure, self.definition.started) {
            (Some(_), _) => "Failed",
            (None, true) => "Running",
            (None, false) => "Stopped",
        }
    }

    pub(crate) async fn status(&self, engine: &Arc<Engine>) -> Result<Status> {
        let mut status = Status::default();
        if let Some(health) = health::read(engine, self).await? {
            status.retrying = health.retrying && self.definition.should_run();
            status.last_error_on = DateTime::from_timestamp_micros(health.since);
            status.last_error = Some(health.error);
        }
        status.last_error = self.definition.failure.clone().or(status.last_error);
        // What stands in the way of the status stands in the way of the pipeline too, whether or not it is running.
        if let Err(error) = self.add_progress(engine, &mut status).await
            && !status.retrying
            && self.definition.failure.is_none()
        {
            (status.last_error, status.last_error_on) = (Some(error.to_string()), Some(Utc::now()));
        }
        Ok(status)
    }

    async fn add_progress(&self, engine: &Arc<Engine>, status: &mut Status) -> Result<()> {
        let table = self.sink()?.table;
        let positions = self.positions(engine).await?.ok_or_else(|| Error::not_found("table", table))?;
        let inputs = || positions.iter().map(|(_, progress)| progress);
        inputs().for_each(|progress| status.totals.add(progress));
        let last_commit_on = inputs().map(|progress| progress.committed_on).max();
        status.last_commit_on = last_commit_on.and_then(DateTime::from_timestamp_micros);
        let connector = self.connector()?;
        status.positions = connector.describe(&positions);
        status.lag = Some(connector.lag(engine, self, &positions).await?);
        Ok(())
    }
}

//! What `DESCRIBE PIPELINE` says. It comes from the warehouse and the source, so it is the same in every process.

use std::time::Duration;

use chrono::{DateTime, Utc};
use futures::future::join_all;
use serde_json::Value;
use tokio::time;

use super::{Pipeline, Runners};
use crate::commit::Totals;
use crate::context::Tuning;
use crate::error::{Error, ErrorKind, Result};

#[derive(Default)]
pub(crate) struct Status {
    /// As the source describes them.
    pub(crate) positions: Value,
    /// In the source's unit. `None` if it did not answer.
    pub(crate) lag: Option<u64>,
    pub(crate) totals: Totals,
    pub(crate) last_commit_on: Option<DateTime<Utc>>,
    /// Why it commits less often than it was told to.
    pub(crate) commit_notice: Option<String>,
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

impl Pipeline {
    pub(crate) fn state(&self) -> &'static str {
        match (&self.definition.failure, self.definition.started) {
            (Some(_), _) => "Failed",
            (None, true) => "Running",
            (None, false) => "Stopped",
        }
    }
}

impl Runners {
    /// The figures of every started pipeline.
    pub(crate) async fn figures(&self, timeout: Duration) -> Result<Vec<PipelineFigures>> {
        let definitions =
            time::timeout(timeout, self.runtime.context.definitions()).await.map_err(|_| {
                Error::new(ErrorKind::Retry, format!("the definitions were not read within {timeout:?}"))
            })??;
        let pipelines = Pipeline::all(&definitions.streaming, |pipeline| pipeline.started)?;
        Ok(join_all(pipelines.iter().map(|pipeline| self.figures_of(pipeline, timeout))).await)
    }

    async fn figures_of(&self, pipeline: &Pipeline, timeout: Duration) -> PipelineFigures {
        let mut status = Status::default();
        // If the source fails or is silent, the lag stays unknown.
        let (health, _) = futures::join!(
            time::timeout(timeout, self.health.read(pipeline)),
            time::timeout(timeout, self.add_positions(pipeline, &mut status))
        );
        let is_well = matches!(&health, Ok(Ok(health)) if health.as_ref().is_none_or(|it| !it.retrying));
        let is_failing = !is_well || pipeline.definition.failure.is_some();
        PipelineFigures { name: pipeline.name().to_string(), is_failing, lag: status.lag }
    }

    pub(crate) async fn status(&self, pipeline: &Pipeline) -> Result<Status> {
        let (mut status, definition) = (Status::default(), &pipeline.definition);
        if let Some(health) = self.health.read(pipeline).await? {
            status.retrying = health.retrying && definition.should_run();
            status.last_error_on = DateTime::from_timestamp_micros(health.since);
            status.last_error = Some(health.error);
        }
        status.last_error = definition.failure.clone().or(status.last_error);
        // An error here would stop the pipeline too, so it is shown whether or not the pipeline is running.
        if let Err(error) = self.add_positions(pipeline, &mut status).await
            && !status.retrying
            && definition.failure.is_none()
        {
            (status.last_error, status.last_error_on) = (Some(error.to_string()), Some(Utc::now()));
        }
        Ok(status)
    }

    async fn add_positions(&self, pipeline: &Pipeline, status: &mut Status) -> Result<()> {
        let (source, stored) = pipeline.positions(&self.runtime.context).await?;
        for (_, state) in stored.scan() {
            status.totals.add(&state);
            status.last_commit_on =
                status.last_commit_on.max(DateTime::from_timestamp_micros(state.committed_on));
        }
        let interval = Tuning::of(&pipeline.definition.options)?.checkpoint_interval;
        status.commit_notice =
            stored.table.pace_notice(interval.unwrap_or(self.runtime.context.commit_interval));
        status.positions = source.describe(&stored)?;
        status.lag = source.lag(&stored).await?;
        Ok(())
    }
}

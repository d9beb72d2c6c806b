//! What `DESCRIBE PIPELINE` says. It comes from the warehouse and the source, so it is the same in every process.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde_json::Value;

use super::{Pipeline, health};
use crate::engine::Engine;
use crate::error::{Error, Result};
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

impl Pipeline {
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

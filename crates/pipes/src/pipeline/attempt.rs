//! One go at running a pipeline, from its stored positions to the first fault.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use datafusion_pipes_sql::statement::Reposition;
use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::health::{self, Event};
use super::intake::{Intake, Until};
use super::positions::Positions;
use super::{DrainReport, Fault, Pipeline};
use crate::engine::Engine;
use crate::error::{Error, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
pub(super) const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// The pauses between attempts that keep meeting a passing fault.
pub(super) fn pauses() -> impl Iterator<Item = Duration> {
    let backoff = ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_delay(LONGEST_PAUSE);
    backoff.without_max_times().with_jitter().build()
}

impl Pipeline {
    /// However it ends, what was accepted has been committed if that could be done, and a fault is in the status.
    pub(super) fn attempt<'a>(
        &'a self,
        engine: &'a Arc<Engine>,
        until: Until,
        stop: &'a CancellationToken,
        report: &'a mut DrainReport,
    ) -> BoxFuture<'a, Result<(), Fault>> {
        Box::pin(async move {
            let outcome = self.feed(engine, until, stop, report).await;
            match &outcome {
                Ok(()) | Err(Fault::Overtaken) => {}
                Err(Fault::Passing(error)) => health::record(engine, self, Event::Retrying(error)).await,
                Err(Fault::Lasting(error)) => self.fail(engine, error).await?,
            }
            outcome
        })
    }

    async fn feed(
        &self,
        engine: &Arc<Engine>,
        until: Until,
        stop: &CancellationToken,
        report: &mut DrainReport,
    ) -> Result<(), Fault> {
        let mut feed = self.connector()?.feed();
        let Some(opened) = stop.run_until_cancelled(Intake::open(engine, self, until, report)).await else {
            return Ok(());
        };
        let mut intake = opened?;
        let ending = stop.run_until_cancelled(feed.run(&mut intake)).await;
        let committed = intake.flush().await;
        feed.close().await;
        intake.close();
        match (ending, committed) {
            // The record that stopped it may be one that a rival has long since passed.
            (_, Err(Fault::Overtaken)) => Err(Fault::Overtaken),
            (Some(Err(fault)), _) | (_, Err(fault)) => Err(fault),
            _ => Ok(()),
        }
    }

    /// Stops the pipeline in every process, unless it has been changed since this attempt began.
    async fn fail(&self, engine: &Engine, error: &Error) -> Result<(), Fault> {
        if !self.is_in(&engine.definitions().await?.streaming) {
            return Err(Fault::Overtaken);
        }
        health::record(engine, self, Event::GaveUp(error)).await;
        if self.set_failure(engine, Some(error.to_string())).await? { Ok(()) } else { Err(Fault::Overtaken) }
    }

    pub(super) async fn set_failure(&self, engine: &Engine, failure: Option<String>) -> Result<bool> {
        let setting = engine.update_definitions(|definitions| {
            let is_current = self.is_in(&definitions.streaming);
            if let Some(stored) = definitions.streaming.pipeline_mut(self.name()).filter(|_| is_current) {
                stored.failure.clone_from(&failure);
            }
            Ok(is_current)
        });
        setting.await
    }

    /// The stored positions, if the table exists.
    pub(super) async fn positions(&self, engine: &Engine) -> Result<Option<Positions>> {
        let Some(table) = engine.table(&self.sink()?.table).await? else { return Ok(None) };
        Positions::read(table.table().clone(), self.definition.id, self.connector()?.input_kind())
            .await
            .map(Some)
    }

    /// Fixes where a pipeline that has never run will start, if that depends on the moment.
    pub(crate) async fn fix_start(&self, engine: &Engine) -> Result<()> {
        let Some(positions) = self.positions(engine).await? else { return Ok(()) };
        if let Err(Fault::Passing(error) | Fault::Lasting(error)) =
            self.connector()?.fix_start(self, &positions).await
        {
            // Its runner tries again.
            health::record(engine, self, Event::Retrying(&error)).await;
        }
        Ok(())
    }

    /// `ALTER PIPELINE ... RESET` or `SKIP`
    pub(crate) async fn reposition(&self, engine: &Arc<Engine>, change: &Reposition) -> Result<()> {
        loop {
            let table = self.sink()?.table;
            let positions = self.positions(engine).await?.ok_or_else(|| Error::not_found("table", table))?;
            let moves = self.connector()?.reposition(engine, self, &positions, change).await?;
            match positions.commit(moves).await {
                Err(Fault::Overtaken) => {}
                Err(Fault::Passing(error) | Fault::Lasting(error)) => return Err(error),
                Ok(()) => return Ok(()),
            }
        }
    }
}

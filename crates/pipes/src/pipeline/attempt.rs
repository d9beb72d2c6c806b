//! One attempt at running a pipeline, from its stored positions to the first error.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::health::Event;
use super::{DrainReport, Pipeline, Runners};
use crate::context::{Backoff, BadData};
use crate::error::{Error, Result};
use crate::runtime::{CommitPolicy, RunningPipe};
use crate::sources::{Connected, Owner, RunOptions, SourceContext, SourceError, Until};

/// The delays between attempts that keep meeting a retryable error.
pub(super) const BACKOFF: Backoff =
    Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(30) };

/// One version of a pipeline, and the process that runs it.
#[derive(Clone)]
pub(super) struct Attempt {
    pub(super) runners: Arc<Runners>,
    pub(super) pipeline: Arc<Pipeline>,
}

impl Attempt {
    /// However it ends, what was accepted has been committed if that could be done, and an error is in the status.
    pub(super) fn run<'a>(
        &'a self,
        until: Until,
        stop: &'a CancellationToken,
        report: &'a mut DrainReport,
    ) -> BoxFuture<'a, Result<(), SourceError>> {
        Box::pin(async move {
            let outcome = self.run_source(until, stop, report).await;
            match &outcome {
                Ok(()) | Err(SourceError::Fenced) => {}
                Err(SourceError::Retryable(error)) => self.record(Event::Retrying(error)).await,
                Err(SourceError::Fatal(error)) => self.fail(error).await?,
            }
            outcome
        })
    }

    async fn run_source(
        &self,
        until: Until,
        stop: &CancellationToken,
        report: &mut DrainReport,
    ) -> Result<(), SourceError> {
        let mut source = self.pipeline.source(&self.runners.runtime.context)?;
        let Some(opened) = stop.run_until_cancelled(self.open(&*source, until, report)).await else {
            return Ok(());
        };
        let (mut context, columns) = opened?;
        let ending = stop.run_until_cancelled(source.run(&mut context)).await;
        let committed = context.flush().await;
        source.close().await;
        report.add(context, columns);
        match (ending, committed) {
            // The record that stopped the source may be one that another process has long since passed.
            (_, Err(SourceError::Fenced)) => Err(SourceError::Fenced),
            (Some(Err(error)), _) | (_, Err(error)) => Err(error),
            _ => Ok(()),
        }
    }

    async fn open(
        &self,
        source: &dyn Connected,
        until: Until,
        report: &mut DrainReport,
    ) -> Result<(SourceContext, Vec<(usize, String)>)> {
        let (runtime, pipeline) = (&self.runners.runtime, &self.pipeline);
        // The source or the sink may have been replaced since the pipeline was checked.
        pipeline.sink()?.check_apart_from(source).await?;
        let tuning = pipeline.tuning()?;
        let pipe = runtime.private_pipe(pipeline.pipe(&runtime.context).await?);
        let bound = pipe.checked().await?;
        report.error_table = bound.error_table_name();

        let interval = tuning.checkpoint_interval.unwrap_or(runtime.context.commit_interval);
        let policy = Some(CommitPolicy { interval, parallelism: tuning.parallelism });
        let stop_at_bad_record = (pipeline.bad_data()? == BadData::Fail).then(|| {
            format!(
                "The pipeline stopped before this record, since bad_data is 'fail'. To set it aside and go on, \
                 run ALTER PIPELINE {0} SET (bad_data = 'log') and START PIPELINE {0}",
                pipeline.name()
            )
        });
        let options = RunOptions { until, policy, stop_at_bad_record };
        let target = (&bound.definition, bound.table());
        let context = SourceContext::new(runtime, &pipe, target, source, self.clone(), options);
        Ok((context, bound.definition.columns_to_fill(&bound.target)))
    }

    /// Stops the pipeline in every process, unless it has been changed since this attempt began.
    async fn fail(&self, error: &Error) -> Result<(), SourceError> {
        self.check_unchanged().await?;
        self.record(Event::GaveUp(error)).await;
        if self.set_failure(Some(error.redacted().to_owned())).await? {
            Ok(())
        } else {
            Err(SourceError::Fenced)
        }
    }

    /// Returns false, having stored nothing, if the pipeline has been changed.
    pub(super) async fn set_failure(&self, failure: Option<String>) -> Result<bool> {
        let setting = self.runners.runtime.context.update_definitions(|definitions| {
            let is_current = self.pipeline.is_in(&definitions.streaming);
            if let Some(stored) =
                definitions.streaming.pipeline_mut(self.pipeline.name()).filter(|_| is_current)
            {
                stored.failure.clone_from(&failure);
            }
            Ok(is_current)
        });
        setting.await
    }

    pub(super) async fn record(&self, event: Event<'_>) {
        self.runners.health.record(&self.pipeline, event).await;
    }

    async fn check_unchanged(&self) -> Result<(), SourceError> {
        let definitions = self.runners.runtime.context.definitions().await?;
        if self.pipeline.is_in(&definitions.streaming) { Ok(()) } else { Err(SourceError::Fenced) }
    }
}

impl Owner for Attempt {
    fn check_definition<'a>(&'a self, _: &'a RunningPipe) -> BoxFuture<'a, Result<(), SourceError>> {
        Box::pin(self.check_unchanged())
    }

    fn report_health<'a>(&'a self, problem: Option<&'a Error>) -> BoxFuture<'a, ()> {
        Box::pin(self.record(problem.map_or(Event::Recovered, Event::Retrying)))
    }
}

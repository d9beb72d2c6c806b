//! What a feed submits its records to, for the length of one attempt.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion_pipes_sql::statement::SourceColumn;
use datafusion_pipes_table::Table;

use super::positions::Positions;
use super::{BadData, DrainReport, Fault, Pipeline, health};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::ingest::{Batch, Committer, InputKind, Lane, Mark, Pace, RunningPipe, Work};

const HEALTH_INTERVAL: Duration = Duration::from_mins(1);

/// When an attempt is over, if nothing stops it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Until {
    Stopped,
    /// All that the source held at the start is committed.
    CaughtUp,
}

pub(crate) struct Intake<'a> {
    pub(super) engine: &'a Arc<Engine>,
    pub(super) pipeline: &'a Pipeline,
    pub(super) until: Until,
    pub(super) checkpoint_interval: Duration,
    /// The source's, as the plan has them.
    pub(super) columns: Vec<SourceColumn>,
    /// Gains each lane's counts when that is retired.
    pub(super) report: &'a mut DrainReport,
    pipe: Arc<RunningPipe>,
    committer: Arc<Committer>,
    bad_data: BadData,
    kind: InputKind,
    lanes: HashMap<Arc<str>, Arc<Lane>>,
    definitions_checked: Instant,
    /// When the status was last seen to show no fault. Another process may have left one there since.
    seen_healthy: Option<Instant>,
}

impl<'a> Intake<'a> {
    pub(super) async fn open(
        engine: &'a Arc<Engine>,
        pipeline: &'a Pipeline,
        until: Until,
        report: &'a mut DrainReport,
    ) -> Result<Self> {
        let connector = pipeline.connector()?;
        // The source or the sink may have been replaced since the pipeline was checked.
        connector.check_apart_from(engine, &pipeline.sink()?).await?;
        let (tuning, kind) = (pipeline.tuning()?, connector.input_kind());
        let pipe = Arc::new(RunningPipe::of(pipeline.pipe(engine).await?));
        let bound = pipe.checked(engine).await?;
        report.error_table = bound.error_table_name();
        let checkpoint_interval = tuning.checkpoint_interval.unwrap_or(engine.commit_interval);
        // A range of changes cannot be committed in part, so its feed says when.
        let interval = if kind == InputKind::Changes { Duration::MAX } else { checkpoint_interval };
        Ok(Self {
            committer: engine
                .own_committer(bound.table(), Pace { interval, parallelism: tuning.parallelism }),
            columns: bound.definition.reads.iter().flat_map(|reads| reads.source.columns.clone()).collect(),
            bad_data: pipeline.bad_data()?,
            lanes: HashMap::new(),
            definitions_checked: Instant::now(),
            seen_healthy: None,
            engine,
            pipeline,
            until,
            checkpoint_interval,
            report,
            pipe,
            kind,
        })
    }

    /// The sink's table as it is now.
    pub(super) async fn table(&mut self) -> Result<Table, Fault> {
        let table = self.committer.current_table().await;
        // After the table: DROP removes the definition first, so positions that it removed never pass for new.
        self.check_definitions().await?;
        Ok(table?)
    }

    pub(super) async fn positions(&mut self) -> Result<Positions, Fault> {
        Ok(Positions::read(self.table().await?, self.pipeline.definition.id, self.kind).await?)
    }

    /// Starts on `input` at its position in `table`, which must be no older than the input's last lane.
    pub(super) async fn open_lane(&mut self, table: &Table, input: &str) -> Result<Arc<Lane>> {
        let id = self.kind.id(self.pipeline.definition.id, input);
        let stored = table.position(&id).await?;
        let lane = self.committer.enlist(Lane::resume(id, self.kind, input, stored.as_ref())?);
        if let Some(earlier) = self.lanes.insert(Arc::clone(&lane.name), Arc::clone(&lane)) {
            self.report.add(&earlier);
        }
        Ok(lane)
    }

    /// Whether a lane of `input` has not been retired.
    pub(super) fn is_open(&self, input: &str) -> bool {
        self.lanes.contains_key(input)
    }

    /// Lets go of the lanes that have nothing more to commit. The feed must be done with them.
    pub(super) fn retire_settled(&mut self) {
        for (_, lane) in self.lanes.extract_if(|_, lane| lane.is_settled()) {
            self.report.add(&lane);
        }
    }

    /// Accepts records, after waiting for room.
    pub(super) async fn submit(&self, lane: &Arc<Lane>, (batch, mark): (Batch, Mark)) -> Result<(), Fault> {
        let bound = self.pipe.accepting(self.engine).await?;
        let work = Work { pipe: Arc::clone(&self.pipe), bound, batch, ran: None };
        let submitted = match self.bad_data {
            BadData::Fail => self.committer.submit_until_bad(lane, mark, work).await,
            BadData::Log | BadData::Drop => {
                self.committer.submit(lane, mark, Some(work)).await.map(|()| None)
            }
        };
        let Some(bad) = submitted.map_err(|error| fault_of(lane, error))? else { return Ok(()) };
        Err(Fault::Lasting(Error::invalid_input(format!(
            "{bad}\nThe pipeline stopped before this record, since bad_data is 'fail'. To set it aside and go on, \
             run ALTER PIPELINE {0} SET (bad_data = 'log') and START PIPELINE {0}",
            self.pipeline.name()
        ))))
    }

    /// Moves a position past no record.
    pub(super) async fn mark(&self, lane: &Arc<Lane>, mark: Mark) -> Result<(), Fault> {
        self.committer.submit(lane, mark, None).await.map_err(|error| fault_of(lane, error))
    }

    /// Fails if a commit has, or if the pipeline has changed. A feed calls this often, also while it is idle.
    pub(super) async fn check(&mut self) -> Result<(), Fault> {
        self.check_lanes()?;
        self.engine.ingest.check_running()?;
        if self.definitions_checked.elapsed()
            >= self.engine.commit_interval.min(super::runners::WATCH_INTERVAL)
        {
            self.table().await?;
        }
        Ok(())
    }

    /// Waits, and ends early with whatever [`Self::check`] finds.
    pub(super) async fn rest(&mut self, time: Duration) -> Result<(), Fault> {
        let started = Instant::now();
        while let Some(left) = time.checked_sub(started.elapsed()) {
            tokio::time::sleep(left.min(super::runners::WATCH_INTERVAL)).await;
            self.check().await?;
        }
        Ok(())
    }

    /// Commits everything accepted.
    pub(super) async fn flush(&self) -> Result<(), Fault> {
        let committed = self.committer.drain().await;
        self.check_lanes()?;
        Ok(committed?)
    }

    /// Says in the status that the source can be read. It waits for a commit, if one is due, to prove the sink too.
    pub(super) async fn report_healthy(&mut self) {
        let is_proven = || {
            self.report.records > 0
                || self.lanes.values().all(|lane| lane.is_settled())
                || self.lanes.values().any(|lane| lane.committed().counts.records > 0)
        };
        if self.seen_healthy.is_none_or(|seen| seen.elapsed() >= HEALTH_INTERVAL) && is_proven() {
            health::record(self.engine, self.pipeline, health::Event::Recovered).await;
            self.seen_healthy = Some(Instant::now());
        }
    }

    /// Shows in the status a fault that does not end the attempt.
    pub(super) async fn report_trouble(&mut self, error: &Error) {
        health::record(self.engine, self.pipeline, health::Event::Retrying(error)).await;
        self.seen_healthy = None;
    }

    /// Counts what the remaining lanes committed.
    pub(super) fn close(self) {
        self.lanes.values().for_each(|lane| self.report.add(lane));
    }

    fn check_lanes(&self) -> Result<(), Fault> {
        self.lanes.values().try_for_each(|lane| lane.check().map_err(|error| fault_of(lane, error)))
    }

    async fn check_definitions(&mut self) -> Result<(), Fault> {
        self.definitions_checked = Instant::now();
        if self.pipeline.is_in(&self.engine.definitions().await?.streaming) {
            Ok(())
        } else {
            Err(Fault::Overtaken)
        }
    }
}

fn fault_of(lane: &Lane, error: Error) -> Fault {
    if lane.is_fenced() { Fault::Overtaken } else { Fault::Passing(error) }
}

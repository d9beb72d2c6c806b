//! The writer of one input: what it has submitted, how much of that is committed, and whether it has failed.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use datafusion_pipes_table::{Advance, Expect, InputId, Table};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use uuid::Uuid;

use super::metrics::{PipeMetrics, Uncommitted};
use super::state::LastRejection;
use super::{ChunkOutput, InputProperties, InputState, SourcePosition, Summary, Task, WriterError};
use crate::context::now_micros;
use crate::error::{Error, ErrorKind, Result};

/// Its commits land only while the table holds the position that it last saw there.
pub(crate) struct InputWriter {
    pub(crate) input: InputId,
    pub(crate) properties: &'static InputProperties,
    /// What a user calls the input.
    pub(crate) name: Arc<str>,
    /// The metrics of its pipe, once it has had records.
    pub(crate) metrics: OnceLock<Arc<PipeMetrics>>,
    epoch: Uuid,
    status: watch::Sender<Status>,
}

#[derive(Default)]
struct Status {
    committed: Committed,
    /// How many chunks have been accepted.
    accepted: u64,
    /// How many records of the input have been given a number, by this writer or earlier ones.
    numbered: u64,
    /// The chunks with records that are not yet committed, each with its number among the accepted.
    uncommitted: VecDeque<(u64, Uncommitted)>,
    failure: Option<Error>,
    is_fenced: bool,
    /// How often a commit has been delayed, and the error of the last delay.
    delays: (u64, Option<Error>),
}

/// A writer as of one commit.
#[derive(Clone)]
pub(super) struct Committed {
    /// What the table holds for the input.
    stored: Expect,
    chunks: u64,
    state: InputState,
    /// The part of `state.counts` that this writer committed.
    summary: Summary,
}

impl InputWriter {
    /// A writer for the input `name` of `pipe`, which goes on from that input's position in `table`.
    pub(crate) async fn resume(
        table: &Table,
        pipe: Uuid,
        properties: &'static InputProperties,
        name: &str,
    ) -> Result<Self> {
        let input = properties.id(pipe, name);
        let Some(stored) = table.position(&input).await? else {
            return Ok(Self::new(input, properties, name));
        };
        let state = InputState::of(&input, &stored)?;
        let mut writer = Self::new(input, properties, name);
        if !properties.new_epoch_on_open {
            writer.epoch = stored.epoch;
        }
        writer.status.send_modify(|status| {
            let counts = &state.counts;
            status.numbered = counts.records.saturating_sub(counts.refused + counts.tombstones);
            (status.committed.stored, status.committed.state) = (Expect::of(Some(&stored)), state);
        });
        Ok(writer)
    }

    /// A writer for an input that has no stored position.
    pub(crate) fn new(input: InputId, properties: &'static InputProperties, name: &str) -> Self {
        let (metrics, status) = Default::default();
        Self { input, properties, name: name.into(), metrics, epoch: Uuid::new_v4(), status }
    }

    /// A writer that replaces this one's stored position, and starts the input from its beginning.
    pub(crate) fn restarted(&self) -> Self {
        let writer = Self::new(self.input.clone(), self.properties, &self.name);
        writer.status.send_modify(|status| status.committed.stored = self.status.borrow().committed.stored);
        writer
    }

    /// The input's committed state.
    pub(crate) fn state(&self) -> InputState {
        self.status.borrow().committed.state.clone()
    }

    /// One field of the input's committed position.
    pub(crate) fn position<T: DeserializeOwned>(&self, field: &str) -> Result<Option<T>> {
        self.status.borrow().committed.state.get(field)
    }

    /// What this writer has committed.
    pub(crate) fn summary(&self) -> Summary {
        self.status.borrow().committed.summary.clone()
    }

    /// How many records of the input come before the next chunk.
    pub(crate) fn records_before(&self) -> u64 {
        self.status.borrow().numbered
    }

    /// How many chunks have been accepted.
    pub(crate) fn accepted(&self) -> u64 {
        self.status.borrow().accepted
    }

    /// Fails if the writer has failed.
    pub(crate) fn check(&self) -> Result<()> {
        self.status.borrow().failure.clone().map_or(Ok(()), Err)
    }

    /// Whether the writer failed because another has moved its position.
    pub(crate) fn is_fenced(&self) -> bool {
        self.status.borrow().is_fenced
    }

    /// Whether everything accepted so far is committed.
    pub(crate) fn is_settled(&self) -> bool {
        let status = self.status.borrow();
        status.committed.chunks >= status.accepted
    }

    /// Waits until everything accepted so far is committed. It also fails if that commit is delayed.
    pub(crate) async fn settled(&self) -> Result<()> {
        let (accepted, delays) = (self.accepted(), self.status.borrow().delays.0);
        let mut changes = self.status.subscribe();
        let is_done = |status: &Status| status.committed.chunks >= accepted || status.failure.is_some();
        let status = changes.wait_for(|status| is_done(status) || status.delays.0 > delays).await;
        let status = status.map_err(Error::stopped)?;
        let failure = if is_done(&status) { &status.failure } else { &status.delays.1 };
        failure.clone().map_or(Ok(()), Err)
    }

    /// Waits until the first `chunks` are committed, whatever becomes of the writer afterwards.
    pub(crate) async fn reached(&self, chunks: u64) -> Result<()> {
        let mut changes = self.status.subscribe();
        let has_reached = |status: &Status| status.committed.chunks >= chunks;
        let status = changes.wait_for(|status| has_reached(status) || status.failure.is_some()).await;
        let status = status.map_err(Error::stopped)?;
        status.failure.clone().filter(|_| !has_reached(&status)).map_or(Ok(()), Err)
    }

    /// Counts a chunk as accepted. `task` runs its records, if it has any.
    pub(super) fn accept(&self, task: Option<&Task>) -> Result<()> {
        self.check()?;
        // This wakes nobody: thousands may be waiting for a commit, and none of them for this.
        self.status.send_if_modified(|status| {
            status.accepted += 1;
            status.numbered += task.map_or(0, |task| task.records as u64);
            if let Some((task, metrics)) = task.zip(self.metrics.get()) {
                status.uncommitted.push_back((status.accepted, metrics.accept(task)));
            }
            false
        });
        Ok(())
    }

    /// Counts more records in the chunk that was accepted as number `chunk`, unless another has come since.
    pub(crate) fn extend(&self, chunk: u64, records: usize, bytes: usize) -> bool {
        let mut is_last = false;
        self.status.send_if_modified(|status| {
            if let Some((_, last)) = status.uncommitted.back_mut().filter(|(number, _)| *number == chunk)
                && status.accepted == chunk
            {
                (last.records, last.bytes) = (last.records + records as u64, last.bytes + bytes);
                (status.numbered, is_last) = (status.numbered + records as u64, true);
            }
            false
        });
        is_last
    }

    pub(super) fn committed(&self) -> Committed {
        self.status.borrow().committed.clone()
    }

    /// The move from the committed position to `next`.
    pub(super) fn advance(&self, next: &Committed) -> Result<Advance> {
        let to = Some(next.state.to_stored(self.epoch)?);
        Ok(Advance { input: self.input.clone(), from: next.stored, to, finished: self.properties.is_finite })
    }

    /// Records that the move to `next` has landed.
    pub(super) fn confirm(&self, mut next: Committed) {
        next.stored = Expect::At { epoch: self.epoch, offset: next.state.counts.records };
        self.status.send_modify(|status| {
            let mut bytes = 0;
            while let Some((_, chunk)) = status.uncommitted.pop_front_if(|(number, _)| *number <= next.chunks)
            {
                bytes += chunk.bytes;
            }
            if let Some(metrics) = self.metrics.get() {
                metrics.add_committed(
                    &self.name,
                    &status.committed.summary.counts,
                    &next.summary.counts,
                    bytes,
                );
            }
            status.committed = next;
        });
    }

    /// Tells whoever waits for the commit of `error`. Unless that is a delay, the writer has failed.
    ///
    /// The first failure is the one that it keeps reporting.
    pub(super) fn report(&self, error: WriterError) {
        let explained = (self.properties.explain)(&self.name, error);
        self.status.send_modify(|status| match error {
            WriterError::Delayed(_) => status.delays = (status.delays.0 + 1, Some(explained)),
            _ if status.failure.is_some() => {}
            _ => {
                let records = status.uncommitted.drain(..).map(|(_, chunk)| chunk.records).sum();
                // Only a channel retries through an outage, as only it cannot read its records again.
                // After a fence the next writer sends them again, and a table that is gone would not have kept them.
                if let (WriterError::Failed(cause), Some(metrics)) = (error, self.metrics.get())
                    && self.properties.retries_through_outage
                    && cause.kind() != ErrorKind::ReopenChannel
                    && records > 0
                {
                    metrics.add_lost(&self.name, records, &explained);
                }
                (status.failure, status.is_fenced) = (Some(explained), matches!(error, WriterError::Fenced));
            }
        });
    }
}

impl Default for Committed {
    fn default() -> Self {
        Self { stored: Expect::of(None), chunks: 0, state: InputState::new(), summary: Summary::default() }
    }
}

impl Committed {
    /// Adds the writer's next chunk.
    pub(super) fn add(&mut self, position: Option<&SourcePosition>, output: &ChunkOutput) {
        let state = &mut self.state;
        self.chunks += 1;
        self.summary.add(&output.summary);
        state.committed_on = now_micros();
        state.counts += &output.summary.counts;
        state.position.update(position.cloned().unwrap_or_default());
        if let Some(message) = output.last_rejection.clone() {
            let token = output.last_rejection_token.as_deref().or(state.position.token()).map(str::to_owned);
            state.last_rejection =
                Some(LastRejection { message, redacted: true, at: state.committed_on, token });
        }
    }
}

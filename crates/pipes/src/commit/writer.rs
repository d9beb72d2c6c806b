//! One writer's hold on one input: what it has had accepted, what of that is committed, and whether it is dead.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use datafusion_pipes_source::{Bookmark, Cursor, Stamp};
use datafusion_pipes_table::{Advance, Expect, InputId, Position};
use tokio::sync::watch;
use uuid::Uuid;

use super::job::{Landed, Work};
use super::meter::{Meter, Meters, Waiting};
use super::progress::{Counts, InputKind, LastRejection, Progress};
use super::rejected::{KEPT_EXAMPLES, PortableRejection, RejectedRecord};
use super::workers::stopped;
use crate::error::{Error, ErrorKind, Result};
use crate::streams::Consumption;

pub(crate) struct Lane {
    pub(crate) input: InputId,
    pub(crate) kind: InputKind,
    /// What a user calls the input.
    pub(crate) name: Arc<str>,
    epoch: Uuid,
    state: watch::Sender<State>,
    /// That of its pipe, once it has had a chunk.
    pub(super) meter: OnceLock<Arc<Meter>>,
}

struct State {
    committed: Committed,
    /// How many submissions have been accepted.
    accepted: u64,
    /// How many records of the input have been given a number, by this lane or earlier ones.
    numbered: u64,
    /// The chunks that are not yet committed, each with the number of its submission.
    waiting: VecDeque<(u64, Waiting)>,
    failure: Option<Error>,
    is_fenced: bool,
    /// How often a commit has been put off, and why it last was.
    delays: (u64, Option<Error>),
}

/// A lane as of one commit.
#[derive(Clone)]
pub(crate) struct Committed {
    /// What the table holds for the input.
    stored: Expect,
    submissions: u64,
    pub(crate) progress: Progress,
    /// The part of `progress.counts` that is this lane's own.
    pub(crate) counts: Counts,
    pub(crate) first_rejected: Vec<RejectedRecord>,
}

/// How far an input has got once a submission is committed.
#[derive(Clone)]
pub(crate) enum Mark {
    Opened,
    /// An append to a channel. Without a token, the last one stands.
    Token(Option<String>),
    Bookmark(Bookmark),
    /// This version of a watched file has been read to its end.
    Ended(Stamp),
    Cursor(Cursor),
    /// No place to resume at. It commits only together with a later submission that has one.
    Part,
    /// The commit must also consume this much of a stream.
    Changes(Arc<Consumption>),
}

impl Lane {
    /// A lane that goes on from `stored`, and commits only while the table still holds that.
    ///
    /// A channel takes a new epoch, which fences its previous writer for good. Other inputs keep the stored
    /// one, so rivals simply race for each range.
    pub(crate) fn resume(
        input: InputId,
        kind: InputKind,
        name: &str,
        stored: Option<&Position>,
    ) -> Result<Self> {
        let progress = stored.map_or_else(|| Ok(Progress::new()), |stored| Progress::of(&input, stored))?;
        let epoch =
            stored.filter(|_| kind != InputKind::Channel).map_or_else(Uuid::new_v4, |stored| stored.epoch);
        Ok(Self::new(input, kind, name, stored, epoch, progress))
    }

    /// A lane that replaces `stored`, and starts the input from its beginning.
    pub(crate) fn restart(input: InputId, kind: InputKind, name: &str, stored: Option<&Position>) -> Self {
        Self::new(input, kind, name, stored, Uuid::new_v4(), Progress::new())
    }

    fn new(
        input: InputId,
        kind: InputKind,
        name: &str,
        stored: Option<&Position>,
        epoch: Uuid,
        progress: Progress,
    ) -> Self {
        let numbered =
            progress.counts.records.saturating_sub(progress.counts.refused + progress.counts.tombstones);
        let stored = Expect::of(stored);
        let committed = Committed {
            stored,
            submissions: 0,
            progress,
            counts: Counts::default(),
            first_rejected: Vec::new(),
        };
        let state = watch::Sender::new(State {
            committed,
            accepted: 0,
            numbered,
            waiting: VecDeque::new(),
            failure: None,
            is_fenced: false,
            delays: (0, None),
        });
        Self { input, kind, name: Arc::from(name), epoch, state, meter: OnceLock::new() }
    }

    pub(crate) fn committed(&self) -> Committed {
        self.state.borrow().committed.clone()
    }

    /// How many records come before the next submission.
    pub(crate) fn numbered(&self) -> u64 {
        self.state.borrow().numbered
    }

    /// Fails if the lane is dead.
    pub(crate) fn check(&self) -> Result<()> {
        self.state.borrow().failure.clone().map_or(Ok(()), Err)
    }

    /// Counts a submission as accepted.
    pub(super) fn accept(&self, meters: &Meters, work: Option<&Work>) -> Result<()> {
        self.check()?;
        // Quietly, since nobody waits for this, and thousands may be waiting for a commit.
        self.state.send_if_modified(|state| {
            state.accepted += 1;
            if let Some(Work { bound, batch, .. }) = work {
                let meter = self.meter.get_or_init(|| meters.of(&bound.definition));
                state.numbered += batch.records().len() as u64;
                state.waiting.push_back((state.accepted, meter.accept(batch.records().byte_len())));
            }
            false
        });
        Ok(())
    }

    /// How many submissions have been accepted.
    pub(super) fn accepted(&self) -> u64 {
        self.state.borrow().accepted
    }

    /// Whether everything accepted so far is committed.
    pub(crate) fn is_settled(&self) -> bool {
        let state = self.state.borrow();
        state.committed.submissions >= state.accepted
    }

    /// Waits until everything accepted so far is committed, or its commit is put off.
    pub(crate) async fn settled(&self) -> Result<()> {
        let accepted = self.state.borrow().accepted;
        let delays = self.state.borrow().delays.0;
        let mut changes = self.state.subscribe();
        let is_done = |state: &State| state.committed.submissions >= accepted || state.failure.is_some();
        let state =
            changes.wait_for(|state| is_done(state) || state.delays.0 > delays).await.map_err(stopped)?;
        let failure = if is_done(&state) { &state.failure } else { &state.delays.1 };
        failure.clone().map_or(Ok(()), Err)
    }

    /// Tells whoever waits for the commit that it has failed, and will be tried again.
    pub(super) fn delay(&self, cause: &str) {
        let message = format!(
            "the records of channel {} are not committed yet, and their commit is being retried: {cause}",
            self.name
        );
        self.state.send_modify(|state| {
            state.delays = (state.delays.0 + 1, Some(Error::new(ErrorKind::Retry, message)));
        });
    }

    /// Waits until the first `submissions` are committed, whatever becomes of the lane afterwards.
    pub(super) async fn reached(&self, submissions: u64) -> Result<()> {
        let mut changes = self.state.subscribe();
        let has_reached = |state: &State| state.committed.submissions >= submissions;
        let state =
            changes.wait_for(|state| has_reached(state) || state.failure.is_some()).await.map_err(stopped)?;
        state.failure.clone().filter(|_| !has_reached(&state)).map_or(Ok(()), Err)
    }

    /// The move from what is committed to `next`.
    pub(super) fn advance(&self, next: &Committed) -> Result<Advance> {
        Ok(Advance {
            input: self.input.clone(),
            from: next.stored,
            to: Some(next.progress.position(self.epoch)?),
            finished: matches!(self.kind, InputKind::File | InputKind::Stream),
        })
    }

    pub(super) fn confirm(&self, mut next: Committed) {
        next.stored = Expect::At { epoch: self.epoch, offset: next.progress.counts.records };
        self.state.send_modify(|state| {
            let mut bytes = 0;
            while let Some((_, chunk)) = state.waiting.pop_front_if(|(number, _)| *number <= next.submissions)
            {
                bytes += chunk.bytes;
            }
            if let Some(meter) = self.meter.get() {
                meter.add_committed(&state.committed.counts, &next.counts, bytes);
            }
            state.committed = next;
        });
    }

    /// Kills the lane. The first cause is the one that its owner hears.
    pub(super) fn fail(&self, cause: &Error) {
        let failure = match self.kind {
            InputKind::Channel if cause.kind() != ErrorKind::ReopenChannel => Error::new(
                ErrorKind::ReopenChannel,
                format!(
                    "channel {} has stopped: {cause}; open it again and resume after its committed offset",
                    self.name
                ),
            ),
            _ => cause.clone(),
        };
        self.state.send_modify(|state| {
            state.failure.get_or_insert(failure);
            state.waiting.clear();
        });
    }

    /// Kills the lane because another writer has moved its position.
    pub(super) fn fence(&self) {
        let message = match self.kind {
            InputKind::Channel => format!(
                "channel {} was opened by another writer, or its pipe was dropped, so this writer has been replaced and \
                 its uncommitted records were discarded; stop, or open the channel again and resume after its committed offset",
                self.name
            ),
            _ => format!("another load has moved on in {}", self.name),
        };
        self.state.send_modify(|state| state.is_fenced |= state.failure.is_none());
        self.fail(&Error::new(ErrorKind::ReopenChannel, message));
    }

    /// Kills the lane because its last submission is a [`Mark::Part`].
    pub(super) fn abandon(&self) {
        self.fail(&Error::new(
            ErrorKind::Retry,
            format!("the changes of {} were read only in part", self.name),
        ));
    }

    /// Whether what killed the lane was another writer.
    pub(crate) fn is_fenced(&self) -> bool {
        self.state.borrow().is_fenced
    }
}

impl Committed {
    /// Adds the lane's next submission.
    pub(super) fn absorb(&mut self, mark: &Mark, landed: &Landed) {
        self.submissions += 1;
        self.progress.committed_on = super::now_micros();
        self.counts += &landed.counts;
        self.progress.counts += &landed.counts;
        match mark {
            Mark::Opened => self.progress.opened += 1,
            Mark::Token(Some(token)) => self.progress.token = Some(token.clone()),
            Mark::Bookmark(bookmark) => {
                (self.progress.bookmark, self.progress.stamp) = (Some(bookmark.clone()), None);
            }
            Mark::Ended(stamp) => self.progress.stamp = Some(*stamp),
            Mark::Cursor(cursor) => self.progress.cursor = Some(cursor.clone()),
            Mark::Token(None) | Mark::Part | Mark::Changes(_) => {}
        }
        let room = KEPT_EXAMPLES - self.first_rejected.len();
        self.first_rejected.extend(landed.first_rejected.iter().take(room).map(|record| record.0.clone()));
        if let Some(PortableRejection(last)) = &landed.last_rejected {
            let (message, token) = (last.message(), self.progress.token.clone());
            self.progress.last_rejection = Some(LastRejection { message, at: super::now_micros(), token });
        }
    }
}

//! Moves a stream's offset together with a commit to another table.
//!
//! A consumer *claims* a range in the stream's record, commits its target with the claim's id as a position there,
//! and *settles*. The target's commit decides: from that moment the range is consumed, whoever gets to say so. A claim
//! that has not landed is given up only by its owner, or once a fence on the target has made sure that it never will.

use std::time::Duration;

use chrono::Utc;
use datafusion_pipes_table::{Advance, Commit, Error, Expect, InputId, Position, Result, Table, Warehouse};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::offset::{Offset, Record, State};
use crate::context::ObjectName;
use crate::context::definitions::StreamDefinition;

/// The prefix of the position in which a target records what it has taken from a stream. The stream's id follows.
pub(super) const INPUT_PREFIX: &str = "stream/";
/// How long a claim has to land before it is fenced out. Only progress depends on it. It doubles each time, so
/// that two consumers on a slow store do not keep undoing each other.
const GRACE: Duration = Duration::from_millis(200);
const MOST_DOUBLINGS: u32 = 7;
const POLL: Duration = Duration::from_millis(10);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Claim {
    id: Uuid,
    to: Offset,
    target: ObjectName,
    target_uuid: Uuid,
    /// The stream's position in the target, from which the commit continues. Its offset counts the ranges landed.
    target_position: Option<Position>,
    on_ms: i64,
}

/// Reads and moves one stream's offset.
#[derive(Clone, Copy)]
pub(super) struct OffsetStore<'a> {
    pub(super) warehouse: &'a Warehouse,
    pub(super) stream: &'a StreamDefinition,
}

/// A claim, as the consumer that made it holds it.
pub(super) struct Claimed {
    record: Record,
    /// What the target's commit must include.
    pub(super) advance: Advance,
}

/// What became of a claim.
#[derive(Clone, Copy)]
pub(super) enum ClaimOutcome {
    Landed,
    GivenUp,
    FencedOut,
}

impl OffsetStore<'_> {
    /// Where the stream is, counting a range that has landed but is not settled. It writes nothing.
    pub(super) async fn offset(self) -> Result<Option<Offset>> {
        while let Some(record) = self.load().await? {
            let Some(claim) = &record.state.claim else { return Ok(Some(record.state.offset)) };
            if self.has_landed(claim).await? {
                return Ok(Some(claim.to.clone()));
            }
            // Otherwise a later range may have overwritten the evidence.
            if self.load().await?.is_some_and(|again| again.is_same_version(&record)) {
                return Ok(Some(record.state.offset));
            }
        }
        Ok(None)
    }

    /// Claims the changes `from..to` for `target`, as the consumer looked it up. `None` if another came first.
    pub(super) async fn claim(self, from: &Offset, to: &Offset, target: &Table) -> Result<Option<Claimed>> {
        let seen = landed_ranges(target.position(&self.input()).await?.as_ref());
        while let Some(record) = self.settled().await?.filter(|record| record.state.offset == *from) {
            let mut claim = Claim {
                id: Uuid::new_v4(),
                to: to.clone(),
                target: target.name().into(),
                target_uuid: target.uuid(),
                target_position: None,
                on_ms: Utc::now().timestamp_millis(),
            };
            claim.target_position = self.position_in_target(&claim).await?;
            // The statement may have read its target, and must then have seen every earlier range there.
            if landed_ranges(claim.target_position.as_ref()) > seen {
                break;
            }
            let advance = self.advance(&claim, claim.id, seen.saturating_add(1));
            if let Some(record) = record.replace(State { claim: Some(claim), ..record.state.clone() }).await?
            {
                return Ok(Some(Claimed { record, advance }));
            }
        }
        Ok(None)
    }

    /// Moves the offset for a consumer that has no target. Returns false if it is no longer at `from`.
    pub(super) async fn acknowledge(self, from: &Offset, to: &Offset) -> Result<bool> {
        while let Some(record) = self.settled().await?.filter(|record| record.state.offset == *from) {
            if record.replace(State::at(to.clone())).await?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A version of the record that has no claim; `None` once the stream is gone.
    pub(super) async fn settled(self) -> Result<Option<Record>> {
        let mut waiting: Option<(Uuid, Instant)> = None;
        while let Some(record) = self.load().await? {
            let Some(claim) = &record.state.claim else { return Ok(Some(record)) };
            waiting.take_if(|(id, _)| *id != claim.id);
            let (_, until) =
                *waiting.get_or_insert_with(|| (claim.id, claim.grace_ends(record.state.fenced_out)));
            if self.has_landed(claim).await? {
                record.settle(ClaimOutcome::Landed).await?;
            } else if Instant::now() < until {
                sleep(POLL).await;
            } else {
                self.fence(claim).await?;
                record
                    .settle(if self.has_landed(claim).await? {
                        ClaimOutcome::Landed
                    } else {
                        ClaimOutcome::FencedOut
                    })
                    .await?;
            }
        }
        Ok(None)
    }

    /// After this the claim's commit has landed, or never will.
    async fn fence(self, claim: &Claim) -> Result<()> {
        self.warehouse.abandon_draft(&claim.target.table_name(), claim.target_uuid).await?;
        let Some(target) = self.target(claim).await? else { return Ok(()) };
        let advance = self.advance(claim, Uuid::new_v4(), landed_ranges(claim.target_position.as_ref()));
        match target.commit(&Commit { advances: vec![advance], ..Commit::default() }).await {
            // A table that we cannot write refuses the claim's commit too.
            Ok(_) | Err(Error::Unsupported(..)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn has_landed(self, claim: &Claim) -> Result<bool> {
        Ok(self.position_in_target(claim).await?.is_some_and(|position| position.epoch == claim.id))
    }

    async fn position_in_target(self, claim: &Claim) -> Result<Option<Position>> {
        match self.target(claim).await? {
            Some(target) => target.position(&self.input()).await,
            None => Ok(None),
        }
    }

    async fn target(self, claim: &Claim) -> Result<Option<Table>> {
        let table = self.warehouse.load_table(&claim.target.table_name()).await?;
        Ok(table.filter(|table| table.uuid() == claim.target_uuid))
    }

    fn advance(self, claim: &Claim, epoch: Uuid, offset: u64) -> Advance {
        Advance {
            input: self.input(),
            from: Expect::of(claim.target_position.as_ref()),
            to: Some(Position { epoch, offset, state: <_>::default() }),
            finished: false,
        }
    }

    fn input(self) -> InputId {
        InputId(format!("{INPUT_PREFIX}{}", self.stream.id))
    }

    async fn load(self) -> Result<Option<Record>> {
        Record::load(self.warehouse, self.stream).await
    }
}

fn landed_ranges(position: Option<&Position>) -> u64 {
    position.map_or(0, |position| position.offset)
}

impl Claim {
    fn grace_ends(&self, fenced_out: u32) -> Instant {
        let age = Utc::now().timestamp_millis().saturating_sub(self.on_ms).try_into().unwrap_or(0);
        let grace = GRACE * (1 << fenced_out.min(MOST_DOUBLINGS));
        Instant::now() + grace.saturating_sub(Duration::from_millis(age))
    }
}

impl Claimed {
    /// The target's commit has decided already, so if this fails the next consumer comes to the same result.
    pub(super) async fn settle(self, outcome: ClaimOutcome) {
        if let Err(error) = self.record.settle(outcome).await {
            tracing::warn!(%error, "a stream's claim was left for its next consumer to settle");
        }
    }
}

impl Record {
    /// Does nothing if someone else has settled the claim.
    async fn settle(&self, outcome: ClaimOutcome) -> Result<()> {
        let State { offset, claim, fenced_out } = self.state.clone();
        let state = match (claim, outcome) {
            (Some(claim), ClaimOutcome::Landed) => State::at(claim.to),
            (_, ClaimOutcome::FencedOut) => {
                State { offset, claim: None, fenced_out: fenced_out.saturating_add(1) }
            }
            _ => State { offset, claim: None, fenced_out },
        };
        self.replace(state).await.map(drop)
    }
}

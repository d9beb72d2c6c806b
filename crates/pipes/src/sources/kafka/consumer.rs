//! Reads the partitions that the consumer group gives this process.
//!
//! Partitions are committed before they are given up, and read from the table's positions when they are taken. That
//! only saves work: if two members do read one partition, the commit's fence lets one of them land each range.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion_pipes_source::Cursor;
use datafusion_pipes_source::kafka::{Bounds, Member, Polled, Rebalance};
use futures::future::BoxFuture;

use super::on_thread::OnThread;
use super::stalls::Stalls;
use super::{Kafka, PATIENCE};
use crate::ingest::{Batch, Lane};
use crate::pipeline::Fault;
use crate::pipeline::connectors::Feed;
use crate::pipeline::intake::{Intake, Until};

/// The group is told again even of offsets that have not moved, since it may have missed or expired them.
const MIRROR_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Consumer {
    kafka: Kafka,
    member: OnThread,
    /// `None` while the group is rebalancing.
    owned: Option<BTreeMap<i32, Owned>>,
    mirrored: (BTreeMap<i32, i64>, Instant),
}

struct Owned {
    lane: Arc<Lane>,
    /// The offset after all that has been submitted.
    next: i64,
}

impl Feed for Consumer {
    fn run<'a>(&'a mut self, intake: &'a mut Intake<'_>) -> BoxFuture<'a, Result<(), Fault>> {
        Box::pin(async move {
            let (kafka, pipeline) = (self.kafka.clone(), intake.pipeline);
            kafka.pin(pipeline, &intake.positions().await?, PATIENCE).await?;
            let cursors = kafka.cursors(&intake.positions().await?);
            let mut goal = kafka.verify(pipeline, cursors.clone()).await?;
            let is_draining = intake.until == Until::CaughtUp;
            if is_draining && has_reached(&cursors, &goal) {
                return Ok(());
            }
            self.member.join(kafka.topic.clone(), kafka.group_of(pipeline)).await?;
            let mut stalls = Stalls::new(&kafka, intake.checkpoint_interval);
            loop {
                let Polled { messages, exhausted, rebalance } = self.member.call(Member::poll).await?;
                for messages in messages {
                    let owned = self.owned.as_mut().and_then(|owned| owned.get_mut(&messages.partition));
                    let owned = owned.ok_or(Fault::Overtaken)?;
                    owned.next = messages.next;
                    intake.submit(&owned.lane, Batch::fetched(messages)).await?;
                }
                // Compaction can leave a partition ending in offsets that no reader is told of.
                for (partition, owned) in self.owned.iter().flatten().filter(|(at, _)| exhausted.contains(at))
                {
                    goal.entry(*partition).and_modify(|goal| goal.end = goal.end.min(owned.next));
                }
                match rebalance {
                    Some(Rebalance::Assigned(partitions)) => self.take(intake, &partitions).await?,
                    Some(Rebalance::Revoked) => self.give_up(intake).await?,
                    None => {}
                }
                intake.check().await?;
                self.mirror().await?;
                let owned: Vec<i32> = self.owned.iter().flat_map(BTreeMap::keys).copied().collect();
                stalls.watch(&kafka, intake, &owned).await?;
                match &stalls.found {
                    Some(stall) if is_draining => return Err(stall.clone().into()),
                    None if self.owned.is_some() => intake.report_healthy().await,
                    _ => {}
                }
                if is_draining && self.has_read(&goal) {
                    intake.flush().await?;
                    // The other partitions are other members' to read.
                    if has_reached(&kafka.cursors(&intake.positions().await?), &goal) {
                        return Ok(());
                    }
                }
            }
        })
    }

    fn close(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            _ = self.mirror().await;
            self.member.leave().await;
        })
    }
}

impl Consumer {
    pub(super) fn new(kafka: Kafka) -> Self {
        Self { kafka, member: OnThread::default(), owned: None, mirrored: (BTreeMap::new(), Instant::now()) }
    }

    async fn take(&mut self, intake: &mut Intake<'_>, partitions: &[i32]) -> Result<(), Fault> {
        let positions = intake.positions().await?;
        let mut cursors = self.kafka.cursors(&positions);
        self.kafka.verify(intake.pipeline, cursors.clone()).await?;
        let (mut owned, mut starts) = (BTreeMap::new(), BTreeMap::new());
        for &partition in partitions {
            let input = self.kafka.input(partition);
            let cursor = cursors.remove(&partition).unwrap_or(Cursor::at(0));
            let lane = intake.open_lane(positions.table(), &input).await?;
            owned.insert(partition, Owned { lane, next: cursor.next });
            starts.insert(partition, cursor);
        }
        self.owned = Some(owned);
        Ok(self.member.call(move |member| member.start(starts)).await?)
    }

    async fn give_up(&mut self, intake: &mut Intake<'_>) -> Result<(), Fault> {
        intake.flush().await?;
        intake.retire_settled();
        // Whoever takes them next tells the group.
        (self.owned, self.mirrored.0) = (None, BTreeMap::new());
        Ok(self.member.call(Member::release).await?)
    }

    async fn mirror(&mut self) -> crate::Result<()> {
        let owned = self.owned.iter().flatten();
        let committed = owned.filter_map(|(partition, owned)| {
            Some((*partition, owned.lane.committed().progress.cursor?.next))
        });
        let committed: BTreeMap<_, _> = committed.collect();
        if committed.is_empty()
            || (committed == self.mirrored.0 && self.mirrored.1.elapsed() < MIRROR_INTERVAL)
        {
            return Ok(());
        }
        self.mirrored = (committed.clone(), Instant::now());
        self.member.call(move |member| member.mirror(&committed)).await
    }

    /// Whether this member has submitted its share of `goal`.
    fn has_read(&self, goal: &BTreeMap<i32, Bounds>) -> bool {
        let is_read = |(partition, owned): (&i32, &Owned)| {
            goal.get(partition).is_none_or(|goal| owned.next >= goal.end)
        };
        self.owned.iter().flatten().all(is_read)
    }
}

fn has_reached(cursors: &BTreeMap<i32, Cursor>, goal: &BTreeMap<i32, Bounds>) -> bool {
    goal.iter().all(|(partition, goal)| cursors.get(partition).map_or(0, |cursor| cursor.next) >= goal.end)
}

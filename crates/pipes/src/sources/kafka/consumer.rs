//! Reads the partitions that the consumer group gives this process.
//!
//! Partitions are committed before they are given up, and read from the table's positions when they are taken. That
//! only saves work: if two members do read one partition, the commit's fence lets one of them land each range.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::ArrayRef;
use datafusion_pipes_source::kafka::{Bounds, Member, Partitions, Polled, Rebalance, Survey};
use datafusion_pipes_source::{Cursor, Messages};

use super::on_thread::OnThread;
use super::stalls::Stalls;
use super::{CURSOR, Kafka, TIMEOUT, position_at};
use crate::commit::InputWriter;
use crate::runtime::{Chunk, Origin};
use crate::sources::{Positions, SourceContext, SourceError, Until};

/// The group is told again even of offsets that have not moved, since it may have missed or expired them.
const MIRROR_INTERVAL: Duration = Duration::from_secs(10);
/// How often the brokers are asked about a partition without a leader.
const LEADER_INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct Consumer {
    pub(super) kafka: Kafka,
    member: OnThread,
    /// `None` while the group is rebalancing.
    owned: Option<BTreeMap<i32, Owned>>,
    /// The partitions that are this member's, but that it has not begun for lack of a leader; and since when.
    held_back: (BTreeSet<i32>, Instant),
    mirrored: (BTreeMap<i32, i64>, Instant),
}

struct Owned {
    writer: Arc<InputWriter>,
    /// The offset after all that has been submitted.
    next: i64,
}

impl Consumer {
    pub(super) fn new(kafka: Kafka) -> Self {
        Self {
            kafka,
            member: OnThread::default(),
            owned: None,
            held_back: (BTreeSet::new(), Instant::now()),
            mirrored: (BTreeMap::new(), Instant::now()),
        }
    }

    pub(super) async fn consume(&mut self, context: &mut SourceContext) -> Result<(), SourceError> {
        let (kafka, pipeline) = (self.kafka.clone(), &context.pipe.clone());
        let stored = self.placed(context).await?;
        let Partitions { bounds: mut goal, mut leaderless } = kafka.verify(&stored).await?;
        let is_draining = context.until == Until::CaughtUp;
        if is_draining && has_reached(&kafka.cursors(&stored)?, &goal) {
            return Ok(kafka.require_leaders(&leaderless)?);
        }
        self.member.join(kafka.topic.clone(), kafka.group_of(pipeline)).await?;
        let mut stalls = Stalls::new(&kafka);
        loop {
            let Polled { messages, exhausted, rebalance } = self.member.call(Member::poll).await?;
            for messages in messages {
                let owned = self.owned.as_mut().and_then(|owned| owned.get_mut(&messages.partition));
                let owned = owned.ok_or(SourceError::Fenced)?;
                owned.next = messages.next;
                context.submit(&owned.writer, chunk_of(messages)).await?;
            }
            // Compaction can leave a partition ending in offsets that no reader is told of.
            for (partition, owned) in self.owned.iter().flatten().filter(|(at, _)| exhausted.contains(at)) {
                goal.entry(*partition).and_modify(|goal| goal.end = goal.end.min(owned.next));
            }
            match rebalance {
                Some(Rebalance::Assigned(partitions)) => self.take(context, &partitions).await?,
                Some(Rebalance::Revoked) => self.give_up(context).await?,
                None => self.look_for_leaders(context).await?,
            }
            context.check().await?;
            self.mirror().await?;
            let owned: Vec<i32> = self.owned.iter().flat_map(BTreeMap::keys).copied().collect();
            stalls.watch(&kafka, context, &owned).await?;
            match &stalls.found {
                Some(stall) if is_draining => return Err(stall.clone().into()),
                None if self.owned.is_some()
                    && self.held_back.0.is_empty()
                    && stalls.leaderless.is_empty() =>
                {
                    context.report_healthy().await;
                }
                _ => {}
            }
            leaderless.extend(stalls.leaderless.iter().filter(|partition| goal.remove(partition).is_some()));
            if is_draining && self.has_read(&goal) {
                context.flush().await?;
                // The other partitions are other members' to read.
                if has_reached(&kafka.cursors(&context.positions().await?)?, &goal) {
                    return Ok(kafka.require_leaders(&leaderless)?);
                }
            }
        }
    }

    pub(super) async fn leave(&mut self) {
        _ = self.mirror().await;
        self.member.leave().await;
    }

    /// The positions, once every partition that can be has its first.
    async fn placed(&self, context: &mut SourceContext) -> Result<Positions, SourceError> {
        let stored = context.positions().await?;
        let moves = self.kafka.first_positions(&stored, TIMEOUT).await?;
        if moves.is_empty() {
            return Ok(stored);
        }
        stored.commit(moves).await?;
        context.positions().await
    }

    /// Takes its partitions anew once one that it holds back has a leader.
    async fn look_for_leaders(&mut self, context: &mut SourceContext) -> Result<(), SourceError> {
        let (held_back, looked) = &mut self.held_back;
        if held_back.is_empty() || looked.elapsed() < LEADER_INTERVAL {
            return Ok(());
        }
        let found = self.kafka.survey(&context.pipe, TIMEOUT, Survey::partitions).await?;
        *looked = Instant::now();
        if held_back.is_subset(&found.leaderless) {
            return Ok(());
        }
        let all: Vec<i32> = self.owned.iter().flat_map(BTreeMap::keys).chain(&*held_back).copied().collect();
        context.flush().await?;
        context.close_settled();
        self.take(context, &all).await
    }

    async fn take(&mut self, context: &mut SourceContext, partitions: &[i32]) -> Result<(), SourceError> {
        let positions = self.placed(context).await?;
        let mut cursors = self.kafka.cursors(&positions)?;
        let mut held_back = self.kafka.verify(&positions).await?.leaderless;
        held_back.retain(|partition| partitions.contains(partition));
        if let Err(problem) = self.kafka.require_leaders(&held_back) {
            context.report_problem(&problem).await;
        }
        let (mut owned, mut starts) = (BTreeMap::new(), BTreeMap::new());
        for &partition in partitions.iter().filter(|partition| !held_back.contains(partition)) {
            let input = self.kafka.input(partition);
            let cursor = cursors.remove(&partition).unwrap_or(Cursor::at(0));
            let writer = context.open(context.resume(&positions.table, &input).await?);
            owned.insert(partition, Owned { writer, next: cursor.next });
            starts.insert(partition, cursor);
        }
        (self.owned, self.held_back) = (Some(owned), (held_back, Instant::now()));
        Ok(self.member.call(move |member| member.start(starts)).await?)
    }

    async fn give_up(&mut self, context: &mut SourceContext) -> Result<(), SourceError> {
        context.flush().await?;
        context.close_settled();
        // Whoever takes them next tells the group.
        (self.owned, self.held_back.0, self.mirrored.0) = (None, BTreeSet::new(), BTreeMap::new());
        Ok(self.member.call(Member::release).await?)
    }

    /// Tells the group the committed offsets, for tools that watch its lag.
    async fn mirror(&mut self) -> crate::Result<()> {
        let mut committed = BTreeMap::new();
        for (partition, owned) in self.owned.iter().flatten() {
            committed
                .extend(owned.writer.position::<Cursor>(CURSOR)?.map(|cursor| (*partition, cursor.next)));
        }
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

fn chunk_of(messages: Messages) -> Chunk {
    Chunk {
        data: messages.records.clone().into(),
        refused: messages.refused.clone(),
        tombstones: messages.tombstones(),
        end: position_at(&messages.end()).into(),
        origin: Some(Box::new(messages)),
        ..Chunk::default()
    }
}

impl Origin for Messages {
    fn line(&self, record: usize) -> u64 {
        self.offset(record)
    }

    fn metadata(&self, records: Range<usize>) -> Vec<ArrayRef> {
        self.metadata(records)
    }

    fn cut_before(&self, offset: u64) -> crate::Result<Option<Chunk>> {
        Ok(self.cut_before(offset).map(chunk_of))
    }
}

fn has_reached(cursors: &BTreeMap<i32, Cursor>, goal: &BTreeMap<i32, Bounds>) -> bool {
    goal.iter().all(|(partition, goal)| cursors.get(partition).map_or(0, |cursor| cursor.next) >= goal.end)
}

//! A member of a consumer group, which reads the partitions that the group gives it from where it is told to.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{Message as _, Offset};

use super::Topic;
use super::client::{Client, is_harmless, message};
use crate::{Cursor, Gathering, Messages, Result};

/// How long one poll gathers for.
const LINGER: Duration = Duration::from_millis(100);
/// A poll ends early once one partition has a chunk's worth, or all have this many chunks' worth.
const CHUNK_BYTES: usize = 1 << 20;
const CHUNKS: usize = 16;

/// One process's share of a topic.
pub struct Member {
    client: Client,
    partitions: BTreeMap<i32, Gathering>,
}

/// What the group asks of a member. Nothing is read until it has its answer.
#[derive(Clone, Debug)]
pub enum Rebalance {
    /// These partitions are the member's. Answer with [`Member::start`].
    Assigned(Vec<i32>),
    /// All its partitions are to go. Commit them, and answer with [`Member::release`].
    Revoked,
}

/// What one poll gave.
pub struct Polled {
    /// At most one run for each partition.
    pub messages: Vec<Messages>,
    /// The partitions that had no more to give.
    pub exhausted: Vec<i32>,
    /// What came after them.
    pub rebalance: Option<Rebalance>,
}

impl Member {
    /// Asks to join `group`.
    pub fn join(topic: &Topic, group: &str) -> Result<Self> {
        let client = Client::connect(topic, group)?;
        client.consumer.subscribe(&[topic.name()]).map_err(|error| client.failure(error))?;
        Ok(Self { client, partitions: BTreeMap::new() })
    }

    /// Starts to read the assigned partitions.
    pub fn start(&mut self, starts: BTreeMap<i32, Cursor>) -> Result<()> {
        self.client.consumer.context().rebalance.lock().take();
        self.client.assign(starts.iter().map(|(partition, cursor)| (*partition, cursor.next)))?;
        let partitions = starts.into_iter().map(|(partition, cursor)| {
            (partition, Gathering::new(Arc::clone(&self.client.topic), partition, cursor))
        });
        self.partitions = partitions.collect();
        Ok(())
    }

    /// Gives up all partitions.
    pub fn release(&mut self) -> Result<()> {
        self.client.consumer.context().rebalance.lock().take();
        self.partitions.clear();
        self.client.consumer.unassign().map_err(|error| self.client.failure(error))
    }

    /// Gathers messages for a moment. After an error the member is of no more use.
    pub fn poll(&mut self) -> Result<Polled> {
        let Self { client, partitions } = self;
        let (started, mut total, mut exhausted) = (Instant::now(), 0, Vec::new());
        let asked = || client.consumer.context().rebalance.lock().clone();
        while let Some(wait) = LINGER.checked_sub(started.elapsed()) {
            match client.consumer.poll(wait) {
                Some(Ok(next)) => {
                    let Some(gathering) = partitions.get_mut(&next.partition()) else {
                        continue;
                    };
                    if next.offset() < gathering.next_offset() {
                        return Err(client
                            .failure(format!("the offsets of partition {} went back", next.partition())));
                    }
                    let before = gathering.size();
                    gathering.push(message(&next));
                    total += gathering.size() - before;
                    if gathering.size() >= CHUNK_BYTES || total >= CHUNKS * CHUNK_BYTES {
                        break;
                    }
                }
                Some(Err(KafkaError::PartitionEOF(number))) => {
                    if let Some(gathering) = partitions.get_mut(&number) {
                        // Not to an end that the brokers named earlier: a new leader may not have caught up with it.
                        gathering.pass_to(position(client, number));
                        exhausted.push(number);
                    }
                }
                Some(Err(error)) if !is_harmless(&error) => return Err(client.failure(error)),
                _ if asked().is_some() => break,
                _ => {}
            }
        }
        let messages = partitions.values_mut().filter_map(Gathering::take).collect();
        Ok(Polled { messages, exhausted, rebalance: asked() })
    }

    /// Tells the group how far partitions are committed. Nothing depends on it, so it is not waited for.
    pub fn mirror(&self, offsets: &BTreeMap<i32, i64>) -> Result<()> {
        let list = self
            .client
            .offsets(offsets.iter().map(|(partition, next)| (*partition, Offset::Offset(*next))))?;
        if !offsets.is_empty()
            && let Err(error) = self.client.consumer.commit(&list, CommitMode::Async)
        {
            tracing::info!(%error, "the consumer group was not told of the latest offsets");
        }
        Ok(())
    }
}

/// The offset after all that the client has handed over or passed by.
fn position(client: &Client, partition: i32) -> i64 {
    let positions = client.consumer.position().ok();
    match positions.as_ref().and_then(|list| Some(list.find_partition(&client.topic, partition)?.offset())) {
        Some(Offset::Offset(offset)) => offset,
        _ => 0,
    }
}

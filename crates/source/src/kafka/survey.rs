//! Looks at a topic without joining a group.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::metadata::{Metadata, MetadataPartition};
use rdkafka::{Message as _, Offset};

use super::Topic;
use super::client::{Client, is_harmless, message};
use crate::{Cursor, Result};

const FIRST_WAIT: Duration = Duration::from_millis(500);
/// The longest wait once a connection has failed, which leaves time to try the other brokers.
const TROUBLED_TIMEOUT: Duration = Duration::from_secs(2);

/// The offsets that a partition holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    /// The first that retention has left.
    pub start: i64,
    /// The one after the last that can be read.
    pub end: i64,
}

/// A topic's partitions. One that does not exist has none.
#[derive(Clone, Debug, Default)]
pub struct Partitions {
    /// Of those that have a leader.
    pub bounds: BTreeMap<i32, Bounds>,
    /// The others, about which nothing can be asked.
    pub leaderless: BTreeSet<i32>,
}

/// A connection for questions about a topic.
pub struct Survey {
    client: Client,
    timeout: Duration,
}

impl Survey {
    /// Each question fails if it is not answered within about `timeout`.
    pub fn connect(topic: &Topic, group: &str, timeout: Duration) -> Result<Self> {
        Ok(Self { client: Client::connect(topic, group)?, timeout })
    }

    /// What the topic has now.
    pub fn partitions(&self) -> Result<Partitions> {
        let metadata = self.metadata()?;
        let Some(topic) = metadata.topics().first() else { return Ok(Partitions::default()) };
        match topic.error().map(RDKafkaErrorCode::from) {
            Some(RDKafkaErrorCode::UnknownTopicOrPartition) => return Ok(Partitions::default()),
            Some(code) => return Err(self.client.failure(code)),
            None => {}
        }
        let ids = |has_leader| topic.partitions().iter().filter(move |it| (it.leader() >= 0) == has_leader);
        let led: Vec<i32> = ids(true).map(MetadataPartition::id).collect();
        let (starts, ends) = (self.edge(&led, Offset::Beginning)?, self.edge(&led, Offset::End)?);
        let bounds = starts.into_iter().zip(ends).map(|(start, end)| Bounds { start, end });
        Ok(Partitions {
            bounds: led.into_iter().zip(bounds).collect(),
            leaderless: ids(false).map(MetadataPartition::id).collect(),
        })
    }

    /// The partitions in which the last message that was read is now another. Each must be within its bounds.
    pub fn contradicted(&self, mut cursors: BTreeMap<i32, Cursor>) -> Result<BTreeSet<i32>> {
        cursors.retain(|_, cursor| cursor.last_offset().is_some());
        let starts =
            cursors.iter().filter_map(|(partition, cursor)| Some((*partition, cursor.last_offset()?)));
        self.client.assign(starts)?;
        let (mut contradicted, mut last_answer) = (BTreeSet::new(), Instant::now());
        while !cursors.is_empty() {
            let (partition, first) = match self.client.consumer.poll(FIRST_WAIT) {
                Some(Ok(first)) => (first.partition(), Some(first)),
                Some(Err(KafkaError::PartitionEOF(partition))) => (partition, None),
                Some(Err(error)) if !is_harmless(&error) => return Err(self.client.failure(error)),
                _ if last_answer.elapsed() > self.timeout => return Err(self.client.failure("no answer")),
                _ => continue,
            };
            let Some(cursor) = cursors.remove(&partition) else { continue };
            if first.is_some_and(|first| !cursor.agrees_with(&message(&first))) {
                contradicted.insert(partition);
            }
            last_answer = Instant::now();
            // Otherwise its backlog would be fetched while the others are awaited.
            _ = self.client.consumer.pause(&self.client.offsets([(partition, Offset::Invalid)])?);
        }
        Ok(contradicted)
    }

    /// Asks with a growing timeout, so that a refused connection or login is reported at once.
    fn metadata(&self) -> Result<Metadata> {
        let consumer = &self.client.consumer;
        let mut wait = FIRST_WAIT;
        loop {
            let silence = match consumer.fetch_metadata(Some(&self.client.topic), wait) {
                Ok(metadata) => return Ok(metadata),
                Err(silence) => silence,
            };
            let mut errors = std::iter::from_fn(|| consumer.poll(FIRST_WAIT / 10)?.err());
            let refusal = errors.find(|error| !is_harmless(error));
            wait *= 2;
            let timeout = if self.client.is_troubled() { TROUBLED_TIMEOUT } else { self.timeout };
            if refusal.is_some() || wait > timeout {
                return Err(self.client.failure(refusal.unwrap_or(silence)));
            }
        }
    }

    /// One request for each broker, where asking for watermarks takes one for each partition.
    fn edge(&self, partitions: &[i32], edge: Offset) -> Result<Vec<i64>> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let asked = self.client.offsets(partitions.iter().map(|partition| (*partition, edge)))?;
        let found = self.client.consumer.offsets_for_times(asked, self.timeout);
        let found = found.map_err(|error| self.client.failure(error))?;
        let offset_of = |partition: &i32| match found
            .find_partition(&self.client.topic, *partition)
            .map(|found| (found.error(), found.offset()))
        {
            Some((Ok(()), Offset::Offset(offset))) => Ok(offset),
            Some((Err(error), _)) => Err(self.client.failure(error)),
            _ => Err(self.client.failure(format!("the brokers gave no offset for partition {partition}"))),
        };
        partitions.iter().map(offset_of).collect()
    }
}

//! Checks that a topic is still the one that the stored positions are in, and still holds what comes next.

use std::collections::{BTreeMap, BTreeSet};

use datafusion_pipes_source::Cursor;
use datafusion_pipes_source::kafka::{Bounds, Partitions, Survey};

use super::{CURSOR, Kafka, TIMEOUT};
use crate::error::{Error, ErrorKind, Result};
use crate::sources::{Positions, SourceError};

impl Kafka {
    /// What a user calls a partition.
    pub(super) fn input(&self, partition: i32) -> String {
        format!("{}/{partition}", self.topic.name())
    }

    /// The stored position of each of this topic's partitions.
    pub(super) fn cursors(&self, stored: &Positions) -> Result<BTreeMap<i32, Cursor>> {
        Ok(self
            .places(stored)?
            .into_iter()
            .filter_map(|(partition, cursor)| Some((partition, cursor?)))
            .collect())
    }

    /// The partitions that had no leader at the first start, and have been given no offset since.
    pub(super) fn unplaced(&self, stored: &Positions) -> Result<BTreeSet<i32>> {
        Ok(self
            .places(stored)?
            .into_iter()
            .filter(|(_, cursor)| cursor.is_none())
            .map(|(at, _)| at)
            .collect())
    }

    fn places(&self, stored: &Positions) -> Result<Vec<(i32, Option<Cursor>)>> {
        let mut places = Vec::new();
        for (input, state) in stored.scan() {
            let ours = input.split_once('/').filter(|(topic, _)| *topic == self.topic.name());
            if let Some(partition) = ours.and_then(|(_, partition)| partition.parse().ok()) {
                places.push((partition, state.get(CURSOR)?));
            }
        }
        Ok(places)
    }

    pub(super) fn require_leaders(&self, leaderless: &BTreeSet<i32>) -> Result<()> {
        let Some(&partition) = leaderless.first() else { return Ok(()) };
        let message =
            format!("{} has no leader, and cannot be read until a broker takes it", self.input(partition));
        Err(Error::new(ErrorKind::Retry, message))
    }

    /// The topic's partitions, if reading can go on from `stored` with nothing lost or repeated. Those that cannot be
    /// checked yet count as leaderless.
    pub(super) async fn verify(&self, stored: &Positions) -> Result<Partitions, SourceError> {
        let (pipeline, mut cursors) = (&stored.pipe, self.cursors(stored)?);
        let asked = cursors.clone();
        let surveying = self.survey(pipeline, TIMEOUT, move |survey: &Survey| {
            let (found, mut cursors) = (survey.partitions()?, asked);
            cursors.retain(|partition, cursor| {
                let last = found.bounds.get(partition).zip(cursor.last_offset());
                last.is_some_and(|(bounds, last)| (bounds.start..bounds.end).contains(&last))
            });
            Ok((found, survey.contradicted(cursors)?))
        });
        let (Partitions { mut bounds, mut leaderless }, contradicted) = surveying.await?;
        leaderless.extend(
            self.unplaced(stored)?.into_iter().filter(|partition| bounds.remove(partition).is_some()),
        );
        cursors.retain(|partition, _| !leaderless.contains(partition));
        let (topic, name) = (self.topic.name(), &pipeline.name);
        if bounds.is_empty() && leaderless.is_empty() {
            return Err(
                Error::new(ErrorKind::NotFound, format!("topic {topic} does not exist; create it")).into()
            );
        }
        add_new_partitions(&mut cursors, &bounds);
        let mut lost = Vec::new();
        for (partition, Cursor { next, .. }) in cursors {
            let change = match bounds.get(&partition) {
                None if next == 0 => continue,
                None => "is gone".to_owned(),
                Some(Bounds { end, .. }) if *end < next => {
                    format!("ends at offset {end}, though it was read up to {next}")
                }
                Some(_) if contradicted.contains(&partition) => {
                    "no longer holds the last message that was read".to_owned()
                }
                Some(Bounds { start, .. }) => {
                    lost.extend(
                        (next < *start)
                            .then(|| format!("offsets {next}..{} of partition {partition}", start - 1)),
                    );
                    continue;
                }
            };
            return Err(SourceError::Fatal(Error::invalid_input(format!(
                "topic {topic} has changed, as if it had been created again or cut back: partition {partition} {change}. \
                 To read all that it holds now, run ALTER PIPELINE {name} RESET and START PIPELINE {name}"
            ))));
        }
        if lost.is_empty() {
            return Ok(Partitions { bounds, leaderless });
        }
        Err(SourceError::Fatal(Error::invalid_input(format!(
            "topic {topic} has lost messages that were never read, probably to retention: {}. \
             To record the gap and go on, run ALTER PIPELINE {name} SKIP and START PIPELINE {name}",
            lost.join(", ")
        ))))
    }
}

/// A partition that came after the pipeline's first start is read from its first offset.
pub(super) fn add_new_partitions(cursors: &mut BTreeMap<i32, Cursor>, bounds: &BTreeMap<i32, Bounds>) {
    for partition in bounds.keys() {
        cursors.entry(*partition).or_insert(Cursor::at(0));
    }
}

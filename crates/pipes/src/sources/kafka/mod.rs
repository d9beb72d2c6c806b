//! A Kafka topic, with a position for each partition.

mod feed;
mod on_thread;
mod partitions;
mod stalls;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion_pipes_source::Cursor;
use datafusion_pipes_source::kafka::{Bounds, Survey, Topic};
use datafusion_pipes_sql::statement::{Edge, Reposition};
use datafusion_pipes_sql::types::SqlType;
use futures::future::BoxFuture;
use serde_json::{Value, json};

use self::partitions::add_new_partitions;
use super::{Connector, Feed};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::ingest::{Gap, InputKind, Progress, blocking};
use crate::pipeline::positions::Positions;
use crate::pipeline::{Fault, Options, Pipeline};

/// How long the brokers have to answer a runner, and someone who has typed a statement.
const PATIENCE: Duration = Duration::from_secs(20);
const STATEMENT_PATIENCE: Duration = Duration::from_secs(5);
const KEPT_GAPS: usize = 16;

/// In the order of `Messages::metadata`.
static METADATA: [(&str, SqlType); 5] = [
    ("topic", SqlType::Varchar(None)),
    ("partition", SqlType::Integer),
    ("offset", SqlType::Integer),
    ("key", SqlType::Binary),
    ("timestamp", SqlType::TimestampLtz),
];

/// The options that stand for a client property, which has dots for their underscores.
const CLIENT_OPTIONS: [&str; 9] = [
    "bootstrap_servers",
    "security_protocol",
    "sasl_mechanism",
    "sasl_username",
    "sasl_password",
    "ssl_ca_location",
    "ssl_certificate_location",
    "ssl_key_location",
    "ssl_key_password",
];

#[derive(Clone)]
pub(super) struct Kafka {
    topic: Topic,
    start: Edge,
    group: Group,
}

#[derive(Clone)]
enum Group {
    Named(String),
    /// One for each pipeline.
    Prefixed(String),
}

impl Kafka {
    pub(super) fn new(options: &mut Options) -> Result<Self> {
        if options.choice("format", &[("json", ())]).is_err() {
            return Err(Error::invalid_input(
                "format must be 'json': Avro, Protobuf and other encodings cannot be read; produce the messages as JSON",
            ));
        }
        let mut given: Vec<(String, &str)> = Vec::new();
        given.extend(
            CLIENT_OPTIONS.into_iter().filter_map(|name| Some((name.replace('_', "."), options.text(name)?))),
        );
        given.extend(options.prefixed("properties.").into_iter().map(|(key, value)| (key.to_owned(), value)));
        let read_mode =
            options.choice("read_mode", &["read_committed", "read_uncommitted"].map(|mode| (mode, mode)))?;
        given.extend(read_mode.map(|mode| ("isolation.level".to_owned(), mode)));
        let mut properties = BTreeMap::new();
        for (key, value) in given {
            if properties.insert(key.clone(), value.to_owned()).is_some() {
                return Err(Error::invalid_input(format!("the client's {key} is given twice")));
            }
        }
        if !properties.contains_key("bootstrap.servers") {
            options.required("bootstrap_servers")?;
        }
        let group = match (options.text("group_id"), options.text("group_id_prefix")) {
            (Some(_), Some(_)) => {
                return Err(Error::invalid_input("give group_id or group_id_prefix, not both"));
            }
            (Some(""), None) => return Err(Error::invalid_input("group_id cannot be empty")),
            (Some(group), None) => Group::Named(group.to_owned()),
            (None, prefix) => Group::Prefixed(prefix.unwrap_or("dfpipe").to_owned()),
        };
        let start = options.choice("offset", &[("earliest", Edge::Earliest), ("latest", Edge::Latest)])?;
        let topic = Topic::new(options.required("topic")?, properties)?;
        Ok(Self { topic, start: start.unwrap_or(Edge::Earliest), group })
    }

    fn group_of(&self, pipeline: &Pipeline) -> String {
        match &self.group {
            Group::Named(group) => group.clone(),
            Group::Prefixed(prefix) => {
                format!("{prefix}-{}-{:08x}", pipeline.name().name, pipeline.definition.id.as_fields().0)
            }
        }
    }

    /// Asks the brokers something, on a connection of its own.
    async fn survey<T: Send + 'static>(
        &self,
        pipeline: &Pipeline,
        patience: Duration,
        ask: impl FnOnce(&Survey) -> datafusion_pipes_source::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (topic, group) = (self.topic.clone(), self.group_of(pipeline));
        blocking(move || Ok(ask(&Survey::connect(&topic, &group, patience)?)?)).await
    }

    /// The first start stores the offsets of all partitions at once. So a quiet partition keeps its place, and one
    /// without a position is new.
    async fn pin(&self, pipeline: &Pipeline, positions: &Positions, patience: Duration) -> Result<(), Fault> {
        if !self.cursors(positions).is_empty() {
            return Ok(());
        }
        let mut bounds = self.survey(pipeline, patience, Survey::bounds).await?;
        if self.start == Edge::Latest {
            // All of a topic that does not exist yet comes after this moment.
            bounds.entry(0).or_insert(Bounds { start: 0, end: 0 });
        }
        let pins = self.places(positions, &bounds).into_iter();
        positions
            .commit(pins.map(|(partition, cursor)| self.moved(positions, partition, cursor.next)).collect())
            .await
    }

    /// Where each partition would be read from now.
    fn places(&self, positions: &Positions, bounds: &BTreeMap<i32, Bounds>) -> BTreeMap<i32, Cursor> {
        let mut cursors = self.cursors(positions);
        if cursors.is_empty() {
            let first = |bounds: &Bounds| if self.start == Edge::Latest { bounds.end } else { bounds.start };
            cursors.extend(bounds.iter().map(|(partition, bounds)| (*partition, Cursor::at(first(bounds)))));
        }
        add_new_partitions(&mut cursors, bounds);
        cursors
    }

    fn moved(&self, positions: &Positions, partition: i32, next: i64) -> (String, Progress) {
        let input = self.input(partition);
        let mut progress = positions.draft(&input);
        progress.cursor = Some(Cursor::at(next));
        (input, progress)
    }
}

impl Connector for Kafka {
    fn input_kind(&self) -> InputKind {
        InputKind::Partition
    }

    fn metadata(&self) -> &'static [(&'static str, SqlType)] {
        &METADATA
    }

    /// Two pipelines in one group would each get only some of the partitions.
    fn exclusive_claim(&self) -> Option<String> {
        let Group::Named(group) = &self.group else { return None };
        Some(format!("the consumer group '{group}'"))
    }

    fn fix_start<'a>(
        &'a self,
        pipeline: &'a Pipeline,
        positions: &'a Positions,
    ) -> BoxFuture<'a, Result<(), Fault>> {
        Box::pin(async move {
            if self.start == Edge::Latest {
                self.pin(pipeline, positions, STATEMENT_PATIENCE).await
            } else {
                Ok(())
            }
        })
    }

    fn feed(&self) -> Box<dyn Feed> {
        Box::new(feed::Consumer::new(self.clone()))
    }

    fn describe(&self, positions: &Positions) -> Value {
        let describe = |(partition, cursor): (i32, Cursor)| {
            let input = self.input(partition);
            let mut described = json!({ "next_offset": cursor.next });
            if let Some(progress) = positions.get(&input).filter(|progress| !progress.gaps.is_empty()) {
                described["skipped"] = progress.gaps.iter().map(|gap| json!([gap.first, gap.last])).collect();
            }
            (input, described)
        };
        Value::Object(self.cursors(positions).into_iter().map(describe).collect())
    }

    fn lag<'a>(
        &'a self,
        _: &'a Arc<Engine>,
        pipeline: &'a Pipeline,
        positions: &'a Positions,
    ) -> BoxFuture<'a, Result<u64>> {
        Box::pin(async move {
            let bounds = self.survey(pipeline, STATEMENT_PATIENCE, Survey::bounds).await?;
            let behind = self.places(positions, &bounds).into_iter().filter_map(|(partition, cursor)| {
                u64::try_from(bounds.get(&partition)?.end - cursor.next).ok()
            });
            Ok(behind.sum())
        })
    }

    fn reposition<'a>(
        &'a self,
        _: &'a Arc<Engine>,
        pipeline: &'a Pipeline,
        positions: &'a Positions,
        change: &'a Reposition,
    ) -> BoxFuture<'a, Result<Vec<(String, Progress)>>> {
        Box::pin(async move {
            let (Reposition::Reset { input, .. } | Reposition::Skip { input }) = change;
            let is_meant = |partition: &i32| {
                input
                    .as_ref()
                    .is_none_or(|input| *input == partition.to_string() || *input == self.input(*partition))
            };
            let bounds = self.survey(pipeline, PATIENCE, Survey::bounds).await?;
            let (meant, others): (Vec<_>, Vec<_>) =
                self.places(positions, &bounds).into_iter().partition(|(partition, _)| is_meant(partition));
            let moves = meant.into_iter().filter_map(|(partition, Cursor { next, .. })| {
                // A partition that has gone must not keep its old place.
                let Bounds { start, end } =
                    bounds.get(&partition).copied().unwrap_or(Bounds { start: 0, end: 0 });
                match change {
                    Reposition::Reset { to: Some(Edge::Latest), .. } => {
                        Some(self.moved(positions, partition, end))
                    }
                    Reposition::Reset { .. } => Some(self.moved(positions, partition, start)),
                    Reposition::Skip { .. } if next < start => {
                        let (input, mut progress) = self.moved(positions, partition, start);
                        progress.gaps.push(Gap { first: next, last: start - 1 });
                        progress.gaps.drain(..progress.gaps.len().saturating_sub(KEPT_GAPS));
                        Some((input, progress))
                    }
                    Reposition::Skip { .. } => None,
                }
            });
            // Otherwise they would pass for new partitions.
            let unpinned =
                others.into_iter().filter(|(partition, _)| positions.get(&self.input(*partition)).is_none());
            let pins = unpinned.map(|(partition, cursor)| self.moved(positions, partition, cursor.next));
            match (moves.collect::<Vec<_>>(), change) {
                (moves, _) if !moves.is_empty() => Ok(moves.into_iter().chain(pins).collect()),
                (_, Reposition::Reset { .. }) => Err(Error::invalid_input(format!(
                    "topic {} has no such partition; give its number, as in RESET '0'",
                    self.topic.name()
                ))),
                (_, Reposition::Skip { .. }) => Err(Error::invalid_input(
                    "there is nothing to skip: retention has taken no offset that is still to be read",
                )),
            }
        })
    }
}

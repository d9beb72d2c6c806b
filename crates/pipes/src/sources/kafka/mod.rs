//! A Kafka topic, with a position for each partition.

mod consumer;
mod on_thread;
mod partitions;
mod stalls;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::sources::Connected;
use datafusion_pipes_source::Cursor;
use datafusion_pipes_source::kafka::{Bounds, Partitions, Survey, Topic};
use datafusion_pipes_sql::statement::{Edge, Reposition};
use datafusion_pipes_sql::types::SqlType;
use datafusion_pipes_table::SignIn;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::consumer::Consumer;
use self::partitions::add_new_partitions;
use super::{Moves, PipeId, Positions, Source, SourceContext, SourceError};
use crate::commit::{InputProperties, InputState, SourcePosition};
use crate::context::definitions::ConnectorDefinition;
use crate::context::{Context, Options, blocking};
use crate::error::{Error, Result};

const PARTITION: &InputProperties = &InputProperties::new("partition", "partition_name", "offset");
/// The field of a partition's position that says where to resume.
const CURSOR: &str = "cursor";
/// The field that holds the latest offsets that were skipped, because retention had taken them.
const GAPS: &str = "gaps";

/// How long the brokers have to answer a running pipeline, and to answer a statement.
const TIMEOUT: Duration = Duration::from_secs(20);
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(5);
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

pub(super) fn connect(
    _: &Arc<Context>,
    _: &ConnectorDefinition,
    options: &mut Options,
) -> Result<Box<dyn Connected>> {
    Ok(Box::new(Consumer::new(Kafka::new(options)?)))
}

/// The options of a Kafka source.
#[derive(Clone)]
struct Kafka {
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
    fn new(options: &mut Options) -> Result<Self> {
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
        let mechanism = properties.iter_mut().find(|(key, _)| key.starts_with("sasl.mechanism"));
        let sign_in = match mechanism.map(|(_, mechanism)| mechanism) {
            Some(mechanism) if mechanism == "AWS_MSK_IAM" => {
                // MSK takes the same signature under this name, which librdkafka knows.
                "OAUTHBEARER".clone_into(mechanism);
                options.signature("kafka-cluster", None)?
            }
            Some(mechanism) if mechanism == "OAUTHBEARER" => options.bearer(None, None)?,
            _ => SignIn::Anonymous,
        };
        let topic = Topic::new(options.required("topic")?, properties, sign_in)?;
        Ok(Self { topic, start: start.unwrap_or(Edge::Earliest), group })
    }

    fn group_of(&self, pipeline: &PipeId) -> String {
        match &self.group {
            Group::Named(group) => group.clone(),
            Group::Prefixed(prefix) => {
                format!("{prefix}-{}-{:08x}", pipeline.name.name, pipeline.id.as_fields().0)
            }
        }
    }

    /// Asks the brokers something, on a connection of its own.
    async fn survey<T: Send + 'static>(
        &self,
        pipeline: &PipeId,
        timeout: Duration,
        ask: impl FnOnce(&Survey) -> datafusion_pipes_source::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (topic, group) = (self.topic.clone(), self.group_of(pipeline));
        blocking(move || Ok(ask(&Survey::connect(&topic, &group, timeout)?)?)).await
    }

    /// The first start stores the offsets of all partitions at once. So a quiet partition keeps its place, and one
    /// without a position is new. One that has no leader then gets a position without an offset, until it has one.
    async fn first_positions(&self, stored: &Positions, timeout: Duration) -> Result<Moves> {
        let (is_first, unplaced) = (self.cursors(stored)?.is_empty(), self.unplaced(stored)?);
        if !is_first && unplaced.is_empty() {
            return Ok(Vec::new());
        }
        let Partitions { mut bounds, leaderless } =
            self.survey(&stored.pipe, timeout, Survey::partitions).await?;
        if !is_first {
            bounds.retain(|partition, _| unplaced.contains(partition));
            return Ok(bounds
                .iter()
                .map(|(partition, it)| self.moved(stored, *partition, it.start))
                .collect());
        }
        if self.start == Edge::Latest {
            // Its end of now could not be found later.
            self.require_leaders(&leaderless)?;
            // All of a topic that does not exist yet comes after this moment.
            bounds.entry(0).or_insert(Bounds { start: 0, end: 0 });
        }
        let first = self.next_offsets(stored, &bounds)?.into_iter();
        let waiting = leaderless.iter().map(|at| stored.moved(&self.input(*at), SourcePosition::default()));
        Ok(first
            .map(|(partition, cursor)| self.moved(stored, partition, cursor.next))
            .chain(waiting)
            .collect())
    }

    /// Where each partition would be read from now.
    fn next_offsets(
        &self,
        stored: &Positions,
        bounds: &BTreeMap<i32, Bounds>,
    ) -> Result<BTreeMap<i32, Cursor>> {
        let mut cursors = self.cursors(stored)?;
        if cursors.is_empty() {
            let first = |bounds: &Bounds| if self.start == Edge::Latest { bounds.end } else { bounds.start };
            cursors.extend(bounds.iter().map(|(partition, bounds)| (*partition, Cursor::at(first(bounds)))));
        }
        add_new_partitions(&mut cursors, bounds);
        Ok(cursors)
    }

    fn moved(&self, stored: &Positions, partition: i32, next: i64) -> (String, InputState) {
        stored.moved(&self.input(partition), position_at(&Cursor::at(next)))
    }

    async fn reposition(&self, stored: &Positions, change: &Reposition) -> Result<Moves> {
        let (Reposition::Reset { input: named, .. } | Reposition::Skip { input: named }) = change;
        let Partitions { bounds, leaderless } =
            self.survey(&stored.pipe, TIMEOUT, Survey::partitions).await?;
        self.require_leaders(&leaderless)?;
        let (mut moves, mut unstored) = (Vec::new(), Vec::new());
        for (partition, Cursor { next, .. }) in self.next_offsets(stored, &bounds)? {
            let input = self.input(partition);
            // A partition that has gone must not keep its old place.
            let Bounds { start, end } =
                bounds.get(&partition).copied().unwrap_or(Bounds { start: 0, end: 0 });
            let is_other = named.as_ref().is_some_and(|it| *it != partition.to_string() && *it != input);
            match change {
                // The others get a position too, or they would pass for new partitions.
                _ if is_other => {
                    unstored
                        .extend(stored.get(&input).is_none().then(|| self.moved(stored, partition, next)));
                }
                Reposition::Reset { to: Some(Edge::Latest), .. } => {
                    moves.push(self.moved(stored, partition, end));
                }
                Reposition::Reset { .. } => moves.push(self.moved(stored, partition, start)),
                Reposition::Skip { .. } if next < start => {
                    let mut gaps = gaps_of(stored, &input)?;
                    gaps.push(Gap { first: next, last: start - 1 });
                    gaps.drain(..gaps.len().saturating_sub(KEPT_GAPS));
                    moves.push(stored.moved(&input, position_at(&Cursor::at(start)).with(GAPS, json!(gaps))));
                }
                Reposition::Skip { .. } => {}
            }
        }
        match change {
            _ if !moves.is_empty() => Ok([moves, unstored].concat()),
            Reposition::Reset { .. } => Err(Error::invalid_input(format!(
                "topic {} has no such partition; give its number, as in RESET '0'",
                self.topic.name()
            ))),
            Reposition::Skip { .. } => Err(Error::invalid_input(
                "there is nothing to skip: retention has taken no offset that is still to be read",
            )),
        }
    }
}

impl Source for Consumer {
    fn run<'a>(&'a mut self, context: &'a mut SourceContext) -> BoxFuture<'a, Result<(), SourceError>> {
        Box::pin(self.consume(context))
    }

    fn close(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(self.leave())
    }

    fn lag<'a>(&'a self, stored: &'a Positions) -> BoxFuture<'a, Result<Option<u64>>> {
        Box::pin(async move {
            let Partitions { bounds, leaderless } =
                self.kafka.survey(&stored.pipe, STATEMENT_TIMEOUT, Survey::partitions).await?;
            self.kafka.require_leaders(&leaderless)?;
            let behind =
                self.kafka.next_offsets(stored, &bounds)?.into_iter().filter_map(|(partition, cursor)| {
                    u64::try_from(bounds.get(&partition)?.end - cursor.next).ok()
                });
            Ok(Some(behind.sum()))
        })
    }
}

impl Connected for Consumer {
    fn properties(&self) -> &'static InputProperties {
        PARTITION
    }

    fn metadata(&self) -> &'static [(&'static str, SqlType)] {
        &METADATA
    }

    /// Two pipelines in one group would each get only some of the partitions.
    fn exclusive_resource(&self) -> Option<String> {
        let Group::Named(group) = &self.kafka.group else { return None };
        Some(format!("the consumer group '{group}'"))
    }

    fn start_positions<'a>(&'a self, stored: &'a Positions) -> BoxFuture<'a, Result<Moves>> {
        match self.kafka.start {
            Edge::Latest => Box::pin(self.kafka.first_positions(stored, STATEMENT_TIMEOUT)),
            Edge::Earliest => Box::pin(futures::future::ok(Vec::new())),
        }
    }

    fn describe(&self, stored: &Positions) -> Result<Value> {
        let describe = |(partition, cursor): (i32, Cursor)| {
            let input = self.kafka.input(partition);
            let (mut described, gaps) = (json!({ "next_offset": cursor.next }), gaps_of(stored, &input)?);
            if !gaps.is_empty() {
                described["skipped"] = gaps.iter().map(|gap| json!([gap.first, gap.last])).collect();
            }
            Ok((input, described))
        };
        self.kafka.cursors(stored)?.into_iter().map(describe).collect::<Result<_>>().map(Value::Object)
    }

    fn reposition<'a>(
        &'a self,
        stored: &'a Positions,
        change: &'a Reposition,
    ) -> BoxFuture<'a, Result<Moves>> {
        Box::pin(self.kafka.reposition(stored, change))
    }
}

#[derive(Serialize, Deserialize)]
struct Gap {
    first: i64,
    last: i64,
}

fn gaps_of(stored: &Positions, input: &str) -> Result<Vec<Gap>> {
    Ok(stored.get(input).map(|state| state.get(GAPS)).transpose()?.flatten().unwrap_or_default())
}

fn position_at(cursor: &Cursor) -> SourcePosition {
    SourcePosition::default().with(CURSOR, json!(cursor))
}

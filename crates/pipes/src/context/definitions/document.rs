//! The stored form of the definitions: SQL text inside a JSON document that states its format.
//!
//! A document with a newer format, or with a field that is unknown here, is refused whole. Writing it back
//! without the part that was not understood would lose someone's definition.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use chrono::DateTime;
use datafusion_pipes_sql::statement::{CopyInto, Statement};
use datafusion_pipes_sql::types::Settings;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::registry::Registry;
use super::views::StoredView;
use super::{
    ConnectorDefinition, DatabaseDefinition, Definitions, Function, Functions, PipeDefinition,
    PipelineDefinition, StreamDefinition,
};
use crate::context::ObjectName;
use crate::{Error, ErrorKind, Result};

/// The format of a version that holds all the definitions, and of one that holds the changes since another.
const WHOLE: u32 = 1;
const CHANGES: u32 = 2;

/// Names a definition, or all the overloads of a function.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Key {
    Database(String),
    Function(ObjectName),
    Pipe(ObjectName),
    Source(ObjectName),
    Sink(ObjectName),
    Pipeline(ObjectName),
    View(ObjectName),
    Stream(ObjectName),
    PlainView(ObjectName),
}

#[derive(Deserialize)]
struct Header {
    format: u32,
}

/// One version of the document.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Stored {
    format: u32,
    /// Tells apart two writers that make the same change, of which only one may succeed.
    #[serde(default)]
    write_id: Uuid,
    /// The version that it changes, unless it holds everything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) after: Option<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    removed: Vec<Key>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    databases: BTreeMap<String, DatabaseDefinition>,
    functions: Vec<StoredFunction>,
    pipes: Vec<StoredPipe>,
    #[serde(default)]
    streaming: StoredStreaming,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    views: Vec<StoredView>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    streams: Vec<StreamDefinition>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    plain_views: Vec<StoredView>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    follower_cutoff_ms: Option<i64>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredStreaming {
    sources: Vec<ConnectorDefinition>,
    sinks: Vec<ConnectorDefinition>,
    pipelines: Vec<PipelineDefinition>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct StoredFunction {
    schema: String,
    sql: String,
    created_on_ms: i64,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct StoredPipe {
    id: Uuid,
    schema: String,
    name: String,
    sql: String,
    default_schema: String,
    time_zone: String,
    strict: bool,
    paused: bool,
    comment: Option<String>,
    created_on_ms: i64,
}

pub(super) type DecodeError = Box<dyn std::error::Error>;

impl Stored {
    /// What `definitions` has under `keys`. The keys that it lacks are removed from the version that this comes `after`.
    pub(super) fn of(
        definitions: &Definitions,
        keys: &BTreeSet<Key>,
        after: Option<u64>,
        write_id: Uuid,
    ) -> Self {
        let (format, follower_cutoff_ms) = (after.map_or(WHOLE, |_| CHANGES), definitions.follower_cutoff_ms);
        let mut stored = Self { format, write_id, after, follower_cutoff_ms, ..Self::default() };
        for key in keys {
            if stored.add(definitions, key).is_none() && after.is_some() {
                stored.removed.push(key.clone());
            }
        }
        stored
    }

    fn add(&mut self, from: &Definitions, key: &Key) -> Option<()> {
        let streaming = &mut self.streaming;
        match key {
            Key::Database(name) => _ = self.databases.insert(name.clone(), from.databases.get(name)?.clone()),
            Key::Function(name) => {
                self.functions.extend(from.functions.by_name.get(name)?.iter().map(Into::into));
            }
            Key::Pipe(name) => self.pipes.push(from.pipes.get(name)?.into()),
            Key::Source(name) => streaming.sources.push(from.streaming.sources.get(name)?.clone()),
            Key::Sink(name) => streaming.sinks.push(from.streaming.sinks.get(name)?.clone()),
            Key::Pipeline(name) => streaming.pipelines.push(from.streaming.pipelines.get(name)?.clone()),
            Key::View(name) => self.views.push(StoredView::materialized(from.views.get(name)?)),
            Key::Stream(name) => self.streams.push(from.streams.get(name)?.clone()),
            Key::PlainView(name) => {
                let view = from.plain_views.get(name)?;
                self.plain_views.push(StoredView::plain(view.id, &view.written));
            }
        }
        Some(())
    }

    pub(super) fn encode(&self) -> Result<Bytes> {
        serde_json::to_vec_pretty(self)
            .map(Bytes::from)
            .map_err(|error| Error::caused_by(ErrorKind::Other, error))
    }

    pub(super) fn decode(version: u64, bytes: &[u8]) -> Result<Self, DecodeError> {
        if bytes.is_empty() {
            return Err("it is empty, as in a copy that lacks the later versions; restore those".into());
        }
        let Header { format } = serde_json::from_slice(bytes)?;
        if !(WHOLE..=CHANGES).contains(&format) {
            return Err(format!(
                "they are in format {format}, and this release reads up to {CHANGES}; upgrade datafusion-pipes"
            )
            .into());
        }
        let stored: Self = serde_json::from_slice(bytes)?;
        if stored.after >= Some(version) {
            return Err("it rests on a version that is not earlier".into());
        }
        Ok(stored)
    }

    /// Makes its changes, and returns what they define or remove.
    pub(super) fn apply_to(self, to: &mut Definitions) -> Result<BTreeSet<Key>, DecodeError> {
        let mut keys = BTreeSet::new();
        for key in self.removed {
            to.remove(&key);
            keys.insert(key);
        }
        for (name, database) in self.databases {
            keys.insert(put(&mut to.databases, Key::Database, name, database));
        }
        for function in parse_functions(self.functions)?.iter() {
            if keys.insert(Key::Function(function.name.clone())) {
                to.functions.remove(&function.name, None);
            }
            to.functions.put(function.clone());
        }
        for pipe in self.pipes {
            let pipe = pipe.parse(&to.streaming.catalog)?;
            keys.insert(put(&mut to.pipes, Key::Pipe, pipe.name.clone(), pipe));
        }
        for source in self.streaming.sources {
            keys.insert(put(&mut to.streaming.sources, Key::Source, source.name.clone(), source));
        }
        for sink in self.streaming.sinks {
            keys.insert(put(&mut to.streaming.sinks, Key::Sink, sink.name.clone(), sink));
        }
        for pipeline in self.streaming.pipelines {
            keys.insert(put(&mut to.streaming.pipelines, Key::Pipeline, pipeline.name.clone(), pipeline));
        }
        for view in self.views {
            let view = view.into_materialized()?;
            keys.insert(put(&mut to.views, Key::View, view.name().clone(), view));
        }
        for stream in self.streams {
            keys.insert(put(&mut to.streams, Key::Stream, stream.name.clone(), stream));
        }
        for view in self.plain_views {
            let view = view.into_plain()?;
            keys.insert(put(&mut to.plain_views, Key::PlainView, view.written.name.clone(), view));
        }
        to.follower_cutoff_ms = self.follower_cutoff_ms;
        Ok(keys)
    }
}

fn put<K: Ord + Clone, V: Clone>(
    registry: &mut Registry<K, V>,
    key: fn(K) -> Key,
    name: K,
    definition: V,
) -> Key {
    registry.insert(name.clone(), definition);
    key(name)
}

impl Definitions {
    /// What may differ from `earlier`, of which this began as a clone.
    pub(super) fn changed_since(&self, earlier: &Self) -> BTreeSet<Key> {
        fn keys<K: Ord + Clone, V: Clone>(
            key: fn(K) -> Key,
            new: &Registry<K, V>,
            old: &Registry<K, V>,
        ) -> Vec<Key> {
            new.changed_since(old).into_iter().cloned().map(key).collect()
        }
        let kinds = [
            keys(Key::Database, &self.databases, &earlier.databases),
            keys(Key::Function, &self.functions.by_name, &earlier.functions.by_name),
            keys(Key::Pipe, &self.pipes, &earlier.pipes),
            keys(Key::Source, &self.streaming.sources, &earlier.streaming.sources),
            keys(Key::Sink, &self.streaming.sinks, &earlier.streaming.sinks),
            keys(Key::Pipeline, &self.streaming.pipelines, &earlier.streaming.pipelines),
            keys(Key::View, &self.views, &earlier.views),
            keys(Key::Stream, &self.streams, &earlier.streams),
            keys(Key::PlainView, &self.plain_views, &earlier.plain_views),
        ];
        kinds.into_iter().flatten().collect()
    }

    fn remove(&mut self, key: &Key) {
        match key {
            Key::Database(name) => _ = self.databases.remove(name),
            Key::Function(name) => self.functions.remove(name, None),
            Key::Pipe(name) => _ = self.pipes.remove(name),
            Key::Source(name) => _ = self.streaming.sources.remove(name),
            Key::Sink(name) => _ = self.streaming.sinks.remove(name),
            Key::Pipeline(name) => _ = self.streaming.pipelines.remove(name),
            Key::View(name) => _ = self.views.remove(name),
            Key::Stream(name) => _ = self.streams.remove(name),
            Key::PlainView(name) => _ = self.plain_views.remove(name),
        }
    }
}

impl From<&Function> for StoredFunction {
    fn from(function: &Function) -> Self {
        Self {
            schema: function.name.schema.clone(),
            sql: format!("CREATE {}", function.text),
            created_on_ms: function.created_on.timestamp_millis(),
        }
    }
}

pub(super) fn parse_functions(stored: Vec<StoredFunction>) -> Result<Functions, DecodeError> {
    let mut functions = Functions::default();
    for StoredFunction { schema, sql, created_on_ms } in stored {
        let Statement::CreateFunction(create) = Statement::parse(&sql)? else {
            return Err("a function's text is not a CREATE FUNCTION statement".into());
        };
        let created_on = DateTime::from_timestamp_millis(created_on_ms).unwrap_or_default();
        functions.put(Function::new(schema, *create, created_on));
    }
    Ok(functions)
}

impl From<&PipeDefinition> for StoredPipe {
    fn from(pipe: &PipeDefinition) -> Self {
        Self {
            id: pipe.id,
            schema: pipe.name.schema.clone(),
            name: pipe.name.name.clone(),
            sql: pipe.copy.text.clone(),
            default_schema: pipe.default_schema.clone(),
            time_zone: pipe.settings.time_zone.name().to_owned(),
            strict: pipe.settings.strict,
            paused: pipe.paused,
            comment: pipe.comment.clone(),
            created_on_ms: pipe.created_on.timestamp_millis(),
        }
    }
}

impl StoredPipe {
    pub(super) fn parse(self, catalog: &str) -> Result<PipeDefinition, DecodeError> {
        let copy = CopyInto::parse(&self.sql)?;
        Ok(PipeDefinition {
            id: self.id,
            name: ObjectName::new(self.schema, self.name),
            target: ObjectName::resolve(&copy.target, catalog, &self.default_schema)?,
            copy,
            default_schema: self.default_schema,
            settings: Settings { time_zone: self.time_zone.parse()?, strict: self.strict },
            paused: self.paused,
            comment: self.comment,
            reads: None,
            created_on: DateTime::from_timestamp_millis(self.created_on_ms).unwrap_or_default(),
        })
    }
}

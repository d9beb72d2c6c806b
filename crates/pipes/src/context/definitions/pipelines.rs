//! Sources, sinks and pipelines, which are held as they are stored: as text, parsed when one is used.
//!
//! A pipeline's source and sink always exist, since the one document that holds them changes atomically.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion_pipes_source::FileFormat;
use datafusion_pipes_sql::statement::End;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::registry::Registry;
use crate::context::ObjectName;

#[derive(Debug, Clone, Default)]
pub(crate) struct Streaming {
    /// What SQL calls the warehouse in this process, which the names in every definition depend on.
    pub(crate) catalog: Arc<str>,
    pub(super) sources: Registry<ObjectName, ConnectorDefinition>,
    pub(super) sinks: Registry<ObjectName, ConnectorDefinition>,
    pub(super) pipelines: Registry<ObjectName, PipelineDefinition>,
}

/// A source or a sink, as `CREATE SOURCE` or `CREATE SINK` defined it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ConnectorDefinition {
    pub(crate) name: ObjectName,
    /// The column list as written, without its parentheses.
    pub(crate) columns: String,
    /// Paths are absolute, and names are looked up in its own schema, so they mean the same to every process.
    pub(crate) options: BTreeMap<String, String>,
    pub(crate) created_on_ms: i64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PipelineDefinition {
    /// `OR REPLACE` keeps it, and `DROP` ends it.
    pub(crate) id: Uuid,
    pub(crate) name: ObjectName,
    /// Its `INSERT INTO`, as written.
    pub(crate) sql: String,
    pub(crate) source: ObjectName,
    pub(crate) sink: ObjectName,
    pub(crate) default_schema: String,
    pub(crate) time_zone: String,
    pub(crate) strict: bool,
    pub(crate) options: BTreeMap<String, String>,
    /// The wanted state.
    pub(crate) started: bool,
    /// Why it does not run, whatever is wanted.
    pub(crate) failure: Option<String>,
    /// Grows when its runners must look at their positions again, though nothing else here has changed.
    pub(crate) revision: u64,
    pub(crate) created_on_ms: i64,
}

impl ConnectorDefinition {
    /// Those of a source's options that a pipe has in its `FILE_FORMAT`.
    pub(crate) fn file_format(&self) -> BTreeMap<String, String> {
        let options = FileFormat::options().filter_map(|name| self.options.get_key_value(name));
        options.map(|(name, value)| (name.clone(), value.clone())).collect()
    }
}

impl PipelineDefinition {
    pub(crate) fn end(&self, end: End) -> &ObjectName {
        match end {
            End::Source => &self.source,
            End::Sink => &self.sink,
        }
    }

    pub(crate) fn should_run(&self) -> bool {
        self.started && self.failure.is_none()
    }
}

/// Each list is in order of name.
impl Streaming {
    pub(crate) fn ends(&self, end: End) -> impl Iterator<Item = &ConnectorDefinition> {
        if end == End::Source { self.sources.values() } else { self.sinks.values() }
    }

    pub(crate) fn end(&self, end: End, name: &ObjectName) -> Option<&ConnectorDefinition> {
        if end == End::Source { self.sources.get(name) } else { self.sinks.get(name) }
    }

    /// Adds or replaces the source or sink called `name` or, given none, removes it.
    pub(crate) fn set_end(&mut self, end: End, name: &ObjectName, definition: Option<ConnectorDefinition>) {
        let ends = if end == End::Source { &mut self.sources } else { &mut self.sinks };
        match definition {
            Some(definition) => ends.insert(name.clone(), definition),
            None => ends.remove(name),
        };
    }

    pub(crate) fn pipelines(&self) -> impl Iterator<Item = &PipelineDefinition> {
        self.pipelines.values()
    }

    pub(crate) fn pipeline(&self, name: &ObjectName) -> Option<&PipelineDefinition> {
        self.pipelines.get(name)
    }

    pub(crate) fn pipeline_mut(&mut self, name: &ObjectName) -> Option<&mut PipelineDefinition> {
        self.pipelines.get_mut(name)
    }

    /// Adds `pipeline`. If it replaces one, it takes over that one's id, and so its positions.
    pub(crate) fn put_pipeline(&mut self, mut pipeline: PipelineDefinition) {
        if let Some(replaced) = self.pipelines.get(&pipeline.name) {
            pipeline.id = replaced.id;
        }
        self.pipelines.insert(pipeline.name.clone(), pipeline);
    }

    pub(crate) fn remove_pipeline(&mut self, name: &ObjectName) -> Option<PipelineDefinition> {
        self.pipelines.remove(name)
    }
}

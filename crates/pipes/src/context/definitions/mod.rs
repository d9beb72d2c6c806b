//! What a warehouse defines besides tables and schemas: pipes, pipelines, functions, views, streams and databases.
//!
//! They are one document, changed by put-if-absent, so every process sees the same sequence of versions.
//! A pipe or a function only names what it uses: it is bound to tables and functions each time it is planned.

mod databases;
mod document;
mod followers;
mod functions;
mod pipelines;
mod portable;
mod registry;
mod store;
mod streams;
mod views;

use std::fmt::Display;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion_pipes_sql::statement::{CopyInto, CreatePipe, OnExisting};
use datafusion_pipes_sql::types::Settings;
use datafusion_pipes_streaming::pipe::DeclaredSource;
use uuid::Uuid;

pub(crate) use self::databases::DatabaseDefinition;
pub(crate) use self::followers::{HEALTH_PREFIX, OFFSET_PREFIX, STATES_PREFIX};
pub(crate) use self::functions::{Function, Functions};
pub(crate) use self::pipelines::{ConnectorDefinition, PipelineDefinition, Streaming};
pub(crate) use self::portable::PortablePipe;
use self::registry::Registry;
pub(crate) use self::store::DefinitionStore;
use self::store::Layer;
pub(crate) use self::streams::{Followed, FollowedFunction, StreamDefinition, StreamMode};
pub(crate) use self::views::{Base, BaseColumn, PlainView, ViewDefinition, WrittenView};
use crate::context::{Context, ObjectName};
use crate::{Error, ErrorKind, Result};

/// Whether `CREATE` should store the `object` called `name`, given whether one `exists`. Fails if it may not exist.
pub(crate) fn may_create(
    exists: bool,
    on_existing: OnExisting,
    object: &str,
    name: impl Display,
) -> Result<bool> {
    match on_existing {
        OnExisting::Fail if exists => Err(Error::already_exists(object, name)),
        OnExisting::Keep => Ok(!exists),
        _ => Ok(true),
    }
}

/// One version of the definitions.
#[derive(Debug, Clone, Default)]
pub(crate) struct Definitions {
    /// The versions of the document that make it up, oldest first.
    layers: Vec<Arc<Layer>>,
    pub(crate) databases: Registry<String, DatabaseDefinition>,
    pub(crate) pipes: Registry<ObjectName, PipeDefinition>,
    pub(crate) streaming: Streaming,
    pub(crate) functions: Functions,
    pub(crate) views: Registry<ObjectName, ViewDefinition>,
    pub(crate) streams: Registry<ObjectName, StreamDefinition>,
    pub(crate) plain_views: Registry<ObjectName, PlainView>,
    /// Streams and materialized views that were begun by this Unix time can no longer be added.
    follower_cutoff_ms: Option<i64>,
}

impl Definitions {
    /// Grows with each change. There is none before the first.
    pub(crate) fn version(&self) -> Option<u64> {
        self.layers.last().map(|layer| layer.version)
    }

    /// Adds `pipe`. If it replaces one, it takes over that one's id, and so its positions.
    pub(crate) fn put_pipe(&mut self, mut pipe: PipeDefinition) {
        if let Some(replaced) = self.pipes.get(&pipe.name) {
            pipe.id = replaced.id;
        }
        self.pipes.insert(pipe.name.clone(), pipe);
    }
}

/// A pipe, with as much of its creator's session as its meaning depends on.
#[derive(Debug, Clone)]
pub(crate) struct PipeDefinition {
    /// `OR REPLACE` keeps it, and `DROP` ends it.
    pub(crate) id: Uuid,
    pub(crate) name: ObjectName,
    pub(crate) copy: CopyInto,
    /// The table that `copy` names.
    pub(crate) target: ObjectName,
    /// The schema of the unqualified names in `copy`.
    pub(crate) default_schema: String,
    pub(crate) settings: Settings,
    pub(crate) paused: bool,
    pub(crate) comment: Option<String>,
    pub(crate) created_on: DateTime<Utc>,
    /// Present if this stands for a pipeline.
    pub(crate) reads: Option<Reads>,
}

/// What a pipeline has beyond a pipe.
#[derive(Debug, Clone)]
pub(crate) struct Reads {
    pub(crate) source: DeclaredSource,
    /// Whether rejected records go to the error table.
    pub(crate) logs: bool,
}

impl PipeDefinition {
    /// How messages name the pipe.
    pub(crate) fn title(&self) -> String {
        format!("{} {}", if self.reads.is_some() { "pipeline" } else { "pipe" }, self.name)
    }

    pub(crate) fn check_not_paused(&self) -> Result<()> {
        if self.paused {
            let message = format!(
                "pipe {0} is paused, and accepts no records; resume it with ALTER PIPE {0} SET PIPE_EXECUTION_PAUSED = FALSE",
                self.name
            );
            return Err(Error::new(ErrorKind::Retry, message));
        }
        Ok(())
    }

    /// The pipe that `create` describes in the current session, not yet checked or stored.
    pub(crate) fn new(context: &Context, create: CreatePipe) -> Result<Self> {
        let default_schema = context.current_schema();
        Ok(Self {
            id: Uuid::new_v4(),
            name: context.resolve(&create.name)?,
            target: context.resolve(&create.copy.target)?,
            copy: create.copy,
            default_schema,
            settings: context.settings(),
            paused: false,
            comment: create.comment,
            created_on: Utc::now(),
            reads: None,
        })
    }
}

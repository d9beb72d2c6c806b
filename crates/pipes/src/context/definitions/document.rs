//! The stored form of the definitions: SQL text inside a JSON document that states its format.
//!
//! A document with a newer format, or with a field that is unknown here, is refused whole. Writing it back
//! without the part that was not understood would lose someone's definition.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use chrono::DateTime;
use datafusion_pipes_sql::statement::{CopyInto, Statement};
use datafusion_pipes_sql::types::Settings;
use datafusion_pipes_table::{Document, DocumentWrite, Warehouse};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::views::StoredView;
use super::{
    DatabaseDefinition, Definitions, Function, Functions, PipeDefinition, StreamDefinition, Streaming,
};
use crate::context::ObjectName;
use crate::{Error, ErrorKind, Result};

const DOCUMENT: &str = "definitions";
const FORMAT: u32 = 1;

/// Reads and replaces the document, parsing each version once and telling the warehouse of its databases.
pub(crate) struct DefinitionStore {
    warehouse: Warehouse,
    document: Document,
    last_read: Mutex<Arc<Definitions>>,
}

impl DefinitionStore {
    pub(crate) fn new(warehouse: &Warehouse) -> Self {
        Self {
            warehouse: warehouse.clone(),
            document: warehouse.document(DOCUMENT),
            last_read: Mutex::default(),
        }
    }

    pub(crate) async fn read(&self) -> Result<Arc<Definitions>> {
        let Some((version, bytes)) = self.document.read().await? else { return Ok(Arc::default()) };
        let mut last_read = self.last_read.lock();
        if last_read.version != Some(version) {
            let definitions = decode(version, &bytes).map_err(|cause| {
                Error::new(
                    ErrorKind::Other,
                    format!("cannot read version {version} of the warehouse's definitions: {cause}"),
                )
            })?;
            let databases = definitions.databases.iter().map(|(name, database)| {
                let options =
                    database.rest_options().map_err(|error| error.context(format!("database {name}")))?;
                Ok((name.clone(), database.id, options))
            });
            self.warehouse.set_rest_databases(version, databases.collect::<Result<_>>()?);
            *last_read = Arc::new(definitions);
        }
        Ok(Arc::clone(&last_read))
    }

    /// Each conflict means that another writer succeeded, so trying again needs no limit.
    pub(crate) async fn update<T>(&self, mut change: impl FnMut(&mut Definitions) -> Result<T>) -> Result<T> {
        let write_id = Uuid::new_v4();
        loop {
            let current = self.read().await?;
            let mut next = Definitions::clone(&current);
            let outcome = change(&mut next)?;
            let bytes = encode(&next, write_id)?;
            if bytes == encode(&current, write_id)?
                || self.document.write_unique(current.version, bytes).await? == DocumentWrite::Written
            {
                return Ok(outcome);
            }
        }
    }
}

#[derive(Deserialize)]
struct Header {
    format: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    format: u32,
    /// Tells apart two writers that make the same change, of which only one may succeed.
    #[serde(default)]
    write_id: Uuid,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    databases: BTreeMap<String, DatabaseDefinition>,
    functions: Vec<StoredFunction>,
    pipes: Vec<StoredPipe>,
    #[serde(default)]
    streaming: Streaming,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    views: Vec<StoredView>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    streams: Vec<StreamDefinition>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    plain_views: Vec<StoredView>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    follower_cutoff_ms: Option<i64>,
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

fn encode(definitions: &Definitions, write_id: Uuid) -> Result<Bytes> {
    let stored = Stored {
        format: FORMAT,
        write_id,
        databases: definitions.databases.clone(),
        functions: definitions.functions.iter().map(StoredFunction::from).collect(),
        pipes: definitions.pipes.values().map(StoredPipe::from).collect(),
        streaming: definitions.streaming.clone(),
        views: definitions.views.values().map(StoredView::materialized).collect(),
        streams: definitions.streams.values().cloned().collect(),
        plain_views: definitions
            .plain_views
            .values()
            .map(|view| StoredView::plain(view.id, &view.written))
            .collect(),
        follower_cutoff_ms: definitions.follower_cutoff_ms,
    };
    serde_json::to_vec_pretty(&stored)
        .map(Bytes::from)
        .map_err(|error| Error::caused_by(ErrorKind::Other, error))
}

pub(super) type DecodeError = Box<dyn std::error::Error>;

fn decode(version: u64, bytes: &[u8]) -> Result<Definitions, DecodeError> {
    let Header { format } = serde_json::from_slice(bytes)?;
    if format != FORMAT {
        return Err(format!(
            "they are in format {format}, and this release reads {FORMAT}; upgrade datafusion-pipes"
        )
        .into());
    }
    let stored: Stored = serde_json::from_slice(bytes)?;
    let mut definitions = Definitions {
        version: Some(version),
        databases: stored.databases,
        functions: parse_functions(stored.functions)?,
        streaming: stored.streaming,
        follower_cutoff_ms: stored.follower_cutoff_ms,
        ..Definitions::default()
    };
    for pipe in stored.pipes {
        definitions.put_pipe(pipe.try_into()?);
    }
    for stream in stored.streams {
        definitions.streams.insert(stream.name.clone(), stream);
    }
    for view in stored.views {
        let view = view.into_materialized()?;
        definitions.views.insert(view.name().clone(), view);
    }
    for view in stored.plain_views {
        let view = view.into_plain()?;
        definitions.plain_views.insert(view.written.name.clone(), view);
    }
    Ok(definitions)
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

impl TryFrom<StoredPipe> for PipeDefinition {
    type Error = DecodeError;

    fn try_from(stored: StoredPipe) -> Result<Self, DecodeError> {
        let copy = CopyInto::parse(&stored.sql)?;
        Ok(Self {
            id: stored.id,
            name: ObjectName::new(stored.schema, stored.name),
            target: ObjectName::resolve(&copy.target, &stored.default_schema)?,
            copy,
            default_schema: stored.default_schema,
            settings: Settings { time_zone: stored.time_zone.parse()?, strict: stored.strict },
            paused: stored.paused,
            comment: stored.comment,
            reads: None,
            created_on: DateTime::from_timestamp_millis(stored.created_on_ms).unwrap_or_default(),
        })
    }
}

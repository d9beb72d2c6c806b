//! The statements on sources and sinks.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::arrow::array::RecordBatch;
use datafusion::common::TableReference;
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use datafusion::sql::resolve::resolve_table_references;
use datafusion_pipes_sql::statement::{CreateEnd, End, Scope, SourceColumn};
use serde_json::json;

use super::listing::{Listing, schemas_in};
use super::{missing, pipelines};
use crate::context::definitions::{ConnectorDefinition, Streaming, may_create};
use crate::context::{Context, ObjectName};
use crate::pipeline::{Pipeline, Sink};
use crate::sources::connect;
use crate::{Error, Result};

pub(super) async fn create(context: &Arc<Context>, create: CreateEnd) -> Result<()> {
    let CreateEnd { end, name, on_existing, columns, options } = create;
    let name = context.resolve(&name)?;
    context.require_definable(&name).await?;
    let created_on_ms = Utc::now().timestamp_millis();
    let mut definition =
        ConnectorDefinition { name: name.clone(), columns: columns.text, options, created_on_ms };
    let normalized = match end {
        End::Source => check_source(context, &definition, columns.columns).await,
        End::Sink => check_sink(context, &definition).await,
    };
    let normalized = normalized.map_err(|error| error.context(format!("{} {name}", end.noun())))?;
    definition.options.extend(normalized.map(|(option, value)| (option.to_owned(), value)));
    let storing = context.update_definitions(|definitions| {
        if may_create(definitions.streaming.end(end, &name).is_some(), on_existing, end.noun(), &name)? {
            definitions.streaming.set_end(end, &name, Some(definition.clone()));
        }
        pipelines::check_exclusive_resources(context, &definitions.streaming, |it| *it.end(end) == name)
    });
    storing.await?;
    let definitions = context.definitions().await?;
    for pipeline in Pipeline::all(&definitions.streaming, |it| it.should_run() && *it.end(end) == name)? {
        // This makes a new sink's table. A pipeline that no longer fits stalls, and its status says why.
        _ = pipeline.prepare(context).await;
    }
    Ok(())
}

/// An option in the form in which it is stored.
type Normalized = Option<(&'static str, String)>;

async fn check_source(
    context: &Arc<Context>,
    definition: &ConnectorDefinition,
    columns: Vec<SourceColumn>,
) -> Result<Normalized> {
    let source = connect(context, definition)?;
    let keys: Vec<&str> = source.metadata().iter().map(|(key, _)| *key).collect();
    for key in source.columns(columns).await?.iter().filter_map(|column| column.metadata.as_deref()) {
        if !keys.contains(&key) {
            let remedy = match keys.as_slice() {
                [] => "a query can select METADATA$FILENAME".to_owned(),
                keys => format!("it has {}", keys.join(", ")),
            };
            return Err(Error::invalid_input(format!("its connector has no metadata '{key}'; {remedy}")));
        }
    }
    Ok(source.normalized_option())
}

async fn check_sink(context: &Context, definition: &ConnectorDefinition) -> Result<Normalized> {
    let sink = Sink::of(definition, context.lake.name())?;
    context.require_schema(&sink.table.parent()).await?;
    sink.existing_table(context).await?;
    Ok(sink.folder.map(|folder| ("path", folder.location().to_owned())))
}

pub(super) async fn remove(context: &Context, end: End, name: &ObjectName, if_exists: bool) -> Result<()> {
    let removing = context.update_definitions(|definitions| {
        let streaming = &mut definitions.streaming;
        if streaming.end(end, name).is_none() {
            return missing(if_exists, end.noun(), name);
        }
        if let Some(pipeline) = users(streaming, end, name).first() {
            return Err(Error::invalid_input(format!(
                "{} {name} is used by the pipeline {pipeline}; drop that first",
                end.noun()
            )));
        }
        streaming.set_end(end, name, None);
        Ok(())
    });
    removing.await
}

fn users(streaming: &Streaming, end: End, name: &ObjectName) -> Vec<String> {
    let users = streaming.pipelines().filter(|pipeline| pipeline.end(end) == name);
    users.map(|pipeline| pipeline.name.to_string()).collect()
}

pub(super) async fn show(context: &Context, end: End, scope: &Scope) -> Result<RecordBatch> {
    let (schemas, definitions) = (schemas_in(context, scope).await?, context.definitions().await?);
    let shown =
        definitions.streaming.ends(end).filter(|definition| schemas.contains(&definition.name.parent()));
    list(&definitions.streaming, end, &shown.collect::<Vec<_>>())
}

pub(super) async fn describe(context: &Context, end: End, name: &TableReference) -> Result<RecordBatch> {
    let (name, definitions) = (context.resolve(name)?, context.definitions().await?);
    let definition =
        definitions.streaming.end(end, &name).ok_or_else(|| Error::not_found(end.noun(), &name))?;
    list(&definitions.streaming, end, &[definition])
}

/// The options can be shown whole, since a secret is only ever a reference.
fn list(streaming: &Streaming, end: End, definitions: &[&ConnectorDefinition]) -> Result<RecordBatch> {
    Listing::of(definitions)
        .instant("created_on", |definition| DateTime::from_timestamp_millis(definition.created_on_ms))
        .names(|definition| &definition.name)
        .optional_text("connector", |definition| Some(definition.options.get("connector")?.to_lowercase()))
        .optional_text("columns", |definition| Some(&definition.columns).filter(|text| !text.is_empty()))
        .text("options", |definition| json!(definition.options).to_string())
        .text("pipelines", |definition| users(streaming, end, &definition.name).join(", "))
        .finish()
}

/// A better error for a statement that could not be planned in `state`, if it took a source or a sink for a table.
pub(super) async fn misuse_in(
    context: &Context,
    state: &SessionState,
    statement: &Statement,
) -> Option<Error> {
    let (tables, _) = resolve_table_references(statement, true).ok()?;
    let definitions = context.definitions().await.ok()?;
    for table in tables {
        let Ok(name) = context.resolve(&table) else { continue };
        let (end, remedy) = if definitions.streaming.end(End::Source, &name).is_some() {
            (End::Source, "land its records with CREATE STREAMING PIPELINE, and query the table".to_owned())
        } else if let Some(sink) = definitions.streaming.end(End::Sink, &name) {
            (End::Sink, format!("use its table, {}", Sink::of(sink, context.lake.name()).ok()?.table))
        } else {
            continue;
        };
        let is_function = state.table_functions().contains_key(table.table());
        let schema = state.schema_for_ref(table).ok()?;
        if !is_function && schema.table(&name.name).await.ok()?.is_none() {
            let noun = end.noun();
            return Some(Error::invalid_input(format!(
                "{name} is a {noun}, which only a pipeline can use; {remedy}"
            )));
        }
    }
    None
}

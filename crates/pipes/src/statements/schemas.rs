//! The statements on schemas, which are the namespaces of a catalog.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion_pipes_exec::table::DEFAULT_SCHEMA;
use datafusion_pipes_sql::statement::{End, SchemaName, Scope};

use super::listing::{DATABASE, Listing, schemas_in};
use super::{connectors, missing, pipe, pipelines};
use crate::context::{Context, ObjectName, Schema};
use crate::followers::{streams, views};
use crate::pipeline::Runners;
use crate::sources::table_stream::settle_into;
use crate::{Error, Result};

pub(super) async fn create(context: &Context, name: &SchemaName, if_not_exists: bool) -> Result<()> {
    let schema = &context.resolve_schema(name);
    if schema.name == "information_schema" {
        return Err(Error::invalid_input("information_schema is reserved; choose another name"));
    }
    if context.database_of(schema)?.create_namespace(&schema.name).await? || if_not_exists {
        Ok(())
    } else {
        Err(Error::invalid_input(format!("schema {schema} already exists; use IF NOT EXISTS")))
    }
}

pub(super) async fn make_current(context: &Context, name: &SchemaName) -> Result<()> {
    let schema = &context.resolve_schema(name);
    context.require_schema(schema).await?;
    if schema.database.is_some() {
        return Err(Error::invalid_input(format!(
            "only a schema of {} can be current; name the tables of {schema} in full",
            context.lake.name()
        )));
    }
    schema.name.clone_into(&mut context.session.write().schema);
    Ok(())
}

/// A cascade is a series of drops, with the schema last: one that is cut short can be run again.
pub(super) async fn drop(
    context: &Context,
    runners: &Arc<Runners>,
    name: &SchemaName,
    if_exists: bool,
    cascade: bool,
) -> Result<()> {
    let schema = &context.resolve_schema(name);
    if *schema == Schema::new(None, DEFAULT_SCHEMA) {
        return Err(Error::invalid_input(format!("schema {schema} is the default and cannot be dropped")));
    }
    if !context.has_schema(schema).await? {
        return missing(if_exists, "schema", schema);
    }
    for (kind, object) in contents(context, schema).await? {
        match kind {
            _ if !cascade => {
                return Err(Error::invalid_input(format!(
                    "schema {schema} still holds the {} {object}; add CASCADE to drop everything in it",
                    kind.name().to_lowercase()
                )));
            }
            Kind::Pipeline => pipelines::remove(runners, &object, true).await?,
            Kind::Source => connectors::remove(context, End::Source, &object, true).await?,
            Kind::Sink => connectors::remove(context, End::Sink, &object, true).await?,
            Kind::Pipe => pipe::remove(&runners.runtime, &object, true).await?,
            Kind::Stream => _ = streams::remove(context, &object).await?,
            Kind::PlainView => _ = super::views::remove_plain(context, &object).await?,
            Kind::View => _ = views::remove(context, &object).await?,
            Kind::Function => {
                context.session.write().temporary_functions.remove(&object, None);
                context
                    .update_definitions(|definitions| {
                        definitions.functions.remove(&object, None);
                        Ok(())
                    })
                    .await?;
            }
            Kind::Table => {
                settle_into(context, &object.table_name()).await;
                context.warehouse.drop_table(&object.table_name()).await?;
            }
        }
    }
    context.database_of(schema)?.drop_namespace(&schema.name).await?;
    let mut session = context.session.write();
    if *schema == Schema::new(None, &session.schema) {
        DEFAULT_SCHEMA.clone_into(&mut session.schema);
    }
    Ok(())
}

pub(super) async fn show(context: &Context, scope: &Scope) -> Result<RecordBatch> {
    let scope = if matches!(scope, Scope::Current) { &Scope::Database(None) } else { scope };
    let current = Schema::new(None, context.current_schema());
    Listing::of(&schemas_in(context, scope).await?)
        .text("name", |schema| &schema.name)
        .optional_text(DATABASE, |schema| schema.database.as_ref())
        .flag("is_current", |schema| *schema == current)
        .finish()
}

pub(super) async fn describe(context: &Context, name: &SchemaName) -> Result<RecordBatch> {
    let schema = &context.resolve_schema(name);
    context.require_schema(schema).await?;
    Listing::of(&contents(context, schema).await?)
        .text("name", |(_, object)| &object.name)
        .text("kind", |(kind, _)| kind.name())
        .finish()
}

/// In the order of dropping: what uses others comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Pipeline,
    Source,
    Sink,
    Pipe,
    Stream,
    PlainView,
    View,
    Function,
    Table,
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::Pipeline => "PIPELINE",
            Self::Source => "SOURCE",
            Self::Sink => "SINK",
            Self::Pipe => "PIPE",
            Self::Stream => "STREAM",
            Self::PlainView => "VIEW",
            Self::View => "MATERIALIZED VIEW",
            Self::Function => "FUNCTION",
            Self::Table => "TABLE",
        }
    }
}

async fn contents(context: &Context, schema: &Schema) -> Result<Vec<(Kind, ObjectName)>> {
    let definitions = context.definitions().await?;
    let functions = context.functions().await?;
    let tables = context.database_of(schema)?.tables(&schema.name).await?;
    let mut contents: Vec<_> = (definitions.pipes.values().map(|pipe| (Kind::Pipe, pipe.name.clone())))
        .chain(definitions.streams.values().map(|stream| (Kind::Stream, stream.name.clone())))
        .chain(definitions.plain_views.values().map(|view| (Kind::PlainView, view.written.name.clone())))
        .chain(definitions.streaming.pipelines().map(|pipeline| (Kind::Pipeline, pipeline.name.clone())))
        .chain(definitions.streaming.ends(End::Source).map(|source| (Kind::Source, source.name.clone())))
        .chain(definitions.streaming.ends(End::Sink).map(|sink| (Kind::Sink, sink.name.clone())))
        .chain(definitions.views.values().map(|view| (Kind::View, view.name().clone())))
        .chain(functions.iter().map(|function| (Kind::Function, function.name.clone())))
        .filter(|(_, object)| object.parent() == *schema)
        .chain(tables.into_iter().map(|name| (Kind::Table, schema.object(name))))
        .filter(|(kind, object)| *kind != Kind::Table || !definitions.views.contains_key(object))
        .collect();
    contents.sort();
    contents.dedup();
    Ok(contents)
}

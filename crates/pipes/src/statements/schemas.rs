//! The statements on schemas, which are the namespaces of a catalog.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion_pipes_exec::table::{CATALOG, DEFAULT_SCHEMA};
use datafusion_pipes_sql::statement::{End, SchemaName, Scope};

use super::listing::{Listing, schemas_in};
use super::{ends, missing, pipe_definitions, pipelines, plain_views};
use crate::engine::{Engine, ObjectName, Schema};
use crate::{Error, Result, streams, views};

pub(super) async fn create(engine: &Engine, name: &SchemaName, if_not_exists: bool) -> Result<()> {
    let schema = &Schema::from(name);
    if schema.name == "information_schema" {
        return Err(Error::invalid_input("information_schema is reserved; choose another name"));
    }
    if engine.database_of(schema)?.create_namespace(&schema.name).await? || if_not_exists {
        Ok(())
    } else {
        Err(Error::invalid_input(format!("schema {schema} already exists; use IF NOT EXISTS")))
    }
}

pub(super) async fn make_current(engine: &Engine, name: &SchemaName) -> Result<()> {
    let schema = &Schema::from(name);
    engine.require_schema(schema).await?;
    if schema.database.is_some() {
        return Err(Error::invalid_input(format!(
            "only a schema of {CATALOG} can be current; name the tables of {schema} in full"
        )));
    }
    schema.name.clone_into(&mut engine.session.write().schema);
    Ok(())
}

/// A cascade is a series of drops, with the schema last: one that is cut short can be run again.
pub(super) async fn drop(
    engine: &Arc<Engine>,
    name: &SchemaName,
    if_exists: bool,
    cascade: bool,
) -> Result<()> {
    let schema = &Schema::from(name);
    if *schema == Schema::new(None, DEFAULT_SCHEMA) {
        return Err(Error::invalid_input(format!("schema {schema} is the default and cannot be dropped")));
    }
    if !engine.has_schema(schema).await? {
        return missing(if_exists, "schema", schema);
    }
    for (kind, object) in contents(engine, schema).await? {
        match kind {
            _ if !cascade => {
                return Err(Error::invalid_input(format!(
                    "schema {schema} still holds the {} {object}; add CASCADE to drop everything in it",
                    kind.name().to_lowercase()
                )));
            }
            Kind::Pipeline => pipelines::remove(engine, &object, true).await?,
            Kind::Source => ends::remove(engine, End::Source, &object, true).await?,
            Kind::Sink => ends::remove(engine, End::Sink, &object, true).await?,
            Kind::Pipe => pipe_definitions::remove(engine, &object, true).await?,
            Kind::Stream => _ = streams::remove(engine, &object).await?,
            Kind::PlainView => _ = plain_views::remove(engine, &object).await?,
            Kind::View => _ = views::remove(engine, &object).await?,
            Kind::Function => {
                engine.session.write().temporary_functions.remove(&object, None);
                engine
                    .update_definitions(|definitions| {
                        definitions.functions_mut().remove(&object, None);
                        Ok(())
                    })
                    .await?;
            }
            Kind::Table => {
                streams::settle_into(engine, &object.table_name()).await;
                engine.warehouse.drop_table(&object.table_name()).await?;
            }
        }
    }
    engine.database_of(schema)?.drop_namespace(&schema.name).await?;
    let mut session = engine.session.write();
    if *schema == Schema::new(None, &session.schema) {
        DEFAULT_SCHEMA.clone_into(&mut session.schema);
    }
    Ok(())
}

pub(super) async fn show(engine: &Engine, scope: &Scope) -> Result<RecordBatch> {
    let scope = if matches!(scope, Scope::Current) { &Scope::Database(None) } else { scope };
    let current = Schema::new(None, engine.current_schema());
    Listing::of(&schemas_in(engine, scope).await?)
        .text("name", |schema| &schema.name)
        .text("database_name", Schema::database_name)
        .flag("is_current", |schema| *schema == current)
        .finish()
}

pub(super) async fn describe(engine: &Engine, name: &SchemaName) -> Result<RecordBatch> {
    let schema = &Schema::from(name);
    engine.require_schema(schema).await?;
    Listing::of(&contents(engine, schema).await?)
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

async fn contents(engine: &Engine, schema: &Schema) -> Result<Vec<(Kind, ObjectName)>> {
    let definitions = engine.definitions().await?;
    let functions = engine.functions().await?;
    let tables = engine.database_of(schema)?.tables(&schema.name).await?;
    let mut contents: Vec<_> = (definitions.pipes().map(|pipe| (Kind::Pipe, pipe.name.clone())))
        .chain(definitions.streams().map(|stream| (Kind::Stream, stream.name.clone())))
        .chain(definitions.plain_views().map(|view| (Kind::PlainView, view.written.name.clone())))
        .chain(definitions.streaming.pipelines().map(|pipeline| (Kind::Pipeline, pipeline.name.clone())))
        .chain(definitions.streaming.ends(End::Source).map(|source| (Kind::Source, source.name.clone())))
        .chain(definitions.streaming.ends(End::Sink).map(|sink| (Kind::Sink, sink.name.clone())))
        .chain(definitions.views().map(|view| (Kind::View, view.name().clone())))
        .chain(functions.iter().map(|function| (Kind::Function, function.name.clone())))
        .filter(|(_, object)| object.parent() == *schema)
        .chain(tables.into_iter().map(|name| (Kind::Table, schema.object(name))))
        .filter(|(kind, object)| *kind != Kind::Table || definitions.view(object).is_none())
        .collect();
    contents.sort();
    contents.dedup();
    Ok(contents)
}

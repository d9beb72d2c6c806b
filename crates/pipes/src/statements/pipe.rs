//! The statements that plan a pipe or look at its channels.

use chrono::DateTime;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::TableReference;
use datafusion_pipes_sql::statement::{CreatePipe, Scope, Target};

use super::listing::{Listing, schemas_in};
use super::{missing, pipe_definitions};
use crate::context::Context;
use crate::context::definitions::{PipeDefinition, may_create};
use crate::runtime::{BoundPipe, Runtime};
use crate::sources::Positions;
use crate::sources::channel::{CHANNEL, OPENED};
use crate::{Error, Result};

pub(super) async fn create(runtime: &Runtime, create: CreatePipe) -> Result<()> {
    let (context, on_existing) = (&runtime.context, create.on_existing);
    let pipe = PipeDefinition::new(context, create)?;
    if pipe.name.is_default_pipe() {
        return Err(Error::invalid_input(format!(
            "{} is the name of a table's default pipe; choose another",
            pipe.name
        )));
    }
    if !may_create(context.definitions().await?.pipe(&pipe.name).is_some(), on_existing, "pipe", &pipe.name)?
    {
        return Ok(());
    }
    let bound = BoundPipe::check(context, pipe.clone()).await?;
    let running = runtime.pipe(&pipe.name);
    pipe_definitions::store(context, pipe, on_existing).await?;
    running.adopt(bound).await;
    Ok(())
}

pub(super) async fn explain(runtime: &Runtime, name: &TableReference) -> Result<RecordBatch> {
    let plan = runtime.pipe(&runtime.context.resolve_pipe(name).await?).checked().await?.plan.explain();
    Listing::of(&plan.lines().collect::<Vec<_>>()).text("plan", |line| line).finish()
}

pub(super) async fn refresh(runtime: &Runtime, target: &Target) -> Result<()> {
    let name = runtime.context.resolve_pipe(&target.name).await?;
    if !name.is_default_pipe() && runtime.context.definitions().await?.pipe(&name).is_none() {
        return missing(target.if_exists, "pipe", &name);
    }
    runtime.pipe(&name).refresh().await
}

pub(super) async fn show_channels(context: &Context, scope: &Scope) -> Result<RecordBatch> {
    let mut channels = Vec::new();
    for pipe in pipes_in(context, scope).await? {
        let Some(table) = context.table(&pipe.target).await? else { continue };
        for (name, state) in Positions::read(table.table().clone(), (&pipe).into(), CHANNEL).await?.iter() {
            let opened: Option<u64> = state.get(OPENED)?;
            channels.push((
                name.to_owned(),
                pipe.name.clone(),
                pipe.target.name.clone(),
                opened,
                state.clone(),
            ));
        }
    }
    Listing::of(&channels)
        .instant("created_on", |(.., state)| {
            DateTime::from_timestamp_micros(state.created_on).unwrap_or_default()
        })
        .text("name", |(name, ..)| name)
        .text("database_name", |(_, pipe, ..)| pipe.database_name())
        .text("schema_name", |(_, pipe, ..)| &pipe.schema)
        .text("table_name", |(_, _, table, ..)| table)
        .text("parent_name", |(_, pipe, ..)| &pipe.name)
        .count("client_sequencer", |(.., opened, _)| *opened)
        .optional_text("offset_token", |(.., state)| state.position.token())
        .count("rows_parsed", |(.., state)| state.counts.records)
        .count("rows_inserted", |(.., state)| state.counts.rows)
        .count("rows_error_count", |(.., state)| state.counts.rejected)
        .optional_text("last_error_message", |(.., state)| {
            state.last_rejection.as_ref().map(|last| &last.message)
        })
        .finish()
}

/// The pipes that `scope` covers, with the default pipe of each table.
async fn pipes_in(context: &Context, scope: &Scope) -> Result<Vec<PipeDefinition>> {
    let definitions = context.definitions().await?;
    let (mut pipes, mut tables): (Vec<PipeDefinition>, _) =
        (definitions.pipes().cloned().collect(), Vec::new());
    match scope {
        Scope::Pipe(name) => {
            return Ok(vec![context.find_pipe(&definitions, &context.resolve_pipe(name).await?).await?]);
        }
        Scope::Table(name) => {
            let name = context.resolve(name)?;
            pipes.retain(|pipe| pipe.target == name);
            tables.push(context.require_table(&name).await?);
        }
        Scope::Current | Scope::Database(_) | Scope::Schema(_) => {
            let schemas = schemas_in(context, scope).await?;
            pipes.retain(|pipe| schemas.contains(&pipe.name.parent()));
            for schema in schemas {
                tables.extend(context.tables_in(&schema).await?);
            }
        }
    }
    for table in tables {
        pipes.push(context.default_pipe(table.table())?);
    }
    Ok(pipes)
}

//! The statements on pipes and their channels.

use chrono::DateTime;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::TableReference;
use datafusion_pipes_sql::statement::{CreatePipe, PipeChange, Scope, Target};

use super::listing::{DATABASE, Listing, explained, schemas_in};
use super::missing;
use crate::commit::inputs_of;
use crate::context::definitions::{Definitions, PipeDefinition, may_create};
use crate::context::{Context, ObjectName};
use crate::runtime::{BoundPipe, Runtime};
use crate::sources::Positions;
use crate::sources::channel::{CHANNEL, OPENED};
use crate::{Error, Result};

pub(super) async fn create(context: &Context, runtime: &Runtime, create: CreatePipe) -> Result<()> {
    let on_existing = create.on_existing;
    let pipe = PipeDefinition::new(context, create)?;
    if pipe.name.is_default_pipe() {
        return Err(Error::invalid_input(format!(
            "{} is the name of a table's default pipe; choose another",
            pipe.name
        )));
    }
    let may_store = |definitions: &Definitions| {
        may_create(definitions.pipes.contains_key(&pipe.name), on_existing, "pipe", &pipe.name)
    };
    if !may_store(&*context.definitions().await?)? {
        return Ok(());
    }
    // A pipe runs in the main session, so it cannot call the temporary functions of another.
    let (bound, running) =
        (BoundPipe::check(&runtime.context, pipe.clone()).await?, runtime.pipe(&pipe.name));
    context.require_definable(&pipe.name).await?;
    context
        .update_definitions(|definitions| {
            Ok(may_store(definitions)?.then(|| definitions.put_pipe(pipe.clone())))
        })
        .await?;
    running.adopt(bound).await;
    Ok(())
}

pub(super) async fn alter(context: &Context, target: &Target, changes: &[PipeChange]) -> Result<()> {
    let name = context.resolve(&target.name)?;
    context
        .update_definitions(|definitions| {
            let Some(pipe) = definitions.pipes.get_mut(&name) else {
                return missing(target.if_exists, "pipe", &name);
            };
            for change in changes {
                match change {
                    PipeChange::Paused(paused) => pipe.paused = *paused,
                    PipeChange::Comment(comment) => pipe.comment.clone_from(comment),
                }
            }
            Ok(())
        })
        .await
}

pub(super) async fn drop(context: &Context, runtime: &Runtime, target: &Target) -> Result<()> {
    remove(runtime, &context.resolve(&target.name)?, target.if_exists).await
}

/// Commits what the pipe had accepted here, and then removes its positions, which fences its writers elsewhere.
pub(super) async fn remove(runtime: &Runtime, name: &ObjectName, if_exists: bool) -> Result<()> {
    let removed =
        runtime.context.update_definitions(|definitions| Ok(definitions.pipes.remove(name))).await?;
    let Some(pipe) = removed else { return missing(if_exists, "pipe", name) };
    runtime.pipe(name).unbind().await;
    if let Some(target) = runtime.context.table(&pipe.target).await? {
        runtime.committer(target.table()).remove_positions(&inputs_of(pipe.id), |_| true).await?;
    }
    Ok(())
}

pub(super) async fn show(context: &Context, scope: &Scope) -> Result<RecordBatch> {
    let schemas = schemas_in(context, scope).await?;
    let definitions = context.definitions().await?;
    list(&definitions.pipes.values().filter(|pipe| schemas.contains(&pipe.name.parent())).collect::<Vec<_>>())
}

pub(super) async fn describe(context: &Context, name: &TableReference) -> Result<RecordBatch> {
    let name = context.resolve(name)?;
    list(&[context.definitions().await?.pipes.get(&name).ok_or_else(|| Error::not_found("pipe", &name))?])
}

fn list(pipes: &[&PipeDefinition]) -> Result<RecordBatch> {
    Listing::of(pipes)
        .instant("created_on", |pipe| pipe.created_on)
        .names(|pipe| &pipe.name)
        .text("definition", |pipe| &pipe.copy.text)
        .optional_text("comment", |pipe| pipe.comment.as_ref())
        .text("kind", |_| "STREAMING")
        .flag("paused", |pipe| pipe.paused)
        .text("time_zone", |pipe| pipe.settings.time_zone.name())
        .finish()
}

pub(super) async fn explain(
    context: &Context,
    runtime: &Runtime,
    name: &TableReference,
    analyze: bool,
) -> Result<RecordBatch> {
    explained(&runtime.pipe(&context.resolve_pipe(name).await?).checked().await?.plan, analyze)
}

pub(super) async fn refresh(context: &Context, runtime: &Runtime, target: &Target) -> Result<()> {
    let name = context.resolve_pipe(&target.name).await?;
    if !name.is_default_pipe() && !context.definitions().await?.pipes.contains_key(&name) {
        return missing(target.if_exists, "pipe", &name);
    }
    runtime.pipe(&name).refresh().await
}

pub(super) async fn show_channels(context: &Context, scope: &Scope) -> Result<RecordBatch> {
    let (pipes, mut channels) = (pipes_in(context, scope).await?, Vec::new());
    for pipe in &pipes {
        let Some(table) = context.table(&pipe.target).await? else { continue };
        for (name, state) in Positions::read(table.table().clone(), pipe.into(), CHANNEL).await?.scan() {
            channels.push((name, pipe, state.get::<u64>(OPENED)?, state));
        }
    }
    Listing::of(&channels)
        .instant("created_on", |(.., state)| {
            DateTime::from_timestamp_micros(state.created_on).unwrap_or_default()
        })
        .text("name", |(name, ..)| name)
        .optional_text(DATABASE, |(_, pipe, ..)| pipe.name.database.as_ref())
        .text("schema_name", |(_, pipe, ..)| &pipe.name.schema)
        .text("table_name", |(_, pipe, ..)| &pipe.target.name)
        .text("parent_name", |(_, pipe, ..)| &pipe.name.name)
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
        (definitions.pipes.values().cloned().collect(), Vec::new());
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

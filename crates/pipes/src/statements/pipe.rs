//! The statements that plan a pipe or look at its channels.

use std::sync::Arc;

use chrono::DateTime;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::TableReference;
use datafusion_pipes_sql::statement::{CreatePipe, OnExisting, Scope, Target};
use datafusion_pipes_table::{Advance, Commit, Expect, Outcome, Table};
use uuid::Uuid;

use super::listing::{Listing, schemas_in};
use super::{missing, pipe_definitions};
use crate::definitions::PipeDefinition;
use crate::engine::Engine;
use crate::ingest::{BoundPipe, InputKind, Progress, stored_inputs};
use crate::{Error, Result};

pub(super) async fn create(engine: &Arc<Engine>, create: CreatePipe) -> Result<()> {
    let on_existing = create.on_existing;
    let pipe = PipeDefinition::new(engine, create)?;
    if pipe.name.is_default_pipe() {
        return Err(Error::invalid_input(format!(
            "{} is the name of a table's default pipe; choose another",
            pipe.name
        )));
    }
    match (engine.definitions().await?.pipe(&pipe.name), on_existing) {
        (Some(_), OnExisting::Keep) => return Ok(()),
        (Some(_), OnExisting::Fail) => return Err(Error::already_exists("pipe", &pipe.name)),
        _ => {}
    }
    let bound = BoundPipe::check(engine, pipe.clone()).await?;
    let running = engine.ingest.pipe(&pipe.name);
    pipe_definitions::store(engine, pipe, on_existing).await?;
    running.adopt(bound).await;
    Ok(())
}

pub(super) async fn explain(engine: &Arc<Engine>, name: &TableReference) -> Result<RecordBatch> {
    let plan = engine.ingest.pipe(&engine.resolve_pipe(name).await?).checked(engine).await?.plan.explain();
    Listing::of(&plan.lines().collect::<Vec<_>>()).text("plan", |line| line).finish()
}

pub(super) async fn refresh(engine: &Arc<Engine>, target: &Target) -> Result<()> {
    let name = engine.resolve_pipe(&target.name).await?;
    if !name.is_default_pipe() && engine.definitions().await?.pipe(&name).is_none() {
        return missing(target.if_exists, "pipe", &name);
    }
    engine.ingest.pipe(&name).refresh(engine).await
}

pub(super) async fn show_channels(engine: &Arc<Engine>, scope: &Scope) -> Result<RecordBatch> {
    let mut channels = Vec::new();
    for pipe in pipes_in(engine, scope).await? {
        let Some(table) = engine.table(&pipe.target).await? else { continue };
        let prefix = InputKind::Channel.id(pipe.id, "").0;
        let mut stored = stored_inputs(table.table(), pipe.id, Some(InputKind::Channel)).await?;
        stored.sort_by(|(a, _), (b, _)| a.0.cmp(&b.0));
        for (input, position) in stored {
            let name = input.0.strip_prefix(&prefix).unwrap_or(&input.0).to_owned();
            channels.push((
                name,
                pipe.name.clone(),
                pipe.target.name.clone(),
                Progress::of(&input, &position)?,
            ));
        }
    }
    Listing::of(&channels)
        .instant("created_on", |(.., progress)| {
            DateTime::from_timestamp_micros(progress.created_on).unwrap_or_default()
        })
        .text("name", |(name, ..)| name)
        .text("database_name", |(_, pipe, ..)| pipe.database_name())
        .text("schema_name", |(_, pipe, ..)| &pipe.schema)
        .text("table_name", |(_, _, table, _)| table)
        .text("parent_name", |(_, pipe, ..)| &pipe.name)
        .count("client_sequencer", |(.., progress)| progress.opened)
        .optional_text("offset_token", |(.., progress)| progress.token.as_ref())
        .count("rows_parsed", |(.., progress)| progress.counts.records)
        .count("rows_inserted", |(.., progress)| progress.counts.rows)
        .count("rows_error_count", |(.., progress)| progress.counts.rejected)
        .optional_text("last_error_message", |(.., progress)| {
            progress.last_rejection.as_ref().map(|last| &last.message)
        })
        .finish()
}

/// The pipes that `scope` covers, with the default pipe of each table.
async fn pipes_in(engine: &Engine, scope: &Scope) -> Result<Vec<PipeDefinition>> {
    let definitions = engine.definitions().await?;
    let (mut pipes, mut tables): (Vec<PipeDefinition>, _) =
        (definitions.pipes().cloned().collect(), Vec::new());
    match scope {
        Scope::Pipe(name) => {
            return Ok(vec![engine.find_pipe(&definitions, &engine.resolve_pipe(name).await?).await?]);
        }
        Scope::Table(name) => {
            let name = engine.resolve(name)?;
            pipes.retain(|pipe| pipe.target == name);
            tables.push(engine.table(&name).await?.ok_or_else(|| Error::not_found("table", &name))?);
        }
        Scope::Current | Scope::Database(_) | Scope::Schema(_) => {
            let schemas = schemas_in(engine, scope).await?;
            pipes.retain(|pipe| schemas.contains(&pipe.name.parent()));
            for schema in schemas {
                tables.extend(engine.tables_in(&schema).await?);
            }
        }
    }
    for table in tables {
        pipes.push(engine.default_pipe(table.table())?);
    }
    Ok(pipes)
}

/// Commits what `pipe` had accepted here, then removes its positions, which fences its writers elsewhere.
pub(super) async fn dropped(engine: &Arc<Engine>, pipe: &PipeDefinition) -> Result<()> {
    engine.ingest.pipe(&pipe.name).unbind().await;
    let Some(target) = engine.table(&pipe.target).await? else { return Ok(()) };
    forget_inputs(engine, target.table(), pipe.id).await
}

/// Removes the positions that a pipe or a pipeline has in `table`.
pub(super) async fn forget_inputs(engine: &Arc<Engine>, table: &Table, id: Uuid) -> Result<()> {
    let committer = engine.committer(table);
    committer.flush().await?;
    loop {
        let table = committer.current_table().await?;
        let stored = stored_inputs(&table, id, None).await?.into_iter();
        let advances: Vec<Advance> = stored
            .map(|(input, at)| Advance { input, from: Expect::of(Some(&at)), to: None, finished: true })
            .collect();
        if advances.is_empty()
            || !matches!(table.commit(&Commit { advances, ..Commit::default() }).await?, Outcome::Fenced(_))
        {
            return Ok(());
        }
    }
}

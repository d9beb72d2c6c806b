//! The statements that touch only the stored definition of a pipe.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::TableReference;
use datafusion_pipes_sql::statement::{OnExisting, PipeChange, Scope, Target};

use super::listing::{Listing, schemas_in};
use super::{missing, pipe};
use crate::definitions::PipeDefinition;
use crate::engine::{Engine, ObjectName};
use crate::{Error, Result};

/// Stores a pipe that has been checked.
pub(super) async fn store(engine: &Engine, pipe: PipeDefinition, on_existing: OnExisting) -> Result<()> {
    engine.require_definable(&pipe.name).await?;
    engine
        .update_definitions(|definitions| {
            match (definitions.pipe(&pipe.name), on_existing) {
                (Some(_), OnExisting::Fail) => return Err(Error::already_exists("pipe", &pipe.name)),
                (Some(_), OnExisting::Keep) => {}
                _ => definitions.put_pipe(pipe.clone()),
            }
            Ok(())
        })
        .await
}

pub(super) async fn alter(engine: &Engine, target: &Target, changes: &[PipeChange]) -> Result<()> {
    let name = engine.resolve(&target.name)?;
    engine
        .update_definitions(|definitions| {
            let Some(pipe) = definitions.pipe_mut(&name) else {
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

pub(super) async fn drop(engine: &Arc<Engine>, target: &Target) -> Result<()> {
    remove(engine, &engine.resolve(&target.name)?, target.if_exists).await
}

pub(super) async fn remove(engine: &Arc<Engine>, name: &ObjectName, if_exists: bool) -> Result<()> {
    match engine.update_definitions(|definitions| Ok(definitions.remove_pipe(name))).await? {
        Some(removed) => pipe::dropped(engine, &removed).await,
        None => missing(if_exists, "pipe", name),
    }
}

pub(super) async fn show(engine: &Engine, scope: &Scope) -> Result<RecordBatch> {
    let schemas = schemas_in(engine, scope).await?;
    let definitions = engine.definitions().await?;
    list(&definitions.pipes().filter(|pipe| schemas.contains(&pipe.name.parent())).collect::<Vec<_>>())
}

pub(super) async fn describe(engine: &Engine, name: &TableReference) -> Result<RecordBatch> {
    let name = engine.resolve(name)?;
    list(&[engine.definitions().await?.pipe(&name).ok_or_else(|| Error::not_found("pipe", &name))?])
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

//! The statements on the stored definition of a pipe.

use datafusion::arrow::array::RecordBatch;
use datafusion::common::TableReference;
use datafusion_pipes_sql::statement::{OnExisting, PipeChange, Scope, Target};

use super::listing::{Listing, schemas_in};
use super::missing;
use crate::commit::inputs_of;
use crate::context::definitions::{PipeDefinition, may_create};
use crate::context::{Context, ObjectName};
use crate::runtime::Runtime;
use crate::{Error, Result};

/// Stores a pipe that has been checked.
pub(super) async fn store(context: &Context, pipe: PipeDefinition, on_existing: OnExisting) -> Result<()> {
    context.require_definable(&pipe.name).await?;
    context
        .update_definitions(|definitions| {
            if may_create(definitions.pipe(&pipe.name).is_some(), on_existing, "pipe", &pipe.name)? {
                definitions.put_pipe(pipe.clone());
            }
            Ok(())
        })
        .await
}

pub(super) async fn alter(context: &Context, target: &Target, changes: &[PipeChange]) -> Result<()> {
    let name = context.resolve(&target.name)?;
    context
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

pub(super) async fn drop(runtime: &Runtime, target: &Target) -> Result<()> {
    remove(runtime, &runtime.context.resolve(&target.name)?, target.if_exists).await
}

/// Commits what the pipe had accepted here, and then removes its positions, which fences its writers elsewhere.
pub(super) async fn remove(runtime: &Runtime, name: &ObjectName, if_exists: bool) -> Result<()> {
    let removed = runtime.context.update_definitions(|definitions| Ok(definitions.remove_pipe(name))).await?;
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
    list(&definitions.pipes().filter(|pipe| schemas.contains(&pipe.name.parent())).collect::<Vec<_>>())
}

pub(super) async fn describe(context: &Context, name: &TableReference) -> Result<RecordBatch> {
    let name = context.resolve(name)?;
    list(&[context.definitions().await?.pipe(&name).ok_or_else(|| Error::not_found("pipe", &name))?])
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

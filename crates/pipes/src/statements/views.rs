//! The statements on materialized views.

use chrono::Utc;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::TableReference;
use datafusion_pipes_sql::statement::{CreateView, OnExisting, Scope, Target, ViewChange};

use super::listing::{Listing, schemas_in};
use super::{missing, tables};
use crate::definitions::WrittenView;
use crate::engine::Engine;
use crate::relations::{Kind, check_kind};
use crate::{Error, Result, views};

const OBJECT: &str = "materialized view";

/// What `CREATE` says in the engine's session, for a view of either kind.
pub(super) async fn written(engine: &Engine, create: CreateView) -> Result<WrittenView> {
    let CreateView { name, columns, comment, query, .. } = create;
    let name = engine.resolve(&name)?;
    engine.require_definable(&name).await?;
    Ok(WrittenView {
        name,
        columns,
        query,
        default_schema: engine.current_schema(),
        settings: engine.settings(),
        comment,
        created_on: Utc::now(),
    })
}

pub(super) async fn create(engine: &Engine, create: CreateView) -> Result<()> {
    let on_existing = create.on_existing;
    let written = written(engine, create).await?;
    let name = written.name.clone();
    check_kind(engine, &name, Kind::MaterializedView).await?;
    views::store(engine, written, |existing| match (existing, on_existing) {
        (Some(_), OnExisting::Fail) => Err(Error::already_exists(OBJECT, &name)),
        (Some(_), OnExisting::Keep) => Ok(false),
        _ => Ok(true),
    })
    .await
}

pub(super) async fn alter(engine: &Engine, target: &Target, change: ViewChange) -> Result<()> {
    let name = engine.resolve(&target.name)?;
    let Some(view) = engine.definitions().await?.view(&name).cloned() else {
        return missing(target.if_exists, OBJECT, name);
    };
    match change {
        ViewChange::Publish => engine.views.publish(view).await,
        // If another statement has rebuilt, replaced or dropped the view meanwhile, that one counts as the later.
        ViewChange::Refresh => {
            views::store(engine, view.written, |now| Ok(now.is_some_and(|now| now.id == view.id))).await
        }
    }
}

pub(super) async fn drop(engine: &Engine, target: &Target) -> Result<()> {
    let name = engine.resolve(&target.name)?;
    if views::remove(engine, &name).await? { Ok(()) } else { missing(target.if_exists, OBJECT, name) }
}

pub(super) async fn describe(engine: &Engine, name: &TableReference) -> Result<RecordBatch> {
    let resolved = engine.resolve(name)?;
    if engine.definitions().await?.view(&resolved).is_none() {
        return Err(Error::not_found(OBJECT, resolved));
    }
    tables::describe(engine, name).await
}

pub(super) async fn show(engine: &Engine, scope: &Scope) -> Result<RecordBatch> {
    let schemas = schemas_in(engine, scope).await?;
    let definitions = engine.definitions().await?;
    let mut views = Vec::new();
    for view in definitions.views() {
        if schemas.contains(&view.name().parent()) {
            views.push((view, engine.views.status(view.clone()).await));
        }
    }
    Listing::of(&views)
        .instant("created_on", |(view, _)| view.written.created_on)
        .names(|(view, _)| view.name())
        .text("source_schema_name", |(view, _)| &view.base.name.schema)
        .text("source_table_name", |(view, _)| &view.base.name.name)
        .instant("refreshed_on", |(view, _)| view.built_on)
        .flag("invalid", |(_, status)| status.problem.is_some())
        .optional_text("invalid_reason", |(_, status)| status.problem.as_ref())
        .flag("published", |(_, status)| status.is_published)
        .optional_text("comment", |(view, _)| view.written.comment.as_ref())
        .text("definition", |(view, _)| &view.written.query.text)
        .finish()
}

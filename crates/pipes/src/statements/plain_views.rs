//! The statements on views that hold no rows.

use datafusion::arrow::array::RecordBatch;
use datafusion::common::TableReference;
use datafusion_pipes_sql::statement::{CreateView, OnExisting, Scope, Target};
use uuid::Uuid;

use super::listing::{Listing, schemas_in};
use super::{tables, views};
use crate::definitions::{Definitions, PlainView};
use crate::engine::{Engine, ObjectName};
use crate::relations::{Kind, check_kind, plan_view};
use crate::{Error, Result};

const OBJECT: &str = "view";

pub(super) async fn create(engine: &Engine, create: CreateView) -> Result<()> {
    let on_existing = create.on_existing;
    let view = PlainView { id: Uuid::new_v4(), written: views::written(engine, create).await? };
    let name = &view.written.name;
    check_kind(engine, name, Kind::View).await?;
    let may_store = |definitions: &Definitions| match (definitions.plain_view(name), on_existing) {
        (Some(_), OnExisting::Fail) => Err(Error::already_exists(OBJECT, name)),
        (Some(_), OnExisting::Keep) => Ok(false),
        _ => Ok(true),
    };
    let definitions = engine.definitions().await?;
    if !may_store(&definitions)? {
        return Ok(());
    }
    let lake = engine.lake.for_statement(&view.written.settings);
    plan_view(engine.host.state(), &lake, &definitions, &view.written).await?;
    engine
        .update_definitions(|definitions| {
            if may_store(definitions)? {
                definitions.put_plain_view(view.clone());
            }
            Ok(())
        })
        .await
}

pub(super) async fn drop(engine: &Engine, target: &Target) -> Result<()> {
    let name = engine.resolve(&target.name)?;
    if remove(engine, &name).await? || target.if_exists {
        return Ok(());
    }
    check_kind(engine, &name, Kind::View).await?;
    Err(Error::not_found(OBJECT, name))
}

/// Returns false if there was none.
pub(super) async fn remove(engine: &Engine, name: &ObjectName) -> Result<bool> {
    engine.update_definitions(|definitions| Ok(definitions.remove_plain_view(name).is_some())).await
}

pub(super) async fn describe(engine: &Engine, name: &TableReference) -> Result<RecordBatch> {
    let resolved = engine.resolve(name)?;
    let definitions = engine.definitions().await?;
    if definitions.plain_view(&resolved).is_none() && definitions.view(&resolved).is_none() {
        return Err(Error::not_found(OBJECT, resolved));
    }
    tables::describe(engine, name).await
}

pub(super) async fn show(engine: &Engine, scope: &Scope) -> Result<RecordBatch> {
    let schemas = schemas_in(engine, scope).await?;
    let definitions = engine.definitions().await?;
    let written = definitions.plain_views().map(|view| &view.written);
    let views: Vec<_> = written.filter(|view| schemas.contains(&view.name.parent())).collect();
    Listing::of(&views)
        .instant("created_on", |view| view.created_on)
        .names(|view| &view.name)
        .optional_text("comment", |view| view.comment.as_ref())
        .text("definition", |view| &view.query.text)
        .finish()
}

//! The statements on views that hold no rows.

use datafusion::arrow::array::RecordBatch;
use datafusion::common::TableReference;
use datafusion_pipes_sql::statement::{CreateView, Scope, Target};
use uuid::Uuid;

use super::listing::{Listing, schemas_in};
use super::{tables, views};
use crate::context::definitions::{Definitions, PlainView, may_create};
use crate::context::relations::{Kind, check_kind, plan_view};
use crate::context::{Context, ObjectName};
use crate::{Error, Result};

const OBJECT: &str = "view";

pub(super) async fn create(context: &Context, create: CreateView) -> Result<()> {
    let on_existing = create.on_existing;
    let view = PlainView { id: Uuid::new_v4(), written: views::written(context, create).await? };
    let name = &view.written.name;
    check_kind(context, name, Kind::View).await?;
    let may_store = |definitions: &Definitions| {
        may_create(definitions.plain_views.contains_key(name), on_existing, OBJECT, name)
    };
    let definitions = context.definitions().await?;
    if !may_store(&definitions)? {
        return Ok(());
    }
    let lake = context.lake.for_statement(&view.written.settings);
    plan_view(context.host.state(), &lake, &definitions, &view.written).await?;
    let storing = context.update_definitions(|definitions| {
        Ok(may_store(definitions)?.then(|| definitions.plain_views.insert(name.clone(), view.clone())))
    });
    storing.await.map(|_| ())
}

pub(super) async fn drop(context: &Context, target: &Target) -> Result<()> {
    let name = context.resolve(&target.name)?;
    if remove(context, &name).await? || target.if_exists {
        return Ok(());
    }
    check_kind(context, &name, Kind::View).await?;
    Err(Error::not_found(OBJECT, name))
}

/// Returns false if there was none.
pub(super) async fn remove(context: &Context, name: &ObjectName) -> Result<bool> {
    context.update_definitions(|definitions| Ok(definitions.plain_views.remove(name).is_some())).await
}

pub(super) async fn describe(context: &Context, name: &TableReference) -> Result<RecordBatch> {
    let resolved = context.resolve(name)?;
    let definitions = context.definitions().await?;
    if !definitions.plain_views.contains_key(&resolved) && !definitions.views.contains_key(&resolved) {
        return Err(Error::not_found(OBJECT, resolved));
    }
    tables::describe(context, name).await
}

pub(super) async fn show(context: &Context, scope: &Scope) -> Result<RecordBatch> {
    let schemas = schemas_in(context, scope).await?;
    let definitions = context.definitions().await?;
    let written = definitions.plain_views.values().map(|view| &view.written);
    let views: Vec<_> = written.filter(|view| schemas.contains(&view.name.parent())).collect();
    Listing::of(&views)
        .instant("created_on", |view| view.created_on)
        .names(|view| &view.name)
        .optional_text("comment", |view| view.comment.as_ref())
        .text("definition", |view| &view.query.text)
        .finish()
}

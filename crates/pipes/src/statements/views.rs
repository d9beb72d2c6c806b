//! The statements on materialized views.

use std::sync::Arc;

use chrono::Utc;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::TableReference;
use datafusion_pipes_sql::statement::{CreateView, Scope, Target, ViewChange};

use super::listing::{Listing, schemas_in};
use super::{missing, tables};
use crate::context::Context;
use crate::context::definitions::{WrittenView, may_create};
use crate::context::relations::{Kind, check_kind};
use crate::followers::views::{self, Views};
use crate::{Error, Result};

const OBJECT: &str = "materialized view";

/// What `CREATE` says in the current session, for a view of either kind.
pub(super) async fn written(context: &Context, create: CreateView) -> Result<WrittenView> {
    let CreateView { name, columns, comment, query, .. } = create;
    let name = context.resolve(&name)?;
    context.require_definable(&name).await?;
    Ok(WrittenView {
        name,
        columns,
        query,
        default_schema: context.current_schema(),
        settings: context.settings(),
        comment,
        created_on: Utc::now(),
    })
}

pub(super) async fn create(context: &Context, views: &Arc<Views>, create: CreateView) -> Result<()> {
    let on_existing = create.on_existing;
    let written = written(context, create).await?;
    let name = written.name.clone();
    check_kind(context, &name, Kind::MaterializedView).await?;
    views::store(context, views, written, |existing| {
        may_create(existing.is_some(), on_existing, OBJECT, &name)
    })
    .await
}

pub(super) async fn alter(
    context: &Context,
    views: &Arc<Views>,
    target: &Target,
    change: ViewChange,
) -> Result<()> {
    let name = context.resolve(&target.name)?;
    let Some(view) = context.definitions().await?.views.get(&name).cloned() else {
        return missing(target.if_exists, OBJECT, name);
    };
    match change {
        ViewChange::Publish => views.publish(view).await,
        // If another statement has rebuilt, replaced or dropped the view meanwhile, that one counts as the later.
        ViewChange::Refresh => {
            views::store(context, views, view.written, |now| Ok(now.is_some_and(|now| now.id == view.id)))
                .await
        }
    }
}

pub(super) async fn drop(context: &Context, target: &Target) -> Result<()> {
    let name = context.resolve(&target.name)?;
    if views::remove(context, &name).await? { Ok(()) } else { missing(target.if_exists, OBJECT, name) }
}

pub(super) async fn describe(context: &Context, name: &TableReference) -> Result<RecordBatch> {
    let resolved = context.resolve(name)?;
    if !context.definitions().await?.views.contains_key(&resolved) {
        return Err(Error::not_found(OBJECT, resolved));
    }
    tables::describe(context, name).await
}

pub(super) async fn show(context: &Context, views: &Views, scope: &Scope) -> Result<RecordBatch> {
    let schemas = schemas_in(context, scope).await?;
    let definitions = context.definitions().await?;
    let mut rows = Vec::new();
    for view in definitions.views.values() {
        if schemas.contains(&view.name().parent()) {
            rows.push((view, views.is_published(view.clone()).await));
        }
    }
    Listing::of(&rows)
        .instant("created_on", |(view, _)| view.written.created_on)
        .names(|(view, _)| view.name())
        .text("source_schema_name", |(view, _)| &view.base.name.schema)
        .text("source_table_name", |(view, _)| &view.base.name.name)
        .instant("refreshed_on", |(view, _)| view.built_on)
        .flag("invalid", |(_, published)| published.is_err())
        .optional_text("invalid_reason", |(_, published)| published.as_ref().err().map(Error::to_string))
        .flag("published", |(_, published)| matches!(published, Ok(true)))
        .optional_text("comment", |(view, _)| view.written.comment.as_ref())
        .text("definition", |(view, _)| &view.written.query.text)
        .finish()
}

//! Creates, replaces and drops streams, and shows them to queries as tables.
//!
//! As for a materialized view, the write of the definitions decides: a crash leaves the old stream or the new one,
//! and at worst an unused offset for upkeep to remove.

mod provider;

use chrono::Utc;
use datafusion_pipes_sql::statement::{CreateStream, SourceKind};
use uuid::Uuid;

pub(crate) use self::provider::StreamTable;
use super::Registration;
use crate::context::definitions::{Definitions, StreamDefinition, StreamMode, may_create};
use crate::context::relations::{Kind, check_kind, kind_of};
use crate::context::{Context, ObjectName};
use crate::sources::table_stream::{Offset, Record, Stream, current_offset, plan};
use crate::{Error, ErrorKind, Result};

pub(crate) async fn create(context: &Context, create: &CreateStream) -> Result<()> {
    let name = context.resolve(&create.name)?;
    context.require_definable(&name).await?;
    check_kind(context, &name, Kind::Stream).await?;
    let may_store = |definitions: &Definitions| {
        may_create(definitions.streams.contains_key(&name), create.on_existing, "stream", &name)
    };
    let definitions = context.definitions().await?;
    if !may_store(&definitions)? {
        return Ok(());
    }
    let cannot = |error: Error| error.context(format!("cannot create stream {name}"));
    let mut stream = define(context, &definitions, &name, create).await.map_err(cannot)?;
    let at = create.at.as_ref().map(|at| context.resolve(at)).transpose()?;
    let at = at
        .map(|at| definitions.streams.get(&at).ok_or_else(|| Error::not_found("stream", at)))
        .transpose()?;

    // Taking over the very record leaves no moment in which a consumer could move it unnoticed.
    if let Some(own) = at.filter(|at| at.name == name && !create.show_initial_rows) {
        offset_of(context, &stream, own, false).await.map_err(cannot)?;
        stream.id = own.id;
        return take_over(context, &stream).await;
    }
    if let Err(error) = begin(context, &stream, at, create.show_initial_rows).await {
        Registration::of_stream(&stream).discard(&context.warehouse).await;
        return Err(cannot(error));
    }
    let stored = context.update_definitions(|definitions| {
        Ok(if may_store(definitions)? {
            definitions.check_follower_is_in_time(stream.id)?;
            definitions.streams.insert(name.clone(), stream.clone())
        } else {
            Some(stream.clone())
        })
    });
    match stored.await {
        Ok(Some(unused)) => Registration::of_stream(&unused).discard(&context.warehouse).await,
        Ok(None) => {}
        Err(error) => {
            // After any other failure the definition may have been written.
            if error.kind() == ErrorKind::InvalidInput {
                Registration::of_stream(&stream).discard(&context.warehouse).await;
            }
            return Err(error);
        }
    }
    Ok(())
}

/// Drops the stream called `name`. Returns false if there was none.
pub(crate) async fn remove(context: &Context, name: &ObjectName) -> Result<bool> {
    let removed = context.update_definitions(|definitions| Ok(definitions.streams.remove(name))).await?;
    if let Some(removed) = &removed {
        Registration::of_stream(removed).discard(&context.warehouse).await;
    }
    Ok(removed.is_some())
}

/// Ties a stream to the tables and views that its source stands for now.
async fn define(
    context: &Context,
    definitions: &Definitions,
    name: &ObjectName,
    create: &CreateStream,
) -> Result<StreamDefinition> {
    let on = context.resolve(&create.source)?;
    // Another engine may have spelled it in another case.
    let on = context.table_or_view(&on).await?.map_or(on, |found| found.table().name().into());
    let wanted = if create.source_kind == SourceKind::Table { Kind::Table } else { Kind::View };
    match kind_of(context, &on).await? {
        Some(kind) if kind == wanted => {}
        Some(kind @ (Kind::Table | Kind::View)) => {
            let keyword = kind.to_string().to_uppercase();
            return Err(Error::invalid_input(format!("{on} is a {kind}; write ON {keyword}")));
        }
        Some(kind) => {
            return Err(Error::invalid_input(format!("{on} is a {kind}, not a table or a plain view")));
        }
        None => return Err(Error::not_found(&wanted.to_string(), on)),
    }
    let lake = context.lake.for_statement(&context.settings());
    let source = plan::plan(context.host.state(), &lake, definitions, &on).await?;
    let views = plan::views_of(definitions, &on)?;
    Ok(StreamDefinition {
        id: Uuid::now_v7(),
        name: name.clone(),
        mode: if create.append_only { StreamMode::AppendOnly } else { StreamMode::Standard },
        functions: plan::functions_of(&context.host.state(), &lake, definitions, &views)?,
        views,
        tables: plan::tables_of(&source),
        source: on,
        comment: create.comment.clone(),
        created_on_ms: Utc::now().timestamp_millis(),
    })
}

/// Registers the stream, and then takes its first offset: that of the stream `at`, or else the current versions.
async fn begin(
    context: &Context,
    stream: &StreamDefinition,
    at: Option<&StreamDefinition>,
    initial_rows: bool,
) -> Result<()> {
    let tables = Registration::of_stream(stream).register(&context.warehouse).await?;
    let offset = if let Some(at) = at {
        offset_of(context, stream, at, initial_rows).await?
    } else {
        let points = tables.iter().map(|table| Ok((table.uuid(), table.point()?)));
        Offset { tables: points.collect::<Result<_>>()?, initial_rows }
    };
    Ok(Record::create(&context.warehouse, stream, offset).await?)
}

/// The offset of the stream `at`, for `stream`. Fails if that could not be read from there.
async fn offset_of(
    context: &Context,
    stream: &StreamDefinition,
    at: &StreamDefinition,
    initial_rows: bool,
) -> Result<Offset> {
    if let Some(other) = stream.tables.iter().find(|table| !at.tables.contains(table)) {
        return Err(Error::invalid_input(format!(
            "stream {} has no offset in table {} as it is now; leave out AT",
            at.name, other.name
        )));
    }
    let mut offset = current_offset(&context.lake, at).await?;
    offset.tables.retain(|&id, _| stream.tables.iter().any(|table| table.id == id));
    offset.initial_rows |= initial_rows;
    let (lake, definitions) = (context.lake.for_statement(&context.settings()), context.definitions().await?);
    let source = plan::plan_again(context.host.state(), &lake, &definitions, stream).await?;
    Stream { definition: stream.clone(), offset: offset.clone(), source }.has_data(&offset).await?;
    Ok(offset)
}

/// Replaces the stream that has the same id, and so the same offset.
///
/// The offset keeps its points in tables that are no longer followed. Nothing reads those, as an id never gains a table.
async fn take_over(context: &Context, stream: &StreamDefinition) -> Result<()> {
    let replace = |definitions: &mut Definitions| match definitions.streams.get_mut(&stream.name) {
        Some(stored)
            if stored.id == stream.id && stream.tables.iter().all(|table| stored.tables.contains(table)) =>
        {
            Ok(std::mem::replace(stored, stream.clone()))
        }
        _ => Err(Error::new(
            ErrorKind::Retry,
            format!("stream {} was dropped or replaced meanwhile; try again", stream.name),
        )),
    };
    let mut replaced = context.update_definitions(replace).await?;
    replaced.tables.retain(|table| !stream.tables.contains(table));
    if let Err(error) = Registration::of_stream(&replaced).unregister(&context.warehouse).await {
        tracing::warn!(%error, stream = %stream.name, "the registration of a stream was left behind");
    }
    Ok(())
}

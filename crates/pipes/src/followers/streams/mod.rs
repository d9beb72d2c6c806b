//! Creates, replaces and drops streams.
//!
//! As for a materialized view, the write of the definitions decides: a crash leaves the old stream or the new one,
//! and at worst an unused offset for upkeep to remove.

use chrono::Utc;
use datafusion_pipes_sql::statement::{CreateStream, OnExisting, SourceKind};
use datafusion_pipes_table::{Alteration, FOLLOWER_PREFIX, Table};
use uuid::Uuid;

use super::offset::Record;
use super::{Offset, Stream, current_offset, source};
use crate::definitions::{Definitions, StreamDefinition, StreamMode};
use crate::engine::{Engine, ObjectName};
use crate::relations::{Kind, check_kind, kind_of};
use crate::{Error, ErrorKind, Result};

/// The property by which a table knows that a stream follows it.
fn registration(stream: &StreamDefinition) -> String {
    format!("{FOLLOWER_PREFIX}stream.{}", stream.id)
}

pub(crate) async fn create(engine: &Engine, create: &CreateStream) -> Result<()> {
    let name = engine.resolve(&create.name)?;
    engine.require_definable(&name).await?;
    check_kind(engine, &name, Kind::Stream).await?;
    let may_store = |definitions: &Definitions| match (definitions.stream(&name), create.on_existing) {
        (Some(_), OnExisting::Fail) => Err(Error::already_exists("stream", &name)),
        (Some(_), OnExisting::Keep) => Ok(false),
        _ => Ok(true),
    };
    let definitions = engine.definitions().await?;
    if !may_store(&definitions)? {
        return Ok(());
    }
    let cannot = |error: Error| error.context(format!("cannot create stream {name}"));
    let mut stream = define(engine, &definitions, &name, create).await.map_err(cannot)?;
    let at = create.at.as_ref().map(|at| engine.resolve(at)).transpose()?;
    let at =
        at.map(|at| definitions.stream(&at).ok_or_else(|| Error::not_found("stream", at))).transpose()?;

    // Taking over the very record leaves no moment in which a consumer could move it unnoticed.
    if let Some(own) = at.filter(|at| at.name == name && !create.show_initial_rows) {
        offset_of(engine, &stream, own, false).await.map_err(cannot)?;
        stream.id = own.id;
        return take_over(engine, &stream).await;
    }
    if let Err(error) = begin(engine, &stream, at, create.show_initial_rows).await {
        discard(engine, &stream).await;
        return Err(cannot(error));
    }
    let stored = engine.update_definitions(|definitions| {
        Ok(if may_store(definitions)? {
            definitions.check_follower_is_in_time(stream.id)?;
            definitions.put_stream(stream.clone())
        } else {
            Some(stream.clone())
        })
    });
    match stored.await {
        Ok(Some(unused)) => discard(engine, &unused).await,
        Ok(None) => {}
        Err(error) => {
            // After any other failure the definition may have been written.
            if error.kind() == ErrorKind::InvalidInput {
                discard(engine, &stream).await;
            }
            return Err(error);
        }
    }
    Ok(())
}

/// Drops the stream called `name`. Returns false if there was none.
pub(crate) async fn remove(engine: &Engine, name: &ObjectName) -> Result<bool> {
    let removed = engine.update_definitions(|definitions| Ok(definitions.remove_stream(name))).await?;
    if let Some(removed) = &removed {
        discard(engine, removed).await;
    }
    Ok(removed.is_some())
}

/// Ties a stream to the tables and views that its source stands for now.
async fn define(
    engine: &Engine,
    definitions: &Definitions,
    name: &ObjectName,
    create: &CreateStream,
) -> Result<StreamDefinition> {
    let on = engine.resolve(&create.source)?;
    // Another engine may have spelled it in another case.
    let on = engine.table_or_view(&on).await?.map_or(on, |found| found.table().name().into());
    let wanted = if create.source_kind == SourceKind::Table { Kind::Table } else { Kind::View };
    match kind_of(engine, &on).await? {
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
    let lake = engine.lake.for_statement(&engine.settings());
    let source = source::plan(engine.host.state(), &lake, definitions, &on).await?;
    let views = source::views_of(definitions, &on)?;
    Ok(StreamDefinition {
        id: Uuid::now_v7(),
        name: name.clone(),
        mode: if create.append_only { StreamMode::AppendOnly } else { StreamMode::Standard },
        functions: source::functions_of(&engine.host.state(), &lake, definitions, &views)?,
        views,
        tables: source::tables_of(&source),
        source: on,
        comment: create.comment.clone(),
        created_on_ms: Utc::now().timestamp_millis(),
    })
}

/// Registers through a commit of each table, and only then takes the first offset, which upkeep thus spares.
/// That is the offset of the stream `at`, or else now.
async fn begin(
    engine: &Engine,
    stream: &StreamDefinition,
    at: Option<&StreamDefinition>,
    initial_rows: bool,
) -> Result<()> {
    let set_properties = [(registration(stream), stream.offset_table().to_string())].into();
    let tables = alter_tables(engine, stream, Alteration { set_properties, ..Alteration::default() }).await?;
    let offset = if let Some(at) = at {
        offset_of(engine, stream, at, initial_rows).await?
    } else {
        let points = tables.iter().map(|table| Ok((table.uuid(), table.point()?)));
        Offset { tables: points.collect::<Result<_>>()?, initial_rows }
    };
    Ok(Record::create(&engine.warehouse, stream, offset).await?)
}

/// The offset of the stream `at`, for `stream`. Fails if that could not be read from there.
async fn offset_of(
    engine: &Engine,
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
    let mut offset = current_offset(&engine.lake, at).await?;
    offset.tables.retain(|&id, _| stream.tables.iter().any(|table| table.id == id));
    offset.initial_rows |= initial_rows;
    let (lake, definitions) = (engine.lake.for_statement(&engine.settings()), engine.definitions().await?);
    let source = source::plan_again(engine.host.state(), &lake, &definitions, stream).await?;
    Stream { definition: stream.clone(), offset: offset.clone(), source }.has_data(&offset).await?;
    Ok(offset)
}

/// Replaces the stream that has the same id, and so the same offset.
///
/// The offset keeps its points in tables that are no longer followed. Nothing reads those, as an id never gains a table.
async fn take_over(engine: &Engine, stream: &StreamDefinition) -> Result<()> {
    let replace = |definitions: &mut Definitions| match definitions.stream_mut(&stream.name) {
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
    let mut replaced = engine.update_definitions(replace).await?;
    replaced.tables.retain(|table| !stream.tables.contains(table));
    if let Err(error) = unregister(engine, &replaced).await {
        tracing::warn!(%error, stream = %stream.name, "the registration of a stream was left behind");
    }
    Ok(())
}

/// Removes the offset and the registrations of a stream that is not defined. Failing to only wastes space.
async fn discard(engine: &Engine, stream: &StreamDefinition) {
    let discarded = async {
        engine.warehouse.drop_table(&stream.offset_table()).await?;
        unregister(engine, stream).await
    };
    if let Err(error) = discarded.await {
        tracing::warn!(%error, stream = %stream.name, "the offset of a stream was left behind");
    }
}

async fn unregister(engine: &Engine, stream: &StreamDefinition) -> Result<()> {
    let remove_properties = vec![registration(stream)];
    alter_tables(engine, stream, Alteration { remove_properties, ..Alteration::default() }).await.map(drop)
}

/// Alters those of a stream's tables that still exist, and returns them.
async fn alter_tables(
    engine: &Engine,
    stream: &StreamDefinition,
    alteration: Alteration,
) -> Result<Vec<Table>> {
    let mut altered = Vec::new();
    for followed in &stream.tables {
        let table = engine.warehouse.load_table(&followed.name.table_name()).await?;
        if let Some(table) = table.filter(|table| table.uuid() == followed.id) {
            altered.push(table.alter(alteration.clone()).await?);
        }
    }
    Ok(altered)
}

//! The statements on databases. They change only how the warehouse reaches a catalog, never what the catalog holds.

use chrono::{DateTime, Utc};
use datafusion::arrow::array::RecordBatch;
use datafusion_pipes_exec::table::CATALOG;
use datafusion_pipes_sql::statement::{CreateDatabase, OnExisting};
use uuid::Uuid;

use super::listing::Listing;
use super::missing;
use crate::definitions::{DatabaseDefinition, Definitions};
use crate::engine::Engine;
use crate::{Error, Result};

const OBJECT: &str = "database";

pub(super) async fn create(engine: &Engine, create: CreateDatabase) -> Result<()> {
    let CreateDatabase { name, on_existing, options } = create;
    check_is_defined_in_sql(engine, &name)?;
    if engine.is_hosts_catalog(&name) {
        return Err(Error::invalid_input(format!(
            "this session already has a catalog called {name}; choose another name"
        )));
    }
    let database =
        DatabaseDefinition { id: Uuid::new_v4(), options, created_on_ms: Utc::now().timestamp_millis() };
    let titled = |error: Error| error.context(format!("{OBJECT} {name}"));
    let options = database.rest_options().map_err(titled)?;
    let may_store = |definitions: &Definitions| match (definitions.databases.get(&name), on_existing) {
        (Some(_), OnExisting::Fail) => Err(Error::already_exists(OBJECT, &name)),
        (Some(_), OnExisting::Keep) => Ok(false),
        _ => Ok(true),
    };
    if !may_store(&*engine.definitions().await?)? {
        return Ok(());
    }
    engine.warehouse.check_rest(options).await.map_err(|error| titled(error.into()))?;
    engine
        .update_definitions(|definitions| {
            if may_store(definitions)? {
                definitions.databases.insert(name.clone(), database.clone());
            }
            Ok(())
        })
        .await?;
    engine.find_databases().await;
    Ok(())
}

pub(super) async fn drop(engine: &Engine, name: &str, if_exists: bool) -> Result<()> {
    check_is_defined_in_sql(engine, name)?;
    let was_there =
        engine.update_definitions(|definitions| Ok(definitions.databases.remove(name).is_some())).await?;
    engine.find_databases().await;
    if was_there { Ok(()) } else { missing(if_exists, OBJECT, name) }
}

pub(super) async fn show(engine: &Engine) -> Result<RecordBatch> {
    let definitions = engine.definitions().await?;
    let mut names = engine.warehouse.databases();
    names.push(CATALOG.to_owned());
    names.sort();
    let stored = |name: &str| definition(engine, &definitions, name);
    Listing::of(&names)
        .instant("created_on", |name| DateTime::from_timestamp_millis(stored(name)?.created_on_ms))
        .text("name", |name| name)
        .text("catalog", |name| kind(engine, name))
        .optional_text("uri", |name| stored(name)?.options.get("uri"))
        .finish()
}

pub(super) async fn describe(engine: &Engine, name: &str) -> Result<RecordBatch> {
    let definitions = engine.definitions().await?;
    if !engine.has_database(name) {
        return Err(Error::not_found(OBJECT, name));
    }
    let options: Vec<(&str, &str)> = match definition(engine, &definitions, name) {
        Some(database) => database.options.iter().map(|(option, value)| (&**option, &**value)).collect(),
        None => vec![("catalog", kind(engine, name))],
    };
    Listing::of(&options).text("option", |(option, _)| option).text("value", |(_, value)| value).finish()
}

fn definition<'a>(
    engine: &Engine,
    definitions: &'a Definitions,
    name: &str,
) -> Option<&'a DatabaseDefinition> {
    definitions.databases.get(name).filter(|_| !engine.given_databases.contains(name))
}

fn kind(engine: &Engine, name: &str) -> &'static str {
    match name {
        CATALOG => "warehouse",
        _ if engine.given_databases.contains(name) => "application",
        _ => "rest",
    }
}

fn check_is_defined_in_sql(engine: &Engine, name: &str) -> Result<()> {
    if name == CATALOG || engine.given_databases.contains(name) {
        return Err(Error::invalid_input(format!(
            "database {name} is the {}'s own, so SQL cannot create or drop it",
            kind(engine, name)
        )));
    }
    Ok(())
}

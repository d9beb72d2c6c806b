//! The statements on databases. They change only how the warehouse reaches a catalog, never what the catalog holds.

use chrono::{DateTime, Utc};
use datafusion::arrow::array::RecordBatch;
use datafusion_pipes_sql::statement::CreateDatabase;
use uuid::Uuid;

use super::listing::Listing;
use super::missing;
use crate::context::Context;
use crate::context::definitions::{DatabaseDefinition, Definitions, may_create};
use crate::{Error, Result};

const OBJECT: &str = "database";

pub(super) async fn create(context: &Context, create: CreateDatabase) -> Result<()> {
    let CreateDatabase { name, on_existing, options } = create;
    check_is_defined_in_sql(context, &name)?;
    if context.is_hosts_catalog(&name) {
        return Err(Error::invalid_input(format!(
            "this session already has a catalog called {name}; choose another name"
        )));
    }
    let database =
        DatabaseDefinition { id: Uuid::new_v4(), options, created_on_ms: Utc::now().timestamp_millis() };
    let titled = |error: Error| error.context(format!("{OBJECT} {name}"));
    let options = database.rest_options().map_err(titled)?;
    let may_store = |definitions: &Definitions| {
        may_create(definitions.databases.contains_key(&name), on_existing, OBJECT, &name)
    };
    if !may_store(&*context.definitions().await?)? {
        return Ok(());
    }
    context.warehouse.check_rest(options).await.map_err(|error| titled(error.into()))?;
    let storing = context.update_definitions(|definitions| {
        Ok(may_store(definitions)?.then(|| definitions.databases.insert(name.clone(), database.clone())))
    });
    storing.await?;
    context.find_databases().await;
    Ok(())
}

pub(super) async fn drop(context: &Context, name: &str, if_exists: bool) -> Result<()> {
    check_is_defined_in_sql(context, name)?;
    let was_there = context
        .update_definitions(|definitions| Ok(definitions.databases.remove(&name.to_owned()).is_some()))
        .await?;
    context.find_databases().await;
    if was_there { Ok(()) } else { missing(if_exists, OBJECT, name) }
}

pub(super) async fn show(context: &Context) -> Result<RecordBatch> {
    let definitions = context.definitions().await?;
    let mut names = context.warehouse.databases();
    names.push(context.lake.name().to_owned());
    names.sort();
    let stored = |name: &str| definition(context, &definitions, name);
    Listing::of(&names)
        .instant("created_on", |name| DateTime::from_timestamp_millis(stored(name)?.created_on_ms))
        .text("name", |name| name)
        .text("catalog", |name| kind(context, name))
        .optional_text("uri", |name| stored(name)?.options.get("uri"))
        .finish()
}

pub(super) async fn describe(context: &Context, name: &str) -> Result<RecordBatch> {
    let definitions = context.definitions().await?;
    if !context.has_database(name) {
        return Err(Error::not_found(OBJECT, name));
    }
    let options: Vec<(&str, &str)> = match definition(context, &definitions, name) {
        Some(database) => database.options.iter().map(|(option, value)| (&**option, &**value)).collect(),
        None => vec![("catalog", kind(context, name))],
    };
    Listing::of(&options).text("option", |(option, _)| option).text("value", |(_, value)| value).finish()
}

fn definition<'a>(
    context: &Context,
    definitions: &'a Definitions,
    name: &str,
) -> Option<&'a DatabaseDefinition> {
    definitions.databases.get(&name.to_owned()).filter(|_| !context.given_databases.contains(name))
}

fn kind(context: &Context, name: &str) -> &'static str {
    match name {
        _ if name == context.lake.name() => "warehouse",
        _ if context.given_databases.contains(name) => "application",
        _ => "rest",
    }
}

fn check_is_defined_in_sql(context: &Context, name: &str) -> Result<()> {
    if name == context.lake.name() || context.given_databases.contains(name) {
        return Err(Error::invalid_input(format!(
            "database {name} is the {}'s own, so SQL cannot create or drop it",
            kind(context, name)
        )));
    }
    Ok(())
}

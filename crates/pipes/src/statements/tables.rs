//! The statements on tables.
//!
//! `DROP` and `DESCRIBE` find a name as a query does, so they also reach external tables, which are the host's.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::FieldRef;
use datafusion::catalog::TableProvider;
use datafusion::common::{Constraint, TableReference};
use datafusion_pipes_exec::table::{Column, SqlTable, table_spec};
use datafusion_pipes_sql::planner::plan_default;
use datafusion_pipes_sql::statement::{CreateTable, OnExisting, PartitionTerm, Scope, TableChange, Target};
use datafusion_pipes_sql::types::type_name;
use datafusion_pipes_streaming::pipe::declared_keys;
use datafusion_pipes_table::{Error as TableError, Format, IfExists, TableSpec};

use super::listing::{Listing, schemas_in};
use super::missing;
use crate::context::relations::{Kind, check_kind};
use crate::context::{Context, ObjectName};
use crate::sources::table_stream::settle_into;
use crate::{Error, Result};

pub(super) async fn create(context: &Context, create: &CreateTable) -> Result<()> {
    let name = context.resolve(&create.name)?;
    let (spec, if_exists) = new_table(context, &name, create).await?;
    match (context.warehouse.create_table(&name.table_name(), spec, if_exists).await, create.on_existing) {
        (Ok(_), _) | (Err(TableError::TableExists(_)), OnExisting::Keep) => Ok(()),
        (Err(TableError::TableExists(_)), _) => Err(Error::already_exists("table", name)),
        (Err(error), _) => Err(error.into()),
    }
}

/// Checks that the table can be created, and says how.
pub(super) async fn new_table(
    context: &Context,
    name: &ObjectName,
    create: &CreateTable,
) -> Result<(TableSpec, IfExists)> {
    context.require_schema(&name.parent()).await?;
    check_kind(context, name, Kind::Table).await?;
    let spec = table_spec(create)?;
    check_defaults(context, &create.columns).await?;
    if create.on_existing != OnExisting::Replace {
        return Ok((spec, IfExists::Fail));
    }
    settle_into(context, &name.table_name()).await;
    Ok((spec, IfExists::Replace))
}

/// Evaluates each default once, so that a bad one fails now and not in every later row.
async fn check_defaults(context: &Context, columns: &[Column]) -> Result<()> {
    for column in columns {
        if let Some(default) = plan_default(column, &context.settings()).await? {
            let evaluated = context.host.read_empty()?.select([default])?.collect().await;
            evaluated.map_err(|error| {
                Error::from(error).context(format!("the default of column {}", column.name))
            })?;
        }
    }
    Ok(())
}

pub(super) async fn alter(context: &Context, target: &Target, change: TableChange) -> Result<()> {
    let Some(table) = stored_table(context, target).await? else { return Ok(()) };
    match change {
        TableChange::AddColumns { mut columns, if_not_exists } => {
            columns.retain(|column| !if_not_exists || table.column_index(&column.name).is_none());
            check_defaults(context, &columns).await?;
            if let Some(column) =
                columns.iter().find(|column| column.default.is_some() && table.table().row_count() != Some(0))
            {
                return Err(Error::invalid_input(format!(
                    "the rows already in {} cannot be given the default of {}; add the column without DEFAULT",
                    target.name, column.name
                )));
            }
            if !columns.is_empty() {
                table.add_columns(columns).await?;
            }
        }
        TableChange::DropColumns { mut names, if_exists } => {
            names.retain(|name| !if_exists || table.column_index(name).is_some());
            if !names.is_empty() {
                table.drop_columns(names).await?;
            }
        }
        TableChange::AddKey(key) => _ = table.add_key(&key).await?,
        TableChange::Options(options) => _ = table.set_options(&options).await?,
    }
    Ok(())
}

pub(super) async fn truncate_errors(context: &Context, target: &Target) -> Result<()> {
    let Some(table) = stored_table(context, target).await? else { return Ok(()) };
    Ok(table.table().clear_errors().await?)
}

/// The table that `target` names; `None` only if it may be missing.
async fn stored_table(context: &Context, target: &Target) -> Result<Option<SqlTable>> {
    let name = context.resolve(&target.name)?;
    check_kind(context, &name, Kind::Table).await?;
    match context.table(&name).await? {
        None => missing(target.if_exists, "table", name).map(|()| None),
        found => Ok(found),
    }
}

pub(super) async fn drop(context: &Context, target: &Target) -> Result<()> {
    if context.may_store(&target.name) {
        let name = context.resolve(&target.name)?;
        check_kind(context, &name, Kind::Table).await?;
        settle_into(context, &name.table_name()).await;
        if context.warehouse.drop_table(&name.table_name()).await? {
            return Ok(());
        }
    }
    if is_hosts(context, &target.name) {
        context.host.deregister_table(target.name.clone())?;
        return Ok(());
    }
    missing(target.if_exists, "table", &target.name)
}

fn is_hosts(context: &Context, name: &TableReference) -> bool {
    (name.schema().is_none() || !context.may_store(name))
        && context.host.table_exist(name.clone()).unwrap_or(false)
}

pub(super) async fn show(context: &Context, scope: &Scope) -> Result<RecordBatch> {
    let mut tables = Vec::new();
    for schema in schemas_in(context, scope).await? {
        let stored = context.tables_in(&schema).await?;
        tables.extend(stored.into_iter().map(|table| (ObjectName::from(table.table().name()), table)));
    }
    tables.sort_by(|(left, _), (right, _)| left.cmp(right));
    Listing::of(&tables)
        .names(|(name, _)| name)
        .text("format", |(_, table)| if parquet_location(table).is_some() { "parquet" } else { "iceberg" })
        .count("rows", |(_, table)| table.table().row_count())
        .flag("error_logging", |(_, table)| table.error_logging() != Some(false))
        .flag("enable_schema_evolution", |(_, table)| table.schema_evolution())
        .optional_text("location", |(_, table)| parquet_location(table))
        .optional_text("comment", |(_, table)| table.comment())
        .optional_text("partition_by", |(_, table)| listed(table.partition_terms()))
        .finish()
}

fn listed(terms: impl IntoIterator<Item = PartitionTerm>) -> Option<String> {
    terms.into_iter().map(|term| term.to_string()).reduce(|earlier, term| format!("{earlier}, {term}"))
}

fn parquet_location(table: &SqlTable) -> Option<String> {
    match table.table().format() {
        Format::Iceberg => None,
        Format::Parquet { location } => Some(location.clone()),
    }
}

/// One row of `DESCRIBE TABLE`.
struct Described {
    name: String,
    type_name: String,
    nullable: bool,
    default: Option<String>,
    in_key: bool,
    comment: Option<String>,
    partition_by: Option<String>,
}

pub(super) async fn describe(context: &Context, name: &TableReference) -> Result<RecordBatch> {
    let stored =
        if context.may_store(name) { context.table_or_view(&context.resolve(name)?).await? } else { None };
    let columns = match stored {
        Some(table) => describe_stored(&table),
        None => describe_other(look_up(context, name).await?.as_ref()),
    };
    Listing::of(&columns)
        .text("name", |column| &column.name)
        .text("type", |column| &column.type_name)
        .flag("nullable", |column| column.nullable)
        .optional_text("default", |column| column.default.as_ref())
        .flag("primary_key", |column| column.in_key)
        .optional_text("comment", |column| column.comment.as_ref())
        .optional_text("partition_by", |column| column.partition_by.as_ref())
        .finish()
}

fn describe_stored(table: &SqlTable) -> Vec<Described> {
    let terms = table.partition_terms();
    let describe = |(index, column): (usize, &Column)| Described {
        name: column.name.clone(),
        type_name: column.sql_type.to_string(),
        nullable: column.nullable,
        default: column.default.clone(),
        in_key: table.primary_key().is_some_and(|key| key.columns.contains(&index)),
        comment: column.comment.clone(),
        partition_by: listed(terms.iter().filter(|term| term.column == column.name).cloned()),
    };
    table.columns().iter().enumerate().map(describe).collect()
}

/// Whatever a query would find under `name`.
async fn look_up(context: &Context, name: &TableReference) -> Result<Arc<dyn TableProvider>> {
    let schema =
        context.state_in(&context.current_schema(), &context.settings()).schema_for_ref(name.clone());
    let missing = || Error::not_found("table", name);
    schema.map_err(|_| missing())?.table(name.table()).await?.ok_or_else(missing)
}

fn describe_other(provider: &dyn TableProvider) -> Vec<Described> {
    let in_key = |index| {
        let mut constraints = declared_keys(provider).into_iter().flat_map(|constraints| constraints.iter());
        constraints
            .any(|constraint| matches!(constraint, Constraint::PrimaryKey(key) if key.contains(&index)))
    };
    let describe = |(index, field): (usize, &FieldRef)| Described {
        name: field.name().clone(),
        type_name: type_name(field.data_type()),
        nullable: field.is_nullable(),
        default: provider.get_column_default(field.name()).map(ToString::to_string),
        in_key: in_key(index),
        comment: None,
        partition_by: None,
    };
    provider.schema().fields().iter().enumerate().map(describe).collect()
}

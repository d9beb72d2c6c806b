//! A sink: the name of a table, and how to make it if it is missing.

use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion_pipes_exec::table::{Column, SqlTable, table_spec};
use datafusion_pipes_source::Folder;
use datafusion_pipes_sql::statement::{
    ColumnList, CreateTable, OnExisting, PartitionTerm, SourceColumn, Storage, parse_name,
};
use datafusion_pipes_streaming::pipe::{PipelineQuery, Target};
use datafusion_pipes_table::{Error as TableError, Format, IfExists};
use futures::future::BoxFuture;

use super::Pipeline;
use crate::context::definitions::{ConnectorDefinition, PipeDefinition};
use crate::context::{BadData, Context, ObjectName, Options};
use crate::error::{Error, Result};
use crate::runtime::BoundPipe;
use crate::sources::Connected;

pub(crate) struct Sink {
    name: ObjectName,
    pub(crate) table: ObjectName,
    /// Where its Parquet files go, unless it is an Iceberg table.
    pub(crate) folder: Option<Folder>,
    columns: Vec<Column>,
    partition_by: Vec<PartitionTerm>,
}

impl Sink {
    pub(crate) fn of(definition: &ConnectorDefinition, catalog: &str) -> Result<Self> {
        let (name, mut options) = (&definition.name, Options::new(&definition.options));
        let is_parquet = options.required_choice("connector", &[("iceberg", false), ("parquet", true)])?;
        let (table, folder) = if is_parquet {
            (options.text("table"), Some(Folder::new(options.required("path")?, None)?))
        } else {
            (Some(options.required("table")?), None)
        };
        let partition_by = options.text("partition_by").map(PartitionTerm::parse_list).transpose();
        let partition_by = partition_by
            .map_err(|error| Error::from(error).context("the option partition_by"))?
            .unwrap_or_default();
        options.bad_data()?;
        options.finish("this sink")?;
        let table = match table {
            Some(table) => ObjectName::resolve(&parse_name(table)?, catalog, &name.schema)?,
            None => ObjectName { name: format!("{}_files", name.name), ..name.clone() },
        };
        let column = |SourceColumn { name, sql_type, nullable, .. }| Column {
            nullable,
            ..Column::new(name, sql_type)
        };
        let columns = ColumnList::parse(&definition.columns)?.columns.into_iter().map(column).collect();
        Ok(Self { name: name.clone(), table, folder, columns, partition_by })
    }

    /// Fails if `source` would read what this sink writes.
    pub(super) async fn check_apart_from(&self, source: &dyn Connected) -> Result<()> {
        source.check_sink(&self.table, self.folder.as_ref().map(Folder::location)).await
    }

    /// Its table, if that exists. One that is not what the sink describes is refused.
    pub(crate) async fn existing_table(&self, context: &Context) -> Result<Option<SqlTable>> {
        let Some(table) = context.table(&self.table).await? else { return Ok(None) };
        let mismatch = |what: String| {
            let Self { name, table, .. } = self;
            Err(Error::invalid_input(format!(
                "table {table} {what}; change the sink {name}, or give it another table"
            )))
        };
        match (&self.folder, table.table().format()) {
            (None, Format::Iceberg) => {}
            (Some(folder), Format::Parquet { location }) if folder.is(location) => {}
            (_, Format::Parquet { location }) => return mismatch(format!("is Parquet files in {location}")),
            (_, Format::Iceberg) => return mismatch("is an Iceberg table".to_owned()),
        }
        if !self.partition_by.is_empty() && self.partition_by != table.partition_terms() {
            return mismatch("is not partitioned as partition_by says".to_owned());
        }
        for Column { name, sql_type, nullable, .. } in &self.columns {
            match table.columns().iter().find(|column| column.name == *name) {
                None => return mismatch(format!("has no column {name}")),
                Some(found) if found.sql_type != *sql_type => {
                    return mismatch(format!("has {name} as {}, not {sql_type}", found.sql_type));
                }
                Some(found) if found.nullable && !nullable => {
                    return mismatch(format!("allows NULL in {name}"));
                }
                Some(_) => {}
            }
        }
        Ok(Some(table))
    }

    /// The columns for a new table: the sink's own if it declares any, which the query must then fit.
    async fn columns_for(&self, context: &Context, pipe: &PipeDefinition) -> Result<Vec<Column>> {
        let Some(reads) = &pipe.reads else { return Ok(Vec::new()) };
        let query = PipelineQuery::plan(&pipe.copy, &reads.source, &context.planner_for(pipe).await?).await?;
        if self.columns.is_empty() {
            return Ok(query.columns()?);
        }
        query.check_fits(&Target::new(format!("the sink {}", self.name), self.columns.clone()))?;
        Ok(self.columns.clone())
    }

    /// Returns false if another process created the table first.
    async fn create_table(&self, context: &Context, columns: Vec<Column>) -> Result<bool> {
        let location = self.folder.as_ref().map(|folder| folder.location().to_owned());
        let spec = table_spec(&CreateTable {
            name: TableReference::bare(self.table.name.as_str()),
            on_existing: OnExisting::Keep,
            columns,
            key: None,
            options: Vec::new(),
            storage: location.map_or(Storage::Iceberg, |location| Storage::Parquet { location }),
            partition_by: self.partition_by.clone(),
        })?;
        match context.warehouse.create_table(&self.table.table_name(), spec, IfExists::Fail).await {
            Err(TableError::TableExists(_)) => Ok(false),
            created => created.map(|_| true).map_err(Error::from),
        }
    }
}

impl Pipeline {
    /// Refuses a `bad_data = 'log'` that would have no effect.
    pub(crate) async fn check_can_log(&self, context: &Context) -> Result<()> {
        let table = self.sink()?.table;
        if self.stated_bad_data()? == Some(BadData::Log)
            && context.table(&table).await?.is_some_and(|table| table.error_logging() == Some(false))
        {
            let message =
                format!("bad_data is 'log', but {table} has ERROR_LOGGING = FALSE; unset one of them");
            return Err(Error::invalid_input(message));
        }
        Ok(())
    }

    /// Checks that the pipeline can run, and creates its table if that is missing.
    pub(crate) fn prepare<'a>(&'a self, context: &'a Arc<Context>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let titled = |error: Error| error.context(format!("pipeline {}", self.name()));
            let (sink, pipe) = (self.sink()?, self.pipe(context).await.map_err(titled)?);
            sink.check_apart_from(&*self.source(context)?).await.map_err(titled)?;
            self.check_can_log(context).await?;
            let existing = sink.existing_table(context).await?;
            if existing.is_some() && sink.columns.is_empty() {
                return BoundPipe::check(context, pipe).await.map(drop);
            }
            let columns = sink.columns_for(context, &pipe).await.map_err(titled)?;
            let is_new = existing.is_none() && sink.create_table(context, columns).await?;
            context.note_change();
            let checked = BoundPipe::check(context, pipe).await;
            // A refusal leaves nothing behind, unless someone has used the table meanwhile.
            let is_unused = |table: SqlTable| table.table().snapshot_id().is_none();
            if checked.is_err() && is_new && context.table(&sink.table).await?.is_some_and(is_unused) {
                context.warehouse.drop_table(&sink.table.table_name()).await?;
            }
            if is_new {
                context.refresh_names().await;
            }
            checked.map(drop)
        })
    }
}

//! Runs statements. Each has taken effect, or failed without any, by the time its result is returned.

mod databases;
mod ends;
mod functions;
mod listing;
mod pipe;
mod pipe_definitions;
mod pipeline_listings;
mod pipelines;
mod plain_views;
mod query;
mod schemas;
mod streams;
mod system_calls;
mod tables;
mod views;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::prelude::DataFrame;
use datafusion_pipes_sql::dialect::walk::Tree;
use datafusion_pipes_sql::statement::{End, Objects, Show, Statement};
use futures::FutureExt;
use futures::future::BoxFuture;

pub(crate) use self::tables::new_table;
use crate::engine::Engine;
use crate::{Error, Result, upkeep, writing};

/// Runs the one statement in `text`. The future is boxed, since it is as large as that of the largest statement.
pub(crate) fn run<'a>(engine: &'a Arc<Engine>, text: &'a str) -> BoxFuture<'a, Result<DataFrame>> {
    async move { Box::pin(execute(engine, Statement::parse(text)?)).await }.boxed()
}

async fn execute(engine: &Arc<Engine>, statement: Statement) -> Result<DataFrame> {
    let rows = |batch: RecordBatch| Ok(engine.host.read_batch(batch)?);
    let outcome = match statement {
        Statement::DataFusion(statement) => return Box::pin(query::run(engine, *statement)).await,
        Statement::ChangeRows(mut change) => {
            system_calls::resolve(engine, Tree::Change(&mut change)).await?;
            return rows(writing::change_rows(engine, &change).await?);
        }
        Statement::Upkeep(statement) => return rows(upkeep::run(engine, &statement).await?),
        Statement::Show(listing) => return rows(show(engine, &listing).await?),
        Statement::DescribeDatabase(name) => return rows(databases::describe(engine, &name).await?),
        Statement::DescribeSchema(name) => return rows(schemas::describe(engine, &name).await?),
        Statement::DescribeTable(name) => return rows(tables::describe(engine, &name).await?),
        Statement::DescribeFunction(name) => return rows(functions::describe(engine, &name).await?),
        Statement::DescribePipe(name) => return rows(pipe_definitions::describe(engine, &name).await?),
        Statement::DescribeView(name) => return rows(views::describe(engine, &name).await?),
        Statement::DescribePlainView(name) => return rows(plain_views::describe(engine, &name).await?),
        Statement::DescribeStream(name) => return rows(streams::describe(engine, &name).await?),
        Statement::DescribeEnd(end, name) => return rows(ends::describe(engine, end, &name).await?),
        Statement::DescribePipeline(name) => return rows(pipeline_listings::describe(engine, &name).await?),
        Statement::ExplainPipeline(name) => return rows(pipeline_listings::explain(engine, &name).await?),
        Statement::ExplainPipe(name) => return rows(pipe::explain(engine, &name).await?),

        Statement::Set { name, value } => engine.session.write().set(&name, value.as_deref()),
        Statement::CreateDatabase(create) => databases::create(engine, create).await,
        Statement::DropDatabase { name, if_exists } => databases::drop(engine, &name, if_exists).await,
        Statement::UseSchema(name) => schemas::make_current(engine, &name).await,
        Statement::CreateSchema { name, if_not_exists } => {
            schemas::create(engine, &name, if_not_exists).await
        }
        Statement::DropSchema { name, if_exists, cascade } => {
            schemas::drop(engine, &name, if_exists, cascade).await
        }
        Statement::CreateTable(create) => tables::create(engine, &create).await,
        Statement::CreateTableAs(mut create) => {
            system_calls::resolve(engine, Tree::Query(&mut create.query)).await?;
            writing::create_table_as(engine, &create).await
        }
        Statement::Truncate(target) => writing::truncate(engine, &target).await,
        Statement::CreatePlainView(create) => plain_views::create(engine, create).await,
        Statement::DropPlainView(target) => plain_views::drop(engine, &target).await,
        Statement::AlterTable { target, change } => tables::alter(engine, &target, change).await,
        Statement::DropTable(target) => tables::drop(engine, &target).await,
        Statement::TruncateErrors(target) => tables::truncate_errors(engine, &target).await,
        Statement::CreateFunction(create) => functions::create(engine, *create).await,
        Statement::DropFunction { function, if_exists } => {
            functions::drop(engine, &function, if_exists).await
        }
        Statement::CreateView(create) => views::create(engine, create).boxed().await,
        Statement::AlterView { target, change } => views::alter(engine, &target, change).boxed().await,
        Statement::DropView(target) => views::drop(engine, &target).await,
        Statement::Stream(statement) => streams::run(engine, &statement).await,
        Statement::CreatePipe(create) => pipe::create(engine, create).await,
        Statement::AlterPipe { target, changes } => pipe_definitions::alter(engine, &target, &changes).await,
        Statement::RefreshPipe(target) => pipe::refresh(engine, &target).await,
        Statement::Pipeline(change) => pipelines::run(engine, *change).boxed().await,
        Statement::DropPipe(target) => pipe_definitions::drop(engine, &target).await,
    };
    // Also after a failure, whose outcome may be unknown.
    engine.note_change();
    outcome?;
    if let Err(error) = engine.lake.refresh().await {
        tracing::warn!(%error, "the statement took effect, but the list of tables could not be read again");
    }
    Ok(DataFrame::new(engine.host.state(), LogicalPlanBuilder::empty(false).build()?))
}

async fn show(engine: &Arc<Engine>, Show { objects, like, scope }: &Show) -> Result<RecordBatch> {
    let all = match objects {
        Objects::Databases => databases::show(engine).await,
        Objects::Schemas => schemas::show(engine, scope).await,
        Objects::Tables => tables::show(engine, scope).await,
        Objects::Views => plain_views::show(engine, scope).await,
        Objects::MaterializedViews => views::show(engine, scope).await,
        Objects::Streams => streams::show(engine, scope).await,
        Objects::Functions => functions::show(engine, scope).await,
        Objects::Pipes => pipe_definitions::show(engine, scope).await,
        Objects::Channels => pipe::show_channels(engine, scope).await,
        Objects::Pipelines => pipeline_listings::show(engine, scope).await,
        Objects::Sources => ends::show(engine, End::Source, scope).await,
        Objects::Sinks => ends::show(engine, End::Sink, scope).await,
        Objects::Parameters => listing::parameters(engine),
    }?;
    match like {
        Some(pattern) => listing::named_like(&all, pattern),
        None => Ok(all),
    }
}

/// The outcome of a statement whose `object` is missing, which `IF EXISTS` excuses.
fn missing(if_exists: bool, object: &str, name: impl std::fmt::Display) -> Result<()> {
    if if_exists { Ok(()) } else { Err(Error::not_found(object, name)) }
}

//! Runs statements. Each has taken effect, or failed without any, by the time its result is returned.

mod connectors;
mod databases;
mod functions;
mod guards;
mod listing;
mod pipe;
mod pipeline_listings;
mod pipelines;
mod query;
mod schemas;
mod streams;
mod system_calls;
mod tables;
mod upkeep;
mod views;
mod writing;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::ParamValues;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::prelude::{DataFrame, SQLOptions};
use datafusion_pipes_sql::cancel::Cancellation;
use datafusion_pipes_sql::dialect::walk::Tree;
use datafusion_pipes_sql::statement::{End, Objects, Show, Statement, Target};
use futures::FutureExt;
use futures::future::BoxFuture;

use crate::context::Context;
use crate::context::relations::{Kind, check_kind};
use crate::followers::views::Views;
use crate::pipeline::Runners;
use crate::{Error, Result};

/// What the statements of one script run with.
pub(crate) struct Statements<'a> {
    /// The session's. The runtime's context has the main session.
    pub(crate) context: &'a Arc<Context>,
    pub(crate) views: &'a Arc<Views>,
    pub(crate) runners: &'a Arc<Runners>,
    pub(crate) params: ParamValues,
    pub(crate) options: SQLOptions,
}

impl Statements<'_> {
    /// Runs the one statement in `text`. The future is boxed, since it is as large as that of the largest statement.
    pub(crate) fn run<'a>(&'a self, text: &'a str) -> BoxFuture<'a, Result<DataFrame>> {
        Box::pin(async move {
            Cancellation::of(self.context.host.state_ref().read().config_options()).check()?;
            let mut statement = Statement::parse(text)?;
            guards::check(&statement, self.options)?;
            statement.bind(&self.params)?;
            Box::pin(execute(self, statement)).await
        })
    }
}

async fn execute(statements: &Statements<'_>, statement: Statement) -> Result<DataFrame> {
    let &Statements { context, views, runners, ref options, .. } = statements;
    let runtime = &runners.runtime;
    let rows = |batch: RecordBatch| {
        Ok(context.host.read_batch(listing::with_catalog(&batch, context.lake.name())?)?)
    };
    // Listing the tables after these too would make a script of definitions take quadratic time.
    let keeps_the_tables = matches!(
        statement,
        Statement::CreateFunction(_)
            | Statement::CreatePlainView(_)
            | Statement::CreatePipe(_)
            | Statement::Pipeline(_)
    );
    let outcome = match statement {
        Statement::DataFusion(statement) => {
            return Box::pin(query::run(context, runtime, *statement, options)).await;
        }
        Statement::ChangeRows(mut change) => {
            system_calls::resolve(context, runtime, Tree::Change(&mut change)).await?;
            return rows(writing::change_rows(context, &change).await?);
        }
        Statement::Upkeep(statement) => return rows(upkeep::run(context, &statement).await?),
        Statement::Show(listing) => return rows(show(context, views, &listing).await?),
        Statement::DescribeDatabase(name) => return rows(databases::describe(context, &name).await?),
        Statement::DescribeSchema(name) => return rows(schemas::describe(context, &name).await?),
        Statement::DescribeTable(name) => return rows(tables::describe(context, &name).await?),
        Statement::DescribeFunction(name) => return rows(functions::describe(context, &name).await?),
        Statement::DescribePipe(name) => return rows(pipe::describe(context, &name).await?),
        Statement::DescribeView(name) => {
            return rows(views::describe(context, &name, Kind::MaterializedView).await?);
        }
        Statement::DescribePlainView(name) => {
            return rows(views::describe(context, &name, Kind::View).await?);
        }
        Statement::DescribeStream(name) => return rows(streams::describe(context, &name).await?),
        Statement::DescribeEnd(end, name) => return rows(connectors::describe(context, end, &name).await?),
        Statement::DescribePipeline(name) => {
            return rows(pipeline_listings::describe(context, runners, &name).await?);
        }
        Statement::ExplainPipeline(name, analyze) => {
            return rows(pipeline_listings::explain(context, runtime, &name, analyze).await?);
        }
        Statement::ExplainPipe(name, analyze) => {
            return rows(pipe::explain(context, runtime, &name, analyze).await?);
        }

        Statement::Set { name, value } => context.session.write().set(&name, value.as_deref()),
        Statement::CreateDatabase(create) => databases::create(context, create).await,
        Statement::DropDatabase { name, if_exists } => databases::drop(context, &name, if_exists).await,
        Statement::UseSchema(name) => schemas::make_current(context, &name).await,
        Statement::CreateSchema { name, if_not_exists } => {
            schemas::create(context, &name, if_not_exists).await
        }
        Statement::DropSchema { name, if_exists, cascade } => {
            schemas::drop(context, runners, &name, if_exists, cascade).await
        }
        Statement::CreateTable(create) => tables::create(context, &create).await,
        Statement::CreateTableAs(mut create) => {
            system_calls::resolve(context, runtime, Tree::Query(&mut create.query)).await?;
            writing::create_table_as(context, &create).await
        }
        Statement::Truncate(target) => writing::truncate(context, &target).await,
        Statement::CreatePlainView(create) => views::create_plain(context, create).await,
        Statement::DropPlainView(target) => views::drop_plain(context, &target).await,
        Statement::AlterTable { target, change } => tables::alter(context, &target, change).await,
        Statement::DropTable(target) => tables::drop(context, &target).await,
        Statement::TruncateErrors(target) => tables::truncate_errors(context, &target).await,
        Statement::CreateFunction(create) => functions::create(context, *create).await,
        Statement::DropFunction { function, if_exists } => {
            functions::drop(context, &function, if_exists).await
        }
        Statement::CreateView(create) => views::create(context, views, create).boxed().await,
        Statement::AlterView { target, change } => {
            views::alter(context, views, &target, change).boxed().await
        }
        Statement::DropView(target) => views::drop(context, &target).await,
        Statement::Stream(statement) => streams::run(context, &statement).await,
        Statement::CreatePipe(create) => pipe::create(context, runtime, create).await,
        Statement::AlterPipe { target, changes } => pipe::alter(context, &target, &changes).await,
        Statement::RefreshPipe(target) => pipe::refresh(context, runtime, &target).await,
        Statement::Pipeline(change) => pipelines::run(context, runners, *change).boxed().await,
        Statement::DropPipe(target) => pipe::drop(context, runtime, &target).await,
    };
    // Also after a failure, whose outcome may be unknown.
    context.note_change();
    outcome?;
    if !keeps_the_tables {
        context.refresh_names().await;
    }
    Ok(DataFrame::new(context.host.state(), LogicalPlanBuilder::empty(false).build()?))
}

async fn show(context: &Context, views: &Views, Show { objects, like, scope }: &Show) -> Result<RecordBatch> {
    let all = match objects {
        Objects::Databases => databases::show(context).await,
        Objects::Schemas => schemas::show(context, scope).await,
        Objects::Tables => tables::show(context, scope).await,
        Objects::Views => views::show_plain(context, scope).await,
        Objects::MaterializedViews => views::show(context, views, scope).await,
        Objects::Streams => streams::show(context, scope).await,
        Objects::Functions => functions::show(context, scope).await,
        Objects::Pipes => pipe::show(context, scope).await,
        Objects::Channels => pipe::show_channels(context, scope).await,
        Objects::Pipelines => pipeline_listings::show(context, scope).await,
        Objects::Sources => connectors::show(context, End::Source, scope).await,
        Objects::Sinks => connectors::show(context, End::Sink, scope).await,
        Objects::Parameters => listing::parameters(context),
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

/// The same for a view or a stream, where the error also tells if another kind of object has the name.
async fn missing_relation(context: &Context, target: &Target, kind: Kind) -> Result<()> {
    if target.if_exists {
        return Ok(());
    }
    let name = context.resolve(&target.name)?;
    check_kind(context, &name, kind).await?;
    Err(Error::not_found(kind.noun(), name))
}

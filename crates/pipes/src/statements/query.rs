//! Runs queries, `INSERT` and DataFusion's own statements.
//!
//! A plan is checked for what it would do, whatever its text looked like. Left to itself, DataFusion would turn
//! `SELECT ... INTO` into a table in memory that nobody asked for.

use datafusion::common::TableReference;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{self, CreateExternalTable, DdlStatement, DmlStatement, LogicalPlan, WriteOp};
use datafusion::prelude::{DataFrame, SQLOptions};
use datafusion::sql::parser::Statement;
use datafusion_pipes_exec::table::Lake;
use datafusion_pipes_sql::dialect::walk::Tree;
use datafusion_pipes_sql::planner::Planner;
use url::Url;

use super::writing::{self, Attempt, until_done};
use super::{connectors, system_calls};
use crate::context::Context;
use crate::context::relations::kind_of;
use crate::followers::streams::StreamTable;
use crate::runtime::Runtime;
use crate::{Error, Result};

pub(super) async fn run(
    context: &Context,
    runtime: &Runtime,
    mut statement: Statement,
    options: &SQLOptions,
) -> Result<DataFrame> {
    if let Statement::Statement(statement) = &mut statement {
        system_calls::resolve(context, runtime, Tree::Statement(statement)).await?;
    }
    context.lake.refresh().await?;
    until_done(|| attempt(context, &statement, options)).await
}

async fn attempt(
    context: &Context,
    statement: &Statement,
    options: &SQLOptions,
) -> Result<Attempt<DataFrame>> {
    let planner = context.planner().await?;
    let plan = match planner.plan_statement(statement.clone()).await {
        Ok(plan) => plan,
        Err(error) => {
            let misuse = connectors::misuse_in(context, planner.state(), statement).await;
            return Err(misuse.unwrap_or_else(|| error.into()));
        }
    };
    options.verify_plan(&plan)?;
    Ok(match writing::insert(context, &planner, &plan).await? {
        Some(Attempt::Done(count)) => Attempt::Done(context.host.read_batch(count)?),
        Some(Attempt::Again) => Attempt::Again,
        None => Attempt::Done(run_plan(context, &planner, plan).await?),
    })
}

async fn run_plan(context: &Context, planner: &Planner, mut plan: LogicalPlan) -> Result<DataFrame> {
    match &mut plan {
        LogicalPlan::Ddl(DdlStatement::CreateExternalTable(create)) => {
            check_not_hidden(context, &create.name).await?;
            register_store(context, &create.location)?;
            check_reads_no_hidden_files(context, create).await?;
            infer_from_all_records(create);
            change_host(context, plan).await
        }
        LogicalPlan::Statement(
            logical_expr::Statement::SetVariable(_) | logical_expr::Statement::ResetVariable(_),
        ) => change_host(context, plan).await,
        _ => {
            if let LogicalPlan::Copy(copy) = &plan {
                register_store(context, &copy.output_url)?;
            }
            let writes = writes(&plan)? && !matches!(plan, LogicalPlan::Explain(_));
            if writes {
                StreamTable::consumed_by(&context.warehouse, Some(&plan))?.check_is_empty()?;
            }
            Lake::hand_over(planner.state());
            let frame = DataFrame::new(planner.state().clone(), plan);
            if writes { Ok(context.host.read_batches(frame.collect().await?)?) } else { Ok(frame) }
        }
    }
}

/// DataFusion asks the host's registry directly, and a cloud store is there only once we have looked it up.
fn register_store(context: &Context, location: &str) -> Result<()> {
    if let Some(url) = Url::parse(location).ok().filter(Url::has_host) {
        context.stores.store(&url)?;
    }
    Ok(())
}

/// DataFusion infers a schema from 1,000 records, and then drops later keys and truncates later fractions.
fn infer_from_all_records(create: &mut CreateExternalTable) {
    let is_text = ["json", "csv"].iter().any(|format| create.file_type.eq_ignore_ascii_case(format));
    if is_text && !create.unbounded {
        create
            .options
            .entry("format.schema_infer_max_rec".to_owned())
            .or_insert_with(|| usize::MAX.to_string());
    }
}

async fn change_host(context: &Context, plan: LogicalPlan) -> Result<DataFrame> {
    let frame = context.host.execute_logical_plan(plan).await?;
    context.note_change();
    Ok(frame)
}

/// An external table goes to the host's schema, where a stored table of the same name would hide it.
async fn check_not_hidden(context: &Context, name: &TableReference) -> Result<()> {
    if name.schema().is_none() && kind_of(context, &context.resolve(name)?).await?.is_some() {
        return Err(Error::invalid_input(format!(
            "the warehouse already has a table {name}; give the external table another name"
        )));
    }
    Ok(())
}

/// A Parquet table's folder also holds rows that are deleted or not committed. DataFusion leaves their files out only
/// by an extension: that of a glob, or the one that it adds for a local folder whose columns it infers.
async fn check_reads_no_hidden_files(context: &Context, create: &CreateExternalTable) -> Result<()> {
    let location = ListingTableUrl::parse(&create.location)?;
    let is_filtered = match location.get_glob() {
        Some(glob) => !glob.as_str().ends_with('*'),
        None => location.scheme() == "file" && location.is_collection() && create.schema.fields().is_empty(),
    };
    if is_filtered
        || create.location.ends_with(".parquet")
        || !create.file_type.eq_ignore_ascii_case("parquet")
    {
        return Ok(());
    }
    let read = format!("{}/", location.as_str().trim_end_matches('/'));
    for (table, folder) in context.warehouse.parquet_tables().await? {
        let folder = ListingTableUrl::parse(format!("{folder}/"))?;
        if folder.as_str().starts_with(&read) || read.starts_with(folder.as_str()) {
            return Err(Error::invalid_input(format!(
                "{} also has files of deleted or uncommitted rows of the table {table}; select from that table",
                create.location
            )));
        }
    }
    Ok(())
}

/// Whether running `plan` adds rows or writes files. Any other effect is refused.
fn writes(plan: &LogicalPlan) -> Result<bool> {
    let (mut writes, mut refused) = (false, None);
    plan.apply(|node| {
        match node {
            LogicalPlan::Dml(DmlStatement { op: WriteOp::Insert(InsertOp::Append), .. })
            | LogicalPlan::Copy(_) => {
                writes = true;
            }
            LogicalPlan::Dml(_) => {
                refused = Some("rows can be changed only in a table of the warehouse, and not under EXPLAIN");
            }
            LogicalPlan::Ddl(_) => {
                refused = Some("write CREATE as a statement of its own, such as CREATE TABLE ... AS SELECT");
            }
            LogicalPlan::Statement(_) => refused = Some("only queries, INSERT and COPY can be planned"),
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    match refused {
        Some(remedy) => Err(Error::invalid_input(format!("this statement is not supported: {remedy}"))),
        None => Ok(writes),
    }
}

//! Runs queries, `INSERT` and DataFusion's own statements.
//!
//! A plan is checked for what it would do, whatever its text looked like. Left to itself, DataFusion would turn
//! `SELECT ... INTO` into a table in memory that nobody asked for.

use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{self, DdlStatement, DmlStatement, LogicalPlan, WriteOp};
use datafusion::prelude::DataFrame;
use datafusion::sql::parser::Statement;
use datafusion_pipes_sql::dialect::walk::Tree;
use datafusion_pipes_sql::planner::Planner;
use url::Url;

use super::{ends, system_calls};
use crate::engine::Engine;
use crate::relations::kind_of;
use crate::streams::Consumption;
use crate::writing::{self, Attempt, until_done};
use crate::{Error, Result};

pub(super) async fn run(engine: &Arc<Engine>, mut statement: Statement) -> Result<DataFrame> {
    if let Statement::Statement(statement) = &mut statement {
        system_calls::resolve(engine, Tree::Statement(statement)).await?;
    }
    engine.lake.refresh().await?;
    until_done(|| attempt(engine, &statement)).await
}

async fn attempt(engine: &Engine, statement: &Statement) -> Result<Attempt<DataFrame>> {
    let planner = engine.planner().await?;
    let plan = match planner.plan_statement(statement.clone()).await {
        Ok(plan) => plan,
        Err(error) => {
            let misuse = ends::misuse_in(engine, planner.state(), statement).await;
            return Err(misuse.unwrap_or_else(|| error.into()));
        }
    };
    Ok(match writing::insert(engine, &planner, &plan).await? {
        Some(Attempt::Done(count)) => Attempt::Done(engine.host.read_batch(count)?),
        Some(Attempt::Again) => Attempt::Again,
        None => Attempt::Done(run_plan(engine, &planner, plan).await?),
    })
}

async fn run_plan(engine: &Engine, planner: &Planner, plan: LogicalPlan) -> Result<DataFrame> {
    match &plan {
        LogicalPlan::Ddl(DdlStatement::CreateExternalTable(create)) => {
            check_not_hidden(engine, &create.name).await?;
            register_store(engine, &create.location)?;
            change_host(engine, plan).await
        }
        LogicalPlan::Statement(
            logical_expr::Statement::SetVariable(_) | logical_expr::Statement::ResetVariable(_),
        ) => change_host(engine, plan).await,
        _ => {
            if let LogicalPlan::Copy(copy) = &plan {
                register_store(engine, &copy.output_url)?;
            }
            let writes = writes(&plan)? && !matches!(plan, LogicalPlan::Explain(_));
            if writes {
                Consumption::of(&plan)?.check_is_empty()?;
            }
            let frame = DataFrame::new(planner.state().clone(), plan);
            if writes { Ok(engine.host.read_batches(frame.collect().await?)?) } else { Ok(frame) }
        }
    }
}

/// DataFusion asks the host's registry directly, and a cloud store is there only once we have looked it up.
fn register_store(engine: &Engine, location: &str) -> Result<()> {
    if let Some(url) = Url::parse(location).ok().filter(Url::has_host) {
        engine.stores.store(&url)?;
    }
    Ok(())
}

async fn change_host(engine: &Engine, plan: LogicalPlan) -> Result<DataFrame> {
    let frame = engine.host.execute_logical_plan(plan).await?;
    engine.note_change();
    Ok(frame)
}

/// An external table goes to the host's schema, where a stored table of the same name would hide it.
async fn check_not_hidden(engine: &Engine, name: &TableReference) -> Result<()> {
    if name.schema().is_none() && kind_of(engine, &engine.resolve(name)?).await?.is_some() {
        return Err(Error::invalid_input(format!(
            "the warehouse already has a table {name}; give the external table another name"
        )));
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

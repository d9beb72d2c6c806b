//! `INSERT`, `INSERT OVERWRITE` and `TRUNCATE`.

use datafusion::arrow::array::RecordBatch;
use datafusion::datasource::{ViewTable, source_as_provider};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{DmlStatement, LogicalPlan, WriteOp};
use datafusion_pipes_sql::planner::Planner;
use datafusion_pipes_sql::statement::Target;
use datafusion_pipes_table::{Commit, Remove, Table, WrittenFile};

use super::landing::{Attempt, land, until_done};
use super::{report, stored, target, write};
use crate::context::Context;
use crate::context::relations::check_writable;
use crate::followers::streams::StreamTable;
use crate::{Error, Result};

/// Runs `plan` if it inserts into a stored table.
pub(crate) async fn insert(
    context: &Context,
    planner: &Planner,
    plan: &LogicalPlan,
) -> Result<Option<Attempt<RecordBatch>>> {
    let LogicalPlan::Dml(DmlStatement { op: WriteOp::Insert(op), table_name, target: into, input, .. }) =
        plan
    else {
        return Ok(None);
    };
    let provider = source_as_provider(into)?;
    if provider.is::<ViewTable>() || provider.is::<StreamTable>() {
        check_writable(context, &context.resolve(table_name)?).await?;
    }
    let Some(table) = stored(provider) else { return Ok(None) };
    let mut commit = match op {
        InsertOp::Append => Commit::default(),
        InsertOp::Overwrite => emptying(table.table()).await?,
        InsertOp::Replace => return Err(Error::invalid_input("REPLACE INTO is not supported; use MERGE")),
    };
    commit.files = write(planner, input, &table).await?;
    let report = report(&[("count", WrittenFile::rows_in(&commit.files))])?;
    Ok(Some(land(context, Some(input), table.table(), commit).await?.map(|()| report)))
}

pub(crate) async fn truncate(context: &Context, Target { name, if_exists }: &Target) -> Result<()> {
    until_done(|| async {
        match target(context, &context.planner().await?, name).await? {
            Some(table) => land(context, None, table.table(), emptying(table.table()).await?).await,
            None if *if_exists => Ok(Attempt::Done(())),
            None => Err(Error::not_found("table", name)),
        }
    })
    .await
}

/// Removes the rows of this version, and no later ones: a query that overwrites its own table has not seen those.
async fn emptying(table: &Table) -> Result<Commit> {
    let paths: Vec<_> = table.files().await?.iter().map(|file| file.path().to_owned()).collect();
    let remove = if paths.is_empty() { Remove::Nothing } else { Remove::Files(paths) };
    Ok(Commit { remove, read: Some(table.clone()), ..Commit::default() })
}

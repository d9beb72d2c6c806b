//! The statements that write rows.
//!
//! Each reads one version of every table, writes new files, and lands them in one commit. Those that remove rows
//! state the version that they read: they remove only its files, so whatever a pipe lands meanwhile stays, and they
//! run again if another of their kind came first.

mod change;
mod create;
mod insert;
mod landing;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::DataFrame;
use datafusion_pipes_exec::table::SqlTable;
use datafusion_pipes_sql::planner::Planner;
use datafusion_pipes_table::WrittenFile;

pub(crate) use self::change::change_rows;
pub(crate) use self::create::create_table_as;
pub(crate) use self::insert::{insert, truncate};
pub(crate) use self::landing::{Attempt, until_done};
use crate::context::Context;
use crate::context::relations::check_writable;
use crate::{Error, Result};

/// The stored table that a statement changes, in the version that the rest of the statement reads while this is held.
async fn target(
    context: &Context,
    planner: &Planner,
    name: &TableReference,
) -> Result<Option<Arc<SqlTable>>> {
    if context.may_store(name) {
        check_writable(context, &context.resolve(name)?).await?;
    }
    let found = planner.state().schema_for_ref(name.clone())?.table(name.table()).await?;
    found.map(|provider| stored(provider).ok_or_else(|| not_stored(name))).transpose()
}

fn stored(provider: Arc<dyn TableProvider>) -> Option<Arc<SqlTable>> {
    Arc::downcast(provider).ok()
}

fn not_stored(name: &TableReference) -> Error {
    Error::invalid_input(format!(
        "{name} is not a table of the warehouse, so its rows cannot be changed; copy it with CREATE TABLE ... AS"
    ))
}

async fn execute(planner: &Planner, plan: &LogicalPlan) -> Result<SendableRecordBatchStream> {
    Ok(DataFrame::new(planner.state().clone(), plan.clone()).execute_stream().await?)
}

/// Writes the result of `plan`, which has the columns of `table`, to new files.
async fn write(planner: &Planner, plan: &LogicalPlan, table: &SqlTable) -> Result<Vec<WrittenFile>> {
    Ok(table.write_files(execute(planner, plan).await?, &planner.state().task_ctx()).await?)
}

/// The one row that a statement returns.
pub(crate) fn report(counts: &[(&str, u64)]) -> Result<RecordBatch> {
    let column = |&(name, count): &(_, u64)| (name, Arc::new(UInt64Array::from(vec![count])) as ArrayRef);
    Ok(RecordBatch::try_from_iter(counts.iter().map(column))?)
}

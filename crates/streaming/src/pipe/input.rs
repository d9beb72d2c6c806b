//! `TABLE(DATA_SOURCE(TYPE => 'STREAMING'))`: the table of records that a pipe is fed.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, plan_err};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, TableScan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments, TableFactor};
use datafusion_pipes_json::Path;
use datafusion_pipes_sql::types::field;

use super::operators::SourceColumn;

pub(super) const SYNTAX: &str = "TABLE(DATA_SOURCE(TYPE => 'STREAMING'))";

/// The source's columns: the record, then its metadata.
pub(super) fn columns() -> [(&'static str, SourceColumn); 4] {
    [
        ("$1", SourceColumn::Value(Path(Vec::new()))),
        ("metadata$filename", SourceColumn::Name),
        ("metadata$file_row_number", SourceColumn::RecordNumber),
        ("metadata$start_scan_time", SourceColumn::ScanTime),
    ]
}

/// The call in `factor`, if it is `TABLE(DATA_SOURCE(...))`.
pub(super) fn data_source_call(factor: &TableFactor) -> Option<&ast::Function> {
    match factor {
        TableFactor::TableFunction { expr: ast::Expr::Function(call), .. }
            if call.name.to_string().eq_ignore_ascii_case("data_source") =>
        {
            Some(call)
        }
        _ => None,
    }
}

/// Plans `TABLE(DATA_SOURCE(TYPE => 'STREAMING'))`.
#[derive(Debug)]
pub struct DataSourcePlanner;

impl RelationPlanner for DataSourcePlanner {
    fn plan_relation(
        &self,
        relation: TableFactor,
        _: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let (Some(call), TableFactor::TableFunction { alias, .. }) = (data_source_call(&relation), &relation)
        else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        if !is_streaming(&call.args) {
            return plan_err!("{call} is not a source that a pipe can read; write {SYNTAX}");
        }
        let fields = columns().map(|(name, column)| field(name, column.data_type()));
        let scan = LogicalPlanBuilder::scan("data_source", provider_as_source(table(fields)), None)?;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(scan.build()?, alias.clone()))))
    }
}

fn is_streaming(arguments: &FunctionArguments) -> bool {
    let FunctionArguments::List(list) = arguments else { return false };
    let [FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. }] = list.args.as_slice() else {
        return false;
    };
    name.value.eq_ignore_ascii_case("type") && value.to_string().eq_ignore_ascii_case("'streaming'")
}

pub(super) fn table(fields: impl IntoIterator<Item = Field>) -> Arc<dyn TableProvider> {
    Arc::new(PipeInput(Arc::new(Schema::new(Fields::from_iter(fields)))))
}

pub(crate) fn is_pipe_input(scan: &TableScan) -> bool {
    source_as_provider(&scan.source).is_ok_and(|provider| provider.is::<PipeInput>())
}

/// Stands for a pipe's records in its logical plan. They arrive a chunk at a time, so nothing can scan them.
#[derive(Debug)]
struct PipeInput(SchemaRef);

#[async_trait]
impl TableProvider for PipeInput {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.0)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _state: &dyn Session,
        _projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        plan_err!("{SYNTAX} has rows only inside CREATE PIPE; query the pipe's target table instead")
    }
}

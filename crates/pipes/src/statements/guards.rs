//! Refuses the statements that the caller's `SQLOptions` do not allow, ours as well as DataFusion's.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{
    self, DdlStatement, DmlStatement, DropTable, LogicalPlan, LogicalTableSource, ResetVariable, WriteOp,
};
use datafusion::prelude::SQLOptions;
use datafusion_pipes_sql::statement::Statement;

use crate::{Error, Result};

#[derive(Clone, Copy)]
enum Effect {
    Ddl,
    Dml,
    Setting,
}

/// DataFusion's own statements are checked once they are planned.
pub(super) fn check(statement: &Statement, options: SQLOptions) -> Result<()> {
    let effects: &[Effect] = match statement {
        Statement::DataFusion(_)
        | Statement::Show(_)
        | Statement::DescribeDatabase(_)
        | Statement::DescribeSchema(_)
        | Statement::DescribeTable(_)
        | Statement::DescribeFunction(_)
        | Statement::DescribePipe(_)
        | Statement::DescribeView(_)
        | Statement::DescribePlainView(_)
        | Statement::DescribeStream(_)
        | Statement::DescribeEnd(..)
        | Statement::DescribePipeline(_)
        | Statement::ExplainPipeline(..)
        | Statement::ExplainPipe(..) => &[],
        Statement::Set { .. } | Statement::UseSchema(_) => &[Effect::Setting],
        Statement::ChangeRows(_) | Statement::Truncate(_) | Statement::TruncateErrors(_) => &[Effect::Dml],
        Statement::CreateTableAs(_) | Statement::Upkeep(_) => &[Effect::Ddl, Effect::Dml],
        _ => &[Effect::Ddl],
    };
    effects.iter().try_for_each(|effect| effect.check(options))
}

impl Effect {
    /// `SQLOptions` tells what it allows only by checking a plan.
    fn check(self, options: SQLOptions) -> Result<()> {
        let schema = Arc::new(DFSchema::empty());
        let (example, kind) = match self {
            Self::Ddl => {
                let drop = DropTable { name: "t".into(), if_exists: false, schema };
                (LogicalPlan::Ddl(DdlStatement::DropTable(drop)), "definitions")
            }
            Self::Dml => {
                let table = Arc::new(LogicalTableSource::new(Arc::clone(schema.inner())));
                let insert = WriteOp::Insert(InsertOp::Append);
                (LogicalPlan::Dml(DmlStatement::new("t".into(), table, insert, Arc::default())), "rows")
            }
            Self::Setting => {
                let reset = logical_expr::Statement::ResetVariable(ResetVariable { variable: String::new() });
                (LogicalPlan::Statement(reset), "settings")
            }
        };
        let refusal = |_| Error::invalid_input(format!("statements that change {kind} are not allowed here"));
        options.verify_plan(&example).map_err(refusal)
    }
}

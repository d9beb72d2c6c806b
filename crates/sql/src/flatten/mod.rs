//! `FLATTEN`: one row for each element or member of a JSON value.
//!
//! A streaming plan runs [`FlattenNode`] itself. For any other query an analyzer rule turns it into stock
//! nodes, so the host's `QueryPlanner` need not know it.

mod call;
mod lower;

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use datafusion::common::utils::take_function_args;
use datafusion::common::{DFSchema, DFSchemaRef, Result, TableReference, internal_datafusion_err};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, Projection, UserDefinedLogicalNodeCore, when};
use datafusion_pipes_json::FlattenOptions;

pub(crate) use call::FlattenCall;
pub use call::flatten;
pub(crate) use lower::add_analyzer_rule;

use crate::types::{SqlType, field};

/// The columns that `FLATTEN` adds, in order.
pub const COLUMNS: [(&str, SqlType); 6] = [
    ("seq", SqlType::Integer),
    ("key", SqlType::TEXT),
    ("path", SqlType::TEXT),
    ("index", SqlType::Integer),
    ("value", SqlType::Variant),
    ("this", SqlType::Variant),
];

/// Repeats each row of `input` for each element of `expr`, followed by the six [`COLUMNS`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FlattenNode {
    /// All that stands to the left in the `FROM` clause, or one empty row.
    pub input: LogicalPlan,
    /// A VARIANT, an ARRAY or an OBJECT, over the columns of `input`.
    pub expr: Expr,
    /// The other arguments.
    pub options: FlattenOptions,
    /// The added columns, under the names and the alias that the query gave them.
    columns: DFSchemaRef,
    schema: DFSchemaRef,
}

impl FlattenNode {
    /// The node that `plan` is, if it is one.
    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        match plan {
            LogicalPlan::Extension(extension) => extension.node.as_any().downcast_ref(),
            _ => None,
        }
    }

    fn try_new(
        input: LogicalPlan,
        expr: Expr,
        options: FlattenOptions,
        columns: DFSchemaRef,
    ) -> Result<Self> {
        // A row may repeat, so the keys of the input are keys no longer.
        let fields = input.schema().iter().chain(columns.iter());
        let fields = fields.map(|(table, field)| (table.cloned(), Arc::clone(field))).collect();
        let schema = DFSchema::new_with_metadata(fields, input.schema().metadata().clone())?;
        schema.check_names()?;
        Ok(Self { input, expr, options, columns, schema: Arc::new(schema) })
    }

    fn into_plan(self) -> LogicalPlan {
        LogicalPlan::Extension(Extension { node: Arc::new(self) })
    }

    /// The plan of `LEFT JOIN` to it. Unlike `OUTER`, that gives a row without elements NULL in all six columns.
    fn left_joined(mut self) -> Result<LogicalPlan> {
        if std::mem::replace(&mut self.options.outer, true) {
            return Ok(self.into_plan());
        }
        let mut items: Vec<_> = self.schema.columns().into_iter().map(Expr::Column).collect();
        let [seq, _, path, _, value, this] = self
            .columns
            .columns()
            .try_into()
            .map_err(|_| internal_datafusion_err!("FLATTEN lacks a column"))?;
        for item in &mut items {
            if let Some(column) = [&seq, &path, &this].into_iter().find(|it| item.try_as_col() == Some(it)) {
                let or_null = when(Expr::Column(value.clone()).is_not_null(), item.clone()).end()?;
                *item = or_null.alias_qualified(column.relation.clone(), &column.name);
            }
        }
        Projection::try_new(items, Arc::new(self.into_plan())).map(LogicalPlan::Projection)
    }
}

/// The six columns under `alias`. Those beyond `names` keep their own.
fn added_columns(alias: &TableReference, names: &[String]) -> Result<DFSchemaRef> {
    let fields = COLUMNS.iter().enumerate().map(|(position, (name, sql_type))| {
        let name = names.get(position).map_or(*name, String::as_str);
        (Some(alias.clone()), Arc::new(field(name, sql_type.arrow_type())))
    });
    Ok(Arc::new(DFSchema::new_with_metadata(fields.collect(), std::collections::HashMap::new())?))
}

fn describe(FlattenOptions { path, outer, recursive, mode }: &FlattenOptions) -> String {
    format!("path='{path}', outer={outer}, recursive={recursive}, mode={mode:?}")
}

impl PartialOrd for FlattenNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (&self.input, &self.expr, &self.options)
            .partial_cmp(&(&other.input, &other.expr, &other.options))
            .filter(|order| order.is_ne() || self == other)
    }
}

impl UserDefinedLogicalNodeCore for FlattenNode {
    fn name(&self) -> &'static str {
        "Flatten"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        vec![self.expr.clone()]
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Flatten: {}, {}", self.expr, describe(&self.options))
    }

    fn with_exprs_and_inputs(&self, exprs: Vec<Expr>, inputs: Vec<LogicalPlan>) -> Result<Self> {
        let ([expr], [input]) =
            (take_function_args("Flatten", exprs)?, take_function_args("Flatten", inputs)?);
        Self::try_new(input, expr, self.options.clone(), Arc::clone(&self.columns))
    }
}

/// Why a join to `FLATTEN` is refused.
pub(crate) const JOIN_REFUSAL: &str = "FLATTEN cannot follow a RIGHT or FULL join or take a join condition; write \
    `, LATERAL FLATTEN(...)`, or `LEFT JOIN LATERAL FLATTEN(...) ON TRUE` to keep rows that have no elements, and put \
    conditions in WHERE";

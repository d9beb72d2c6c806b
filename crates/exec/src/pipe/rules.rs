//! The analyzer rules of a pipe: one validates WHERE, and one turns each join into a lookup.

use std::cmp::Ordering;
use std::fmt::{self, Display, Formatter};

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{
    Constraint, DFSchema, DFSchemaRef, DataFusionError, Result, internal_err, plan_datafusion_err, plan_err,
};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    BinaryExpr, Expr, Extension, Filter, Join, JoinType, LogicalPlan, Operator, TableScan,
    UserDefinedLogicalNodeCore,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion_pipes_sql::kernel::converted_value;
use datafusion_pipes_sql::planner::Planner;

use super::plan::coerce;
use crate::table::SqlTable;

pub(super) fn apply(plan: LogicalPlan, planner: &Planner) -> Result<LogicalPlan> {
    let rules: [&dyn AnalyzerRule; 2] = [&ValidateWhere, &JoinsToLookups];
    // Not through an `Analyzer`, which would put each rule's name in front of its message.
    rules.iter().try_fold(plan, |plan, rule| rule.analyze(plan, planner.state().config_options()))
}

/// What a pipe's WHERE may not hold, since it decides on one row at a time.
#[derive(Clone, Copy)]
pub(super) enum NotInWhere {
    Subquery,
    Window,
    Aggregate,
    Flatten,
}

impl NotInWhere {
    pub(super) fn refusal(self, expr: &dyn Display) -> DataFusionError {
        let (kind, remedy) = match self {
            Self::Subquery => ("a subquery", "LEFT OUTER JOIN the table and test its key with IS NOT NULL"),
            Self::Window => ("a window function", "land the rows, and apply it when you query the target"),
            Self::Aggregate => ("an aggregate", "land the rows, and aggregate them in a materialized view"),
            Self::Flatten => ("FLATTEN", "put LATERAL FLATTEN(...) f in FROM, and test f.value"),
        };
        plan_datafusion_err!("WHERE cannot hold {kind}, as it does in {expr}; {remedy}")
    }
}

/// Sees the predicate after SQL functions are inlined, so it also finds what their bodies bring.
#[derive(Debug)]
struct ValidateWhere;

impl AnalyzerRule for ValidateWhere {
    fn name(&self) -> &'static str {
        "validate_pipe_where"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.apply(|node| {
            let LogicalPlan::Filter(filter) = node else { return Ok(TreeNodeRecursion::Continue) };
            filter.predicate.apply(|expr| match expr {
                expr if is_subquery(expr) => Err(NotInWhere::Subquery.refusal(expr)),
                Expr::WindowFunction(_) => Err(NotInWhere::Window.refusal(expr)),
                Expr::AggregateFunction(_) => Err(NotInWhere::Aggregate.refusal(expr)),
                Expr::Unnest(_) => Err(NotInWhere::Flatten.refusal(expr)),
                _ => Ok(TreeNodeRecursion::Continue),
            })
        })?;
        Ok(plan)
    }
}

pub(super) fn is_subquery(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_) | Expr::SetComparison(_))
}

#[derive(Debug)]
struct JoinsToLookups;

impl AnalyzerRule for JoinsToLookups {
    fn name(&self) -> &'static str {
        "joins_to_lookups"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_up(|node| match node {
            LogicalPlan::Join(join) => {
                let node = std::sync::Arc::new(LookupJoinNode::try_new(&join)?);
                let is_match = node.keys.first().map(|key| key.stored.clone().is_not_null());
                let lookup = LogicalPlan::Extension(Extension { node });
                Ok(Transformed::yes(match is_match.filter(|_| join.join_type == JoinType::Inner) {
                    Some(is_match) => LogicalPlan::Filter(Filter::try_new(is_match, lookup.into())?),
                    None => lookup,
                }))
            }
            other => Ok(Transformed::no(other)),
        })
        .data()
    }
}

/// A LEFT OUTER JOIN whose ON clause covers the dimension's primary key, and so matches at most one row.
///
/// A pipeline's inner join is one of these under a filter.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct LookupJoinNode {
    pub(super) input: LogicalPlan,
    /// The dimension under its alias. It is not an input, since it is read apart from the stream.
    pub(super) dimension: LogicalPlan,
    pub(super) scan: TableScan,
    /// In the order of the primary key.
    pub(super) keys: Vec<LookupKey>,
    schema: DFSchemaRef,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Hash)]
pub(super) struct LookupKey {
    pub(super) column: String,
    pub(super) streamed: Expr,
    /// The key column, converted to the type in which the two are compared.
    pub(super) stored: Expr,
}

impl LookupJoinNode {
    fn try_new(join: &Join) -> Result<Self> {
        let (alias, scan) = match join.right.as_ref() {
            LogicalPlan::SubqueryAlias(aliased) => (Some(&aliased.alias), aliased.input.as_ref()),
            scan => (None, scan),
        };
        let LogicalPlan::TableScan(scan) = scan else {
            return plan_err!("a view cannot be a dimension; join a table that declares PRIMARY KEY RELY");
        };
        let (table, alias) = (&scan.table_name, alias.unwrap_or(&scan.table_name));
        let primary_key = primary_key(scan)?;

        let mut keys: Vec<LookupKey> = Vec::new();
        let equalities = join.on.iter().map(|(left, right)| left.clone().eq(right.clone()));
        for equality in equalities.chain(join.filter.iter().flat_map(split_conjunction).cloned()) {
            let Some(key) = LookupKey::of(coerce(equality, &join.schema)?, join.right.schema()) else {
                return plan_err!(
                    "in the join to {table}, each equality must have one column of {alias} on one side and none on \
                     the other, and no function may be applied to that column; compute on the other side, and \
                     move other conditions to WHERE"
                );
            };
            if !primary_key.contains(&key.column) || keys.iter().any(|earlier| earlier.column == key.column) {
                return plan_err!(
                    "the join to {table} must match exactly its primary key ({}); move the condition on {alias}.{} to WHERE",
                    primary_key.join(", "),
                    key.column
                );
            }
            keys.push(key);
        }
        if let Some(missing) =
            primary_key.iter().find(|column| !keys.iter().any(|key| key.column == **column))
        {
            return plan_err!(
                "the join to {table} must match its whole primary key; add an equality on {alias}.{missing} to the ON clause"
            );
        }
        keys.sort_by_key(|key| primary_key.iter().position(|column| *column == key.column));
        Ok(Self {
            input: join.left.as_ref().clone(),
            dimension: join.right.as_ref().clone(),
            scan: scan.clone(),
            keys,
            schema: DFSchemaRef::clone(&join.schema),
        })
    }
}

fn primary_key(scan: &TableScan) -> Result<Vec<String>> {
    let provider = source_as_provider(&scan.source)?;
    let schema = provider.schema();
    let stored = provider.downcast_ref::<SqlTable>().map(SqlTable::declared_constraints);
    let key =
        stored.or(provider.constraints()).into_iter().flat_map(|all| all.iter()).find_map(|constraint| {
            match constraint {
                Constraint::PrimaryKey(columns) => {
                    columns.iter().map(|&at| Some(schema.fields().get(at)?.name().clone())).collect()
                }
                Constraint::Unique(_) => None,
            }
        });
    key.ok_or_else(|| {
        plan_datafusion_err!(
            "the dimension {} has no PRIMARY KEY RELY, so a record could match many of its rows; \
             create it with PRIMARY KEY RELY on the columns that the join uses",
            scan.table_name
        )
    })
}

impl LookupKey {
    fn of(equality: Expr, dimension: &DFSchema) -> Option<Self> {
        let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = equality.unalias() else {
            return None;
        };
        let reads_dimension =
            |side: &Expr| side.column_refs().iter().any(|column| dimension.has_column(column));
        let (streamed, stored) = match (reads_dimension(&left), reads_dimension(&right)) {
            (false, true) => (*left, *right),
            (true, false) => (*right, *left),
            _ => return None,
        };
        let column = converted_column(&stored)?.to_owned();
        Some(Self { column, streamed, stored })
    }
}

/// The name of the column that `expr` is, but for the conversions that a comparison may add.
///
/// These all keep NULL, which is how an inner join tells a miss.
fn converted_column(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Column(column) => Some(column.name.as_str()),
        Expr::Cast(cast) => converted_column(&cast.expr),
        _ => converted_column(converted_value(expr)?),
    }
}

impl PartialOrd for LookupJoinNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (&self.input, &self.dimension, &self.keys).partial_cmp(&(&other.input, &other.dimension, &other.keys))
    }
}

impl UserDefinedLogicalNodeCore for LookupJoinNode {
    fn name(&self) -> &'static str {
        "LookupJoin"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.keys.iter().map(|key| key.streamed.clone()).collect()
    }

    fn fmt_for_explain(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "LookupJoin: table={}", self.scan.table_name)
    }

    fn with_exprs_and_inputs(&self, exprs: Vec<Expr>, inputs: Vec<LogicalPlan>) -> Result<Self> {
        let Ok([input]) = <[LogicalPlan; 1]>::try_from(inputs) else {
            return internal_err!("a lookup join takes one input");
        };
        let keys = self.keys.iter().zip(exprs).map(|(key, streamed)| LookupKey { streamed, ..key.clone() });
        Ok(Self { input, keys: keys.collect(), ..self.clone() })
    }
}

//! The rules that a streaming plan passes: its WHERE is validated, the host's own rules apply, and each join becomes a lookup.
//!
//! DataFusion's stock optimizer rules are left out. To them an error fails the whole query, so they evaluate anything
//! anywhere, and here an error costs one record.

use std::cmp::Ordering;
use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use super::declared_keys;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{
    Constraint, Constraints, DFSchema, DFSchemaRef, DataFusionError, Result, internal_err,
    plan_datafusion_err, plan_err,
};
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    BinaryExpr, Expr, Extension, Filter, Join, JoinType, LogicalPlan, Operator, TableScan,
    UserDefinedLogicalNodeCore,
};
use datafusion::optimizer::Optimizer;
use datafusion_pipes_sql::kernel::converted_value;

use super::plan::coerce;

/// As an extension of the session's configuration: finds the key that a table declares but keeps from the optimizer.
#[derive(Debug)]
pub struct HiddenKeys(pub fn(&dyn TableProvider) -> Option<&Constraints>);

/// Applies the session's analyzer, which DataFusion has done already for a query of the host's.
pub(super) fn analyze(plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    check_expressions(&plan)?;
    state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {}).map_err(|error| match error {
        DataFusionError::Context(rule, cause) if rule == "type_coercion" => *cause,
        error => error,
    })
}

/// Applies the optimizer rules that the host has added, and then turns each join into a lookup.
pub(super) fn optimize(plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    let (stock, mut added) = (Optimizer::new().rules, state.optimizers().to_vec());
    added.retain(|rule| rule.name() != PLAN_STREAMS && stock.iter().all(|stock| stock.name() != rule.name()));
    let plan = if added.is_empty() {
        plan
    } else {
        Optimizer::with_rules(added).optimize(plan, state, |_, _| {})?
    };
    check_expressions(&plan)?;
    plan.transform_up(|node| {
        let LogicalPlan::Join(join) = &node else { return Ok(Transformed::no(node)) };
        let node = Arc::new(LookupJoinNode::try_new(join, state)?);
        let is_match = node.keys.first().map(|key| key.stored.clone().is_not_null());
        let lookup = LogicalPlan::Extension(Extension { node });
        Ok(Transformed::yes(match is_match.filter(|_| join.join_type == JoinType::Inner) {
            Some(is_match) => LogicalPlan::Filter(Filter::try_new(is_match, lookup.into())?),
            None => lookup,
        }))
    })
    .data()
}

/// The name of the optimizer rule that hands the host's queries to the operators.
pub(crate) const PLAN_STREAMS: &str = "plan_streaming_queries";

/// The names of the scalar functions that `plan` calls.
pub(super) fn functions_in(plan: &LogicalPlan) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for_each_expr(plan, |_, expr| {
        if let Expr::ScalarFunction(call) = expr
            && !names.iter().any(|name| name == call.name())
        {
            names.push(call.name().to_owned());
        }
        Ok(())
    })?;
    Ok(names)
}

fn for_each_expr(plan: &LogicalPlan, mut visit: impl FnMut(&LogicalPlan, &Expr) -> Result<()>) -> Result<()> {
    let mut visit_all =
        |node: &_, expr: &Expr| expr.apply(|it| visit(node, it).map(|()| TreeNodeRecursion::Continue));
    plan.apply(|node| node.apply_expressions(|expr| visit_all(node, expr))).map(drop)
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

/// Sees the expressions after SQL functions are inlined, so it also finds what their bodies bring.
fn check_expressions(plan: &LogicalPlan) -> Result<()> {
    for_each_expr(plan, |node, expr| {
        let kind = match expr {
            Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_) | Expr::SetComparison(_) => {
                NotInWhere::Subquery
            }
            Expr::WindowFunction(_) => NotInWhere::Window,
            Expr::AggregateFunction(_) => NotInWhere::Aggregate,
            Expr::Unnest(_) => NotInWhere::Flatten,
            _ => return Ok(()),
        };
        match (node, kind) {
            (LogicalPlan::Filter(_), _) => Err(kind.refusal(expr)),
            (_, NotInWhere::Subquery) => {
                plan_err!("a subquery is not allowed in a pipe; LEFT OUTER JOIN the table on its primary key")
            }
            _ => Ok(()),
        }
    })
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
    fn try_new(join: &Join, state: &SessionState) -> Result<Self> {
        let (mut alias, mut scan) = (None, join.right.as_ref());
        while let LogicalPlan::SubqueryAlias(aliased) = scan {
            (alias, scan) = (alias.or(Some(&aliased.alias)), &aliased.input);
        }
        let LogicalPlan::TableScan(scan) = scan else {
            return plan_err!("a view cannot be a dimension; join a table that declares PRIMARY KEY RELY");
        };
        let (table, alias) = (&scan.table_name, alias.unwrap_or(&scan.table_name));
        let primary_key = primary_key(scan, state)?;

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

fn primary_key(scan: &TableScan, state: &SessionState) -> Result<Vec<String>> {
    let provider = source_as_provider(&scan.source)?;
    let schema = provider.schema();
    let stored = state.config().get_extension::<HiddenKeys>().and_then(|keys| keys.0(provider.as_ref()));
    let key = stored.or(declared_keys(provider.as_ref())).into_iter().flat_map(|all| all.iter()).find_map(
        |constraint| match constraint {
            Constraint::PrimaryKey(columns) => {
                columns.iter().map(|&at| Some(schema.fields().get(at)?.name().clone())).collect()
            }
            Constraint::Unique(_) => None,
        },
    );
    key.ok_or_else(|| {
        plan_datafusion_err!(
            "the dimension {} has no PRIMARY KEY RELY, so a record could match many of its rows; \
             create it with PRIMARY KEY RELY on the columns that the join uses or, if it is the host's, wrap it in a \
             DimensionTable",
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

//! Rewrites a query so that it gives only some of its rows, each followed by its id.
//!
//! On either side of the changes, a table's rows are *kept* or *changed*, and a row of the query is changed if any
//! row that it came from is. So for a join
//!
//! ```text
//! changed(L join R) = changed(L) join all(R)  +  kept(L) join changed(R)
//! ```
//!
//! which pairs only rows that existed together, and no pair twice.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, FixedSizeBinaryBuilder};
use datafusion::common::{Result, ScalarValue, internal_datafusion_err, internal_err};
use datafusion::logical_expr::{Expr, Filter, Join, LogicalPlan, LogicalPlanBuilder, SubqueryAlias, lit};
use datafusion_pipes_sql::kernel::Kernel;
use datafusion_pipes_table::ROW_ID_TYPE;
use twox_hash::XxHash3_128;
use uuid::Uuid;

use super::TableChanges;
use super::shape::stored_table;
use super::table_rows::TableRows;
use crate::table::stream_scan::{column_at, project, row_id, union};

const ROW_ID: &str = "#row";
const ROW_ID_BYTES: i32 = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Before,
    After,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Kept,
    Changed,
    All,
}

pub(super) struct Tracker<'a> {
    pub(super) tables: &'a HashMap<Uuid, TableChanges>,
    pub(super) side: Side,
    pub(super) is_volatile: bool,
}

impl Tracker<'_> {
    pub(super) fn all(&self, query: &LogicalPlan) -> Result<Vec<LogicalPlan>> {
        self.rows(query, Part::All)
    }

    pub(super) fn changed(&self, query: &LogicalPlan) -> Result<Vec<LogicalPlan>> {
        self.rows(query, Part::Changed)
    }

    /// Plans that together give `part` of the rows of `node`, under its own column names.
    fn rows(&self, node: &LogicalPlan, part: Part) -> Result<Vec<LogicalPlan>> {
        let over = |input: &LogicalPlan, step: &dyn Fn(LogicalPlan) -> Result<LogicalPlan>| {
            self.rows(input, part)?.into_iter().map(step).collect()
        };
        match node {
            LogicalPlan::TableScan(scan) => {
                let changes = self.tables.get(&stored_table(scan)?.table().uuid());
                let changes = changes.ok_or_else(|| internal_datafusion_err!("no changes for a table"))?;
                let rows = TableRows::new(changes, self.is_volatile).plan(self.side, part)?;
                rows.into_iter().map(|rows| named_like(node, &rows, row_id(&rows))).collect()
            }
            LogicalPlan::EmptyRelation(_) | LogicalPlan::Values(_) if part == Part::Changed => Ok(Vec::new()),
            LogicalPlan::EmptyRelation(_) => Ok(vec![named_like(node, node, constant_id(0))?]),
            LogicalPlan::Values(values) => {
                let numbered = (values.values.iter().enumerate())
                    .map(|(index, row)| [row.as_slice(), &[constant_id(index)]].concat());
                let rows = LogicalPlanBuilder::values(numbered.collect())?.build()?;
                Ok(vec![named_like(node, &rows, row_id(&rows))?])
            }
            LogicalPlan::Projection(projection) => over(&projection.input, &|rows| {
                let columns = [projection.expr.as_slice(), &[row_id(&rows)]].concat();
                project(rows, columns)
            }),
            LogicalPlan::Filter(filter) => over(&filter.input, &|rows| {
                Filter::try_new(filter.predicate.clone(), Arc::new(rows)).map(LogicalPlan::Filter)
            }),
            LogicalPlan::SubqueryAlias(alias) => over(&alias.input, &|rows| {
                SubqueryAlias::try_new(Arc::new(rows), alias.alias.clone()).map(LogicalPlan::SubqueryAlias)
            }),
            LogicalPlan::Union(_) => {
                let mut branches = Vec::new();
                for (index, input) in node.inputs().into_iter().enumerate() {
                    let salted = |rows| named_like(node, &rows, combine(constant_id(index), row_id(&rows)));
                    branches.extend(over(input, &salted)?);
                }
                Ok(branches)
            }
            LogicalPlan::Join(join) if part == Part::Changed => {
                let left_changed = self.join(join, Part::Changed, Part::All)?;
                Ok(left_changed.into_iter().chain(self.join(join, Part::Kept, Part::Changed)?).collect())
            }
            LogicalPlan::Join(join) => Ok(self.join(join, part, part)?.into_iter().collect()),
            other => internal_err!("a stream cannot track {}", other.display()),
        }
    }

    fn join(&self, join: &Join, left: Part, right: Part) -> Result<Option<LogicalPlan>> {
        let Some(left) = self.join_input(&join.left, left, "#left")? else { return Ok(None) };
        let Some(right) = self.join_input(&join.right, right, "#right")? else { return Ok(None) };
        let id = combine(row_id(&left), row_id(&right)).alias(ROW_ID);
        let joined = Join::try_new(
            Arc::new(left),
            Arc::new(right),
            join.on.clone(),
            join.filter.clone(),
            join.join_type,
            join.join_constraint,
            join.null_equality,
            join.null_aware,
        )?;
        let columns = join.schema.columns().into_iter().map(Expr::Column);
        project(LogicalPlan::Join(joined), columns.chain([id])).map(Some)
    }

    /// `part` of the rows of `node` as one plan, whose row id is called `id`.
    fn join_input(&self, node: &LogicalPlan, part: Part, id: &str) -> Result<Option<LogicalPlan>> {
        let mut plans = self.rows(node, part)?;
        if plans.len() > 1 {
            // A union forgets which table a column is from, and two tables may have a name in common.
            let numbered = |rows: LogicalPlan| {
                let columns = rows.schema().columns().into_iter().enumerate();
                project(rows, columns.map(|(index, column)| Expr::Column(column).alias(format!("#{index}"))))
            };
            plans = plans.into_iter().map(numbered).collect::<Result<_>>()?;
        }
        let Some(rows) = union(plans)? else { return Ok(None) };
        let columns = columns_like(node, &rows).chain([row_id(&rows).alias(id)]).collect::<Vec<_>>();
        project(rows, columns).map(Some)
    }
}

/// The first columns of `rows` under the names that `node` has for them, and then `id`.
fn named_like(node: &LogicalPlan, rows: &LogicalPlan, id: Expr) -> Result<LogicalPlan> {
    project(rows.clone(), columns_like(node, rows).chain([id.alias(ROW_ID)]))
}

fn columns_like(node: &LogicalPlan, rows: &LogicalPlan) -> impl Iterator<Item = Expr> {
    node.schema().columns().into_iter().enumerate().map(|(index, name)| match column_at(rows, index) {
        Expr::Column(same) if same == name => Expr::Column(same),
        other => other.alias_qualified(name.relation, name.name),
    })
}

fn constant_id(number: usize) -> Expr {
    lit(ScalarValue::FixedSizeBinary(ROW_ID_BYTES, Some((number as u128).to_be_bytes().to_vec())))
}

/// The id of a row that is made of two. Users store these, so the formula must never change.
fn combine(left: Expr, right: Expr) -> Expr {
    Kernel::new("row_id", ROW_ID_TYPE, [left, right]).batch(|batch| {
        let (left, right) = (batch.broadcast(0)?, batch.broadcast(1)?);
        let (left, right) = (left.as_fixed_size_binary(), right.as_fixed_size_binary());
        let mut ids = FixedSizeBinaryBuilder::with_capacity(batch.rows, ROW_ID_BYTES);
        let mut pair = Vec::new();
        for row in 0..batch.rows {
            pair.clear();
            pair.extend_from_slice(left.value(row));
            pair.extend_from_slice(right.value(row));
            ids.append_value(XxHash3_128::oneshot(&pair).to_be_bytes())?;
        }
        Ok(Arc::new(ids.finish()))
    })
}

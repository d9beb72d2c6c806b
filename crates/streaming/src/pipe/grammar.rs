//! Refuses a query that is not in the shape of a pipe, while it is still in the user's own words.
//!
//! ```text
//! query := SELECT exprs FROM input (LEFT OUTER JOIN dimension ON equalities)* flatten* [WHERE predicate]
//! input := source [alias] | ( SELECT exprs FROM source alias flatten+ ) alias
//! ```
//!
//! Unless the session is strict, a FLATTEN may also stand among the joins.

use datafusion::common::{DataFusionError, Result, SchemaError, plan_datafusion_err, plan_err};
use datafusion::logical_expr::registry::FunctionRegistry;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, GroupByExpr, Ident, Join, JoinConstraint, JoinOperator, ObjectName, Query, Select,
    SelectItem, SetExpr, TableAlias, TableFactor,
};
use datafusion_pipes_sql::dialect::normalize;
use datafusion_pipes_sql::dialect::walk::{Tree, for_each_expr};
use datafusion_pipes_sql::planner::Planner;
use datafusion_pipes_sql::statement::{CopyInto, CopySource, MatchCase};

use super::input::{SYNTAX, data_source_call};
use super::rules::NotInWhere;
use super::stateless::PIPE;
use super::{Limits, PipeSpec};

/// How records become the target's columns.
pub(super) enum Mapping<'a> {
    /// The query's columns go to the named ones, by position.
    Query { query: &'a Query, columns: Vec<String> },
    /// Each key goes to the column of its name.
    ByName(MatchCase),
}

pub(super) fn check<'a>(spec: &PipeSpec, copy: &'a CopyInto, planner: &Planner) -> Result<Mapping<'a>> {
    let CopyInto { target, columns, source, match_by_column_name, .. } = copy;
    match (source, match_by_column_name, columns) {
        (CopySource::Query(query), None, Some(columns)) => {
            check_query(query, &spec.limits, planner)?;
            let known = |name: String| {
                let column = spec.target.columns.iter().find(|column| column.stored_name() == name);
                column.map_or(name, |column| column.name.clone())
            };
            Ok(Mapping::Query { query, columns: columns.iter().map(normalize).map(known).collect() })
        }
        (CopySource::Stream, Some(case), None) => Ok(Mapping::ByName(*case)),
        (CopySource::Query(_), None, None) => plan_err!(
            "COPY INTO {target} needs a column list, so that changing the table cannot shift values into other \
             columns; write COPY INTO {target} ({})",
            spec.target.column_names()
        ),
        (CopySource::Query(_), Some(_), _) => plan_err!(
            "MATCH_BY_COLUMN_NAME cannot be combined with a SELECT or its joins; \
             remove it and list the columns of {target}, or copy FROM {SYNTAX} directly"
        ),
        (CopySource::Stream, Some(_), Some(_)) => {
            plan_err!("MATCH_BY_COLUMN_NAME fills every column of {target}; remove the column list")
        }
        (CopySource::Stream, None, _) => plan_err!(
            "nothing says how records become the columns of {target}; \
             add MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE, or copy FROM ( SELECT ... )"
        ),
    }
}

/// Says how to read a field, if one was named as though it were a column of the stream.
pub(super) fn suggest_field(error: DataFusionError) -> DataFusionError {
    if let DataFusionError::SchemaError(cause, _) = error.find_root()
        && let SchemaError::FieldNotFound { field, valid_fields } = cause.as_ref()
        && let Some(record) = valid_fields.iter().find(|valid| valid.name == "$1")
        && (field.relation.is_none() || field.relation == record.relation)
    {
        // The name has lost its case, so a path made from it could match nothing.
        return plan_datafusion_err!(
            "there is no column {field}; a record is the one column $1, so read a field as $1:fieldName, \
             in the case that the JSON has it, and put text in single quotes"
        );
    }
    error
}

fn check_query(query: &Query, limits: &Limits, planner: &Planner) -> Result<()> {
    let select = plain_select(query)?;
    let from = FromClause::of(select, planner)?;
    match from.input {
        TableFactor::Derived { subquery, alias, .. } => {
            let Some(alias) = alias else {
                return plan_err!(
                    "the derived table needs an alias; write one after its closing parenthesis: ( SELECT ... ) s"
                );
            };
            check_derived_table(subquery, &alias.name, select, &from, planner)?;
        }
        _ => from.check_source()?,
    }
    check_joins(from.joins, limits, planner)?;
    select.selection.iter().try_for_each(|predicate| check_predicate(predicate, planner))
}

/// The SELECT of a query that treats each record by itself.
fn plain_select(query: &Query) -> Result<&Select> {
    let SetExpr::Select(select) = query.body.as_ref() else {
        return plan_err!(
            "a pipe is one SELECT from {SYNTAX}, without UNION, VALUES or extra parentheses; write one pipe for each"
        );
    };
    let groups = !matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty());
    let limits = query.limit_clause.is_some() || query.fetch.is_some() || select.top.is_some();
    let present =
        |clauses: &[(&'static str, bool)]| Some(clauses.iter().find(|(_, is_present)| *is_present)?.0);
    if let Some(clause) = present(&[("GROUP BY", groups), ("HAVING", select.having.is_some())]) {
        return Err(PIPE.no_aggregate(clause));
    }
    if let Some(clause) = present(&[
        ("DISTINCT", select.distinct.is_some()),
        ("QUALIFY", select.qualify.is_some()),
        ("ORDER BY", query.order_by.is_some()),
        ("LIMIT", limits),
    ]) {
        return Err(PIPE.not_before_landing(clause));
    }
    if query.with.is_some() {
        return plan_err!(
            "WITH is not allowed in a pipe; name expressions with SELECT aliases or SQL functions instead"
        );
    }
    let is_wildcard =
        |item: &&SelectItem| matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..));
    if let Some(wildcard) = select.projection.iter().find(is_wildcard) {
        return plan_err!("SELECT {wildcard} is not allowed in a pipe; list one expression for each column");
    }
    Ok(select)
}

/// A FROM clause: one input, its joins, and then FLATTENs.
struct FromClause<'a> {
    input: &'a TableFactor,
    joins: &'a [Join],
    flattens: Vec<&'a TableFactor>,
}

impl<'a> FromClause<'a> {
    fn of(select: &'a Select, planner: &Planner) -> Result<Self> {
        let Some((first, rest)) = select.from.split_first() else {
            return plan_err!("the query reads no records; add FROM {SYNTAX}");
        };
        for item in rest {
            if !is_flatten(&item.relation) {
                return plan_err!(
                    "a comma before {} makes a cross join, and a pipe allows only LEFT OUTER JOIN; \
                     write LEFT OUTER JOIN {0} ON its primary key",
                    item.relation
                );
            }
            check_has_alias(&item.relation)?;
            if let Some(join) = item.joins.first() {
                return plan_err!(
                    "the join to {} follows a FLATTEN; to flatten first, do so in a derived table: \
                     FROM ( SELECT ... FROM {SYNTAX} e, LATERAL FLATTEN(...) f ) s LEFT OUTER JOIN ...",
                    join.relation
                );
            }
        }
        if rest.len() > 1 && planner.settings().strict {
            return plan_err!(
                "Snowflake allows one FLATTEN before the joins and one after; remove one, or SET pipes.strict = false"
            );
        }
        Ok(Self {
            input: &first.relation,
            joins: &first.joins,
            flattens: rest.iter().map(|item| &item.relation).collect(),
        })
    }

    fn check_source(&self) -> Result<()> {
        if data_source_call(self.input).is_none() {
            return plan_err!("a pipe reads its stream first, not {}; write FROM {SYNTAX}", self.input);
        }
        if alias_of(self.input).is_none() && !(self.joins.is_empty() && self.flattens.is_empty()) {
            return plan_err!(
                "the stream needs an alias when there is a join or a FLATTEN; write {SYNTAX} s, and read it as s.$1"
            );
        }
        Ok(())
    }

    fn names(&self) -> Vec<String> {
        let factors =
            self.joins.iter().map(|join| &join.relation).chain([self.input]).chain(self.flattens.clone());
        factors.filter_map(name_of).collect()
    }
}

fn check_derived_table(
    query: &Query,
    alias: &Ident,
    outer: &Select,
    outer_from: &FromClause,
    planner: &Planner,
) -> Result<()> {
    let select = plain_select(query)?;
    let from = FromClause::of(select, planner)?;
    from.check_source()?;
    if let Some(join) = from.joins.first() {
        return plan_err!(
            "the derived table {alias} may only flatten; move the join to {} after it",
            join.relation
        );
    }
    if from.flattens.is_empty() {
        return plan_err!(
            "the derived table {alias} has no FLATTEN, and is only for flattening before a join; \
             select from {SYNTAX} directly"
        );
    }
    if select.selection.is_some() {
        return plan_err!(
            "the derived table {alias} cannot have a WHERE; move the condition to the outer query"
        );
    }

    let visible = outer_from.names();
    let hidden: Vec<String> = from.names().into_iter().filter(|name| !visible.contains(name)).collect();
    let mut outside = outer.clone();
    for item in &mut outside.from {
        if matches!(item.relation, TableFactor::Derived { .. }) {
            item.relation = from.input.clone();
        }
    }
    for_each_expr(Tree::Select(&mut outside), &mut |expr| match &*expr {
        Expr::CompoundIdentifier(parts)
            if parts.first().is_some_and(|inner| hidden.contains(&normalize(inner))) =>
        {
            plan_err!(
                "{expr} is used outside the derived table {alias}, where the alias {} is not visible; \
             select it inside with a name, and use {alias}.<name>",
                parts[0]
            )
        }
        _ => Ok(()),
    })
}

fn check_joins(joins: &[Join], limits: &Limits, planner: &Planner) -> Result<()> {
    let mut tables: Vec<String> = Vec::new();
    for Join { relation, join_operator, .. } in joins {
        if is_flatten(relation) && !planner.settings().strict {
            check_has_alias(relation)?;
            continue;
        }
        let TableFactor::Table { name, args: None, .. } = relation else {
            return plan_err!(
                "{relation} cannot be joined: a dimension is a table with a primary key, \
                 and a FLATTEN follows a comma, as in `, LATERAL FLATTEN(...) f`"
            );
        };
        let (JoinOperator::Left(constraint) | JoinOperator::LeftOuter(constraint)) = join_operator else {
            return plan_err!(
                "the join to {name} must be a LEFT OUTER JOIN; to keep only the rows that match, \
                 add WHERE <its key> IS NOT NULL"
            );
        };
        let JoinConstraint::On(condition) = constraint else {
            return plan_err!(
                "the join to {name} needs an ON clause with an equality for each column of its primary key"
            );
        };
        check_equalities(condition, name, &name_of(relation).unwrap_or_default())?;

        if tables.len() == limits.max_dimensions {
            return plan_err!(
                "{name} is one dimension too many: a pipe may join {}; merge two dimensions, or raise pipes.max_dimensions",
                limits.max_dimensions
            );
        }
        let table = last_part(name).unwrap_or_default();
        if planner.settings().strict && tables.contains(&table) {
            return plan_err!(
                "Snowflake does not allow joining {name} twice; copy the table, or SET pipes.strict = false"
            );
        }
        tables.push(table);
    }
    Ok(())
}

fn check_equalities(condition: &Expr, table: &ObjectName, alias: &str) -> Result<()> {
    let is_column = |side: &Expr| match unnested(side) {
        Expr::Identifier(_) => true,
        Expr::CompoundIdentifier(parts) => {
            parts.iter().rev().nth(1).is_some_and(|part| normalize(part) == alias)
        }
        _ => false,
    };
    match unnested(condition) {
        Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
            check_equalities(left, table, alias)?;
            check_equalities(right, table, alias)
        }
        Expr::BinaryOp { left, op: BinaryOperator::Eq, right } if is_column(left) || is_column(right) => {
            Ok(())
        }
        other => plan_err!(
            "the join to {table} has the condition {other}, but ON may only hold equalities of the form \
             <value> = {alias}.<primary key column>, joined by AND; move other conditions to WHERE"
        ),
    }
}

/// DataFusion's planner would refuse these before our rule sees them, and in its own terms.
fn check_predicate(predicate: &Expr, planner: &Planner) -> Result<()> {
    for_each_expr(Tree::Expr(&mut predicate.clone()), &mut |expr| {
        let kind = match expr {
            Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. } => NotInWhere::Subquery,
            Expr::Function(call) if call.over.is_some() => NotInWhere::Window,
            Expr::Function(call) => match last_part(&call.name).unwrap_or_default() {
                name if name == "flatten" => NotInWhere::Flatten,
                name if planner.state().udaf(&name).is_ok() => NotInWhere::Aggregate,
                _ => return Ok(()),
            },
            _ => return Ok(()),
        };
        Err(kind.refusal(expr))
    })
}

fn check_has_alias(flatten: &TableFactor) -> Result<()> {
    if alias_of(flatten).is_none() {
        return plan_err!("{flatten} needs an alias; write one after it, as in LATERAL FLATTEN(...) f");
    }
    Ok(())
}

fn is_flatten(factor: &TableFactor) -> bool {
    let name = match factor {
        TableFactor::Function { name, .. } | TableFactor::Table { name, args: Some(_), .. } => name,
        TableFactor::TableFunction { expr: Expr::Function(call), .. } => &call.name,
        _ => return false,
    };
    last_part(name).is_some_and(|name| name == "flatten")
}

fn alias_of(factor: &TableFactor) -> Option<&TableAlias> {
    match factor {
        TableFactor::Table { alias, .. }
        | TableFactor::Derived { alias, .. }
        | TableFactor::TableFunction { alias, .. }
        | TableFactor::Function { alias, .. } => alias.as_ref(),
        _ => None,
    }
}

/// The name that qualifies a relation's columns.
fn name_of(factor: &TableFactor) -> Option<String> {
    match (alias_of(factor), factor) {
        (Some(alias), _) => Some(normalize(&alias.name)),
        (None, TableFactor::Table { name, .. }) => last_part(name),
        (None, _) => None,
    }
}

fn unnested(mut expr: &Expr) -> &Expr {
    while let Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

fn last_part(name: &ObjectName) -> Option<String> {
    name.0.last()?.as_ident().map(normalize)
}

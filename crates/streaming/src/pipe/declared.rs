//! The query of a streaming pipeline, which reads a named source where a pipe reads `DATA_SOURCE`.
//!
//! It may have any shape whose plan treats each record by itself, so unlike a pipe it is checked once it is planned.

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::{Result, TableReference, internal_err, plan_err};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{Expr, Query, SelectItem, SetExpr};
use datafusion_pipes_sql::dialect::normalize;
use datafusion_pipes_sql::dialect::walk::{Tree, for_each_expr};
use datafusion_pipes_sql::planner::Planner;
use datafusion_pipes_sql::statement::{
    Column, CopyInto, CopySource, MatchCase, SourceColumn as DeclaredColumn,
};
use datafusion_pipes_sql::types::{SqlType, field};
use itertools::Itertools;

use super::matching::Matcher;
use super::operators::SourceColumn;
use super::stateless::PIPELINE;
use super::{Target, input, rules};

/// The source of a pipeline.
#[derive(Debug, Clone, PartialEq)]
pub struct DeclaredSource {
    /// Each way in which the query names it.
    pub references: Vec<TableReference>,
    /// Its columns.
    pub columns: Vec<DeclaredColumn>,
    /// The key and the type of each array of [`ChunkInput::metadata`](super::ChunkInput::metadata).
    pub metadata: &'static [(&'static str, SqlType)],
}

impl DeclaredSource {
    /// Whether any column comes from a key of the record.
    pub(super) fn declares_keys(&self) -> bool {
        self.columns.iter().any(|column| column.metadata.is_none())
    }

    /// Matches keys to those columns, if there are any.
    pub(super) fn matcher(&self) -> Option<Matcher> {
        let column = |declared: &DeclaredColumn| Column {
            nullable: declared.nullable,
            spelling: declared.spelling.clone(),
            ..Column::new(&declared.name, declared.sql_type.clone())
        };
        let columns: Vec<_> = self.columns.iter().filter(|it| it.metadata.is_none()).map(column).collect();
        let required = columns.iter().positions(|column| !column.nullable).collect();
        let mut matcher = Matcher::new(Target::new("the source", columns), MatchCase::Insensitive);
        matcher.required = required;
        self.declares_keys().then_some(matcher)
    }
}

/// A column that the query can read from the source.
#[derive(Debug)]
pub(super) enum Offered {
    Declared(DeclaredColumn),
    /// One that a pipe has: `$1`, or a `METADATA$` column.
    Standard(&'static str, SourceColumn),
}

/// A pipeline's query, planned and found fit to run on each record by itself.
#[derive(Debug)]
pub struct PipelineQuery {
    pub(super) source: DeclaredSource,
    pub(super) offered: Vec<Offered>,
    pub(super) plan: LogicalPlan,
    /// The sink's column for each of the plan's.
    pub(super) names: Vec<String>,
    /// Those that it calls, by name.
    pub(super) functions: Vec<String>,
}

impl PipelineQuery {
    /// Plans the query of `copy`, or says which rule it breaks.
    pub async fn plan(copy: &CopyInto, source: &DeclaredSource, planner: &Planner) -> Result<Self> {
        let CopySource::Query(query) = &copy.source else { return internal_err!("a pipeline has no query") };
        let offered = offered(source, query)?;
        let fields = offered.iter().map(|column| match column {
            Offered::Declared(column) => field(&column.name, column.sql_type.arrow_type()),
            Offered::Standard(name, column) => field(*name, column.data_type()),
        });
        let planner = planner.with_table(source.references.clone(), input::table(fields));
        let plan = planner.plan_query(query.as_ref().clone()).await?;
        PIPELINE.check_all(&plan, input::is_pipe_input)?;
        let names = output_names(copy, query, &plan)?;
        let (functions, plan) = (rules::functions_in(&plan)?, rules::analyze(plan, planner.state())?);
        Ok(Self {
            source: source.clone(),
            offered,
            plan: rules::optimize(plan, planner.state())?,
            names,
            functions,
        })
    }

    /// The columns of a table that is made for the query's rows.
    pub fn columns(&self) -> Result<Vec<Column>> {
        let column = |(name, field): (&String, &FieldRef)| {
            let Some(sql_type) = SqlType::of(field.data_type()) else {
                return plan_err!("{name} has no type that a table can hold; cast it, as in NULL::STRING");
            };
            Ok(Column::new(name, sql_type))
        };
        self.names.iter().zip(self.plan.schema().fields()).map(column).collect()
    }

    /// Refuses a column that the target lacks, or has with another kind of value.
    pub fn check_fits(&self, target: &Target) -> Result<()> {
        for (name, field) in self.names.iter().zip(self.plan.schema().fields()) {
            let Some(column) = target.column(name) else {
                return plan_err!(
                    "the query gives a column {name}, which {} does not have; columns are matched by name, \
                     and its columns are {}",
                    target.name,
                    target.column_names()
                );
            };
            if let Some(given) = SqlType::of(field.data_type()).filter(|given| !fits(given, &column.sql_type))
            {
                return plan_err!(
                    "the query gives {name} as {given}, but it is {} in {}; cast the value, or use another sink",
                    column.sql_type,
                    target.name
                );
            }
        }
        let is_missing = |column: &&Column| {
            !column.nullable && column.default.is_none() && !self.names.contains(&column.name)
        };
        match target.columns.iter().find(is_missing) {
            Some(column) => plan_err!(
                "the column {} of {} is NOT NULL and has no default; select a value with that name",
                column.name,
                target.name
            ),
            None => Ok(()),
        }
    }
}

/// Stricter than INSERT, which would also try text as a number: here that mistake would reject every record.
fn fits(given: &SqlType, wanted: &SqlType) -> bool {
    let is_text = |sql_type: &SqlType| matches!(sql_type, SqlType::Varchar(_));
    let is_open = |sql_type: &SqlType| sql_type.is_json() || matches!(sql_type, SqlType::List(_));
    let kinds: [&dyn Fn(&SqlType) -> bool; 3] = [&SqlType::is_numeric, &SqlType::is_temporal, &is_text];
    given == wanted || is_open(given) || is_open(wanted) || kinds.iter().any(|is| is(given) && is(wanted))
}

/// The `METADATA$` columns are there only if the query names them, so that `*` leaves them out.
fn offered(source: &DeclaredSource, query: &Query) -> Result<Vec<Offered>> {
    let mut named = Vec::new();
    for_each_expr(Tree::Query(&mut query.clone()), &mut |expr| {
        match expr {
            Expr::Identifier(name) => named.push(normalize(name)),
            Expr::CompoundIdentifier(parts) => named.extend(parts.last().map(normalize)),
            _ => {}
        }
        Ok(())
    })?;
    let [record, metadata @ ..] = input::columns();
    let record = (!source.declares_keys()).then_some(record);
    let metadata = metadata.into_iter().filter(|(name, _)| {
        named.iter().any(|named| named == name) && source.columns.iter().all(|column| column.name != *name)
    });
    let standard = |(name, column)| Offered::Standard(name, column);
    let declared = source.columns.iter().cloned().map(Offered::Declared);
    Ok(record.into_iter().map(standard).chain(declared).chain(metadata.map(standard)).collect())
}

fn output_names(copy: &CopyInto, query: &Query, plan: &LogicalPlan) -> Result<Vec<String>> {
    let selected = plan.schema().fields();
    let names: Vec<String> = if let Some(listed) = &copy.columns {
        listed.iter().map(normalize).collect()
    } else {
        check_named(query)?;
        selected.iter().map(|field| field.name().clone()).collect()
    };
    if names.len() != selected.len() {
        return plan_err!(
            "INSERT INTO {} lists {} columns, but the query gives {}; they pair up by position",
            copy.target,
            names.len(),
            selected.len()
        );
    }
    match names.iter().duplicates().next() {
        Some(name) => plan_err!("the query gives two columns called {name}; rename one with AS"),
        None => Ok(names),
    }
}

fn check_named(query: &Query) -> Result<()> {
    let items = match query.body.as_ref() {
        SetExpr::Select(select) => &select.projection,
        SetExpr::Query(inner) => return check_named(inner),
        _ => return Ok(()),
    };
    for item in items {
        if let SelectItem::UnnamedExpr(expr) = item
            && !matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_))
        {
            return plan_err!(
                "{expr} needs a name, since the sink's columns are matched by name; add AS <name>"
            );
        }
    }
    Ok(())
}

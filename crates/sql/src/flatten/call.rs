//! Reads a call of `FLATTEN` from a `FROM` clause or from a `DataFrame`, and plans it.

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, ScalarValue, TableReference, plan_datafusion_err, plan_err};
use datafusion::logical_expr::expr_rewriter::normalize_col;
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, FunctionArguments, TableAlias, TableFactor,
};
use datafusion_pipes_json::{FlattenMode, FlattenOptions, Path};

use super::{COLUMNS, FlattenNode, added_columns};
use crate::cast::{Typed, as_json};
use crate::dialect::{normalize, simple_name};
use crate::types::Settings;

const PARAMETERS: [&str; 5] = ["input", "path", "outer", "recursive", "mode"];

/// The syntax of one call.
#[derive(Clone, Debug)]
pub(crate) struct FlattenCall {
    /// In the order of `PARAMETERS`.
    arguments: [Option<Box<ast::Expr>>; 5],
    alias: Option<TableAlias>,
    /// Whether it follows `LEFT JOIN`.
    pub(crate) is_left_joined: bool,
}

impl FlattenCall {
    /// The call in `[LATERAL] FLATTEN(...)` or `TABLE(FLATTEN(...))`; `None` for any other table.
    pub(crate) fn of(factor: &TableFactor) -> Result<Option<Self>> {
        let (name, args, alias) = match factor {
            TableFactor::Function { name, args, alias, .. } => (name, args, alias),
            TableFactor::Table { name, args: Some(list), alias, .. } => (name, &list.args, alias),
            TableFactor::TableFunction {
                expr: ast::Expr::Function(ast::Function { name, args: FunctionArguments::List(list), .. }),
                alias,
            } => (name, &list.args, alias),
            _ => return Ok(None),
        };
        if simple_name(name).as_deref() != Some("flatten") {
            return Ok(None);
        }
        let mut arguments: [_; 5] = Default::default();
        for (position, argument) in args.iter().enumerate() {
            let (position, value) = match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => (Some(position), value),
                FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. }
                | FunctionArg::ExprNamed {
                    name: ast::Expr::Identifier(name),
                    arg: FunctionArgExpr::Expr(value),
                    ..
                } => (PARAMETERS.iter().position(|known| name.value.eq_ignore_ascii_case(known)), value),
                _ => return plan_err!("FLATTEN cannot take {argument} as an argument"),
            };
            let Some(slot @ None) = position.and_then(|position| arguments.get_mut(position)) else {
                let name =
                    if let FunctionArg::Named { name, .. } = argument { &name.value } else { "argument" };
                return plan_err!(
                    "FLATTEN takes INPUT, PATH, OUTER, RECURSIVE and MODE, each once; remove the extra {name}"
                );
            };
            *slot = Some(Box::new(value.clone()));
        }
        Ok(Some(Self { arguments, alias: alias.clone(), is_left_joined: false }))
    }

    /// A [`FlattenNode`] over `left`, or over one empty row.
    pub(crate) fn plan(
        self,
        left: Option<LogicalPlan>,
        sql: &mut dyn RelationPlannerContext,
        settings: &Settings,
    ) -> Result<LogicalPlan> {
        let left = left.map_or_else(|| LogicalPlanBuilder::empty(true).build(), Ok)?;
        let mut arguments: [_; 5] = Default::default();
        for (planned, written) in arguments.iter_mut().zip(self.arguments) {
            *planned = written.map(|value| sql.sql_to_expr(*value, left.schema())).transpose()?;
        }
        let (alias, names) = self.alias.map_or(("flatten".to_owned(), Vec::new()), |alias| {
            let names = alias.columns.iter().map(|column| normalize(&column.name));
            (sql.normalize_ident(alias.name), names.collect())
        });
        let node = node(left, arguments, &alias, &names, settings)?;
        if self.is_left_joined { node.left_joined() } else { Ok(node.into_plan()) }
    }
}

/// `FLATTEN` under `alias` after `left`, with its `arguments` by position.
pub fn flatten(
    left: LogicalPlan,
    alias: &str,
    arguments: Vec<Expr>,
    settings: &Settings,
) -> Result<LogicalPlan> {
    if arguments.len() > PARAMETERS.len() {
        return plan_err!("FLATTEN takes INPUT, PATH, OUTER, RECURSIVE and MODE, and no more");
    }
    let mut arguments = arguments.into_iter();
    Ok(node(left, PARAMETERS.map(|_| arguments.next()), alias, &[], settings)?.into_plan())
}

/// `names` are those that the query gives the first of the columns.
fn node(
    left: LogicalPlan,
    arguments: [Option<Expr>; 5],
    alias: &str,
    names: &[String],
    settings: &Settings,
) -> Result<FlattenNode> {
    let [input, path, outer, recursive, mode] = arguments.map(|argument| {
        argument.map(|value| Typed::of(normalize_col(value, &left)?, left.schema())).transpose()
    });
    let input = input?.ok_or_else(|| plan_datafusion_err!("FLATTEN needs an INPUT"))?;
    let options = FlattenOptions {
        path: match text("PATH", path?)?.as_deref() {
            None | Some("") => Path::default(),
            Some(path) => path.parse().map_err(|cause| plan_datafusion_err!("FLATTEN: PATH: {cause}"))?,
        },
        outer: flag("OUTER", outer?)?,
        recursive: flag("RECURSIVE", recursive?)?,
        mode: match text("MODE", mode?)?.map(|mode| mode.to_ascii_uppercase()).as_deref() {
            None | Some("BOTH") => FlattenMode::Both,
            Some("OBJECT") => FlattenMode::Object,
            Some("ARRAY") => FlattenMode::Array,
            Some(other) => return plan_err!("FLATTEN: MODE is 'OBJECT', 'ARRAY' or 'BOTH', not '{other}'"),
        },
    };
    if names.len() > COLUMNS.len() {
        return plan_err!("FLATTEN has {} columns, and {alias} names {}", COLUMNS.len(), names.len());
    }
    if input.data_type.is_null() && input.expr.exists(|part| Ok(matches!(part, Expr::Placeholder(_))))? {
        return plan_err!("the INPUT of FLATTEN is a parameter of no type; write PARSE_JSON($1)");
    }
    let columns = added_columns(&TableReference::bare(alias), names)?;
    FlattenNode::try_new(left, as_json(input, "the INPUT of FLATTEN", settings)?.expr, options, columns)
}

fn text(name: &str, argument: Option<Typed>) -> Result<Option<String>> {
    let not_constant = || plan_datafusion_err!("FLATTEN: {name} must be constant text");
    argument.map(|argument| argument.constant_text().ok_or_else(not_constant)).transpose()
}

fn flag(name: &str, argument: Option<Typed>) -> Result<bool> {
    match argument.map(|argument| argument.constant()) {
        None => Ok(false),
        Some(Some(ScalarValue::Boolean(Some(flag)))) => Ok(flag),
        Some(_) => plan_err!("FLATTEN: {name} must be TRUE or FALSE"),
    }
}

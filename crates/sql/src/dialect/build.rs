//! Makes and takes apart the syntax nodes that have many fields.

use datafusion::common::{Result, internal_err};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, DataType, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList,
    FunctionArguments, Ident, ObjectName, Query, SetExpr, TableAlias, TableAliasColumnDef, TableFactor,
    TableWithJoins, UnaryOperator, Value,
};

pub(crate) fn null() -> Expr {
    Expr::value(Value::Null)
}

pub(crate) fn text(text: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(text.into()))
}

pub(crate) fn number(digits: impl Into<String>) -> Expr {
    Expr::value(Value::Number(digits.into(), false))
}

pub(crate) fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, null())
}

pub(crate) fn cast(expr: Expr, data_type: DataType) -> Expr {
    Expr::Cast { kind: CastKind::Cast, expr: Box::new(expr), data_type, array: false, format: None }
}

pub(crate) fn unary(op: UnaryOperator, expr: Expr) -> Expr {
    Expr::UnaryOp { op, expr: Box::new(expr) }
}

pub(crate) fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
}

pub(crate) fn quoted(name: impl Into<String>) -> Ident {
    Ident::with_quote('"', name)
}

pub(crate) fn alias(name: &str, columns: Vec<TableAliasColumnDef>) -> TableAlias {
    TableAlias { explicit: true, name: quoted(name), columns, at: None }
}

pub(crate) fn name(name: &str) -> ObjectName {
    ObjectName::from(vec![Ident::new(name)])
}

pub(crate) fn call(function: &str, args: impl IntoIterator<Item = Expr>) -> Expr {
    Expr::Function(Function {
        name: name(function),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: arguments(args),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

pub(crate) fn arguments(args: impl IntoIterator<Item = Expr>) -> FunctionArguments {
    let args = args.into_iter().map(|arg| FunctionArg::Unnamed(FunctionArgExpr::Expr(arg))).collect();
    FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() })
}

/// An argument of `call`, if it is an expression passed by position.
pub(crate) fn argument(call: &mut Function, position: usize) -> Option<&mut Expr> {
    let FunctionArguments::List(list) = &mut call.args else { return None };
    match list.args.get_mut(position)? {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    }
}

/// `SELECT * FROM table`.
pub(crate) fn select_all(table: TableFactor) -> Result<Box<Query>> {
    let mut query = template()?;
    let SetExpr::Select(select) = query.body.as_mut() else { return internal_err!("expected a SELECT") };
    select.from[0].relation = table;
    Ok(query)
}

/// A query that has no clause but its body.
pub(crate) fn query(body: Box<SetExpr>) -> Result<Box<Query>> {
    let mut query = template()?;
    query.body = body;
    Ok(query)
}

/// `(query)` as a table.
pub(crate) fn derived(subquery: Box<Query>) -> TableFactor {
    TableFactor::Derived { lateral: false, subquery, alias: None, sample: None }
}

pub(crate) fn table_function(
    name: ObjectName,
    args: Vec<FunctionArg>,
    alias: Option<TableAlias>,
) -> TableFactor {
    TableFactor::Function { lateral: false, name, args, with_ordinality: false, alias }
}

pub(crate) fn unjoined(relation: TableFactor) -> TableWithJoins {
    TableWithJoins { relation, joins: Vec::new() }
}

fn template() -> Result<Box<Query>> {
    Ok(super::parser(super::tokenize("SELECT * FROM t")?).parse_query()?)
}

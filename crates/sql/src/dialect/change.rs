//! The syntax tree of `UPDATE`, `DELETE` and `MERGE`, in one form: the first two are a `MERGE` with a single clause.

use datafusion::common::{DataFusionError, Result, TableReference};
use datafusion::sql::sqlparser::ast::{Expr, TableFactor, TableWithJoins, VisitorMut};

use super::walk::walk;

/// A statement that changes the rows of a table.
#[derive(Debug, Clone)]
pub struct RowChange {
    /// The table.
    pub target: TableReference,
    /// The name by which expressions know it.
    pub alias: String,
    /// Which rows there are to choose from.
    pub rows: Rows,
    /// What happens to a row of the table that is chosen. The first clause that applies counts.
    pub matched: Vec<Clause<Option<Values>>>,
    /// What is inserted for a row of a `MERGE`'s source that matches none.
    pub unmatched: Vec<Clause<Values>>,
}

/// How a statement chooses rows.
#[derive(Debug, Clone)]
#[expect(missing_docs, reason = "each field is named for the clause that it holds")]
pub enum Rows {
    /// `[FROM | USING others] [WHERE condition]`
    Where { others: Vec<TableWithJoins>, condition: Option<Expr> },
    /// `USING source ON condition`
    Merge { source: Box<TableFactor>, condition: Expr },
}

/// `WHEN ... [AND condition] THEN values`. A matched clause with no values deletes.
#[derive(Debug, Clone)]
pub struct Clause<V> {
    /// Without one, the clause always applies.
    pub condition: Option<Expr>,
    /// What it writes.
    pub values: V,
}

/// The values that a clause writes. `None` is the word `DEFAULT`.
#[derive(Debug, Clone)]
pub enum Values {
    /// For the columns named.
    Named(Vec<(String, Option<Expr>)>),
    /// For every column, in order.
    InOrder(Vec<Option<Expr>>),
    /// `ALL BY NAME`: the source's columns.
    ByName,
}

impl RowChange {
    /// The statement's first word.
    pub fn verb(&self) -> &'static str {
        match self.rows {
            Rows::Merge { .. } => "MERGE",
            Rows::Where { .. } if self.matched.iter().any(|clause| clause.values.is_some()) => "UPDATE",
            Rows::Where { .. } => "DELETE",
        }
    }

    pub(crate) fn walk(&mut self, visitor: &mut dyn VisitorMut<Break = DataFusionError>) -> Result<()> {
        match &mut self.rows {
            Rows::Where { others, condition } => {
                walk(others, visitor)?;
                walk(condition, visitor)?;
            }
            Rows::Merge { source, condition } => {
                walk(source, visitor)?;
                walk(condition, visitor)?;
            }
        }
        let matched = self.matched.iter_mut().map(|clause| (&mut clause.condition, clause.values.as_mut()));
        let unmatched =
            self.unmatched.iter_mut().map(|clause| (&mut clause.condition, Some(&mut clause.values)));
        for (condition, values) in matched.chain(unmatched) {
            walk(condition, visitor)?;
            match values {
                Some(Values::Named(values)) => {
                    values.iter_mut().try_for_each(|(_, value)| walk(value, visitor))?;
                }
                Some(Values::InOrder(values)) => walk(values, visitor)?,
                Some(Values::ByName) | None => {}
            }
        }
        Ok(())
    }
}

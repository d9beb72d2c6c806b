//! Lets a column that goes by its name in lower case also answer to the spelling in which it is stored, quoted.

use std::collections::HashSet;

use datafusion::catalog::TableProvider;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, ObjectNamePart, Select, SelectItem, Statement, VisitMut, VisitorMut,
};

use crate::dialect::walk::{Flow, walk};

/// An extension of the session's configuration. It gives the stored names of a table's columns, where they are not
/// the names in its schema.
#[derive(Debug)]
pub struct Spellings(pub fn(&dyn TableProvider) -> Vec<String>);

impl Spellings {
    pub(super) fn of(table: &dyn TableProvider, state: &SessionState) -> Vec<String> {
        state.config().get_extension::<Self>().map(|spellings| spellings.0(table)).unwrap_or_default()
    }
}

/// Puts such names in lower case, unless one of `tables` has a column of just that name.
pub(super) fn fold(
    node: &mut impl VisitMut,
    tables: &[&dyn TableProvider],
    state: &SessionState,
) -> Result<()> {
    let mut spellings: HashSet<_> = tables.iter().flat_map(|&table| Spellings::of(table, state)).collect();
    spellings.retain(|name| tables.iter().all(|table| table.schema().field_with_name(name).is_err()));
    if spellings.is_empty() { Ok(()) } else { walk(node, &mut Folder(spellings)) }
}

struct Folder(HashSet<String>);

impl Folder {
    fn fold<'a>(&self, names: impl IntoIterator<Item = &'a mut Ident>) -> Flow {
        for name in names.into_iter().filter(|name| self.0.contains(&name.value)) {
            name.value.make_ascii_lowercase();
        }
        Flow::Continue(())
    }
}

impl VisitorMut for Folder {
    type Break = DataFusionError;

    fn pre_visit_statement(&mut self, statement: &mut Statement) -> Flow {
        let Statement::Insert(insert) = statement else { return Flow::Continue(()) };
        self.fold(insert.columns.iter_mut().filter_map(|column| match column.0.last_mut()? {
            ObjectNamePart::Identifier(name) => Some(name),
            ObjectNamePart::Function(_) => None,
        }))
    }

    /// An alias of the same spelling has to stay equal to the names that refer to it.
    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        self.fold(select.projection.iter_mut().filter_map(|item| match item {
            SelectItem::ExprWithAlias { alias, .. } => Some(alias),
            _ => None,
        }))
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        self.fold(match expr {
            Expr::Identifier(name) => Some(name),
            Expr::CompoundIdentifier(parts) => parts.last_mut(),
            _ => None,
        })
    }
}

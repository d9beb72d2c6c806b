//! Names the columns of a result as the user wrote them, before any rewrite shows through.

use std::collections::HashSet;

use datafusion::sql::sqlparser::ast::{
    Distinct, ExcludeSelectItem, Expr, GroupByExpr, Ident, ObjectNamePart, OrderBy, OrderByKind, Query,
    SelectItem, SelectItemQualifiedWildcardKind, SetExpr,
};

use super::build;
use crate::dialect::{normalize, simple_name};

/// Folds the names in `* EXCLUDE (...)` and `* REPLACE (...)`, which DataFusion takes exactly as written.
pub(super) fn normalize_wildcard(item: &mut SelectItem) {
    let (SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options)) = item else { return };
    let excluded = match &mut options.opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => std::slice::from_mut(name),
        Some(ExcludeSelectItem::Multiple(names)) => names.as_mut_slice(),
        None => &mut [],
    };
    for part in excluded.iter_mut().flat_map(|name| &mut name.0) {
        if let ObjectNamePart::Identifier(name) = part {
            name.value = normalize(name);
        }
    }
    for replaced in options.opt_replace.iter_mut().flat_map(|replace| &mut replace.items) {
        replaced.column_name.value = normalize(&replaced.column_name);
    }
}

/// Gives each computed item its own text as an alias, and each repeated name a suffix from `_2` on.
///
/// Columns of different tables may share a name, as they may in DataFusion.
pub(super) fn name_columns(items: &mut [SelectItem]) {
    let wildcards: Vec<_> = items.iter().filter_map(wildcard_table).collect();
    let written: HashSet<_> = items.iter().filter_map(|item| Some(label(item)?.name)).collect();
    let mut taken = Taken::default();
    for item in items {
        let Some(mut label) = label(item) else { continue };
        let in_wildcard =
            label.is_column && wildcards.iter().any(|table| table.is_none() || *table == label.table);
        let is_repeat = in_wildcard || taken.clashes_with(&label);
        if is_repeat {
            let mut suffixed = (2..usize::MAX).map(|suffix| format!("{}_{suffix}", label.name));
            let free = suffixed.find(|name| !written.contains(name) && !taken.names.contains(name));
            label = Label { table: None, name: free.unwrap_or_default(), ..label };
        }
        if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item
            && (is_repeat || !label.is_column)
        {
            *item = SelectItem::ExprWithAlias { expr: build::take(expr), alias: build::quoted(&label.name) };
        }
        taken.names.insert(label.name.clone());
        taken.columns.insert((label.table, label.name));
    }
}

/// Makes ORDER BY name each item that it repeats, where DataFusion would not see through our alias.
pub(super) fn order_by_names(query: &mut Query) {
    if let SetExpr::Select(select) = query.body.as_mut()
        && (select.distinct == Some(Distinct::Distinct) || matches!(select.group_by, GroupByExpr::All(_)))
        && let Some(OrderBy { kind: OrderByKind::Expressions(sorts), .. }) = &mut query.order_by
    {
        name_columns(&mut select.projection);
        for sort in sorts.iter_mut().filter(|sort| !matches!(sort.expr, Expr::Identifier(_) | Expr::Value(_)))
        {
            let alias = select.projection.iter().find_map(|item| match item {
                SelectItem::ExprWithAlias { expr, alias } if *expr == sort.expr => Some(alias),
                _ => None,
            });
            if let Some(alias) = alias {
                sort.expr = Expr::Identifier(alias.clone());
            }
        }
    }
}

struct Label {
    table: Option<String>,
    name: String,
    is_column: bool,
}

#[derive(Default)]
struct Taken {
    names: HashSet<String>,
    columns: HashSet<(Option<String>, String)>,
}

impl Taken {
    fn clashes_with(&self, label: &Label) -> bool {
        match label.table {
            None => self.names.contains(&label.name),
            Some(_) => [None, label.table.clone()]
                .into_iter()
                .any(|table| self.columns.contains(&(table, label.name.clone()))),
        }
    }
}

fn label(item: &SelectItem) -> Option<Label> {
    let column = |table: Option<&Ident>, name: &Ident| Label {
        table: table.map(normalize),
        name: normalize(name),
        is_column: true,
    };
    let computed = |name| Label { table: None, name, is_column: false };
    Some(match item {
        SelectItem::ExprWithAlias { alias, .. } => computed(normalize(alias)),
        SelectItem::UnnamedExpr(Expr::Identifier(name)) => column(None, name),
        SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) => {
            column(parts.iter().nth_back(1), parts.last()?)
        }
        SelectItem::UnnamedExpr(expr) => computed(expr.to_string()),
        _ => return None,
    })
}

/// The table whose columns a wildcard selects, or `Some(None)` for those of all tables.
#[expect(clippy::option_option, reason = "the inner option is a label's table")]
fn wildcard_table(item: &SelectItem) -> Option<Option<String>> {
    match item {
        SelectItem::Wildcard(options) if options.opt_exclude.is_none() => Some(None),
        SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), options)
            if options.opt_exclude.is_none() =>
        {
            simple_name(table).map(Some)
        }
        _ => None,
    }
}

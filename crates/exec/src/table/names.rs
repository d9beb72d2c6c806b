//! The names that other engines give tables and columns, which need not be in lower case as unquoted names are.

use datafusion::catalog::TableProvider;
use datafusion::common::Result;
use datafusion_pipes_sql::planner::Spellings;
use datafusion_pipes_table::{Table, TableName, Warehouse};

use super::change::Located;
use super::{SqlTable, declaration, external};

/// Tells the planner which columns it may find under a second name.
pub const SPELLINGS: Spellings = Spellings(spellings);

fn spellings(provider: &dyn TableProvider) -> Vec<String> {
    let table =
        provider.downcast_ref::<SqlTable>().or_else(|| Some(&provider.downcast_ref::<Located>()?.table));
    table.into_iter().flat_map(SqlTable::columns).filter_map(|column| column.spelling.clone()).collect()
}

/// For a name that nothing has: the one table that another engine gave the same name in another case.
pub async fn namesake(warehouse: &Warehouse, name: &TableName) -> Result<Option<Table>> {
    let (database, mut found) = (warehouse.database(name.database.as_deref()).map_err(external)?, Vec::new());
    for namespace in spelled_like(&name.namespace, database.namespaces().await.map_err(external)?) {
        let tables = spelled_like(&name.name, database.tables(&namespace).await.map_err(external)?);
        found.extend(tables.map(|table| TableName {
            namespace: namespace.clone(),
            name: table,
            ..name.clone()
        }));
    }
    let [only] = found.as_slice() else { return Ok(None) };
    Ok(warehouse.load_table(only).await.map_err(external)?.filter(|table| !declaration::declares_all(table)))
}

fn spelled_like(wanted: &str, names: Vec<String>) -> impl Iterator<Item = String> {
    names.into_iter().filter(move |name| name == wanted || name.to_ascii_lowercase() == wanted)
}

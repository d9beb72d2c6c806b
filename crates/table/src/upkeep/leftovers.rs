//! The internal tables of a namespace, among which a crash may have left some that nothing uses.

use super::{made_on_ms, ms_ago};
use crate::warehouse::{DRAFT_PREFIX, is_internal};
use crate::{Result, TableName, Warehouse};

impl Warehouse {
    /// The tables of a namespace that [`tables`](Self::tables) leaves out.
    pub async fn internal_tables(&self, namespace: &str) -> Result<Vec<TableName>> {
        let names = self.shared.catalog.tables(namespace).await?.into_iter().filter(|name| is_internal(name));
        Ok(names.map(|name| TableName::new(namespace, name)).collect())
    }

    /// If an internal table is a draft that has outlived its own `file_retention`, abandons it.
    pub async fn abandon_if_old_draft(&self, name: &TableName) -> Result<()> {
        if name.name.starts_with(DRAFT_PREFIX)
            && let Some(draft) = self.load_table(name).await?
            && let too_old = ms_ago(draft.upkeep_settings()?.file_retention)
            && made_on_ms(draft.uuid()).is_some_and(|made_on| made_on < too_old)
        {
            self.abandon_draft(name, draft.uuid()).await?;
        }
        Ok(())
    }
}

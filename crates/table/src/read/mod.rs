//! Which files to read: all of a version, or those inserted since a snapshot.

mod commits;
mod condition;
mod conform;
mod deletes;
mod file;
mod files;
mod history;
mod lineage;
mod logged;
mod name_mapping;
mod prune;
mod split;
mod statistics;

pub use self::commits::TableCommit;
pub use self::condition::{Comparison, Condition};
pub use self::files::{Scan, StoredFile};
pub use self::history::{Difference, Gap, History};
pub use self::prune::{Pruning, Tally};
pub use self::split::Split;
pub use self::statistics::ColumnSummary;
use crate::{Result, Table};

/// The answer of [`Table::inserted_since`].
#[derive(Debug)]
pub enum Inserted {
    /// The inserted rows, oldest first, even those that were removed later.
    Rows(Vec<Split>),
    /// They cannot be told, for this reason.
    Gap(String),
}

impl Table {
    /// Every row of this version, oldest first, with the columns at these indices of [`schema`](Self::schema).
    pub async fn scan(&self, projection: &[usize]) -> Result<Vec<Split>> {
        self.read(&self.files().await?, &Scan::of(projection)).await
    }

    /// The rows inserted after snapshot `after` (`None`: ever) and up to this version. Reads only what changed.
    pub async fn inserted_since(&self, after: Option<i64>, projection: &[usize]) -> Result<Inserted> {
        let inserted = match self.history_after(after).await? {
            Ok(history) => history.insertions().await?,
            Err(gap) => Err(gap),
        };
        match inserted {
            Ok(files) => self.read(&files.added, &Scan::of(projection)).await.map(Inserted::Rows),
            Err(gap) => Ok(Inserted::Gap(gap.to_string())),
        }
    }
}

//! What this process knows of how a table's commits are going. Asking sends no request, so it works in an outage.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::{Failure, Table};

/// How a table's commits are going.
#[derive(Clone, Debug)]
pub struct Health {
    /// When its latest known snapshot was made, by any writer.
    pub last_commit: Option<SystemTime>,
    /// What keeps this process from committing to it, if anything does.
    pub failure: Option<Failure>,
}

impl Table {
    /// How its commits are going, as of this version.
    pub fn health(&self) -> Health {
        let made_ms = self.metadata().current_snapshot().map(|snapshot| snapshot.timestamp_ms());
        let mut folders =
            [Some(self.metadata().location()), self.ledger().folder.as_deref()].into_iter().flatten();
        Health {
            last_commit: made_ms
                .and_then(|ms| UNIX_EPOCH.checked_add(Duration::from_millis(ms.try_into().ok()?))),
            failure: folders.find_map(|folder| self.storage().failures.within(folder)),
        }
    }
}

//! What this process knows of how a table's commits are going. Asking sends no request, so it works in an outage.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;

use crate::{Error, Table};

/// How a table's commits are going.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Health {
    /// When its latest known snapshot was made, by any writer.
    pub last_commit: Option<SystemTime>,
    /// What keeps this process from committing to it, if anything does.
    pub failure: Option<Failure>,
}

/// An unbroken run of failed attempts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Failure {
    /// When the first one failed.
    pub since: SystemTime,
    /// Why the last one did.
    pub message: String,
}

/// By the location of the file that cannot be written, or the folder of the table that cannot be changed.
#[derive(Debug, Default)]
pub(crate) struct Failures(Mutex<BTreeMap<String, Failure>>);

impl Failures {
    pub(crate) fn note(&self, location: &str, error: &Error) {
        let mut all = self.0.lock();
        let since = all.get(location).map_or_else(SystemTime::now, |earlier| earlier.since);
        all.insert(location.to_owned(), Failure { since, message: error.to_string() });
    }

    pub(crate) fn clear(&self, location: &str) {
        self.0.lock().remove(location);
    }

    fn within(&self, folder: &str) -> Option<Failure> {
        let is_within = |location: &str| {
            location.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        self.0.lock().iter().find(|(location, _)| is_within(location)).map(|(_, failure)| failure.clone())
    }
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
            failure: folders.find_map(|folder| self.storage().failures().within(folder)),
        }
    }
}

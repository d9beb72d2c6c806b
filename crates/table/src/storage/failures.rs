//! The locations that this process currently fails to write, kept for status reports.

use std::collections::BTreeMap;
use std::time::SystemTime;

use parking_lot::Mutex;

use crate::Error;

/// An unbroken run of failed attempts.
#[derive(Clone, Debug)]
pub struct Failure {
    /// When the first attempt failed.
    pub since: SystemTime,
    /// The error of the most recent attempt.
    pub message: String,
}

/// The current failures, by the location of the file that cannot be written, or the folder of the table that cannot be changed.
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

    pub(crate) fn within(&self, folder: &str) -> Option<Failure> {
        let is_within = |location: &str| {
            location.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        self.0.lock().iter().find(|(location, _)| is_within(location)).map(|(_, failure)| failure.clone())
    }
}

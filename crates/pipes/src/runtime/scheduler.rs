//! When each table that this process has changed is next looked after.
//!
//! What makes work due is told from the table's own metadata. So a process that lives for one commit does its
//! share, and of several that write one table, mostly one does each piece.

use std::collections::HashMap;
use std::time::Duration;

use datafusion_pipes_table::{Table, UpkeepSettings};
use tokio::time::Instant;
use uuid::Uuid;

/// Whoever commits a snapshot whose number is a multiple of this tidies the table at once.
const SNAPSHOTS_PER_TIDY: i64 = 8;
/// After any other change it waits this long, and a process that ends sooner leaves it to the next.
const TIDY_DELAY: Duration = Duration::from_secs(10);
/// Keeps a time within what an `Instant` holds.
const LONGEST_DELAY: Duration = Duration::from_hours(24);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Job {
    /// Compacts files and expires snapshots.
    Tidy,
    /// Deletes what nothing needs.
    Sweep,
}

#[derive(Default)]
pub(super) struct Schedule {
    due: HashMap<(Uuid, Job), (Instant, Table)>,
    resting_until: HashMap<(Uuid, Job), Instant>,
}

impl Schedule {
    pub(super) fn note_change(&mut self, table: &Table, settings: &UpkeepSettings) {
        let number = table.sequence_number();
        let is_its_turn = number > 0 && number % SNAPSHOTS_PER_TIDY == 0;
        self.add(table, Job::Tidy, if is_its_turn { Duration::ZERO } else { TIDY_DELAY });
        self.add(table, Job::Sweep, table.time_to_sweep(settings.file_retention));
    }

    /// Has a job done after `delay`, unless it is due sooner.
    pub(super) fn add(&mut self, table: &Table, job: Job, delay: Duration) {
        let (key, wanted) = ((table.uuid(), job), after(delay));
        let due = self.due.get(&key).map_or(wanted, |(due, _)| wanted.min(*due));
        self.due.insert(key, (due, table.clone()));
    }

    /// Keeps a job from running for a while, even if it is due.
    pub(super) fn rest(&mut self, table: &Table, job: Job, pause: Duration) {
        self.resting_until.retain(|_, until| *until > Instant::now());
        self.resting_until.insert((table.uuid(), job), after(pause));
    }

    /// Lets every table be tidied as soon as that is due.
    pub(super) fn hurry(&mut self) {
        self.resting_until.retain(|(_, job), _| *job != Job::Tidy);
    }

    /// Takes the job that has been due longest, or else says when the next one is.
    pub(super) fn take(&mut self) -> Result<(Table, Job), Option<Instant>> {
        let start = |key, due: Instant| self.resting_until.get(key).map_or(due, |until| due.max(*until));
        let (start, key) =
            self.due.iter().map(|(key, (due, _))| (start(key, *due), *key)).min().ok_or(None)?;
        if start > Instant::now() {
            return Err(Some(start));
        }
        self.due.remove(&key).map(|(_, table)| (table, key.1)).ok_or(None)
    }
}

fn after(delay: Duration) -> Instant {
    Instant::now() + delay.min(LONGEST_DELAY)
}

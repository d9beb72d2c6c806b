//! A table's settings for upkeep. They are properties, under Iceberg's names where it has them.

use std::time::Duration;

use crate::warehouse::{TARGET_FILE_SIZE, is_internal};
use crate::{Error, Result, Table};

/// Iceberg's own default, which the owner of another engine's table expects.
pub(super) const ICEBERG_SNAPSHOT_RETENTION: Duration = Duration::from_hours(5 * 24);
/// Another engine's write fails if the snapshot that it began with has expired.
const DEFAULT_SNAPSHOT_RETENTION: Duration = Duration::from_mins(10);
const DEFAULT_MAX_SNAPSHOTS: usize = 1000;
const DEFAULT_MIN_SNAPSHOTS: usize = 50;
const DEFAULT_FILE_RETENTION: Duration = Duration::from_hours(3);
const DEFAULT_MAX_FOLLOWER_LAG: Duration = Duration::from_hours(14 * 24);

/// How a table is kept.
#[derive(Clone, Copy, Debug)]
pub struct UpkeepSettings {
    /// Whether upkeep runs without being asked.
    pub enabled: bool,
    /// Whether it does for the error table, which is ours even if the table is another engine's.
    pub enabled_for_errors: bool,
    /// So many of the latest snapshots stay, however old.
    pub min_snapshots: usize,
    /// Snapshots younger than this stay too.
    pub snapshot_retention: Duration,
    /// But no more than so many, unless that time was asked for.
    pub max_snapshots: usize,
    /// How long a read or a write may take.
    pub file_retention: Duration,
    /// How long a change is kept for a stream or a view.
    pub max_follower_lag: Duration,
    /// How many commits one may fall behind.
    pub max_follower_snapshots: u64,
    /// About the most bytes that go into one file.
    pub target_file_size: u64,
}

#[expect(missing_docs, reason = "each is the property that holds the field of that name")]
impl UpkeepSettings {
    pub const ENABLED: &str = "pipes.upkeep.enabled";
    pub const MIN_SNAPSHOTS: &str = "history.expire.min-snapshots-to-keep";
    pub const SNAPSHOT_RETENTION: &str = "history.expire.max-snapshot-age-ms";
    pub const FILE_RETENTION: &str = "pipes.upkeep.file-retention-ms";
    pub const MAX_FOLLOWER_LAG: &str = "pipes.upkeep.max-follower-lag-ms";
    pub const MAX_FOLLOWER_SNAPSHOTS: &str = "pipes.upkeep.max-follower-snapshots";
    pub const TARGET_FILE_SIZE: &str = TARGET_FILE_SIZE;
}

impl UpkeepSettings {
    /// The same, but keeping snapshots and files only for `retention`.
    pub fn retaining(self, retention: Duration) -> Self {
        Self {
            min_snapshots: 1,
            snapshot_retention: retention,
            max_snapshots: usize::MAX,
            file_retention: retention,
            ..self
        }
    }
}

impl Table {
    /// Its settings, with defaults for those that it does not state.
    pub fn upkeep_settings(&self) -> Result<UpkeepSettings> {
        let is_ours = self.is_ours();
        let time = |key, default| Ok::<_, Error>(self.setting(key)?.map_or(default, Duration::from_millis));
        let enabled = self.setting(UpkeepSettings::ENABLED)?;
        let (snapshot_retention, max_snapshots) = match self.setting(UpkeepSettings::SNAPSHOT_RETENTION)? {
            Some(ms) => (Duration::from_millis(ms), usize::MAX),
            None if !is_ours => (ICEBERG_SNAPSHOT_RETENTION, usize::MAX),
            // No other engine writes an internal table.
            None if is_internal(&self.name().name) => (Duration::ZERO, usize::MAX),
            None => (DEFAULT_SNAPSHOT_RETENTION, DEFAULT_MAX_SNAPSHOTS),
        };
        Ok(UpkeepSettings {
            enabled: enabled.unwrap_or(is_ours),
            enabled_for_errors: enabled.unwrap_or(is_ours || self.ledger().last_publication > 0),
            min_snapshots: self.setting(UpkeepSettings::MIN_SNAPSHOTS)?.unwrap_or(DEFAULT_MIN_SNAPSHOTS),
            snapshot_retention,
            max_snapshots,
            file_retention: time(UpkeepSettings::FILE_RETENTION, DEFAULT_FILE_RETENTION)?,
            max_follower_lag: time(UpkeepSettings::MAX_FOLLOWER_LAG, DEFAULT_MAX_FOLLOWER_LAG)?,
            max_follower_snapshots: self.setting(UpkeepSettings::MAX_FOLLOWER_SNAPSHOTS)?.unwrap_or(u64::MAX),
            target_file_size: self.target_file_size()?,
        })
    }
}

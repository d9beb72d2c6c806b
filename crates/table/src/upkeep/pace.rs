//! Spaces out the commits to another engine's table as its snapshots gather, since we may not expire them.
//!
//! Some catalogs refuse metadata of more than a megabyte, which is about 1,200 snapshots. The pause grows with the cube
//! of their number. So where the owner keeps Iceberg's five days, they settle at about a thousand.

use std::time::Duration;

use crate::Table;

/// With so many snapshots the pause is a second.
const SNAPSHOTS_AT_A_SECOND: f64 = 128.0;
const LONGEST_PAUSE: Duration = Duration::from_mins(10);
/// Where upkeep expires them, so many may gather within the retention.
const SNAPSHOTS_IN_RETENTION: u32 = 1000;

impl Table {
    /// How long rows should gather for a commit at the least. It is zero for a table that we created.
    pub fn commit_pause(&self) -> Duration {
        let ratio = self.metadata().snapshots().len() as f64 / SNAPSHOTS_AT_A_SECOND;
        if self.ledger().created_in.is_some() || ratio < 1.0 {
            return Duration::ZERO;
        }
        let Ok(settings) = self.upkeep_settings() else { return Duration::ZERO };
        // A file that stays open for its whole retention would be refused.
        let mut longest = LONGEST_PAUSE.min(settings.file_retention / 4);
        if settings.enabled {
            longest = longest.min(settings.snapshot_retention / SNAPSHOTS_IN_RETENTION);
        }
        Duration::from_secs_f64(ratio.powi(3).min(longest.as_secs_f64()))
    }

    /// Says why commits are further apart than `interval`, if they are.
    pub fn pace_notice(&self, interval: Duration) -> Option<String> {
        let pause = Some(self.commit_pause()).filter(|&pause| pause > interval)?;
        Some(format!(
            "table {} has {} snapshots, which are its owner's to expire, so rows are committed only every {:.1} seconds; \
             expire them, or set UPKEEP = TRUE and a SNAPSHOT_RETENTION on the table",
            self.name(),
            self.metadata().snapshots().len(),
            pause.as_secs_f64()
        ))
    }
}

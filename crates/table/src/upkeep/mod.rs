//! The three steps that keep a table small: compacting files, expiring snapshots, and sweeping up what is left.
//!
//! Each is safe beside any writer and any other upkeep, in any process, and may be cut short anywhere. The first two
//! are ordinary commits that delete nothing. Manifests need no step, since every commit merges them.

mod compact;
mod erase;
mod expire;
mod followers;
mod leftovers;
mod log;
mod needed;
mod pace;
mod settings;
mod sweep;
mod waiting;

use std::time::Duration;

use chrono::Utc;
use uuid::Uuid;

pub use self::compact::{Compacted, Compaction, Effort};
pub use self::followers::{FOLLOWER_PREFIX, Pin, Pins};
pub use self::settings::UpkeepSettings;
pub use self::sweep::Swept;

/// The Unix time in milliseconds at which an id was made, if it is of the kind that says.
pub fn made_on_ms(id: Uuid) -> Option<i64> {
    let (seconds, nanos) = id.get_timestamp().filter(|_| id.get_version_num() == 7)?.to_unix();
    Some(millis(Duration::new(seconds, nanos)))
}

/// The Unix time in milliseconds that lies `age` in the past.
pub fn ms_ago(age: Duration) -> i64 {
    Utc::now().timestamp_millis().saturating_sub(millis(age))
}

fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

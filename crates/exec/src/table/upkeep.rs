//! The properties that hold the table options of upkeep.

use datafusion_pipes_sql::statement::UpkeepOption;
use datafusion_pipes_table::UpkeepSettings;

use super::declaration::Property;

pub(super) fn property(option: UpkeepOption) -> Property {
    let (key, number) = match option {
        UpkeepOption::Enabled(on) => return (UpkeepSettings::ENABLED.into(), on.map(|on| on.to_string())),
        UpkeepOption::MinSnapshots(count) => (UpkeepSettings::MIN_SNAPSHOTS, count),
        UpkeepOption::SnapshotRetention(time) => (UpkeepSettings::SNAPSHOT_RETENTION, time),
        UpkeepOption::FileRetention(time) => (UpkeepSettings::FILE_RETENTION, time),
        UpkeepOption::MaxFollowerLag(time) => (UpkeepSettings::MAX_FOLLOWER_LAG, time),
        UpkeepOption::MaxFollowerSnapshots(count) => (UpkeepSettings::MAX_FOLLOWER_SNAPSHOTS, count),
        UpkeepOption::TargetFileSize(bytes) => (UpkeepSettings::TARGET_FILE_SIZE, bytes),
    };
    (key.into(), number.map(|number| number.to_string()))
}

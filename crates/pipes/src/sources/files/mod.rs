//! Files, each loaded exactly once however often it is read.
//!
//! There is one file source. A load runs it until it has caught up, and a watched folder runs it on each listing.
//! A dry run and a backfill's tasks commit nothing themselves, so they take their chunks straight from its reader.

pub(crate) mod backfill;
mod folder;
mod load;
mod part;
mod preview;
mod reader;
mod renames;
mod report;
mod source;

pub(super) use self::folder::connect;
pub use self::load::{Load, OnError};
pub use self::preview::Preview;
pub use self::report::{LoadProgress, LoadReport};
use crate::commit::InputProperties;

const FILE: &InputProperties =
    &InputProperties { is_finite: true, ..InputProperties::new("file", "file_name", "line") };
/// An input that can be read only once, such as standard input. Its position is stored for its counts.
const READ_ONCE: &InputProperties = &InputProperties { kind: "stream", ..*FILE };

/// The field of a file's position that says where to resume.
const BOOKMARK: &str = "bookmark";
/// The field that holds the version of a watched file that was last read to its end, or skipped.
const STAMP: &str = "stamp";
/// The field that says which file had the name when it was last read.
const IDENTITY: &str = "identity";
/// The field that says that a watched file was renamed to this name, and so is read whatever the pattern.
const FOLLOWED: &str = "followed";

//! What a table stores about each of its inputs, and under which name.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use datafusion_pipes_source::{Bookmark, Cursor, Stamp};
use datafusion_pipes_table::{InputId, Position, Table};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::error::{Error, ErrorKind, Result};

const VERSION: u64 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum InputKind {
    Channel,
    File,
    /// Something that can be read only once, such as standard input. It is stored for its counts.
    Stream,
    /// One partition of a Kafka topic.
    #[cfg_attr(not(feature = "kafka"), expect(dead_code, reason = "only Kafka has partitions"))]
    Partition,
    /// A change stream that a pipeline reads.
    Changes,
}

impl InputKind {
    pub(crate) fn id(self, pipe: Uuid, name: &str) -> InputId {
        let kind = match self {
            Self::Channel => "channel",
            Self::File => "file",
            Self::Stream => "stream",
            Self::Partition => "partition",
            Self::Changes => "changes",
        };
        InputId(format!("{pipe}/{kind}/{name}"))
    }
}

/// The stored positions of a pipe's inputs of one kind, or of all kinds.
pub(crate) async fn stored_inputs(
    table: &Table,
    pipe: Uuid,
    kind: Option<InputKind>,
) -> Result<Vec<(InputId, Position)>> {
    let prefix = kind.map_or_else(|| format!("{pipe}/"), |kind| kind.id(pipe, "").0);
    Ok(table.positions(&prefix).await?)
}

/// The state in an input's position. Times are in microseconds since 1970.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Progress {
    version: u64,
    pub(crate) created_on: i64,
    /// When it last moved.
    #[serde(default)]
    pub(crate) committed_on: i64,
    /// How often the channel has been opened.
    pub(crate) opened: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) token: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) bookmark: Option<Bookmark>,
    /// The version of a watched file that was last read to its end, or skipped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) stamp: Option<Stamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) cursor: Option<Cursor>,
    /// The latest offsets that were skipped because retention had taken them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) gaps: Vec<Gap>,
    pub(crate) counts: Counts,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) last_rejection: Option<LastRejection>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Gap {
    pub(crate) first: i64,
    pub(crate) last: i64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Counts {
    /// Every record, whatever became of it.
    pub(crate) records: u64,
    pub(crate) rows: u64,
    /// Records that were fine but gave no row.
    pub(crate) filtered: u64,
    pub(crate) rejected: u64,
    /// Those of the rejected records that the reader could not even hand to the pipe.
    pub(crate) refused: u64,
    /// Messages with no value.
    #[serde(default)]
    pub(crate) tombstones: u64,
    /// By dimension.
    pub(crate) lookups: BTreeMap<String, Lookups>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Lookups {
    pub(crate) hits: u64,
    pub(crate) misses: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct LastRejection {
    pub(crate) message: String,
    pub(crate) at: i64,
    /// The token of the append that held the record.
    pub(crate) token: Option<String>,
}

impl Progress {
    pub(crate) fn new() -> Self {
        Self {
            version: VERSION,
            created_on: super::now_micros(),
            committed_on: 0,
            opened: 0,
            token: None,
            bookmark: None,
            stamp: None,
            cursor: None,
            gaps: Vec::new(),
            counts: Counts::default(),
            last_rejection: None,
        }
    }

    pub(crate) fn of(input: &InputId, position: &Position) -> Result<Self> {
        let unreadable = |cause: &dyn std::fmt::Display| {
            let message = format!(
                "the stored position of {input} cannot be read ({cause}); use the release that wrote it, or a later one"
            );
            Error::new(ErrorKind::Other, message)
        };
        match &position.state["version"] {
            version if *version == VERSION => {
                Self::deserialize(&position.state).map_err(|error| unreadable(&error))
            }
            version => {
                Err(unreadable(&format!("it has version {version}, and this release knows {VERSION}")))
            }
        }
    }

    /// The offset counts records, so it moves with every chunk of a file, which is what fences a rival load.
    pub(crate) fn position(&self, epoch: Uuid) -> Result<Position> {
        let state =
            serde_json::to_value(self).map_err(|error| Error::new(ErrorKind::Other, error.to_string()))?;
        Ok(Position { epoch, offset: self.counts.records, state })
    }
}

/// The sum of several inputs.
#[derive(Default)]
pub(crate) struct Totals {
    pub(crate) counts: Counts,
    pub(crate) last_rejection: Option<LastRejection>,
}

impl Totals {
    pub(crate) fn add(&mut self, progress: &Progress) {
        self.counts += &progress.counts;
        let rejections = self.last_rejection.take().into_iter().chain(progress.last_rejection.clone());
        self.last_rejection = rejections.max_by_key(|rejection| rejection.at);
    }
}

impl AddAssign<&Self> for Counts {
    fn add_assign(&mut self, other: &Self) {
        self.records += other.records;
        self.rows += other.rows;
        self.filtered += other.filtered;
        self.rejected += other.rejected;
        self.refused += other.refused;
        self.tombstones += other.tombstones;
        for (dimension, lookups) in &other.lookups {
            *self.lookups.entry(dimension.clone()).or_default() += *lookups;
        }
    }
}

impl AddAssign for Lookups {
    fn add_assign(&mut self, other: Self) {
        self.hits += other.hits;
        self.misses += other.misses;
    }
}

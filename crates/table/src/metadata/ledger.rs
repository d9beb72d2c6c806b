//! What commits keep in a table's properties, where expiring snapshots cannot remove it.
//!
//! Each value is JSON. [`Ledger`] is the parsed view of one version, and [`Edits`] are the changes of one commit.

use std::collections::{BTreeMap, HashMap};

use iceberg::spec::TableMetadataBuilder;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::position::Segment;
use super::publication::Publication;
use super::writers::Writers;
use crate::stored::{check_version, to_json};
use crate::{Error, Result, TableName};

/// Version 1 lacks `errors-of`, `change-log` and publications of the kind `remains`, and names an inserted manifest in full.
const CURRENT_VERSION: u32 = 2;

/// Properties that start like this are ours, and hidden from callers.
pub(crate) const PREFIX: &str = "pipes.commit.";
const VERSION: &str = "pipes.commit.version";
pub(crate) const FOLDER: &str = "pipes.commit.parquet-folder";
pub(crate) const WRITERS: &str = "pipes.commit.writers";
pub(crate) const LAST_MOVE: &str = "pipes.commit.last-move";
pub(crate) const SEGMENTS: &str = "pipes.commit.segments";
pub(crate) const CUTOFF: &str = "pipes.commit.cutoff-ms";
pub(crate) const DROPPED: &str = "pipes.commit.dropped";
pub(crate) const ROW_CHANGES: &str = "pipes.commit.row-changes";
pub(crate) const CREATED_IN: &str = "pipes.commit.created-in";
pub(crate) const LAPSES: &str = "pipes.commit.lapsed-followers";
pub(crate) const CHANGE_LOG: &str = "pipes.commit.change-log";
pub(crate) const HOLD: &str = "pipes.commit.compaction-hold";
/// Tells the table that one statement created from another's, since the catalog chooses the UUID.
pub(crate) const CREATION: &str = "pipes.commit.creation";
const ERRORS_OF: &str = "pipes.commit.errors-of";
const LAST_PUBLICATION: &str = "pipes.commit.last-publication";
/// Followed by the publication's number.
const PENDING: &str = "pipes.commit.pending.";
/// Followed by the input's id. There can be many, so they are parsed only on demand.
pub(crate) const POSITION: &str = "pipes.commit.position.";

#[derive(Default)]
pub(crate) struct Ledger {
    /// Where a Parquet table publishes its files.
    pub(crate) folder: Option<String>,
    pub(crate) writers: Writers,
    pub(crate) last_move: Option<LastMove>,
    /// Oldest first.
    pub(crate) segments: Vec<Segment>,
    /// Files begun before this instant may have been deleted.
    pub(crate) cutoff_ms: i64,
    /// The table is gone, but its files may not be yet.
    pub(crate) is_dropped: bool,
    /// How many commits have stated the version that they [read](crate::Commit::read).
    pub(crate) row_changes: u64,
    /// The warehouse that created the table, unless another engine did.
    pub(crate) created_in: Option<String>,
    pub(crate) lapses: Lapses,
    /// The location of the index of the change log.
    pub(crate) change_log: Option<String>,
    pub(crate) hold: Option<Hold>,
    /// The table whose error table this one took over, when it was rebuilt from itself.
    pub(crate) errors_of: Option<Uuid>,
    pub(crate) last_publication: u64,
    pub(crate) pending: BTreeMap<u64, Publication>,
}

/// The last snapshot that moved a position.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct LastMove {
    pub(crate) snapshot_id: i64,
    pub(crate) sequence_number: i64,
}

/// The followers that fell too far behind, by id.
pub(crate) type Lapses = BTreeMap<Uuid, Lapse>;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Lapse {
    /// Where the follower stood. It pins nothing while it stays there.
    pub(crate) snapshot_id: Option<i64>,
    pub(crate) limit: Limit,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Limit {
    Lag,
    Snapshots,
}

/// Pauses compaction, so that a conflicting statement can succeed on its retry. Any change of rows ends the pause.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Hold {
    pub(crate) row_changes: u64,
    pub(crate) since_ms: i64,
}

impl Ledger {
    pub(crate) fn parse(table: &TableName, properties: &HashMap<String, String>) -> Result<Self> {
        fn get<T: DeserializeOwned + Default>(
            table: &TableName,
            all: &HashMap<String, String>,
            key: &str,
        ) -> Result<T> {
            all.get(key).map_or_else(|| Ok(T::default()), |json| parse_value(table, key, json))
        }
        check_version(&format!("table {table}"), get(table, properties, VERSION)?, CURRENT_VERSION)?;
        let mut pending = BTreeMap::new();
        for (key, json) in properties {
            if let Some(number) = key.strip_prefix(PENDING) {
                pending.insert(parse_value(table, key, number)?, parse_value(table, key, json)?);
            }
        }
        Ok(Self {
            folder: get(table, properties, FOLDER)?,
            writers: get(table, properties, WRITERS)?,
            last_move: get(table, properties, LAST_MOVE)?,
            segments: get(table, properties, SEGMENTS)?,
            cutoff_ms: get(table, properties, CUTOFF)?,
            is_dropped: get(table, properties, DROPPED)?,
            row_changes: get(table, properties, ROW_CHANGES)?,
            created_in: get(table, properties, CREATED_IN)?,
            lapses: get(table, properties, LAPSES)?,
            change_log: get(table, properties, CHANGE_LOG)?,
            hold: get(table, properties, HOLD)?,
            errors_of: get(table, properties, ERRORS_OF)?,
            last_publication: get(table, properties, LAST_PUBLICATION)?,
            pending,
        })
    }
}

pub(crate) fn parse_value<T: DeserializeOwned>(table: &TableName, key: &str, json: &str) -> Result<T> {
    serde_json::from_str(json)
        .map_err(|error| Error::damaged(format!("property {key} of table {table}"), error))
}

/// Refuses a caller's property that is ours.
pub(crate) fn check_not_reserved<'a>(mut keys: impl Iterator<Item = &'a String>) -> Result<()> {
    match keys.find(|key| key.starts_with(PREFIX)) {
        Some(key) => Err(Error::Invalid(format!("table property {key} is reserved; choose another name"))),
        None => Ok(()),
    }
}

/// Properties to set, and to remove (`None`).
#[derive(Default)]
pub(crate) struct Edits(HashMap<String, Option<String>>);

impl Edits {
    pub(crate) fn set(&mut self, key: impl Into<String>, value: &impl Serialize) -> Result<()> {
        self.0.insert(key.into(), Some(to_json(value)?));
        Ok(())
    }

    pub(crate) fn remove(&mut self, key: String) {
        self.0.insert(key, None);
    }

    /// Numbers publications after those of `ledger`, and leaves them pending.
    pub(crate) fn add_publications(&mut self, ledger: &Ledger, publications: &[Publication]) -> Result<()> {
        for (publication, number) in publications.iter().zip(ledger.last_publication + 1..) {
            self.set(format!("{PENDING}{number}"), publication)?;
            self.set(LAST_PUBLICATION, &number)?;
        }
        Ok(())
    }

    /// Takes over the error table named after `owner` from the table that has `ledger`, with what is still to join it.
    pub(crate) fn inherit_errors(&mut self, ledger: &Ledger, owner: Uuid) -> Result<()> {
        self.set(ERRORS_OF, &owner)?;
        self.set(LAST_PUBLICATION, &ledger.last_publication)?;
        let mut rejected = ledger.pending.iter().filter(|(_, it)| matches!(it, Publication::Rejected { .. }));
        rejected.try_for_each(|(number, publication)| self.set(format!("{PENDING}{number}"), publication))
    }

    pub(crate) fn confirm_publication(&mut self, number: u64) {
        self.remove(format!("{PENDING}{number}"));
    }

    pub(crate) fn apply(self, metadata: TableMetadataBuilder) -> Result<TableMetadataBuilder> {
        let (set, removed) = self.into_changes()?;
        Ok(metadata.remove_properties(&removed)?.set_properties(set)?)
    }

    /// The properties to set, and those to remove.
    pub(super) fn into_changes(mut self) -> Result<(HashMap<String, String>, Vec<String>)> {
        self.set(VERSION, &CURRENT_VERSION)?;
        let removed = self.0.extract_if(|_, value| value.is_none()).map(|(key, _)| key).collect();
        Ok((self.0.into_iter().filter_map(|(key, value)| Some((key, value?))).collect(), removed))
    }
}

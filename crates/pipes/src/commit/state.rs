//! What a table stores about each of its inputs: the counts that every input has, and its source's own position.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::AddAssign;
use std::sync::Arc;

use datafusion_pipes_table::{InputId, Position};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use crate::context::now_micros;
use crate::error::{Error, ErrorKind, Result};

const VERSION: u64 = 1;

/// How the stored names of all the inputs of a pipe begin.
pub(crate) fn inputs_of(pipe: Uuid) -> String {
    format!("{pipe}/")
}

/// The state in an input's stored position. Times are in microseconds since 1970.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct InputState {
    /// The input's stored name, for messages.
    #[serde(skip)]
    input: Option<Arc<str>>,
    version: u64,
    pub(crate) created_on: i64,
    /// When the position last moved.
    #[serde(default)]
    pub(crate) committed_on: i64,
    #[serde(flatten)]
    pub(crate) position: SourcePosition,
    pub(crate) counts: Counts,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) last_rejection: Option<LastRejection>,
}

/// Where to resume an input, as JSON fields that only its source understands.
///
/// They are stored beside the fields of [`InputState`], and must have other names.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct SourcePosition(BTreeMap<String, Arc<Value>>);

impl SourcePosition {
    /// An optional field: the caller's own text for the position, which rejected records quote.
    pub(crate) const TOKEN: &str = "token";

    /// The position that only moves to `token`, if there is one.
    pub(crate) fn at(token: Option<String>) -> Self {
        token.into_iter().fold(Self::default(), |position, token| position.with(Self::TOKEN, token.into()))
    }

    pub(crate) fn with(mut self, field: &str, value: Value) -> Self {
        self.0.insert(field.to_owned(), Arc::new(value));
        self
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, field: &str) -> serde_json::Result<Option<T>> {
        self.0.get(field).map_or(Ok(None), |value| Option::deserialize(&**value))
    }

    pub(crate) fn token(&self) -> Option<&str> {
        self.0.get(Self::TOKEN)?.as_str()
    }

    /// Takes over the fields of `later`, and keeps the others. A null removes its field.
    pub(crate) fn update(&mut self, later: Self) {
        self.0.extend(later.0);
        self.0.retain(|_, value| !value.is_null());
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Counts {
    /// Every record, whatever became of it.
    pub(crate) records: u64,
    pub(crate) rows: u64,
    /// Records that were fine but gave no row.
    pub(crate) filtered: u64,
    pub(crate) rejected: u64,
    /// The rejected records that the reader refused before the pipe saw them.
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
    /// Release 0.1.0 stored the whole reason, which may quote the record.
    #[serde(default)]
    pub(crate) redacted: bool,
    pub(crate) at: i64,
    /// The token of the chunk that held the record.
    pub(crate) token: Option<String>,
}

impl InputState {
    pub(crate) fn new() -> Self {
        Self {
            input: None,
            version: VERSION,
            created_on: now_micros(),
            committed_on: 0,
            // Version 1 has this field in every kind of input, though only a channel counts in it.
            position: SourcePosition::default().with("opened", 0.into()),
            counts: Counts::default(),
            last_rejection: None,
        }
    }

    pub(crate) fn of(input: &InputId, stored: &Position) -> Result<Self> {
        let version = &stored.state["version"];
        if *version != VERSION {
            return Err(unreadable(
                &input.0,
                format!("it has version {version}, and this release knows {VERSION}"),
            ));
        }
        let state = Self::deserialize(&*stored.state).map_err(|error| unreadable(&input.0, error))?;
        Ok(Self { input: Some(input.0.as_str().into()), ..state })
    }

    /// A stored state without the reason of its last rejection, if release 0.1.0 left that there.
    pub(crate) fn redacted(stored: &Value) -> Option<Value> {
        stored["last_rejection"]
            .as_object()
            .filter(|rejection| !rejection.contains_key("redacted") || rejection["redacted"] == false)?;
        let mut state = stored.clone();
        let rejection = &mut state["last_rejection"];
        (rejection["message"], rejection["redacted"]) = ("a record was rejected".into(), true.into());
        Some(state)
    }

    /// One field of the source's position.
    pub(crate) fn get<T: DeserializeOwned>(&self, field: &str) -> Result<Option<T>> {
        self.position.get(field).map_err(|error| unreadable(self.input.as_deref().unwrap_or_default(), error))
    }

    /// The offset counts records, so it moves with every chunk, which fences a writer that has the same epoch.
    pub(crate) fn to_stored(&self, epoch: Uuid) -> Result<Position> {
        let state =
            serde_json::to_value(self).map_err(|error| Error::new(ErrorKind::Other, error.to_string()))?;
        Ok(Position { epoch, offset: self.counts.records, state: state.into() })
    }
}

fn unreadable(input: &str, cause: impl Display) -> Error {
    let message = format!(
        "the stored position of {input} cannot be read ({cause}); use the release that wrote it, or a later one"
    );
    Error::new(ErrorKind::Other, message)
}

/// The sum of several inputs.
#[derive(Default)]
pub(crate) struct Totals {
    pub(crate) counts: Counts,
    pub(crate) last_rejection: Option<LastRejection>,
}

impl Totals {
    pub(crate) fn add(&mut self, state: &InputState) {
        self.counts += &state.counts;
        let rejections = self.last_rejection.take().into_iter().chain(state.last_rejection.clone());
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

//! What a backfill's client and its workers tell each other, as JSON.
//!
//! Nothing here is stored, so it has no format version: both ends must be of one release. It holds no credentials.

use std::collections::BTreeMap;

use datafusion_pipes_source::{Account, Address, Bookmark, Section};
use datafusion_pipes_table::PinnedSnapshot;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::commit::TaskOutput;
use crate::context::Limits;
use crate::context::definitions::PortablePipe;
use crate::error::{Error, ErrorKind, Result};
use crate::sources::files::part::{IfChanged, Start};

const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// What all the tasks of one backfill share.
#[derive(Serialize, Deserialize)]
pub(crate) struct Setup {
    pub(crate) id: Uuid,
    pub(crate) warehouse: String,
    /// What SQL calls it.
    pub(crate) catalog: String,
    pub(crate) pipe: PortablePipe,
    pub(crate) target: Uuid,
    pub(crate) dimensions: Vec<PinnedSnapshot>,
    pub(crate) limits: Limits,
    pub(super) file_format: BTreeMap<String, String>,
    pub(super) if_changed: IfChanged,
    /// About how much of a large file one task reads.
    pub(super) task_bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Task {
    /// Find the sections of what follows a file's head.
    Survey(Unread),
    /// Run the pipe, and write its rows into files that all the parts share.
    Load(Vec<TaskPart>),
}

impl Task {
    /// Where it starts, if it loads a section. A section is alone in its task.
    pub(super) fn section_start(&self) -> Option<&Bookmark> {
        match self {
            Self::Load(parts) if let [TaskPart::Section { section, .. }] = &parts[..] => {
                Some(section.start())
            }
            _ => None,
        }
    }
}

/// What has not been loaded of a file.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Unread {
    pub(super) file: Address,
    pub(super) bookmark: Option<Bookmark>,
    pub(super) records_before: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) enum TaskPart {
    Whole(Unread),
    /// As far as the first section, or all of it if the file cannot be cut.
    Head(Unread),
    Section {
        file: Address,
        section: Box<Section>,
        records_before: u64,
        ending: Ending,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    Surveyed(Vec<TaskPart>),
    /// A piece for each part, up to the first that failed.
    Loaded(Vec<Piece>, TaskOutput),
}

/// What was read of one part.
#[derive(Serialize, Deserialize)]
pub(super) struct Piece {
    pub(super) start: Start,
    /// `None` if it had no record.
    pub(super) end: Option<Bookmark>,
    pub(super) ending: Ending,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Ending {
    /// A section follows.
    Cut,
    /// The file ends.
    End(Account),
    Failed(Failure),
}

/// An [`Error`], less its cause.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Failure {
    #[serde(with = "Kind")]
    kind: ErrorKind,
    message: String,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ErrorKind")]
enum Kind {
    Retry,
    ReopenChannel,
    InvalidInput,
    NotFound,
    Other,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { kind: error.kind(), message: error.to_string() }
    }
}

impl From<Failure> for Error {
    fn from(Failure { kind, message }: Failure) -> Self {
        Self::new(kind, message)
    }
}

/// A message, after the release that wrote it.
pub(super) fn encode(message: &impl Serialize) -> Vec<u8> {
    // Nothing in a message can fail to serialize. If something did, the other end would report it as unreadable.
    serde_json::to_vec(&(RELEASE, message)).unwrap_or_default()
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let mismatch = |cause: String| {
        let message = format!("{cause}; run the client and every executor from the same release");
        Error::new(ErrorKind::Other, message)
    };
    let unreadable = |error| mismatch(format!("a backfill's message cannot be read ({error})"));
    let (release, _): (String, IgnoredAny) = serde_json::from_slice(bytes).map_err(unreadable)?;
    if release != RELEASE {
        return Err(mismatch(format!("a backfill mixes releases {release} and {RELEASE}")));
    }
    serde_json::from_slice(bytes).map(|(_, message): (IgnoredAny, T)| message).map_err(unreadable)
}

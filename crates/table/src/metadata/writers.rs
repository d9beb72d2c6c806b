//! The record that tells a writer whether its change landed, when the reply was lost.
//!
//! Changes to a table are numbered, and each notes its number under its writer. The record is a table property, so
//! it outlives the snapshot. Only the most recent writers are kept, and the record says how far it has forgotten.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

const REMEMBERED_WRITERS: usize = 64;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Writers {
    /// The number of each writer's last change.
    latest: BTreeMap<Uuid, u64>,
    /// The highest number that has been dropped from `latest`.
    forgotten: u64,
}

impl Writers {
    /// The number of the table's last change.
    pub(crate) fn sequence(&self) -> u64 {
        self.latest.values().copied().max().unwrap_or(0)
    }

    /// The record after one more change by `writer`.
    pub(crate) fn after_change_by(&self, writer: Uuid) -> Self {
        let mut next = self.clone();
        next.latest.insert(writer, self.sequence() + 1);
        if next.latest.len() > REMEMBERED_WRITERS {
            let oldest = next.latest.values().copied().min().unwrap_or(0);
            next.latest.retain(|_, &mut sequence| sequence > oldest);
            next.forgotten = oldest;
        }
        next
    }

    /// Whether `writer` made the last two changes, and so will probably make the next.
    pub(crate) fn is_alone(&self, writer: Uuid) -> bool {
        let last = self.sequence();
        self.latest.iter().all(|(other, &number)| *other == writer || number + 2 <= last)
    }

    /// Whether `writer` made a change later than number `sequence`; `None` if that is forgotten.
    pub(crate) fn has_changed_since(&self, writer: Uuid, sequence: u64) -> Option<bool> {
        match self.latest.get(&writer) {
            Some(&latest) => Some(latest > sequence),
            None => (self.forgotten <= sequence).then_some(false),
        }
    }
}

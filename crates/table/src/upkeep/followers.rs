//! What streams and views keep from expiry, and for how long.
//!
//! A follower registers in the table's properties before it takes its first position, and its position only moves
//! forward. So a position that was read before an expiry errs on the side of keeping, and a follower whose position
//! is not known keeps everything.

use std::collections::HashMap;

use iceberg::spec::SnapshotRef;
use uuid::Uuid;

use super::{UpkeepSettings, made_on_ms, ms_ago};
use crate::Table;
use crate::metadata::ledger::{Lapse, Lapses, Limit};
use crate::metadata::summary;

/// How a registration's name begins. It ends with a dot and the follower's id.
pub const FOLLOWER_PREFIX: &str = "pipes.follower.";

/// What a follower needs of a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pin {
    /// This snapshot and all later ones; with `None`, every snapshot.
    From(Option<i64>),
    /// Nothing, as it has to start afresh anyway.
    Nothing,
}

/// By the id of the follower.
pub type Pins = HashMap<Uuid, Pin>;

/// What the followers of one version ask of an expiry.
pub(super) struct Demands {
    /// The lowest sequence number that has to stay.
    pub(super) keep_from: i64,
    lapsed: Lapses,
    /// Those that are past a limit, each with the sequence number that it asks for in vain.
    lapsing: Vec<(Uuid, Lapse, i64)>,
}

impl Demands {
    /// The record once the snapshots up to this sequence number have expired.
    pub(super) fn lapses_after(mut self, expired: i64) -> Lapses {
        let lapsing = self.lapsing.into_iter().filter(|(.., wanted)| *wanted <= expired);
        self.lapsed.extend(lapsing.map(|(id, lapse, _)| (id, lapse)));
        self.lapsed
    }
}

impl Table {
    /// The id of each registered follower, and the name of its property.
    pub fn followers(&self) -> impl Iterator<Item = (Uuid, &str)> {
        self.properties().keys().filter_map(|key| {
            let (_kind, id) = key.strip_prefix(FOLLOWER_PREFIX)?.split_once('.')?;
            Some((id.parse().ok()?, key.as_str()))
        })
    }

    pub(super) fn demands(&self, pins: &Pins, settings: &UpkeepSettings) -> Demands {
        let mut demands = Demands { keep_from: i64::MAX, lapsed: Lapses::new(), lapsing: Vec::new() };
        for (id, _) in self.followers() {
            let Pin::From(snapshot_id) = pins.get(&id).copied().unwrap_or(Pin::From(None)) else { continue };
            if let Some(lapse) =
                self.ledger().lapses.get(&id).filter(|lapse| lapse.snapshot_id == snapshot_id)
            {
                demands.lapsed.insert(id, lapse.clone());
                continue;
            }
            // If the snapshot is gone, the follower may have moved on since it was asked.
            let pinned = snapshot_id.and_then(|id| self.metadata().snapshot_by_id(id));
            let wanted = pinned.map_or(0, |snapshot| snapshot.sequence_number());
            match self.passed_limit(id, wanted, settings) {
                Some(limit) => demands.lapsing.push((id, Lapse { snapshot_id, limit }, wanted)),
                None => demands.keep_from = demands.keep_from.min(wanted),
            }
        }
        demands
    }

    /// Only what was committed since a follower came into being counts against it, and only a change of rows ages.
    fn passed_limit(&self, follower: Uuid, read: i64, settings: &UpkeepSettings) -> Option<Limit> {
        let (made_on, too_old) = (made_on_ms(follower).unwrap_or(0), ms_ago(settings.max_follower_lag));
        let is_unread =
            |snapshot: &&SnapshotRef| snapshot.sequence_number() > read && snapshot.timestamp_ms() >= made_on;
        let unread = || self.ancestors().take_while(is_unread);
        if unread().count() > settings.max_follower_snapshots {
            return Some(Limit::Snapshots);
        }
        unread()
            .any(|snapshot| snapshot.timestamp_ms() < too_old && summary::may_change_rows(snapshot))
            .then_some(Limit::Lag)
    }
}

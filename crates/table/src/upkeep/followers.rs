//! What streams and views need of a table's history, and for how long they get it.
//!
//! A follower registers in the table's properties before it takes its first position, and its position only moves
//! forward. So a position that was read before an expiry errs on the side of keeping, and a follower whose position
//! is not known keeps everything.

use std::collections::HashMap;

use uuid::Uuid;

use super::{UpkeepSettings, made_on_ms, ms_ago};
use crate::metadata::ledger::{Lapse, Lapses, Limit};
use crate::{History, Point, Result, Table};

/// How a registration's name begins. It ends with a dot and the follower's id.
pub const FOLLOWER_PREFIX: &str = "pipes.follower.";

/// What a follower needs of a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pin {
    /// The rows at this snapshot, and all later changes; with `None`, every change.
    From(Option<i64>),
    /// Nothing, as it has to start afresh anyway.
    Nothing,
}

/// By the id of the follower.
pub type Pins = HashMap<Uuid, Pin>;

/// What the followers of one version ask of an expiry.
pub(super) struct Demands {
    /// The lowest sequence number after which one needs the changes.
    pub(super) keep_from: i64,
    /// Those that are past a limit, and that do not get what they need.
    pub(super) lapses: Lapses,
}

impl Table {
    /// The id of each registered follower, and the name of its property.
    pub fn followers(&self) -> impl Iterator<Item = (Uuid, &str)> {
        self.properties().keys().filter_map(|key| {
            let (_kind, id) = key.strip_prefix(FOLLOWER_PREFIX)?.split_once('.')?;
            Some((id.parse().ok()?, key.as_str()))
        })
    }

    /// Whether another engine has taken away the history after a snapshot, at which a follower stood before this call.
    /// That may also be because the follower has moved on meanwhile.
    pub async fn has_lost(&self, follower: Uuid, snapshot_id: i64) -> Result<bool> {
        if self.ledger().lapses.contains_key(&follower)
            || self.history_after(Some(snapshot_id)).await?.is_ok()
        {
            return Ok(false);
        }
        let latest = self.still_there().await?;
        let start = latest.whole_history().await?.from;
        // Where the oldest parent was cleared, a stream may go on by the numbers alone.
        let is_cleared = start.snapshot_id.is_none() && start != Point::BEGINNING;
        Ok(!is_cleared && latest.history_after(Some(snapshot_id)).await?.is_err())
    }

    /// For an expiry that leaves the snapshots from `oldest_kept` on.
    pub(super) async fn demands(
        &self,
        pins: &Pins,
        settings: &UpkeepSettings,
        oldest_kept: Point,
    ) -> Result<Demands> {
        let mut demands = Demands { keep_from: i64::MAX, lapses: Lapses::new() };
        for (id, _) in self.followers().collect::<Vec<_>>() {
            let Pin::From(snapshot_id) = pins.get(&id).copied().unwrap_or(Pin::From(None)) else { continue };
            if let Some(lapse) =
                self.ledger().lapses.get(&id).filter(|lapse| lapse.snapshot_id == snapshot_id)
            {
                demands.lapses.insert(id, lapse.clone());
                continue;
            }
            let unread = match self.history_after(snapshot_id).await? {
                Ok(history) => history,
                // The follower may have moved on since it was asked.
                Err(_) => self.whole_history().await?,
            };
            match passed_limit(id, &unread, settings).await? {
                Some(limit) if unread.from.is_before(oldest_kept) => {
                    tracing::warn!(table = %self.name(), follower = %id, "a stream or a view has fallen too far behind, and goes stale");
                    demands.lapses.insert(id, Lapse { snapshot_id, limit });
                }
                _ => demands.keep_from = demands.keep_from.min(unread.from.sequence_number),
            }
        }
        Ok(demands)
    }
}

/// Only what was committed since a follower came into being counts against it, and only a change of rows ages.
async fn passed_limit(
    follower: Uuid,
    unread: &History<'_>,
    settings: &UpkeepSettings,
) -> Result<Option<Limit>> {
    let (made_on, too_old) = (made_on_ms(follower).unwrap_or(0), ms_ago(settings.max_follower_lag));
    let first = unread.first(|change| change.timestamp_ms >= made_on).await?;
    let later = first.map(|first| unread.to.sequence_number.abs_diff(first.point.sequence_number));
    if later.is_some_and(|later| later >= settings.max_follower_snapshots) {
        return Ok(Some(Limit::Snapshots));
    }
    let oldest =
        unread.first(|change| change.timestamp_ms >= made_on && change.effect.may_change_rows()).await?;
    Ok(oldest.filter(|change| change.timestamp_ms < too_old).map(|_| Limit::Lag))
}

//! Finds a place in a table's history, among the snapshots that it retains or in its change log.

use iceberg::spec::{FormatVersion, Snapshot, SnapshotRef};

use super::{Gap, History};
use crate::metadata::ledger::Limit;
use crate::{Error, Point, Result, StoredFile, Table};

impl Table {
    /// Where this version stands.
    pub fn point(&self) -> Result<Point> {
        if self.metadata().format_version() == FormatVersion::V1 {
            return Err(self.unsupported(
                "is in Iceberg format version 1, whose snapshots are not numbered; \
                 upgrade it to version 2 with the engine that made it",
            ));
        }
        Ok(self.head())
    }

    fn head(&self) -> Point {
        self.metadata().current_snapshot().map_or(Point::BEGINNING, |snapshot| Point::after(snapshot))
    }

    /// What happened after `from`, up to `to`.
    pub async fn history(&self, from: Point, to: Point) -> Result<Result<History<'_>, Gap>> {
        let mut history = self.history_for(from.snapshot_id).await?;
        // Where an engine has cleared the oldest parent, the numbers may still show that nothing is missing.
        let cleared = Point { snapshot_id: None, ..from };
        let is_next = history.from == cleared && self.retained(from).is_none();
        let is_proven = history.has(from).await?;
        if !((is_proven || is_next) && (to == from || !to.is_before(from) && history.has(to).await?)) {
            return Ok(Err(self.expired(from.snapshot_id)));
        }
        history.narrow(from, to);
        Ok(Ok(History { is_proven, ..history }))
    }

    /// What happened after a snapshot, up to this version. `None` is before the first.
    pub async fn history_after(&self, snapshot_id: Option<i64>) -> Result<Result<History<'_>, Gap>> {
        let mut history = self.history_for(snapshot_id).await?;
        if history.from.follows(snapshot_id) {
            return Ok(Ok(history));
        }
        // The search may read the whole log, and its result holds for good.
        let (cache, key) = (&self.warehouse.shared.cache, format!("{}#{snapshot_id:?}", self.uuid()));
        let found = match cache.get::<Point>(&key) {
            Some(point) => history.has(*point).await?.then_some(*point),
            None => history.first(|change| change.point.snapshot_id == snapshot_id).await?.map(|it| it.point),
        };
        let Some(from) = found else { return Ok(Err(self.expired(snapshot_id))) };
        cache.insert(&key, from, size_of::<Point>());
        history.narrow(from, self.head());
        Ok(Ok(history))
    }

    /// All that can be told.
    pub(crate) async fn whole_history(&self) -> Result<History<'_>> {
        let log = self.change_log().await?;
        let joined = log.segments.last().and_then(|last| self.retained_after(last.end.snapshot_id));
        Ok(match joined.zip(log.segments.first()) {
            Some((history, first)) => {
                History { from: first.start, segments: log.segments.clone(), ..history }
            }
            None => self.history_of(self.ancestors()),
        })
    }

    /// The least history that may hold all that came after a snapshot.
    async fn history_for(&self, snapshot_id: Option<i64>) -> Result<History<'_>> {
        match self.retained_after(snapshot_id) {
            Some(history) => Ok(history),
            None => self.whole_history().await,
        }
    }

    /// The history after a snapshot, if the metadata has all of it.
    fn retained_after(&self, snapshot_id: Option<i64>) -> Option<History<'_>> {
        let later = self.ancestors().take_while(|snapshot| Some(snapshot.snapshot_id()) != snapshot_id);
        Some(self.history_of(later)).filter(|history| history.from.follows(snapshot_id))
    }

    fn history_of<'a>(&'a self, newest_first: impl Iterator<Item = &'a SnapshotRef>) -> History<'a> {
        let mut snapshots: Vec<&Snapshot> = newest_first.map(AsRef::as_ref).collect();
        snapshots.reverse();
        let from = snapshots.first().map_or(self.head(), |oldest| self.point_before(oldest));
        History { table: self, from, to: self.head(), is_proven: true, segments: Vec::new(), snapshots }
    }

    pub(crate) fn point_before(&self, snapshot: &Snapshot) -> Point {
        let before = Point::before(snapshot);
        self.retained(before).flatten().map_or(before, Point::after)
    }

    /// Whether its metadata has a snapshot and all later ones; with `None`, all that it ever had.
    pub fn has_snapshots_from(&self, snapshot_id: Option<i64>) -> bool {
        snapshot_id.is_none_or(|id| self.metadata().snapshot_by_id(id).is_some())
            && self.retained_after(snapshot_id).is_some()
    }

    /// Fails if the rows that the table had at `point` can no longer be read.
    pub async fn check_retains(&self, point: Point) -> Result<Result<(), Gap>> {
        let is_told = self.retained(point).is_some() || self.way_back_to(point).await?.is_some();
        Ok(if is_told { Ok(()) } else { Err(self.expired(point.snapshot_id)) })
    }

    /// The files that the table had at `point`, oldest first.
    pub async fn files_at(&self, point: Point) -> Result<Vec<StoredFile>> {
        if let Some(snapshot) = self.retained(point) {
            return self.files_of(snapshot, Vec::new()).await;
        }
        let files = self.logged_files_at(point).await?;
        self.files_of(None, files.ok_or_else(|| Error::Invalid(self.expired(point.snapshot_id).to_string()))?)
            .await
    }

    /// A history whose log leads back to `point`, and the retained snapshot at which that log ends.
    pub(super) async fn way_back_to(&self, point: Point) -> Result<Option<(History<'_>, &Snapshot)>> {
        let (log, history) = (self.change_log().await?, self.whole_history().await?);
        let last = history.segments.last().filter(|last| !last.end.is_before(point));
        let end = last
            .filter(|_| point.sequence_number >= log.files_from)
            .and_then(|last| self.retained(last.end)?);
        Ok(if end.is_some() && history.has(point).await? { end.map(|end| (history, end)) } else { None })
    }

    /// The snapshot of a point, unless that has expired. Before the first there is none to retain.
    #[expect(clippy::option_option, reason = "the two absences differ")]
    fn retained(&self, point: Point) -> Option<Option<&Snapshot>> {
        point.snapshot_id.map_or(Some(None), |id| Some(Some(self.metadata().snapshot_by_id(id)?)))
    }

    /// The gap that a reader meets who starts after this snapshot.
    pub(super) fn expired(&self, after: Option<i64>) -> Gap {
        let lapse = self.ledger().lapses.values().find(|lapse| lapse.snapshot_id == after);
        let setting = match lapse.map(|lapse| lapse.limit) {
            Some(Limit::Lag) => "MAX_FOLLOWER_LAG",
            Some(Limit::Snapshots) => "MAX_FOLLOWER_SNAPSHOTS",
            None => {
                return Gap(format!("snapshots of table {} have expired or were rolled back", self.name()));
            }
        };
        Gap(format!(
            "it fell further behind than the {setting} of table {} allows, and the snapshots that it needed have expired",
            self.name()
        ))
    }
}

//! What happened to a table's rows between two of its snapshots, in terms of files.
//!
//! While rows were only added, everything here costs what changed, however often the table was compacted meanwhile.

use std::collections::{HashMap, HashSet};
use std::future::ready;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use iceberg::spec::Snapshot;

use crate::metadata::change_log::{Change, Effect, Extent, LoggedFile};
use crate::storage::CONCURRENCY;
use crate::{Point, Result, StoredFile, Table};

/// Why a table cannot tell what changed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Gap(pub(super) String);

/// Files whose rows make the difference between two points. A row that was only copied is on both sides.
#[derive(Clone, Debug, Default)]
pub struct Difference {
    /// Rows as they were.
    pub removed: Vec<StoredFile>,
    /// Rows as they are.
    pub added: Vec<StoredFile>,
    /// Another engine compacted the table, which gave its rows new ids.
    pub ids_changed: bool,
}

/// An unbroken run of snapshots: first those in the change log, and then those that the table retains.
#[derive(Debug)]
pub struct History<'a> {
    pub(super) table: &'a Table,
    pub(crate) from: Point,
    pub(crate) to: Point,
    /// Whether the run is known to continue from `from`, and not only to have the next number.
    pub(super) is_proven: bool,
    /// The first and the last may reach beyond the run.
    pub(crate) segments: Vec<Extent>,
    /// Oldest first.
    pub(crate) snapshots: Vec<&'a Snapshot>,
}

impl History<'_> {
    /// How many snapshots it spans, or more where other branches took numbers.
    pub fn commits(&self) -> u64 {
        self.to.sequence_number.abs_diff(self.from.sequence_number)
    }

    /// The first point by which about `rows` rows were inserted or so many `commits` made, or else the end.
    pub async fn after(&self, rows: u64, commits: u64) -> Result<Point> {
        let (mut inserted, mut made) = (0_u64, 0);
        let enough = self.first(|change| {
            (inserted, made) = (inserted.saturating_add(change.rows), made + 1);
            inserted >= rows || made >= commits
        });
        Ok(enough.await?.map_or(self.to, |change| change.point))
    }

    /// The last point at which the rows are still those of the start, and how many snapshots later that is.
    pub async fn last_unchanged(&self) -> Result<(Point, usize)> {
        let unchanged = self.changes().try_take_while(|change| ready(Ok(!change.effect.may_change_rows())));
        unchanged.try_fold((self.from, 0), |(_, count), change| ready(Ok((change.point, count + 1)))).await
    }

    /// When the first snapshot that may have changed rows was made.
    pub async fn first_change(&self) -> Result<Option<SystemTime>> {
        let first = self.first(|change| change.effect.may_change_rows()).await?;
        Ok(first.and_then(|change| {
            UNIX_EPOCH.checked_add(Duration::from_millis(change.timestamp_ms.try_into().ok()?))
        }))
    }

    /// Every inserted row as it was inserted, even one that was changed or deleted later.
    pub async fn insertions(&self) -> Result<Result<Difference, Gap>> {
        let retained =
            stream::iter(0..self.snapshots.len()).map(|at| self.table.with_inserted(self.snapshots[at]));
        let mut changes = self.logged().chain(retained.buffered(CONCURRENCY)).boxed();
        let mut files = Insertions::default();
        while let Some(change) = changes.try_next().await? {
            match change.effect {
                Effect::Overwrite => {
                    return Ok(Err(Gap(format!(
                        "another engine overwrote rows of table {}, and new rows cannot be told from copied ones",
                        self.table.name()
                    ))));
                }
                Effect::Compaction => files.compact(change),
                _ => files.insert(change.inserted),
            }
        }
        Ok(Ok(Difference { added: files.into_stored()?, ..Difference::default() }))
    }

    /// What turns the rows at the start into those at the end.
    pub async fn difference(&self) -> Result<Result<Difference, Gap>> {
        // Numbers alone do not show that the start was not rolled back, which would have removed rows.
        if !self.is_proven {
            return Ok(Err(self.table.expired(self.from.snapshot_id)));
        }
        let (mut ids_changed, mut only_adds, mut changes) = (false, true, self.changes());
        while let Some(Change { effect, .. }) = changes.try_next().await? {
            ids_changed |= effect == Effect::Renumbering;
            only_adds &= !matches!(effect, Effect::Change | Effect::Overwrite);
        }
        if only_adds {
            return Ok(self.insertions().await?.map(|files| Difference { ids_changed, ..files }));
        }
        if let Err(gap) = self.table.check_retains(self.from).await? {
            return Ok(Err(gap));
        }
        let (before, after) = (self.table.files_at(self.from).await?, self.table.files_at(self.to).await?);
        Ok(Ok(Difference {
            removed: StoredFile::except(&before, &after),
            added: StoredFile::except(&after, &before),
            ids_changed,
        }))
    }

    /// Oldest first, and a segment at a time. Those of retained snapshots have no files.
    pub(crate) fn changes(&self) -> BoxStream<'_, Result<Change>> {
        let retained = stream::iter(0..self.snapshots.len()).map(|at| Ok(Change::of(self.snapshots[at])));
        self.logged().chain(retained).boxed()
    }

    pub(crate) async fn first(
        &self,
        mut is_wanted: impl FnMut(&Change) -> bool + Send,
    ) -> Result<Option<Change>> {
        self.changes().try_filter(|change| ready(is_wanted(change))).try_next().await
    }

    fn logged(&self) -> BoxStream<'_, Result<Change>> {
        let (from, to) = (self.from, self.to);
        let segments =
            stream::iter(0..self.segments.len()).then(|at| self.table.log_segment(&self.segments[at]));
        let changes = segments.map_ok(move |segment| {
            let start = segment.changes.partition_point(|change| !from.is_before(change.point));
            let end = segment.changes.partition_point(|change| !to.is_before(change.point));
            stream::iter(start..end).map(move |at| Ok(segment.changes[at].clone()))
        });
        changes.try_flatten().boxed()
    }

    /// Whether it begins or ends at `point`, or passes it.
    pub(super) async fn has(&self, point: Point) -> Result<bool> {
        if self.from.follows(point.snapshot_id) || self.snapshots.iter().any(|it| Point::after(it) == point) {
            return Ok(true);
        }
        let Some(extent) = self.segments.iter().find(|extent| !extent.end.is_before(point)) else {
            return Ok(false);
        };
        Ok(self.table.log_segment(extent).await?.changes.iter().any(|change| change.point == point))
    }

    /// Makes it the part between two of its points.
    pub(super) fn narrow(&mut self, from: Point, to: Point) {
        self.segments.retain(|extent| from.is_before(extent.end) && extent.start.is_before(to));
        self.snapshots.retain(|it| from.is_before(Point::after(it)) && !to.is_before(Point::after(it)));
        (self.from, self.to) = (from, to);
    }
}

/// The files that hold the rows inserted so far, by path, each with its place in their order.
#[derive(Default)]
struct Insertions {
    files: HashMap<String, (usize, LoggedFile)>,
    count: usize,
}

impl Insertions {
    fn insert(&mut self, files: Vec<LoggedFile>) {
        for file in files {
            self.files.insert(file.path.clone(), (self.count, file));
            self.count += 1;
        }
    }

    /// Takes a partition's merged files in place of the small ones, if all of those are here. The rows and their ids
    /// are the same, and two weeks of commits come to a few files and not to a million.
    fn compact(&mut self, Change { removed, rewritten, .. }: Change) {
        let mut partitions: HashMap<_, [Vec<LoggedFile>; 2]> = HashMap::new();
        for (side, files) in [removed, rewritten].into_iter().enumerate() {
            for file in files {
                partitions.entry((file.spec_id, file.partition.clone())).or_default()[side].push(file);
            }
        }
        let rows = |files: &[LoggedFile]| files.iter().map(|file| file.rows).sum::<u64>();
        for [small, merged] in partitions.into_values() {
            if rows(&small) == rows(&merged) && small.iter().all(|file| self.files.contains_key(&file.path)) {
                let place = small.iter().filter_map(|file| Some(self.files.remove(&file.path)?.0)).min();
                self.files
                    .extend(merged.into_iter().map(|file| (file.path.clone(), (place.unwrap_or(0), file))));
            }
        }
    }

    fn into_stored(self) -> Result<Vec<StoredFile>> {
        let mut files: Vec<_> = self.files.into_values().collect();
        files.sort_unstable_by(|(left, a), (right, b)| (left, &a.path).cmp(&(right, &b.path)));
        let stored = |(_, file): (usize, LoggedFile)| {
            let spec_id = file.spec_id;
            Ok(StoredFile::new(file.into_entry()?.bare.data_file, spec_id))
        };
        files.into_iter().map(stored).collect()
    }
}

impl StoredFile {
    /// The `files` that are not among `others`, or have other delete files there.
    pub fn except(files: &[Self], others: &[Self]) -> Vec<Self> {
        let others: HashSet<_> = others.iter().map(Self::identity).collect();
        files.iter().filter(|file| !others.contains(&file.identity())).cloned().collect()
    }
}

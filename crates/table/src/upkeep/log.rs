//! Brings the change log up to the oldest snapshot that an expiry leaves, and drops what no follower needs of it.
//!
//! A new segment absorbs older ones of about its size, up to a limit. So an expiry writes about what it expires, and
//! a reader holds one segment at a time.

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use uuid::Uuid;

use super::Effort;
use crate::commit::Proposal;
use crate::metadata::change_log::{Change, Extent, Index, Segment, VERSION};
use crate::metadata::ledger;
use crate::storage::CONCURRENCY;
use crate::stored::to_compressed_json;
use crate::{Point, Result, Table};

const SEGMENT_ENTRIES: usize = 16_384;

/// The next log. It is made before its commit takes its turn, so that no rows wait for the reading.
#[derive(Default)]
pub(super) struct NextLog {
    /// A new segment has its content, and no location yet.
    segments: Vec<(Extent, Option<Bytes>)>,
    files_from: i64,
    pub(super) differs: bool,
}

impl Table {
    /// The log of what came after sequence number `keep_from`, up to the snapshot at `end`.
    pub(super) async fn next_log(&self, keep_from: i64, end: Point, effort: Effort) -> Result<NextLog> {
        let has_log = self.ledger().change_log.is_some();
        if keep_from >= end.sequence_number {
            return Ok(NextLog { differs: has_log, ..NextLog::default() });
        }
        let (old, history) = (self.change_log().await?, self.whole_history().await?);
        let is_wanted = |point: Point| point.sequence_number > keep_from;
        let mut kept: Vec<_> = history.segments.into_iter().filter(|extent| is_wanted(extent.end)).collect();
        let mut snapshots = history.snapshots;
        snapshots.retain(|it| is_wanted(Point::after(it)) && !end.is_before(Point::after(it)));
        // Nothing has to be logged while the oldest snapshot stays.
        if kept.is_empty() && self.ancestors_of(end.snapshot_id).nth(1).is_none() {
            snapshots.clear();
        }
        let mut log = NextLog {
            segments: Vec::new(),
            files_from: if kept.is_empty() { 0 } else { old.files_from },
            differs: kept.len() < old.segments.len() || !snapshots.is_empty(),
        };
        if let Some(orphan) = snapshots.first().filter(|oldest| !self.retains_parent_of(oldest)) {
            log.files_from = orphan.sequence_number();
        }

        let mut start = kept.last().map(|it| it.end).or_else(|| Some(self.point_before(snapshots.first()?)));
        let reading = stream::iter(0..snapshots.len()).map(|at| self.with_all_files(snapshots[at]));
        let mut changes: Vec<Change> = reading.buffered(CONCURRENCY).boxed().try_collect().await?;
        let mut entries: usize = changes.iter().map(Change::entries).sum();
        // A statement also cuts off what has been read, since the files that it names may hold erased rows.
        let cuts = |extent: &Extent| effort == Effort::Thorough && extent.start.sequence_number < keep_from;
        while let Some(older) =
            kept.pop_if(|it| it.entries <= 2 * entries && it.entries + entries <= SEGMENT_ENTRIES)
        {
            changes.splice(..0, self.log_segment(&older).await?.changes.clone());
            (start, entries) = (Some(older.start), entries + older.entries);
        }
        if kept.first().is_some_and(cuts) {
            let first = kept.remove(0);
            log.push(first.start, self.log_segment(&first).await?.changes.clone(), keep_from)?;
            log.differs = true;
        }
        log.segments.extend(kept.into_iter().map(|extent| (extent, None)));
        start.map_or(Ok(()), |start| log.push(start, changes, keep_from)).map(|()| log)
    }
}

impl NextLog {
    /// Adds segments with those of the `changes` after `start` that come after sequence number `keep_from`.
    fn push(&mut self, mut start: Point, changes: Vec<Change>, keep_from: i64) -> Result<()> {
        let mut changes = changes.into_iter().peekable();
        while let Some(read) = changes.next_if(|change| change.point.sequence_number <= keep_from) {
            start = read.point;
        }
        while changes.peek().is_some() {
            let (mut extent, mut taken) =
                (Extent { location: String::new(), start, end: start, entries: 0 }, Vec::new());
            while let Some(change) = changes.next_if(|_| extent.entries < SEGMENT_ENTRIES) {
                (extent.end, extent.entries) = (change.point, extent.entries + change.entries());
                taken.push(change);
            }
            start = extent.end;
            let content = to_compressed_json("a change log", &Segment { version: VERSION, changes: taken })?;
            self.segments.push((extent, Some(content)));
        }
        Ok(())
    }

    /// Adds it to a proposal, under names that no other attempt uses.
    pub(super) fn propose(&self, base: &Table, proposal: &mut Proposal) -> Result<()> {
        let folder = base.warehouse.segment_folder(base.uuid());
        let mut store = |content: Bytes| {
            let location = format!("{folder}/{}.json.zst", Uuid::now_v7());
            proposal.files.push((location.clone(), content));
            location
        };
        if !self.differs {
            return Ok(());
        }
        if self.segments.is_empty() {
            proposal.edits.remove(ledger::CHANGE_LOG.to_owned());
            return Ok(());
        }
        let stored = self.segments.iter().cloned().map(|(extent, content)| match content {
            Some(content) => Extent { location: store(content), ..extent },
            None => extent,
        });
        let index = Index { version: VERSION, segments: stored.collect(), files_from: self.files_from };
        let location = store(to_compressed_json(&folder, &index)?);
        proposal.edits.set(ledger::CHANGE_LOG, &location)
    }
}

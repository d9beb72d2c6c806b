//! Runs a pipe on one accepted chunk, and writes its rows and its rejected records into the round's files.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion_pipes_exec::pipe::{ChunkReport, Rejection};
use datafusion_pipes_json::Records;
use serde::{Deserialize, Serialize};

use super::batch::Batch;
use super::bound::BoundPipe;
use super::committer::replaced;
use super::lane::Mark;
use super::progress::{Counts, Lookups};
use super::rejected::{self, KEPT_EXAMPLES, PortableRejection, Rejected};
use super::running::RunningPipe;
use super::staging::Stage;
use super::workers::Admission;
use crate::engine::Engine;
use crate::error::Result;

/// A large append is cut into pieces of about this size, so that it runs on all cores.
const PIECE_BYTES: usize = 2 << 20;

/// A chunk, and the pipe as it was when the chunk was accepted.
pub(crate) struct Work {
    pub(crate) pipe: Arc<RunningPipe>,
    pub(crate) bound: Arc<BoundPipe>,
    pub(crate) batch: Batch,
    /// The result of running `bound` on the whole chunk, if the caller had to see that before submitting.
    pub(crate) ran: Option<(Vec<RecordBatch>, ChunkReport)>,
}

/// What a job wrote.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Landed {
    pub(super) counts: Counts,
    /// How many of the rejected records were written for the error table.
    pub(super) logged: u64,
    pub(super) first_rejected: Vec<PortableRejection>,
    pub(super) last_rejected: Option<PortableRejection>,
    pub(super) dimension_snapshots: Vec<(String, i64)>,
}

impl Landed {
    /// Adds what the input's next job wrote.
    pub(super) fn absorb(&mut self, next: Self) {
        self.counts += &next.counts;
        self.logged += next.logged;
        self.first_rejected.extend(next.first_rejected);
        self.first_rejected.truncate(KEPT_EXAMPLES);
        self.last_rejected = next.last_rejected.or(self.last_rejected.take());
        for snapshot in next.dimension_snapshots {
            if !self.dimension_snapshots.contains(&snapshot) {
                self.dimension_snapshots.push(snapshot);
            }
        }
    }
}

#[derive(Clone)]
pub(super) struct Job {
    pub(super) engine: Arc<Engine>,
    /// What a user calls the input.
    pub(super) source: Arc<str>,
    pub(super) mark: Mark,
    pub(super) records_before: u64,
    pub(super) stage: Stage,
}

/// What came of some of a chunk's records.
struct Piece {
    first_record: usize,
    rows: u64,
    report: ChunkReport,
    bound: Arc<BoundPipe>,
}

impl Job {
    pub(super) async fn run(self, work: Work, _admission: Admission) -> Result<Landed> {
        let Work { pipe, bound, batch, ran } = work;
        let pieces = if let Some((batches, report)) = ran {
            vec![self.write_ran(&bound, batches, report).await?]
        } else {
            let running = cut(batch.records())
                .into_iter()
                .map(|range| self.run_piece(&pipe, Arc::clone(&bound), &batch, range));
            // Not `try_join_all`: no piece may still be writing when the round closes its files.
            futures::future::join_all(running).await.into_iter().collect::<Result<_>>()?
        };

        let (mut landed, rejections) = tally(&batch, pieces);
        landed.dimension_snapshots = bound.dimension_snapshots();
        if landed.counts.rejected > 0 {
            self.keep_rejected(bound, batch, rejections, &mut landed).await?;
        }
        Ok(landed)
    }

    async fn run_piece(
        &self,
        pipe: &RunningPipe,
        mut bound: Arc<BoundPipe>,
        batch: &Batch,
        range: Range<usize>,
    ) -> Result<Piece> {
        let first_record = range.start;
        loop {
            let input = bound.input(batch, range.clone(), &self.source, self.records_before);
            let (job, used) = (self.clone(), Arc::clone(&bound));
            let running = self.engine.ingest.workers.run(move || {
                let mut rows = 0;
                let report = used.plan.run(input, |batch| {
                    rows += job.write(&used, batch)?;
                    Ok(())
                })?;
                Ok(Piece { first_record, rows, report, bound: used })
            });
            let piece = running.await?;
            if piece.report.schema_change.is_empty() {
                return Ok(piece);
            }
            bound = pipe.evolve(&self.engine, &bound, &piece.report.schema_change).await?;
            if bound.table().uuid() != piece.bound.table().uuid() {
                return Err(replaced(piece.bound.table()));
            }
        }
    }

    async fn write_ran(
        &self,
        bound: &Arc<BoundPipe>,
        batches: Vec<RecordBatch>,
        report: ChunkReport,
    ) -> Result<Piece> {
        let (job, bound) = (self.clone(), Arc::clone(bound));
        let writing = self.engine.ingest.workers.run(move || {
            let rows = batches.into_iter().map(|batch| job.write(&bound, batch)).sum::<Result<_>>()?;
            Ok(Piece { first_record: 0, rows, report, bound })
        });
        writing.await
    }

    fn write(&self, bound: &BoundPipe, batch: RecordBatch) -> Result<u64> {
        let (_, columns, rows) = batch.into_parts();
        let stored = bound.target.to_storage(columns)?;
        self.stage.rows.write(self.stage.entry, bound.table(), &stored, &self.engine.ingest.workers)?;
        Ok(rows as u64)
    }

    async fn keep_rejected(
        self,
        bound: Arc<BoundPipe>,
        batch: Batch,
        rejections: Vec<Rejection>,
        landed: &mut Landed,
    ) -> Result<()> {
        let rejected = rejected::gather(&batch, &self.source, self.records_before, &rejections);
        landed.first_rejected =
            rejected.iter().take(KEPT_EXAMPLES).map(Rejected::summary).map(PortableRejection).collect();
        landed.last_rejected = rejected.last().map(Rejected::summary).map(PortableRejection);
        if !bound.keeps_rejected() {
            return Ok(());
        }
        landed.logged = rejected.len() as u64;
        let errors = bound.error_table().await?.clone();
        let engine = Arc::clone(&self.engine);
        let writing = engine.ingest.workers.run(move || {
            let rejected = rejected::gather(&batch, &self.source, self.records_before, &rejections);
            let rows = rejected::to_rows(&rejected, &bound.definition.name, &self.mark)?;
            self.stage.rejected.write(self.stage.entry, &errors, &rows, &self.engine.ingest.workers)
        });
        writing.await
    }
}

fn cut(records: &Records) -> Vec<Range<usize>> {
    let (mut pieces, mut start) = (Vec::new(), 0);
    if records.byte_len() > PIECE_BYTES {
        for record in 1..records.len() {
            if records.offset(record).abs_diff(records.offset(start)) >= PIECE_BYTES {
                pieces.push(start..record);
                start = record;
            }
        }
    }
    pieces.push(start..records.len());
    pieces
}

/// The counts of a whole chunk, and its rejections by their record's number in it.
fn tally(batch: &Batch, pieces: Vec<Piece>) -> (Landed, Vec<Rejection>) {
    let (refused, tombstones) = (batch.refused().len() as u64, batch.tombstones() as u64);
    let records = batch.records().len() as u64;
    let mut counts = Counts {
        records: records + refused + tombstones,
        tombstones,
        filtered: records,
        rejected: refused,
        refused,
        ..Counts::default()
    };
    let mut rejections = Vec::new();
    for Piece { first_record, rows, report, bound } in pieces {
        counts.rows += rows;
        counts.rejected += report.rejections.len() as u64;
        counts.filtered -= report.clean_records + report.rejections.len() as u64;
        for (dimension, found) in bound.plan.dimensions().iter().zip(report.lookups) {
            *counts.lookups.entry(dimension.name.clone()).or_default() +=
                Lookups { hits: found.hits, misses: found.misses };
        }
        let renumbered =
            |rejection: Rejection| Rejection { record: rejection.record + first_record as u32, ..rejection };
        rejections.extend(report.rejections.into_iter().map(renumbered));
    }
    (Landed { counts, ..Landed::default() }, rejections)
}

//! The task of one accepted chunk: writes its rows and its rejected records into a commit's files, and counts them.
//!
//! Only a few of its pieces are in memory at once, so memory does not grow with the chunk.

use std::ops::Range;

use datafusion_pipes_streaming::pipe::{ChunkReport, Rejection};
use futures::{StreamExt, stream};

use super::rejected::Rejected;
use super::run::Piece;
use super::workers::Admission;
use super::{Mode, Run};
use crate::commit::{ChunkOutput, Counts, InputProperties, KEPT_EXAMPLES, Lookups, Stage};
use crate::error::Result;

impl Run {
    /// `ran` is the result for the whole chunk, if the caller had to see that before submitting.
    pub(super) async fn write(
        self,
        mut ran: Option<Piece>,
        stage: Stage,
        properties: &'static InputProperties,
        _admission: Admission,
    ) -> Result<ChunkOutput> {
        let whole = 0..self.chunk.len();
        let pieces = if ran.is_some() { vec![whole] } else { self.chunk.pieces() };
        let at_once = 2 * self.pipe.workers.cores;
        let write = |records| self.clone().write_piece(records, ran.take(), &stage, properties);
        // Even after an error every piece is awaited: none may still be writing when the commit closes its files.
        let written: Vec<_> = stream::iter(pieces).map(write).buffered(at_once).collect().await;

        let mut output =
            ChunkOutput { dimension_snapshots: self.bound.dimension_snapshots(), ..<_>::default() };
        let tombstones = self.chunk.tombstones as u64;
        output.summary.counts = Counts { records: tombstones, tombstones, ..Counts::default() };
        for piece in written {
            output.add(piece?);
        }
        Ok(output)
    }

    async fn write_piece(
        mut self,
        records: Range<usize>,
        ran: Option<Piece>,
        stage: &Stage,
        properties: &'static InputProperties,
    ) -> Result<ChunkOutput> {
        let Piece { rows_written, filled, report, .. } = match ran {
            Some(piece) => self.write_kept(piece, stage.clone()).await?,
            None => self.execute(records.clone(), &Mode::Write(stage.clone())).await?,
        };
        let mut output = ChunkOutput::default();
        output.summary.filled = filled;
        output.summary.counts = Counts { rows: rows_written, ..self.counts(records.clone(), &report) };
        if output.summary.counts.rejected > 0 {
            // Boxed, this large future is not copied with the task.
            Box::pin(self.keep_rejected(records, report.rejections, stage.clone(), properties, &mut output))
                .await?;
        }
        Ok(output)
    }

    async fn write_kept(&self, mut piece: Piece, stage: Stage) -> Result<Piece> {
        let run = self.clone();
        let writing = self.on_worker(move || {
            for batch in std::mem::take(&mut piece.rows_kept) {
                run.write_rows(&stage, batch, &mut piece)?;
            }
            Ok(piece)
        });
        writing.await
    }

    fn counts(&self, records: Range<usize>, report: &ChunkReport) -> Counts {
        let (ran, rejected) = (records.len() as u64, report.rejections.len() as u64);
        let refused = self.refused_among(records).len() as u64;
        let mut counts = Counts {
            records: ran + refused,
            filtered: ran - report.clean_records - rejected,
            rejected: rejected + refused,
            refused,
            ..Counts::default()
        };
        for (dimension, found) in self.bound.plan.dimensions().iter().zip(&report.lookups) {
            *counts.lookups.entry(dimension.name.clone()).or_default() +=
                Lookups { hits: found.hits, misses: found.misses };
        }
        counts
    }

    async fn keep_rejected(
        &self,
        records: Range<usize>,
        rejections: Vec<Rejection>,
        stage: Stage,
        properties: &'static InputProperties,
        output: &mut ChunkOutput,
    ) -> Result<()> {
        let all = self.rejected(records.clone(), &rejections);
        output.summary.first_rejected = all.iter().take(KEPT_EXAMPLES).map(Rejected::summary).collect();
        output.last_rejection = all.last().map(Rejected::redacted);
        output.last_rejection_token =
            all.last().and_then(|last| self.gathered_token(last)).map(str::to_owned);
        drop(all);
        if !self.bound.keeps_rejected() {
            return Ok(());
        }
        output.logged = output.summary.counts.rejected;
        let (run, errors) = (self.clone(), self.bound.error_table().await?.clone());
        let writing = self.on_worker(move || {
            let write = |rows: &_| stage.write_rejected(&errors, rows, &run.pipe.workers.pool);
            run.write_error_rows(records, &rejections, properties, write)
        });
        writing.await
    }
}

//! The task of one accepted chunk: writes its rows and its rejected records into a commit's files, and counts them.

use datafusion::common::runtime::SpawnedTask;
use datafusion_pipes_exec::pipe::Rejection;
use futures::future::join_all;

use super::rejected::Rejected;
use super::run::Piece;
use super::workers::Admission;
use super::{Mode, Run};
use crate::commit::{ChunkOutput, Counts, InputProperties, KEPT_EXAMPLES, Lookups, Stage};
use crate::error::Result;

impl Run {
    /// Starts the task. `ran` is the result for the whole chunk, if the caller had to see that before submitting.
    pub(super) fn spawn(
        self,
        ran: Option<Piece>,
        stage: Stage,
        properties: &'static InputProperties,
        admission: Admission,
    ) -> SpawnedTask<Result<ChunkOutput>> {
        SpawnedTask::spawn(async move {
            let _admission = admission;
            let (mut output, rejections) = self.tally(self.write_pieces(ran, &stage).await?);
            if output.summary.counts.rejected > 0 {
                // Boxed, this large future is not copied with the task.
                Box::pin(self.keep_rejected(rejections, stage, properties, &mut output)).await?;
            }
            Ok(output)
        })
    }

    /// Each piece comes with its run, whose binding may have evolved.
    async fn write_pieces(&self, ran: Option<Piece>, stage: &Stage) -> Result<Vec<(Self, Piece)>> {
        if let Some(mut piece) = ran {
            let (run, stage) = (self.clone(), stage.clone());
            let writing = self.pipe.workers.run(move || {
                for batch in std::mem::take(&mut piece.rows_kept) {
                    run.write_rows(&stage, batch, &mut piece)?;
                }
                Ok(vec![(run, piece)])
            });
            return writing.await;
        }
        let mode = &Mode::Write(stage.clone());
        let running = self.chunk.pieces().into_iter().map(|records| async move {
            let mut run = self.clone();
            run.execute(records, mode).await.map(|piece| (run, piece))
        });
        // Not `try_join_all`: no piece may still be writing when the commit closes its files.
        join_all(running).await.into_iter().collect()
    }

    /// The counts of the whole chunk, and the records that the pipe rejected.
    fn tally(&self, pieces: Vec<(Self, Piece)>) -> (ChunkOutput, Vec<Rejection>) {
        let (refused, tombstones) = (self.chunk.refused.len() as u64, self.chunk.tombstones as u64);
        let records = self.chunk.len() as u64;
        let mut counts = Counts {
            records: records + refused + tombstones,
            tombstones,
            filtered: records,
            rejected: refused,
            refused,
            ..Counts::default()
        };
        let mut rejections = Vec::new();
        let mut output =
            ChunkOutput { dimension_snapshots: self.bound.dimension_snapshots(), ..<_>::default() };
        for (run, Piece { rows_written, filled, report, .. }) in pieces {
            output.summary.filled.add(&filled);
            counts.rows += rows_written;
            counts.rejected += report.rejections.len() as u64;
            counts.filtered -= report.clean_records + report.rejections.len() as u64;
            for (dimension, found) in run.bound.plan.dimensions().iter().zip(report.lookups) {
                *counts.lookups.entry(dimension.name.clone()).or_default() +=
                    Lookups { hits: found.hits, misses: found.misses };
            }
            rejections.extend(report.rejections);
        }
        output.summary.counts = counts;
        (output, rejections)
    }

    async fn keep_rejected(
        &self,
        rejections: Vec<Rejection>,
        stage: Stage,
        properties: &'static InputProperties,
        output: &mut ChunkOutput,
    ) -> Result<()> {
        let all = self.rejected(&rejections);
        output.summary.first_rejected = all.iter().take(KEPT_EXAMPLES).map(Rejected::summary).collect();
        output.last_rejection = all.last().map(|last| last.summary().message());
        if !self.bound.keeps_rejected() {
            return Ok(());
        }
        output.logged = all.len() as u64;
        let (run, errors) = (self.clone(), self.bound.error_table().await?.clone());
        let writing = self.pipe.workers.run(move || {
            let write = |rows: &_| stage.write_rejected(&errors, rows, &run.pipe.workers.pool);
            run.write_error_rows(&rejections, properties, write)
        });
        writing.await
    }
}

//! The run-and-evolve loop: runs a pipe on a chunk and, if the target lacks columns, adds them and runs it again.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion_pipes_source::Decoder;
use datafusion_pipes_streaming::pipe::{ChunkReport, LookupIndex};

use super::{BoundPipe, Chunk, RunningPipe};
use crate::commit::{Filled, Stage, replaced};
use crate::error::Result;

/// If a chunk that is only tried gives more than this, it runs again to be written.
const MAX_KEPT_BYTES: usize = 32 << 20;

/// A chunk, and the pipe that is to run on it.
#[derive(Clone)]
pub(crate) struct Run {
    pub(crate) pipe: Arc<RunningPipe>,
    /// The pipe as it was when the chunk was accepted, or as the chunk has evolved it.
    pub(crate) bound: Arc<BoundPipe>,
    /// Those of its dimensions at that time.
    pub(super) indexes: Vec<Arc<LookupIndex>>,
    pub(crate) chunk: Arc<Chunk>,
    /// What a user calls the input.
    pub(crate) input: Arc<str>,
    /// How many records of the input come before the chunk.
    pub(crate) records_before: u64,
}

#[derive(Clone)]
pub(crate) enum Mode {
    /// Writes the rows into a pending commit's files.
    Write(Stage),
    /// Keeps the rows. If a record is rejected it does not evolve the table, since later records must have no effect.
    UntilBad,
    /// Keeps about so many rows, and evolves only the plan, not the table.
    DryRun(usize),
}

/// The result of running some of a chunk's records.
#[derive(Default)]
pub(crate) struct Piece {
    pub(super) rows_written: u64,
    pub(super) filled: Filled,
    pub(crate) rows_kept: Vec<RecordBatch>,
    kept_bytes: usize,
    /// Its rejections are numbered from the start of the chunk.
    pub(crate) report: ChunkReport,
}

impl Piece {
    fn keep_if_small(&mut self, batch: RecordBatch) {
        self.kept_bytes += batch.byte_len();
        if self.has_all_rows() { self.rows_kept.push(batch) } else { self.rows_kept.clear() }
    }

    pub(super) fn has_all_rows(&self) -> bool {
        self.kept_bytes <= MAX_KEPT_BYTES
    }
}

impl Run {
    pub(crate) fn new(
        pipe: &Arc<RunningPipe>,
        bound: Arc<BoundPipe>,
        chunk: Chunk,
        input: Arc<str>,
        records_before: u64,
    ) -> Result<Self> {
        let (pipe, indexes) = (Arc::clone(pipe), bound.current_indexes()?);
        Ok(Self { pipe, bound, indexes, chunk: Arc::new(chunk), input, records_before })
    }

    pub(crate) async fn execute(&mut self, records: Range<usize>, mode: &Mode) -> Result<Piece> {
        loop {
            let piece = self.execute_once(records.clone(), mode.clone()).await?;
            let ChunkReport { schema_change: change, rejections, .. } = &piece.report;
            // These futures are large and rare. Unboxed, they would be copied with the task of every chunk.
            let evolved = match mode {
                _ if change.is_empty() => return Ok(piece),
                Mode::UntilBad if rejections.len() + self.chunk.refused.len() > 0 => return Ok(piece),
                Mode::DryRun(_) => {
                    Arc::new(Box::pin(self.bound.with_change(&self.pipe.context, change)).await?)
                }
                Mode::UntilBad | Mode::Write(_) => Box::pin(self.pipe.evolve(&self.bound, change)).await?,
            };
            if evolved.table().uuid() != self.bound.table().uuid() {
                return Err(replaced(self.bound.table()));
            }
            (self.indexes, self.bound) = (evolved.current_indexes()?, evolved);
        }
    }

    async fn execute_once(&self, records: Range<usize>, mode: Mode) -> Result<Piece> {
        let (run, first_record) = (self.clone(), records.start as u32);
        let input =
            self.chunk.input(records, Arc::clone(&self.input), self.records_before, self.indexes.clone())?;
        let running = self.on_worker(move || {
            let mut piece = Piece::default();
            let report = run.bound.plan.run(input, |batch| {
                match &mode {
                    Mode::Write(stage) => run.write_rows(stage, batch, &mut piece)?,
                    Mode::UntilBad => piece.keep_if_small(batch),
                    Mode::DryRun(most) => {
                        if piece.rows_kept.iter().map(RecordBatch::num_rows).sum::<usize>() < *most {
                            piece.rows_kept.push(batch);
                        }
                    }
                }
                Ok(())
            })?;
            piece.report = report;
            piece.report.rejections.iter_mut().for_each(|rejection| rejection.record += first_record);
            Ok(piece)
        });
        running.await
    }

    pub(super) async fn on_worker<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.pipe.workers.run(self.bound.definition.id, work).await
    }

    /// Blocks while `batch` is encoded, and counts it in `piece`.
    pub(super) fn write_rows(&self, stage: &Stage, batch: RecordBatch, piece: &mut Piece) -> Result<()> {
        let (_, columns, rows) = batch.into_parts();
        piece.filled.add(&Filled::of(&columns));
        stage.write_rows(
            self.bound.table(),
            &self.bound.target.to_storage(columns)?,
            &self.pipe.workers.pool,
        )?;
        piece.rows_written += rows as u64;
        Ok(())
    }
}

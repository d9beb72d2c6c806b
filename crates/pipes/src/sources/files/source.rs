//! Runs a load.
//!
//! Inputs are read one after another without waiting for commits, so many small files share one. If a rival
//! load commits part of a file first, this one is fenced on that file and goes on from the rival's position.

use std::sync::Arc;

use datafusion_pipes_source::{Chunk, Input, Reader};
use datafusion_pipes_table::Table;
use uuid::Uuid;

use super::file::{self, File, Start, report};
use super::{Load, LoadProgress, LoadReport, OnError, UnfinishedFile};
use crate::definitions::PipeDefinition;
use crate::error::{Error, Result};
use crate::ingest::{Batch, BoundPipe, Chunks, Committer, InputKind, Lane, RunningPipe, Work, blocking};

impl Load {
    /// Loads everything, and returns once it is committed.
    ///
    /// It stops at the first input that cannot be read. What came before is committed even then.
    pub async fn run(self) -> Result<LoadReport> {
        let pipe = self.engine.ingest.pipe(&self.engine.pipe_name(&self.pipe).await?);
        let inputs = self.inputs().await?;
        let _turn =
            if inputs.iter().any(Input::is_repeatable) { Some(pipe.start_loading().await) } else { None };
        let bound = pipe.checked(&self.engine).await?;
        let mut running = Running {
            load: &self,
            pipe: &pipe,
            pipe_id: bound.definition.id,
            committer: self.engine.committer(bound.table()),
            progress: LoadProgress { bytes_read: 0, total_bytes: inputs.iter().map(Input::size).sum() },
        };
        let error_table = bound.error_table_name();
        drop(bound);

        let mut files: Vec<File> = inputs.into_iter().map(File::new).collect();
        while files.iter().any(|file| !file.is_done) {
            running.pass(&mut files).await?;
        }
        Ok(report(files, error_table))
    }
}

struct Running<'a> {
    load: &'a Load,
    pipe: &'a Arc<RunningPipe>,
    pipe_id: Uuid,
    committer: Arc<Committer>,
    progress: LoadProgress,
}

impl Running<'_> {
    /// Reads every file that is not done, and waits for the commits. Those that a rival moved stay to be done.
    async fn pass(&mut self, files: &mut [File]) -> Result<()> {
        let table = self.committer.current_table().await?;
        // After the table: DROP PIPE removes the definition first, so positions that it removed never pass for new.
        check_same_pipe(&self.pipe.checked(&self.load.engine).await?.definition, self.pipe_id)?;
        let mut stop = Ok(());
        for file in files.iter_mut().filter(|file| !file.is_done) {
            let attempts = file.lanes.len();
            match self.read(file, &table).await {
                Err(_) if file.lanes.len() > attempts && file.is_fenced() => {}
                Err(error) => {
                    stop = Err(error);
                    break;
                }
                Ok(()) => {}
            }
        }

        self.committer.hurry();
        for file in files.iter_mut().filter(|file| !file.is_done) {
            let Some(lane) = file.lanes.last() else { continue };
            match lane.settled().await {
                Ok(()) => file.is_done = true,
                Err(_) if file.is_fenced() => {}
                Err(error) => return Err(error),
            }
        }
        stop
    }

    async fn read(&mut self, file: &mut File, table: &Table) -> Result<()> {
        let (lane, reader) = self.open(&file.input, table).await?;
        let mut chunks = Chunks::of(reader);
        file.lanes.push(Arc::clone(&lane));
        loop {
            let chunk = chunks.next().await?;
            self.progress.bytes_read += chunks.bytes_read.saturating_sub(file.bytes_read);
            file.bytes_read = file.bytes_read.max(chunks.bytes_read);
            (self.load.on_progress)(self.progress);
            let Some(chunk) = chunk else { break };
            self.submit(&lane, chunk).await?;
        }
        file.unfinished = chunks.unfinished.map(|part| UnfinishedFile {
            file: file.input.name().to_owned(),
            line: part.line,
            bytes: part.bytes,
        });
        Ok(())
    }

    /// A lane at the input's stored position, and a reader that goes on from there.
    async fn open(&self, input: &Input, table: &Table) -> Result<(Arc<Lane>, Reader)> {
        let (kind, key) = if input.is_repeatable() {
            (InputKind::File, input.name().to_owned())
        } else {
            (InputKind::Stream, Uuid::new_v4().to_string())
        };
        let id = kind.id(self.pipe_id, &key);
        let stored = table.position(&id).await?;
        let lane = Lane::resume(id.clone(), kind, input.name(), stored.as_ref())?;

        let (opened, limits, force) = (input.clone(), self.load.engine.limits(), self.load.force);
        let bookmark = lane.committed().progress.bookmark;
        let (reader, start) = blocking(move || file::open(&opened, bookmark.as_ref(), limits, force)).await?;
        let lane = match start {
            Start::Resumed => lane,
            Start::Afresh => Lane::restart(id, kind, input.name(), stored.as_ref()),
        };
        Ok((self.committer.enlist(lane), reader))
    }

    async fn bound(&self) -> Result<Arc<BoundPipe>> {
        let bound = self.pipe.accepting(&self.load.engine).await?;
        check_same_pipe(&bound.definition, self.pipe_id)?;
        Ok(bound)
    }

    async fn submit(&self, lane: &Arc<Lane>, chunk: Chunk) -> Result<()> {
        let (batch, mark) = Batch::read(chunk);
        let work = Work { pipe: Arc::clone(self.pipe), bound: self.bound().await?, batch, ran: None };
        if self.load.on_error == OnError::Continue {
            return self.committer.submit(lane, mark, Some(work)).await;
        }
        let first_bad = self.committer.submit_until_bad(lane, mark, work).await?;
        first_bad.map_or(Ok(()), |bad| {
            Err(Error::invalid_input(format!(
                "{bad}\nThe load stopped there, with the lines before it committed. Correct the record and load again to go on."
            )))
        })
    }
}

pub(super) fn check_same_pipe(pipe: &PipeDefinition, id: Uuid) -> Result<()> {
    if pipe.id != id {
        return Err(Error::invalid_input(format!(
            "pipe {} was dropped and created again during the load, and has forgotten its files; start the load again",
            pipe.name
        )));
    }
    Ok(())
}

//! The file source: reads a list of files from their stored positions on.
//!
//! It does not wait for commits between files, so many small files share one. It takes them a *window* at a time, and
//! reads one while the last is committed, so only those two have writers. If another load commits part of a file
//! first, this one is fenced on that file, and a later pass goes on from the other's position.

use std::sync::Arc;

use crate::sources::Connected;
use datafusion_pipes_source::{Account, Input, Stamp};
use datafusion_pipes_table::Table;
use futures::future::BoxFuture;
use serde_json::json;
use uuid::Uuid;

use super::part::{Extent, OpenOptions, Part, Start};
use super::reader::{End, Event, FileReader, Order};
use super::{BOOKMARK, FILE, IDENTITY, LoadProgress, READ_ONCE, STAMP};
use crate::commit::{InputProperties, InputWriter, SourcePosition, Summary};
use crate::error::{Error, Result};
use crate::runtime::Chunk;
use crate::sources::{Source, SourceContext, SourceError, UnfinishedFile};

/// A file takes about 12 KB from when it is opened until it is committed.
pub(super) const WINDOW_FILES: usize = 2048;

pub(super) type OnProgress = Arc<dyn Fn(LoadProgress) + Send + Sync>;

pub(super) struct FileSource {
    pub(super) files: Vec<File>,
    pub(super) options: OpenOptions,
    pub(super) on_progress: OnProgress,
    pub(super) progress: LoadProgress,
    /// What was committed of the files that are [retired](Self::retire), and how many of them had records.
    pub(super) committed: Summary,
    pub(super) files_loaded: usize,
}

/// One input, and what the passes have made of it.
pub(super) struct File {
    pub(super) input: Input,
    /// One for each time that it was opened, until it is retired.
    pub(super) writers: Vec<Arc<InputWriter>>,
    pub(super) account: Account,
    /// Why a watched file could not be read to its end.
    pub(super) error: Option<Error>,
    /// Whether all that it holds is committed.
    pub(super) is_done: bool,
    bytes_read: u64,
    /// Its writer in this pass, until the file is open.
    resumed: Option<Box<InputWriter>>,
}

impl File {
    pub(super) fn new(input: Input) -> Self {
        Self {
            input,
            writers: Vec::new(),
            account: Account::default(),
            error: None,
            is_done: false,
            bytes_read: 0,
            resumed: None,
        }
    }

    /// Whether it must be read again, from the position that another load has stored.
    pub(super) fn is_fenced(&self) -> bool {
        self.input.is_repeatable() && self.writers.last().is_some_and(|writer| writer.is_fenced())
    }

    /// The incomplete record that the file ends in, if any.
    pub(super) fn unfinished(&self) -> Option<UnfinishedFile> {
        let Account { unfinished, awaits_line_end, .. } = self.account;
        unfinished.map(|(line, bytes)| UnfinishedFile {
            file: self.input.name().to_owned(),
            line,
            bytes,
            awaits_line_end,
        })
    }
}

impl Source for FileSource {
    /// Returns once every file is committed. After an error, what was accepted before it is committed.
    fn run<'a>(&'a mut self, context: &'a mut SourceContext) -> BoxFuture<'a, Result<(), SourceError>> {
        Box::pin(async move {
            while !self.is_done() {
                let read = self.pass(context).await;
                context.commit_now();
                self.settle(&self.not_done()).await?;
                read?;
            }
            Ok(())
        })
    }
}

impl Connected for FileSource {
    fn properties(&self) -> &'static InputProperties {
        FILE
    }
}

impl FileSource {
    pub(super) fn new(inputs: Vec<Input>, options: OpenOptions) -> Self {
        let progress = LoadProgress { bytes_read: 0, total_bytes: inputs.iter().map(Input::size).sum() };
        let files = inputs.into_iter().map(File::new).collect();
        Self {
            files,
            options,
            on_progress: Arc::new(|_| {}),
            progress,
            committed: Summary::default(),
            files_loaded: 0,
        }
    }

    /// Whether the files are those of a watched folder. Each is then stamped at its end and skipped while it has that
    /// stamp, and one that cannot be read holds up no other.
    fn is_watched(&self) -> bool {
        self.options.read.is_watched
    }

    pub(super) fn is_done(&self) -> bool {
        self.files.iter().all(|file| file.is_done)
    }

    fn not_done(&self) -> Vec<usize> {
        (0..self.files.len()).filter(|&id| !self.files[id].is_done).collect()
    }

    /// Adds up what the writers of a file have committed, and lets go of them.
    pub(super) fn retire(&mut self, id: usize) {
        let before = self.committed.counts.records;
        for writer in std::mem::take(&mut self.files[id].writers) {
            self.committed.add(&writer.summary());
        }
        self.files_loaded += usize::from(self.committed.counts.records > before);
    }

    /// Retires each file that is done. They go by number, so that the report does not depend on the order of commits.
    pub(super) fn retire_done(&mut self) {
        for id in 0..self.files.len() {
            if self.files[id].is_done {
                self.retire(id);
            }
        }
    }

    /// Waits for the commits of these files, and retires each that is then done.
    async fn settle(&mut self, ids: &[usize]) -> Result<()> {
        for &id in ids {
            let Some(writer) = self.files[id].writers.last() else { continue };
            match writer.settled().await {
                Ok(()) => {
                    self.files[id].is_done = true;
                    self.retire(id);
                }
                // The context of a watched folder keeps the writer, and reports its error.
                Err(_) if self.is_watched() || self.files[id].is_fenced() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Records that the first `bytes` of a file have been read.
    pub(super) fn note_read(&mut self, id: usize, bytes: u64) {
        let file = &mut self.files[id];
        self.progress.bytes_read += bytes.saturating_sub(file.bytes_read);
        file.bytes_read = file.bytes_read.max(bytes);
    }

    /// Submits every file that is not done, without waiting for the last commits.
    ///
    /// An error ends its file and the later ones. Earlier files are still read to their end.
    pub(super) async fn pass(&mut self, context: &mut SourceContext) -> Result<(), SourceError> {
        let (ids, mut committing) = (self.not_done(), [].as_slice());
        let mut windows = ids.chunks(WINDOW_FILES).peekable();
        while let Some(window) = windows.next() {
            self.read(context, window).await?;
            if windows.peek().is_some() {
                self.settle(std::mem::replace(&mut committing, window)).await?;
                context.commit_now();
                context.close_settled();
                if self.is_watched() {
                    context.check().await?;
                }
            }
        }
        Ok(())
    }

    async fn read(&mut self, context: &mut SourceContext, ids: &[usize]) -> Result<(), SourceError> {
        let (table, mut parts, mut outcome) = (context.table().await?, Vec::new(), Ok(()));
        for &id in ids {
            match self.resume(context, &table, id).await {
                Ok(part) => parts.extend(part),
                Err(error) => {
                    outcome = Err(error.into());
                    break;
                }
            }
        }
        let order = if context.stops_at_bad_record() { Order::Strict } else { Order::Interleaved };
        let mut reader = FileReader::new(parts, self.options.clone(), order, context.cores);
        while let Some((id, event)) = reader.next().await? {
            match self.handle(context, id, event).await {
                Ok(()) => {}
                Err(SourceError::Retryable(error)) if self.is_watched() && error.is_undecodable() => {
                    self.files[id].error = Some(error);
                    reader.skip(id);
                }
                Err(error) if self.is_watched() => return Err(error),
                Err(_) if self.files[id].resumed.is_none() && self.files[id].is_fenced() => reader.skip(id),
                Err(error) => {
                    reader.stop_at(id);
                    // Any further error is that of an earlier file, and takes its place.
                    outcome = Err(error);
                }
            }
        }
        outcome
    }

    /// Looks up a file's position, and says what is to be read of it.
    async fn resume(&mut self, context: &SourceContext, table: &Table, id: usize) -> Result<Option<Part>> {
        let is_watched = self.is_watched();
        let File { input, resumed, .. } = &mut self.files[id];
        let writer = if input.is_repeatable() {
            context.resume(table, input.name()).await?
        } else {
            InputWriter::new(
                READ_ONCE.id(context.pipe.id, &Uuid::new_v4().to_string()),
                READ_ONCE,
                input.name(),
            )
        };
        if is_watched && writer.position::<Stamp>(STAMP)? == input.stamp() {
            return Ok(None);
        }
        let extent = Extent::After(resumed.insert(Box::new(writer)).position(BOOKMARK)?);
        Ok(Some(Part { id, input: input.clone(), extent }))
    }

    async fn handle(
        &mut self,
        context: &mut SourceContext,
        id: usize,
        event: Event,
    ) -> Result<(), SourceError> {
        let (is_watched, file) = (self.is_watched(), &mut self.files[id]);
        let (chunk, bytes_read) = match event {
            Event::Opened(start) => {
                let open = |at: Box<InputWriter>| {
                    context.open(if start == Start::Restarted { at.restarted() } else { *at })
                };
                file.writers.extend(file.resumed.take().map(open));
                return Ok(());
            }
            Event::Failed(error) if is_watched => {
                file.error = Some(error);
                return Ok(());
            }
            Event::Failed(error) => return Err(error.into()),
            Event::Chunk(chunk, bytes_read) => (Some(chunk), bytes_read),
            Event::Ended(End { bytes_read, account, .. }) => {
                file.account = account;
                let stamp = file.input.stamp().filter(|_| is_watched && account.unfinished.is_none());
                let position = SourcePosition::default().with(STAMP, json!(stamp));
                (
                    stamp.map(|_| Chunk::empty(position.with(IDENTITY, json!(file.input.identity())))),
                    bytes_read,
                )
            }
        };
        self.note_read(id, bytes_read);
        (self.on_progress)(self.progress);
        match chunk.zip(self.files[id].writers.last()) {
            Some((chunk, writer)) => context.submit(writer, chunk).await,
            None => Ok(()),
        }
    }
}

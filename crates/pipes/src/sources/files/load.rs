//! A load: the file source, run on the files that its caller names until it has caught up.

use std::collections::{BTreeMap, HashSet};
use std::fmt::{self, Debug, Formatter};
use std::io::Read;
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion_pipes_exec::table::SqlTable;
use datafusion_pipes_source::{Input, Listing, Wanted};
use uuid::Uuid;

use super::part::{IfChanged, OpenOptions};
use super::renames::{Scope, follow};
use super::source::{FileSource, OnProgress};
use super::{LoadProgress, LoadReport};
use crate::context::definitions::PipeDefinition;
use crate::error::{Error, Result};
use crate::runtime::Runtime;
use crate::sources::{Owner, RunOptions, Source, SourceContext, SourceError};

const ABORT_ADVICE: &str =
    "The load stopped there, with the lines before it committed. Correct the record and load again to go on.";

/// A load that is being set up. [`Pipes::load`](crate::Pipes::load) starts one.
///
/// Loading a file again adds only what has been appended to it, even if it has since been renamed or compressed.
#[must_use = "a load does nothing until it is run"]
pub struct Load {
    pub(super) runtime: Arc<Runtime>,
    pub(super) pipe: String,
    pub(super) on_error: OnError,
    named: Vec<Named>,
    options: BTreeMap<String, String>,
    pub(super) if_changed: IfChanged,
    on_progress: OnProgress,
}

enum Named {
    Pattern(String),
    Reader(Input),
}

/// What a load does about a bad record.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnError {
    /// Sets it aside in `ERROR_TABLE(t)`, and goes on.
    #[default]
    Continue,
    /// Commits the lines before it, and fails. Once it is corrected, the same load goes on from there.
    Abort,
}

impl Load {
    pub(crate) fn new(runtime: &Arc<Runtime>, pipe: &str) -> Self {
        Self {
            runtime: Arc::clone(runtime),
            pipe: pipe.to_owned(),
            on_error: OnError::default(),
            named: Vec::new(),
            options: BTreeMap::new(),
            if_changed: IfChanged::SuggestForce,
            on_progress: Arc::new(|_| {}),
        }
    }

    /// Adds a file, a folder, a glob or an object-store URL.
    pub fn file(mut self, pattern: impl Into<String>) -> Self {
        self.named.push(Named::Pattern(pattern.into()));
        self
    }

    /// Adds a stream, such as standard input. It cannot be recognised later, so loading it again repeats its rows.
    pub fn reader(mut self, name: &str, reader: impl Read + Send + 'static) -> Self {
        self.named.push(Named::Reader(Input::from_reader(name, Box::new(reader))));
        self
    }

    /// Sets an option of `FILE_FORMAT`, such as `ENCODING`, in place of the pipe's own. Its value may be in single quotes.
    pub fn option(mut self, name: &str, value: impl AsRef<str>) -> Self {
        let value = value.as_ref();
        let unquoted =
            value.strip_prefix('\'').and_then(|it| it.strip_suffix('\'')).filter(|it| !it.contains('\''));
        self.options.insert(name.trim().to_ascii_lowercase(), unquoted.unwrap_or(value).to_owned());
        self
    }

    /// Whether to load a file again from its start, instead of failing, when its loaded part has changed.
    /// The rows that it gave before stay in the table.
    pub fn force(mut self, force: bool) -> Self {
        self.if_changed = if force { IfChanged::Restart } else { IfChanged::SuggestForce };
        self
    }

    /// What to do about a bad record.
    pub fn on_error(mut self, on_error: OnError) -> Self {
        self.on_error = on_error;
        self
    }

    /// Calls `on_progress` after each chunk that is read.
    pub fn on_progress(mut self, on_progress: impl Fn(LoadProgress) + Send + Sync + 'static) -> Self {
        self.on_progress = Arc::new(on_progress);
        self
    }

    /// Loads everything, and returns once it is committed.
    ///
    /// It stops at the first input that cannot be read. What came before is committed even then.
    pub async fn run(self) -> Result<LoadReport> {
        // In a task, or a caller on the main thread would have to be woken for each chunk.
        SpawnedTask::spawn(self.land()).join_unwind().await.map_err(Error::stopped)?
    }

    async fn land(self) -> Result<LoadReport> {
        let pipe = self.runtime.pipe(&self.runtime.context.pipe_name(&self.pipe).await?);
        let Listing { inputs, hidden } = self.inputs().await?;
        let can_race = inputs.iter().any(Input::is_repeatable);
        let _turn = if can_race { Some(pipe.take_turn().await) } else { None };

        let bound = pipe.checked().await?;
        let mut source = self.source(inputs, &bound.definition, bound.plan.wanted())?;
        let stop_at_bad_record = (self.on_error == OnError::Abort).then(|| ABORT_ADVICE.to_owned());
        let options = RunOptions { stop_at_bad_record, ..RunOptions::default() };
        let (definition, target) = (bound.definition.clone(), bound.target.clone());
        let (filled, owner) = ((&definition, target.table()), LoadOwner(definition.id));
        let mut context = SourceContext::new(&self.runtime, &pipe, filled, &source, owner, options);
        // A long load must not keep the first binding's lookup indexes alive.
        drop(bound);

        self.follow_renames(&mut source, &mut context).await?;
        source.run(&mut context).await.map_err(SourceError::into_error)?;
        context.check_is_published().await?;
        Ok(report(source, hidden, &definition, &target))
    }

    /// Everything to read, in the order given. A file that is named twice is read once.
    pub(super) async fn inputs(&self) -> Result<Listing> {
        let mut all = Listing::default();
        for named in &self.named {
            match named {
                Named::Pattern(pattern) => {
                    let Listing { inputs, hidden } = self.runtime.context.expand(pattern).await?;
                    all.inputs.extend(inputs);
                    all.hidden += hidden;
                }
                Named::Reader(input) => all.inputs.push(input.clone()),
            }
        }
        let mut seen = HashSet::new();
        let first = all.inputs.iter().filter(|&input| !input.is_repeatable() || seen.insert(input.name()));
        all.inputs = first.cloned().collect();
        Ok(all)
    }

    /// The pipe's options, with the load's in their place.
    pub(super) fn file_format(&self, pipe: &PipeDefinition) -> BTreeMap<String, String> {
        pipe.copy.file_format.clone().into_iter().chain(self.options.clone()).collect()
    }

    pub(super) fn source(
        &self,
        inputs: Vec<Input>,
        pipe: &PipeDefinition,
        wanted: Wanted,
    ) -> Result<FileSource> {
        let limits = self.runtime.context.limits();
        let options = OpenOptions::new(&self.file_format(pipe), wanted, limits, self.if_changed)?;
        let mut source = FileSource::new(inputs, options);
        source.on_progress = Arc::clone(&self.on_progress);
        Ok(source)
    }

    pub(super) async fn follow_renames(
        &self,
        source: &mut FileSource,
        context: &mut SourceContext,
    ) -> Result<()> {
        let mut inputs: Vec<_> = source.files.iter().map(|file| file.input.clone()).collect();
        if inputs.iter().any(Input::is_repeatable) {
            let scope = Scope::Anywhere(&self.runtime.context);
            follow(context, &mut inputs, &scope, &source.options.read)
                .await
                .map_err(SourceError::into_error)?;
            source.files.iter_mut().zip(inputs).for_each(|(file, input)| file.input = input);
        }
        Ok(())
    }
}

/// Holds the id that the pipe had when the load began.
pub(super) struct LoadOwner(pub(super) Uuid);

impl Owner for LoadOwner {
    fn check_pipe(&self, pipe: &PipeDefinition) -> Result<()> {
        if pipe.id != self.0 {
            return Err(Error::invalid_input(format!(
                "pipe {} was dropped and created again during the load, and has forgotten its files; start the load again",
                pipe.name
            )));
        }
        Ok(())
    }
}

pub(super) fn report(
    mut source: FileSource,
    hidden_names: usize,
    pipe: &PipeDefinition,
    target: &SqlTable,
) -> LoadReport {
    (0..source.files.len()).for_each(|id| source.retire(id));
    let FileSource { files, committed: total, files_loaded, .. } = source;
    let mut report =
        LoadReport { files_loaded, files_skipped: files.len() - files_loaded, ..LoadReport::default() };
    for file in files {
        report.unfinished.extend(file.unfinished());
        report.skipped_rows.add(file.account.skipped);
    }
    LoadReport {
        hidden_names,
        error_table: pipe.error_table_name(target),
        unfilled_columns: total.unfilled(pipe.columns_to_fill(target)),
        records: total.counts.records,
        rows_inserted: total.counts.rows,
        records_filtered: total.counts.filtered,
        records_rejected: total.counts.rejected,
        first_rejected: total.first_rejected,
        ..report
    }
}

impl Debug for Load {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.debug_struct("Load").field("pipe", &self.pipe).finish_non_exhaustive()
    }
}

//! A watched folder: runs the file source on each listing. A file is not opened again while its stamp stays the same.
//!
//! A file that cannot be read holds up no other. It shows in the status and in the lag until it is dealt with.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::sources::Connected;
use datafusion_pipes_source::{FileFormat, Folder, Input, Stamp};
use datafusion_pipes_sql::statement::Reposition;
use futures::future::{self, BoxFuture};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::part::{IfChanged, OpenOptions};
use super::renames::{Followed, Scope, follow};
use super::source::{File, FileSource};
use super::{BOOKMARK, FILE, FOLLOWED, STAMP};
use crate::commit::{InputProperties, InputState, SourcePosition};
use crate::context::definitions::ConnectorDefinition;
use crate::context::{Context, ObjectName, Options};
use crate::error::{Error, Result};
use crate::sources::{Moves, Positions, Source, SourceContext, SourceError, UnfinishedFile, Until};

const DEFAULT_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Without a `poll_interval`, a slow listing is followed by a sleep of this many times its duration.
const SLEEP_PER_LISTING: u32 = 4;
/// After this long, an unchanged file that could not be read is tried again, and one that is cut off is reported.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);
/// A copy of a loaded file waits this long for its original to be removed or truncated. One that is being written waits longer.
const COPY_WAIT: Duration = Duration::from_secs(2);
const LONGEST_COPY_WAIT: Duration = Duration::from_mins(1);

pub(crate) fn connect(
    context: &Arc<Context>,
    _: &ConnectorDefinition,
    options: &mut Options,
) -> Result<Box<dyn Connected>> {
    options.allow(FileFormat::options());
    Ok(Box::new(WatchedFolder {
        context: Arc::clone(context),
        folder: Folder::new(options.required("path")?, options.text("pattern"))?,
        poll_interval: options.duration("poll_interval")?,
        complete: HashMap::new(),
        incomplete: BTreeMap::new(),
        uncommitted: Vec::new(),
        followed: HashSet::new(),
        copies: HashMap::new(),
    }))
}

struct WatchedFolder {
    context: Arc<Context>,
    folder: Folder,
    poll_interval: Option<Duration>,
    /// The versions that have been read to their end.
    complete: HashMap<String, Stamp>,
    /// The files that could not be, each with the time of that attempt.
    incomplete: BTreeMap<String, (File, Instant)>,
    /// The versions whose rows may still wait for their commit.
    uncommitted: Vec<Input>,
    /// The names that files were renamed to.
    followed: HashSet<String>,
    /// The files that may be copies, each with when it was first seen.
    copies: HashMap<String, tokio::time::Instant>,
}

impl Source for WatchedFolder {
    fn run<'a>(&'a mut self, context: &'a mut SourceContext) -> BoxFuture<'a, Result<(), SourceError>> {
        Box::pin(async move {
            context.outlives_undecodable = true;
            (self.complete, self.followed) = Default::default();
            for (name, state) in context.positions().await?.scan() {
                if has(&state, FOLLOWED) {
                    self.followed.insert(name.clone());
                }
                self.complete.extend(state.get(STAMP)?.map(|stamp| (name, stamp)));
            }
            loop {
                let began = Instant::now();
                let (files, left_out) = self.list().await?;
                let default_interval = DEFAULT_POLL_INTERVAL.max(began.elapsed() * SLEEP_PER_LISTING);
                let broken = self.incomplete.len();
                self.read_new(context, &files, &left_out).await?;
                // A file is known to be mended only once the workers have decoded it.
                if context.until == Until::CaughtUp || self.incomplete.len() < broken {
                    context.flush().await?;
                }
                self.note_undecodable(context, &files);
                match (self.problem(context), context.until) {
                    (Some(error), Until::CaughtUp) => return Err(error.into()),
                    (Some(error), Until::Stopped) => context.report_problem(&error).await,
                    (None, Until::Stopped) => context.report_healthy().await,
                    (None, Until::CaughtUp) => {
                        context
                            .unfinished
                            .extend(self.incomplete.values().filter_map(|(file, _)| file.unfinished()));
                        return Ok(());
                    }
                }
                context.sleep(self.poll_interval.unwrap_or(default_interval)).await?;
            }
        })
    }

    fn lag<'a>(&'a self, stored: &'a Positions) -> BoxFuture<'a, Result<Option<u64>>> {
        Box::pin(async move {
            let mut lag = 0;
            for file in self.list().await?.0 {
                let stamp = stored.get(file.name()).map(|state| state.get::<Stamp>(STAMP)).transpose()?;
                lag += u64::from(stamp.flatten() != file.stamp());
            }
            Ok(Some(lag))
        })
    }
}

impl Connected for WatchedFolder {
    fn properties(&self) -> &'static InputProperties {
        FILE
    }

    fn normalized_option(&self) -> Option<(&'static str, String)> {
        Some(("path", self.folder.location().to_owned()))
    }

    fn check_sink<'a>(&'a self, _: &'a ObjectName, folder: Option<&'a str>) -> BoxFuture<'a, Result<()>> {
        let mut written = [self.context.warehouse.location()].into_iter().chain(folder);
        Box::pin(future::ready(match written.find(|location| self.folder.contains(location)) {
            Some(location) => Err(Error::invalid_input(format!(
                "it would read its own output, since {location} is within {}; watch another folder",
                self.folder.location()
            ))),
            None => Ok(()),
        }))
    }

    fn describe(&self, stored: &Positions) -> Result<Value> {
        // A name that was reset, or whose file was renamed, keeps an empty position.
        let mut count = 0;
        let files = stored.scan().filter(|(_, state)| has(state, BOOKMARK) || has(state, STAMP));
        let latest = files.inspect(|_| count += 1).max_by_key(|(_, state)| state.committed_on);
        Ok(json!({ "files": count, "latest": latest.map(|(file, _)| file) }))
    }

    fn reposition<'a>(
        &'a self,
        stored: &'a Positions,
        change: &'a Reposition,
    ) -> BoxFuture<'a, Result<Moves>> {
        Box::pin(async move {
            let named = match change {
                Reposition::Reset { to: Some(_), .. } => {
                    return Err(Error::invalid_input("a folder has no EARLIEST or LATEST; leave out TO"));
                }
                Reposition::Skip { input: None } => {
                    return Err(Error::invalid_input("say which file to pass over, as in SKIP 'day-1.json'"));
                }
                Reposition::Reset { input: None, .. } => {
                    return Ok(stored.scan().map(|(file, _)| (file, InputState::new())).collect());
                }
                Reposition::Reset { input: Some(named), .. } | Reposition::Skip { input: Some(named) } => {
                    named
                }
            };
            let (mut files, _) = self.list().await?;
            files.retain(|file| file.name() == named || file.name().ends_with(&format!("/{named}")));
            let [file] = files.as_slice() else {
                return Err(Error::invalid_input(format!(
                    "{} files of the source are called '{named}'; give the full path of one",
                    files.len()
                )));
            };
            Ok(vec![match change {
                Reposition::Skip { .. } => {
                    stored.moved(file.name(), SourcePosition::default().with(STAMP, json!(file.stamp())))
                }
                Reposition::Reset { .. } => (file.name().to_owned(), InputState::new()),
            }])
        })
    }
}

impl WatchedFolder {
    /// The files to read, and those that the pattern leaves out.
    async fn list(&self) -> Result<(Vec<Input>, Vec<Input>)> {
        let all = self.folder.list(&|url| self.context.input_store(url)).await?;
        Ok(all
            .into_iter()
            .partition(|input| self.folder.takes(input) || self.followed.contains(input.name())))
    }

    async fn read_new(
        &mut self,
        context: &mut SourceContext,
        taken: &[Input],
        left_out: &[Input],
    ) -> Result<(), SourceError> {
        context.close_settled();
        self.uncommitted.retain(|input| context.is_open(input.name()));
        if self.may_have_rotated(taken) {
            context.flush().await?;
            context.close_settled();
        }
        let mut due = self.due(context, taken);
        if due.is_empty() {
            return Ok(());
        }

        let bound = context.binding().await?;
        let (format, wanted) = (&bound.definition.copy.file_format, bound.plan.wanted());
        let options = OpenOptions::new(format, wanted, self.context.limits(), IfChanged::Report)?;
        drop(bound);
        let Followed { moved, copies } =
            follow(context, &mut due, &Scope::Folder { taken, left_out }, &options.read).await?;
        for (name, is_heir) in moved {
            self.complete.remove(&name);
            _ = if is_heir { self.followed.insert(name) } else { self.followed.remove(&name) };
        }
        if context.until == Until::Stopped {
            self.hold_back(&mut due, copies);
        }

        let mut source = FileSource::new(due, options);
        source.pass(context).await?;
        for file in source.files {
            let name = file.input.name().to_owned();
            context.skipped += file.account.skipped;
            self.uncommitted.extend(context.is_open(&name).then(|| file.input.clone()));
            if file.error.is_some() && file.input.is_outdated() {
                // It was rotated after the listing, which the next one will show.
                continue;
            }
            if file.error.is_some() || file.account.unfinished.is_some() {
                self.incomplete.insert(name, (file, Instant::now()));
            } else {
                self.complete.extend(file.input.stamp().map(|stamp| (name, stamp)));
            }
        }
        Ok(())
    }

    /// Leaves `copies` for a later listing, by which one that is a rotation or a move will have shown that.
    fn hold_back(&mut self, due: &mut Vec<Input>, copies: HashSet<String>) {
        let seen = |name| {
            let first_seen = self.copies.get(&name).copied().unwrap_or_else(tokio::time::Instant::now);
            (name, first_seen)
        };
        self.copies = copies.into_iter().map(seen).collect();
        due.retain(|input| {
            let wait = if input.was_written_within(COPY_WAIT) { LONGEST_COPY_WAIT } else { COPY_WAIT };
            self.copies.get(input.name()).is_none_or(|first_seen| first_seen.elapsed() >= wait)
        });
    }

    /// Whether a file with uncommitted rows may now have another name, under which only its position can show it.
    fn may_have_rotated(&self, listed: &[Input]) -> bool {
        let is_new =
            |it: &Input| !self.complete.contains_key(it.name()) && !self.incomplete.contains_key(it.name());
        let has_new = LazyCell::new(|| listed.iter().any(is_new));
        self.uncommitted.iter().any(|read| match listed.binary_search_by(|it| it.name().cmp(read.name())) {
            Ok(at) if listed[at].stamp() == read.stamp() => false,
            Ok(at) => {
                let identities = read.identity().zip(listed[at].identity());
                listed[at].size() < read.size()
                    || identities.is_some_and(|(old, new)| old.is_other_file_than(&new))
                    || *has_new
            }
            Err(_) => true,
        })
    }

    /// The files to read now. Those that are incomplete and not among them stay so, if they are still there.
    fn due(&mut self, context: &SourceContext, listed: &[Input]) -> Vec<Input> {
        let (mut due, mut earlier) = (Vec::new(), std::mem::take(&mut self.incomplete));
        for input in listed.iter().filter(|input| self.complete.get(input.name()).copied() != input.stamp()) {
            let known = earlier.remove_entry(input.name());
            let is_worth_a_try = known.as_ref().is_none_or(|(_, (file, tried))| {
                file.input.stamp() != input.stamp()
                    || (file.error.is_some() && tried.elapsed() >= RETRY_INTERVAL)
                    || (file.account.awaits_line_end && !input.may_be_growing())
            });
            // What an open file has grown by waits for the commit of the part before.
            if is_worth_a_try && !context.is_open(input.name()) {
                due.push(input.clone());
            } else {
                self.incomplete.extend(known);
            }
        }
        due
    }

    /// A Parquet file is decoded on the workers, so its damage may show only after it was read to its end.
    fn note_undecodable(&mut self, context: &mut SourceContext, listed: &[Input]) {
        for (name, error) in context.close_undecodable() {
            let stamp = self.complete.remove(&*name);
            // Any other version of the file is read at the next listing.
            if let Some(input) = listed.iter().find(|input| input.name() == &*name && input.stamp() == stamp)
            {
                let mut file = File::new(input.clone());
                file.error = Some(error);
                self.incomplete.insert(name.to_string(), (file, Instant::now()));
            }
        }
    }

    /// The error of the first file that cannot be read, with its remedy.
    fn problem(&self, context: &SourceContext) -> Option<Error> {
        let mut errors = self.incomplete.iter().filter_map(|(name, (file, tried))| {
            // A file that ends in the middle of a record is at first taken to be still being written.
            let is_stuck = context.until == Until::Stopped && tried.elapsed() >= RETRY_INTERVAL;
            let cut_off = file.unfinished().filter(|it| is_stuck && !it.awaits_line_end).map(
                |UnfinishedFile { line, .. }| {
                    Error::invalid_input(format!("{name}:{line}: the file is cut off, and is not growing"))
                },
            );
            Some((name, file.error.clone().or(cut_off)?))
        });
        let (file, error) = errors.next()?;
        let (pipeline, file) = (&context.pipe.name, file.replace('\\', "\\\\").replace('\'', "''"));
        let message = format!(
            "{error}; the other files go on. Mend or remove it, pass over it with ALTER PIPELINE {pipeline} SKIP '{file}', \
             or read all of it again with RESET in place of SKIP"
        );
        let first = Error::new(error.kind(), message);
        Some(match errors.count() {
            0 => first,
            others => first.context(format!("{} files cannot be read, and this is the first", others + 1)),
        })
    }
}

fn has(state: &InputState, field: &str) -> bool {
    matches!(state.get::<IgnoredAny>(field), Ok(Some(_)))
}

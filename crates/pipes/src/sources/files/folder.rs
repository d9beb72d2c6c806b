//! A watched folder. Each file is read as a load reads it, and is not opened again while its stamp stays the same.
//!
//! A file that cannot be read holds up no other: it shows in the status and in the lag until it is dealt with.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion_pipes_source::{self as source, Folder, Input, Stamp};
use datafusion_pipes_sql::statement::Reposition;
use datafusion_pipes_table::Table;
use futures::future::BoxFuture;
use serde_json::{Value, json};

use super::{Connector, Feed};
use crate::UnfinishedFile;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::ingest::{Batch, Chunks, InputKind, Mark, Progress, blocking};
use crate::pipeline::intake::{Intake, Until};
use crate::pipeline::positions::Positions;
use crate::pipeline::{Fault, Options, Pipeline, Sink};

const DEFAULT_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Unless told how often to list a folder, we rest this many times as long as a listing takes, if that is longer.
const REST_PER_LISTING: u32 = 4;
/// How soon a file that could not be read is tried again, though it has not changed, and one that is cut off is reported.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) struct Files {
    folder: Folder,
    poll_interval: Option<Duration>,
}

impl Files {
    pub(super) fn new(options: &mut Options) -> Result<Self> {
        let folder = Folder::new(options.required("path")?, options.text("pattern"))?;
        Ok(Self { folder, poll_interval: options.duration("poll_interval")? })
    }

    async fn list(&self, engine: &Engine) -> Result<Vec<Input>> {
        Ok(self.folder.list(&|url: &url::Url| Ok(engine.stores.store(url)?)).await?)
    }
}

impl Connector for Files {
    fn input_kind(&self) -> InputKind {
        InputKind::File
    }

    fn settled_option(&self) -> Option<(&'static str, String)> {
        Some(("path", self.folder.location().to_owned()))
    }

    fn check_apart_from<'a>(&'a self, engine: &'a Arc<Engine>, sink: &'a Sink) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let written = [Some(engine.warehouse.location()), sink.folder.as_ref().map(Folder::location)];
            match written.into_iter().flatten().find(|location| self.folder.contains(location)) {
                Some(location) => Err(Error::invalid_input(format!(
                    "it would read its own output, since {location} is within {}; watch another folder",
                    self.folder.location()
                ))),
                None => Ok(()),
            }
        })
    }

    fn feed(&self) -> Box<dyn Feed> {
        Box::new(Watch { files: self.clone(), read: HashMap::new(), setbacks: BTreeMap::new() })
    }

    fn describe(&self, positions: &Positions) -> Value {
        let latest = positions.iter().max_by_key(|(_, progress)| progress.committed_on);
        json!({ "files": positions.iter().count(), "latest": latest.map(|(file, _)| file) })
    }

    fn lag<'a>(
        &'a self,
        engine: &'a Arc<Engine>,
        _: &'a Pipeline,
        positions: &'a Positions,
    ) -> BoxFuture<'a, Result<u64>> {
        Box::pin(async move {
            let is_due = |file: &&Input| {
                positions.get(file.name()).is_none_or(|progress| progress.stamp != file.stamp())
            };
            Ok(self.list(engine).await?.iter().filter(is_due).count() as u64)
        })
    }

    fn reposition<'a>(
        &'a self,
        engine: &'a Arc<Engine>,
        _: &'a Pipeline,
        positions: &'a Positions,
        change: &'a Reposition,
    ) -> BoxFuture<'a, Result<Vec<(String, Progress)>>> {
        Box::pin(async move {
            let named = match change {
                Reposition::Reset { to: Some(_), .. } => {
                    return Err(Error::invalid_input("a folder has no EARLIEST or LATEST; leave out TO"));
                }
                Reposition::Skip { input: None } => {
                    return Err(Error::invalid_input("say which file to pass over, as in SKIP 'day-1.json'"));
                }
                Reposition::Reset { input: None, .. } => {
                    return Ok(positions
                        .iter()
                        .map(|(file, _)| (file.to_owned(), Progress::new()))
                        .collect());
                }
                Reposition::Reset { input: Some(named), .. } | Reposition::Skip { input: Some(named) } => {
                    named
                }
            };
            let mut files = self.list(engine).await?;
            files.retain(|file| file.name() == named || file.name().ends_with(&format!("/{named}")));
            let [file] = files.as_slice() else {
                return Err(Error::invalid_input(format!(
                    "{} files of the source are called '{named}'; give the full path of one",
                    files.len()
                )));
            };
            let mut progress = Progress::new();
            if matches!(change, Reposition::Skip { .. }) {
                progress = positions.draft(file.name());
                progress.stamp = file.stamp();
            }
            Ok(vec![(file.name().to_owned(), progress)])
        })
    }
}

struct Watch {
    files: Files,
    /// The versions that have been read to their end.
    read: HashMap<String, Stamp>,
    setbacks: BTreeMap<String, Setback>,
}

/// A version of a file that could not be read to its end.
struct Setback {
    stamp: Option<Stamp>,
    tried: Instant,
    problem: Problem,
}

enum Problem {
    Unreadable(Error),
    Unfinished(UnfinishedFile),
}

impl Setback {
    fn is_worth_a_try(&self, file: &Input) -> bool {
        self.stamp != file.stamp()
            || (matches!(self.problem, Problem::Unreadable(_)) && self.tried.elapsed() >= RETRY_INTERVAL)
    }

    /// A file that ends in the middle of a record is at first taken to be still being written.
    fn error(&self, until: Until) -> Option<Error> {
        match &self.problem {
            Problem::Unreadable(error) => Some(error.clone()),
            Problem::Unfinished(UnfinishedFile { file, line, .. }) => {
                (until == Until::Stopped && self.tried.elapsed() >= RETRY_INTERVAL).then(|| {
                    Error::invalid_input(format!("{file}:{line}: the file is cut off, and is not growing"))
                })
            }
        }
    }
}

impl Feed for Watch {
    fn run<'a>(&'a mut self, intake: &'a mut Intake<'_>) -> BoxFuture<'a, Result<(), Fault>> {
        Box::pin(async move {
            let positions = intake.positions().await?;
            self.read.extend(
                positions.iter().filter_map(|(file, progress)| Some((file.to_owned(), progress.stamp?))),
            );
            drop(positions);
            loop {
                let began = Instant::now();
                let files = self.files.list(intake.engine).await?;
                let default_rest = DEFAULT_POLL_INTERVAL.max(began.elapsed() * REST_PER_LISTING);
                self.read_new(intake, &files).await?;
                match (self.trouble(intake), intake.until) {
                    (Some(error), Until::CaughtUp) => return Err(error.into()),
                    (Some(error), Until::Stopped) => intake.report_trouble(&error).await,
                    (None, Until::Stopped) => intake.report_healthy().await,
                    (None, Until::CaughtUp) => {
                        intake.report.unfinished = self.unfinished();
                        return Ok(());
                    }
                }
                intake.rest(self.files.poll_interval.unwrap_or(default_rest)).await?;
            }
        })
    }
}

impl Watch {
    async fn read_new(&mut self, intake: &mut Intake<'_>, files: &[Input]) -> Result<(), Fault> {
        intake.retire_settled();
        let (table, mut earlier) = (intake.table().await?, std::mem::take(&mut self.setbacks));
        for file in files {
            let (name, stamp) = (file.name(), file.stamp());
            let known = earlier.remove(name);
            if self.read.get(name) == stamp.as_ref() {
                continue;
            }
            // What it has grown by waits for the commit of the part before.
            if intake.is_open(name) || known.as_ref().is_some_and(|known| !known.is_worth_a_try(file)) {
                self.setbacks.extend(known.map(|known| (name.to_owned(), known)));
            } else if let Some(problem) = read(intake, &table, file).await? {
                self.setbacks.insert(name.to_owned(), Setback { stamp, tried: Instant::now(), problem });
            } else {
                self.read.extend(stamp.map(|stamp| (name.to_owned(), stamp)));
            }
        }
        Ok(())
    }

    fn trouble(&self, intake: &Intake) -> Option<Error> {
        let mut errors =
            self.setbacks.iter().filter_map(|(file, setback)| Some((file, setback.error(intake.until)?)));
        let first = errors.next().map(|(file, error)| with_remedy(&error, file, intake.pipeline))?;
        Some(match errors.count() {
            0 => first,
            others => first.context(format!("{} files cannot be read, and this is the first", others + 1)),
        })
    }

    fn unfinished(&self) -> Vec<UnfinishedFile> {
        let unfinished = self.setbacks.values().filter_map(|setback| match &setback.problem {
            Problem::Unfinished(file) => Some(file.clone()),
            Problem::Unreadable(_) => None,
        });
        unfinished.collect()
    }
}

/// Submits as much of `file` as can be read, and says why if that is not all.
async fn read(intake: &mut Intake<'_>, table: &Table, file: &Input) -> Result<Option<Problem>, Fault> {
    let lane = intake.open_lane(table, file.name()).await?;
    let Progress { bookmark, stamp, .. } = lane.committed().progress;
    if stamp == file.stamp() {
        return Ok(None);
    }
    let (input, limits) = (file.clone(), intake.engine.limits().of_files());
    let mut chunks = match blocking(move || Ok(input.open(bookmark.as_ref(), &limits)?)).await {
        Ok(reader) => Chunks::of(reader),
        Err(error) => return Ok(Some(Problem::Unreadable(error))),
    };
    loop {
        match chunks.next().await {
            Ok(Some(chunk)) => intake.submit(&lane, Batch::read(chunk)).await?,
            Ok(None) => break,
            Err(error) => return Ok(Some(Problem::Unreadable(error))),
        }
    }
    match (chunks.unfinished, file.stamp()) {
        (Some(source::Unfinished { line, bytes }), _) => {
            return Ok(Some(Problem::Unfinished(UnfinishedFile {
                file: file.name().to_owned(),
                line,
                bytes,
            })));
        }
        (None, Some(stamp)) => intake.mark(&lane, Mark::Ended(stamp)).await?,
        (None, None) => {}
    }
    Ok(None)
}

fn with_remedy(error: &Error, file: &str, pipeline: &Pipeline) -> Error {
    let (name, file) = (pipeline.name(), file.replace('\\', "\\\\").replace('\'', "''"));
    Error::new(
        error.kind(),
        format!(
            "{error}; the other files go on. Mend or remove it, pass over it with ALTER PIPELINE {name} SKIP '{file}', \
             or read all of it again with RESET in place of SKIP"
        ),
    )
}

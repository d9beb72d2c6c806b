//! Runs a backfill's tasks on one executor.
//!
//! A task only reads its input and writes files under new names, so running it twice does no harm.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use datafusion::execution::TaskContext;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_pipes_source::{Address, Input, Reader};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use uuid::Uuid;

use super::message::{Ending, Failure, Part, Piece, Reply, Setup, Task, Unread, decode, encode};
use crate::engine::Engine;
use crate::error::{Error, ErrorKind, Result};
use crate::ingest::{Chunks, Detached, RunningPipe, blocking};
use crate::load::file::{self, Start};
use crate::{Pipes, PipesBuilder};

/// How long a backfill's plan and lookup indexes are kept after its latest task.
const LINGER: Duration = Duration::from_mins(1);

/// Adds what only the executor knows, such as the catalog's URL, to the options with which it opens a warehouse.
pub type Configure = Arc<dyn Fn(PipesBuilder) -> PipesBuilder + Send + Sync>;

/// An executor's end of any number of backfills. Clones share their plans and indexes.
#[derive(Clone)]
pub struct Worker {
    /// How many cores each backfill may use, if not all.
    pub cores: Option<usize>,
    /// How warehouses are opened.
    pub configure: Configure,
    stations: Arc<Mutex<HashMap<Uuid, Weak<OnceCell<Station>>>>>,
}

/// One backfill's pipe, ready to run.
struct Station {
    engine: Arc<Engine>,
    pipe: Arc<RunningPipe>,
    force: bool,
    task_bytes: u64,
}

/// A part that is ready to be read.
struct Opened {
    name: Arc<str>,
    reader: Reader,
    start: Start,
    records_before: u64,
}

impl Default for Worker {
    fn default() -> Self {
        Self { cores: None, configure: Arc::new(|options| options), stations: Arc::default() }
    }
}

impl Worker {
    /// The reply to a task, which tells of a failure too. The stores, memory pool and functions are `context`'s.
    pub fn run<'a>(&'a self, task: &'a [u8], context: &'a TaskContext) -> BoxFuture<'a, Vec<u8>> {
        Box::pin(async { encode(&self.try_run(task, context).await.map_err(Failure::from)) })
    }

    async fn try_run(&self, task: &[u8], context: &TaskContext) -> Result<Reply> {
        let (setup, task): (Setup, Task) = decode(task)?;
        let kept = self.station(setup.id);
        let station = kept.get_or_try_init(|| Box::pin(self.set_up(setup, context))).await?;
        let reply = match task {
            Task::Survey(unread) => station.survey(unread).await,
            Task::Load(parts) => station.load(parts).await,
        };
        tokio::spawn(async move {
            tokio::time::sleep(LINGER).await;
            drop(kept);
        });
        reply
    }

    fn station(&self, backfill: Uuid) -> Arc<OnceCell<Station>> {
        let mut stations = self.stations.lock();
        stations.retain(|_, station| station.strong_count() > 0);
        let station = stations.get(&backfill).and_then(Weak::upgrade).unwrap_or_default();
        stations.insert(backfill, Arc::downgrade(&station));
        station
    }

    async fn set_up(&self, setup: Setup, context: &TaskContext) -> Result<Station> {
        let Setup { warehouse, pipe, target, dimensions, limits, force, task_bytes, .. } = setup;
        let (definition, functions) = pipe.parse()?;
        let elsewhere = || {
            let message = format!(
                "an executor does not find the table {} in {warehouse}; unless it has just been dropped or replaced, \
                 give every machine the same storage at that location, and the same catalog",
                definition.target
            );
            Error::new(ErrorKind::NotFound, message)
        };
        // Opening a warehouse that is not there would create it.
        let folder = Path::new(warehouse.strip_prefix("file://").unwrap_or(&warehouse));
        if folder.is_absolute() && !folder.is_dir() {
            return Err(elsewhere());
        }

        let options = (self.configure)(Pipes::builder(&warehouse));
        let mut engine = Engine::install(&self.host(context), &options).await?;
        if engine.table(&definition.target).await?.is_none_or(|table| table.table().uuid() != target) {
            return Err(elsewhere());
        }
        engine.lake = engine.lake.pinned(dimensions);
        let session = engine.session.get_mut();
        (session.limits, session.temporary_functions) = (limits, functions);
        session.settings = definition.settings.clone();
        Ok(Station {
            engine: Arc::new(engine),
            pipe: Arc::new(RunningPipe::of(definition)),
            force,
            task_bytes,
        })
    }

    fn host(&self, context: &TaskContext) -> SessionContext {
        let config = self.cores.into_iter().fold(SessionConfig::new(), SessionConfig::with_target_partitions);
        let host = SessionContext::new_with_config_rt(config, context.runtime_env());
        for function in context.scalar_functions().values() {
            host.register_udf(function.as_ref().clone());
        }
        host
    }
}

impl Station {
    async fn survey(&self, unread: Unread) -> Result<Reply> {
        let file = unread.file.clone();
        if !self.is_plain(&file).await? {
            return Ok(Reply::Surveyed(Vec::new()));
        }
        let Opened { reader, records_before, .. } = self.open(unread).await?;
        let (bytes, began) = (self.task_bytes, Instant::now());
        let survey = blocking(move || Ok(reader.survey(bytes)?)).await?;
        let count = survey.sections.len();
        tracing::debug!(sections = count, seconds = began.elapsed().as_secs_f64(), "surveyed a file");
        let parts = survey.sections.into_iter().enumerate().map(|(at, section)| Part::Section {
            file: file.clone(),
            records_before: records_before + section.records_before(),
            section: Box::new(section),
            ending: if at + 1 < count { Ending::Cut } else { Ending::of_file(survey.unfinished) },
        });
        Ok(Reply::Surveyed(parts.collect()))
    }

    async fn load(&self, parts: Vec<Part>) -> Result<Reply> {
        tracing::debug!(parts = parts.len(), "loading a task");
        let mut round = Detached::new(Arc::clone(&self.engine), Arc::clone(&self.pipe), parts.len());
        let mut pieces = Vec::new();
        for (entry, part) in parts.into_iter().enumerate() {
            let piece = match part {
                Part::Whole(unread) => read(&mut round, entry, self.open(unread).await).await?,
                Part::Head(unread) => read(&mut round, entry, self.open_head(unread).await).await?,
                Part::Section { file, section, records_before, ending } => {
                    let (input, limits) = (self.input(&file)?, self.engine.limits().of_files());
                    let name = Arc::from(input.name());
                    let reader = blocking(move || Ok(input.open_section(&section, &limits)?)).await;
                    let opened =
                        reader.map(|reader| Opened { name, reader, start: Start::Resumed, records_before });
                    match read(&mut round, entry, opened).await? {
                        // No place inside a section can be resumed at, so it lands whole or not at all.
                        Piece { ending: Ending::Failed(failure), .. } => return Err(failure.into()),
                        piece => Piece { ending, ..piece },
                    }
                }
            };
            let has_failed = matches!(piece.ending, Ending::Failed(_));
            pieces.push(piece);
            if has_failed {
                break;
            }
        }
        Ok(Reply::Loaded(pieces, round.finish().await?))
    }

    fn input(&self, file: &Address) -> Result<Input> {
        Ok(file.input(&|url| Ok(self.engine.stores.store(url)?))?)
    }

    async fn is_plain(&self, file: &Address) -> Result<bool> {
        let input = self.input(file)?;
        blocking(move || Ok(input.is_plain()?)).await
    }

    async fn open(&self, Unread { file, bookmark, records_before }: Unread) -> Result<Opened> {
        let (input, limits, force) = (self.input(&file)?, self.engine.limits(), self.force);
        let name = Arc::from(input.name());
        let (reader, start) = blocking(move || file::open(&input, bookmark.as_ref(), limits, force)).await?;
        Ok(Opened {
            name,
            reader,
            start,
            records_before: if start == Start::Afresh { 0 } else { records_before },
        })
    }

    async fn open_head(&self, unread: Unread) -> Result<Opened> {
        let can_be_cut = self.is_plain(&unread.file).await?;
        let opened = self.open(unread).await?;
        Ok(if can_be_cut { Opened { reader: opened.reader.head(self.task_bytes), ..opened } } else { opened })
    }
}

/// Runs the pipe on a part. If the input fails, the piece says so, and what came before still counts.
async fn read(round: &mut Detached, entry: usize, opened: Result<Opened>) -> Result<Piece> {
    let Opened { name, reader, start, mut records_before } = match opened {
        Ok(opened) => opened,
        Err(error) => {
            return Ok(Piece { start: Start::Resumed, end: None, ending: Ending::Failed(error.into()) });
        }
    };
    let (mut chunks, mut end) = (Chunks::of(reader), None);
    let ending = loop {
        let chunk = match chunks.next().await {
            Ok(Some(chunk)) => chunk,
            Ok(None) if chunks.has_stopped_early => break Ending::Cut,
            Ok(None) => break Ending::of_file(chunks.unfinished),
            Err(error) => break Ending::Failed(error.into()),
        };
        let records = chunk.records.len() as u64;
        end = Some(chunk.end().clone());
        round.submit(entry, &name, records_before, chunk).await?;
        records_before += records;
    };
    Ok(Piece { start, end, ending })
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("cores", &self.cores).finish_non_exhaustive()
    }
}

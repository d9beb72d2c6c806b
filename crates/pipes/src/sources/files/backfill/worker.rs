//! Runs a backfill's tasks on one executor.
//!
//! A task only reads its input and writes files under new names, so running it twice does no harm.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use datafusion_pipes_source::{Address, Input};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use uuid::Uuid;

use super::LOG_TARGET;
use super::message::{Ending, Failure, Piece, Reply, Setup, Task, TaskPart, Unread, decode, encode};
use crate::context::blocking;
use crate::context::definitions::PipeDefinition;
use crate::error::{Error, Result};
use crate::runtime::{DetachedTask, RunningPipe, Runtime};
use crate::sources::files::part::{Extent, OpenOptions, Part, Start};
use crate::sources::files::reader::{Event, FileReader, Order};
use crate::sources::files::{BOOKMARK, FILE};

/// How long a backfill's plan and lookup indexes are kept after its latest task.
const LINGER: Duration = Duration::from_mins(1);

/// Opens the warehouse of a backfill on this executor, and gives its pipe there.
type Open<'a> = dyn Fn(Setup) -> BoxFuture<'a, Result<(Runtime, PipeDefinition)>> + Sync + 'a;

/// The runner of each backfill that has recently had a task here.
#[derive(Default)]
pub(crate) struct TaskRunners(Mutex<HashMap<Uuid, Weak<OnceCell<TaskRunner>>>>);

impl TaskRunners {
    /// The reply to a task, which tells of a failure too.
    pub(crate) async fn run(&self, task: &[u8], open: &Open<'_>) -> Vec<u8> {
        encode(&self.try_run(task, open).await.map_err(Failure::from))
    }

    async fn try_run(&self, task: &[u8], open: &Open<'_>) -> Result<Reply> {
        let (setup, task): (Setup, Task) = decode(task)?;
        let kept = self.runner(setup.id);
        let set_up = async {
            let Setup { limits, if_changed, task_bytes, .. } = setup;
            let file_format = setup.file_format.clone();
            let (runtime, pipe) = open(setup).await?;
            let pipe = runtime.private_pipe(pipe);
            let options =
                OpenOptions::new(&file_format, pipe.checked().await?.plan.wanted(), limits, if_changed)?;
            Ok::<_, Error>(TaskRunner { runtime, pipe, options, task_bytes })
        };
        let runner = kept.get_or_try_init(|| set_up).await?;
        let reply = match task {
            Task::Survey(unread) => runner.survey(unread).await,
            Task::Load(parts) => runner.load(parts).await,
        };
        tokio::spawn(async move {
            tokio::time::sleep(LINGER).await;
            drop(kept);
        });
        reply
    }

    fn runner(&self, backfill: Uuid) -> Arc<OnceCell<TaskRunner>> {
        let mut runners = self.0.lock();
        runners.retain(|_, runner| runner.strong_count() > 0);
        let runner = runners.get(&backfill).and_then(Weak::upgrade).unwrap_or_default();
        runners.insert(backfill, Arc::downgrade(&runner));
        runner
    }
}

/// One backfill's pipe, ready to run.
struct TaskRunner {
    runtime: Runtime,
    pipe: Arc<RunningPipe>,
    options: OpenOptions,
    task_bytes: u64,
}

impl TaskRunner {
    async fn survey(&self, Unread { file, bookmark, records_before }: Unread) -> Result<Reply> {
        let part = Part { id: 0, input: self.input(&file)?, extent: Extent::After(bookmark) };
        let (options, bytes, began) = (self.options.clone(), self.task_bytes, Instant::now());
        let surveying = blocking(move || {
            let Some((reader, start)) =
                part.input.is_plain(&options.read)?.then(|| part.open(&options)).transpose()?
            else {
                return Ok(Default::default());
            };
            Ok((reader.survey(bytes)?, if start == Start::Restarted { 0 } else { records_before }))
        });
        let (survey, records_before) = surveying.await?;
        let count = survey.sections.len();
        tracing::debug!(target: LOG_TARGET, sections = count, seconds = began.elapsed().as_secs_f64(), "surveyed a file");
        let parts = survey.sections.into_iter().enumerate().map(|(at, section)| TaskPart::Section {
            file: file.clone(),
            records_before: records_before + section.records_before(),
            section: Box::new(section),
            ending: if at + 1 < count { Ending::Cut } else { Ending::End(survey.account) },
        });
        Ok(Reply::Surveyed(parts.collect()))
    }

    /// Runs the pipe on each part in turn. If an input fails, its piece says so, and what came before still counts.
    async fn load(&self, task: Vec<TaskPart>) -> Result<Reply> {
        tracing::debug!(target: LOG_TARGET, parts = task.len(), "loading a task");
        let (mut parts, mut inputs, mut section_ending) = (Vec::new(), Vec::new(), None);
        for (id, part) in task.into_iter().enumerate() {
            let (file, extent, records_before) = match part {
                TaskPart::Whole(rest) => (rest.file, Extent::After(rest.bookmark), rest.records_before),
                TaskPart::Head(rest) => {
                    (rest.file, Extent::Head(rest.bookmark, self.task_bytes), rest.records_before)
                }
                TaskPart::Section { file, section, records_before, ending } => {
                    section_ending = Some(ending);
                    (file, Extent::Section(section), records_before)
                }
            };
            let input = self.input(&file)?;
            inputs.push((Arc::from(input.name()), records_before));
            parts.push(Part { id, input, extent });
        }

        let mut task = DetachedTask::new(Arc::clone(&self.pipe), FILE, parts.len());
        let mut reader = FileReader::new(parts, self.options.clone(), Order::Strict, self.runtime.cores());
        let (mut pieces, mut start, mut end) = (Vec::new(), Start::Resumed, None);
        while let Some((id, event)) = reader.next().await? {
            let (name, records_before) = &mut inputs[id];
            let ending = match event {
                Event::Opened(opened) => {
                    (start, *records_before) =
                        (opened, if opened == Start::Restarted { 0 } else { *records_before });
                    continue;
                }
                Event::Chunk(chunk, _) => {
                    let before = std::mem::replace(records_before, *records_before + chunk.len() as u64);
                    end.clone_from(&chunk.end.position);
                    task.submit(id, Arc::clone(name), before, chunk).await?;
                    continue;
                }
                // No place inside a section can be resumed at, so it lands whole or not at all.
                Event::Failed(error) if section_ending.is_some() => return Err(error),
                Event::Failed(error) => {
                    reader.stop_at(id);
                    Ending::Failed(error.into())
                }
                Event::Ended(_) if let Some(ending) = section_ending.take() => ending,
                Event::Ended(ended) if ended.has_stopped_early => Ending::Cut,
                Event::Ended(ended) => Ending::End(ended.account),
            };
            let end = end.take().unwrap_or_default().get(BOOKMARK).map_err(Error::stopped)?;
            pieces.push(Piece { start: std::mem::replace(&mut start, Start::Resumed), end, ending });
        }
        let (output, undecodable) = task.finish().await?;
        for (id, error) in undecodable {
            (pieces[id].end, pieces[id].ending) = (None, Ending::Failed(error.into()));
        }
        Ok(Reply::Loaded(pieces, output))
    }

    fn input(&self, file: &Address) -> Result<Input> {
        Ok(file.input(&|url| self.runtime.context.input_store(url))?)
    }
}

//! Keeps one pipe's binding fresh.
//!
//! Nothing is polled. Before a chunk is accepted the binding is checked, if this process has changed anything
//! or a commit interval has passed. A pipe that cannot be bound refuses the chunk, so stalling loses nothing.
//! A busy pipe begins that check early, so that no chunk waits for a distant catalog.

use std::sync::Arc;
use std::time::Instant;

use datafusion::common::runtime::SpawnedTask;
use datafusion_pipes_streaming::pipe::SchemaChange;
use futures::future::BoxFuture;
use tokio::sync::{Mutex, MutexGuard};

use super::Runtime;
use super::bound::BoundPipe;
use super::workers::Workers;
use crate::context::definitions::PipeDefinition;
use crate::context::{Context, ObjectName};
use crate::error::{Error, ErrorKind, Result};

pub(crate) struct RunningPipe {
    pub(super) context: Arc<Context>,
    pub(super) workers: Arc<Workers>,
    name: ObjectName,
    /// A pipeline brings its definition, where a pipe's is looked up by name.
    given: Option<PipeDefinition>,
    binding: Mutex<Binding>,
    /// Lets runs that may read the same inputs take turns in this process, instead of racing for every range.
    turn: Mutex<()>,
}

#[derive(Default)]
struct Binding {
    /// The last binding that succeeded. It outlives a failure, so that its indexes can be reused.
    bound: Option<Arc<BoundPipe>>,
    checked: Option<Checked>,
    /// The next value of `checked`, unless it finds that `bound` has to be made again.
    early_check: Option<SpawnedTask<Option<Checked>>>,
}

/// When a binding was last known to be right, and the context's count of changes then.
type Checked = (Instant, u64);

impl RunningPipe {
    pub(super) fn new(runtime: &Runtime, name: ObjectName, given: Option<PipeDefinition>) -> Arc<Self> {
        let (context, workers) = (Arc::clone(&runtime.context), Arc::clone(&runtime.workers));
        Arc::new(Self { context, workers, name, given, binding: Mutex::default(), turn: Mutex::default() })
    }

    /// The pipe as it is at this moment, whichever process changed it.
    pub(crate) async fn checked(&self) -> Result<Arc<BoundPipe>> {
        self.check(&mut *self.binding.lock().await).await
    }

    /// The binding under which to accept a chunk. It has every change that this process has made, and is at most a
    /// commit interval old.
    pub(crate) async fn accepting(&self) -> Result<Arc<BoundPipe>> {
        let mut binding = self.binding.lock().await;
        let interval = self.context.commit_interval;
        let is_within = |checked: Option<Checked>, age| {
            checked.is_some_and(|(at, changes)| changes == self.context.changes() && at.elapsed() < age)
        };
        if !is_within(binding.checked, interval)
            && let Some(early) = binding.early_check.take()
        {
            binding.checked = early.await.ok().flatten();
        }
        let bound = match binding
            .bound
            .clone()
            .filter(|it| is_within(binding.checked, interval) && it.is_current_in_host(&self.context))
        {
            Some(bound) => bound,
            None => self.check(&mut binding).await?,
        };
        if !is_within(binding.checked, interval / 3 * 2) {
            binding.early_check.get_or_insert_with(|| self.confirm(Arc::clone(&bound)));
        }
        bound.definition.check_not_paused()?;
        Ok(bound)
    }

    fn confirm(&self, bound: Arc<BoundPipe>) -> SpawnedTask<Option<Checked>> {
        let context = Arc::clone(&self.context);
        SpawnedTask::spawn(async move {
            let checked = (Instant::now(), context.changes());
            let version = context.definitions().await.ok()?.version();
            bound.is_current(&context, version).await.ok()?.then_some(checked)
        })
    }

    /// Plans the pipe again and reads all its dimensions.
    pub(crate) async fn refresh(&self) -> Result<()> {
        self.unbind().await;
        self.checked().await.map(drop)
    }

    /// Takes a binding that has just been made, so that its indexes need not be loaded again.
    pub(crate) async fn adopt(&self, bound: BoundPipe) {
        *self.binding.lock().await = Binding { bound: Some(Arc::new(bound)), ..Binding::default() };
    }

    /// Whether nothing would be lost by forgetting it, as when its name is that of no pipe.
    pub(super) fn is_unbound(&self) -> bool {
        self.binding.try_lock().is_ok_and(|binding| binding.bound.is_none())
    }

    pub(crate) async fn unbind(&self) {
        *self.binding.lock().await = Binding::default();
    }

    pub(crate) async fn take_turn(&self) -> MutexGuard<'_, ()> {
        self.turn.lock().await
    }

    /// Makes the change that a chunk needed when it ran on `used`, unless the table has changed since.
    /// Either way the chunk must run again, on the binding that this returns.
    pub(super) async fn evolve(&self, used: &BoundPipe, change: &SchemaChange) -> Result<Arc<BoundPipe>> {
        let mut binding = self.binding.lock().await;
        let has_changed = |bound: &BoundPipe| bound.columns != used.columns;
        let bound = self.check(&mut binding).await?;
        if has_changed(&bound) {
            return Ok(bound);
        }

        let (added, relaxed) = (change.new_columns(), change.relaxed_columns());
        let altered = if added.is_empty() {
            bound.target.make_nullable(&relaxed).await
        } else {
            bound.target.add_columns(added).await
        };
        self.context.note_change();
        // A failure is harmless if it came of another process making the same change.
        let bound = self.check(&mut binding).await?;
        if has_changed(&bound) {
            return Ok(bound);
        }
        let cause =
            altered.map_or_else(Error::from, |_| Error::new(ErrorKind::Other, "the change had no effect"));
        Err(cause
            .context(format!("the table {} could not take a record's new columns", bound.definition.target)))
    }

    /// Boxed, so that the whole planner is not compiled again into every crate that appends.
    fn check<'a>(&'a self, binding: &'a mut Binding) -> BoxFuture<'a, Result<Arc<BoundPipe>>> {
        Box::pin(self.rebind_if_stale(binding))
    }

    async fn rebind_if_stale(&self, binding: &mut Binding) -> Result<Arc<BoundPipe>> {
        let context = &*self.context;
        // Read first: a change during the check must cause another.
        let checked = (Instant::now(), context.changes());
        (binding.checked, binding.early_check) = (None, None);
        let definitions = context.definitions().await?;
        let bound = match &binding.bound {
            Some(bound) if bound.is_current(context, definitions.version()).await? => Arc::clone(bound),
            earlier => {
                let definition = match &self.given {
                    Some(given) => given.clone(),
                    None => context.find_pipe(&definitions, &self.name).await?,
                };
                let bound =
                    BoundPipe::bind(context, definition.clone(), definitions.version(), earlier.as_deref())
                        .await;
                Arc::new(match bound {
                    // The new indexes may fit once the old ones are gone.
                    Err(error) if error.is_out_of_memory() && binding.bound.is_some() => {
                        binding.bound = None;
                        BoundPipe::bind(context, definition, definitions.version(), None).await?
                    }
                    bound => bound?,
                })
            }
        };
        *binding = Binding { bound: Some(Arc::clone(&bound)), checked: Some(checked), early_check: None };
        Ok(bound)
    }
}

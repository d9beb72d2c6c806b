//! Keeps one pipe's binding fresh.
//!
//! Nothing is polled. Before a chunk is accepted the binding is checked, if this process has changed anything
//! or a commit interval has passed. A pipe that cannot be bound refuses the chunk, so stalling loses nothing.

use std::sync::Arc;
use std::time::Instant;

use datafusion_pipes_exec::pipe::{SchemaChange, Target};
use futures::future::BoxFuture;
use tokio::sync::{Mutex, MutexGuard};

use super::bound::{BoundPipe, Reuse};
use crate::definitions::PipeDefinition;
use crate::engine::{Engine, ObjectName};
use crate::error::{Error, ErrorKind, Result};

pub(crate) struct RunningPipe {
    name: ObjectName,
    /// A pipeline brings its definition, where a pipe's is looked up by name.
    given: Option<PipeDefinition>,
    binding: Mutex<Binding>,
    /// Held by a load of files. A second load in this process waits, instead of racing it for every range.
    loading: Mutex<()>,
}

#[derive(Default)]
struct Binding {
    /// The last that succeeded. It outlives a failure, for the sake of its indexes.
    bound: Option<Arc<BoundPipe>>,
    /// When `bound` was last known to be right, and the engine's count of changes then.
    checked: Option<(Instant, u64)>,
}

impl RunningPipe {
    pub(super) fn new(name: ObjectName) -> Self {
        Self { name, given: None, binding: Mutex::default(), loading: Mutex::default() }
    }

    /// One that keeps this definition, and follows only the tables and functions that it names.
    pub(crate) fn of(definition: PipeDefinition) -> Self {
        let name = definition.name.clone();
        Self { given: Some(definition), ..Self::new(name) }
    }

    /// The pipe as it is at this moment, whichever process changed it.
    pub(crate) async fn checked(&self, engine: &Engine) -> Result<Arc<BoundPipe>> {
        self.check(engine, &mut *self.binding.lock().await, Reuse::Unchanged).await
    }

    /// The pipe as it was at most a commit interval ago, with every change that this process has made.
    async fn recent(&self, engine: &Engine) -> Result<Arc<BoundPipe>> {
        let mut binding = self.binding.lock().await;
        if let (Some(bound), Some((at, changes))) = (&binding.bound, binding.checked)
            && changes == engine.changes()
            && at.elapsed() < engine.commit_interval
        {
            return Ok(Arc::clone(bound));
        }
        self.check(engine, &mut binding, Reuse::Unchanged).await
    }

    /// The pipe under which to accept a chunk.
    pub(crate) async fn accepting(&self, engine: &Engine) -> Result<Arc<BoundPipe>> {
        engine.ingest.check_running()?;
        let bound = self.recent(engine).await?;
        bound.definition.check_not_paused()?;
        Ok(bound)
    }

    /// Plans the pipe again and reads all its dimensions.
    pub(crate) async fn refresh(&self, engine: &Engine) -> Result<()> {
        self.check(engine, &mut *self.binding.lock().await, Reuse::LastResort).await.map(drop)
    }

    /// Takes a binding that has just been made, so that its indexes need not be loaded again.
    pub(crate) async fn adopt(&self, bound: BoundPipe) {
        *self.binding.lock().await = Binding { bound: Some(Arc::new(bound)), checked: None };
    }

    /// Whether nothing would be lost by forgetting it, as when its name is that of no pipe.
    pub(super) fn is_unbound(&self) -> bool {
        self.binding.try_lock().is_ok_and(|binding| binding.bound.is_none())
    }

    pub(crate) async fn unbind(&self) {
        *self.binding.lock().await = Binding::default();
    }

    pub(crate) async fn start_loading(&self) -> MutexGuard<'_, ()> {
        self.loading.lock().await
    }

    /// Makes the change that a chunk needed when it ran on `used`, unless the table has changed since.
    /// Either way the chunk must run again, on the binding that this returns.
    pub(crate) async fn evolve(
        &self,
        engine: &Engine,
        used: &BoundPipe,
        change: &SchemaChange,
    ) -> Result<Arc<BoundPipe>> {
        let mut binding = self.binding.lock().await;
        let has_changed = |bound: &BoundPipe| Target::of(&bound.target) != Target::of(&used.target);
        let bound = self.check(engine, &mut binding, Reuse::Unchanged).await?;
        if has_changed(&bound) {
            return Ok(bound);
        }

        let (added, relaxed) = (change.new_columns(), change.relaxed_columns());
        let altered = if added.is_empty() {
            bound.target.make_nullable(&relaxed).await
        } else {
            bound.target.add_columns(added).await
        };
        engine.note_change();
        // A failure is harmless if it came of another process making the same change.
        let bound = self.check(engine, &mut binding, Reuse::Unchanged).await?;
        if has_changed(&bound) {
            return Ok(bound);
        }
        let cause =
            altered.map_or_else(Error::from, |_| Error::new(ErrorKind::Other, "the change had no effect"));
        Err(cause
            .context(format!("the table {} could not take a record's new columns", bound.definition.target)))
    }

    /// Boxed, so that the whole planner is not compiled again into every crate that appends.
    fn check<'a>(
        &'a self,
        engine: &'a Engine,
        binding: &'a mut Binding,
        reuse: Reuse,
    ) -> BoxFuture<'a, Result<Arc<BoundPipe>>> {
        Box::pin(self.rebind_if_stale(engine, binding, reuse))
    }

    async fn rebind_if_stale(
        &self,
        engine: &Engine,
        binding: &mut Binding,
        reuse: Reuse,
    ) -> Result<Arc<BoundPipe>> {
        // Read first: a change during the check must cause another.
        let checked = (Instant::now(), engine.changes());
        binding.checked = None;
        let definitions = engine.definitions().await?;
        let bound = match &binding.bound {
            Some(bound)
                if reuse == Reuse::Unchanged && bound.is_current(engine, definitions.version()).await? =>
            {
                Arc::clone(bound)
            }
            earlier => {
                let definition = match &self.given {
                    Some(given) => given.clone(),
                    None => engine.find_pipe(&definitions, &self.name).await?,
                };
                let earlier = earlier.as_deref().map(|bound| (bound, reuse));
                let bound = BoundPipe::bind(engine, definition.clone(), definitions.version(), earlier).await;
                Arc::new(match bound {
                    // The new indexes may fit once the old ones are gone.
                    Err(error) if error.is_out_of_memory() && binding.bound.is_some() => {
                        binding.bound = None;
                        BoundPipe::bind(engine, definition, definitions.version(), None).await?
                    }
                    bound => bound?,
                })
            }
        };
        *binding = Binding { bound: Some(Arc::clone(&bound)), checked: Some(checked) };
        Ok(bound)
    }
}

impl PipeDefinition {
    pub(crate) fn check_not_paused(&self) -> Result<()> {
        if self.paused {
            let message = format!(
                "pipe {0} is paused, and accepts no records; resume it with ALTER PIPE {0} SET PIPE_EXECUTION_PAUSED = FALSE",
                self.name
            );
            return Err(Error::new(ErrorKind::Retry, message));
        }
        Ok(())
    }
}

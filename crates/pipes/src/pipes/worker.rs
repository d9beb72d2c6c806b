//! The executor's end of a backfill, which opens the client's warehouse as [`Pipes`] does.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use datafusion::execution::TaskContext;
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::future::BoxFuture;

use super::install::install;
use super::{Pipes, PipesBuilder};
use crate::commit::Listeners;
use crate::context::definitions::PipeDefinition;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::Runtime;
use crate::sources::files::backfill::{Setup, TaskRunners};

/// Adds what only the executor knows, such as the catalog's URL, to the options with which it opens a warehouse.
pub type Configure = Arc<dyn Fn(PipesBuilder) -> PipesBuilder + Send + Sync>;

/// An executor's end of any number of backfills. Clones share their plans and indexes.
#[derive(Clone)]
pub struct Worker {
    /// How many cores each backfill may use, if not all.
    pub cores: Option<usize>,
    /// How warehouses are opened.
    pub configure: Configure,
    runners: Arc<TaskRunners>,
}

impl Default for Worker {
    fn default() -> Self {
        Self { cores: None, configure: Arc::new(|options| options), runners: Arc::default() }
    }
}

impl Worker {
    /// The reply to a task, which tells of a failure too. The stores, memory pool and functions are `context`'s.
    pub fn run<'a>(&'a self, task: &'a [u8], context: &'a TaskContext) -> BoxFuture<'a, Vec<u8>> {
        Box::pin(async move { self.runners.run(task, &|setup| Box::pin(self.open(setup, context))).await })
    }

    async fn open(&self, setup: Setup, task: &TaskContext) -> Result<(Runtime, PipeDefinition)> {
        let Setup { warehouse, catalog, pipe, target, dimensions, limits, .. } = setup;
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

        let options = (self.configure)(Pipes::builder(&warehouse).catalog_name(catalog));
        let (mut context, _) = install(&self.host(task), &options).await?;
        if context.table(&definition.target).await?.is_none_or(|table| table.table().uuid() != target) {
            return Err(elsewhere());
        }
        context.lake = context.lake.pinned(dimensions);
        let session = context.session.get_mut();
        (session.limits, session.temporary_functions) = (limits, functions);
        session.settings = definition.settings.clone();
        Ok((Runtime::new(Arc::new(context), Listeners::default()), definition))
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

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("cores", &self.cores).finish_non_exhaustive()
    }
}

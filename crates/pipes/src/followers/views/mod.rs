//! Materialized views, which follow the inserts of one table.
//!
//! A view keeps its *states* in an internal table. Each commit there adds the states of some new rows, and moves a
//! fenced position to the snapshot of the base that they came from. A read merges the stored states with those of
//! the rows after that position, so it is right whoever wrote the base, and wherever a crash fell.
//!
//! Everything else only saves work, and runs in the background: *absorbing* new rows into the states, merging the
//! files of states, and *publishing* the results to an ordinary table under the view's name.

mod absorb;
mod background;
mod errors;
mod lifecycle;
mod publish;
mod read;
mod sources;
mod view;

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use datafusion::catalog::TableProvider;
use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;
use datafusion_pipes_exec::table::ErrorTablePlanner;
use datafusion_pipes_table::{Pin, Warehouse};
use parking_lot::RwLock;
use uuid::Uuid;

use self::errors::ViewErrors;
pub(crate) use self::lifecycle::{remove, store};
use self::read::ViewProvider;
use self::view::{Absorbed, View, ViewPosition, ViewVersion};
use crate::context::ObjectName;
use crate::context::definitions::{DefinitionStore, ViewDefinition};
use crate::runtime::Scheduler;
use crate::{Error, ErrorKind, Result};

const CONCURRENT_VIEWS: usize = 4;

/// The views of one warehouse.
///
/// The host's session owns this through its catalog, and can read views for as long as it lives.
pub(crate) struct Views {
    warehouse: Warehouse,
    pub(super) definitions: Arc<DefinitionStore>,
    host: Weak<RwLock<SessionState>>,
    /// By the id of the view.
    scheduler: Scheduler<Uuid>,
    commit_interval: Duration,
}

impl Views {
    pub(crate) fn new(
        warehouse: &Warehouse,
        definitions: Arc<DefinitionStore>,
        host: &SessionContext,
        commit_interval: Duration,
    ) -> Self {
        Self {
            warehouse: warehouse.clone(),
            definitions,
            host: host.state_weak_ref(),
            scheduler: Scheduler::new(CONCURRENT_VIEWS),
            commit_interval,
        }
    }

    /// Brings what other engines read up to date, whatever that costs.
    pub(crate) async fn publish(&self, definition: ViewDefinition) -> Result<()> {
        let view = self.plan(definition).await?;
        view.publish(&view.absorb().await?, &self.definitions).await
    }

    /// Whether other engines see the view's current results. Fails as reading it would.
    pub(crate) async fn is_published(&self, definition: ViewDefinition) -> Result<bool> {
        let (view, version) = self.readable(definition).await?;
        Ok(!view.has_new_states(&version).await? && view.publication_delay(&version).await?.is_none())
    }

    /// When the oldest commit that the view has not absorbed was made. Fails as reading it would.
    pub(super) async fn oldest_unabsorbed(&self, definition: ViewDefinition) -> Result<Option<SystemTime>> {
        let (view, version) = self.readable(definition).await?;
        match version.base.table().history_after(version.absorbed.state.base_snapshot).await? {
            Ok(unabsorbed) => Ok(unabsorbed.first_change().await?),
            Err(gap) => Err(view.definition.stale(gap)),
        }
    }

    /// The view as it is now, or why it is stale. No row is read.
    async fn readable(&self, definition: ViewDefinition) -> Result<(View, ViewVersion)> {
        let view = self.plan(definition).await?;
        let version = view.version().await?;
        view.check_readable(&version).await?;
        Ok((view, version))
    }

    /// The view called `name`, as a table.
    pub(super) async fn provider(
        self: &Arc<Self>,
        name: &ObjectName,
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        let Some(definition) = self.definition(name).await? else { return Ok(None) };
        let view = Arc::new(self.plan(definition).await?);
        let results = Arc::new(ViewProvider { views: Arc::clone(self), view });
        let errors = Arc::new(ViewErrors(Arc::clone(&results)));
        Ok(Some(ErrorTablePlanner::attach(results, errors)))
    }

    /// A copy of the host's state, which is held only weakly since it owns this.
    pub(super) fn host_state(&self) -> Result<SessionState> {
        let state = self.host.upgrade().map(|host| host.read().clone());
        state.ok_or_else(|| Error::new(ErrorKind::Other, "the session of these pipes has ended"))
    }

    async fn definition(&self, name: &ObjectName) -> Result<Option<ViewDefinition>> {
        Ok(self.definitions.read().await?.views.get(name).cloned())
    }

    async fn plan(&self, definition: ViewDefinition) -> Result<View> {
        let name = definition.name().clone();
        let planned =
            View::plan(definition, self.host_state()?, self.warehouse.clone(), self.definitions.catalog())
                .await;
        planned.map_err(|error| error.context(format!("materialized view {name}")))
    }
}

/// What a view needs of the table that it follows.
pub(super) async fn pin(warehouse: &Warehouse, view: &ViewDefinition) -> Result<Pin> {
    let Some(states) = warehouse.load_table(&view.states_name()).await? else {
        return Ok(Pin::Nothing);
    };
    let absorbed = ViewPosition::<Absorbed>::of(&states).await?;
    Ok(absorbed.map_or(Pin::Nothing, |absorbed| Pin::From(absorbed.state.base_snapshot)))
}

impl fmt::Debug for Views {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Views").finish_non_exhaustive()
    }
}

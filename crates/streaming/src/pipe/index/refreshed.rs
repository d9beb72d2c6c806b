//! Keeps the index of a dimension that has no versions fresh, by reading it again in the background.
//!
//! Chunks use the last index while the next is read, so a slow table holds up no record.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result, exec_err};
use datafusion::execution::SessionState;
use tokio::sync::watch;
use tokio::time::timeout;

use super::table::DEFAULT_REFRESH_INTERVAL;
use super::{Dimension, DimensionTable, LookupIndex};

/// How many readings in a row may fail before the last index counts as out of date.
const ATTEMPTS: u32 = 3;
/// A reading fails if it takes this long, and ten times as long as the first.
const MIN_PATIENCE: Duration = Duration::from_mins(10);
const RETRY_DELAY: Duration = Duration::from_secs(1);

type Latest = Result<Arc<LookupIndex>, Arc<DataFusionError>>;

/// The latest index of a dimension. Dropping it ends the readings.
pub struct RefreshedIndex {
    dimension: watch::Sender<Dimension>,
    latest: watch::Receiver<Latest>,
    _task: SpawnedTask<()>,
}

impl RefreshedIndex {
    /// Reads the dimension for the first time, as [`LookupIndex::load`] does.
    pub async fn load(dimension: &Dimension, state: &SessionState, max_bytes: usize) -> Result<Self> {
        let began = Instant::now();
        let index = LookupIndex::load(dimension, state, max_bytes).await?;
        let patience = MIN_PATIENCE.max(10 * began.elapsed());
        let ((dimension, followed), (publisher, latest)) =
            (watch::channel(dimension.clone()), watch::channel(Ok(Arc::new(index))));
        let task = SpawnedTask::spawn(refresh(followed, publisher, state.clone(), max_bytes, patience));
        Ok(Self { dimension, latest, _task: task })
    }

    /// Fails while the table cannot be read.
    pub fn current(&self) -> Result<Arc<LookupIndex>> {
        self.latest.borrow().clone().map_err(|error| {
            let name = &self.dimension.borrow().name;
            DataFusionError::Shared(error).context(format!("the dimension {name} could not be read again"))
        })
    }

    /// Whether its task still runs. That ends with the runtime that it was started on.
    pub fn is_running(&self) -> bool {
        !self.dimension.is_closed()
    }

    /// Goes on with `dimension`, which has the same layout. If that is another table, it is read at once.
    pub fn follow(&self, dimension: &Dimension) {
        self.dimension.send_if_modified(|known| {
            !Arc::ptr_eq(&std::mem::replace(known, dimension.clone()).provider, &dimension.provider)
        });
    }
}

async fn refresh(
    mut followed: watch::Receiver<Dimension>,
    latest: watch::Sender<Latest>,
    mut state: SessionState,
    max_bytes: usize,
    patience: Duration,
) {
    let mut failures = 0;
    loop {
        let declared =
            followed.borrow().provider.downcast_ref().map(|it: &DimensionTable| it.refresh_interval);
        let interval = declared.unwrap_or(DEFAULT_REFRESH_INTERVAL);
        _ = timeout(if failures == 0 { interval } else { interval.min(RETRY_DELAY) }, followed.changed())
            .await;
        let dimension = followed.borrow_and_update().clone();
        state.mark_start_execution();
        let late = |_| exec_err!("its scan did not end within {patience:?}");
        match timeout(patience, LookupIndex::load(&dimension, &state, max_bytes)).await.unwrap_or_else(late) {
            Ok(index) => {
                failures = 0;
                _ = latest.send_replace(Ok(Arc::new(index)));
            }
            // This also frees the old index, beside which the new one may not have fitted.
            Err(error) if failures + 1 == ATTEMPTS => _ = latest.send_replace(Err(Arc::new(error))),
            Err(_) => failures += 1,
        }
    }
}

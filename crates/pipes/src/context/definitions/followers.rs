//! The fence between making a stream or a view, and clearing away one that was never finished.

use datafusion_pipes_table::made_on_ms;
use uuid::Uuid;

use super::Definitions;
use crate::{Error, ErrorKind, Result};

/// How the name of a view's table of states begins. Its id comes next, as after the other two.
pub(crate) const STATES_PREFIX: &str = "$view-";
/// The same for a stream's offset.
pub(crate) const OFFSET_PREFIX: &str = "$stream-";
/// The same for a pipeline's last error.
pub(crate) const HEALTH_PREFIX: &str = "$pipeline-";

impl Definitions {
    /// Whether a stream or a materialized view has this id.
    pub(crate) fn has_follower(&self, id: Uuid) -> bool {
        self.views.values().any(|view| view.id == id) || self.streams.values().any(|stream| stream.id == id)
    }

    /// Refuses, from now on, to define this follower or any that was begun before it.
    pub(crate) fn refuse_followers_up_to(&mut self, id: Uuid) {
        self.follower_cutoff_ms = self.follower_cutoff_ms.max(made_on_ms(id));
    }

    /// Fails if upkeep may have cleared away what was made for a new follower.
    pub(crate) fn check_follower_is_in_time(&self, id: Uuid) -> Result<()> {
        if self.follower_cutoff_ms.is_some_and(|cutoff| made_on_ms(id).is_none_or(|begun| begun <= cutoff)) {
            return Err(Error::new(
                ErrorKind::Retry,
                "upkeep took this statement for one that had crashed, so it changed nothing; \
                 run it again, with a longer FILE_RETENTION on its table if need be",
            ));
        }
        Ok(())
    }
}

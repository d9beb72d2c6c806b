//! Notices a partition that nobody reads, as when a consumer that is not this pipeline is in its group.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use datafusion_pipes_source::kafka::{Partitions, Survey};

use super::{Kafka, TIMEOUT};
use crate::error::{Error, ErrorKind};
use crate::sources::{SourceContext, SourceError};

pub(super) struct Stalls {
    session_timeout: Duration,
    looked: Instant,
    /// The other members' partitions that were behind at the last look, and where they stood.
    behind: BTreeMap<i32, i64>,
    /// The partitions that had no leader then.
    pub(super) leaderless: BTreeSet<i32>,
    pub(super) found: Option<Error>,
}

impl Stalls {
    pub(super) fn new(kafka: &Kafka) -> Self {
        let session_timeout = kafka.topic.session_timeout();
        Self {
            session_timeout,
            looked: Instant::now(),
            behind: BTreeMap::new(),
            leaderless: BTreeSet::new(),
            found: None,
        }
    }

    /// Looks for a stalled partition, if a look is due. That also finds brokers that have stopped answering without closing a connection.
    pub(super) async fn watch(
        &mut self,
        kafka: &Kafka,
        context: &mut SourceContext,
        owned: &[i32],
    ) -> Result<(), SourceError> {
        // Long enough for a member to die, and for the next one to take over and commit.
        if self.looked.elapsed()
            < context.commit_interval().saturating_mul(2).saturating_add(self.session_timeout * 3)
        {
            return Ok(());
        }
        let Partitions { bounds, leaderless } =
            kafka.survey(&context.pipe, TIMEOUT, Survey::partitions).await?;
        self.leaderless = leaderless;
        let cursors = kafka.cursors(&context.positions().await?)?;
        let behind = bounds.into_iter().filter_map(|(partition, bounds)| {
            let next = cursors.get(&partition).map_or(0, |cursor| cursor.next);
            (next < bounds.end && !owned.contains(&partition)).then_some((partition, next))
        });
        let earlier = std::mem::replace(&mut self.behind, behind.collect());
        let stalled = self.behind.iter().find(|(partition, next)| earlier.get(partition) == Some(next));
        self.found = stalled.map(|(partition, _)| {
            let message = format!(
                "nobody is landing {}; the consumer group '{}' may have a member that is stuck, or that is not this \
                 pipeline of this warehouse. Stop that member, or give the source another group_id",
                kafka.input(*partition),
                kafka.group_of(&context.pipe)
            );
            Error::new(ErrorKind::InvalidInput, message)
        });
        if let Some(error) = &self.found.clone().or(kafka.require_leaders(&self.leaderless).err()) {
            context.report_problem(error).await;
        }
        self.looked = Instant::now();
        Ok(())
    }
}

//! Runs the pipe on a chunk before submitting it, so that nothing past a bad record is ever accepted.

use std::sync::Arc;

use super::rejected::gather;
use super::{Committer, Lane, Mark, RejectedRecord, Work};
use crate::error::Result;

impl Committer {
    /// Submits what comes before the first bad record, and returns that record if there is one.
    pub(crate) async fn submit_until_bad(
        self: &Arc<Self>,
        lane: &Arc<Lane>,
        mut mark: Mark,
        mut work: Work,
    ) -> Result<Option<RejectedRecord>> {
        let (engine, mut first_bad) = (&self.engine, None);
        loop {
            let (bound, before) = (Arc::clone(&work.bound), lane.numbered());
            let input = bound.input(&work.batch, 0..work.batch.records().len(), &lane.name, before);
            let (batches, report) = engine.ingest.workers.run(move || Ok(bound.plan.collect(input)?)).await?;
            let bad = gather(&work.batch, &lane.name, before, &report.rejections)
                .first()
                .map(super::Rejected::summary);
            if let Some(bad) = bad {
                let Some(earlier) = work.batch.cut_before(bad.line) else { return Ok(Some(bad)) };
                ((work.batch, mark), first_bad) = (earlier, Some(bad));
            } else if report.schema_change.is_empty() {
                work.ran = Some((batches, report));
                return self.submit(lane, mark, Some(work)).await.map(|()| first_bad);
            } else {
                work.bound = work.pipe.evolve(engine, &work.bound, &report.schema_change).await?;
            }
        }
    }
}

//! Runs the plans of a stream's changes.
//!
//! They are optimized and run apart from the statement that reads the stream, so that none of its conditions can
//! reach a row before the row has been compared with its other version.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, plan_err};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, execute_stream,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::net::{self, Columns};
use super::{Changes, column_at, sieve};
use crate::spill::with_spilling;
use crate::table::convert;
use datafusion_pipes_sql::statement::STREAM_METADATA;

/// Gives the rows of one reading of a stream.
#[derive(Debug, Clone)]
pub struct StreamScanExec {
    stream: String,
    changes: Arc<Changes>,
    projection: Vec<usize>,
    state: Arc<SessionState>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl StreamScanExec {
    /// Gives the columns at `projection` of the `changes` of the stream with this name, planned in `state`.
    pub fn try_new(
        stream: String,
        changes: Changes,
        projection: Option<&Vec<usize>>,
        mut state: SessionState,
    ) -> Result<Self> {
        let projection = projection.cloned().unwrap_or_else(|| (0..changes.schema.fields().len()).collect());
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(changes.schema.project(&projection)?)),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Both,
            Boundedness::Bounded,
        );
        // The rule fails on a struct that is built and then taken apart, and no scan of ours gains from it.
        state.config_mut().options_mut().optimizer.enable_leaf_expression_pushdown = false;
        Ok(Self {
            stream,
            changes: Arc::new(changes),
            projection,
            state: Arc::new(with_spilling(state)),
            properties: Arc::new(properties),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    async fn run(self) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let (width, needs_netting) = (self.changes.schema.fields().len(), self.changes.needs_netting());
        let own = width - STREAM_METADATA.len();
        let read: Vec<_> =
            (0..own).filter(|index| needs_netting || self.projection.contains(index)).collect();
        let shows_metadata = self.projection.iter().any(|&index| index >= own);
        let Some(mut plan) = self.changes.both_sides(&read, needs_netting || shows_metadata)? else {
            return Ok(stream::empty().boxed());
        };
        if needs_netting {
            if self.changes.may_have_many_copies
                && let Some(hashes) = sieve::hashes(&plan)?
            {
                plan = sieve::sift(plan, self.start(&hashes).await?).await?;
            }
            let by_id = column_at(&plan, read.len()).sort(true, true);
            plan = LogicalPlanBuilder::from(plan).sort([by_id])?.build()?;
        }
        let rows = self.start(&plan).await?;
        let shown = if needs_netting {
            net::netted(rows).boxed()
        } else if shows_metadata {
            rows.map_ok(|rows| net::as_they_are(&rows)).boxed()
        } else {
            rows.map_ok(|rows| rows.into_parts().1).boxed()
        };

        let present: Vec<_> = read.into_iter().chain(own..width).collect();
        let picked: Vec<_> =
            self.projection.iter().map(|index| present.partition_point(|other| other < index)).collect();
        let schema = self.schema();
        Ok(shown.map(move |columns| batch_of(&columns?, &picked, &schema)).boxed())
    }

    async fn start(&self, plan: &LogicalPlan) -> Result<SendableRecordBatchStream> {
        execute_stream(self.state.create_physical_plan(plan).await?, self.state.task_ctx())
    }
}

/// A view's columns are named before its types are coerced, so one may turn out to have another layout.
fn batch_of(columns: &Columns, picked: &[usize], schema: &SchemaRef) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(columns.first().map(|column| column.len()));
    let picked = picked
        .iter()
        .zip(schema.fields())
        .map(|(&index, field)| convert(Arc::clone(&columns[index]), field.data_type()));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), picked.collect::<Result<_>>()?, &options)?)
}

/// Refuses to write the rows of `plan` by a path that would leave a stream in it unconsumed.
pub(crate) fn check_reads_no_stream(plan: &Arc<dyn ExecutionPlan>) -> Result<()> {
    plan.apply(|node| match node.downcast_ref::<StreamScanExec>() {
        Some(scan) => {
            plan_err!("this INSERT would not consume stream {}; run it through Pipes::sql", scan.stream)
        }
        None => Ok(TreeNodeRecursion::Continue),
    })
    .map(drop)
}

impl DisplayAs for StreamScanExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        if format != DisplayFormatType::TreeRender {
            write!(f, "StreamScanExec: ")?;
        }
        write!(f, "stream={}, compares_versions={}", self.stream, self.changes.needs_netting())
    }
}

impl ExecutionPlan for StreamScanExec {
    fn name(&self) -> &'static str {
        "StreamScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, partition: usize, _context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let batches =
            stream::once(self.clone().run()).try_flatten().map(move |batch| batch.record_output(&metrics));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}

//! Reads a table's splits on all cores.
//!
//! Each partition takes a run of neighbouring splits, and a small table is one partition, so its rows come in
//! a steady order.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::{Result, ScalarValue, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use datafusion::prelude::SessionConfig;
use datafusion_pipes_sql::types::SqlType;
use datafusion_pipes_table::{Pruning, Split, Tally};
use futures::{StreamExt, stream};
use itertools::Itertools;

use super::{SqlTable, encoding, external};

#[derive(Debug)]
pub(super) struct TableScanExec {
    table: String,
    types: Arc<[SqlType]>,
    partitions: Vec<Vec<Split>>,
    /// What was left out of it, and what is known of the rest.
    pub(super) pruning: Pruning,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl TableScanExec {
    /// A scan of `splits`, which hold the columns of `table` at `projection`.
    pub(super) fn new(
        table: &SqlTable,
        projection: &[usize],
        splits: Vec<Split>,
        schema: SchemaRef,
        config: &SessionConfig,
    ) -> Self {
        let partitions = partition(splits, config);
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(partitions.len()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        )
        .with_scheduling_type(SchedulingType::Cooperative);
        Self {
            table: table.name().to_owned(),
            types: projection.iter().map(|&index| table.columns()[index].sql_type.clone()).collect(),
            partitions,
            pruning: Pruning::default(),
            properties: Arc::new(properties),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }
}

fn rows_of<'a>(splits: impl IntoIterator<Item = &'a Split>) -> usize {
    splits.into_iter().map(|split| split.rows() as usize).sum()
}

fn partition(splits: Vec<Split>, config: &SessionConfig) -> Vec<Vec<Split>> {
    let total = rows_of(&splits);
    let count = config.target_partitions().min(total / config.batch_size().max(1)).max(1);
    let share = total / count + 1;
    let mut partitions = vec![Vec::new(); count];
    let mut before = 0;
    for split in splits {
        let rows = rows_of([&split]);
        partitions[(before + rows / 2) / share].push(split);
        before += rows;
    }
    if total > 0 {
        partitions.retain(|splits| !splits.is_empty());
    }
    partitions
}

fn decode(stored: &RecordBatch, types: &[SqlType], schema: &SchemaRef) -> Result<RecordBatch> {
    let columns =
        stored.columns().iter().zip(types).map(|(array, to)| encoding::from_stored(Arc::clone(array), to));
    // Row ids and locations follow the table's own columns.
    let columns = columns.chain(stored.columns().iter().skip(types.len()).cloned().map(Ok));
    let options = RecordBatchOptions::new().with_row_count(Some(stored.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns.collect::<Result<_>>()?, &options)?)
}

impl DisplayAs for TableScanExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        if format == DisplayFormatType::TreeRender {
            return write!(f, "table={}", self.table);
        }
        let schema = self.schema();
        let columns = schema.fields().iter().map(|field| field.name()).join(", ");
        write!(f, "TableScanExec: table={}, projection=[{columns}]", self.table)?;
        let Pruning { manifests, files, row_groups, .. } = self.pruning;
        for (parts, Tally { pruned, kept }) in
            [("manifests", manifests), ("files", files), ("row_groups", row_groups)]
        {
            if pruned > 0 {
                write!(f, ", {parts}_pruned={pruned}/{}", pruned + kept)?;
            }
        }
        Ok(())
    }
}

impl ExecutionPlan for TableScanExec {
    fn name(&self) -> &'static str {
        "TableScanExec"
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
        let (types, schema) = (Arc::clone(&self.types), self.schema());
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let splits = self.partitions.get(partition).cloned().unwrap_or_default();
        let mut stored = stream::iter(splits).flat_map(|split| split.read());
        let batches = stream::poll_fn(move |cx| {
            let _timer = metrics.elapsed_compute().timer();
            let decode = |stored: Result<_, _>| {
                decode(&stored.map_err(external)?, &types, &schema).record_output(&metrics)
            };
            stored.poll_next_unpin(cx).map(|stored| stored.map(decode))
        });
        Ok(Box::pin(cooperative(RecordBatchStreamAdapter::new(self.schema(), batches))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        let (schema, all) = (self.schema(), 0..self.partitions.len());
        let splits = || {
            self.partitions
                .get(partition.map_or(all.clone(), |one| one..one + 1))
                .into_iter()
                .flatten()
                .flatten()
        };
        let rows = Precision::Exact(rows_of(splits()));
        let rows = if splits().any(Split::has_deletes) { rows.to_inexact() } else { rows };
        let mut statistics = Statistics::new_unknown(&schema).with_num_rows(rows);
        let known = self.pruning.columns.iter().zip(schema.fields()).filter(|_| partition.is_none());
        for (column, (summary, field)) in statistics.column_statistics.iter_mut().zip(known) {
            let bound = |value: i64| {
                ScalarValue::from(value)
                    .cast_to(field.data_type())
                    .map_or(Precision::Absent, Precision::Inexact)
            };
            column.null_count =
                summary.nulls.map_or(Precision::Absent, |nulls| Precision::Inexact(nulls as usize));
            // DataFusion overflows when it counts the values of a range as wide as the type.
            let range = summary.range.filter(|&(least, greatest)| greatest.checked_sub(least).is_some());
            (column.min_value, column.max_value) =
                range.map(|(least, greatest)| (bound(least), bound(greatest))).unwrap_or_default();
        }
        Ok(Arc::new(statistics))
    }
}

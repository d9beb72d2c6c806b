//! The first operator: gets all that the plan reads out of a chunk's records, and rejects those that are unreadable.
//!
//! `paths` and `members` do that for JSON, in one validating pass, and `columns` for typed input.

mod columns;
mod members;
mod paths;

use std::fmt::{self, Debug, Formatter};
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, TimestampMicrosecondArray, UInt32Array,
};
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef, UInt32Type};
use datafusion::arrow::temporal_conversions::timestamp_us_to_datetime;
use datafusion::common::{DFSchema, Result, ScalarValue, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::create_physical_expr;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_pipes_json::Path;
use datafusion_pipes_sql::types::SqlType;
use itertools::Itertools;

use self::columns::ColumnScan;
use self::members::MemberScan;
use self::paths::PathScan;
use super::filter::keep_rows;
use super::slices::{BATCH_BYTES, CELL_BYTES};
use super::stream_properties;
use crate::pipe::blocking::blocking;
use crate::pipe::matching::Matcher;
use crate::pipe::report::{Cause, Failure};
use crate::pipe::run::{ChunkInput, ChunkRun};
use crate::pipe::{PipeSpec, row_expr};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(in crate::pipe) enum SourceColumn {
    /// The record, or a path into it, as a VARIANT.
    Value(Path),
    /// A column of typed input, or a field in one, as it is.
    Typed(Path, DataType),
    /// The member of a JSON record that matches this column by name, or a path into it.
    Matched(usize, Path),
    /// The elements of a JSON array that will be flattened, with the paths that are read from each.
    Elements {
        array: Path,
        paths: Vec<Path>,
    },
    Name,
    RecordNumber,
    ScanTime,
    /// One of the arrays that a pipeline's connector supplies.
    Metadata(usize, SqlType),
    /// A call of a stable function on constants, which is made once for each chunk.
    Stable(Box<Expr>, DataType),
}

impl SourceColumn {
    pub(in crate::pipe) fn data_type(&self) -> DataType {
        match self {
            Self::Value(_) | Self::Matched(..) => SqlType::Variant.arrow_type(),
            Self::Typed(_, data_type) | Self::Stable(_, data_type) => data_type.clone(),
            Self::Elements { paths, .. } => {
                DataType::new_list(DataType::Struct(paths::element_fields(paths.len())), true)
            }
            Self::Name => DataType::Utf8View,
            Self::RecordNumber => DataType::Int64,
            Self::ScanTime => SqlType::TimestampLtz.arrow_type(),
            Self::Metadata(_, sql_type) => sql_type.arrow_type(),
        }
    }

    fn is_in_record(&self) -> bool {
        matches!(self, Self::Value(_) | Self::Typed(..) | Self::Matched(..) | Self::Elements { .. })
    }
}

/// How a plan reads its records.
pub(in crate::pipe) struct Reads {
    /// Their columns, unless they are JSON.
    pub schema: Option<SchemaRef>,
    pub by_name: Option<Arc<Matcher>>,
}

/// Reads one form of input.
trait Scan: Send + Sync {
    /// Batches that have the number of each good record, and then each column that [is in it](SourceColumn::is_in_record).
    ///
    /// No record that needs the target to change may come in a later batch than one that does not.
    fn scan(self: Arc<Self>, run: &Arc<ChunkRun>) -> Result<Batches>;
}

type Batches = Box<dyn Iterator<Item = Result<Vec<ArrayRef>>> + Send>;

#[derive(Clone)]
pub(in crate::pipe) struct StreamingSourceExec {
    /// The output, after the origins.
    columns: Arc<[SourceColumn]>,
    scan: Arc<dyn Scan>,
    by_name: Option<Arc<Matcher>>,
    /// The ascending positions of the columns that it decodes of typed input.
    pub(in crate::pipe) columns_read: Arc<[usize]>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
    baseline: Arc<BaselineMetrics>,
}

impl StreamingSourceExec {
    pub(in crate::pipe) fn new(
        columns: Vec<SourceColumn>,
        reads: Reads,
        schema: SchemaRef,
        spec: &PipeSpec,
    ) -> Self {
        let wanted: Vec<_> = columns.iter().filter(|column| column.is_in_record()).cloned().collect();
        let (by_name, mut columns_read) = (reads.by_name.clone(), Arc::default());
        let scan: Arc<dyn Scan> = match (reads.schema, reads.by_name) {
            (Some(input), by_name) => {
                let scan = ColumnScan::new(input, &wanted, by_name, spec);
                columns_read = Arc::from(scan.decoded.as_slice());
                Arc::new(scan)
            }
            (None, Some(matcher)) => Arc::new(MemberScan::new(&wanted, matcher, spec.limits)),
            (None, None) => Arc::new(PathScan::new(wanted, spec.limits)),
        };
        let (properties, metrics) = (stream_properties(schema), ExecutionPlanMetricsSet::new());
        let baseline = Arc::new(BaselineMetrics::new(&metrics, 0));
        Self { columns: columns.into(), scan, by_name, columns_read, properties, metrics, baseline }
    }

    /// Puts the metadata columns among those that were `found` in the records.
    fn assemble(
        &self,
        found: Vec<ArrayRef>,
        stable: &[ScalarValue],
        input: &ChunkInput,
    ) -> Result<RecordBatch> {
        let (mut found, mut stable) = (found.into_iter(), stable.iter());
        let mut next = || found.next().ok_or_else(|| internal_datafusion_err!("the scan lacks a column"));
        let mut columns = vec![next()?];
        let records = columns[0].as_primitive::<UInt32Type>().clone();
        for column in self.columns.iter() {
            columns.push(match column {
                SourceColumn::Name => ScalarValue::Utf8View(Some(input.source_name.to_string()))
                    .to_array_of_size(records.len())?,
                SourceColumn::RecordNumber => {
                    let numbers: Int64Array =
                        records.unary(|record| input.records_before as i64 + i64::from(record) + 1);
                    Arc::new(numbers)
                }
                SourceColumn::ScanTime => Arc::new(
                    TimestampMicrosecondArray::from_value(input.scan_time, records.len())
                        .with_data_type(column.data_type()),
                ),
                SourceColumn::Metadata(index, _) => {
                    let values = input.metadata.get(*index).filter(|values| values.len() == input.data.len());
                    let values =
                        values.ok_or_else(|| internal_datafusion_err!("a record lacks its metadata"))?;
                    cast(&take(values, &records, None)?, &column.data_type())?
                }
                SourceColumn::Stable(..) if let Some(value) = stable.next() => {
                    value.to_array_of_size(records.len())?
                }
                _ => next()?,
            });
        }
        self.baseline.record_output(records.len());
        self.baseline.output_batches().add(1);
        Ok(RecordBatch::try_new(self.schema(), columns)?)
    }
}

/// The value of `call` in a query that starts at `micros`.
fn stable_value(call: &Expr, micros: i64, context: &TaskContext) -> Result<ScalarValue> {
    let options = Arc::clone(context.session_config().options());
    let mut props = ExecutionProps::new();
    (props.query_execution_start_time, props.config_options) =
        (timestamp_us_to_datetime(micros).map(|at| at.and_utc()), Some(Arc::clone(&options)));
    let context = SimplifyContext::builder().with_config_options(options);
    let context = context.with_query_execution_start_time(props.query_execution_start_time).build();
    // Some functions, such as `current_time`, can only be simplified.
    let call = ExprSimplifier::new(context).simplify(blocking(call.clone())?)?;
    let one_row = row_expr::batch_of(&Arc::new(Schema::empty()), Vec::new(), 1)?;
    let value = create_physical_expr(&call, &DFSchema::empty(), &props)?.evaluate(&one_row)?;
    ScalarValue::try_from_array(&value.into_array(1)?, 0)
}

/// Rejects each of `records` in whose row `check` finds a failure, and returns which rows are left if not all are.
fn reject_where(
    records: &[u32],
    run: &ChunkRun,
    mut check: impl FnMut(usize) -> Option<Failure>,
) -> Option<Vec<bool>> {
    let mut keep = None;
    for (row, &record) in records.iter().enumerate() {
        if let Some(failure) = check(row) {
            run.ledger().reject(record, failure);
            keep.get_or_insert_with(|| vec![true; records.len()])[row] = false;
        }
    }
    keep
}

/// Cuts `rows` into batches, by how many `columns` they have. A column takes room even where it is NULL.
fn batch_ranges(rows: usize, columns: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let step = (BATCH_BYTES / 2 / CELL_BYTES / columns.max(1)).max(1);
    (0..rows).step_by(step).map(move |start| start..rows.min(start + step))
}

/// The batch of a [`Scan`], with only the rows to `keep`.
fn batch_of(records: Vec<u32>, values: Vec<ArrayRef>, keep: Option<Vec<bool>>) -> Result<Vec<ArrayRef>> {
    let columns: Vec<_> =
        [Arc::new(UInt32Array::from(records)) as ArrayRef].into_iter().chain(values).collect();
    match keep {
        Some(keep) => keep_rows(&columns, &BooleanArray::from(keep)),
        None => Ok(columns),
    }
}

fn oversized(bytes: usize, limit: usize) -> Option<Failure> {
    (bytes > limit).then(|| {
        let reason = format!(
            "the record has {bytes} bytes, more than the limit of {limit}; split it, or raise pipes.max_record_bytes"
        );
        Failure::of_record(Cause::Limit, reason)
    })
}

impl Debug for StreamingSourceExec {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for StreamingSourceExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut Formatter) -> fmt::Result {
        let schema = self.schema();
        let reads = schema.fields().iter().skip(1).map(|field| field.name()).join(", ");
        write!(f, "StreamingSourceExec: reads=[{reads}]")?;
        self.by_name.iter().try_for_each(|matcher| {
            write!(f, ", by_name={:?}, adds_columns={}", matcher.case, matcher.target.evolves)
        })
    }
}

impl ExecutionPlan for StreamingSourceExec {
    fn name(&self) -> &'static str {
        "StreamingSourceExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, _partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (this, run) = (self.clone(), ChunkRun::of(&context)?);
        let stable = self.columns.iter().filter_map(|column| match column {
            SourceColumn::Stable(call, _) => Some(stable_value(call, run.input.scan_time, &context)),
            _ => None,
        });
        let (stable, mut found) = (stable.collect::<Result<Vec<_>>>()?, Arc::clone(&self.scan).scan(&run)?);
        let batches = std::iter::from_fn(move || {
            let _timer = this.baseline.elapsed_compute().timer();
            Some(found.next()?.and_then(|found| this.assemble(found, &stable, &run.input)))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), futures::stream::iter(batches))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}

//! The first operator: one validating pass over a chunk that finds every path the plan reads.

use std::fmt::{self, Debug, Formatter};
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BooleanArray, Int64Array, ListArray, RecordBatch, StringViewArray, StructArray,
    TimestampMicrosecondArray, UInt32Array,
};
use datafusion::arrow::compute::{cast, filter_record_batch, take};
use datafusion::arrow::datatypes::{DataType, Field, Fields, SchemaRef};
use datafusion::common::{Result, ScalarValue, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_pipes_json::{self as json, Elements, Path, Scanner, Selection, Split, SyntaxError};
use datafusion_pipes_sql::types::SqlType;
use datafusion_pipes_sql::variant;

use super::shape::{RequiredKey, keep_well_shaped};
use super::{chunk_properties, listed};
use crate::pipe::PipeLimits;
use crate::pipe::report::{Cause, Failure};
use crate::pipe::run::{ChunkRun, origins};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(in crate::pipe) enum SourceColumn {
    /// The record, or a path into it.
    Value(Path),
    /// The elements of an array that will be flattened, with the paths that are read from each.
    Elements {
        array: Path,
        paths: Vec<Path>,
    },
    Name,
    RecordNumber,
    ScanTime,
    /// One of the arrays that a pipeline's connector supplies.
    Metadata(usize, SqlType),
}

impl SourceColumn {
    pub(in crate::pipe) fn data_type(&self) -> DataType {
        match self {
            Self::Value(_) => SqlType::Variant.arrow_type(),
            Self::Elements { paths, .. } => {
                DataType::new_list(DataType::Struct(element_fields(paths.len())), true)
            }
            Self::Name => DataType::Utf8View,
            Self::RecordNumber => DataType::Int64,
            Self::ScanTime => SqlType::TimestampLtz.arrow_type(),
            Self::Metadata(_, sql_type) => sql_type.arrow_type(),
        }
    }
}

#[derive(Clone)]
pub(in crate::pipe) struct StreamingSourceExec {
    /// The output, after the origins.
    columns: Arc<[SourceColumn]>,
    /// Present if records must be objects. The scan finds these keys after the columns.
    required: Option<Arc<[RequiredKey]>>,
    scanner: Arc<Scanner>,
    max_record_bytes: usize,
    properties: Arc<PlanProperties>,
}

impl StreamingSourceExec {
    pub(in crate::pipe) fn new(
        columns: Vec<SourceColumn>,
        required: Option<Vec<RequiredKey>>,
        schema: SchemaRef,
        limits: &PipeLimits,
    ) -> Self {
        let mut selection = Selection { paths: Vec::new(), split: None };
        for column in columns.iter().cloned() {
            match column {
                SourceColumn::Value(path) => selection.paths.push(path),
                SourceColumn::Elements { array, paths } => {
                    selection.split = Some(Split { array, element_paths: paths });
                }
                SourceColumn::Name
                | SourceColumn::RecordNumber
                | SourceColumn::ScanTime
                | SourceColumn::Metadata(..) => {}
            }
        }
        selection.paths.extend(required.iter().flatten().flat_map(|key| key.paths.clone()));
        Self {
            required: required.map(Arc::from),
            columns: columns.into(),
            scanner: Arc::new(Scanner::new(&selection, limits.max_nesting)),
            max_record_bytes: limits.max_record_bytes,
            properties: chunk_properties(schema),
        }
    }

    fn scan(&self, run: &ChunkRun) -> Result<RecordBatch> {
        let input = &run.input;
        let mut scanned = self.scanner.scan(&input.records);
        let mut ledger = run.ledger();
        for (record, error) in scanned.malformed {
            ledger.reject(record, unreadable(error));
        }
        drop(ledger);

        let records = UInt32Array::from(scanned.records);
        let rows = records.len();
        let mut values = scanned.columns.into_iter();
        let missing = || internal_datafusion_err!("the scan gave fewer columns than it was asked for");
        let mut columns: Vec<ArrayRef> = vec![Arc::new(records.clone())];
        for column in self.columns.iter() {
            columns.push(match column {
                SourceColumn::Value(_) => {
                    variant::wrap(values.next().ok_or_else(missing)?, &SqlType::Variant)
                }
                SourceColumn::Elements { .. } => element_lists(scanned.elements.take().ok_or_else(missing)?)?,
                SourceColumn::Name => {
                    ScalarValue::Utf8View(Some(input.source_name.to_string())).to_array_of_size(rows)?
                }
                SourceColumn::RecordNumber => {
                    let numbers: Int64Array =
                        records.unary(|record| input.records_before as i64 + i64::from(record) + 1);
                    Arc::new(numbers)
                }
                SourceColumn::ScanTime => Arc::new(
                    TimestampMicrosecondArray::from_value(input.scan_time, rows)
                        .with_data_type(column.data_type()),
                ),
                SourceColumn::Metadata(index, _) => {
                    let values =
                        input.metadata.get(*index).filter(|values| values.len() == input.records.len());
                    let values =
                        values.ok_or_else(|| internal_datafusion_err!("a record lacks its metadata"))?;
                    cast(&take(values, &records, None)?, &column.data_type())?
                }
            });
        }
        let mut batch = RecordBatch::try_new(self.schema(), columns)?;
        if let Some(keys) = &self.required {
            batch = keep_well_shaped(batch, keys, values.as_slice(), run)?;
        }
        self.without_oversized(batch, run)
    }

    fn without_oversized(&self, batch: RecordBatch, run: &ChunkRun) -> Result<RecordBatch> {
        let records = &run.input.records;
        if records.byte_len() <= self.max_record_bytes {
            return Ok(batch);
        }
        let mut ledger = run.ledger();
        let keep = origins(&batch).iter().map(|&record| {
            let bytes = records.get(record as usize).len();
            if bytes > self.max_record_bytes {
                let reason = format!(
                    "the record has {bytes} bytes, more than the limit of {}; split it, or raise pipes.max_record_bytes",
                    self.max_record_bytes
                );
                ledger.reject(record, Failure::of_record(Cause::Limit, reason));
            }
            bytes <= self.max_record_bytes
        });
        Ok(filter_record_batch(&batch, &keep.collect::<BooleanArray>())?)
    }
}

fn unreadable(error: SyntaxError) -> Failure {
    if error.cause == json::Cause::TooDeep {
        let reason =
            "the record's objects and arrays nest too deeply; flatten it, or raise pipes.max_nesting";
        return Failure::of_record(Cause::Limit, reason);
    }
    Failure::of_record(Cause::Malformed, error.to_string())
}

fn element_fields(count: usize) -> Fields {
    (0..count).map(|field| Field::new(field.to_string(), DataType::Utf8View, true)).collect()
}

fn element_lists(Elements { offsets, columns }: Elements) -> Result<ArrayRef> {
    let fields = element_fields(columns.len());
    let count = offsets.last().map_or(0, |&end| end as usize);
    let columns = columns.into_iter().map(|column: StringViewArray| Arc::new(column) as ArrayRef).collect();
    let item = Arc::new(Field::new_list_field(DataType::Struct(fields.clone()), true));
    let elements = StructArray::try_new_with_length(fields, columns, None, count)?;
    Ok(Arc::new(ListArray::try_new(item, offsets, Arc::new(elements), None)?))
}

impl Debug for StreamingSourceExec {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for StreamingSourceExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut Formatter) -> fmt::Result {
        let schema = self.schema();
        write!(
            f,
            "StreamingSourceExec: reads=[{}]",
            listed(schema.fields().iter().skip(1).map(|field| field.name()))
        )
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
        let batch = futures::stream::once(async move { this.scan(&run) });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batch)))
    }
}

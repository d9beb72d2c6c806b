//! Chooses how each column of a file is decoded, and the type that a pipe sees.
//!
//! Parquet's own types decide. A column that we cannot read keeps no other from being read.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DECIMAL256_MAX_PRECISION, DataType, Field, Schema, SchemaRef, TimeUnit};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::{self, ConvertedType, LogicalType, Type as Physical};
use parquet::errors::Result;
use parquet::file::metadata::{FileMetaData, ParquetMetaData};
use parquet::file::statistics::Statistics;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::embedded::{self, Hint};
use super::logical::Logical;
use crate::data::sparse;

/// The columns of a file.
pub(super) struct Columns {
    /// What the `parquet` crate is told to decode.
    pub(super) stored: ArrowReaderMetadata,
    /// What a pipe sees.
    pub(super) schema: SchemaRef,
    /// For each column, the positions of its leaves.
    pub(super) leaves: Vec<Range<usize>>,
    /// For each column, the type in it that we cannot read.
    pub(super) unreadable: Vec<Option<&'static str>>,
}

/// How one leaf column is read.
struct Leaf {
    is_int96: bool,
    hint: Option<Hint>,
    logical: Option<Logical>,
    unreadable: Option<&'static str>,
}

impl Columns {
    pub(super) fn new(footer: &Arc<ParquetMetaData>) -> Result<Self> {
        let hints = embedded::hints(footer.file_metadata()).unwrap_or_default();
        let mut survey = Survey { footer, hints, leaves: Vec::new() };
        let root = survey.visit(&footer.file_metadata().schema_descr().root_schema_ptr(), None)?;
        let footer = with_schema(footer, root);

        let (mut stored, mut seen, mut leaves, mut unreadable) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let mut rest = survey.leaves.iter();
        for field in parquet_to_arrow_schema(footer.file_metadata().schema_descr(), None)?.fields() {
            let (start, mut again) = (survey.leaves.len() - rest.len(), rest.clone());
            let mut field = map_leaves(field, &mut rest, Leaf::stored_field);
            // Text is read as views into its pages, which is the type that plans use.
            if *field.data_type() == DataType::Utf8 {
                field.set_data_type(DataType::Utf8View);
            }
            let own = start..survey.leaves.len() - rest.len();
            let refused = survey.leaves[own.clone()].iter().find_map(|leaf| leaf.unreadable);
            let bare = field.clone().with_metadata(<_>::default());
            seen.push(match refused {
                // An evolving table decodes a sparse column before adding it, and so gains none that it cannot fill.
                Some(_) => Logical::Unreadable.field(sparse(bare)),
                None => map_leaves(&bare, &mut again, Leaf::seen_field),
            });
            stored.push(field);
            leaves.push(own);
            unreadable.push(refused);
        }
        let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(stored)));
        let stored = ArrowReaderMetadata::try_new(footer, options)?;
        Ok(Self { stored, schema: Arc::new(Schema::new(seen)), leaves, unreadable })
    }
}

impl Leaf {
    fn stored_field(&self, field: Field) -> Field {
        use DataType::{Date64, Duration, Int32, Int64, Time32, Timestamp};
        let hint = if let Some(Hint::Temporal(hint)) = &self.hint { Some(hint) } else { None };
        let data_type = match (field.data_type(), hint) {
            (Timestamp(unit, zone), _) => {
                // 64 bits of nanoseconds reach only from 1677 to 2262.
                let unit = if self.is_int96 { TimeUnit::Microsecond } else { *unit };
                let zone = if let Some(Timestamp(_, named @ Some(_))) = hint { named } else { zone };
                Timestamp(unit, zone.clone())
            }
            (Int64, Some(hint @ (Timestamp(..) | Duration(_) | Date64)))
            | (Int32, Some(hint @ Time32(_))) => hint.clone(),
            _ => return field,
        };
        field.with_data_type(data_type)
    }

    fn seen_field(&self, field: Field) -> Field {
        match self.logical {
            Some(logical) => logical.field(field),
            None => field,
        }
    }
}

/// `field` with each leaf in it changed, which takes as many from `leaves`.
fn map_leaves(
    field: &Field,
    leaves: &mut std::slice::Iter<Leaf>,
    change: fn(&Leaf, Field) -> Field,
) -> Field {
    let mut inner = |child: &Field| Arc::new(map_leaves(child, leaves, change));
    let data_type = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|child| inner(child)).collect()),
        DataType::List(element) => DataType::List(inner(element)),
        DataType::Map(entries, sorted) => DataType::Map(inner(entries), *sorted),
        _ => return leaves.next().map_or_else(|| field.clone(), |leaf| change(leaf, field.clone())),
    };
    field.clone().with_data_type(data_type)
}

/// A walk over the Parquet schema that notes each leaf.
struct Survey<'a> {
    footer: &'a ParquetMetaData,
    hints: Vec<Option<Hint>>,
    leaves: Vec<Leaf>,
}

impl Survey<'_> {
    /// `node` without the annotations that the `parquet` crate misreads. `outer` is an unreadable type around it.
    fn visit(&mut self, node: &TypePtr, outer: Option<&'static str>) -> Result<TypePtr> {
        let info = node.get_basic_info();
        let unreadable = outer.or(match info.logical_type_ref() {
            Some(LogicalType::Variant { .. }) => Some("Parquet's VARIANT"),
            Some(LogicalType::_Unknown { .. }) => Some("an unknown logical type"),
            _ => None,
        });
        let Type::PrimitiveType { physical_type, type_length, precision, .. } = **node else {
            let fields = node.get_fields().iter().map(|field| self.visit(field, unreadable));
            return Ok(Arc::new(Type::GroupType {
                basic_info: info.clone(),
                fields: fields.collect::<Result<_>>()?,
            }));
        };
        let hint = self.hints.get(self.leaves.len()).cloned().flatten();
        let converted = info.converted_type();
        let unreadable = unreadable.or(match (converted, &hint) {
            (ConvertedType::BSON, _) => Some("BSON"),
            (ConvertedType::DECIMAL, _)
                if precision > DECIMAL256_MAX_PRECISION.into() || type_length > 32 =>
            {
                Some("decimals of more than 76 digits")
            }
            (ConvertedType::NONE, Some(Hint::WideInteger)) => Some("128-bit integers"),
            _ => None,
        });
        let logical = match (converted, info.logical_type_ref()) {
            (ConvertedType::JSON, _) => Some(Logical::Json),
            (ConvertedType::INTERVAL, None) if matches!(hint, Some(Hint::Interval)) => {
                Some(Logical::SignedInterval)
            }
            (ConvertedType::INTERVAL, None) => Some(Logical::Interval),
            (_, Some(LogicalType::Uuid)) => Some(Logical::Uuid),
            (_, Some(LogicalType::Timestamp { unit: basic::TimeUnit::NANOS, .. })) if self.has_infinity() => {
                Some(Logical::NanosWithInfinity)
            }
            _ => None,
        };
        let annotation = match (converted, &hint) {
            _ if unreadable.is_some() => Some(ConvertedType::NONE),
            // The crate drops the months of an interval.
            (ConvertedType::INTERVAL, _) => Some(ConvertedType::NONE),
            // The crate checks the encoding only of what is annotated as a string.
            (ConvertedType::JSON | ConvertedType::ENUM, _) => Some(ConvertedType::UTF8),
            (ConvertedType::NONE, Some(Hint::Text)) if physical_type == Physical::BYTE_ARRAY => {
                Some(ConvertedType::UTF8)
            }
            _ => None,
        };
        self.leaves.push(Leaf { is_int96: physical_type == Physical::INT96, hint, logical, unreadable });
        let Some(annotation) = annotation else { return Ok(Arc::clone(node)) };
        let plain = Type::primitive_type_builder(info.name(), physical_type).with_length(type_length);
        Ok(Arc::new(plain.with_repetition(info.repetition()).with_converted_type(annotation).build()?))
    }

    /// Whether the next leaf holds DuckDB's infinity. To other writers the same nanoseconds are in 1677 and 2262.
    fn has_infinity(&self) -> bool {
        let is_infinite = |bound: Option<&i64>| bound.is_some_and(|nanos| nanos.saturating_abs() == i64::MAX);
        self.footer.file_metadata().created_by().is_some_and(|writer| writer.starts_with("DuckDB"))
            && self.footer.row_groups().iter().any(|group| {
                match group.column(self.leaves.len()).statistics() {
                    Some(Statistics::Int64(bounds)) => {
                        is_infinite(bounds.min_opt()) || is_infinite(bounds.max_opt())
                    }
                    _ => false,
                }
            })
    }
}

/// `footer` with another schema, and with the row groups' count of rows, since some writers leave the file's at 0.
fn with_schema(footer: &Arc<ParquetMetaData>, root: TypePtr) -> Arc<ParquetMetaData> {
    let file = footer.file_metadata();
    let rows = footer.row_groups().iter().fold(0, |rows, group| group.num_rows().saturating_add(rows));
    if *root == *file.schema() && rows == file.num_rows() {
        return Arc::clone(footer);
    }
    let file =
        FileMetaData::new(file.version(), rows, None, None, Arc::new(SchemaDescriptor::new(root)), None);
    Arc::new(ParquetMetaData::new(file, footer.row_groups().to_vec()))
}

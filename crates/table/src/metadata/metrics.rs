//! The column statistics of a manifest entry, gathered from a file's footer.
//!
//! Other engines skip files by them, so whatever is not certain is left out.

use std::collections::HashMap;

use iceberg::spec::{DataFileBuilder, Datum, PrimitiveType, Schema};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::file::statistics::Statistics;

pub(crate) fn describe(file: &mut DataFileBuilder, footer: &ParquetMetaData, schema: &Schema) {
    let (mut sizes, mut values, mut nulls) = (HashMap::new(), HashMap::new(), HashMap::new());
    let (mut lower_bounds, mut upper_bounds) = (HashMap::new(), HashMap::new());
    for (index, leaf) in footer.file_metadata().schema_descr().columns().iter().enumerate() {
        let id = leaf.self_type().get_basic_info().id();
        let chunks = || footer.row_groups().iter().map(|group| group.column(index));
        sizes.insert(id, chunks().map(|chunk| chunk.compressed_size() as u64).sum());
        // Inside a list, Parquet's counts mix up empty lists and NULL items.
        if leaf.max_rep_level() > 0 {
            continue;
        }
        values.insert(id, chunks().map(|chunk| chunk.num_values() as u64).sum());
        nulls.extend(chunks().map(null_count).sum::<Option<u64>>().map(|count| (id, count)));
        let data_type = schema.field_by_id(id).and_then(|field| field.field_type.as_primitive_type());
        if let Some((lower, upper)) = data_type.and_then(|data_type| bounds(chunks(), data_type)) {
            lower_bounds.insert(id, lower);
            upper_bounds.insert(id, upper);
        }
    }
    file.column_sizes(sizes).value_counts(values).null_value_counts(nulls);
    file.lower_bounds(lower_bounds).upper_bounds(upper_bounds);
    file.split_offsets(footer.row_groups().iter().map(RowGroupMetaData::file_offset).collect());
}

pub(crate) fn null_count(chunk: &ColumnChunkMetaData) -> Option<u64> {
    chunk.statistics()?.null_count_opt()
}

pub(crate) fn bounds<'a>(
    chunks: impl Iterator<Item = &'a ColumnChunkMetaData>,
    data_type: &PrimitiveType,
) -> Option<(Datum, Datum)> {
    let mut bounds: Option<(Datum, Datum)> = None;
    for chunk in chunks.filter(|chunk| null_count(chunk) != Some(chunk.num_values() as u64)) {
        let statistics = chunk.statistics()?;
        let min = datum(statistics.min_bytes_opt()?, statistics, data_type)?;
        let max = datum(statistics.max_bytes_opt()?, statistics, data_type)?;
        bounds = Some(match bounds {
            Some((lower, upper)) => {
                (if min < lower { min } else { lower }, if max > upper { max } else { upper })
            }
            None => (min, max),
        });
    }
    bounds
}

/// Parquet and Iceberg spell a bound alike, except that Iceberg's small decimals are big-endian too.
fn datum(bytes: &[u8], statistics: &Statistics, data_type: &PrimitiveType) -> Option<Datum> {
    let mut bytes = bytes.to_vec();
    if matches!(
        (data_type, statistics),
        (PrimitiveType::Decimal { .. }, Statistics::Int32(_) | Statistics::Int64(_))
    ) {
        bytes.reverse();
    }
    Datum::try_from_bytes(&bytes, data_type.clone()).ok().filter(|datum| !datum.is_nan())
}

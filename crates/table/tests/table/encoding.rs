//! Our column encoders against the parquet crate's writer: the same rows, the same statistics, and no more bytes in all.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, Decimal128Array, DictionaryArray, Float64Array, Int64Array, RecordBatch,
    StringViewArray, UInt32Array,
};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use bytes::Bytes;
use datafusion_pipes_table::{IfExists, TableSpec};
use fastrand::Rng;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use crate::fixture::*;

/// How the numbers behind a column's values are distributed.
#[derive(Clone, Copy, Debug)]
enum Shape {
    Constant,
    Among(i64),
    /// Values from a large set, each repeated a few times.
    Runs,
    Ascending,
    /// Few values at first, and then no repeats.
    Widening,
    /// The first half is NULL.
    Late,
    Extreme,
}

const SHAPES: [Shape; 10] = [
    Shape::Constant,
    Shape::Among(3),
    Shape::Among(1000),
    Shape::Among(30_000),
    Shape::Among(1 << 29),
    Shape::Runs,
    Shape::Ascending,
    Shape::Widening,
    Shape::Late,
    Shape::Extreme,
];

fn numbers(random: &mut Rng, shape: Shape, rows: usize, null_share: f64) -> Vec<Option<i64>> {
    let mut last = 0;
    let number = |row: usize| {
        last = match shape {
            Shape::Constant => 7,
            Shape::Among(count) => random.i64(0..count) - count / 2,
            Shape::Runs if random.u8(..8) > 0 => last,
            Shape::Ascending => last + random.i64(0..3),
            Shape::Widening if row < rows - rows / 4 => random.i64(0..20),
            Shape::Late if row < rows / 2 => return None,
            Shape::Runs | Shape::Widening | Shape::Late => random.i64(0..1 << 40),
            Shape::Extreme => random.i64(..) >> random.choice([0, 0, 8, 9, 32, 63]).unwrap(),
        };
        (random.f64() >= null_share).then_some(last)
    };
    (0..rows).map(number).collect()
}

fn text(number: i64) -> String {
    match number.rem_euclid(16) {
        0 if number % 64 == 0 => String::new(),
        1 => format!("{number}{}", "é\u{10FFFF}".repeat(number.rem_euclid(23) as usize)),
        2..8 => format!("sensor-{number}"),
        _ => number.to_string(),
    }
}

fn column(data_type: &DataType, numbers: &[Option<i64>]) -> ArrayRef {
    let map =
        |change: &dyn Fn(i64) -> i64| numbers.iter().map(|number| number.map(change)).collect::<Int64Array>();
    match *data_type {
        DataType::Utf8View => {
            Arc::new(numbers.iter().map(|number| number.map(text)).collect::<StringViewArray>())
        }
        DataType::Float64 => {
            let special = [0.0, -0.0, f64::NAN, f64::NEG_INFINITY];
            let double = |number: i64| special.get(number as usize).copied().unwrap_or(number as f64 / 100.0);
            Arc::new(numbers.iter().map(|number| number.map(double)).collect::<Float64Array>())
        }
        DataType::Decimal128(precision, _) => {
            let decimals: Decimal128Array =
                map(&|number| number % 10_i64.pow(precision.into())).unary(i128::from);
            Arc::new(decimals.with_data_type(data_type.clone()))
        }
        DataType::Int32 | DataType::Date32 => {
            cast(&map(&|number| i64::from(number as i32)), data_type).unwrap()
        }
        _ => cast(&map(&|number| number), data_type).unwrap(),
    }
}

/// Cuts a column into batches. Text comes in each form that a pipe produces, changing from batch to batch.
fn pieces(random: &mut Rng, column: &ArrayRef) -> Vec<ArrayRef> {
    let mut pieces = Vec::new();
    let mut start = 0;
    while start < column.len() {
        let longest = random.choice([3, 300, 20_000]).unwrap();
        let length = random.usize(1..=longest).min(column.len() - start);
        let piece = column.slice(start, length);
        let dictionary = |values: ArrayRef, first: usize, nulls| {
            let keys = UInt32Array::new((first as u32..(first + length) as u32).collect(), nulls);
            Arc::new(DictionaryArray::new(keys, values))
        };
        pieces.push(match (column.data_type(), random.u8(..5)) {
            (DataType::Utf8View, 0) => cast(&piece, &DataType::Utf8).unwrap(),
            (DataType::Utf8View, 1) => dictionary(piece, 0, None),
            (DataType::Utf8View, 2) => dictionary(column.clone(), start, None),
            (DataType::Utf8View, 3) => dictionary(column.clone(), start, piece.nulls().cloned()),
            _ => piece,
        });
        start += length;
    }
    pieces
}

fn batch_of(column: ArrayRef) -> RecordBatch {
    RecordBatch::try_from_iter([("c", column)]).unwrap()
}

async fn our_file(field: &Field, pieces: Vec<ArrayRef>) -> Bytes {
    let fixture = Fixture::in_store();
    let spec = TableSpec::new(Schema::new(vec![field.clone()]));
    let mut writer = fixture.open().await.create_table(&name(), spec, IfExists::Fail).await.unwrap().writer();
    for piece in pieces {
        writer.write(&batch_of(piece)).unwrap();
    }
    fixture.read(writer.finish().unwrap()[0].path().strip_prefix("memory://bucket/").unwrap()).await
}

fn their_file(batch: &RecordBatch) -> Bytes {
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(1).unwrap()))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_dictionary_page_size_limit(128 * 1024)
        .set_data_page_row_count_limit(64 * 1024);
    let options =
        ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), batch.schema(), options).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap().into()
}

/// Checks that the pieces read back as the column, with right statistics. Returns our chunk's size, and theirs.
async fn compare(column: ArrayRef, pieces: Vec<ArrayRef>, is_nullable: bool, case: &str) -> (i64, i64) {
    let field = Field::new("c", column.data_type().clone(), is_nullable);
    let expected = RecordBatch::try_new(Arc::new(Schema::new(vec![field.clone()])), vec![column]).unwrap();
    let options = ArrowReaderOptions::new().with_schema(expected.schema());
    let ours = ParquetRecordBatchReaderBuilder::try_new_with_options(our_file(&field, pieces).await, options)
        .unwrap();
    let theirs = ParquetRecordBatchReaderBuilder::try_new(their_file(&expected)).unwrap();

    let [our_chunk, their_chunk] =
        [&ours, &theirs].map(|file| file.metadata().row_group(0).column(0).clone());
    let (found, wanted) = (our_chunk.statistics().unwrap(), their_chunk.statistics().unwrap());
    assert_eq!(found.null_count_opt(), wanted.null_count_opt(), "{case}");
    assert_eq!(found.min_bytes_opt(), wanted.min_bytes_opt(), "{case}");
    if found.max_is_exact() {
        assert_eq!(found.max_bytes_opt(), wanted.max_bytes_opt(), "{case}");
    } else {
        let strings = expected.column(0).as_any().downcast_ref::<StringViewArray>();
        let max = strings.and_then(arrow::compute::max_string_view).map(str::as_bytes);
        assert!(found.max_bytes_opt() > max || wanted.max_bytes_opt().is_none(), "{case}");
    }
    let batches: Vec<_> = ours.with_batch_size(1 << 20).build().unwrap().map(Result::unwrap).collect();
    assert!(concat_batches(&expected.schema(), &batches).unwrap() == expected, "{case}");
    (our_chunk.compressed_size(), their_chunk.compressed_size())
}

async fn check(random: &mut Rng, data_type: &DataType, shape: Shape, rows: usize) -> (i64, i64) {
    let null_share = random.choice([0.0, 0.0, 0.02, 0.5, if rows < 1000 { 1.0 } else { 0.0 }]).unwrap();
    let column = column(data_type, &numbers(random, shape, rows, null_share));
    let (pieces, is_nullable) = (pieces(random, &column), column.null_count() > 0 || random.bool());
    compare(column, pieces, is_nullable, &format!("{rows} rows of {data_type}, {shape:?}, {null_share} NULL"))
        .await
}

#[tokio::test]
async fn short_columns_of_every_type_read_back() {
    let types = [
        DataType::Utf8View,
        DataType::Int32,
        DataType::Int64,
        DataType::Float64,
        DataType::Date32,
        DataType::Time64(TimeUnit::Microsecond),
        DataType::Timestamp(TimeUnit::Microsecond, None),
        DataType::Decimal128(2, 0),
        DataType::Decimal128(9, 2),
        DataType::Decimal128(18, 6),
    ];
    let mut random = Rng::with_seed(1);
    for data_type in &types {
        for shape in SHAPES {
            for rows in [1, random.usize(2..20), random.usize(126..132), random.usize(20..3000)] {
                check(&mut random, data_type, shape, rows).await;
            }
        }
    }
}

async fn long_columns_read_back_and_are_small(data_type: DataType) {
    let mut random = Rng::with_seed(2);
    let (mut all_ours, mut all_theirs) = (0, 0);
    for shape in SHAPES {
        let (ours, theirs) = check(&mut random, &data_type, shape, 140_000).await;
        assert!(ours <= theirs + theirs / 50 + 20, "{shape:?}: {ours} bytes against {theirs}");
        (all_ours, all_theirs) = (all_ours + ours, all_theirs + theirs);
    }
    assert!(all_ours <= all_theirs);
}

#[tokio::test]
async fn long_text_columns_read_back_and_are_small() {
    long_columns_read_back_and_are_small(DataType::Utf8View).await;
}

#[tokio::test]
async fn long_integer_columns_read_back_and_are_small() {
    long_columns_read_back_and_are_small(DataType::Int64).await;
    long_columns_read_back_and_are_small(DataType::Date32).await;
}

#[tokio::test]
async fn long_double_columns_read_back_and_are_small() {
    long_columns_read_back_and_are_small(DataType::Float64).await;
}

#[tokio::test]
async fn keys_into_a_dimension_store_only_the_values_that_they_reach() {
    let mut random = Rng::with_seed(3);
    let mut dimension =
        || column(&DataType::Utf8View, &numbers(&mut random, Shape::Among(50_000), 100_000, 0.1));
    let dimensions = [dimension(), dimension()];
    let lookup = |batch: usize| -> ArrayRef {
        let keys: UInt32Array =
            (0..1000).map(|_| (random.u8(..10) > 0).then(|| random.u32(..300) * 333)).collect();
        Arc::new(DictionaryArray::new(keys, dimensions[batch / 30 % 2].clone()))
    };
    let pieces: Vec<_> = (0..90).map(lookup).collect();
    let expanded: Vec<_> = pieces.iter().map(|piece| cast(piece, &DataType::Utf8View).unwrap()).collect();
    let column = arrow::compute::concat(&expanded.iter().map(AsRef::as_ref).collect::<Vec<_>>()).unwrap();
    let (ours, theirs) = compare(column, pieces, true, "lookups").await;
    assert!(ours <= theirs, "{ours} bytes against {theirs}");
}

#[tokio::test]
async fn values_larger_than_a_page_read_back() {
    let large = ["a", "\u{10FFFF}"].map(|letter| letter.repeat(1_100_000));
    let values = [None, Some("b"), Some(&large[0]), None, None, Some(&large[0]), Some("c"), None];
    let column: ArrayRef = Arc::new(StringViewArray::from_iter(values));
    compare(column.clone(), vec![column], true, "large values").await;

    let field = Field::new("c", DataType::Utf8View, true);
    let file = our_file(&field, vec![Arc::new(StringViewArray::from_iter_values(&large))]).await;
    let footer = ParquetRecordBatchReaderBuilder::try_new(file).unwrap().metadata().clone();
    assert_eq!(
        footer.row_group(0).column(0).statistics().unwrap().max_bytes_opt(),
        None,
        "no short upper bound exists"
    );
}

//! Parquet rows as objects.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BinaryArray, BinaryViewArray, BooleanArray, Date32Array, Date64Array, Decimal128Array,
    Decimal256Array, DictionaryArray, DurationMillisecondArray, FixedSizeBinaryArray, FixedSizeListArray,
    Float32Array, Float64Array, Int8Array, Int32Builder, Int64Array, LargeBinaryArray, LargeListArray,
    LargeStringArray, ListArray, MapBuilder, NullArray, RecordBatch, StringArray, StringBuilder,
    StringViewArray, StructArray, Time32MillisecondArray, Time64MicrosecondArray, Time64NanosecondArray,
    TimestampMicrosecondArray, TimestampMillisecondArray, TimestampNanosecondArray, TimestampSecondArray,
    UInt64Array,
};
use arrow::datatypes::{Int32Type, i256};
use parquet::arrow::ArrowWriter;
use parquet::file::metadata::{ParquetMetaDataReader, ParquetMetaDataWriter};

use crate::support::{Sample, gzip, records};

fn parquet(columns: Vec<(&str, ArrayRef)>) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

fn ids(count: i64) -> Vec<u8> {
    parquet(vec![("id", Arc::new(Int64Array::from_iter_values(0..count)))])
}

/// The values of a column as they are rendered, with a space between them.
fn rendered(column: impl Array + 'static) -> String {
    let rows = records(parquet(vec![("v", Arc::new(column))]));
    let values = rows.iter().map(|row| row.strip_prefix(r#"{"v":"#).unwrap().strip_suffix('}').unwrap());
    values.collect::<Vec<_>>().join(" ")
}

/// A bookmark hashes this text. If a later Arrow prints a type otherwise, give that type an encoder of our own that
/// prints it as here, or files that were loaded will seem changed.
#[test]
fn every_common_type_keeps_its_rendering() {
    let (text, bytes) = ("é\t\u{1}/\\", &[0x00_u8, 0xAB][..]);
    let cents = Decimal128Array::from(vec![-5, 0, 150]).with_precision_and_scale(5, 2).unwrap();
    let whole = Decimal128Array::from(vec![-12]).with_precision_and_scale(18, 0).unwrap();
    let wide = Decimal256Array::from(vec![i256::from_i128(1230)]).with_precision_and_scale(50, 3).unwrap();
    let words: DictionaryArray<Int32Type> = [Some("a"), None, Some("a")].into_iter().collect();
    let pair = || [Some([Some(1), None])];
    let cases = [
        (rendered(NullArray::new(1)), "null"),
        (rendered(BooleanArray::from(vec![true, false])), "true false"),
        (rendered(Int8Array::from(vec![i8::MIN])), "-128"),
        (rendered(Int64Array::from(vec![i64::MIN])), "-9223372036854775808"),
        (rendered(UInt64Array::from(vec![u64::MAX])), "18446744073709551615"),
        (rendered(Float32Array::from(vec![1.0, f32::MAX])), "1.0 3.4028235e38"),
        (rendered(Float64Array::from(vec![0.0, -0.0, 0.1 + 0.2])), "0.0 -0.0 0.30000000000000004"),
        (rendered(Float64Array::from(vec![1e9, 1e10, 1e-5, 1.5e-6])), "1000000000.0 1.0e10 0.00001 1.5e-6"),
        (rendered(Float64Array::from(vec![f64::INFINITY, f64::NEG_INFINITY])), r#""inf" "-inf""#),
        (rendered(cents), "-0.05 0.00 1.50"),
        (rendered(whole), "-12"),
        (rendered(wide), "1.230"),
        (rendered(StringArray::from(vec![text])), r#""é\t\u0001/\\""#),
        (rendered(LargeStringArray::from(vec![text])), r#""é\t\u0001/\\""#),
        (rendered(StringViewArray::from(vec![text])), r#""é\t\u0001/\\""#),
        (rendered(words), r#""a" null "a""#),
        (rendered(BinaryArray::from_iter_values([bytes])), r#""00ab""#),
        (rendered(LargeBinaryArray::from_iter_values([bytes])), r#""00ab""#),
        (rendered(BinaryViewArray::from_iter_values([bytes])), r#""00ab""#),
        (rendered(FixedSizeBinaryArray::try_from_iter([bytes].into_iter()).unwrap()), r#""00ab""#),
        (rendered(Date64Array::from(vec![86_400_000])), r#""1970-01-02T00:00:00""#),
        (rendered(Time32MillisecondArray::from(vec![0, 1500])), r#""00:00:00" "00:00:01.500""#),
        (rendered(Time64MicrosecondArray::from(vec![10])), r#""00:00:00.000010""#),
        (rendered(Time64NanosecondArray::from(vec![10])), r#""00:00:00.000000010""#),
        (rendered(TimestampSecondArray::from(vec![-1])), r#""1969-12-31T23:59:59""#),
        (rendered(TimestampMicrosecondArray::from(vec![500_000])), r#""1970-01-01T00:00:00.500""#),
        (rendered(TimestampNanosecondArray::from(vec![10])), r#""1970-01-01T00:00:00.000000010""#),
        (
            rendered(TimestampMillisecondArray::from(vec![0]).with_timezone("+05:45")),
            r#""1970-01-01T05:45:00+05:45""#,
        ),
        (
            rendered(TimestampMillisecondArray::from(vec![500]).with_timezone("Europe/Oslo")),
            r#""1970-01-01T01:00:00.500+01:00""#,
        ),
        (rendered(DurationMillisecondArray::from(vec![0, 90_500, -1000])), r#""P0D" "PT90.5S" "-PT1S""#),
        (rendered(LargeListArray::from_iter_primitive::<Int32Type, _, _>(pair())), "[1,null]"),
        (rendered(FixedSizeListArray::from_iter_primitive::<Int32Type, _, _>(pair(), 2)), "[1,null]"),
    ];
    let changed: Vec<_> = cases.iter().filter(|(found, pinned)| found.as_str() != *pinned).collect();
    assert!(changed.is_empty(), "as (found, pinned): {changed:#?}");
}

#[test]
fn values_keep_their_digits_and_their_nesting() {
    let price = Decimal128Array::from(vec![Some(12_345_678_901_234_567_890_123_456_789), None]);
    let text: ArrayRef = Arc::new(StringArray::from(vec![Some("a\n\"b\""), None]));
    let mut map = MapBuilder::new(None, Int32Builder::new(), StringBuilder::new());
    map.keys().append_value(7);
    map.values().append_null();
    map.append(true).unwrap();
    map.append(false).unwrap();
    let file = parquet(vec![
        ("price", Arc::new(price.with_precision_and_scale(38, 9).unwrap())),
        ("ratio", Arc::new(Float32Array::from(vec![0.1, f32::NAN]))),
        ("day", Arc::new(Date32Array::from(vec![Some(1), None]))),
        ("at", Arc::new(TimestampMicrosecondArray::from(vec![Some(1), None]).with_timezone("UTC"))),
        ("list", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1), None]), None]))),
        ("inner", Arc::new(StructArray::try_from(vec![("text", text)]).unwrap())),
        ("map", Arc::new(map.finish())),
    ]);
    let expected = [
        r#"{"price":12345678901234567890.123456789,"ratio":0.1,"day":"1970-01-02","at":"1970-01-01T00:00:00.000001Z","list":[1,null],"inner":{"text":"a\n\"b\""},"map":{"7":null}}"#,
        r#"{"price":null,"ratio":"NaN","day":null,"at":null,"list":null,"inner":{"text":null},"map":null}"#,
    ];
    assert_eq!(records(&file), expected);
    assert_eq!(records(gzip(&file)), expected);
}

#[test]
fn a_file_written_again_with_more_rows_gives_the_new_ones() {
    let sample = Sample::new("data", ids(3000));
    let first = sample.read();
    assert_eq!((first.records().len(), first.stored_bytes), (3000, ids(3000).len() as u64));

    sample.write(ids(3001));
    let tail = sample.resume(first.end()).unwrap();
    assert_eq!((tail.records(), tail.lines()), (vec![r#"{"id":3000}"#.to_owned()], vec![3001]));
}

#[test]
fn a_cut_off_file_is_an_error() {
    assert!(Sample::new("data", &ids(100)[..200]).error().contains("Parquet data is damaged or cut off"));
}

#[test]
fn a_footer_that_points_nowhere_is_an_error() {
    let file = bytes::Bytes::from(ids(10));
    let mut metadata = ParquetMetaDataReader::new().parse_and_finish(&file).unwrap().into_builder();
    let group = metadata.take_row_groups().remove(0);
    let column = group.column(0).clone().into_builder().set_total_compressed_size(-1).build().unwrap();
    let group = group.into_builder().set_column_metadata(vec![column]).build().unwrap();
    let mut damaged = file.to_vec();
    ParquetMetaDataWriter::new(&mut damaged, &metadata.add_row_group(group).build()).finish().unwrap();
    assert!(Sample::new("data", damaged).error().contains("negative offset or size"));
}

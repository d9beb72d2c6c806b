//! Parquet rows as objects.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Date32Array, Decimal128Array, Float32Array, Int32Builder, Int64Array, ListArray, MapBuilder,
    RecordBatch, StringArray, StringBuilder, StructArray, TimestampMicrosecondArray,
};
use arrow::datatypes::Int32Type;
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

//! Parquet files cut into chunks, resumed and decoded.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;
use datafusion_pipes_source::{Bookmark, Chunk, Data, Error};
use parquet::arrow::ArrowWriter;
use parquet::file::metadata::{ParquetMetaDataReader, ParquetMetaDataWriter};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use serde_json::json;

use crate::support::{Sample, gzip, records};

fn in_groups(ids: Range<i64>, group_rows: usize) -> Vec<u8> {
    let names: ArrayRef =
        Arc::new(StringArray::from_iter_values(ids.clone().map(|id| format!("n{}", id % 7))));
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(ids));
    let batch = RecordBatch::try_from_iter([("id", ids), ("name", names)]).unwrap();
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(group_rows)).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

fn ids(count: i64) -> Vec<u8> {
    in_groups(0..count, 1000)
}

fn first_column(chunks: &[Chunk]) -> Result<Vec<i64>, Error> {
    let mut ids = Vec::new();
    for chunk in chunks {
        let Data::Typed(rows) = &chunk.data else { panic!("Parquet was read as JSON") };
        for decoded in rows.decode(&[0])? {
            ids.extend(decoded?.columns[0].as_primitive::<Int64Type>().values());
        }
    }
    Ok(ids)
}

#[test]
fn rows_are_the_same_in_a_compressed_file() {
    let expected = [r#"{"id":"0","name":"n0"}"#, r#"{"id":"1","name":"n1"}"#];
    assert_eq!(records(ids(2)), expected);
    assert_eq!(records(gzip(ids(2))), expected);
}

#[test]
fn a_large_row_group_is_cut_into_chunks_that_each_resume() {
    let sample = Sample::new("data", in_groups(0..600_000, 1_000_000));
    let chunks = sample.read().chunks;
    assert_eq!(chunks.len(), 3);
    assert_eq!(first_column(&chunks).unwrap(), (0..600_000).collect::<Vec<_>>());

    let cut = chunks[1].cut_before_line(200_011).unwrap().unwrap();
    assert_eq!(first_column(std::slice::from_ref(&cut)).unwrap(), (200_000..200_010).collect::<Vec<_>>());
    let rest = sample.resume(Some(cut.end())).unwrap().chunks;
    assert_eq!(rest[0].line(0), 200_011);
    assert_eq!(first_column(&rest).unwrap(), (200_010..600_000).collect::<Vec<_>>());
    assert!(chunks[0].cut_before_line(1).unwrap().is_none());
}

#[test]
fn a_cut_holds_while_the_rows_before_it_have_the_same_values() {
    let sample = Sample::new("data", ids(3000));
    let chunks = sample.read().chunks;
    for line in [1001, 1500] {
        let cut = chunks[1].cut_before_line(line).unwrap().unwrap();
        sample.write(in_groups(0..1600, 70));
        let rest = first_column(&sample.resume(Some(cut.end())).unwrap().chunks).unwrap();
        assert_eq!(rest, (line as i64 - 1..1600).collect::<Vec<_>>());
        sample.write(in_groups(1..3001, 1000));
        assert!(matches!(sample.resume(Some(cut.end())), Err(Error::Changed { .. })));
    }
}

#[test]
fn parquet_under_the_name_of_a_text_file_is_a_change() {
    let sample = Sample::new("data", "{\"id\": 1}\n");
    let first = sample.read();
    sample.write(ids(10));
    assert!(matches!(sample.resume(first.end()), Err(Error::Changed { .. })));
}

#[test]
fn a_file_with_more_row_groups_gives_the_new_ones() {
    let sample = Sample::new("data", ids(3000));
    let first = sample.read();
    assert_eq!((first.records().len(), first.stored_bytes), (3000, ids(3000).len() as u64));
    assert!(sample.resume(first.end()).unwrap().chunks.is_empty());

    sample.write(ids(3001));
    let tail = sample.resume(first.end()).unwrap();
    assert_eq!((first_column(&tail.chunks).unwrap(), tail.lines()), (vec![3000], vec![3001]));
}

#[test]
fn any_other_file_under_the_name_is_a_change() {
    let sample = Sample::new("data", ids(3000));
    let first = sample.read();
    for other in [in_groups(1..3001, 1000), in_groups(1..4001, 1000), ids(2000), b"{\"id\": 1}\n".to_vec()] {
        sample.write(other);
        assert!(matches!(sample.resume(first.end()), Err(Error::Changed { .. })));
    }
}

#[test]
fn a_bookmark_of_the_first_release_keeps_its_rows_and_gains_a_hash() {
    let stored = json!({
        "version": "1", "offset": 99_999, "fingerprint": "0", "line": 1500,
        "format": "json", "layout": "records", "open_ended": false
    });
    let bookmark: Bookmark = serde_json::from_value(stored).unwrap();
    let sample = Sample::new("data", ids(2000));
    assert_eq!(
        first_column(&sample.resume(Some(&bookmark)).unwrap().chunks).unwrap(),
        (1500..2000).collect::<Vec<_>>()
    );

    sample.write(ids(1499));
    assert!(matches!(sample.resume(Some(&bookmark)), Err(Error::Changed { .. })));

    sample.write(ids(1500));
    let migrated = sample.resume(Some(&bookmark)).unwrap();
    assert!(migrated.records().is_empty() && sample.resume(migrated.end()).unwrap().chunks.is_empty());
    sample.write(in_groups(1..1501, 1000));
    assert!(matches!(sample.resume(migrated.end()), Err(Error::Changed { .. })));
}

#[test]
fn no_damage_causes_a_panic() {
    let file = in_groups(0..40, 20);
    let mut failures = 0;
    for at in 4..file.len() {
        let mut damaged = file.clone();
        damaged[at] ^= 0x55;
        let read = Sample::new("data.parquet", damaged).resume(None);
        let decoded = read.and_then(|read| {
            read.chunks.iter().try_for_each(|chunk| match &chunk.data {
                Data::Typed(rows) => rows
                    .decode(&(0..rows.schema().fields().len()).collect::<Vec<_>>())?
                    .try_for_each(|it| it.map(drop)),
                Data::Json(_) => Ok(()),
            })
        });
        failures += usize::from(decoded.is_err());
    }
    assert!(failures > 100, "{failures}");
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
    let columns = vec![column, group.column(1).clone()];
    let group = group.into_builder().set_column_metadata(columns).build().unwrap();
    let mut damaged = file.to_vec();
    ParquetMetaDataWriter::new(&mut damaged, &metadata.add_row_group(group).build()).finish().unwrap();
    assert!(Sample::new("data", damaged).error().contains("negative offset or size"));
}

#[test]
fn the_row_groups_count_the_rows_of_a_footer_that_says_none() {
    let mut bytes = ids(3);
    // In Thrift, the file's count of 3 comes before the list of its one row group.
    let count = bytes.windows(4).rposition(|it| it == [0x16, 0x06, 0x19, 0x1C]).unwrap();
    bytes[count + 1] = 0;
    assert_eq!(first_column(&Sample::new("data", bytes).read().chunks).unwrap(), [0, 1, 2]);
}

/// A file of no rows, with one column inside `depth` structs.
fn nested(depth: usize) -> Vec<u8> {
    let write = move || {
        let text = format!(
            "message m {{ {} required int64 id; {} }}",
            "required group g {".repeat(depth),
            "}".repeat(depth)
        );
        let schema = Arc::new(parse_message_type(&text).unwrap());
        SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap().into_inner().unwrap()
    };
    std::thread::Builder::new().stack_size(1 << 30).spawn(write).unwrap().join().unwrap()
}

#[test]
fn a_schema_that_would_overflow_the_stack_is_an_error() {
    assert!(Sample::new("data", nested(127)).resume(None).unwrap().chunks.is_empty());
    for depth in [128, 10_000] {
        assert!(Sample::new("data", nested(depth)).error().contains("nested more than 128 deep"));
    }
}

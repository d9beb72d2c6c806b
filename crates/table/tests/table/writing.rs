//! Every type goes in and comes out, and a writer leaves only whole files behind.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float32Array, Float64Array,
    Int32Array, Int64Array, ListArray, RecordBatch, StringArray, StringViewArray, StructArray,
    Time64MicrosecondArray, TimestampMicrosecondArray,
};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field, TimeUnit, TimestampMicrosecondType};
use datafusion_pipes_table::{Commit, IfExists, Table, TableSpec};
use iceberg::spec::Manifest;

use crate::faulty_store::Fault;
use crate::fixture::*;

/// Three rows, the second all NULL.
fn every_type() -> RecordBatch {
    let instants = TimestampMicrosecondArray::from(vec![Some(-1), None, Some(1_791_540_000_123_456)]);
    let decimals = |low, high, precision| -> ArrayRef {
        Arc::new(
            Decimal128Array::from(vec![Some(low), None, Some(high)])
                .with_precision_and_scale(precision, 2)
                .unwrap(),
        )
    };
    let zoned = StructArray::new(
        vec![
            Field::new("timestamp", DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())), false),
            Field::new("offset_minutes", DataType::Int32, false),
            Field::new("zone", DataType::Utf8View, true),
        ]
        .into(),
        vec![
            Arc::new(instants.clone().with_timezone("+00:00")),
            Arc::new(Int32Array::from(vec![120, 0, -480])),
            Arc::new(StringViewArray::from(vec![Some("Europe/Berlin"), None, None])),
        ],
        Some(vec![true, false, true].into()),
    );
    let lists = ListArray::from_iter_primitive::<TimestampMicrosecondType, _, _>([
        Some(vec![Some(1), None]),
        None,
        Some(vec![]),
    ]);
    let columns: [(&str, ArrayRef); 16] = [
        ("boolean", Arc::new(BooleanArray::from(vec![Some(false), None, Some(true)]))),
        ("int", Arc::new(Int32Array::from(vec![Some(i32::MIN), None, Some(i32::MAX)]))),
        ("long", Arc::new(Int64Array::from(vec![Some(i64::MIN), None, Some(i64::MAX)]))),
        ("float", Arc::new(Float32Array::from(vec![Some(-1.5), None, Some(2.5)]))),
        ("double", Arc::new(Float64Array::from(vec![Some(-0.25), None, Some(f64::NAN)]))),
        ("small", decimals(-129, 999_999_999, 9)),
        ("medium", decimals(-1, 123_456_789_012, 12)),
        ("large", decimals(1 - 10_i128.pow(38), 5, 38)),
        ("date", Arc::new(Date32Array::from(vec![Some(-1), None, Some(20_735)]))),
        ("time", Arc::new(Time64MicrosecondArray::from(vec![Some(0), None, Some(86_399_999_999)]))),
        ("local", Arc::new(instants.clone())),
        ("instant", Arc::new(instants.with_timezone("+00:00"))),
        (
            "a text",
            Arc::new(StringViewArray::from(vec![Some(""), None, Some("köln, and more than twelve bytes")])),
        ),
        ("bytes", Arc::new(BinaryArray::from_opt_vec(vec![Some(&[0][..]), None, Some(&[0xff, 1])]))),
        ("zoned", Arc::new(zoned)),
        ("list", Arc::new(lists)),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

async fn table_for(fixture: &Fixture, batch: &RecordBatch) -> Table {
    let spec = TableSpec::new(batch.schema().as_ref().clone());
    fixture.open().await.create_table(&name(), spec, IfExists::Fail).await.unwrap()
}

#[tokio::test]
async fn every_type_reads_back_and_each_row_group_is_a_split() {
    for fixture in Fixture::both() {
        let rows = every_type();
        let table = table_for(&fixture, &rows).await;
        assert_eq!(table.schema(), rows.schema());
        let mut writer = table.writer();
        for _ in 0..2 {
            writer.write(&rows).unwrap();
            assert!(writer.memory_size() > 0);
            writer.flush().unwrap();
            assert_eq!(writer.memory_size(), 0);
        }
        assert_eq!(writer.rows(), 6);
        land(&table, Commit { files: writer.finish().unwrap(), ..Commit::default() }).await;

        let table = fixture.load().await;
        assert_eq!(table.scan(&[0]).await.unwrap().len(), 2);
        assert_eq!(contents(&table).await, concat_batches(&rows.schema(), [&rows, &rows]).unwrap());
    }
}

#[tokio::test]
async fn manifests_carry_the_bounds_of_all_row_groups() {
    let (fixture, rows) = (Fixture::in_store(), every_type());
    let table = table_for(&fixture, &rows).await;
    let mut writer = table.writer();
    for row in 0..3 {
        writer.write(&rows.slice(row, 1)).unwrap();
        writer.flush().unwrap();
    }
    land(&table, Commit { files: writer.finish().unwrap(), ..Commit::default() }).await;

    let manifest =
        Manifest::parse_avro(&fixture.read(&fixture.files_with("-m0.avro").await[0]).await).unwrap();
    let file = manifest.entries()[0].data_file();
    let bounds = |name: &str| {
        let id = table.field_id(rows.schema().index_of(name).unwrap());
        assert_eq!((file.value_counts()[&id], file.null_value_counts()[&id]), (3, 1));
        Some(format!("{}..{}", file.lower_bounds().get(&id)?, file.upper_bounds().get(&id)?))
    };
    assert_eq!(bounds("boolean").unwrap(), "false..true");
    assert_eq!(bounds("long").unwrap(), format!("{}..{}", i64::MIN, i64::MAX));
    assert_eq!(bounds("small").unwrap(), "-1.29..9999999.99");
    assert_eq!(bounds("medium").unwrap(), "-0.01..1234567890.12");
    assert_eq!(bounds("large").unwrap(), format!("-{}.99..0.05", "9".repeat(36)));
    assert_eq!(bounds("date").unwrap(), "1969-12-31..2026-10-09");
    assert_eq!(bounds("a text").unwrap(), "\"\"..\"köln, and more than twelve bytes\"");
    assert_eq!(bounds("double"), None, "a row group of NaN has no bounds");
}

#[tokio::test]
async fn a_batch_that_does_not_fit_is_refused_whole() {
    let rows = every_type().project(&[2, 5]).unwrap();
    let table = table_for(&Fixture::in_store(), &rows).await;
    let mut writer = table.writer();
    let with_second = |second: ArrayRef| {
        RecordBatch::try_from_iter([("a", rows.column(0).clone()), ("b", second)]).unwrap()
    };
    assert_fails(writer.write(&every_type()), "has 2 columns, but the rows to write have 16");
    assert_fails(
        writer.write(&with_second(Arc::new(StringArray::from(vec!["1"; 3])))),
        "column small of table public.t has type",
    );
    let overflowing = Decimal128Array::from(vec![1 << 40; 3]).with_precision_and_scale(9, 2).unwrap();
    assert_fails(writer.write(&with_second(Arc::new(overflowing))), "cannot take a value");

    writer.write(&rows).unwrap();
    let table = land(&table, Commit { files: writer.finish().unwrap(), ..Commit::default() }).await;
    assert_eq!(contents(&table).await, rows);
}

#[tokio::test]
async fn memory_stays_bounded_while_rows_stream_to_disk() {
    let fixture = Fixture::on_disk();
    let table = fixture.create().await;
    let mut writer = table.writer();
    for start in (0..1_200_000).step_by(100_000) {
        writer.write(&batch(&table, start..start + 100_000)).unwrap();
        assert!(writer.memory_size() < 2 << 20);
    }
    let table = land(&table, Commit { files: writer.finish().unwrap(), ..Commit::default() }).await;
    assert_eq!(table.scan(&[0]).await.unwrap().len(), 2);
    assert!(ids(&table).await == range(0..1_200_000));
}

#[tokio::test]
async fn abandoned_failed_and_discarded_files_leave_nothing() {
    for fixture in Fixture::both() {
        let table = fixture.create().await;
        let mut abandoned = table.writer();
        abandoned.write(&batch(&table, 0..5)).unwrap();
        abandoned.flush().unwrap();
        drop(abandoned);
        table.discard(vec![file(&table, 0..5)]).await;
        assert_eq!(fixture.files_with("/data/").await, [""; 0]);
    }

    let fixture = Fixture::in_store();
    let table = fixture.create().await;
    fixture.store.fail(|_| Some(Fault::Drop));
    let mut writer = table.writer();
    writer.write(&batch(&table, 0..5)).unwrap();
    assert_fails(writer.finish(), "cannot access memory://bucket/lake/tables/");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_file_is_stored_piece_by_piece_from_a_plain_thread() {
    let mut random = fastrand::Rng::with_seed(1);
    let noise = Int64Array::from_iter_values((0..1_600_000).map(|_| random.i64(..)));
    let rows = RecordBatch::try_from_iter([("id", Arc::new(noise) as ArrayRef)]).unwrap();
    for fixture in Fixture::both() {
        let table = fixture.create().await;
        let file = std::thread::scope(|scope| scope.spawn(|| write(&table, &rows)).join().unwrap());
        assert!(file.size() > 12_000_000);
        let table = land(&table, Commit { files: vec![file], ..Commit::default() }).await;
        assert_eq!(table.scan(&[0]).await.unwrap().len(), 4, "a row group ends at 4 MiB of one column");
        assert!(contents(&table).await == rows);
    }
}

//! Partitioned tables: which file a row goes to, how many files there are, and what a scan leaves out.

use std::cmp::Ordering;
use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use arrow::array::{
    ArrayRef, DictionaryArray, Float64Array, Int64Array, RecordBatch, StringViewArray, UInt32Array,
};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion_pipes_table::{
    Commit, Comparison, Condition, IfExists, PartitionBy, Scan, StoredFile, Table, TableSpec, Tally,
    Transform, WrittenFile,
};

use crate::fixture::*;

fn by(column: &str, transform: Transform) -> Vec<PartitionBy> {
    vec![PartitionBy { column: column.to_owned(), member: None, transform }]
}

/// The table of ids, with so many in each partition.
pub(crate) async fn in_ranges(fixture: &Fixture, spec: TableSpec, width: u32) -> Table {
    let spec = TableSpec { partition_by: by("id", Transform::Truncate(width)), ..spec };
    fixture.open().await.create_table(&name(), spec, IfExists::Fail).await.unwrap()
}

fn rows_of(ids: impl IntoIterator<Item = i64>) -> RecordBatch {
    RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from_iter_values(ids)) as ArrayRef)]).unwrap()
}

fn compare(table: &Table, comparison: Comparison, id: i64) -> Condition {
    Condition::compare(table.field_id(0), comparison, Arc::new(Int64Array::from(vec![id])))
}

#[tokio::test(flavor = "multi_thread")]
async fn each_partition_makes_one_file_and_few_are_open() {
    let fixture = Fixture::on_disk();
    let table = in_ranges(&fixture, spec(), 2000).await;
    let mut writer = table.writer();
    for offset in 0..10 {
        writer.write(&rows_of((offset..80_000).step_by(10))).unwrap();
    }
    assert_eq!(fixture.files_with("/data/").await.len(), 16);
    let table = land(&table, Commit { files: writer.finish().unwrap(), ..Commit::default() }).await;

    let files = table.files().await.unwrap();
    assert_eq!(files.iter().map(StoredFile::partition).collect::<HashSet<_>>().len(), 40);
    for (file, start) in files.chunks(1).zip((0..).step_by(2000)) {
        let ids = first_column(&read(&table.read(file, &Scan::all(&table)).await.unwrap()).await);
        assert!(sorted(ids) == range(start..start + 2000));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_in_order_stream_to_their_files_however_many_partitions_pass() {
    let table = in_ranges(&Fixture::in_store(), spec(), 4096).await;
    let mut writer = table.writer();
    for start in (0..200 * 1024).step_by(1024) {
        writer.write(&rows_of(start..start + 1024)).unwrap();
    }
    assert!(writer.memory_size() < 1 << 20, "{}", writer.memory_size());
    assert_eq!(writer.finish().unwrap().len(), 50);
}

#[tokio::test(flavor = "multi_thread")]
async fn writers_pool_their_small_partitions_and_know_where_each_row_came_from() {
    let table = in_ranges(&Fixture::in_store(), spec(), 10).await;
    let (mut first, mut second) = (table.writer(), table.writer());
    first.write_from(7, &rows_of([0, 20, 21, 30])).unwrap();
    second.write_from(8, &rows_of([10, 22, 31])).unwrap();
    first.adopt_small_partitions(&mut second);
    assert_eq!((first.rows(), second.rows()), (6, 1));
    let files = first.finish().unwrap();
    let origins: Vec<_> = files.iter().map(WrittenFile::origins).collect();
    assert_eq!(origins, [&[(7, 1)][..], &[(7, 2), (8, 1)], &[(7, 1), (8, 1)]]);

    let rebuilt = table.rebuild(&files[1], &[0..1, 2..3]).await.unwrap().into_iter().collect();
    let table = land(&table, Commit { files: rebuilt, ..Commit::default() }).await;
    let scan = Scan { condition: compare(&table, Comparison::Eq, 22), ..Scan::all(&table) };
    assert_eq!(first_column(&read(&table.select(&scan).await.unwrap().0).await), [20, 22]);
}

#[tokio::test(flavor = "multi_thread")]
async fn waiting_rows_keep_only_their_own_part_of_a_dictionary() {
    let schema = Schema::new(vec![Field::new("text", DataType::Utf8View, true)]);
    let spec = TableSpec { partition_by: by("text", Transform::Truncate(1)), ..TableSpec::new(schema) };
    let table = Fixture::in_store().open().await.create_table(&name(), spec, IfExists::Fail).await.unwrap();
    let values = StringViewArray::from_iter_values((0..10_000).map(|number| format!("{number:<200}")));
    let keys = UInt32Array::from(vec![Some(1), Some(25), None, Some(2), Some(25)]);
    let text: ArrayRef = Arc::new(DictionaryArray::new(keys, Arc::new(values)));
    let mut writer = table.writer();
    writer.write(&RecordBatch::try_from_iter([("text", text)]).unwrap()).unwrap();
    assert!(writer.memory_size() < 200_000, "{}", writer.memory_size());

    let table = land(&table, Commit { files: writer.finish().unwrap(), ..Commit::default() }).await;
    let expected =
        [None, Some(1), Some(25), Some(2), Some(25)].map(|key| key.map(|key| format!("{key:<200}")));
    assert_eq!(**contents(&table).await.column(0), StringViewArray::from_iter(expected));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_parquet_tables_folders_are_published_retired_and_purged() {
    for fixture in Fixture::both() {
        let table = append(&in_ranges(&fixture, fixture.parquet_spec(), 10).await, 5..25).await;
        let folders: BTreeSet<_> = fixture
            .files_with("out/")
            .await
            .iter()
            .map(|path| path.rsplit_once('/').unwrap().0.to_owned())
            .collect();
        assert!(folders.iter().eq(["out/id_trunc_10=0", "out/id_trunc_10=10", "out/id_trunc_10=20"]));
        assert_eq!(fixture.glob().await, range(5..25));

        let _staged = insert(&table, 90..110);
        let replace = Commit { remove: datafusion_pipes_table::Remove::All, ..insert(&table, 18..32) };
        land(&table, replace).await;
        assert_eq!((fixture.glob().await, ids(&table).await), (range(18..32), range(5..25)));

        fixture.open().await.drop_table(&name()).await.unwrap();
        assert_eq!(fixture.files_with("out/").await, [""; 0]);
        if let Some(folder) = &fixture.folder {
            assert_eq!(std::fs::read_dir(folder.path().join("out")).unwrap().count(), 0);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scan_leaves_out_manifests_files_and_row_groups() {
    let fixture = Fixture::in_store();
    let table = append(&in_ranges(&fixture, spec(), 100).await, 500..700).await;
    let mut writer = table.writer();
    for start in (0..120).step_by(10) {
        writer.write(&rows_of(start..start + 10)).unwrap();
        writer.flush().unwrap();
    }
    land(&table, Commit { files: writer.finish().unwrap(), ..Commit::default() }).await;

    let table = fixture.load().await;
    let condition =
        Condition::all([compare(&table, Comparison::GtEq, 25), compare(&table, Comparison::Lt, 40)]);
    let scan = Scan { condition, ..Scan::all(&table) };
    let (splits, pruning) = table.select(&scan).await.unwrap();
    assert_eq!(first_column(&read(&splits).await), range(20..40));
    let tally = |pruned, kept| Tally { pruned, kept };
    assert_eq!(
        [pruning.manifests, pruning.files, pruning.row_groups],
        [tally(1, 1), tally(1, 1), tally(8, 2)]
    );

    let (splits, _) = table.select(&Scan { location: true, ..scan }).await.unwrap();
    assert_eq!(first_column(&[read(&splits).await[0].project(&[1]).unwrap()]), range(220..230));
}

#[tokio::test(flavor = "multi_thread")]
async fn no_row_group_with_a_wanted_row_is_left_out() {
    let (long, greatest) = ("x".repeat(70), "\u{10FFFF}".repeat(20));
    // Each ascends, and ends in NULL.
    let texts =
        ["", "a", &long, &format!("{long}a"), &format!("{long}b"), &greatest, &format!("{greatest}a")];
    let floats = [f64::NEG_INFINITY, -1.5, -0.0, 1e-300, 2.5, f64::INFINITY, f64::NAN];
    let columns: [ArrayRef; 2] = [
        Arc::new(texts.map(Some).into_iter().chain([None]).collect::<StringViewArray>()),
        Arc::new(floats.map(Some).into_iter().chain([None]).collect::<Float64Array>()),
    ];
    let null = texts.len() as u32;
    let mut random = fastrand::Rng::with_seed(3);
    let ranks: Vec<u32> = (0..120).map(|_| random.u32(..=null)).collect();
    let rows_at = |start: usize| {
        let picks = UInt32Array::from(ranks[start..start + 2].to_vec());
        let [text, float] = columns.each_ref().map(|values| take(values, &picks, None).unwrap());
        let ids = Arc::new(Int64Array::from_iter_values(start as i64..start as i64 + 2)) as ArrayRef;
        RecordBatch::try_from_iter_with_nullable([
            ("id", ids, true),
            ("text", text, true),
            ("float", float, true),
        ])
        .unwrap()
    };
    let spec = TableSpec::new(rows_at(0).schema().as_ref().clone());
    let mut table =
        Fixture::in_store().open().await.create_table(&name(), spec, IfExists::Fail).await.unwrap();
    for file in (0..ranks.len()).step_by(6) {
        let mut writer = table.writer();
        for group in (file..file + 6).step_by(2) {
            writer.write(&rows_at(group)).unwrap();
            writer.flush().unwrap();
        }
        table = land(&table, Commit { files: writer.finish().unwrap(), ..Commit::default() }).await;
    }

    let comparisons = [
        (Comparison::Eq, Ordering::is_eq as fn(Ordering) -> bool),
        (Comparison::NotEq, Ordering::is_ne),
        (Comparison::Lt, Ordering::is_lt),
        (Comparison::LtEq, Ordering::is_le),
        (Comparison::Gt, Ordering::is_gt),
        (Comparison::GtEq, Ordering::is_ge),
    ];
    for (values, field_id) in columns.iter().zip([table.field_id(1), table.field_id(2)]) {
        let mut cases = vec![(Condition::is_null(field_id), vec![null])];
        for (rank, (comparison, holds)) in (0..null).flat_map(|rank| comparisons.map(|test| (rank, test))) {
            let wanted = (0..null).filter(|other| holds(other.cmp(&rank))).collect();
            cases.push((Condition::compare(field_id, comparison, values.slice(rank as usize, 1)), wanted));
        }
        let mut pruned = 0;
        for (condition, wanted) in cases {
            let scan = Scan { condition, ..Scan::of(&[0]) };
            let (splits, pruning) = table.select(&scan).await.unwrap();
            let found = first_column(&read(&splits).await);
            let is_lost = |&(id, rank): &(i64, &u32)| wanted.contains(rank) && !found.contains(&id);
            assert_eq!((0..).zip(&ranks).find(is_lost), None, "{scan:?}");
            pruned += pruning.row_groups.pruned;
        }
        assert!(pruned > 100, "{pruned}");
    }
}

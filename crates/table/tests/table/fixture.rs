//! Warehouses to test in, and tables of one `id` column.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{AsArray, Int64Array, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use bytes::Bytes;
use datafusion_pipes_table::{
    Advance, Commit, Expect, Format, IfExists, InputId, Outcome, Position, Split, Table, TableName,
    TableSpec, Warehouse, WrittenFile,
};
use futures::TryStreamExt;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use tempfile::TempDir;
use uuid::Uuid;

use crate::faulty_store::FaultyStore;

pub(crate) const EPOCH: Uuid = Uuid::from_u128(1);

pub(crate) struct Fixture {
    /// `None` when everything is in `store`.
    pub(crate) folder: Option<TempDir>,
    pub(crate) store: FaultyStore,
}

impl Fixture {
    pub(crate) fn on_disk() -> Self {
        Self { folder: Some(TempDir::new().unwrap()), store: FaultyStore::default() }
    }

    pub(crate) fn in_store() -> Self {
        Self { folder: None, store: FaultyStore::default() }
    }

    pub(crate) fn both() -> [Self; 2] {
        [Self::on_disk(), Self::in_store()]
    }

    pub(crate) fn location(&self, name: &str) -> String {
        match &self.folder {
            Some(folder) => format!("{}/{name}", folder.path().display()),
            None => format!("memory://bucket/{name}"),
        }
    }

    /// The warehouse as a new process sees it.
    pub(crate) async fn open(&self) -> Warehouse {
        Warehouse::open(&self.location("lake"), Arc::new(self.store.clone())).await.unwrap()
    }

    /// The same, for a process that soon gives up on a failing store.
    pub(crate) async fn open_with_short_deadline(&self) -> Warehouse {
        self.open().await.with_retry_deadline(Duration::from_millis(30))
    }

    pub(crate) async fn create(&self) -> Table {
        self.open().await.create_table(&name(), spec(), IfExists::Fail).await.unwrap()
    }

    pub(crate) fn parquet_spec(&self) -> TableSpec {
        TableSpec { format: Format::Parquet { location: self.location("out") }, ..spec() }
    }

    pub(crate) async fn create_parquet(&self) -> Table {
        self.open().await.create_table(&name(), self.parquet_spec(), IfExists::Fail).await.unwrap()
    }

    /// The table as a new process sees it.
    pub(crate) async fn load(&self) -> Table {
        load(&self.open().await).await
    }

    /// The paths of all files, from the top of the fixture.
    pub(crate) async fn files(&self) -> Vec<String> {
        let Some(top) = &self.folder else { return self.store.paths().await };
        let (mut folders, mut files) = (vec![top.path().to_owned()], Vec::new());
        while let Some(folder) = folders.pop() {
            for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                if path.is_dir() {
                    folders.push(path);
                } else {
                    files.push(path.strip_prefix(top).unwrap().display().to_string());
                }
            }
        }
        files.sort();
        files
    }

    pub(crate) async fn files_with(&self, text: &str) -> Vec<String> {
        self.files().await.into_iter().filter(|path| path.contains(text)).collect()
    }

    pub(crate) async fn read(&self, path: &str) -> Bytes {
        match &self.folder {
            Some(top) => std::fs::read(top.path().join(path)).unwrap().into(),
            None => self.store.get(&Path::parse(path).unwrap()).await.unwrap().bytes().await.unwrap(),
        }
    }

    /// The ids in `out/*.parquet`, sorted.
    pub(crate) async fn glob(&self) -> Vec<i64> {
        let mut batches = Vec::new();
        for path in self.files().await {
            if path.starts_with("out/") && path.rsplit('.').next() == Some("parquet") {
                let reader = ParquetRecordBatchReaderBuilder::try_new(self.read(&path).await).unwrap();
                batches.extend(reader.build().unwrap().map(Result::unwrap));
            }
        }
        sorted(first_column(&batches))
    }
}

pub(crate) fn name() -> TableName {
    TableName::new("public", "t")
}

pub(crate) fn spec() -> TableSpec {
    TableSpec::new(Schema::new(vec![Field::new("id", DataType::Int64, false)]))
}

pub(crate) async fn load(warehouse: &Warehouse) -> Table {
    warehouse.load_table(&name()).await.unwrap().unwrap()
}

pub(crate) fn write_files(table: &Table, batch: &RecordBatch) -> Vec<WrittenFile> {
    let mut writer = table.writer();
    writer.write(batch).unwrap();
    writer.finish().unwrap()
}

pub(crate) fn write(table: &Table, batch: &RecordBatch) -> WrittenFile {
    write_files(table, batch).remove(0)
}

/// Rows with these ids in the table's integer column, and NULL elsewhere.
pub(crate) fn batch(table: &Table, ids: Range<i64>) -> RecordBatch {
    let ids = Arc::new(Int64Array::from_iter_values(ids));
    let schema = table.schema();
    let columns = schema.fields().iter().map(|field| match field.data_type() {
        DataType::Int64 => ids.clone() as _,
        other => new_null_array(other, ids.len()),
    });
    RecordBatch::try_new(schema.clone(), columns.collect()).unwrap()
}

pub(crate) fn file(table: &Table, ids: Range<i64>) -> WrittenFile {
    write(table, &batch(table, ids))
}

pub(crate) fn insert(table: &Table, ids: Range<i64>) -> Commit {
    Commit { files: write_files(table, &batch(table, ids)), ..Commit::default() }
}

pub(crate) fn input(name: &str) -> InputId {
    InputId(name.to_owned())
}

/// Moves an input within [`EPOCH`]; at offset 0 it has no position yet.
pub(crate) fn advance(name: &str, offsets: Range<u64>) -> Advance {
    Advance {
        input: input(name),
        from: if offsets.start == 0 {
            Expect::Absent
        } else {
            Expect::At { epoch: EPOCH, offset: offsets.start }
        },
        to: Some(Position {
            epoch: EPOCH,
            offset: offsets.end,
            state: serde_json::json!(format!("token {}", offsets.end)).into(),
        }),
        finished: false,
    }
}

/// These ids, as the same offsets of the input `feed`.
pub(crate) fn ingest(table: &Table, ids: Range<i64>) -> Commit {
    Commit { advances: vec![advance("feed", ids.start as u64..ids.end as u64)], ..insert(table, ids) }
}

pub(crate) async fn offset(table: &Table, name: &str) -> Option<u64> {
    table.position(&input(name)).await.unwrap().map(|position| position.offset)
}

pub(crate) async fn land(table: &Table, commit: Commit) -> Table {
    match table.commit(&commit).await.unwrap() {
        Outcome::Committed(table) => table,
        refused => panic!("the commit did not land: {refused:?}"),
    }
}

pub(crate) async fn append(table: &Table, ids: Range<i64>) -> Table {
    land(table, insert(table, ids)).await
}

pub(crate) async fn read(splits: &[Split]) -> Vec<RecordBatch> {
    let mut batches = Vec::new();
    for split in splits {
        let read: Vec<_> = split.read().try_collect().await.unwrap();
        assert!(read.iter().map(RecordBatch::num_rows).sum::<usize>() as u64 <= split.rows());
        batches.extend(read);
    }
    batches
}

pub(crate) async fn contents(table: &Table) -> RecordBatch {
    let every_column: Vec<_> = (0..table.schema().fields().len()).collect();
    arrow::compute::concat_batches(&table.schema(), &read(&table.scan(&every_column).await.unwrap()).await)
        .unwrap()
}

/// The table's integer column, in scan order.
pub(crate) async fn ids(table: &Table) -> Vec<i64> {
    let column =
        table.schema().fields().iter().position(|field| *field.data_type() == DataType::Int64).unwrap();
    first_column(&read(&table.scan(&[column]).await.unwrap()).await)
}

pub(crate) fn first_column(batches: &[RecordBatch]) -> Vec<i64> {
    batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values().to_vec()).collect()
}

pub(crate) fn range(ids: Range<i64>) -> Vec<i64> {
    ids.collect()
}

pub(crate) fn sorted(mut ids: Vec<i64>) -> Vec<i64> {
    ids.sort_unstable();
    ids
}

#[track_caller]
pub(crate) fn assert_fails<T>(result: datafusion_pipes_table::Result<T>, text: &str) {
    let Err(error) = result else { panic!("expected an error with: {text}") };
    assert!(error.to_string().contains(text), "expected an error with: {text}\nbut got: {error}");
}

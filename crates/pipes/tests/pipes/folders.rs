//! What a load makes of the names of files and folders.

use std::fs;
use std::sync::Arc;

use datafusion_pipes::datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};

use crate::dialects::parquet;
use crate::fixture::Fixture;
use crate::ingesting::{NEVER, SOURCE, gzip, records};

async fn load(fixture: &Fixture, pipe: &str, name: &str) -> u64 {
    fixture
        .pipes
        .load(pipe)
        .file(fixture.dir().join(name).to_str().unwrap())
        .run()
        .await
        .unwrap()
        .rows_inserted
}

#[tokio::test]
async fn folders_give_the_columns_that_their_files_lack() {
    let fixture = Fixture::with(&format!(
        "CREATE TABLE t (id INT, depot STRING, _day DATE);
         CREATE TABLE grows (id INT) ENABLE_SCHEMA_EVOLUTION = TRUE;
         CREATE PIPE p AS COPY INTO t (id, depot, _day) FROM (SELECT $1:id, $1:depot, $1:_day FROM {SOURCE})"
    ))
    .await;
    let ids = RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(vec![1])) as ArrayRef)]).unwrap();
    fixture.write("in/depot=a%2Fb/_day=2031-02-03/1.parquet", parquet(&ids));
    fixture.write("in/depot=__HIVE_DEFAULT_PARTITION__/_day=2031-02-04/2.csv", "id\n2\n");
    fixture.write("in/depot=c/_day=2031-02-05/3.json", r#"{"id": 3} {"id": 4, "depot": "own"}"#);
    let expected = "1 | a/b | 2031-02-03\n2 | NULL | 2031-02-04\n3 | c | 2031-02-05\n4 | own | 2031-02-05";
    for (pipe, table) in [("t-STREAMING", "t"), ("p", "t"), ("grows-STREAMING", "grows")] {
        load(&fixture, pipe, "in").await;
        assert_eq!(fixture.rows(&format!("SELECT id, depot, _day FROM {table} ORDER BY id")).await, expected);
        fixture.run("TRUNCATE TABLE t").await;
    }
}

#[tokio::test]
async fn a_renamed_or_compressed_file_is_the_same_and_a_copy_is_not() {
    let fixture = Fixture::of_ids("", NEVER).await;
    let path = |name: &str| fixture.dir().join(name);
    fixture.write("a.json", records(1..=2));
    assert_eq!(load(&fixture, "p", "a.json").await, 2);

    fs::rename(path("a.json"), path("b.json")).unwrap();
    fixture.write("b.json", records(3..=3));
    assert_eq!(load(&fixture, "p", "b.json").await, 1);

    fixture.write("b.json.gz", gzip(records(1..=3)));
    fs::remove_file(path("b.json")).unwrap();
    assert_eq!(load(&fixture, "p", "b.json.gz").await, 0);

    fs::copy(path("b.json.gz"), path("copy.json.gz")).unwrap();
    assert_eq!(load(&fixture, "p", "*.gz").await, 3);

    // Nothing ties this file to the two that are gone but its content.
    fixture.write("next-day.json.gz", gzip(records(1..=3)));
    fs::File::open(path("next-day.json.gz")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    fs::remove_file(path("b.json.gz")).and_then(|()| fs::remove_file(path("copy.json.gz"))).unwrap();
    assert_eq!(load(&fixture, "p", "*.gz").await, if cfg!(unix) { 3 } else { 0 });
}

//! Loads whose tasks run elsewhere, under orders of events that a real cluster produces only by chance.

use std::fmt::Write as _;
use std::fs;
use std::io::Write as _;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion_pipes::backfill::{self, Spread, Worker};
use datafusion_pipes::datafusion::arrow::datatypes::DataType;
use datafusion_pipes::datafusion::error::DataFusionError;
use datafusion_pipes::datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion_pipes::{Load, LoadReport, OnError, Result};
use futures::future::BoxFuture;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use tokio::sync::watch;

use crate::fixture::{Fixture, TABLE_KINDS};

/// So many of [`records`] make about five sections.
const LARGE: usize = 5000;
const PIPE: &str = "
    CREATE TABLE names (id INT PRIMARY KEY RELY, name STRING);
    INSERT INTO names VALUES (0, 'even'), (1, 'odd');
    CREATE FUNCTION halved(n INT) RETURNS INT AS 'n % 2';
    CREATE FUNCTION parity(n INT) RETURNS INT AS 'halved(n)';
    CREATE PIPE p AS COPY INTO t (id, name, file, number) FROM (
      SELECT s.$1:id::INT, n.name, SPLIT_PART(METADATA$FILENAME, '/', -1), METADATA$FILE_ROW_NUMBER
      FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING')) s LEFT OUTER JOIN names n ON parity(s.$1:id::INT) = n.id)";

async fn with_pipe(options: &str) -> Arc<Fixture> {
    let table = format!("CREATE TABLE t (id INT, name STRING, file STRING, number INT) {options}");
    Arc::new(Fixture::with(&format!("{table}; {PIPE}")).await)
}

/// A kilobyte each. Every 700th is bad, and blank lines keep lines apart from record numbers.
fn records(ids: Range<usize>) -> String {
    ids.fold(String::new(), |mut text, id| {
        let id = if id % 700 == 699 { "\"bad\"".to_owned() } else { id.to_string() };
        _ = writeln!(text, "{{\"id\": {id}, \"padding\": \"{:1000}\"}}\n", "");
        text
    })
}

impl Fixture {
    fn append_input(&self, name: &str, text: &str) {
        fs::create_dir_all(self.dir().join("in")).unwrap();
        let file = fs::File::options().create(true).append(true).open(self.dir().join("in").join(name));
        file.unwrap().write_all(text.as_bytes()).unwrap();
    }

    fn load_inputs(&self) -> Load {
        self.pipes.load("p").file(self.dir().join("in").to_str().unwrap())
    }

    /// A task's reply from a worker of its own.
    async fn work(&self, task: &[u8]) -> Vec<u8> {
        Worker::default().run(task, &self.ctx.task_ctx()).await
    }

    async fn landed(&self) -> [String; 2] {
        let errors = "SELECT SPLIT_PART(error_metadata:details.file_name::STRING, '/', -1),
                        error_metadata:details.line::INT, error_data::STRING FROM ERROR_TABLE(t) ORDER BY 1, 2";
        [self.rows("SELECT * FROM t ORDER BY file, number, id").await, self.rows(errors).await]
    }

    /// Asserts that the table has what one load on one machine makes of the inputs as they are now.
    async fn assert_loaded_once(&self) -> LoadReport {
        let alone = with_pipe("").await;
        let expected =
            alone.pipes.load("p").file(self.dir().join("in").to_str().unwrap()).run().await.unwrap();
        assert!(self.landed().await == alone.landed().await);
        assert_eq!(self.load_inputs().run().await.unwrap().records, 0);
        expected
    }
}

/// Runs `load` in tasks of a megabyte. `carry` gets each task with its number, counted from 0.
async fn spread<F>(
    fixture: &Arc<Fixture>,
    load: Load,
    tasks: usize,
    carry: impl Fn(Arc<Fixture>, usize, Vec<u8>) -> F + Send + Sync + 'static,
) -> Result<LoadReport>
where
    F: Future<Output = Result<Vec<u8>, DataFusionError>> + Send + 'static,
{
    let (fixture, sent) = (Arc::clone(fixture), AtomicUsize::new(0));
    let dispatch = Arc::new(move |task| -> BoxFuture<'static, _> {
        Box::pin(carry(Arc::clone(&fixture), sent.fetch_add(1, Ordering::SeqCst), task))
    });
    backfill::run(load, Spread { dispatch, tasks, task_bytes: Some(1_000_000) }).await
}

async fn undisturbed(fixture: &Arc<Fixture>, load: Load) -> Result<LoadReport> {
    spread(fixture, load, 4, |fixture, _, task| async move { Ok(fixture.work(&task).await) }).await
}

/// Runs one task at a time, and `event` before the one numbered `at`.
async fn with_event<F: Future<Output = ()> + Send + 'static>(
    fixture: &Arc<Fixture>,
    at: usize,
    event: fn(Arc<Fixture>) -> F,
) -> Result<LoadReport> {
    let carry = move |fixture: Arc<Fixture>, number, task: Vec<u8>| async move {
        if number == at {
            event(Arc::clone(&fixture)).await;
        }
        Ok(fixture.work(&task).await)
    };
    spread(fixture, fixture.load_inputs(), 1, carry).await
}

#[tokio::test(flavor = "multi_thread")]
async fn tasks_that_run_twice_land_and_report_what_one_machine_does() {
    for kind in TABLE_KINDS {
        let fixture = with_pipe(kind).await;
        fixture
            .run("CREATE MATERIALIZED VIEW v REFRESH USING INSERT ONLY AS SELECT COUNT(*) AS n FROM t")
            .await;
        fixture.append_input("a.json", &(records(0..LARGE) + "{\"id\": "));
        fixture.append_input("b.json", &records(690..710));
        fixture.append_input("c.json", "");
        fixture.append_input("d.csv", &format!("id,padding\n{}", format!("7,{:x<1000}\n", "").repeat(3000)));

        let twice = |fixture: Arc<Fixture>, _, task: Vec<u8>| async move {
            fixture.work(&task).await;
            Ok(fixture.work(&task).await)
        };
        let report = spread(&fixture, fixture.load_inputs(), 4, twice).await.unwrap();
        assert_eq!((report.records_rejected, report.unfinished.len(), report.files_skipped), (8, 1, 1));
        assert_eq!(report, fixture.assert_loaded_once().await);
        assert_eq!(fixture.rows("SELECT n FROM v").await, report.rows_inserted.to_string());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn sections_wait_for_a_head_that_comes_last() {
    let fixture = with_pipe("").await;
    fixture.append_input("a.json", &records(0..LARGE));
    let ended = watch::Sender::new(0);
    let carry = move |fixture: Arc<Fixture>, _, task: Vec<u8>| {
        let ended = ended.clone();
        async move {
            if String::from_utf8_lossy(&task).contains("\"Head\"") {
                ended.subscribe().wait_for(|&ended| ended == 5).await.unwrap();
                assert_eq!(fixture.rows("SELECT COUNT(*) FROM t").await, "0");
            }
            let reply = fixture.work(&task).await;
            ended.send_modify(|ended| *ended += 1);
            Ok(reply)
        }
    };
    spread(&fixture, fixture.load_inputs(), 8, carry).await.unwrap();
    fixture.assert_loaded_once().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_reply_is_asked_for_again() {
    let fixture = with_pipe("").await;
    fixture.append_input("a.json", &records(0..800));
    let carry = |fixture: Arc<Fixture>, number, task: Vec<u8>| async move {
        let reply = fixture.work(&task).await;
        if number == 0 { Err(DataFusionError::Execution("the executor is gone".into())) } else { Ok(reply) }
    };
    spread(&fixture, fixture.load_inputs(), 1, carry).await.unwrap();
    fixture.assert_loaded_once().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn it_goes_on_from_a_load_on_one_machine() {
    let fixture = with_pipe("").await;
    fixture.append_input("a.json", &records(0..1500));
    fixture.load_inputs().run().await.unwrap();
    fixture.append_input("a.json", &records(1500..LARGE));
    assert_eq!(undisturbed(&fixture, fixture.load_inputs()).await.unwrap().records, 3500);
    fixture.assert_loaded_once().await;
    assert_eq!(undisturbed(&fixture, fixture.load_inputs()).await.unwrap().files_skipped, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rival_takes_some_files_and_the_others_still_land() {
    let fixture = with_pipe("").await;
    fixture.append_input("a.json", &records(0..LARGE));
    fixture.append_input("b.json", &records(690..710));
    fixture.append_input("c.json", &records(1390..1410));
    let rival = |fixture: Arc<Fixture>| async move {
        let (rival, input) =
            (fixture.another().await, |name| format!("{}/in/{name}", fixture.dir().display()));
        rival.pipes.load("p").file(input("a.json")).file(input("b.json")).run().await.unwrap();
        fixture.append_input("b.json", &records(0..5));
    };
    with_event(&fixture, 3, rival).await.unwrap();
    fixture.assert_loaded_once().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_task_sees_the_dimension_and_the_functions_of_the_start() {
    let fixture = with_pipe("").await;
    fixture.append_input("a.json", &records(0..LARGE));
    let change = |fixture: Arc<Fixture>| async move {
        fixture.run("ALTER TABLE names SET MIN_SNAPSHOTS = 1, SNAPSHOT_RETENTION = 0 DAYS; UPDATE names SET name = 'changed'").await;
        assert_eq!(fixture.query("VACUUM names").await.unwrap()[0][0], "1");
        fixture.run("CREATE OR REPLACE FUNCTION halved(n INT) RETURNS INT AS '5'").await;
    };
    with_event(&fixture, 3, change).await.unwrap();
    fixture.assert_loaded_once().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dimension_that_was_empty_stays_empty() {
    let fixture = with_pipe("").await;
    fixture.run("CREATE OR REPLACE TABLE names (id INT PRIMARY KEY RELY, name STRING)").await;
    fixture.append_input("a.json", &records(0..2));
    let fill =
        |fixture: Arc<Fixture>| async move { fixture.run("INSERT INTO names VALUES (0, 'even')").await };
    with_event(&fixture, 0, fill).await.unwrap();
    assert_eq!(fixture.rows("SELECT COUNT(*), COUNT(name) FROM t").await, "2 | 0");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_changes_after_its_survey_lands_only_up_to_the_change() {
    let fixture = with_pipe("").await;
    fixture.append_input("a.json", &records(0..LARGE));
    let change = |fixture: Arc<Fixture>| async move {
        fs::write(fixture.dir().join("in/a.json"), records(0..LARGE).replace("3500,", "9999,")).unwrap();
    };
    let error = with_event(&fixture, 2, change).await.unwrap_err();
    assert!(error.to_string().contains("a.json: it changed while it was being loaded"), "{error}");
    assert_eq!(fixture.rows("SELECT MAX(id) BETWEEN 2000 AND 3499 FROM t").await, "true");
    undisturbed(&fixture, fixture.load_inputs()).await.unwrap();
    fixture.assert_loaded_once().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_changed_file_needs_force() {
    let fixture = with_pipe("").await;
    fixture.append_input("a.json", &records(1..2));
    fixture.load_inputs().run().await.unwrap();
    fs::write(fixture.dir().join("in/a.json"), records(0..LARGE)).unwrap();
    let error = undisturbed(&fixture, fixture.load_inputs()).await.unwrap_err();
    assert!(error.to_string().contains("use --force"), "{error}");

    fixture.run("TRUNCATE TABLE t").await;
    undisturbed(&fixture, fixture.load_inputs().force(true)).await.unwrap();
    fixture.assert_loaded_once().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn what_precedes_an_unreadable_file_is_committed() {
    let fixture = with_pipe("").await;
    fixture.append_input("a.json", &records(0..3));
    fixture.append_input("b.xml", "<?xml version=\"1.0\"?><a></a>");
    let error = undisturbed(&fixture, fixture.load_inputs()).await.unwrap_err();
    assert!(error.to_string().contains("b.xml: it is XML or HTML"), "{error}");
    assert_eq!(fixture.rows("SELECT COUNT(*) FROM t").await, "3");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_parquet_file_that_cannot_be_decoded_fails_after_the_earlier_files() {
    let fixture = Arc::new(Fixture::with("CREATE TABLE t (id INT, note STRING)").await);
    let load = || fixture.pipes.load("t-STREAMING").file(fixture.dir().join("in").to_str().unwrap());
    fixture.append_input("a.json", &records(3..5));
    let damaged = fixture.write_damaged_notes("in/b.parquet");
    let error = undisturbed(&fixture, load()).await.unwrap_err().to_string();
    assert!(error.contains("b.parquet: its Parquet data is damaged"), "{error}");
    fixture.assert_ids(&[3..=4]).await;

    fs::write(damaged, records(1..3)).unwrap();
    undisturbed(&fixture, load()).await.unwrap();
    fixture.assert_ids(&[1..=4]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_commits_once_the_pipe_is_paused_or_dropped_or_its_table_replaced() {
    let changes = [
        ("ALTER PIPE p SET PIPE_EXECUTION_PAUSED = TRUE", "is paused"),
        ("DROP PIPE p", "pipe p does not exist"),
        ("CREATE OR REPLACE TABLE t (id INT, name STRING, file STRING, number INT)", "dropped or replaced"),
    ];
    for (change, message) in changes {
        let fixture = with_pipe("").await;
        fixture.append_input("a.json", &records(0..3));
        let carry = move |fixture: Arc<Fixture>, _, task: Vec<u8>| async move {
            let reply = fixture.work(&task).await;
            fixture.run(change).await;
            Ok(reply)
        };
        let error = spread(&fixture, fixture.load_inputs(), 1, carry).await.unwrap_err();
        assert!(error.to_string().contains(message), "{error}");
        assert_eq!(fixture.rows("SELECT COUNT(*) FROM t").await, "0");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn objects_are_read_in_sections_from_the_stores_of_the_executor() {
    let (fixture, store) = (with_pipe("").await, Arc::new(InMemory::new()));
    store.put(&"in/a b.json".into(), records(0..LARGE).into()).await.unwrap();
    fixture.ctx.register_object_store(&"memory://bucket".parse().unwrap(), store);
    let load = || fixture.pipes.load("p").file("memory://bucket/in/");
    assert_eq!(undisturbed(&fixture, load()).await.unwrap().records, 5000);
    assert_eq!(
        fixture.rows("SELECT COUNT(DISTINCT id), MIN(number - id), MAX(number - id) FROM t").await,
        "4993 | 1 | 1"
    );
    assert_eq!(load().run().await.unwrap().records, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn partitions_statistics_and_new_columns_survive_the_journey() {
    let table = "CREATE TABLE t (price NUMBER(30, 2), ratio FLOAT, day DATE, ok BOOLEAN, name STRING, id INT)
                 PARTITION BY (price, ratio, day(day), ok, name) ENABLE_SCHEMA_EVOLUTION = TRUE";
    let fixture = Arc::new(Fixture::with(table).await);
    let first = r#"{"price": 1234567890123456789012.25, "ratio": "NaN", "day": "2026-01-02", "ok": true, "name": "é", "id": 1}"#;
    fixture.append_input("a.json", &format!("{first}\n{{\"id\": 2, \"extra\": \"new\"}}\n"));
    let load = fixture.pipes.load("t-streaming").file(fixture.dir().join("in").to_str().unwrap());
    undisturbed(&fixture, load).await.unwrap();

    let filters = [
        "price = 1234567890123456789012.25",
        "ratio > 0",
        "day = '2026-01-02'",
        "ok",
        "name = 'é'",
        "id < 2",
    ];
    for filter in filters {
        assert_eq!(fixture.rows(&format!("SELECT id FROM t WHERE {filter}")).await, "1", "{filter}");
    }
    assert_eq!(fixture.rows("SELECT id FROM t WHERE price IS NULL AND extra = 'new'").await, "2");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_is_rebuilt_without_a_rivals_rows_keeps_its_new_columns() {
    let fixture = Arc::new(Fixture::with("CREATE TABLE t (id INT) ENABLE_SCHEMA_EVOLUTION = TRUE").await);
    fixture.append_input("a.json", "{\"id\": 1, \"extra\": \"a\"}\n");
    fixture.append_input("b.json", "{\"id\": 2, \"extra\": \"b\"}\n");
    let rival = |fixture: Arc<Fixture>, number, task: Vec<u8>| async move {
        if number == 0 {
            let file = format!("{}/in/a.json", fixture.dir().display());
            fixture.another().await.pipes.load("t-streaming").file(file).run().await.unwrap();
        }
        Ok(fixture.work(&task).await)
    };
    let load = fixture.pipes.load("t-streaming").file(fixture.dir().join("in").to_str().unwrap());
    assert_eq!(spread(&fixture, load, 1, rival).await.unwrap().records, 1);
    assert_eq!(fixture.rows("SELECT * FROM t ORDER BY id").await, "1 | a\n2 | b");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pipe_can_call_the_executors_functions_but_not_join_the_hosts_tables() {
    let fixture = Arc::new(Fixture::new().await);
    let same = Arc::new(|arguments: &[ColumnarValue]| Ok(arguments[0].clone()));
    fixture.ctx.register_udf(create_udf(
        "same",
        vec![DataType::Int64],
        DataType::Int64,
        Volatility::Immutable,
        same,
    ));
    fixture.host_rows("CREATE TABLE known (id BIGINT PRIMARY KEY) AS VALUES (1)").await;
    fixture.append_input("a.json", &records(0..2));
    let pipe = |query: &str| format!("CREATE OR REPLACE PIPE p AS COPY INTO t (id) FROM ({query})");
    let source = "TABLE(DATA_SOURCE(TYPE => 'STREAMING')) s";
    fixture.run("CREATE TABLE t (id INT)").await;

    fixture
        .run(&pipe(&format!("SELECT k.id FROM {source} LEFT OUTER JOIN known k ON s.$1:id::INT = k.id")))
        .await;
    let error = undisturbed(&fixture, fixture.load_inputs()).await.unwrap_err();
    assert!(error.to_string().contains("cannot read known, which is not a stored table"), "{error}");

    fixture.run(&pipe(&format!("SELECT same(s.$1:id::INT) FROM {source}"))).await;
    undisturbed(&fixture, fixture.load_inputs()).await.unwrap();
    assert_eq!(fixture.rows("SELECT id FROM t ORDER BY id").await, "0\n1");
}

#[tokio::test(flavor = "multi_thread")]
async fn what_executors_cannot_do_is_refused() {
    let fixture = with_pipe("").await;
    fixture.append_input("a.json", &records(0..3));
    let refusals = [
        (fixture.load_inputs().reader("stdin", std::io::empty()), "cannot read the stream stdin"),
        (fixture.load_inputs().on_error(OnError::Abort), "cannot stop at a bad record"),
    ];
    for (load, message) in refusals {
        let error = undisturbed(&fixture, load).await.unwrap_err();
        assert!(error.to_string().contains(message), "{error}");
    }

    let from = |(old, new): (String, &'static str)| {
        move |fixture: Arc<Fixture>, _, task| {
            let task = String::from_utf8(task).unwrap().replacen(&old, new, 1);
            async move { Ok(fixture.work(task.as_bytes()).await) }
        }
    };
    let strangers = [
        ((env!("CARGO_PKG_VERSION").to_owned(), "0.0.0"), "from the same release"),
        (("/warehouse\"".to_owned(), "/unmounted\""), "give every machine the same storage"),
    ];
    for (difference, message) in strangers {
        let error = spread(&fixture, fixture.load_inputs(), 1, from(difference)).await.unwrap_err();
        assert!(error.to_string().contains(message), "{error}");
    }
    assert!(!fixture.dir().join("unmounted").exists());
}

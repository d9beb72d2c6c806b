//! Arrow batches, Parquet and CSV reach a pipe as columns.

use std::fs;
use std::sync::Arc;

use datafusion_pipes::OnError;
use datafusion_pipes::datafusion::arrow::array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Decimal256Array,
    DictionaryArray, DurationSecondArray, Float32Array, Float64Array, Int8Array, Int32Builder, Int64Array,
    ListArray, MapBuilder, NullArray, RecordBatch, StringArray, StringBuilder, StructArray,
    Time64NanosecondArray, TimestampMicrosecondArray, TimestampNanosecondArray, UInt64Array,
};
use datafusion_pipes::datafusion::arrow::datatypes::{Int32Type, i256};
use datafusion_pipes::datafusion::common::utils::SingleRowListArrayBuilder;
use parquet::arrow::ArrowWriter;
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::properties::WriterProperties;

use crate::fixture::Fixture;
use crate::ingesting::SOURCE;

fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

fn column(array: impl Array + 'static) -> ArrayRef {
    Arc::new(array)
}

/// A struct that is NULL where `valid` says, whatever its fields hold.
fn structs<const N: usize>(fields: [(&str, ArrayRef); N], valid: Vec<bool>) -> ArrayRef {
    let (fields, columns, _) = StructArray::from(batch(fields)).into_parts();
    column(StructArray::new(fields, columns, Some(valid.into())))
}

#[derive(Debug, Clone, Copy)]
enum Route {
    Batch,
    Parquet,
}

impl Fixture {
    /// Writes `batch` with three rows to a row group, and returns the path and where the first column's bytes start.
    fn write_parquet(&self, name: &str, batch: &RecordBatch) -> (String, u64) {
        let path = self.dir().join(name);
        let properties = WriterProperties::builder().set_max_row_group_row_count(Some(3)).build();
        let mut writer =
            ArrowWriter::try_new(fs::File::create(&path).unwrap(), batch.schema(), Some(properties)).unwrap();
        writer.write(batch).unwrap();
        (path.to_str().unwrap().to_owned(), writer.close().unwrap().row_group(0).column(0).byte_range().0)
    }

    /// The ids 1 and 2, beside a column `note` that cannot be decoded.
    pub(crate) fn write_damaged_notes(&self, name: &str) -> String {
        let input = batch([
            ("note", column(StringArray::from(vec!["a", "b"]))),
            ("id", column(Int64Array::from(vec![1, 2]))),
        ]);
        let (path, note_start) = self.write_parquet(name, &input);
        let mut bytes = fs::read(&path).unwrap();
        bytes[note_start as usize + 2..][..8].fill(0xFF);
        fs::write(&path, bytes).unwrap();
        path
    }

    async fn send(&self, route: Route, pipe: &str, batch: &RecordBatch) {
        match route {
            Route::Batch => {
                let mut channel = self.pipes.open_channel(pipe, "c").await.unwrap();
                channel.append_batch(batch, 1).await.unwrap();
                channel.flush().await.unwrap();
            }
            Route::Parquet => {
                let (path, _) = self.write_parquet(&format!("{}.parquet", fastrand::u64(..)), batch);
                self.pipes.load(pipe).file(path).run().await.unwrap();
            }
        }
    }

    async fn rejections(&self) -> String {
        self.rows(r#"SELECT error_data:"$1"::STRING AS record, error_metadata:error_message::STRING FROM ERROR_TABLE(t) ORDER BY record"#).await
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_grows_columns_of_the_input_s_types() {
    let mut map = MapBuilder::new(None, Int32Builder::new(), StringBuilder::new());
    map.keys().append_value(7);
    map.values().append_null();
    map.append(true).unwrap();
    let wide = Decimal256Array::from(vec![i256::from_string(&"9".repeat(45)).unwrap()]);
    let input = batch([
        ("id", column(Int8Array::from(vec![1]))),
        ("Whole", column(Float64Array::from(vec![20.0]))),
        ("narrow", column(Float32Array::from(vec![0.5]))),
        ("price", column(Decimal128Array::from(vec![1950]).with_precision_and_scale(9, 2).unwrap())),
        ("huge", column(UInt64Array::from(vec![u64::MAX]))),
        ("wide", column(wide.with_precision_and_scale(50, 0).unwrap())),
        ("bytes", column(BinaryArray::from_iter_values([[0xAB, 0xCD, 0, 1]]))),
        ("word", column(["a"].into_iter().collect::<DictionaryArray<Int32Type>>())),
        ("flag", column(BooleanArray::from(vec![None]))),
        ("day", column(Date32Array::from(vec![1]))),
        ("clock", column(Time64NanosecondArray::from(vec![1000]))),
        ("wall", column(TimestampNanosecondArray::from(vec![1000]))),
        ("instant", column(TimestampMicrosecondArray::from(vec![1]).with_timezone("Europe/Oslo"))),
        ("list", column(ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1), None])]))),
        ("nested", structs([("x", column(Float64Array::from(vec![1.0])))], vec![true])),
        ("map", column(map.finish())),
        ("span", column(DurationSecondArray::from(vec![90]))),
        ("nothing", column(NullArray::new(1))),
    ]);
    let later =
        batch([("id", column(Int64Array::from(vec![2]))), ("whole", column(Float64Array::from(vec![20.6])))]);
    for route in [Route::Batch, Route::Parquet] {
        let fixture =
            Fixture::with("CREATE TABLE t (id INT, must INT NOT NULL) ENABLE_SCHEMA_EVOLUTION = TRUE").await;
        fixture.send(route, "t-STREAMING", &input).await;
        fixture.send(route, "t-STREAMING", &later).await;

        let described = fixture.query("DESCRIBE TABLE t").await.unwrap();
        let types: Vec<_> = described.iter().map(|column| column[1].as_str()).collect();
        assert_eq!(
            types.join(" "),
            "INT INT FLOAT FLOAT NUMBER(9,2) NUMBER(20,0) VARIANT BINARY VARCHAR BOOLEAN DATE TIME TIMESTAMP_NTZ \
             TIMESTAMP_LTZ ARRAY(INT) VARIANT VARIANT VARCHAR VARCHAR",
            "{route:?}"
        );
        assert_eq!(
            fixture.rows("SELECT * FROM t WHERE id = 1").await,
            format!(
                "1 | NULL | 20 | 0.5 | 19.50 | 18446744073709551615 | {} | ABCD0001 | a | NULL | 1970-01-02 | 00:00:00.000001 \
                 | 1970-01-01T00:00:00.000001 | 1970-01-01T00:00:00.000001Z | [1,null] | {{\"x\":1.0}} | {{\"7\":null}} | PT90S | NULL",
                "9".repeat(45)
            ),
            "{route:?}"
        );
        assert_eq!(fixture.rows("SELECT whole FROM t WHERE id = 2").await, "20.6");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pipe_reads_columns_as_it_reads_the_same_records_in_json() {
    let inner = [("n", column(Int64Array::from(vec![Some(5), None, Some(7), Some(8)])))];
    let lists = [Some(vec![Some(1), None]), Some(vec![]), None, Some(vec![Some(3)])];
    let input = batch([
        ("id", column(Int64Array::from(vec![1, 2, 3, 4]))),
        ("text", column(StringArray::from(vec![Some("12"), Some("x"), None, Some("")]))),
        ("f", column(Float64Array::from(vec![Some(2.5), Some(f64::NAN), None, Some(20.0)]))),
        ("at", column(TimestampMicrosecondArray::from(vec![Some(1), None, None, Some(86_400_000_000)]))),
        ("s", structs(inner, vec![true, true, false, true])),
        ("list", column(ListArray::from_iter_primitive::<Int32Type, _, _>(lists))),
    ]);
    let json = r#"{"id":1,"text":"12","f":2.5,"at":"1970-01-01T00:00:00.000001","s":{"n":5},"list":[1,null]}
        {"id":2,"text":"x","f":"NaN","at":null,"s":{"n":null},"list":[]}
        {"id":3,"text":null,"f":null,"at":null,"s":null,"list":null}
        {"id":4,"text":"","f":20.0,"at":"1970-01-02T00:00:00","s":{"n":8},"list":[3]}"#;
    let selected = [
        "$1",
        "$1:text",
        "$1:text::STRING",
        "$1:text::VARCHAR(1)",
        "TRY_CAST($1:text AS INT)",
        "$1:text::INT",
        "$1:f",
        "$1:f::FLOAT",
        "TRY_CAST($1:f AS NUMBER(2,1))",
        "$1:f::STRING",
        "$1:f > 3",
        "TYPEOF($1:f)",
        "$1:at::DATE",
        "$1:at::STRING",
        "$1:at::TIMESTAMP_LTZ",
        "$1:at::INT",
        "$1:id::TIMESTAMP",
        "$1:id::DATE",
        "$1:s",
        "$1:s.n",
        "$1:s.n::INT",
        "$1:s.n IS NULL",
        "$1:s.other",
        "$1:s::OBJECT",
        "$1:id.n",
        "$1:absent::INT",
        "$1:list[0]::INT",
        "$1:list::ARRAY(INT)",
        "$1:ID",
        "$1[0]",
        "IS_NULL_VALUE($1:text)",
        "METADATA$FILE_ROW_NUMBER",
        "e.value FROM {source} r, LATERAL FLATTEN(input => r.$1:list) e",
    ];
    let fixture = Fixture::new().await;
    for selected in selected {
        let (value, from) = selected.split_once(" FROM ").unwrap_or((selected, "{source}"));
        let (from, mut results) = (from.replace("{source}", SOURCE), Vec::new());
        for route in [None, Some(Route::Batch), Some(Route::Parquet)] {
            let script = format!(
                "CREATE OR REPLACE TABLE t (id INT, v VARIANT); CREATE OR REPLACE PIPE p AS
                 COPY INTO t (id, v) FROM (SELECT $1:id::INT, ({value})::VARIANT FROM {from})"
            );
            fixture.run(&script).await;
            match route {
                None => _ = fixture.land("p", json).await.unwrap(),
                Some(route) => fixture.send(route, "p", &input).await,
            }
            let rejected = r#"SELECT error_data:"$1"::STRING AS record FROM ERROR_TABLE(t) ORDER BY record"#;
            results
                .push((fixture.rows("SELECT * FROM t ORDER BY id, v").await, fixture.rows(rejected).await));
        }
        assert_eq!((&results[1], &results[2]), (&results[0], &results[0]), "{selected}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_column_that_the_pipe_does_not_read_is_not_decoded() {
    let script = format!(
        "CREATE TABLE t (id INT, note STRING);
         CREATE PIPE ids AS COPY INTO t (id) FROM (SELECT $1:id::INT FROM {SOURCE})"
    );
    let fixture = Fixture::with(&script).await;
    let path = fixture.write_damaged_notes("damaged.parquet");

    let error = fixture.pipes.load("t-STREAMING").file(&path).run().await.unwrap_err().to_string();
    assert!(error.contains("damaged.parquet") && error.contains("its Parquet data is damaged"), "{error}");
    fixture.pipes.load("ids").file(&path).run().await.unwrap();
    assert_eq!(fixture.rows("SELECT id FROM t ORDER BY id").await, "1\n2");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_watched_file_that_the_workers_cannot_decode_holds_up_no_other() {
    for bad_data in ["log", "fail"] {
        let script = format!(
            "CREATE SOURCE s (id INT NOT NULL, note STRING) WITH (connector = 'files', path = '{{dir}}/in', bad_data = '{bad_data}');
             CREATE SINK k WITH (connector = 'iceberg', table = 't');
             CREATE STREAMING PIPELINE p AS INSERT INTO k SELECT * FROM s"
        );
        let fixture = Fixture::with(&script).await;
        fixture.write("in/b.csv", "id,note\n3,c\n");
        fixture.write_damaged_notes("in/a.parquet");

        let error = fixture.pipes.drain("p").await.unwrap_err().to_string();
        assert!(
            error.contains("a.parquet: its Parquet data is damaged")
                && error.contains("the other files go on"),
            "{error}"
        );
        fixture.assert_ids(&[3..=3]).await;

        fixture.write_parquet("in/a.parquet", &batch([("id", column(Int64Array::from(vec![1, 2])))]));
        fixture.pipes.drain("p").await.unwrap();
        fixture.assert_ids(&[1..=3]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rejected_row_is_kept_whole_in_a_form_that_its_pipe_reads() {
    let input = batch([
        ("id", column(StringArray::from(vec!["1", "2", "3", "4", "five", "6"]))),
        ("bytes", column(BinaryArray::from_iter_values([[0xAB, 0xCD]; 6]))),
        ("unread", column(BooleanArray::from(vec![true; 6]))),
    ]);
    for route in [Route::Batch, Route::Parquet] {
        let fixture = Fixture::with("CREATE TABLE t (id INT, bytes BINARY)").await;
        fixture.send(route, "t-STREAMING", &input).await;
        let rejection = fixture.rejections().await;
        assert_eq!(
            rejection,
            r#"{"id":"five","bytes":"q80=","unread":true} | cannot cast 'five' to INT: it is not a number"#
        );

        fixture
            .land("t-STREAMING", rejection.split(" | ").next().unwrap().replace("five", "5"))
            .await
            .unwrap();
        assert_eq!(fixture.rows("SELECT SUM(id), COUNT_IF(bytes = X'ABCD') FROM t").await, "21 | 6");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_aborted_load_of_parquet_resumes_at_the_bad_row() {
    let fixture = Fixture::with("CREATE TABLE t (id INT)").await;
    let input = batch([("id", column(StringArray::from(vec!["1", "2", "3", "4", "five", "6", "7"])))]);
    let (path, _) = fixture.write_parquet("ids.parquet", &input);
    let load = || fixture.pipes.load("t-STREAMING").file(&path);

    let error = load().on_error(OnError::Abort).run().await.unwrap_err().to_string();
    assert!(error.contains("ids.parquet:5: id: cannot cast"), "{error}");
    fixture.assert_ids(&[1..=4]).await;
    assert_eq!(load().run().await.unwrap().records_rejected, 1);
    fixture.assert_ids(&[1..=4, 6..=7]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_aborted_load_of_parquet_goes_on_once_the_row_is_corrected() {
    let fixture = Fixture::with("CREATE TABLE t (id INT)").await;
    let mut failures = 0;
    for ids in [["1", "2", "3", "four", "five"], ["1", "2", "3", "4", "five"], ["1", "2", "3", "4", "5"]] {
        let input = batch([("id", column(StringArray::from(ids.to_vec())))]);
        let (path, _) = fixture.write_parquet("ids.parquet", &input);
        if let Err(error) = fixture.pipes.load("t-STREAMING").file(path).on_error(OnError::Abort).run().await
        {
            assert!(error.to_string().contains("cannot cast"), "{error}");
            failures += 1;
        }
    }
    assert_eq!(failures, 2);
    fixture.assert_ids(&[1..=5]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_row_groups_before_a_damaged_one_land() {
    let fixture = Fixture::with("CREATE TABLE t (id INT)").await;
    let input = batch([("id", column(Int64Array::from_iter_values(1..=12)))]);
    let (path, _) = fixture.write_parquet("ids.parquet", &input);
    let intact = fs::read(&path).unwrap();
    let footer = ParquetMetaDataReader::new().parse_and_finish(&fs::File::open(&path).unwrap()).unwrap();
    let mut damaged = intact.clone();
    damaged[footer.row_group(2).column(0).byte_range().0 as usize + 2..][..8].fill(0xFF);

    fs::write(&path, damaged).unwrap();
    let error = fixture.pipes.load("t-STREAMING").file(&path).run().await.unwrap_err().to_string();
    assert!(error.contains("its Parquet data is damaged"), "{error}");
    fixture.assert_ids(&[1..=6]).await;

    fs::write(&path, intact).unwrap();
    fixture.pipes.load("t-STREAMING").file(&path).run().await.unwrap();
    fixture.assert_ids(&[1..=12]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn values_at_the_edge_of_their_type_land_as_their_json_would() {
    let wide = Decimal256Array::from(vec![i256::from_string(&"9".repeat(45)).unwrap()]);
    let wide = SingleRowListArrayBuilder::new(column(wide.with_precision_and_scale(50, 0).unwrap()));
    let input = batch([
        ("early", column(TimestampNanosecondArray::from(vec![-1]))),
        ("zoned", column(TimestampMicrosecondArray::from(vec![0]).with_timezone("+02:00"))),
        ("wide", column(wide.build_list_array())),
        ("tags", column(ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1)])]))),
        ("tags.element", column(Int8Array::from(vec![2]))),
    ]);
    for route in [Route::Batch, Route::Parquet] {
        let fixture = Fixture::with(
            "CREATE TABLE t (early TIMESTAMP, zoned TIMESTAMP_TZ) ENABLE_SCHEMA_EVOLUTION = TRUE",
        )
        .await;
        fixture.send(route, "t-STREAMING", &input).await;
        let query = r#"SELECT early, TO_VARCHAR(zoned, 'HH24 TZH'), wide, tags, "tags.element" FROM t"#;
        let expected = format!("1969-12-31T23:59:59.999999 | 02 +02 | [{}] | [1] | 2", "9".repeat(45));
        assert_eq!(fixture.rows(query).await, expected, "{route:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn new_names_that_rival_each_other_add_no_column() {
    let fixture = Fixture::with("CREATE TABLE t (id INT) ENABLE_SCHEMA_EVOLUTION = TRUE").await;
    fixture.write("in/a.csv", "id,Ab,AB\n1,2,3\n");
    fixture.write("in/b.json", "{\"id\": 2, \"Cd\": 1, \"CD\": 2}\n{\"id\": 3, \"EF\": \"x\", \"ef\": 4}\n");
    let load = fixture.pipes.load("t-STREAMING").file(fixture.dir().join("in").to_str().unwrap());
    assert_eq!(load.run().await.unwrap().records_rejected, 2);
    assert_eq!(fixture.rows("SELECT * FROM t").await, "3 | 4");
}

#[tokio::test(flavor = "multi_thread")]
async fn many_rejected_rows_are_each_kept_with_their_own_values() {
    let fixture = Fixture::with("CREATE TABLE t (id INT)").await;
    let ids = StringArray::from_iter_values((1..=20_000).map(|id| format!("x{id}")));
    fixture.send(Route::Batch, "t-STREAMING", &batch([("id", column(ids))])).await;
    let query = r#"SELECT COUNT(*), COUNT_IF(PARSE_JSON(error_data:"$1"::STRING):id::STRING = 'x' || n)
                   FROM (SELECT error_data, error_metadata:details:record_number::STRING AS n FROM ERROR_TABLE(t))"#;
    assert_eq!(fixture.rows(query).await, "20000 | 20000");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_meets_the_limits_and_checks_of_any_record() {
    let script = "CREATE TABLE t (note STRING, v VARIANT); SET pipes.max_record_bytes = 100; SET pipes.max_nesting = 2";
    let fixture = Fixture::with(script).await;
    let json =
        StringArray::from(vec![Some(" [1] "), Some("{oops"), Some("[[[]]]"), Some("1"), Some("null"), None]);
    let valid = json.iter().map(|json| json.is_some()).collect();
    let long = "d".repeat(101);
    let notes = StringArray::from(vec!["a", "b", "c", &long, "e", "f"]);
    let input = batch([("note", column(notes)), ("v", structs([("json_variant", column(json))], valid))]);
    fixture.send(Route::Batch, "t-STREAMING", &input).await;

    assert_eq!(fixture.rows("SELECT note, v FROM t ORDER BY note").await, "a | [1]\ne | null\nf | NULL");
    assert_eq!(fixture.rows("SELECT error_code FROM ERROR_TABLE(t) ORDER BY error_data").await, "1\n4\n4");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_batch_lands_once_with_its_record_numbers() {
    let script = format!(
        "CREATE TABLE t (id INT, n INT);
         CREATE PIPE p AS COPY INTO t (id, n) FROM (SELECT $1:id::INT, METADATA$FILE_ROW_NUMBER FROM {SOURCE})"
    );
    let fixture = Fixture::with(&script).await;
    fixture
        .send(Route::Batch, "p", &batch([("id", column(Int64Array::from_iter_values(1..=600_000)))]))
        .await;
    assert_eq!(
        fixture.rows("SELECT COUNT(*), COUNT_IF(id = n), MAX(n) FROM t").await,
        "600000 | 600000 | 600000"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn csv_files_with_different_headers_share_a_pipe() {
    let fixture =
        Fixture::with("CREATE TABLE t (id INT, size STRING DEFAULT 'M') ENABLE_SCHEMA_EVOLUTION = TRUE")
            .await;
    fixture.write("in/a.csv", "ID,size,\n1,,\n2,\"L \"\"x\"\"\",\nthree,S,\n4\n");
    fixture.write("in/b.csv", "note,id,\nn,5,\n,6,filled\n");
    fixture.pipes.load("t-STREAMING").file(fixture.dir().join("in").to_str().unwrap()).run().await.unwrap();

    insta::assert_snapshot!(fixture.rows("SELECT id, size, note, column_3 FROM t ORDER BY id").await, @r#"
    1 | NULL | NULL | NULL
    2 | L "x" | NULL | NULL
    5 | M | n | NULL
    6 | M | NULL | filled
    "#);
    insta::assert_snapshot!(fixture.rejections().await, @r#"
    4 | the CSV row has only 1 of the header's 2 fields
    {"ID":"three","size":"S"} | cannot cast 'three' to INT: it is not a number
    "#);
}

//! Parquet columns land by their logical types.

use std::fs::File;
use std::sync::Arc;

use datafusion_pipes::OnError;
use datafusion_pipes::datafusion::arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, encode_arrow_schema};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::{ByteArray, FixedLenByteArray, Int96};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use crate::fixture::Fixture;
use crate::ingesting::SOURCE;

const UUID: u128 = 0x3f2b_8c1e_0a4d_4e6f_9b7a_1c2d_3e4f_5a6b;
const UUID_TEXT: &str = "3f2b8c1e-0a4d-4e6f-9b7a-1c2d3e4f5a6b";

/// A file with a column `id` that counts from 1, and a column `c`. Each list and map in it has one entry.
struct Sample {
    column: String,
    /// The values of each leaf of `c`. Numbers are little-endian.
    leaves: Vec<Vec<Vec<u8>>>,
    arrow_schema: Option<String>,
    writer: &'static str,
}

impl Sample {
    fn new(column: &str, values: &[impl AsRef<[u8]>]) -> Self {
        let values = values.iter().map(|value| value.as_ref().to_vec()).collect();
        Self { column: column.into(), leaves: vec![values], arrow_schema: None, writer: "test" }
    }

    fn list(element: &str, values: &[impl AsRef<[u8]>]) -> Self {
        Self::new(&format!("optional group c (LIST) {{ repeated group list {{ {element} }} }}"), values)
    }

    fn written_from(self, data_type: DataType) -> Self {
        let fields = vec![Field::new("id", DataType::Int32, false), Field::new("c", data_type, false)];
        Self { arrow_schema: Some(encode_arrow_schema(&Schema::new(fields))), ..self }
    }

    fn write(&self, fixture: &Fixture) -> String {
        let path = fixture.dir().join("sample.parquet");
        let schema =
            parse_message_type(&format!("message m {{ required int32 id; {} }}", self.column)).unwrap();
        let embedded =
            self.arrow_schema.clone().map(|it| vec![KeyValue::new(ARROW_SCHEMA_META_KEY.into(), it)]);
        let properties =
            WriterProperties::builder().set_created_by(self.writer.into()).set_key_value_metadata(embedded);
        let mut file = SerializedFileWriter::new(
            File::create(&path).unwrap(),
            schema.into(),
            Arc::new(properties.build()),
        )
        .unwrap();
        let (leaves, rows) = (file.schema_descr().columns().to_vec(), self.leaves[0].len());
        let ids = (1..=rows as i32).map(|id| id.to_le_bytes().to_vec()).collect();
        let mut group = file.next_row_group().unwrap();
        for (values, leaf) in std::iter::once(&ids).chain(&self.leaves).zip(leaves) {
            fn each<T>(values: &[Vec<u8>], read: impl Fn(&[u8]) -> T) -> Vec<T> {
                values.iter().map(|value| read(value)).collect()
            }
            let (defined, repeated) = (vec![leaf.max_def_level(); rows], vec![0; rows]);
            let (defined, repeated) = (Some(&defined[..]), Some(&repeated[..]));
            let mut column = group.next_column().unwrap().unwrap();
            match column.untyped() {
                ColumnWriter::Int32ColumnWriter(writer) => writer.write_batch(
                    &each(values, |it| i32::from_le_bytes(it.try_into().unwrap())),
                    defined,
                    repeated,
                ),
                ColumnWriter::Int64ColumnWriter(writer) => writer.write_batch(
                    &each(values, |it| i64::from_le_bytes(it.try_into().unwrap())),
                    defined,
                    repeated,
                ),
                ColumnWriter::Int96ColumnWriter(writer) => {
                    let words = |it: &[u8]| {
                        it.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect::<Vec<_>>()
                    };
                    writer.write_batch(&each(values, |it| Int96::from(words(it))), defined, repeated)
                }
                ColumnWriter::ByteArrayColumnWriter(writer) => {
                    writer.write_batch(&each(values, |it| ByteArray::from(it.to_vec())), defined, repeated)
                }
                ColumnWriter::FixedLenByteArrayColumnWriter(writer) => writer.write_batch(
                    &each(values, |it| FixedLenByteArray::from(it.to_vec())),
                    defined,
                    repeated,
                ),
                _ => unimplemented!(),
            }
            .unwrap();
            column.close().unwrap();
        }
        group.close().unwrap();
        file.close().unwrap();
        path.to_str().unwrap().to_owned()
    }

    /// The values that land in `c` through `pipe`, and then the errors of the rejected rows.
    async fn load(&self, script: &str, pipe: &str) -> String {
        let fixture = Fixture::with(script).await;
        fixture.pipes.load(pipe).file(self.write(&fixture)).run().await.unwrap();
        let errors =
            "SELECT error_metadata:error_message::STRING AS message FROM ERROR_TABLE(t) ORDER BY message";
        let (rows, errors) = (fixture.rows("SELECT c FROM t ORDER BY id").await, fixture.rows(errors).await);
        rows.lines().chain(errors.lines()).collect::<Vec<_>>().join(" | ")
    }

    async fn by_name(&self, sql_type: &str) -> String {
        self.load(&format!("CREATE TABLE t (id INT, c {sql_type})"), "t-STREAMING").await
    }

    async fn evolved(&self) -> String {
        self.load("CREATE TABLE t (id INT) ENABLE_SCHEMA_EVOLUTION = TRUE", "t-STREAMING").await
    }

    async fn selected(&self, value: &str) -> String {
        let script = format!(
            "CREATE TABLE t (id INT, c VARIANT);
             CREATE PIPE p AS COPY INTO t (id, c) FROM (SELECT $1:id::INT, ({value})::VARIANT FROM {SOURCE})"
        );
        self.load(&script, "p").await
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn int96_holds_the_years_1_to_9999() {
    let int96 = |day: u32, nanos: u64| [&nanos.to_le_bytes()[..], &day.to_le_bytes()].concat();
    let ends = [int96(1_721_426, 0), int96(5_373_484, 86_399_999_999_999)];
    let plain = || Sample::new("required int96 c;", &ends);
    for sample in [plain(), plain().written_from(DataType::Timestamp(TimeUnit::Nanosecond, None))] {
        assert_eq!(sample.by_name("TIMESTAMP").await, "0001-01-01T00:00:00 | 9999-12-31T23:59:59.999999");
    }
    let nested = Sample::list("optional int96 element;", &ends);
    assert_eq!(
        nested.by_name("VARIANT").await,
        r#"["0001-01-01T00:00:00"] | ["9999-12-31T23:59:59.999999"]"#
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_uuid_is_its_text_except_in_a_binary_column() {
    let sample = Sample::new("optional fixed_len_byte_array(16) c (UUID);", &[UUID.to_be_bytes()]);
    assert_eq!(sample.by_name("STRING").await, UUID_TEXT);
    assert_eq!(sample.evolved().await, UUID_TEXT);
    assert_eq!(sample.by_name("BINARY").await, format!("{UUID:X}"));
    let nested = Sample::list("optional fixed_len_byte_array(16) element (UUID);", &[UUID.to_be_bytes()]);
    assert_eq!(nested.selected("$1").await, format!(r#"{{"c":["{UUID_TEXT}"],"id":1}}"#));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_lists_of_older_writers_hold_logical_types_too() {
    let uuid = "fixed_len_byte_array(16) u (UUID) = 7;";
    let (plain, in_struct) = (format!(r#"["{UUID_TEXT}"]"#), format!(r#"[{{"u":"{UUID_TEXT}"}}]"#));
    for (column, expected) in [
        (format!("repeated {}", uuid.replace(" u ", " c ")), &plain),
        (format!("optional group c (LIST) = 5 {{ repeated {uuid} }}"), &plain),
        (format!("optional group c (MAP) {{ repeated group key_value {{ required {uuid} }} }}"), &plain),
        (format!("repeated group c = 5 {{ required {uuid} }}"), &in_struct),
        (format!("optional group c (LIST) {{ repeated group array = 6 {{ required {uuid} }} }}"), &in_struct),
    ] {
        assert_eq!(
            &Sample::new(&column, &[UUID.to_be_bytes()]).by_name("VARIANT").await,
            expected,
            "{column}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn json_is_parsed_and_is_its_own_text() {
    let sample = Sample::new("optional binary c (JSON);", &[r#"{"b": 1, "a": [2]}"#, "{oops"]);
    for (landed, expected) in [
        (sample.by_name("STRING").await, r#"{"b": 1, "a": [2]}"#),
        (sample.by_name("OBJECT").await, r#"{"a":[2],"b":1}"#),
        (sample.evolved().await, r#"{"a":[2],"b":1}"#),
        (sample.selected("$1:c.a[0]::INT").await, "2"),
    ] {
        let (value, error) = landed.split_once(" | ").unwrap();
        assert!(value == expected && error.contains("JSON"), "{landed}");
    }
    assert_eq!(Sample::list("optional binary element (JSON);", &["[1]"]).evolved().await, "[[1]]");
}

#[tokio::test(flavor = "multi_thread")]
async fn enums_intervals_durations_and_wide_decimals_lose_nothing() {
    assert_eq!(Sample::new("required binary c (ENUM);", &["red"]).evolved().await, "red");

    let intervals =
        [[14, 3, 4500], [0, 0, 0], [0, 0, 3_600_000_000]].map(|it| it.map(u32::to_le_bytes).concat());
    let intervals = Sample::new("required fixed_len_byte_array(12) c (INTERVAL);", &intervals);
    assert_eq!(intervals.evolved().await, "P14M3DT4.5S | P0D | PT3600000S");

    let durations = Sample::new("required int64 c;", &[90, i64::MAX].map(i64::to_le_bytes));
    let durations = durations.written_from(DataType::Duration(TimeUnit::Second));
    assert_eq!(durations.evolved().await, "PT90S | PT9223372036854775807S");

    let wide = Sample::new("required binary c (DECIMAL(50,2));", &[i128::MAX.to_be_bytes()]);
    assert_eq!(wide.by_name("STRING").await, "1701411834604692317316873037158841057.27");
}

#[tokio::test(flavor = "multi_thread")]
async fn plain_binary_is_text_to_all_but_binary_and_variant() {
    let not_text = "its bytes are not UTF-8 text; read it as BINARY, or as TO_VARCHAR(x::BINARY, 'HEX')";
    let values = [&b"12"[..], b"\xFF"];
    let sample = Sample::new("required binary c;", &values);
    assert_eq!(sample.by_name("STRING").await, format!("12 | cannot cast FF to VARCHAR: {not_text}"));
    assert_eq!(sample.by_name("INT").await, format!("12 | cannot cast FF to INT: {not_text}"));
    assert_eq!(sample.by_name("BINARY").await, "3132 | FF");
    assert_eq!(sample.selected("TRY_CAST($1:c AS INT)").await, "12 | NULL");
    assert_eq!(sample.selected("TO_VARCHAR($1:c::BINARY, 'HEX')").await, r#""3132" | "FF""#);
    assert_eq!(Sample::new("required binary c;", &["2031-02-03"]).by_name("DATE").await, "2031-02-03");

    let list = Sample::list("optional binary element;", &values);
    assert_eq!(
        list.by_name("ARRAY(STRING)").await,
        format!(r#"["12"] | cannot cast FF to ARRAY(VARCHAR): {not_text}"#)
    );
    assert_eq!(list.selected("$1:c[0]::INT").await, format!("12 | cannot cast FF to INT: {not_text}"));
    assert_eq!(list.selected("TRY_CAST($1:c AS ARRAY(STRING))").await, r#"["12"] | NULL"#);
    assert_eq!(list.selected("$1:c[1]").await, "NULL | NULL");

    let map =
        "required group c (MAP) { repeated group key_value { required binary key; optional binary value; } }";
    let mut map = Sample::new(map, &["port", "other"]);
    map.leaves.push(vec!["Køge".into(), "x".into()]);
    assert_eq!(map.selected("$1:c.port::STRING").await, r#""Køge" | NULL"#);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_value_beyond_the_calendar_is_right_as_text_and_rejected_as_a_date() {
    let beyond = "the year is outside 0 to 9999";
    let days = [0, i32::MAX, -i32::MAX, 1_825_492_972].map(i32::to_le_bytes);
    let dates = Sample::new("required int32 c (DATE);", &days);
    assert_eq!(dates.by_name("STRING").await, "1970-01-01 | infinity | -infinity | +5000000-01-01");
    assert_eq!(dates.selected("TRY_CAST($1:c AS DATE) IS NULL").await, "false | true | true | true");
    let list = Sample::list("optional int32 element (DATE);", &days[..2]);
    assert_eq!(
        list.evolved().await,
        format!(r#"["1970-01-01"] | cannot cast infinity to ARRAY(DATE): {beyond}"#)
    );

    let infinite = |unit| {
        Sample::new(
            &format!("required int64 c (TIMESTAMP({unit},false));"),
            &[0, i64::MAX].map(i64::to_le_bytes),
        )
    };
    for unit in ["MILLIS", "MICROS", "NANOS"] {
        let expected = format!("1970-01-01T00:00:00 | cannot cast infinity to TIMESTAMP_NTZ: {beyond}");
        assert_eq!(Sample { writer: "DuckDB", ..infinite(unit) }.evolved().await, expected);
    }
    assert_eq!(infinite("NANOS").evolved().await, "1970-01-01T00:00:00 | 2262-04-11T23:47:16.854775");

    let midnight = Sample::new("required int32 c (TIME(MILLIS,true));", &[86_400_000_i32.to_le_bytes()]);
    assert_eq!(
        midnight.by_name("TIME").await,
        "cannot cast 24:00:00 to TIME: it is not a time of day; read it as VARCHAR"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unreadable_type_stops_only_the_pipes_that_read_it() {
    // Polars' schema for an Int64 `id` and an Int128 `wide`, on which Arrow's parser panics.
    let polars = "/////6sAAAAEAAAA8v///xQAAAAEAAEAAAAKAAsACAAKAAQA+P///wwAAAAIAAgAAAAEAAIAAAA4AAAABAAA\
                  ALz///8gAAAAEAAAAAgAAAABAgAAAAAAALT///+AAAAAAQAAAAQAAAB3aWRlAAAAAOz///84AAAAIAAAABgA\
                  AAABAgAAEAASAAQAEAARAAgAAAAMAAAAAAD0////QAAAAAEAAAAIAAkABAAIAAIAAABpZAA=";
    let wide = Sample::new("required fixed_len_byte_array(16) c;", &[[0; 16]; 3]);
    for (sample, what) in [
        (Sample { arrow_schema: Some(polars.into()), ..wide }, "128-bit integers"),
        (Sample::new("required binary c (BSON);", &[[5, 0, 0, 0, 0]; 3]), "BSON"),
    ] {
        let script = format!(
            "CREATE TABLE t (id INT) ENABLE_SCHEMA_EVOLUTION = TRUE;
             CREATE PIPE p AS COPY INTO t (id) FROM (SELECT (2 / (2 - $1:id::INT))::INT FROM {SOURCE})"
        );
        let fixture = Fixture::with(&script).await;
        let path = sample.write(&fixture);
        let error = fixture.pipes.load("t-STREAMING").file(&path).run().await.unwrap_err().to_string();
        assert!(error.contains(&format!("the column c holds {what}")), "{error}");

        // Stopping at a row and rejecting it both decode the columns that the pipe does not read.
        let load = || fixture.pipes.load("p").file(&path);
        let error = load().on_error(OnError::Abort).run().await.unwrap_err().to_string();
        assert!(error.contains("sample.parquet:2"), "{error}");
        assert_eq!(load().run().await.unwrap().records_rejected, 1);
        assert_eq!(fixture.rows("SELECT * FROM t ORDER BY id").await, "-2\n2");
    }
}

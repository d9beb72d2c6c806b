//! Casts over whole columns: failing rows, a host's Arrow types, lists and rendering.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Date32Array, Decimal256Array, DictionaryArray, DurationSecondArray,
    Float32Array, Float64Array, Int32Array, Int32Builder, LargeListArray, LargeStringArray, MapBuilder,
    NullArray, RecordBatch, StringBuilder, StringViewArray, StructArray, Time32SecondArray,
    TimestampNanosecondArray, TimestampSecondArray, UInt64Array,
};
use datafusion::arrow::datatypes::{DataType, Int8Type, Int32Type, i256};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, col, lit};
use datafusion::physical_expr::create_physical_expr;
use datafusion_pipes_sql::builtin::Typed;
use datafusion_pipes_sql::cast::{Mode, cast};
use datafusion_pipes_sql::kernel::RowErrors;
use datafusion_pipes_sql::render::{to_json, to_text};
use datafusion_pipes_sql::types::{Settings, SqlType};
use datafusion_pipes_sql::variant::{self, write_canonical, write_sort_key};

/// Evaluates `expr` over the column `x`.
fn evaluate(expr: &Expr, x: ArrayRef) -> Result<ArrayRef> {
    let batch = RecordBatch::try_from_iter([("x", x)])?;
    let expr = create_physical_expr(expr, &DFSchema::try_from(batch.schema())?, &ExecutionProps::new())?;
    expr.evaluate(&batch)?.into_array(batch.num_rows())
}

fn cast_to(values: ArrayRef, target: &str) -> Result<ArrayRef> {
    let target: SqlType = target.parse()?;
    let expr = cast(
        Typed::new(col("x"), values.data_type().clone()),
        &target,
        Mode::Explicit,
        &Settings::default(),
    )?;
    let result = evaluate(&expr, values)?;
    assert_eq!(result.data_type(), &target.arrow_type());
    Ok(result)
}

fn variants(json: &[&str]) -> ArrayRef {
    variant::wrap(StringViewArray::from_iter_values(json), &SqlType::Variant)
}

fn joined(texts: &StringViewArray) -> String {
    texts.iter().map(|text| text.unwrap_or("NULL")).collect::<Vec<_>>().join(" | ")
}

fn shown(values: &dyn Array) -> String {
    joined(&to_text(values).unwrap())
}

#[test]
fn a_cast_reports_every_failing_row_and_finishes_the_rest() {
    let error = cast_to(variants(&["1", "\"x\"", "null", "[]", "5"]), "INT").unwrap_err().context("wrapped");
    let errors = RowErrors::find(&error).unwrap();
    assert_eq!(shown(&errors.values), "1 | NULL | NULL | NULL | 5");
    assert_eq!(
        errors.failures,
        [
            (1, "cannot cast \"x\" to INT: it is not a number".to_owned()),
            (3, "cannot cast [] to INT: it is an array".to_owned())
        ]
    );
}

#[test]
fn a_failing_constant_fails_each_row_and_no_rows_do_not_fail() {
    let text = Typed::new(lit("x"), DataType::Utf8);
    let expr = cast(text, &SqlType::Integer, Mode::Explicit, &Settings::default()).unwrap();
    let error = evaluate(&expr, Arc::new(NullArray::new(3))).unwrap_err();
    assert_eq!(RowErrors::find(&error).unwrap().failures.len(), 3);
    assert!(evaluate(&expr, Arc::new(NullArray::new(0))).unwrap().is_empty());
}

#[test]
fn casts_are_equal_only_when_they_behave_alike() {
    let plan = |target: &str, mode, time_zone| {
        let settings = Settings { time_zone, ..Settings::default() };
        cast(Typed::new(col("x"), SqlType::Variant), &target.parse().unwrap(), mode, &settings).unwrap()
    };
    let casts = || {
        [
            plan("TIMESTAMP", Mode::Explicit, chrono_tz::UTC),
            plan("TIMESTAMP", Mode::Try, chrono_tz::UTC),
            plan("TIMESTAMP", Mode::Explicit, chrono_tz::Asia::Tokyo),
            plan("VARCHAR(1)", Mode::Explicit, chrono_tz::UTC),
            plan("VARCHAR(2)", Mode::Explicit, chrono_tz::UTC),
        ]
    };
    for (i, a) in casts().iter().enumerate() {
        for (j, b) in casts().iter().enumerate() {
            assert_eq!(a == b, i == j, "{a} and {b}");
            assert_eq!(a.schema_name().to_string() == b.schema_name().to_string(), i == j, "{a} and {b}");
        }
    }
}

#[test]
fn strings_in_a_variant_are_not_copied() {
    let values = variants(&["\"long enough to lie outside its view\"", "12", "null"]);
    let text = cast_to(Arc::clone(&values), "STRING").unwrap();
    let json = variant::json_text(&values).unwrap();
    assert_eq!(text.as_string_view().value(0).as_ptr(), json.value(0)[1..].as_ptr());
}

#[test]
fn a_hosts_types_are_accepted() {
    let record =
        StructArray::try_from(vec![("b", Arc::new(Int32Array::from(vec![None, Some(2)])) as ArrayRef)]);
    let mut map = MapBuilder::new(None, StringBuilder::new(), Int32Builder::new());
    map.keys().append_value("k\"");
    map.values().append_value(1);
    map.append(true).unwrap();
    let lists = LargeListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1), None]), None]);
    let tokyo = TimestampNanosecondArray::from(vec![1_000_001_999]).with_timezone("Asia/Tokyo");
    let cases: [(ArrayRef, &str, &str); 14] = [
        (Arc::new(Int32Array::from(vec![Some(-7), None])), "NUMBER(3,1)", "-7.0 | NULL"),
        (Arc::new(UInt64Array::from(vec![u64::MAX])), "VARCHAR", "18446744073709551615"),
        (Arc::new(Float32Array::from(vec![2.5])), "INT", "3"),
        (Arc::new(LargeStringArray::from(vec!["1e2"])), "INT", "100"),
        (Arc::new(DictionaryArray::<Int8Type>::from_iter([Some("4"), None])), "FLOAT", "4 | NULL"),
        (Arc::new(Time32SecondArray::from(vec![61])), "VARCHAR", "00:01:01"),
        (Arc::new(tokyo), "TIMESTAMP_NTZ", "1970-01-01T00:00:01.000001"),
        (Arc::new(DurationSecondArray::from(vec![1])), "VARCHAR", "PT1S"),
        (Arc::new(NullArray::new(1)), "TIMESTAMP_TZ", "NULL"),
        (Arc::new(record.unwrap()), "VARIANT", "{\"b\":null} | {\"b\":2}"),
        (Arc::new(map.finish()), "OBJECT", "{\"k\\\"\":1}"),
        (Arc::new(lists.clone()), "ARRAY", "[1,null] | NULL"),
        (Arc::new(lists.clone()), "VARCHAR", "[1,null] | NULL"),
        (Arc::new(lists), "ARRAY(VARCHAR)", "[\"1\",null] | NULL"),
    ];
    for (values, target, expected) in cases {
        let source = values.data_type().clone();
        assert_eq!(shown(&cast_to(values, target).unwrap()), expected, "{source} to {target}");
    }
}

#[test]
fn a_hosts_value_out_of_range_fails_its_row() {
    let wide = Decimal256Array::from(vec![i256::ONE, i256::from_parts(0, 1)]).with_precision_and_scale(76, 0);
    let cases: [(ArrayRef, &str); 4] = [
        (Arc::new(UInt64Array::from(vec![1, u64::MAX])), "INT"),
        (Arc::new(wide.unwrap()), "NUMBER"),
        (Arc::new(TimestampSecondArray::from(vec![1, i64::MAX])), "TIMESTAMP"),
        (Arc::new(Date32Array::from(vec![1, i32::MIN])), "TIMESTAMP_TZ"),
    ];
    for (values, target) in cases {
        let error = cast_to(values, target).unwrap_err();
        let rows: Vec<_> = RowErrors::find(&error).unwrap().failures.iter().map(|(row, _)| *row).collect();
        assert_eq!(rows, [1], "{error}");
    }
}

#[test]
fn an_array_becomes_a_list_and_back() {
    let json = variants(&["[\"2027-03-09\", null]", "null", "[]", "0"]);
    let lists = cast_to(json, "ARRAY(TIMESTAMP_NTZ)").unwrap();
    assert_eq!(
        shown(&cast_to(lists, "VARIANT").unwrap()),
        "[\"2027-03-09 00:00:00.000\",null] | NULL | [] | [\"1970-01-01 00:00:00.000\"]"
    );
    assert_eq!(shown(&cast_to(variants(&["[[1.5], []]"]), "ARRAY(ARRAY(INT))").unwrap()), "[[2],[]]");
}

#[test]
fn a_failing_element_fails_its_list_alone() {
    let error = cast_to(variants(&["[1]", "[2, \"long\"]", "[3]"]), "ARRAY(VARCHAR(2))").unwrap_err();
    let errors = RowErrors::find(&error).unwrap();
    assert_eq!(shown(&errors.values), "[\"1\"] | NULL | [\"3\"]");
    assert!(errors.to_string().starts_with("element 1: cannot cast 'long' to VARCHAR(2)"), "{errors}");
}

#[test]
fn implicit_casts_refuse_what_is_likely_a_mistake() {
    let refusal = |source: SqlType, target| {
        cast(Typed::new(col("x"), source), &target, Mode::Implicit, &Settings::default())
            .unwrap_err()
            .to_string()
    };
    assert!(refusal(SqlType::TEXT, SqlType::Variant).contains("use PARSE_JSON(x)"));
    assert!(refusal(SqlType::Integer, SqlType::Array).contains("write x::ARRAY"));
    assert!(refusal(SqlType::Boolean, SqlType::Integer).contains("write x::INT"));
}

#[test]
fn a_type_reads_back_from_its_name_and_its_arrow_type() {
    let names = "BOOLEAN INT NUMBER(12,2) FLOAT VARCHAR BINARY DATE TIME TIMESTAMP_NTZ TIMESTAMP_LTZ \
                 TIMESTAMP_TZ VARIANT ARRAY OBJECT ARRAY(ARRAY(NUMBER(3,1)))";
    for name in names.split(' ') {
        let sql_type: SqlType = name.to_lowercase().parse().unwrap();
        assert_eq!(sql_type.to_string(), name);
        assert_eq!(SqlType::of(&sql_type.arrow_type()), Some(sql_type));
    }
    for name in
        ["", "VARCHAR(0)", "INT(", "NUMBER(1,2,3)", "TIME(10)", "ARRAY(", ")(", &"ARRAY(".repeat(9999)]
    {
        assert!(name.parse::<SqlType>().is_err(), "{name}");
    }
}

#[test]
fn json_output_is_one_valid_line_and_loses_nothing() {
    let json = |values: &dyn Array| joined(&to_json(values).unwrap());
    let floats = Float64Array::from(vec![Some(0.1 + 0.2), Some(1e300), Some(f64::NEG_INFINITY), None]);
    assert_eq!(json(&floats), "0.30000000000000004 | 1e+300 | \"-inf\" | NULL");
    assert_eq!(json(&TimestampNanosecondArray::from(vec![1])), "\"1970-01-01T00:00:00.000000001\"");
    assert_eq!(json(&variants(&["{\"b\": 1.50,\n \"a\": 1, \"a\": 2e0}"])), "{\"a\":2e0,\"b\":1.50}");
    assert_eq!(json(&StringViewArray::from(vec!["a\n\"b\""])), r#""a\n\"b\"""#);
}

fn sort_key(json: &str) -> Vec<u8> {
    let mut key = Vec::new();
    write_sort_key(&mut key, json);
    key
}

#[test]
fn variants_are_ordered_by_kind_and_then_by_value() {
    let ascending = r#"false true -1e30 -10 -1.25 -1.2 -0.001 0 1e-30 0.5 1 1.2 1.25 9 10 9007199254740992
        9007199254740993 "" "\u0000" "a" "a\u0000" "ab" "é" {} {"a":1} {"a":1,"b":0} {"a":2} {"b":0}
        [] [1] [1,0] [1.5] ["a"] [[]] [null] null"#;
    let keys: Vec<_> = ascending.split_whitespace().map(|json| (sort_key(json), json)).collect();
    for pair in keys.windows(2) {
        assert!(pair[0].0 < pair[1].0, "{} < {}", pair[0].1, pair[1].1);
    }
    for (a, b) in [
        ("100", "1.00e2"),
        ("-0.0", "0"),
        (r#""\u0061""#, r#""a""#),
        (r#"{"a":0,"b":2,"a":1}"#, r#"{"b":2, "a":1.0}"#),
    ] {
        assert_eq!(sort_key(a), sort_key(b), "{a} = {b}");
    }
}

#[test]
fn deep_nesting_needs_no_stack() {
    let deep = "[".repeat(2000) + &"]".repeat(2000);
    let small_stack = std::thread::Builder::new().stack_size(128 << 10);
    let check = move || {
        let mut printed = String::new();
        write_canonical(&mut printed, &deep);
        assert_eq!(printed, deep);
        assert_eq!(sort_key(&deep).len(), deep.len());
    };
    small_stack.spawn(check).unwrap().join().unwrap();
}

#[test]
fn a_number_casts_alike_with_and_without_the_shortcuts() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut text =
        |_| (0..rng.usize(1..12)).map(|_| rng.choice(*b"00123456789-+.e").unwrap() as char).collect();
    let texts: Vec<String> = (0..5000).map(&mut text).collect();
    // No shortcut takes a blank.
    let padded = texts.iter().map(|text| format!(" {text}"));
    let columns = [StringViewArray::from_iter_values(&texts), StringViewArray::from_iter_values(padded)];
    for target in ["INT", "FLOAT", "NUMBER(9,2)"] {
        let text = Typed::new(col("x"), DataType::Utf8View);
        let expr = cast(text, &target.parse().unwrap(), Mode::Try, &Settings::default()).unwrap();
        let [fast, plain] = columns.clone().map(|column| evaluate(&expr, Arc::new(column)).unwrap());
        assert!(fast.null_count() < 4000, "too few were numbers");
        assert_eq!(&fast, &plain, "{target}");
    }
}

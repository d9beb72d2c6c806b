//! FLATTEN's rows, shown as `parent | key | path | index | value | this` with `-` for NULL.

use arrow::array::{Array, StringViewArray};
use datafusion_pipes_json::{FlattenMode, FlattenOptions, Wanted, flatten};

use crate::oracle::paths;

fn rows(inputs: &[Option<&str>], options: &FlattenOptions) -> Vec<String> {
    let all = Wanted { key: true, path: true, this: true };
    let rows = flatten(&StringViewArray::from(inputs.to_vec()), options, all);
    let row = |(row, parent): (usize, &u32)| {
        let cell = |column: Option<&StringViewArray>| {
            column.filter(|column| column.is_valid(row)).map_or("-", |column| column.value(row)).to_owned()
        };
        let index = if rows.index.is_valid(row) { rows.index.value(row).to_string() } else { "-".to_owned() };
        let [key, path, this] = [&rows.key, &rows.path, &rows.this].map(|column| cell(column.as_ref()));
        format!("{parent} | {key} | {path} | {index} | {} | {this}", cell(Some(&rows.value)))
    };
    rows.parents.iter().enumerate().map(row).collect()
}

fn under(path: &str) -> FlattenOptions {
    FlattenOptions { path: paths(&[path]).remove(0), ..Default::default() }
}

fn outer(options: FlattenOptions) -> FlattenOptions {
    FlattenOptions { outer: true, ..options }
}

fn recursive(mode: FlattenMode) -> FlattenOptions {
    FlattenOptions { recursive: true, mode, ..Default::default() }
}

#[test]
fn an_array_has_a_row_for_each_element_null_included() {
    let expected = [
        "0 | - | [0] | 0 | null | [null, [1]]",
        "0 | - | [1] | 1 | [1] | [null, [1]]",
        "1 | - | [0] | 0 | 2 | [2]",
    ];
    assert_eq!(rows(&[Some("[null, [1]]"), Some("[2]")], &under("")), expected);
}

#[test]
fn an_object_has_a_row_for_each_distinct_key_in_order() {
    let json = r#"{"k":1,"a\u0020b":2,"k":3}"#;
    let expected = [format!("0 | a b | ['a b'] | - | 2 | {json}"), format!("0 | k | k | - | 3 | {json}")];
    assert_eq!(rows(&[Some(json)], &under("")), expected);
}

#[test]
fn the_path_argument_starts_every_path() {
    let inputs = [Some(r#"{"a":{"b":[7]}}"#), Some(r#"{"a":{"b":{"k":8}}}"#)];
    assert_eq!(
        rows(&inputs, &under("a.b")),
        ["0 | - | a.b[0] | 0 | 7 | [7]", r#"1 | k | a.b.k | - | 8 | {"k":8}"#]
    );
}

#[test]
fn an_empty_container_has_a_row_only_under_outer() {
    let inputs = [Some("[]"), Some("{ }")];
    assert!(rows(&inputs, &under("")).is_empty());
    assert_eq!(rows(&inputs, &outer(under(""))), ["0 | - |  | - | - | []", "1 | - |  | - | - | { }"]);
    assert_eq!(rows(&[Some(r#"{"a":[]}"#)], &outer(under("a"))), ["0 | - | a | - | - | []"]);
}

#[test]
fn what_cannot_be_opened_has_a_row_only_under_outer() {
    let cases = [
        (None, under("")),
        (Some("null"), under("")),
        (Some(r#""[1]""#), under("")),
        (Some(r#"{"a":5}"#), under("a")),
        (Some(r#"{"a":[5]}"#), under("b")),
        (Some("[5]"), FlattenOptions { mode: FlattenMode::Object, ..under("") }),
        (Some(r#"{"a":5}"#), FlattenOptions { mode: FlattenMode::Array, ..under("") }),
    ];
    for (input, options) in cases {
        assert!(rows(&[input], &options).is_empty(), "{input:?}");
        assert_eq!(rows(&[input], &outer(options)), ["0 | - | - | - | - | -"], "{input:?}");
    }
}

#[test]
fn recursion_is_depth_first_and_this_is_the_direct_parent() {
    let expected = [
        r#"0 | m | m | - | [{"z":4},6] | {"m":[{"z":4},6],"n":5}"#,
        r#"0 | - | m[0] | 0 | {"z":4} | [{"z":4},6]"#,
        r#"0 | z | m[0].z | - | 4 | {"z":4}"#,
        r#"0 | - | m[1] | 1 | 6 | [{"z":4},6]"#,
        r#"0 | n | n | - | 5 | {"m":[{"z":4},6],"n":5}"#,
    ];
    assert_eq!(rows(&[Some(r#"{"m":[{"z":4},6],"n":5}"#)], &recursive(FlattenMode::Both)), expected);
}

#[test]
fn the_mode_leaves_the_other_kind_unopened() {
    let objects = [r#"0 | g | g | - | {"h":[1]} | {"g":{"h":[1]}}"#, r#"0 | h | g.h | - | [1] | {"h":[1]}"#];
    assert_eq!(rows(&[Some(r#"{"g":{"h":[1]}}"#)], &recursive(FlattenMode::Object)), objects);
    let arrays = ["0 | - | [0] | 0 | [{}] | [[{}]]", "0 | - | [0][0] | 0 | {} | [{}]"];
    assert_eq!(rows(&[Some("[[{}]]")], &outer(recursive(FlattenMode::Array))), arrays);
}

#[test]
fn outer_gives_each_nested_empty_container_a_row() {
    let expected =
        ["0 | - | [0] | 0 | {} | [{},1]", "0 | - | [0] | - | - | {}", "0 | - | [1] | 1 | 1 | [{},1]"];
    assert_eq!(rows(&[Some("[{},1]")], &outer(recursive(FlattenMode::Both))), expected);
}

#[test]
fn unwanted_columns_are_left_out_and_depth_does_not_overflow_the_stack() {
    let json = StringViewArray::from(vec!["[".repeat(3000) + &"]".repeat(3000)]);
    let rows = flatten(&json, &recursive(FlattenMode::Both), Wanted::default());
    assert_eq!((rows.value.len(), rows.value.value(2998)), (2999, "[]"));
    assert!(rows.key.is_none() && rows.path.is_none() && rows.this.is_none());
}

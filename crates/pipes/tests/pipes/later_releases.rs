//! What a later release stored is refused, with its version and the remedy.

use std::fs;

use datafusion_pipes::Error;

use crate::fixture::Fixture;
use crate::ingesting::{NEVER, files_ending, records};

/// Another engine on the warehouse, once `from` has become `to` in all its text files.
async fn edited(fixture: &Fixture, from: &str, to: &str) -> Fixture {
    fixture.pipes.shutdown().await.unwrap();
    for path in files_ending(&fixture.warehouse(), "") {
        if let Some(text) = fs::read_to_string(&path).ok().filter(|text| text.contains(from)) {
            fs::write(path, text.replace(from, to)).unwrap();
        }
    }
    fixture.another().await
}

#[track_caller]
fn assert_says(error: &Error, text: &str) {
    assert!(error.to_string().contains(text), "{error}");
}

#[tokio::test]
async fn a_later_secret_is_refused() {
    let fixture = Fixture::new().await;
    fixture.pipes.shared_secret([1; 32]).await.unwrap();
    let fixture = edited(&fixture, r#""version":1"#, r#""version":2"#).await;
    let error = fixture.pipes.shared_secret([2; 32]).await.unwrap_err();
    assert_says(&error, "secret has version 2, and this release knows 1");
}

#[tokio::test]
async fn a_later_state_of_an_input_is_refused() {
    let fixture = Fixture::of_ids("", NEVER).await;
    fixture.land("p", records(1..=2)).await.unwrap();
    let fixture = edited(&fixture, r#"\"version\":1"#, r#"\"version\":2"#).await;
    let error = fixture.land("p", records(1..=2)).await.unwrap_err();
    assert_says(&error, "it has version 2, and this release knows 1");
    fixture.assert_ids(&[1..=2]).await;
}

#[tokio::test]
async fn a_later_offset_of_a_stream_is_refused() {
    let fixture = Fixture::with("CREATE TABLE t (id INT); CREATE STREAM s ON TABLE t").await;
    let fixture = edited(&fixture, r#""pipes.stream.version":"1""#, r#""pipes.stream.version":"2""#).await;
    assert_says(&fixture.error("SELECT * FROM s").await, "the offset of stream s has format version 2");
}

#[tokio::test]
async fn a_later_layout_of_a_view_asks_for_an_upgrade_and_an_earlier_one_for_a_refresh() {
    let script = "CREATE TABLE t (id INT);
                  CREATE MATERIALIZED VIEW v REFRESH USING INSERT ONLY AS SELECT COUNT(*) AS n FROM t";
    let layout = |version: u32| format!(r#""pipes.view.layout":"{version}""#);
    for (version, text) in [
        (2, "view v has format version 2, and this release reads up to version 1; upgrade"),
        (0, "ALTER MATERIALIZED VIEW v REFRESH"),
    ] {
        let fixture = edited(&Fixture::with(script).await, &layout(1), &layout(version)).await;
        assert_says(&fixture.error("SELECT * FROM v").await, text);
    }
}

#[tokio::test]
async fn an_unknown_part_of_a_name_in_the_definitions_is_refused() {
    let fixture = Fixture::with("CREATE TABLE t (id INT); CREATE STREAM s ON TABLE t").await;
    let fixture = edited(&fixture, r#""source": {"#, r#""source": {"branch": "b","#).await;
    assert_says(&fixture.error("CREATE FUNCTION f() RETURNS INT AS '1'").await, "unknown field `branch`");
}

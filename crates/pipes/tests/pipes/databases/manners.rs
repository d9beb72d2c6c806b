//! The habits and the limits of real REST catalogs.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use axum::http::Method;
use futures::future::join_all;

use super::mock::Mock;
use super::outages::{SIGN_IN, started};
use super::rest::in_rest;
use super::table_and_pipe;
use crate::fixture::Fixture;
use crate::ingesting::{eventually, files_ending, records};

const TIMEOUT: Duration = Duration::from_secs(30);

fn settings(pairs: &[(&str, &str)]) -> HashMap<String, String> {
    pairs.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn writers_take_turns_where_the_catalog_checks_and_applies_in_two_steps() {
    let (fixture, mock) = in_rest().await;
    mock.state().takes_two_steps = true;
    let writers = join_all((0..3).map(|_| fixture.another())).await;
    let insert = async |(writer, first): (&Fixture, u32)| {
        for id in (first..=30).step_by(3) {
            writer.run(&format!("INSERT INTO prod.sales.t VALUES ({id})")).await;
        }
    };
    join_all(writers.iter().zip(1..).map(insert)).await;
    fixture.assert_ids_in_prod(1..=30).await;
    assert!(files_ending(&fixture.warehouse().join("positions"), "").is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_turn_of_a_writer_that_died_ends_after_a_request_timeout() {
    let mock = Mock::start().await;
    mock.state().takes_two_steps = true;
    let fixture = started(&mock, Duration::from_secs(2), "").await;
    let turn = format!("positions/{}/turn-0-0", mock.state().table("t").uuid());
    let turn = fixture.warehouse().join(turn);
    std::fs::create_dir_all(turn.parent().unwrap()).unwrap();
    std::fs::write(&turn, "1").unwrap();

    let began = Instant::now();
    fixture.run("INSERT INTO prod.sales.t VALUES (1)").await;
    assert!(began.elapsed() >= Duration::from_secs(2) && !turn.exists());
    fixture.assert_ids_in_prod(1..=1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn snapshots_are_removed_one_to_an_update() {
    let (fixture, mock) = in_rest().await;
    mock.state().is_old_java = true;
    fixture.commit_each(1..=5).await;
    fixture.vacuum("prod.sales.t").await;
    assert!(mock.state().table("t").snapshots().len() <= 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_expiry_that_keeps_failing_holds_up_no_rows() {
    let (fixture, mock) = in_rest().await;
    fixture.commit_each(1..=3).await;
    mock.state().cannot_expire = true;
    let posts = || mock.state().requests.iter().filter(|(method, _)| method == Method::POST).count();
    let before = posts();
    let appending = async {
        eventually(async || posts() > before + 2).await;
        fixture.commit_each(4..=6).await;
        mock.state().cannot_expire = false;
    };
    tokio::join!(fixture.vacuum("prod.sales.t"), appending);
    fixture.assert_ids_in_prod(1..=6).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_catalog_is_left_alone_for_as_long_as_it_asks() {
    let (fixture, mock) = in_rest().await;
    for (id, is_date) in [(1, false), (2, true)] {
        let date = (chrono::Utc::now() + Duration::from_secs(3)).format("%a, %d %b %Y %T GMT");
        mock.state().requests.clear();
        mock.state().throttle = Some(if is_date { date.to_string() } else { "1".to_owned() });
        fixture.run(&format!("INSERT INTO prod.sales.t VALUES ({id})")).await;
        let requests = mock.state().requests.clone();
        assert!(requests[1].1 - requests[0].1 >= Duration::from_secs(1));
    }
    fixture.assert_ids_in_prod(1..=2).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tables_settings_come_over_the_catalogs_overrides_and_those_over_its_defaults() {
    let mock = Mock::start().await;
    mock.state().lifetime = Some(Duration::from_hours(1));
    mock.state().settings = [
        settings(&[("s3.sse.type", "s3"), ("s3.sse.key", "ours"), ("client.region", "elsewhere")]),
        settings(&[("s3.sse.type", "kms"), ("s3.endpoint", "http://127.0.0.1:1")]),
        HashMap::new(),
    ];
    started(&mock, TIMEOUT, SIGN_IN).await.run("INSERT INTO prod.sales.t VALUES (1)").await;
    let upload = mock.state().upload.clone();
    assert_eq!(upload["x-amz-server-side-encryption"], "aws:kms");
    assert_eq!(upload["x-amz-server-side-encryption-aws-kms-key-id"], "ours");
    assert!(upload["authorization"].to_str().unwrap().contains("/nowhere/s3/"));
}

#[tokio::test(flavor = "multi_thread")]
async fn remote_signing_is_refused_by_name() {
    let mock = Mock::start().await;
    let endpoint = mock.uri();
    mock.state().folder = "s3://bucket".to_owned();
    mock.state().settings[2] = settings(&[("s3.endpoint", &endpoint), ("s3.remote-signing-enabled", "true")]);
    let fixture = started(&mock, TIMEOUT, "").await;
    fixture.assert_refused("INSERT INTO prod.sales.t VALUES (1)", "only remote signing").await;
    assert!(
        fixture.rows("SHOW TABLES IN prod.sales").await.starts_with("t |") && mock.state().objects.is_empty()
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn options_for_a_signature_that_cannot_work_are_refused() {
    let (fixture, mock) = (Fixture::new().await, Mock::start().await);
    for (options, reason) in [
        (", signing_name = 'glue'", "has no option signing_name"),
        (", sigv4 = 'true', token = 'env:X'", "sigv4 takes the place of token"),
        (", sigv4 = 'true', signing_region = 'eu/west'", "signing_region takes letters"),
    ] {
        fixture.assert_refused(&mock.definition(options), reason).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn commits_to_another_engines_table_are_spaced_out_as_its_snapshots_gather() {
    let mock = Mock::start().await;
    let script = format!("{}; {}", mock.definition(""), table_and_pipe());
    let fixture = Fixture::committing_every(Duration::from_millis(10), &script).await;
    mock.state().disown("t");
    assert_eq!(fixture.status("p").await.get("commitNotice"), None);
    fixture.commit_each(1..=140).await;
    let notice = fixture.status("p").await["commitNotice"].as_str().unwrap().to_owned();
    assert!(notice.contains("141 snapshots") && notice.contains("only every 1.3 seconds"), "{notice}");

    let mut channel = fixture.open("c").await;
    let began = Instant::now();
    channel.append(records(141..=141), 141).await.unwrap();
    eventually(async || channel.committed_offset().as_deref() == Some("141")).await;
    assert!(began.elapsed() > Duration::from_secs(1));

    fixture.run("ALTER TABLE prod.sales.t SET UPKEEP = TRUE, SNAPSHOT_RETENTION = '5 seconds'").await;
    assert_eq!(fixture.status("p").await.get("commitNotice"), None);
}

//! A REST catalog and a store that lose replies, fall silent, fail, or let credentials expire.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion_pipes::datafusion::physical_plan::collect;
use datafusion_pipes::datafusion::prelude::SessionContext;
use datafusion_pipes::{ErrorKind, Records};
use tokio::time::{sleep, timeout};

use super::mock::{Fault, Mock, SECRET};
use super::rest::in_rest;
use super::table_and_pipe;
use crate::fixture::Fixture;
use crate::ingesting::{eventually, files_ending, records};

const OFTEN: Duration = Duration::from_millis(20);
pub(super) const SIGN_IN: &str = ", client_id = 'me', client_secret = 'file:{dir}/secret'";

pub(super) async fn started(mock: &Mock, request_timeout: Duration, options: &str) -> Fixture {
    let configure = |builder: datafusion_pipes::PipesBuilder| {
        builder.commit_interval(OFTEN).request_timeout(request_timeout)
    };
    let fixture = Fixture::on(SessionContext::new(), configure).await;
    fixture.write("secret", format!("{SECRET}\n"));
    // On a busy machine a short timeout may strike here too.
    fixture
        .another_by_default()
        .await
        .run(&format!("{}; {}", mock.definition(options), table_and_pipe()))
        .await;
    fixture
}

impl Fixture {
    async fn await_commit_error(&self, cause: &str) {
        let is_shown =
            async || self.status("p").await["commitError"].as_str().is_some_and(|it| it.contains(cause));
        eventually(is_shown).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_whose_outcome_is_unknown_lands_once() {
    let (fixture, mock) = in_rest().await;
    let mut channel = fixture.open("c").await;
    for (fault, first) in [(Fault::LoseReply, 1), (Fault::Discard, 51), (Fault::Delay, 101)] {
        mock.state().faults.push_back(fault);
        channel.append(records(first..=first + 49), first).await.unwrap();
        channel.flush().await.unwrap();
        fixture.assert_ids_in_prod(1..=first + 49).await;
    }
    // An INSERT has no position to fence it.
    for (fault, id) in [(Fault::LoseReply, 151), (Fault::Discard, 152), (Fault::Delay, 153)] {
        mock.state().faults.push_back(fault);
        fixture.run(&format!("INSERT INTO prod.sales.t VALUES ({id})")).await;
        fixture.assert_ids_in_prod(1..=id).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_silent_catalog_shows_in_the_status_and_holds_appends_back_until_it_answers() {
    let mock = Mock::start().await;
    let fixture = started(&mock, Duration::from_secs(1), "").await;
    let mut channel = fixture.open("c").await;
    mock.state().silence = Some(false);
    channel.append(records(1..=400), 400).await.unwrap();
    let error = channel.flush().await.unwrap_err();
    assert!(error.kind() == ErrorKind::Retry && error.to_string().contains("no reply within 1s"), "{error}");
    fixture.await_commit_error("no reply within 1s").await;
    assert!(fixture.status("p").await["secondsSinceLastCommit"].as_u64().unwrap() >= 4);

    let large = |id: u32| format!(r#"{{"id": {id}, "padding": "{}"}}"#, "x".repeat(1 << 20));
    let mut sent = 400;
    while let Ok(accepted) = timeout(Duration::from_secs(2), channel.append(large(sent + 1), sent + 1)).await
    {
        accepted.unwrap();
        sent += 1;
        assert!(sent <= 416, "appends are not held back");
    }

    mock.state().silence = None;
    channel.append(records(sent + 1..=500), 500).await.unwrap();
    eventually(async || channel.committed_offset().as_deref() == Some("500")).await;
    assert_eq!(fixture.status("p").await.get("commitError"), None);
    fixture.assert_ids_in_prod(1..=500).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_receipt_outwaits_a_commit_that_is_put_off_and_its_channel_is_not_dropped_meanwhile() {
    let mock = Mock::start().await;
    let fixture = started(&mock, Duration::from_secs(1), "").await;
    let channel = fixture.open("c").await;
    mock.state().silence = Some(false);
    let offered = Records::split(records(1..=50).into(), 50).unwrap();
    let receipt = channel.offer(offered, None, Duration::from_mins(1)).await.unwrap().unwrap();
    let outage = async {
        let error = fixture.pipes.drop_channel("p", "c").await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Retry && error.to_string().contains("not committed yet"),
            "{error}"
        );
        let figures = &fixture.pipes.pipe_figures(OFTEN).await[0];
        assert!(figures.records == 0 && figures.lag > Duration::from_secs(1), "{figures:?}");
        mock.state().silence = None;
    };
    tokio::join!(receipt.committed(), outage).0.unwrap();
    fixture.assert_ids_in_prod(1..=50).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_that_landed_as_the_catalog_went_down_is_found_afterwards() {
    let mock = Mock::start().await;
    let fixture = started(&mock, Duration::from_secs(1), "").await;
    let mut channel = fixture.open("c").await;
    mock.state().silence = Some(true);
    channel.append(records(1..=50), 50).await.unwrap();
    assert_eq!(channel.flush().await.unwrap_err().kind(), ErrorKind::Retry);
    fixture.await_commit_error("back soon").await;
    assert_eq!(fixture.status("p").await["executionState"], "STALLED_EXECUTION_ERROR");
    assert_eq!(channel.append(records(51..=60), 60).await.unwrap_err().kind(), ErrorKind::Retry);

    mock.state().silence = None;
    mock.state().is_down = false;
    eventually(async || channel.committed_offset().as_deref() == Some("50")).await;
    channel.append(records(51..=60), 60).await.unwrap();
    channel.flush().await.unwrap();
    fixture.assert_ids_in_prod(1..=60).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn records_that_one_warehouse_has_yet_to_publish_survive_a_commit_by_another() {
    let mock = Mock::start().await;
    let fixture = started(&mock, Duration::from_secs(1), "").await;
    let mut channel = fixture.open("c").await;
    mock.state().silence = Some(true);
    channel.append("oops", 1).await.unwrap();
    fixture.pipes.shutdown().await.unwrap_err();

    mock.state().silence = None;
    mock.state().is_down = false;
    Fixture::with(&format!("{}; INSERT INTO prod.sales.t VALUES (1)", mock.definition(""))).await;
    let restarted = fixture.another_by_default().await;
    assert_eq!(restarted.rows("SELECT count(*) FROM ERROR_TABLE(prod.sales.t)").await, "1");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_goes_on_after_its_first_look_at_the_table_went_unanswered() {
    let mock = Mock::start().await;
    let fixture = started(&mock, Duration::from_secs(2), "").await;
    // The host's own SQL learns of the database.
    fixture.run("SHOW DATABASES").await;
    let insert = fixture.ctx.sql("INSERT INTO prod.sales.t VALUES (1)").await.unwrap();
    let plan = insert.create_physical_plan().await.unwrap();
    mock.state().ignores_next = true;
    collect(plan, fixture.ctx.task_ctx()).await.unwrap();
    assert!(!mock.state().ignores_next);
    fixture.assert_ids_in_prod(1..=1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shutdown_does_not_wait_for_a_catalog_that_stays_down() {
    let (fixture, mock) = in_rest().await;
    fixture.open("c").await.append(records(1..=5), 5).await.unwrap();
    mock.state().is_down = true;
    assert!(fixture.pipes.shutdown().await.unwrap_err().to_string().contains("back soon"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_channel_outlasts_a_store_that_fails() {
    let mock = Mock::start().await;
    mock.state().lifetime = Some(Duration::from_hours(1));
    let fixture = started(&mock, Duration::from_secs(2), SIGN_IN).await;
    let mut channel = fixture.open("c").await;
    mock.state().store_is_down = true;
    channel.append(records(1..=50), 50).await.unwrap();
    fixture.await_commit_error("s3://bucket/").await;
    mock.state().store_is_down = false;
    channel.flush().await.unwrap();
    fixture.assert_ids_in_prod(1..=50).await;
}

/// On one thread, so that the log holds what every task wrote.
#[tokio::test]
async fn credentials_are_renewed_under_a_running_channel_and_never_shown() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let logger = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG);
    let _logging =
        tracing::subscriber::set_default(logger.with_writer(Arc::new(log.reopen().unwrap())).finish());
    let (mock, lifetime) = (Mock::start().await, Duration::from_secs(2));
    mock.state().lifetime = Some(lifetime);
    let fixture = started(&mock, Duration::from_secs(30), SIGN_IN).await;
    let mut channel = fixture.open("c").await;
    for first in (1..300).step_by(10) {
        // From here on, only a refusal tells that a credential has expired.
        if first == 151 {
            mock.state().hides_lifetime = true;
            mock.state().issued.clear();
        }
        channel.append(records(first..=first + 9), first).await.unwrap();
        sleep(lifetime / 10).await;
    }
    channel.flush().await.unwrap();
    assert!(mock.state().refusals > 0);

    // A query that was planned before every credential expired.
    let scan = fixture.pipes.sql("SELECT sum(id) FROM prod.sales.t").await.unwrap();
    mock.state().issued.clear();
    assert_eq!(crate::fixture::text(scan).await, "45150");
    fixture.assert_ids_in_prod(1..=300).await;

    let shown = fixture.rows("DESCRIBE DATABASE prod").await + &fixture.rows("SHOW DATABASES").await;
    let files = files_ending(&fixture.warehouse(), "").into_iter().chain([log.path().to_owned()]);
    let written = files.map(|file| String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned());
    assert_eq!(written.chain([shown]).find(|text| text.contains(SECRET)), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_is_read_again_for_each_request_and_no_refusal_repeats_a_secret() {
    let mock = Mock::start().await;
    mock.state().lifetime = Some(Duration::from_hours(1));
    mock.state().issued.insert(SECRET.to_owned(), Instant::now());
    let fixture = started(&mock, Duration::from_secs(30), ", token = 'file:{dir}/secret'").await;
    fixture.run("INSERT INTO prod.sales.t VALUES (1)").await;

    let rotated = format!("{SECRET}-too");
    std::fs::write(fixture.dir().join("secret"), &rotated).unwrap();
    fixture.assert_refused("SELECT * FROM prod.sales.t", "the token *** is no good; check the").await;
    fixture
        .assert_refused(
            &mock.definition(SIGN_IN),
            "signing in as me failed: it answered 401 Unauthorized: ***",
        )
        .await;
    mock.state().issued.insert(rotated, Instant::now());
    fixture.assert_ids_in_prod(1..=1).await;
}

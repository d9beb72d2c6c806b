//! A catalog whose replies go missing. These commits carry no position, so no fence hides a repeat.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{DataType, Field};
use datafusion_pipes_table::{Alteration, Error, IfExists, Outcome};

use crate::faulty_store::{Fault, Gate};
use crate::fixture::*;

#[tokio::test]
async fn a_commit_lands_once_whatever_became_of_its_requests() {
    use Fault::{Delay, Drop, LoseReply, Repeat};
    let schedules = [
        vec![LoseReply],
        vec![Drop],
        vec![Delay],
        vec![Repeat],
        vec![Drop, Drop, LoseReply],
        vec![Drop, Delay],
    ];
    for faults in schedules {
        let fixture = Fixture::in_store();
        let table = append(&fixture.create().await, 0..1).await;
        fixture.store.fail_catalog(faults.clone());
        assert_eq!(ids(&append(&table, 1..50).await).await, range(0..50), "{faults:?}");
        assert_eq!(ids(&fixture.load().await).await, range(0..50), "{faults:?}");
    }
}

#[tokio::test]
async fn a_commit_that_landed_unanswered_is_not_taken_for_fenced() {
    let fixture = Fixture::in_store();
    let table = fixture.create().await;
    fixture.store.fail_catalog([Fault::LoseReply]);
    assert_eq!(offset(&land(&table, ingest(&table, 0..5)).await, "feed").await, Some(5));
}

#[tokio::test]
async fn the_observer_is_shown_a_commit_that_landed_unanswered() {
    let fixture = Fixture::in_store();
    fixture.create().await;
    let (warehouse, (sender, seen)) = (fixture.open().await, std::sync::mpsc::channel());
    warehouse.observe(move |table| sender.send(table.row_count()).unwrap());
    fixture.store.fail_catalog([Fault::LoseReply]);
    append(&load(&warehouse).await, 0..5).await;
    assert_eq!(seen.try_iter().collect::<Vec<_>>(), [Some(5)]);
}

#[tokio::test]
async fn a_request_that_is_never_answered_is_sent_again() {
    let fixture = Fixture::in_store();
    fixture.create().await;
    let table = load(&fixture.open().await.with_retry_deadline(Duration::from_secs(2))).await;
    fixture.store.fail_catalog([Fault::Hang]);
    assert_eq!(ids(&append(&table, 0..5).await).await, range(0..5));
}

#[tokio::test]
async fn past_the_deadline_the_outcome_is_unknown_and_a_late_arrival_is_whole() {
    let fixture = Fixture::in_store();
    fixture.create().await;
    let warehouse = fixture.open().await;
    let table = load(&warehouse.clone().with_retry_deadline(Duration::from_millis(30))).await;
    let mut is_first = true;
    // The catalog's request stays on its way, and no later attempt gets as far as the catalog.
    fixture.store.fail(move |path| match (is_first, path.contains("/catalog/")) {
        (true, false) => None,
        (true, true) => {
            is_first = false;
            Some(Fault::Delay)
        }
        (false, _) => path.contains("/metadata/").then_some(Fault::Drop),
    });
    assert!(matches!(table.commit(&insert(&table, 0..5)).await, Err(Error::UnknownOutcome(..))));

    fixture.store.heal();
    append(&load(&warehouse).await, 5..8).await;
    assert_eq!(ids(&fixture.load().await).await, range(0..8));
}

#[tokio::test]
async fn a_last_look_at_the_deadline_finds_a_commit_that_landed() {
    let fixture = Fixture::in_store();
    fixture.create().await;
    let table = load(&fixture.open().await.with_retry_deadline(Duration::ZERO)).await;
    fixture.store.fail_catalog([Fault::LoseReply]);
    assert_eq!(ids(&append(&table, 0..5).await).await, range(0..5));
}

/// Commits 0..5 and loses the reply, which comes to light only after other processes have added a row each.
async fn lost_behind(fixture: &Fixture, writers: i64) -> datafusion_pipes_table::Result<Outcome> {
    fixture.create().await;
    let table = load(&fixture.open().await.with_retry_deadline(Duration::from_hours(1))).await;
    let gate = Arc::new(Gate::default());
    fixture.store.fail_catalog([Fault::LoseReplyUntil(gate.clone())]);
    let commit = tokio::spawn(async move { table.commit(&insert(&table, 0..5)).await });
    gate.reached.notified().await;
    for id in 5..5 + writers {
        append(&fixture.load().await, id..id + 1).await;
    }
    gate.opened.notify_one();
    let outcome = commit.await.unwrap();
    assert_eq!(ids(&fixture.load().await).await, range(0..5 + writers));
    outcome
}

#[tokio::test]
async fn a_lost_reply_is_settled_after_other_writers_have_moved_on() {
    assert!(matches!(lost_behind(&Fixture::in_store(), 3).await, Ok(Outcome::Committed(_))));
}

#[tokio::test]
async fn a_writer_that_the_record_has_forgotten_does_not_guess() {
    assert!(matches!(lost_behind(&Fixture::in_store(), 64).await, Err(Error::UnknownOutcome(..))));
}

#[tokio::test]
async fn a_lost_reply_stays_in_doubt_if_the_table_has_left_its_name() {
    let fixture = Fixture::in_store();
    let table = fixture.create().await;
    let gate = Arc::new(Gate::default());
    fixture.store.fail_catalog([Fault::LoseReplyUntil(gate.clone())]);
    let commit = tokio::spawn(async move { table.commit(&insert(&table, 0..5)).await });
    gate.reached.notified().await;
    fixture.open().await.drop_table(&name()).await.unwrap();
    gate.opened.notify_one();
    assert!(matches!(commit.await.unwrap(), Err(Error::UnknownOutcome(..))));
}

#[tokio::test]
async fn creating_altering_and_dropping_happen_once_too() {
    for fault in [Fault::LoseReply, Fault::Drop, Fault::Delay, Fault::Repeat] {
        let fixture = Fixture::in_store();
        let warehouse = fixture.open().await;
        fixture.store.fail_catalog([fault.clone()]);
        let table = warehouse.create_table(&name(), spec(), IfExists::Fail).await.unwrap();

        fixture.store.fail_catalog([fault.clone()]);
        let add_columns = vec![Field::new("note", DataType::Utf8View, true)];
        let altered = table.alter(Alteration { add_columns, ..Alteration::default() }).await.unwrap();
        assert_eq!(altered.schema().fields().len(), 2);

        fixture.store.fail_catalog([fault]);
        assert!(warehouse.drop_table(&name()).await.unwrap());
        assert_eq!(fixture.files_with("/tables/").await, [""; 0]);
    }
}

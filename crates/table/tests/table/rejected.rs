//! Rejected records reach the error table once, if and only if their commit landed.

use datafusion_pipes_table::{Commit, Table, rejected_schema};

use crate::faulty_store::Fault;
use crate::fixture::*;

/// Ingests these ids, and rejects as many records with the ids as their error codes.
pub(crate) async fn rejecting(table: &Table, ids: std::ops::Range<i64>) -> Commit {
    Commit {
        rejected: vec![file(&table.errors_or_create().await.unwrap(), ids.clone())],
        ..ingest(table, ids)
    }
}

pub(crate) async fn rejected(table: &Table) -> Vec<i64> {
    ids(&table.errors().await.unwrap().unwrap()).await
}

#[tokio::test]
async fn the_error_table_is_hidden_and_gets_only_what_landed() {
    for fixture in Fixture::both() {
        let table = fixture.create().await;
        assert!(table.errors().await.unwrap().is_none());
        land(&table, rejecting(&table, 0..3).await).await;
        assert!(table.commit(&rejecting(&table, 0..9).await).await.unwrap().committed().is_none());

        let table = fixture.load().await;
        assert_eq!(rejected(&table).await, range(0..3));
        assert_eq!(table.errors().await.unwrap().unwrap().schema(), rejected_schema());
        assert_eq!(fixture.open().await.tables("public").await.unwrap(), ["t"]);
    }
}

#[tokio::test]
async fn rejected_records_appear_once_after_any_crash() {
    for changes in 0..14 {
        let fixture = Fixture::in_store();
        fixture.create().await;
        let table = load(&fixture.open_with_short_deadline().await).await;
        let commit = rejecting(&table, 0..3).await;
        fixture.store.crash_after(changes);
        table.commit(&commit).await.ok();
        fixture.store.heal();

        let (table, racer) = (fixture.load().await, fixture.load().await);
        assert_eq!(rejected(&table).await, ids(&table).await);
        racer.publish().await.unwrap();
        let from = offset(&table, "feed").await.unwrap_or(0) as i64;
        let table = land(&table, rejecting(&table, from..5).await).await;
        assert_eq!(rejected(&table).await, range(0..5));
    }
}

#[tokio::test]
async fn emptying_the_error_table_keeps_its_mark() {
    let fixture = Fixture::in_store();
    let table = fixture.create().await;
    let commits = [rejecting(&table, 0..3).await, rejecting(&table, 3..5).await];
    fixture.store.fail(|path| path.contains("_errors_").then_some(Fault::Drop));
    for commit in commits {
        land(&table, commit).await;
    }
    fixture.store.heal();
    let unconfirmed = fixture.load().await;
    assert_eq!(rejected(&unconfirmed).await, range(0..5));

    fixture.load().await.clear_errors().await.unwrap();
    assert_eq!(rejected(&unconfirmed).await, range(0..0));
    let table = land(&table, rejecting(&table, 5..6).await).await;
    assert_eq!(rejected(&table).await, [5]);
}

#[tokio::test]
async fn a_dropped_table_gets_no_error_table() {
    let fixture = Fixture::in_store();
    let table = fixture.create().await;
    fixture.open().await.drop_table(&name()).await.unwrap();
    table.errors_or_create().await.unwrap();
    assert_eq!(fixture.files_with("/tables/").await, [""; 0]);
}

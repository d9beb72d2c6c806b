//! Tables that are created by their first commit.

use datafusion_pipes_table::{Commit, IfExists, Outcome, TableName};

use crate::faulty_store::Fault;
use crate::fixture::{Fixture, append, assert_fails, ids, ingest, insert, land, name, offset, range, spec};

#[tokio::test(flavor = "multi_thread")]
async fn a_draft_appears_with_its_rows_and_positions() {
    for fixture in Fixture::both() {
        let warehouse = fixture.open().await;
        let draft = warehouse.draft_table(&name(), spec(), IfExists::Fail).await.unwrap();
        let commit = ingest(&draft, 0..3);
        assert!(warehouse.tables("public").await.unwrap().is_empty());
        land(&draft, commit).await;

        warehouse.abandon_draft(&name(), draft.uuid()).await.unwrap();
        let table = append(&fixture.load().await, 3..4).await;
        assert_eq!((ids(&table).await, offset(&table, "feed").await), (range(0..4), Some(3)));
        warehouse.drop_table(&name()).await.unwrap();
        assert_eq!(fixture.files_with("tables/").await, [""; 0]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_draft_replaces_a_table_only_if_it_may() {
    for fixture in Fixture::both() {
        let warehouse = fixture.open().await;
        let second = warehouse.draft_table(&name(), spec(), IfExists::Fail).await.unwrap();
        let old = append(&fixture.create_parquet().await, 0..2).await;
        assert_fails(second.commit(&insert(&second, 5..6)).await, "already exists");

        let draft = warehouse.draft_table(&name(), fixture.parquet_spec(), IfExists::Replace).await.unwrap();
        let commit = insert(&draft, 7..9);
        append(&old, 2..3).await;
        assert_eq!(fixture.glob().await, range(0..3));
        land(&draft, commit).await;
        assert_eq!((fixture.glob().await, ids(&fixture.load().await).await), (range(7..9), range(7..9)));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_draft_replaces_only_the_rows_that_it_read() {
    for fixture in Fixture::both() {
        let warehouse = fixture.open().await;
        let read = append(&fixture.create_parquet().await, 0..2).await;
        let draft = warehouse.draft_table(&name(), spec(), IfExists::Replace).await.unwrap();
        let commit = Commit { read: Some(read.clone()), ..insert(&draft, 7..9) };
        let later = append(&read, 2..3).await;
        assert_fails(draft.commit(&commit).await, "its rows changed after they were read");
        assert_eq!(ids(&fixture.load().await).await, range(0..3));

        land(&draft, Commit { read: Some(later), ..commit }).await;
        assert_eq!(ids(&fixture.load().await).await, range(7..9));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_abandoned_draft_never_lands_and_leaves_nothing() {
    for fixture in Fixture::both() {
        let warehouse = fixture.open().await;
        let draft = warehouse.draft_table(&name(), fixture.parquet_spec(), IfExists::Fail).await.unwrap();
        let commit = insert(&draft, 0..3);
        fixture.open().await.abandon_draft(&name(), draft.uuid()).await.unwrap();
        assert!(matches!(draft.commit(&commit).await.unwrap(), Outcome::Fenced(_)));
        assert!(warehouse.load_table(&name()).await.unwrap().is_none());
        assert_eq!([fixture.files_with("tables/").await, fixture.files_with("out/").await].concat(), [""; 0]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dropped_namespace_leaves_nothing_of_its_drafts() {
    for fixture in Fixture::both() {
        let (warehouse, table) = (fixture.open().await, TableName::new("app", "t"));
        warehouse.database(None).unwrap().create_namespace("app").await.unwrap();
        for spec in [spec(), fixture.parquet_spec()] {
            insert(&warehouse.draft_table(&table, spec, IfExists::Fail).await.unwrap(), 0..3);
        }
        assert!(warehouse.database(None).unwrap().drop_namespace("app").await.unwrap());
        assert_eq!([fixture.files_with("tables/").await, fixture.files_with("out/").await].concat(), [""; 0]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_draft_lands_once_whatever_becomes_of_the_reply() {
    for fault in [Fault::Drop, Fault::LoseReply, Fault::Repeat, Fault::Delay] {
        let fixture = Fixture::in_store();
        append(&fixture.create().await, 0..2).await;
        let draft = fixture.open().await.draft_table(&name(), spec(), IfExists::Replace).await.unwrap();
        let commit = insert(&draft, 5..7);
        fixture.store.fail_catalog([fault]);
        land(&draft, commit).await;
        assert_eq!(ids(&fixture.load().await).await, range(5..7));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crash_leaves_the_old_table_or_the_new_one() {
    let mut outcomes = Vec::new();
    for changes in 0..8 {
        let fixture = Fixture::in_store();
        append(&fixture.create().await, 0..2).await;
        let warehouse = fixture.open_with_short_deadline().await;
        let draft = warehouse.draft_table(&name(), spec(), IfExists::Replace).await.unwrap();
        let commit = insert(&draft, 5..7);
        fixture.store.crash_after(changes);
        _ = draft.commit(&commit).await;
        fixture.store.heal();
        fixture.open().await.abandon_draft(&name(), draft.uuid()).await.unwrap();
        outcomes.push(ids(&fixture.load().await).await);
    }
    outcomes.dedup();
    assert_eq!(outcomes, [range(0..2), range(5..7)]);
}

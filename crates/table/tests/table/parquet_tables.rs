//! A glob over a Parquet table's folder shows committed rows, once, wherever a crash falls.

use datafusion_pipes_table::{Commit, Format, IfExists, Remove, TableName, TableSpec};

use crate::fixture::*;

/// More changes to the store than any operation here makes.
const CRASH_POINTS: usize = 20;

#[tokio::test]
async fn a_file_is_hidden_until_its_commit() {
    for fixture in Fixture::both() {
        let table = fixture.create_parquet().await;
        assert!(matches!(table.format(), Format::Parquet { location } if location.ends_with("/out")));
        let commit = ingest(&table, 0..5);
        assert_eq!(fixture.glob().await, range(0..0));
        land(&table, commit).await;
        assert_eq!(fixture.glob().await, range(0..5));

        let before = fixture.files().await;
        fixture.load().await.publish().await.unwrap();
        assert_eq!(fixture.files().await, before);
    }
}

#[tokio::test]
async fn an_overwrite_is_rolled_forward_from_any_crash() {
    let (old, new) = (range(0..4), range(2..8));
    let mut was_caught_unpublished = false;
    for changes in 0..CRASH_POINTS {
        let fixture = Fixture::in_store();
        append(&append(&fixture.create_parquet().await, 0..2).await, 2..4).await;
        let table = load(&fixture.open_with_short_deadline().await).await;
        let commit = Commit {
            files: vec![file(&table, 2..5), file(&table, 5..8)],
            remove: Remove::All,
            ..Commit::default()
        };
        fixture.store.crash_after(changes);
        let has_landed = table.commit(&commit).await.is_ok();
        fixture.store.heal();

        let (table, seen) = (fixture.load().await, fixture.glob().await);
        let expected = if has_landed { &new } else { &old };
        assert_eq!(ids(&table).await, *expected);
        assert!(seen.is_sorted_by(|a, b| a < b), "a row is repeated: {seen:?}");
        was_caught_unpublished |= seen != *expected;

        let splits = table.scan(&[0]).await.unwrap();
        table.publish().await.unwrap();
        table.publish().await.unwrap();
        assert_eq!(fixture.glob().await, *expected);
        assert_eq!(first_column(&read(&splits).await), *expected);
    }
    assert!(was_caught_unpublished);
}

#[tokio::test]
async fn a_late_publisher_brings_no_removed_file_back() {
    let fixture = Fixture::in_store();
    let table = fixture.create_parquet().await;
    let commit = insert(&table, 0..5);
    fixture.store.fail(|path| path.starts_with("out/").then_some(crate::faulty_store::Fault::Drop));
    let unpublished = land(&table, commit).await;
    fixture.store.heal();

    land(&table, Commit { remove: Remove::All, ..insert(&table, 5..6) }).await;
    unpublished.publish().await.unwrap();
    assert_eq!(fixture.glob().await, [5]);
    assert_eq!(ids(&unpublished).await, range(0..5));
}

#[tokio::test]
async fn replacing_and_dropping_remove_only_our_files() {
    let fixture = Fixture::on_disk();
    let table = append(&fixture.create_parquet().await, 0..5).await;
    let ours = fixture.files_with("out/").await.remove(0);
    let theirs = [ours.replace(".parquet", " copy.parquet"), "out/notes.txt".to_owned()];
    for path in &theirs {
        std::fs::copy(fixture.location(&ours), fixture.location(path)).unwrap();
    }
    let _uncommitted = file(&table, 5..9);

    let warehouse = fixture.open().await;
    let table = warehouse.create_table(&name(), fixture.parquet_spec(), IfExists::Replace).await.unwrap();
    assert_eq!(fixture.files_with("out/").await, theirs);
    assert_eq!(ids(&append(&table, 7..8).await).await, [7]);
    warehouse.drop_table(&name()).await.unwrap();
    assert_eq!(fixture.files_with("out/").await, theirs);
}

#[tokio::test]
async fn a_crash_while_replacing_or_dropping_never_mixes_two_tables() {
    for (changes, drops) in (0..CRASH_POINTS).flat_map(|changes| [(changes, false), (changes, true)]) {
        let fixture = Fixture::in_store();
        let old = append(&append(&fixture.create_parquet().await, 0..2).await, 2..4).await;
        let warehouse = fixture.open_with_short_deadline().await;
        fixture.store.crash_after(changes);
        if drops {
            warehouse.drop_table(&name()).await.ok();
        } else {
            warehouse.create_table(&name(), fixture.parquet_spec(), IfExists::Replace).await.ok();
        }
        fixture.store.heal();

        let table = match fixture.open().await.load_table(&name()).await.unwrap() {
            Some(table) => table,
            None => fixture.create_parquet().await,
        };
        let expected = if table.uuid() == old.uuid() { range(0..5) } else { vec![4] };
        assert_eq!(ids(&append(&table, 4..5).await).await, expected);
        assert_eq!(fixture.glob().await, expected);
    }
}

#[tokio::test]
async fn two_tables_cannot_share_a_folder() {
    let fixture = Fixture::on_disk();
    fixture.create_parquet().await;
    let (warehouse, other) = (fixture.open().await, TableName::new("public", "other"));
    let same = TableSpec { format: Format::Parquet { location: fixture.location("lake/../out/") }, ..spec() };
    assert_fails(
        warehouse.create_table(&other, same.clone(), IfExists::Fail).await,
        "table public.t already keeps",
    );
    assert_eq!(warehouse.tables("public").await.unwrap(), ["t"]);

    warehouse.drop_table(&name()).await.unwrap();
    warehouse.create_table(&other, same, IfExists::Fail).await.unwrap();
}

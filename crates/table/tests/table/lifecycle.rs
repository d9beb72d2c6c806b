//! Opening warehouses; creating, replacing and dropping tables and namespaces.

use std::sync::Arc;

use datafusion_pipes_table::{Commit, Error, IfExists, TableName, TableSpec, Warehouse};
use futures::future::try_join_all;

use crate::fixture::*;

#[tokio::test(flavor = "multi_thread")]
async fn of_processes_racing_to_create_everything_one_creates_the_table() {
    for fixture in Fixture::both().map(Arc::new) {
        let race = |_| {
            let fixture = fixture.clone();
            tokio::spawn(
                async move { fixture.open().await.create_table(&name(), spec(), IfExists::Fail).await },
            )
        };
        let results = try_join_all((0..8).map(race)).await.unwrap();
        assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 1, "{results:?}");
        assert_eq!(results.iter().filter(|result| matches!(result, Err(Error::TableExists(_)))).count(), 7);
        assert_eq!(fixture.files_with("/tables/").await.len(), 1);
    }
}

#[tokio::test]
async fn namespaces_hold_tables_and_hide_internal_ones() {
    for fixture in Fixture::both() {
        let warehouse = fixture.open().await;
        assert_eq!(warehouse.namespaces().await.unwrap(), ["public"]);
        let (table, state) = (TableName::new("app", "t"), TableName::new("app", "$state"));
        assert_fails(
            warehouse.create_table(&table, spec(), IfExists::Fail).await,
            "schema app does not exist",
        );
        assert!(warehouse.database(None).unwrap().create_namespace("app").await.unwrap());
        warehouse.create_table(&table, spec(), IfExists::Fail).await.unwrap();
        warehouse.create_table(&state, spec(), IfExists::Fail).await.unwrap();
        assert!(!warehouse.database(None).unwrap().create_namespace("app").await.unwrap());
        assert_eq!(warehouse.namespaces().await.unwrap(), ["app", "public"]);
        assert_eq!(warehouse.tables("app").await.unwrap(), ["t"]);

        assert_fails(warehouse.database(None).unwrap().drop_namespace("app").await, "still holds table t");
        assert!(warehouse.load_table(&state).await.unwrap().is_some());
        assert!(warehouse.drop_table(&table).await.unwrap());
        assert!(!warehouse.drop_table(&table).await.unwrap());
        assert!(warehouse.database(None).unwrap().drop_namespace("app").await.unwrap());
        assert!(!warehouse.database(None).unwrap().drop_namespace("app").await.unwrap());
        assert!(warehouse.load_table(&state).await.unwrap().is_none());
    }
}

#[tokio::test]
async fn replacing_and_dropping_leave_nothing_behind() {
    for fixture in Fixture::both() {
        let old = fixture.create().await;
        let advances = (0..200)
            .map(|n| datafusion_pipes_table::Advance { finished: true, ..advance(&n.to_string(), 0..1) });
        let rejected = vec![file(&old.errors_or_create().await.unwrap(), 0..1)];
        land(&old, Commit { advances: advances.collect(), rejected, ..insert(&old, 0..5) }).await;

        let warehouse = fixture.open().await;
        let new = warehouse.create_table(&name(), spec(), IfExists::Replace).await.unwrap();
        assert!(new.positions("").await.unwrap().is_empty());
        assert!(new.errors().await.unwrap().is_none());
        assert_eq!(fixture.files_with("/tables/").await, fixture.files_with(&new.uuid().to_string()).await);
        warehouse.drop_table(&name()).await.unwrap();
        let mut left = fixture.files().await;
        left.retain(|file| !file.ends_with("/put-if-absent"));
        assert_eq!(left, fixture.files_with("lake/catalog").await);
    }
}

#[tokio::test]
async fn any_name_is_safe() {
    let long = "é".repeat(400);
    let names = [
        "../../up",
        "a/b",
        "A/b",
        "50% off",
        "a%20b",
        "日本語",
        "it's \"x\"; --",
        "#?*[",
        "nul\0l",
        ".",
        &long,
    ];
    for fixture in Fixture::both() {
        let warehouse = fixture.open().await;
        for (name, id) in names.into_iter().zip(0..) {
            warehouse.database(None).unwrap().create_namespace(name).await.unwrap();
            let table =
                warehouse.create_table(&TableName::new(name, name), spec(), IfExists::Fail).await.unwrap();
            append(&table, id..id + 1).await;
        }
        let warehouse = fixture.open().await;
        for (name, id) in names.into_iter().zip(0..) {
            assert_eq!(warehouse.tables(name).await.unwrap(), [name]);
            assert_eq!(
                ids(&warehouse.load_table(&TableName::new(name, name)).await.unwrap().unwrap()).await,
                [id]
            );
        }
        assert!(fixture.files().await.iter().all(|path| path.starts_with("lake/")));
    }
}

#[tokio::test]
async fn any_folder_can_be_a_warehouse() {
    let (disk, store) = (Fixture::on_disk(), Fixture::in_store());
    let mut spellings = ["a b", "100%", "a%20b", "größe", "what?#1"]
        .map(|name| (disk.location(name), disk.location(name)))
        .to_vec();
    spellings.push((format!("file://{}", disk.location("c%20d")), disk.location("c d/../c d/")));
    spellings.push((store.location("c%20d/größe/"), store.location("c d/größe")));
    for (first, second) in spellings {
        let warehouse = Warehouse::open(&first, Arc::new(store.store.clone())).await.unwrap();
        append(&warehouse.create_table(&name(), spec(), IfExists::Fail).await.unwrap(), 0..3).await;
        let warehouse = Warehouse::open(&second, Arc::new(store.store.clone())).await.unwrap();
        assert_eq!(ids(&load(&warehouse).await).await, range(0..3), "{first}");
    }
}

#[tokio::test]
async fn bad_locations_are_explained() {
    let fixture = Fixture::on_disk();
    let open = async |location: &str| Warehouse::open(location, Arc::new(fixture.store.clone())).await;
    assert_fails(open("").await, "is empty");
    assert_fails(open("unheard://bucket/lake").await, "no store is registered");
    let error = open("memory://me:hunter2@bucket/lake").await.unwrap_err().to_string();
    assert!(error.contains("password") && !error.contains("hunter2"), "{error}");
    std::fs::write(fixture.location("file"), "").unwrap();
    assert_fails(open(&fixture.location("file")).await, "cannot access");
}

#[tokio::test]
async fn the_properties_that_commits_keep_are_reserved() {
    let warehouse = Fixture::in_store().open().await;
    let properties = [("pipes.commit.writers".to_owned(), String::new())].into();
    assert_fails(
        warehouse.create_table(&name(), TableSpec { properties, ..spec() }, IfExists::Fail).await,
        "reserved",
    );
}

#[tokio::test]
async fn reloading_an_unchanged_table_reads_no_file() {
    let fixture = Fixture::in_store();
    append(&fixture.create().await, 0..3).await;
    let table = fixture.load().await;
    fixture.store.take_reads();
    assert_eq!(table.reload().await.unwrap().unwrap().snapshot_id(), table.snapshot_id());
    assert_eq!(fixture.store.take_reads().len(), 1);
}

#[tokio::test]
async fn whoever_next_uses_the_name_deletes_what_a_crash_left_of_the_old_table() {
    for (is_replaced, changes) in [false, true].into_iter().flat_map(|it| (0..20).map(move |n| (it, n))) {
        let fixture = Fixture::in_store();
        let old = fixture.create().await;
        let rejected = vec![file(&old.errors_or_create().await.unwrap(), 0..1)];
        land(&old, Commit { rejected, ..insert(&old, 0..5) }).await;

        let dying = fixture.open_with_short_deadline().await;
        fixture.store.crash_after(changes);
        if is_replaced {
            _ = dying.create_table(&name(), spec(), IfExists::Replace).await;
        } else {
            _ = dying.drop_table(&name()).await;
        }
        fixture.store.heal();
        let found = fixture.open().await.load_table(&name()).await.unwrap();
        if let Some(table) = &found {
            table.publish().await.unwrap();
        }
        let is_intact = found.is_some_and(|table| table.uuid() == old.uuid());
        let files = [fixture.files_with(".parquet").await, fixture.files_with(".avro").await];
        assert_eq!(files.map(|files| files.is_empty()), [!is_intact; 2], "{is_replaced}, {changes}");
    }
}

#[tokio::test]
async fn a_commit_to_a_table_that_was_just_dropped_leaves_no_metadata() {
    let fixture = Fixture::in_store();
    let table = append(&fixture.create().await, 0..1).await;
    fixture.open().await.drop_table(&name()).await.unwrap();
    assert!(table.commit(&insert(&table, 1..2)).await.unwrap().committed().is_none());
    assert_eq!(fixture.files_with("/metadata/").await, [""; 0]);
}

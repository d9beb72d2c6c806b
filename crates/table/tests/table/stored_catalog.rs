//! The catalog on a local disk as releases wrote it. `testdata/warehouses` cannot keep one, as its paths are absolute.

use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Executor};

use crate::fixture::*;

/// `{location}` stands for a metadata file. Never change this: a new version gets a text of its own.
const VERSION_1: &str = "
    CREATE TABLE iceberg_tables (
        catalog_name VARCHAR(255) NOT NULL,
        table_namespace VARCHAR(255) NOT NULL,
        table_name VARCHAR(255) NOT NULL,
        metadata_location VARCHAR(1000),
        previous_metadata_location VARCHAR(1000),
        iceberg_type VARCHAR(5),
        PRIMARY KEY (catalog_name, table_namespace, table_name));
    CREATE TABLE iceberg_namespace_properties (
        catalog_name VARCHAR(255) NOT NULL,
        namespace VARCHAR(255) NOT NULL,
        property_key VARCHAR(255) NOT NULL,
        property_value VARCHAR(1000) NOT NULL,
        PRIMARY KEY (catalog_name, namespace, property_key));
    INSERT INTO iceberg_namespace_properties
        VALUES ('lake', 'public', 'exists', 'true'), ('lake', 'depot', 'exists', 'true');
    INSERT INTO iceberg_tables VALUES ('lake', 'public', 't', '{location}', NULL, 'TABLE');
    PRAGMA user_version = 1";

#[tokio::test]
async fn a_catalog_of_version_1_opens_and_goes_on() {
    let fixture = Fixture::on_disk();
    append(&fixture.create().await, 0..2).await;
    let metadata = fixture.location(&fixture.files_with(".metadata.json").await.pop().unwrap());
    let script = VERSION_1.replace("{location}", &format!("file://{metadata}"));
    let file = fixture.location("lake/catalog.db");
    std::fs::remove_file(&file).unwrap();
    let options = SqliteConnectOptions::new().filename(file).create_if_missing(true);
    options.connect().await.unwrap().execute(script.as_str()).await.unwrap();

    let warehouse = fixture.open().await;
    assert_eq!(warehouse.namespaces().await.unwrap(), ["depot", "public"]);
    append(&load(&warehouse).await, 2..4).await;
    assert_eq!(ids(&fixture.load().await).await, range(0..4));
}

#[tokio::test]
async fn a_store_that_ignores_put_if_absent_is_refused_before_the_first_write() {
    let fixture = Fixture::in_store();
    let table = append(&fixture.create().await, 0..3).await;
    fixture.store.fail(|_| Some(crate::faulty_store::Fault::Overwrite));
    let catalog = fixture.files_with("/catalog/").await;

    let warehouse = fixture.open().await;
    assert_fails(load(&warehouse).await.commit(&insert(&table, 3..5)).await, "despite If-None-Match");
    assert_fails(warehouse.document("notes").write(None, "one".into()).await, "despite If-None-Match");
    assert_eq!(fixture.files_with("/catalog/").await, catalog);
    assert_eq!(ids(&fixture.load().await).await, range(0..3));
}

#[tokio::test]
async fn a_lone_writer_reads_nothing_for_a_commit_and_still_follows_a_rival() {
    let fixture = Fixture::in_store();
    let table = append(&append(&fixture.create().await, 0..1).await, 1..2).await;
    fixture.store.take_reads();
    let table = append(&table, 2..3).await;
    assert_eq!(fixture.store.take_reads(), [""; 0]);

    append(&fixture.load().await, 3..4).await;
    assert_eq!(ids(&append(&table, 4..5).await).await, range(0..5));
}

//! A catalog that the application supplies.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion_pipes::datafusion::prelude::SessionContext;
use datafusion_pipes::iceberg::io::LocalFsStorageFactory;
use datafusion_pipes::iceberg::memory::{MEMORY_CATALOG_WAREHOUSE, MemoryCatalogBuilder};
use datafusion_pipes::iceberg::{Catalog, CatalogBuilder, TableIdent};
use futures::TryStreamExt;
use tempfile::TempDir;

use super::table_and_pipe;
use crate::fixture::Fixture;
use crate::ingesting::{NEVER, files_ending, records};

async fn supplied(folder: &TempDir) -> (Fixture, Arc<dyn Catalog>) {
    let settings =
        HashMap::from([(MEMORY_CATALOG_WAREHOUSE.to_owned(), format!("file://{}", folder.path().display()))]);
    let builder = MemoryCatalogBuilder::default().with_storage_factory(Arc::new(LocalFsStorageFactory));
    let catalog: Arc<dyn Catalog> = Arc::new(builder.load("memory", settings).await.unwrap());
    let fixture = Fixture::on(SessionContext::new(), |builder| {
        builder.commit_interval(NEVER).database("prod", Arc::clone(&catalog))
    });
    let fixture = fixture.await;
    fixture.run(&table_and_pipe()).await;
    (fixture, catalog)
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_are_appended_and_followed_but_not_changed() {
    let folder = TempDir::new().unwrap();
    let (fixture, catalog) = supplied(&folder).await;
    fixture.run("CREATE MATERIALIZED VIEW total REFRESH USING INSERT ONLY AS SELECT sum(id) AS n FROM prod.sales.t").await;
    fixture.run("CREATE STREAM s ON TABLE prod.sales.t; INSERT INTO prod.sales.t VALUES (1)").await;
    fixture.land("p", records(2..=4) + "{\"id\": \"five\"}").await.unwrap();
    assert_eq!(fixture.host_rows("SELECT count(*) FROM prod.sales.t").await, "4");
    assert_eq!(fixture.rows("SELECT count(*) FROM ERROR_TABLE(prod.sales.t)").await, "1");
    assert_eq!(fixture.rows("SELECT n, (SELECT count(*) FROM s) FROM total").await, "10 | 4");

    for change in ["DELETE FROM prod.sales.t WHERE id = 1", "ALTER TABLE prod.sales.t ADD COLUMN more INT"] {
        fixture.assert_refused(change, "rows can only be added").await;
    }
    fixture.assert_refused("DROP DATABASE prod", "the application's own").await;
    let table = catalog.load_table(&TableIdent::from_strs(["sales", "t"]).unwrap()).await.unwrap();
    let batches: Vec<_> =
        table.scan().build().unwrap().to_arrow().await.unwrap().try_collect().await.unwrap();
    assert_eq!(batches.iter().map(|batch| batch.column(0).len()).sum::<usize>(), 4);

    fixture.run("DROP STREAM s; DROP MATERIALIZED VIEW total; DROP SCHEMA prod.sales CASCADE").await;
    assert_eq!(catalog.list_namespaces(None).await.unwrap(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn rival_writers_are_fenced() {
    let folder = TempDir::new().unwrap();
    supplied(&folder).await.0.assert_rivals_are_fenced().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn snapshots_expire_as_far_as_a_stream_allows_and_no_file_is_rewritten() {
    let folder = TempDir::new().unwrap();
    let (mut fixture, catalog) = supplied(&folder).await;
    fixture.run("ALTER TABLE prod.sales.t SET MIN_SNAPSHOTS = 2, SNAPSHOT_RETENTION = 0 DAYS").await;
    fixture.commit_each(1..=20).await;
    fixture.run("CREATE STREAM s ON TABLE prod.sales.t").await;
    fixture.commit_each(21..=25).await;
    fixture.restart().await;
    let table = catalog.load_table(&TableIdent::from_strs(["sales", "t"]).unwrap()).await.unwrap();
    assert!(table.metadata().snapshots().len() < 20);

    fixture.assert_refused("OPTIMIZE prod.sales.t", "compact it with another engine").await;
    assert_eq!(files_ending(folder.path(), ".parquet").len(), 25);
    fixture.vacuum("prod.sales.t").await;
    assert_eq!(fixture.rows("SELECT min(id), count(*) FROM s").await, "21 | 5");
    fixture.assert_ids_in_prod(1..=25).await;
}

//! Upkeep of the tables of a REST catalog.

use std::time::Duration;

use super::mock::Mock;
use super::outages::{SIGN_IN, started};
use super::rest::in_rest;
use crate::fixture::Fixture;
use crate::ingesting::records;

/// Its live files, and its snapshots.
fn size_of_t(mock: &Mock) -> (usize, usize) {
    let table = mock.state().table("t").clone();
    let summary = &table.current_snapshot().unwrap().summary().additional_properties;
    (summary["total-data-files"].parse().unwrap(), table.snapshots().len())
}

async fn with_vended_keys(mock: &Mock) -> Fixture {
    mock.state().lifetime = Some(Duration::from_hours(1));
    started(mock, Duration::from_secs(30), SIGN_IN).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_that_we_created_is_kept_small_and_another_engines_is_left_alone() {
    for is_ours in [true, false] {
        let (mut fixture, mock) = in_rest().await;
        if !is_ours {
            mock.state().disown("t");
        }
        fixture.run("ALTER TABLE prod.sales.t SET MIN_SNAPSHOTS = 2, SNAPSHOT_RETENTION = '0 seconds'").await;
        fixture.commit_each(1..=30).await;
        fixture.restart().await;
        fixture.assert_ids_in_prod(1..=30).await;

        let found = size_of_t(&mock);
        assert!(if is_ours { found.0 < 16 && found.1 < 20 } else { found == (30, 32) }, "{found:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_error_table_of_another_engines_table_is_kept_small() {
    let (mut fixture, mock) = in_rest().await;
    mock.state().disown("t");
    let mut channel = fixture.open("c").await;
    for id in 1..=30 {
        channel.append(records(id..=id) + "oops", id).await.unwrap();
        channel.flush().await.unwrap();
    }
    fixture.restart().await;

    let uuid = mock.state().table("t").uuid();
    let errors = fixture.stored_table(&format!("$errors-{uuid}")).await;
    assert!(errors.files().await.unwrap().len() < 16);
    assert_eq!(fixture.rows("SELECT count(*) FROM ERROR_TABLE(prod.sales.t)").await, "30");
    assert_eq!(size_of_t(&mock).0, 30);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_file_is_swept_with_the_keys_that_were_vended_for_it() {
    let mock = Mock::start().await;
    let fixture = with_vended_keys(&mock).await;
    fixture.commit_each(1..=3).await;
    fixture.run("OPTIMIZE prod.sales.t").await;
    fixture.vacuum("prod.sales.t").await;

    let count = |part| mock.state().objects.keys().filter(|key| key.contains(part)).count();
    assert_eq!((count("/data/"), count("/snap-")), size_of_t(&mock));
    fixture.assert_ids_in_prod(1..=3).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sweep_spares_another_table_that_the_catalog_gave_the_same_folder() {
    let mock = Mock::start().await;
    mock.state().shared_folder = Some("orders");
    let fixture = with_vended_keys(&mock).await;
    fixture.commit_each(1..=2).await;
    fixture.run("CREATE TABLE prod.sales.new (id INT); INSERT INTO prod.sales.new VALUES (9)").await;
    fixture.vacuum("prod.sales.new").await;
    fixture.assert_ids_in_prod(1..=2).await;
}

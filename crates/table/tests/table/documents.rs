//! Documents are updated by compare-and-swap.

use datafusion_pipes_table::DocumentWrite;
use futures::future::try_join_all;

use crate::fixture::*;

#[tokio::test]
async fn a_write_needs_the_latest_version() {
    for fixture in Fixture::both() {
        let document = fixture.open().await.document("definitions");
        let follower = fixture.open().await.document("definitions");
        assert_eq!(document.read().await.unwrap(), None);
        for version in 1..=20_u64 {
            let after = Some(version - 1).filter(|&after| after > 0);
            assert_eq!(
                document.write(after, version.to_string().into()).await.unwrap(),
                DocumentWrite::Written
            );
            assert_eq!(follower.write(after, "late".into()).await.unwrap(), DocumentWrite::Conflict);
            let expected = Some((version, version.to_string().into()));
            assert_eq!(follower.read().await.unwrap(), expected);
            assert_eq!(fixture.open().await.document("definitions").read().await.unwrap(), expected);
        }
    }
}

#[tokio::test]
async fn every_name_is_a_document_of_its_own_inside_the_warehouse() {
    let fixture = Fixture::on_disk();
    let warehouse = fixture.open().await;
    for name in ["", "a_b", "a b", "A b", "../../a"] {
        assert_eq!(warehouse.document(name).write(None, name.into()).await.unwrap(), DocumentWrite::Written);
    }
    assert_eq!(fixture.files_with("lake/documents/").await.len(), 5);
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_updates_lose_nothing() {
    let fixture = Fixture::on_disk();
    let mut racers = Vec::new();
    for racer in 0..8 {
        let document = fixture.open().await.document("log");
        racers.push(tokio::spawn(async move {
            loop {
                let (after, content) = document.read().await.unwrap().unzip();
                let content = [&content.unwrap_or_default()[..], &[racer]].concat();
                if document.write(after, content.into()).await.unwrap() == DocumentWrite::Written {
                    break;
                }
            }
        }));
    }
    try_join_all(racers).await.unwrap();
    let (_, log) = fixture.open().await.document("log").read().await.unwrap().unwrap();
    assert_eq!(sorted(log.iter().map(|&racer| racer.into()).collect()), range(0..8));
}

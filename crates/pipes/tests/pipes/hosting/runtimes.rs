//! Small appends, and pipes that outlive the runtime that they were used on.

use std::time::Duration;

use datafusion_pipes::ErrorKind;
use tokio::runtime::{Builder, Runtime};

use crate::fixture::Fixture;
use crate::ingesting::{NEVER, eventually, records};

#[test]
fn pipes_go_on_after_their_runtime_is_dropped() {
    let single = || Builder::new_current_thread().enable_all().build().unwrap();
    for runtime in [single, || Runtime::new().unwrap()] {
        let (fixture, mut channel) = runtime().block_on(async {
            let fixture = Fixture::of_ids("", NEVER).await;
            let mut channel = fixture.open("c").await;
            channel.append(records(1..=1), 1).await.unwrap();
            channel.flush().await.unwrap();
            (fixture, channel)
        });
        runtime().block_on(async {
            channel.append(records(2..=2), 2).await.unwrap();
            channel.flush().await.unwrap();
            channel.append(records(3..=3), 3).await.unwrap();
        });
        runtime().block_on(async {
            assert_eq!(channel.flush().await.unwrap_err().kind(), ErrorKind::ReopenChannel);
            let mut channel = fixture.open("c").await;
            assert_eq!(channel.committed_offset().as_deref(), Some("2"));
            channel.append(records(3..=4), 4).await.unwrap();
            fixture.pipes.shutdown().await.unwrap();
            fixture.assert_ids(&[1..=4]).await;
        });
    }
}

#[test]
fn a_shutdown_reports_what_was_lost_with_a_runtime() {
    let fixture = Runtime::new().unwrap().block_on(async {
        let fixture = Fixture::of_ids("", NEVER).await;
        fixture.open("c").await.append(records(1..=2), 2).await.unwrap();
        fixture
    });
    let error = Runtime::new().unwrap().block_on(fixture.pipes.shutdown()).unwrap_err().to_string();
    assert!(error.contains("2 of the accepted records did not land") && error.contains("runtime"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn each_small_append_keeps_its_own_token_and_number() {
    let fixture = Fixture::of_ids("", Duration::from_millis(20)).await;
    let mut channel = fixture.open("c").await;
    for id in 1..=30_000 {
        let record = if id % 10_000 == 5 { "{\"id\": [".to_owned() } else { records(id..=id) };
        channel.append(record, id).await.unwrap();
        if let Some(offset) =
            (id % 1000 == 0).then(|| channel.status()).and_then(|it| Some((it.committed_offset?, it.records)))
        {
            assert_eq!(offset.0, offset.1.to_string());
        }
    }
    // Nothing flushes.
    eventually(async || channel.committed_offset().as_deref() == Some("30000")).await;
    assert_eq!(channel.status().last_rejection_offset.as_deref(), Some("20005"));
    let kept = "SELECT error_metadata:details.record_number, error_metadata:details.offset_token_upper_bound::INT, error_data:\"$1\"::STRING
                FROM ERROR_TABLE(t) ORDER BY 2";
    assert_eq!(
        fixture.rows(kept).await,
        [5, 10_005, 20_005].map(|id| format!("{id} | {id} | {{\"id\": [")).join("\n")
    );
    fixture.assert_ids(&[1..=4, 6..=10_004, 10_006..=20_004, 20_006..=30_000]).await;
}

//! The limits on appends, memory and channels.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use datafusion_pipes::datafusion::arrow::datatypes::DataType;
use datafusion_pipes::datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion_pipes_server::Server;
use reqwest::{Body, Method};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::fixture::{NEVER, PIPE, SOON, Setup, append_head, gzip, read_all, records, send, until, zstd};

#[tokio::test]
async fn an_append_that_is_too_large_in_any_way_is_refused() {
    let setup = Setup::new(SOON).limit(|limits| {
        (limits.body_bytes, limits.decompressed_bytes) = (100_000, 1_000_000);
    });
    let server = setup.start().await;
    let token = server.open("c").await;
    let rows = || server.rows("c", &token);
    send(rows().body(" ".repeat(4_000_000)))
        .await
        .refused(413, "body is larger than the limit of 100000 bytes");
    let unannounced =
        futures::stream::iter([50_000, 50_001].map(|bytes| std::io::Result::Ok(" ".repeat(bytes))));
    send(rows().body(Body::wrap_stream(unannounced))).await.refused(413, "limit of 100000 bytes");
    for (encoding, bomb) in
        [("gzip", gzip(" ".repeat(1_000_001))), ("zstd", zstd(" ".repeat(1 << 20)).repeat(1000))]
    {
        for claimed in [1, usize::MAX] {
            let request = rows().header("content-encoding", encoding);
            let request = request.header("x-snowflake-uncompressed-content-length", claimed);
            send(request.body(bomb.clone()))
                .await
                .refused(413, "text is larger than the limit of 1000000 bytes");
        }
    }
    let names = json!({ "channel_names": vec!["c"; 10_001] });
    send(server.post(&format!("/v2/streaming/{PIPE}:bulk-channel-status")).json(&names))
        .await
        .refused(413, "10000");
    assert_eq!(server.metric("request_memory_bytes").await, Some(0.0));

    let largest = format!("{:60000}", records(0..1000)) + &" ".repeat(940_000);
    send(rows().query(&[("endOffsetToken", "1")]).header("content-encoding", "zstd").body(zstd(largest)))
        .await
        .ok();
    server.wait_for_offset("c", "1").await;
    server.assert_landed(0..1000).await;
}

#[tokio::test]
async fn too_many_records_and_too_long_a_control_body_are_refused() {
    let server = Setup::new(SOON).start().await;
    send(server.rows("ELASTIC", "").body("{}\n".repeat(2_000_001)))
        .await
        .refused(413, "at most 2000000 records");
    let long = " ".repeat((1 << 20) + 1);
    send(server.channel(Method::PUT, "c").body(long)).await.refused(413, "limit of 1048576 bytes");
    server.assert_landed(0..0).await;
}

#[tokio::test]
async fn when_memory_is_full_an_append_gets_429_and_can_be_repeated() {
    let setup = Setup::new(SOON).limit(|limits| {
        (limits.body_bytes, limits.decompressed_bytes, limits.request_memory_bytes) = (200_000, 0, 200_000);
    });
    let server = setup.start().await;
    let token = server.open("c").await;
    let mut slow = server.connect(append_head("ELASTIC", "", 200_000)).await;
    server.wait_for_metric("request_memory_bytes", |bytes| bytes > 0.0).await;

    let refused = server.append("c", &token, 0..9000).await;
    refused.refused(429, "limit of 200000 bytes of requests in memory");
    assert_eq!(refused.headers["retry-after"], "1");
    assert_eq!(server.status("c").await["channel_status_code"], "SUCCESS");

    slow.write_all(" ".repeat(200_000).as_bytes()).await.unwrap();
    assert!(read_all(&mut slow).await.starts_with("HTTP/1.1 200"));
    server.append("c", &token, 0..9000).await.ok();
    server.wait_for_offset("c", "9000").await;
    server.assert_landed(0..9000).await;
    server.wait_for_metric("request_memory_bytes", |bytes| bytes == 0.0).await;
}

#[tokio::test]
async fn a_pipe_that_cannot_keep_up_gives_429_and_loses_nothing() {
    let server = Setup::new(SOON).limit(|limits| limits.busy_wait = Duration::from_millis(50)).start().await;
    let (gate, waiting) = mpsc::channel::<()>();
    let waiting = Mutex::new(waiting);
    let held = move |arguments: &[ColumnarValue]| {
        _ = waiting.lock().unwrap().recv();
        Ok(arguments[0].clone())
    };
    let held =
        create_udf("held", vec![DataType::Int64], DataType::Int64, Volatility::Volatile, Arc::new(held));
    server.context.register_udf(held);
    let slow = "CREATE OR REPLACE PIPE p AS COPY INTO t (id) FROM (
                  SELECT held($1:id::INT) FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING')))";
    server.pipes.sql(slow).await.unwrap();

    let (mut token, mut id) = (server.open("c").await, 0);
    loop {
        let reply = server.append("c", &token, id..id + 1).await;
        if reply.status != 200 {
            break reply.refused(429, "no room for more records within 50ms");
        }
        (token, id) = (reply.next_token(), id + 1);
        assert!(id < 100, "nothing holds the producer back");
    }
    drop(gate);
    until(async || server.append("c", &token, id..id + 1).await.status == 200).await;
    server.wait_for_offset("c", &(id + 1).to_string()).await;
    server.assert_landed(0..id + 1).await;
}

#[tokio::test]
async fn channels_past_the_limit_wait_for_one_to_be_dropped() {
    let server = Setup::new(SOON).limit(|limits| limits.channels = 2).start().await;
    for missing in ["x", "y", "z"] {
        let path = format!("/v2/streaming/{PIPE}{missing}/channels/c");
        send(server.request(Method::PUT, &path)).await.refused(404, "does not exist");
    }
    for channel in ["a", "b", "A"] {
        server.open(channel).await;
    }
    send(server.channel(Method::PUT, "c")).await.refused(429, "limit of 2 open channels");
    send(server.channel(Method::DELETE, "a")).await.ok();
    server.open("c").await;
}

#[tokio::test]
async fn an_idle_channel_makes_room_unless_it_has_uncommitted_rows() {
    let setup =
        Setup::new(NEVER).limit(|limits| (limits.channels, limits.channel_idle) = (1, Duration::ZERO));
    let server = setup.start().await;
    let (idle, token) = (server.open("idle").await, server.open("busy").await);
    server.append("idle", &idle, 0..1).await.refused(409, "ERR_CHANNEL_MUST_BE_REOPENED");
    server.append("busy", &token, 0..1).await.ok();
    send(server.channel(Method::PUT, "idle")).await.refused(429, "limit of 1 open channels");
}

#[tokio::test]
async fn limits_that_no_request_could_meet_are_refused() {
    let setup = Setup::new(SOON).limit(|limits| limits.request_memory_bytes = 1 << 20);
    let error = Server::builder(&setup.pipes().await).limits(setup.limits).build().await.unwrap_err();
    assert!(error.to_string().contains("must hold one body"), "{error}");
}

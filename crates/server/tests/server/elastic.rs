//! Elastic channels.

use std::ops::Range;

use futures::future::join_all;
use serde_json::json;

use crate::fixture::{
    Fixture, NEVER, Reply, SCHEMA, SOON, append_head, assert_landed, column, read_all, records, send,
};

const LAG: &str = r#"lag_seconds{kind="pipe",name="p"}"#;

async fn append(server: &Fixture, request_id: &str, ids: Range<u32>) -> Reply {
    send(server.rows("ELASTIC", "").query(&[("requestId", request_id)]).body(records(ids))).await
}

#[tokio::test]
async fn a_reply_means_committed() {
    let server = Fixture::new(SOON).await;
    assert_eq!(server.status("ELASTIC").await["channel_status_code"], "SUCCESS");
    let to_table = |table: &str| server.post(&format!("/v2/streaming/data/{SCHEMA}/tables/{table}/rows"));
    let reply = send(to_table("T").body(records(0..1))).await;
    assert_eq!(reply.ok(), json!({ "message": "OK", "next_continuation_token": "" }));
    server.assert_landed(0..1).await;

    for reply in join_all((1..40).map(|id| append(&server, "", id..id + 1))).await {
        reply.ok();
    }
    server.assert_landed(0..40).await;
    assert_eq!(server.status("elastic").await["rows_inserted"], 39);
    send(to_table("nowhere").body(records(0..1))).await.refused(404, "table nowhere does not exist");
}

#[tokio::test]
async fn an_array_gives_its_elements_to_a_pipe_that_matches_by_name() {
    let server = Fixture::new(SOON).await;
    let request = server.post(&format!("/v2/streaming/data/{SCHEMA}/tables/T/rows"));
    send(request.body(r#" [{"id": 0}, {"id": 1}]"#)).await.ok();
    server.assert_landed(0..2).await;
}

#[tokio::test]
async fn a_retry_is_known_by_its_id_and_its_body() {
    let server = Fixture::new(SOON).await;
    for reply in join_all((0..8).map(|_| append(&server, "a", 0..3))).await {
        reply.ok();
    }
    append(&server, "a", 0..3).await.ok();
    append(&server, "a", 3..6).await.ok();
    server.assert_landed(0..6).await;
    for id in ["b", "", ""] {
        append(&server, id, 0..1).await.ok();
    }
    assert_eq!(column(&server.pipes, "SELECT COUNT(*) FROM t WHERE id = 0").await, ["4"]);
}

#[tokio::test]
async fn a_retry_after_a_dropped_connection_waits_for_the_first_commit_which_a_shutdown_hurries() {
    let server = Fixture::new(NEVER).await;
    let body = records(0..3);
    let request = append_head("ELASTIC", "requestId=a", body.len()) + &body;
    let connection = server.connect(&request).await;
    server.wait_for_metric(LAG, |lag| lag > 0.0).await;
    drop(connection);

    let mut retry = server.connect(request).await;
    let later = append_head("ELASTIC", "requestId=b", 9) + "{\"id\": 3}";
    let mut later = server.connect(later).await;
    server.wait_for_metric("connections", |connections| connections >= 3.0).await;
    server.assert_landed(0..0).await;
    let setup = server.stop().await;
    for connection in [&mut retry, &mut later] {
        assert!(read_all(connection).await.contains("HTTP/1.1 200 OK"));
    }
    assert_landed(&setup.pipes().await, 0..4).await;
}

#[tokio::test]
async fn two_servers_of_one_warehouse_settle_on_channels_of_their_own() {
    let first = Fixture::new(SOON).await;
    let servers = [first.setup.clone().start().await, first];
    let mut refusals = 0;
    for id in 0..20 {
        while let reply = append(&servers[id as usize % 2], &id.to_string(), id..id + 1).await
            && reply.status != 200
        {
            reply.refused(503, "send them again");
            refusals += 1;
        }
    }
    assert!(refusals < 8, "{refusals}");
    servers[0].assert_landed(0..20).await;
    assert_eq!(servers[0].status("ELASTIC").await["rows_inserted"], 20);
}

#[tokio::test]
async fn it_goes_on_into_a_table_that_was_replaced() {
    let server = Fixture::new(SOON).await;
    append(&server, "", 7..9).await.ok();
    server.pipes.sql("CREATE OR REPLACE TABLE t (id INT)").await.unwrap();
    append(&server, "", 0..3).await.ok();
    server.assert_landed(0..3).await;
}

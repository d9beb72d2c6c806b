//! File mode: uploads to the stage, and the appends that name them.

use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use ctr::cipher::{KeyIvInit, StreamCipher};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::fixture::{Fixture, PIPE, Reply, SCHEMA, SOON, Setup, records, send, zstd};

const IV: [u8; 16] = [0xff; 16];

/// What `:pipe-info` told a client.
pub(crate) struct Stage {
    pub(crate) folder: String,
    pub(crate) token: String,
    pub(crate) key: Vec<u8>,
}

impl Stage {
    pub(crate) async fn of(server: &Fixture, pipe: &str) -> Self {
        let info = send(server.post(&format!("/v2/streaming/{pipe}:pipe-info"))).await.ok();
        let (stage, text) =
            (&info["rowset_stage_location"], |value: &Value| value.as_str().unwrap().to_owned());
        assert_eq!(stage["storage_endpoint"], server.address.to_string());
        let key = STANDARD.decode(text(&info["pipe_encryption_info"]["pipe_key"])).unwrap();
        Self { folder: text(&stage["location"]), token: text(&stage["creds"]["AWS_TOKEN"]), key }
    }

    pub(crate) fn put(&self, server: &Fixture, name: &str) -> RequestBuilder {
        let request = server.anonymous(Method::PUT, &format!("/{}{name}?x-id=PutObject", self.folder));
        request.header("x-amz-security-token", &self.token)
    }

    /// Uploads one file with a fragment for each text, and describes those.
    pub(crate) async fn upload(&self, server: &Fixture, name: &str, texts: &[&str]) -> Vec<Value> {
        let (mut file, mut fragments) = (Vec::new(), Vec::new());
        for text in texts {
            let mut sealed = zstd(text);
            ctr::Ctr128BE::<aes::Aes256>::new_from_slices(&self.key, &IV)
                .unwrap()
                .apply_keystream(&mut sealed);
            fragments.push(json!({
                "file_path": format!("{}{name}", self.folder),
                "fragment_start_byte_offset": file.len(),
                "fragment_length_bytes": sealed.len(),
                "fragment_end_offset_token": format!("{name}/{}", fragments.len()),
                "iv_base64": STANDARD.encode(IV),
            }));
            file.extend(sealed);
        }
        let reply =
            send(self.put(server, name).header("content-encoding", "aws-chunked").body(chunked(&file))).await;
        assert_eq!(reply.status, 200, "{reply:?}");
        for fragment in &mut fragments {
            fragment["file_etag"] = json!(reply.headers["etag"].to_str().unwrap().trim_matches('"'));
        }
        fragments
    }
}

fn chunked(file: &[u8]) -> Vec<u8> {
    let mut body = Vec::new();
    for chunk in file.chunks(1000) {
        body.extend([format!("{:X};chunk-signature=0\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    }
    let checksum = STANDARD.encode(crc32fast::hash(file).to_be_bytes());
    [body, format!("0\r\nx-amz-checksum-crc32:{checksum}\r\n\r\n").into()].concat()
}

pub(crate) async fn append(server: &Fixture, channel: &str, token: &str, fragments: &[Value]) -> Reply {
    let path = format!(
        "/v2/streaming/data/{PIPE}/channels/{channel}/filebuffer?continuationToken={token}&requestId=a"
    );
    send(server.post(&path).json(fragments)).await
}

#[tokio::test]
async fn files_and_bodies_share_one_chain_and_a_file_goes_once_it_is_used() {
    let server = Fixture::new(SOON).await;
    let (stage, token) = (Stage::of(&server, PIPE).await, server.open("c").await);
    assert_ne!(stage.folder, Stage::of(&server, PIPE).await.folder);
    let texts = [records(1..9000), records(9000..9001), records(9001..9005)];
    let fragments = stage.upload(&server, "0", &[&texts[0], texts[1].trim_end(), &texts[2]]).await;

    let token = server.append("c", &token, 0..1).await.next_token();
    let token = append(&server, "c", &token, &fragments[..1]).await.next_token();
    assert_eq!(server.metric("staged_files").await, Some(1.0));
    let last = append(&server, "c", &token, &fragments[1..]).await.next_token();
    assert_eq!(append(&server, "c", &token, &fragments[1..]).await.next_token(), last);
    server.wait_for_offset("c", "0/2").await;

    let fragments = stage.upload(&server, "1", &[&records(9005..9010)]).await;
    for _ in 0..2 {
        append(&server, "ELASTIC", "", &fragments).await.ok();
    }
    server.assert_landed(0..9010).await;
    assert_eq!(
        (server.metric("staged_files").await, server.metric("staged_bytes").await),
        (Some(0.0), Some(0.0))
    );
}

#[tokio::test]
async fn a_damaged_upload_is_refused_and_not_kept() {
    let server = Fixture::new(SOON).await;
    let stage = Stage::of(&server, PIPE).await;
    for (body, cause) in [
        ("3\r\nabc\r\n0\r\nx-amz-checksum-crc32:AAAAAA==\r\n\r\n", "CRC32"),
        ("3\r\nabc\r\n", "no length"),
        ("9\r\nabc", "stated length"),
        ("2\r\nabc\r\n0\r\n\r\n", "stated length"),
        ("FFFFFFFFFFFFFFFFF\r\n", "no length"),
        (&format!("0\r\n{}", "a:b\r\n".repeat(99)), "too many trailers"),
    ] {
        let request = stage.put(&server, "0").header("content-encoding", "aws-chunked");
        send(request.body(body.to_owned())).await.refused(400, cause);
    }
    assert_eq!(server.metric("staged_files").await, Some(0.0));
}

#[tokio::test]
async fn an_append_lands_nothing_unless_every_fragment_is_sound() {
    let server = Fixture::new(SOON).await;
    let (stage, token) = (Stage::of(&server, PIPE).await, server.open("c").await);
    let fragments = stage.upload(&server, "0", &[&records(0..3), &records(3..6)]).await;
    let other_pipe = Stage::of(&server, &format!("{SCHEMA}/pipes/t-streaming")).await;
    let foreign = other_pipe.upload(&server, "0", &[&records(0..3)]).await;
    for (field, value, cause) in [
        ("file_path", json!("../catalog.db"), "is staged for this pipe"),
        ("file_path", foreign[0]["file_path"].clone(), "is staged for this pipe"),
        ("file_etag", json!("other"), "another file_etag"),
        ("fragment_length_bytes", json!(u64::MAX), "past the end"),
        ("fragment_length_bytes", json!(12), "is not zstd"),
        ("fragment_length_bytes", json!(-1), "not the JSON"),
        ("iv_base64", json!("AAAA"), "not 16 bytes"),
        ("iv_base64", json!(STANDARD.encode([0; 16])), "is not zstd"),
        ("encryption_version", json!("none"), "encryption_version"),
    ] {
        let mut damaged = fragments.clone();
        damaged[1][field] = value;
        append(&server, "c", &token, &damaged).await.refused(400, cause);
    }
    append(&server, "c", &token, &fragments).await.ok();
    server.wait_for_offset("c", "0/1").await;
    server.assert_landed(0..6).await;
}

#[tokio::test]
async fn the_stage_is_bounded_in_size_and_count() {
    let setup = Setup::new(SOON).limit(|limits| {
        (limits.decompressed_bytes, limits.staged_bytes, limits.staged_files) = (2000, 3000, 3);
    });
    let server = setup.start().await;
    let stage = Stage::of(&server, PIPE).await;
    let put = |name: &str, bytes: usize| send(stage.put(&server, name).body(vec![0; bytes]));
    put("a", 2001).await.refused(413, "limit of 2000 bytes");
    let unannounced = stage.put(&server, "a").header("content-encoding", "aws-chunked");
    send(unannounced.body(chunked(&[0; 2001]))).await.refused(413, "limit of 2000 bytes");
    assert_eq!(put("a", 2000).await.status, 200);
    put("b", 1001).await.refused(429, "limit of 3000 bytes of staged files");

    let bomb = stage.upload(&server, "b", &[&" ".repeat(5_000_000)]).await;
    append(&server, "ELASTIC", "", &bomb).await.refused(413, "text is larger than the limit of 2000 bytes");
    assert_eq!(put("c", 1).await.status, 200);
    put("d", 1).await.refused(429, "limit of 3 staged files");
}

#[tokio::test]
async fn a_file_that_nobody_appends_expires() {
    let server = Setup::new(SOON).limit(|limits| limits.staged_age = Duration::from_millis(50)).start().await;
    let fragments = Stage::of(&server, PIPE).await.upload(&server, "0", &[&records(0..3)]).await;
    server.wait_for_metric("staged_bytes", |bytes| bytes == 0.0).await;
    append(&server, "ELASTIC", "", &fragments).await.refused(400, "a file is kept for 50ms");
}

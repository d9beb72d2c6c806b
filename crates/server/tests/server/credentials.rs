//! Who is let in, and who is not.

use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use datafusion_pipes_server::{Credentials, Server};
use jsonwebtoken::{EncodingKey, Header};
use reqwest::{Method, RequestBuilder};
use ring::hmac;
use serde_json::{Value, json};

use crate::files::{self, Stage};
use crate::fixture::{Fixture, PIPE, SCHEMA, SOON, Setup, records, send};
use crate::keys::{ALICE, BOB, now};

const TOKEN: &str = "a-producers-token";
const ADMIN: &str = "an-admins-token";

fn guarded() -> Setup {
    let users =
        Credentials::default().user("alice", &ALICE.public).unwrap().user("bob", &BOB.public).unwrap();
    let credentials = users.token(TOKEN).unwrap().admin_token(ADMIN).unwrap();
    Setup { credentials, token: Some(TOKEN.to_owned()), ..Setup::new(SOON) }
}

/// A request to every route but health. Each brings `token` where that route looks for it.
fn every_route(server: &Fixture, folder: &str, token: Option<&str>) -> Vec<RequestBuilder> {
    let routes = [
        (Method::GET, "/v2/streaming/hostname".to_owned()),
        (Method::POST, "/oauth/token".to_owned()),
        (Method::POST, "/telemetry/send/sessionless".to_owned()),
        (Method::POST, format!("/v2/streaming/{PIPE}:pipe-info")),
        (Method::POST, format!("/v2/streaming/{PIPE}:bulk-channel-status")),
        (Method::PUT, format!("/v2/streaming/{PIPE}/channels/c")),
        (Method::DELETE, format!("/v2/streaming/{PIPE}/channels/c")),
        (Method::POST, format!("/v2/streaming/data/{PIPE}/channels/c/rows")),
        (Method::POST, format!("/v2/streaming/data/{PIPE}/channels/c/filebuffer")),
        (Method::POST, format!("/v2/streaming/data/{PIPE}/channels/ELASTIC/rows")),
        (Method::POST, format!("/v2/streaming/data/{SCHEMA}/tables/t/rows")),
        (Method::GET, "/metrics".to_owned()),
        (Method::POST, "/sql".to_owned()),
    ];
    let bearing = |(method, path): (Method, String)| {
        token
            .into_iter()
            .fold(server.anonymous(method, &path).body(records(0..1)), RequestBuilder::bearer_auth)
    };
    let upload = server.anonymous(Method::PUT, &format!("/{folder}0"));
    let upload = token.into_iter().fold(upload, |upload, token| upload.header("x-amz-security-token", token));
    let refresh = server.anonymous(Method::POST, "/oauth/token-request").form(&[("refresh_token", token)]);
    routes.into_iter().map(bearing).chain([upload, refresh]).collect()
}

async fn exchange(server: &Fixture, credential: &str) -> String {
    let reply = send(server.anonymous(Method::POST, "/oauth/token").bearer_auth(credential)).await;
    assert_eq!(reply.status, 200, "{reply:?}");
    reply.text
}

fn claims_of(jwt: &str) -> Value {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1).unwrap()).unwrap()).unwrap()
}

/// One of the server's own tokens with a claim changed, signed as docs/formats.md describes.
fn reissued(server: &Fixture, token: &str, claim: &str, value: Value) -> String {
    let stored = std::fs::read(server.setup.folder.path().join("documents/secret/0000000001")).unwrap();
    let secret =
        STANDARD.decode(serde_json::from_slice::<Value>(&stored).unwrap()["secret"].as_str().unwrap());
    let key = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &secret.unwrap()), b"tokens");
    let mut claims = claims_of(token);
    claims[claim] = value;
    signed_with(key.as_ref(), &claims)
}

fn signed_with(secret: &[u8], claims: &Value) -> String {
    jsonwebtoken::encode(&Header::default(), claims, &EncodingKey::from_secret(secret)).unwrap()
}

#[tokio::test]
async fn every_route_refuses_missing_expired_and_wrongly_signed_credentials() {
    let server = guarded().start().await;
    let (stage, scoped) = (Stage::of(&server, PIPE).await, exchange(&server, TOKEN).await);
    let valid = ALICE.claims("ALICE", 0, 3000);
    let unsigned =
        [json!({ "alg": "none" }), valid.clone()].map(|part| URL_SAFE_NO_PAD.encode(part.to_string()));
    let bad = [
        "a-wrong-token".to_owned(),
        TOKEN[1..].to_owned(),
        // Expired, older than an hour, and not yet issued.
        ALICE.sign(&ALICE.claims("ALICE", -100, -1)),
        ALICE.sign(&ALICE.claims("ALICE", -3700, 9000)),
        ALICE.sign(&ALICE.claims("ALICE", 9000, 9100)),
        reissued(&server, &scoped, "exp", json!(now() - 100)),
        reissued(&server, &stage.token, "exp", json!(now() - 100)),
        // With another's key, for another's name, with no key, and with a public key as the secret.
        BOB.sign(&valid),
        BOB.jwt("ALICE"),
        ALICE.jwt("MALICE"),
        format!("{}.", unsigned.join(".")),
        signed_with(&ALICE.public, &valid),
        signed_with(b"a guess", &claims_of(&scoped)),
        signed_with(b"a guess", &claims_of(&stage.token)),
        // All that a reader of the warehouse could make.
        reissued(&server, &scoped, "grant", json!("none")),
        reissued(&server, &scoped, "grant", json!({ "jwt": BOB.sign(&valid) })),
    ];
    for token in bad.iter().map(|token| Some(token.as_str())).chain([None]) {
        for request in every_route(&server, &stage.folder, token) {
            let reply = send(request).await;
            reply.refused(401, "ERR_UNAUTHORIZED");
            assert!(token.is_none_or(|token| !reply.text.contains(token)));
        }
    }
    server.assert_landed(0..0).await;
    assert_eq!(send(server.anonymous(Method::GET, "/healthz")).await.text, "ok\n");
}

#[tokio::test]
async fn each_credential_opens_its_own_routes_and_no_others() {
    let server = guarded().start().await;
    let stage = Stage::of(&server, PIPE).await;
    let mut in_milliseconds = BOB.claims("BOB", 0, 3000);
    for time in ["iat", "exp"] {
        in_milliseconds[time] = json!(in_milliseconds[time].as_i64().unwrap() * 1000);
    }
    let (jwt, scoped) = (BOB.sign(&in_milliseconds), exchange(&server, &ALICE.jwt("ALICE")).await);
    let reissued = reissued(&server, &scoped, "exp", json!(now() + 100));
    let refused_by = async |token: &str| {
        let mut refused = Vec::new();
        for request in every_route(&server, &stage.folder, Some(token)) {
            let response = request.send().await.unwrap();
            if response.status() == 401 {
                refused.push(response.url().path().split('/').nth(1).unwrap().to_owned());
            }
        }
        refused
    };
    for producer in [TOKEN, &jwt, &scoped, &reissued, &exchange(&server, ADMIN).await] {
        assert_eq!(refused_by(producer).await, ["sql", "stage"]);
    }
    assert_eq!(refused_by(ADMIN).await, ["stage"]);
    let refused = refused_by(&stage.token).await;
    assert!(refused.len() == 14 && !refused.contains(&"stage".to_owned()), "{refused:?}");

    let elsewhere = Stage { folder: Stage::of(&server, PIPE).await.folder, ..stage };
    send(elsewhere.put(&server, "0")).await.refused(401, "another folder");
    assert_eq!(exchange(&server, &reissued).await, reissued, "a scoped token must not renew itself");
}

#[tokio::test]
async fn tokens_and_keys_survive_a_restart_but_not_their_credential() {
    let mut server = guarded().start().await;
    let scoped = [exchange(&server, TOKEN).await, exchange(&server, &ALICE.jwt("ALICE")).await];
    let stage = Stage::of(&server, PIPE).await;
    assert!(!claims_of(&scoped[0]).to_string().contains(TOKEN));

    server = server.stop().await.start().await;
    for (id, token) in (0..).zip(&scoped) {
        server.setup.token = Some(token.clone());
        let fragments = stage.upload(&server, &id.to_string(), &[&records(id..id + 1)]).await;
        files::append(&server, "ELASTIC", "", &fragments).await.ok();
    }
    server.assert_landed(0..2).await;

    let credentials = Credentials::default().user("bob", &BOB.public).unwrap();
    let server = Setup { credentials, ..server.stop().await }.start().await;
    for token in &scoped {
        send(server.anonymous(Method::GET, "/metrics").bearer_auth(token))
            .await
            .refused(401, "does not have");
    }
    send(stage.put(&server, "2")).await.refused(401, "does not have");
}

#[tokio::test]
async fn without_credentials_no_web_page_gets_in_and_sql_is_off() {
    let server = Fixture::new(SOON).await;
    let stage = Stage::of(&server, PIPE).await;
    for (header, value) in [
        ("origin", "https://page.example"),
        ("origin", "null"),
        ("sec-fetch-site", "cross-site"),
        ("host", "page.example:8080"),
        ("host", "127.0.0.1.page.example"),
        ("host", "localhost.page.example"),
    ] {
        for request in every_route(&server, &stage.folder, Some(&stage.token)) {
            send(request.header(header, value)).await.refused(403, "without credentials");
        }
    }
    server.assert_landed(0..0).await;
    for host in ["localhost:8080", "127.0.0.1", "[::1]:8080"] {
        let request = server.request(Method::GET, "/v2/streaming/hostname").header("host", host);
        assert_eq!(send(request.header("sec-fetch-site", "none")).await.text, host);
    }
    send(server.post("/sql").bearer_auth("any").body("SELECT 1")).await.refused(403, "SQL over HTTP is off");
}

#[tokio::test]
async fn the_hostname_is_the_one_asked_for_and_has_no_port_for_the_sdk() {
    let server = guarded().start().await;
    let request =
        || server.request(Method::GET, "/v2/streaming/hostname").header("host", "in.lake.example:8443");
    assert_eq!(send(request()).await.text, "in.lake.example:8443");
    assert_eq!(
        send(request().header("user-agent", "SnowpipeStreamingSDK/1.9.1")).await.text,
        "in.lake.example"
    );
}

#[tokio::test]
async fn unsafe_settings_are_refused_without_showing_a_secret() {
    let (setup, none) = (Setup::new(SOON), Credentials::default);
    let pipes = setup.pipes().await;
    let error = none().user("alice", &ALICE.private).unwrap_err().to_string();
    assert!(error.contains("not an RSA public key") && !error.contains("MII"), "{error}");
    let not_rsa = rcgen::KeyPair::generate().unwrap().public_key_pem();
    assert!(none().user("alice", not_rsa.as_bytes()).is_err());
    assert!(none().token("").is_err() && none().token("two words").is_err());

    let same = none().token(TOKEN).unwrap().admin_token(TOKEN).unwrap();
    assert!(!format!("{same:?}").contains(TOKEN));
    let error = Server::builder(&pipes).credentials(same).build().await.unwrap_err();
    assert!(error.to_string().contains("could then run SQL"));

    // An address for documentation, which no machine has, so that it could not be bound even if it were let through.
    let server =
        Server::builder(&pipes).credentials(none().admin_token(ADMIN).unwrap()).build().await.unwrap();
    let error = server.listen(([192, 0, 2, 1], 0).into(), None).unwrap_err();
    assert!(error.to_string().contains("not a loopback address"), "{error}");
}

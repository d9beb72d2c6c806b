//! A Kafka source's options, and the secrets among them.

use super::{Topic, pipeline};
use crate::fixture::Fixture;
use crate::ingesting::files_ending;

const SECRET: &str = "hunter2-8f3a";

#[tokio::test(flavor = "multi_thread")]
async fn options_that_cannot_work_are_refused_without_showing_a_secret() {
    let (fixture, topic) = (Fixture::new().await, Topic::mocked("orders".to_owned(), 1));
    let cases = [
        ("format = 'avro'", "Avro, Protobuf and other encodings cannot be read"),
        ("offset = 'group'", "offset takes 'earliest' or 'latest'"),
        ("topics = 'a'", "has no option topics"),
        ("sasl_password = 'SECRET'", "sasl.password is a secret"),
        ("sasl_password 'SECRET'", "must have the form name = 'value'"),
        ("'properties.ssl.key.pem' = 'SECRET'", "ssl.key.pem is a secret"),
        ("'properties.sasl.jaas.config' = 'SECRET'", "is a secret"),
        ("sasl_passwd = 'SECRET'", "has no option sasl_passwd"),
        (
            "sasl_password = 'env:X'",
            "has no effect unless security_protocol is 'sasl_ssl' or 'sasl_plaintext'",
        ),
        ("ssl_ca_location = '/ca.pem'", "has no effect unless security_protocol is 'ssl' or 'sasl_ssl'"),
        ("security_protocol = 'sasl_ssl'", "SASL needs sasl_mechanism"),
        ("security_protocol = 'sasl_ssl', sasl_mechanism = 'GSSAPI'", "mechanism GSSAPI is not supported"),
        ("security_protocol = 'sasl_ssl', sasl_mechanism = 'OAUTHBEARER'", "OAUTHBEARER needs a token"),
        (
            "security_protocol = 'sasl_ssl', sasl_mechanism = 'OAUTHBEARER', token = 'SECRET'",
            "token is a secret",
        ),
        ("security_protocol = 'sasl_ssl', sasl_mechanism = 'PLAIN', token = 'env:X'", "has no option token"),
        (
            "security_protocol = 'sasl_ssl', sasl_mechanism = 'AWS_MSK_IAM', sasl_username = 'me'",
            "has no effect",
        ),
        ("'properties.metadata.broker.list' = 'me:SECRET@host'", "a login goes in sasl_username"),
        ("security_protocol = 'tls'", "the Kafka client refuses security.protocol"),
        ("'properties.fetch.max.byte' = 'env:X'", "No such configuration property"),
        ("'properties.enable.auto.commit' = true", "the pipeline keeps its own offsets"),
        ("'properties.topic.auto.offset.reset' = latest", "the pipeline keeps its own offsets"),
        ("'properties.plugin.library.paths' = 'x.so'", "would run other code"),
        ("'properties.bootstrap.servers' = 'other'", "bootstrap.servers is given twice"),
    ];
    for (options, expected) in cases {
        let error = fixture.error(&topic.source("", &options.replace("SECRET", SECRET))).await.to_string();
        assert!(error.contains(expected) && !error.contains(SECRET), "{options}: {error}");
    }
    let error = fixture.error(&topic.source("(h STRING METADATA FROM 'headers')", "")).await.to_string();
    assert!(
        error.ends_with("no metadata 'headers'; it has topic, partition, offset, key, timestamp"),
        "{error}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn two_pipelines_cannot_share_a_consumer_group() {
    let fixture = Fixture::reading(&Topic::mocked("orders".to_owned(), 1), "group_id = 'loaders'").await;
    let error = fixture.error("CREATE STREAMING PIPELINE q AS INSERT INTO k SELECT id FROM s").await;
    assert!(error.to_string().contains("would share the consumer group 'loaders'"), "{error}");
}

/// The mock speaks neither TLS nor SASL, so these show that the client tries them, and what it says when they fail.
#[tokio::test(flavor = "multi_thread")]
async fn a_secret_is_read_when_it_is_needed_and_is_never_stored_or_shown() {
    let (fixture, topic) = (Fixture::new().await, Topic::mocked("orders".to_owned(), 1));
    let login =
        "sasl_mechanism = 'SCRAM-SHA-512', sasl_username = 'loader', sasl_password = 'file:{dir}/password'";
    let source = |options: &str| topic.source("(id INT)", options);
    fixture
        .run(&format!(
            "{}; {}",
            source(&format!("security_protocol = 'sasl_plaintext', {login}")),
            pipeline("")
        ))
        .await;
    assert!(fixture.drain_error().await.starts_with("cannot read the secret file:"));

    fixture.write("password", format!("{SECRET}\n"));
    let mut shown = String::new();
    for (options, expected) in [
        (format!("security_protocol = 'sasl_plaintext', {login}"), "SASL"),
        (format!("security_protocol = 'sasl_ssl', {login}"), "SSL"),
        ("'properties.fetch.max.bytes' = 'file:{dir}/password'".to_owned(), "fetch.max.bytes ***"),
    ] {
        fixture.run(&source(&options)).await;
        let error = fixture.drain_error().await;
        assert!(error.contains(expected), "{options}: {error}");
        shown.extend([
            error,
            fixture.rows("DESCRIBE SOURCE s").await,
            fixture.rows("DESCRIBE PIPELINE p").await,
        ]);
    }
    let stored = files_ending(&fixture.warehouse(), "").into_iter().map(|file| std::fs::read(file).unwrap());
    shown.extend(stored.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()));
    assert!(shown.contains("/password") && !shown.contains(SECRET));
}

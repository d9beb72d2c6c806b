//! A topic and the client settings that reach it. No error here repeats a value that may be a secret.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion_pipes_auth::{Authorizer, SignIn};
use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;

use crate::Secret;
use crate::{Error, Result};

const SESSION_TIMEOUT: &str = "session.timeout.ms";

const MECHANISMS: &str = "'PLAIN', 'SCRAM-SHA-256', 'SCRAM-SHA-512', 'OAUTHBEARER' or 'AWS_MSK_IAM'";

/// What a user may change.
const DEFAULTS: [(&str, &str); 7] = [
    ("client.id", "datafusion-pipes"),
    ("isolation.level", "read_committed"),
    // How long a killed process keeps its partitions.
    (SESSION_TIMEOUT, "10000"),
    // How soon a new partition is found.
    ("topic.metadata.refresh.interval.ms", "10000"),
    ("fetch.wait.max.ms", "100"),
    // librdkafka would rest for a second each time that its buffer is full.
    ("fetch.queue.backoff.ms", "10"),
    ("enable.metrics.push", "false"),
];

/// What exactly-once reading rests on.
const FIXED: [(&str, &str); 6] = [
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("enable.partition.eof", "true"),
    ("group.protocol", "classic"),
    ("partition.assignment.strategy", "roundrobin"),
];

/// With these, whoever can define a source could run code in every process that reads it.
const LOADS_CODE: [&str; 4] =
    ["plugin.library.paths", "ssl.engine.", "ssl.providers", "sasl.kerberos.kinit.cmd"];

/// A topic, and how to reach it.
#[derive(Clone)]
pub struct Topic {
    pub(super) name: Arc<str>,
    properties: BTreeMap<String, String>,
    /// Gives the tokens of the mechanism `OAUTHBEARER`.
    pub(super) tokens: Arc<Authorizer>,
}

impl Topic {
    /// `properties` are librdkafka's. The value of any may be `env:NAME` or `file:PATH`, and that of a secret must be.
    pub fn new(name: &str, properties: BTreeMap<String, String>, sign_in: SignIn) -> Result<Self> {
        let is_legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
        if !(1..=249).contains(&name.len()) || !name.chars().all(is_legal) {
            return Err(Error::Options(
                "topic must be the name of one topic: up to 249 letters, digits, '.', '_' and '-'".to_owned(),
            ));
        }
        properties.iter().try_for_each(|(key, value)| check_property(key, value).map_err(Error::Options))?;
        check_protocol(&properties).map_err(Error::Options)?;
        check_mechanism(&properties, &sign_in).map_err(Error::Options)?;
        Ok(Self { name: name.into(), properties, tokens: Arc::new(Authorizer::new(sign_in)) })
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How long the group waits for a silent member.
    pub fn session_timeout(&self) -> Duration {
        let millis =
            self.config("").ok().and_then(|(config, _)| config.get(SESSION_TIMEOUT)?.parse::<u32>().ok());
        Duration::from_millis(millis.unwrap_or(10_000).into())
    }

    /// The client's settings, and the secrets among them as they are now.
    pub(super) fn config(&self, group: &str) -> Result<(ClientConfig, Vec<String>)> {
        let (mut config, mut secrets) = (ClientConfig::new(), Vec::new());
        for (key, value) in DEFAULTS.into_iter().chain(FIXED).chain([("group.id", group)]) {
            config.set(key, value);
        }
        // The built-in OpenSSL looks for authorities only where it was configured to, unless its variables say where.
        let is_told = self.properties.keys().any(|key| key.starts_with("ssl.ca."))
            || ["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().any(|name| std::env::var_os(name).is_some());
        if !is_told {
            config.set("ssl.ca.location", "probe");
        }
        for (key, value) in &self.properties {
            let secret = Secret::parse(value).map(|secret| secret.reveal()).transpose()?;
            config.set(key, secret.as_ref().unwrap_or(value));
            secrets.extend(secret);
        }
        Ok((config, secrets))
    }
}

fn check_property(key: &str, value: &str) -> Result<(), String> {
    let is_secret = ["password", "secret", "passphrase", "key.pem"].iter().any(|word| key.contains(word))
        || matches!(key, "sasl.oauthbearer.config" | "sasl.jaas.config");
    let is_reference = Secret::parse(value).is_some();
    // librdkafka also takes the settings of a topic under this prefix.
    let plain = key.strip_prefix("topic.").unwrap_or(key);
    if FIXED.iter().any(|(fixed, _)| *fixed == plain) || plain == "group.id" {
        return Err(format!(
            "{key} cannot be set, since the pipeline keeps its own offsets; the source takes offset and group_id"
        ));
    } else if LOADS_CODE.iter().any(|prefix| key.starts_with(prefix)) || key.starts_with("test.") {
        return Err(format!("{key} cannot be set, since it would run other code in the reading process"));
    } else if is_secret && !is_reference {
        return Err(Secret::refusal(key));
    } else if matches!(key, "bootstrap.servers" | "metadata.broker.list")
        && (value.trim().is_empty() || value.contains('@'))
    {
        return Err(
            "bootstrap_servers takes a list of host:port; a login goes in sasl_username and sasl_password"
                .to_owned(),
        );
    }
    match ClientConfig::new().set(key, value).create_native_config() {
        Ok(_) => Ok(()),
        // Only the name can be checked until the value is read.
        Err(KafkaError::ClientConfig(_, why, ..)) if is_reference && !why.starts_with("No such") => Ok(()),
        Err(KafkaError::ClientConfig(_, why, ..)) => Err(format!("the Kafka client refuses {key}: {why}")),
        Err(_) => Err(format!("the Kafka client refuses {key}: it holds a zero byte")),
    }
}

/// The client would ignore a login or a certificate that its protocol has no use for, and connect in the clear.
fn check_protocol(properties: &BTreeMap<String, String>) -> Result<(), String> {
    let protocol = properties.get("security.protocol").map_or("plaintext", String::as_str);
    if protocol.to_ascii_lowercase().starts_with("sasl")
        && !properties.keys().any(|key| key.starts_with("sasl.mechanism"))
    {
        return Err(format!("SASL needs sasl_mechanism: {MECHANISMS}"));
    }
    for (family, choices) in [("sasl", "'sasl_ssl' or 'sasl_plaintext'"), ("ssl", "'ssl' or 'sasl_ssl'")] {
        if let Some(key) = properties.keys().find(|key| key.starts_with(family))
            && !protocol.to_ascii_lowercase().contains(family)
            && Secret::parse(protocol).is_none()
        {
            return Err(format!("{key} has no effect unless security_protocol is {choices}"));
        }
    }
    Ok(())
}

/// The client takes any name, and fails only when it connects.
fn check_mechanism(properties: &BTreeMap<String, String>, sign_in: &SignIn) -> Result<(), String> {
    const TOKEN_OPTIONS: &str = "give token, or oauth2_server_uri, client_id and client_secret";
    if let Some(key) = properties.keys().find(|key| key.contains("sasl.oauthbearer.")) {
        return Err(format!("{key} cannot be set; {TOKEN_OPTIONS}"));
    }
    let Some((_, mechanism)) = properties.iter().find(|(key, _)| key.starts_with("sasl.mechanism")) else {
        return Ok(());
    };
    match mechanism.as_str() {
        "OAUTHBEARER" if matches!(sign_in, SignIn::Anonymous) => {
            Err(format!("OAUTHBEARER needs a token; {TOKEN_OPTIONS}"))
        }
        "OAUTHBEARER" => {
            match ["sasl.username", "sasl.password"].iter().find(|key| properties.contains_key(**key)) {
                Some(key) => Err(format!("{key} has no effect with this sasl_mechanism")),
                None => Ok(()),
            }
        }
        "PLAIN" | "SCRAM-SHA-256" | "SCRAM-SHA-512" => Ok(()),
        _ if Secret::parse(mechanism).is_some() => Ok(()),
        other => {
            Err(format!("the SASL mechanism {other} is not supported; sasl_mechanism takes {MECHANISMS}"))
        }
    }
}

//! A librdkafka consumer whose messages never show a secret, and whose rebalances wait for an answer.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use datafusion_pipes_auth::{Authorizer, Token};
use parking_lot::Mutex;
use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Message as _, Offset, TopicPartitionList};
use tokio::time::{Instant, timeout};

use super::{Rebalance, Topic};
use crate::{Error, Message, Result};

const TOKEN_TIMEOUT: Duration = Duration::from_secs(15);
/// How soon a token is read again whose end is not known, as from a file that is rotated.
const UNSTATED_LIFETIME: Duration = Duration::from_mins(1);
const SHORTEST_LIFETIME: Duration = Duration::from_secs(2);

pub(super) struct Client {
    pub(super) consumer: BaseConsumer<Context>,
    pub(super) topic: Arc<str>,
}

pub(super) struct Context {
    secrets: Arc<[String]>,
    tokens: Arc<Authorizer>,
    /// The last that was given to the client.
    token: Mutex<Option<String>>,
    /// The client's own words for its latest trouble. An error code alone does not say which broker, or why.
    trouble: Mutex<Option<String>>,
    /// What the group has asked for, and not yet been given an answer to.
    pub(super) rebalance: Mutex<Option<Rebalance>>,
    is_closing: AtomicBool,
}

impl Client {
    pub(super) fn connect(topic: &Topic, group: &str) -> Result<Self> {
        let (mut config, secrets) = topic.config(group)?;
        config.set_log_level(RDKafkaLogLevel::Info);
        let secrets: Arc<[String]> = secrets.into();
        let context = Context {
            secrets: Arc::clone(&secrets),
            tokens: Arc::clone(&topic.tokens),
            token: Mutex::default(),
            trouble: Mutex::default(),
            rebalance: Mutex::default(),
            is_closing: AtomicBool::new(false),
        };
        let consumer: BaseConsumer<_> = config.create_with_context(context).map_err(|error| {
            Error::Options(format!("the Kafka client cannot start: {}", hide(&secrets, &error)))
        })?;
        let client = Self { consumer, topic: Arc::clone(&topic.name) };
        // The client asks for its first token by an event, and connects to no broker until it has one.
        match client.consumer.poll(Duration::ZERO).and_then(Result::err) {
            Some(error) if !is_harmless(&error) => Err(client.failure(error)),
            _ => Ok(client),
        }
    }

    pub(super) fn offsets(
        &self,
        offsets: impl IntoIterator<Item = (i32, Offset)>,
    ) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            list.add_partition_offset(&self.topic, partition, offset).map_err(|error| self.failure(error))?;
        }
        Ok(list)
    }

    pub(super) fn assign(&self, offsets: impl IntoIterator<Item = (i32, i64)>) -> Result<()> {
        let list =
            self.offsets(offsets.into_iter().map(|(partition, at)| (partition, Offset::Offset(at))))?;
        self.consumer.assign(&list).map_err(|error| self.failure(error))
    }

    /// Whether some connection has failed.
    pub(super) fn is_troubled(&self) -> bool {
        self.consumer.context().trouble.lock().is_some()
    }

    pub(super) fn failure(&self, error: impl Display) -> Error {
        let context = self.consumer.context();
        let mut reason = context.hide(&error);
        if let Some(trouble) = context.trouble.lock().take() {
            reason = format!("{reason}: {trouble}");
        }
        Error::Broker { topic: self.topic.to_string(), reason }
    }
}

/// Leaves the group, so that the others need not wait for this member's session to time out.
impl Drop for Client {
    fn drop(&mut self) {
        let context = self.consumer.context();
        context.is_closing.store(true, Ordering::SeqCst);
        if context.rebalance.lock().take().is_some() {
            _ = self.consumer.unassign();
        }
    }
}

/// Whether the client gets over this by itself, as when one broker of several restarts.
pub(super) fn is_harmless(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::{BrokerTransportFailure, OperationTimedOut, Resolve};
    matches!(error, KafkaError::MessageConsumption(BrokerTransportFailure | OperationTimedOut | Resolve))
}

pub(super) fn message<'a>(message: &'a BorrowedMessage) -> Message<'a> {
    Message {
        offset: message.offset(),
        timestamp: message.timestamp().to_millis(),
        key: message.key(),
        value: message.payload().unwrap_or_default(),
    }
}

fn hide(secrets: &[String], text: &dyn Display) -> String {
    secrets.iter().fold(text.to_string(), |text, secret| text.replace(secret, "***"))
}

impl Context {
    fn hide(&self, text: &dyn Display) -> String {
        hide(self.token.lock().as_slice(), &hide(&self.secrets, text))
    }
}

impl ClientContext for Context {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    /// On a runtime of its own, since a client may be polled while the host's shuts down.
    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let token = runtime.block_on(async { timeout(TOKEN_TIMEOUT, self.tokens.token(None)).await });
        runtime.shutdown_background();
        let Token { value, renew_at } =
            token.map_err(|_| "no token came in time")??.ok_or("it has no token")?;
        let lifetime =
            renew_at.map_or(UNSTATED_LIFETIME, |due| due.saturating_duration_since(Instant::now()));
        let end = (SystemTime::now() + lifetime.max(SHORTEST_LIFETIME)).duration_since(UNIX_EPOCH)?;
        *self.token.lock() = Some(value.clone());
        Ok(OAuthToken { token: value, principal_name: String::new(), lifetime_ms: end.as_millis() as i64 })
    }

    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        let message = self.hide(&message);
        tracing::debug!(facility, "{message}");
        if facility == "FAIL" {
            let without_thread = message.split_once("]: ").map_or(&*message, |(_, rest)| rest);
            *self.trouble.lock() = Some(without_thread.to_owned());
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::{AllBrokersDown, PartitionEOF};
        if !matches!(error.rdkafka_error_code(), Some(AllBrokersDown | PartitionEOF)) {
            let reason = self.hide(&reason);
            tracing::info!("{reason}");
            *self.trouble.lock() = Some(reason);
        }
    }
}

impl ConsumerContext for Context {
    /// Answering means reading or committing the table, which is for the caller of `poll` to do.
    fn rebalance(&self, consumer: &BaseConsumer<Self>, kind: RDKafkaRespErr, list: &mut TopicPartitionList) {
        if self.is_closing.load(Ordering::SeqCst) {
            _ = consumer.unassign();
        } else if kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            let partitions = list.elements().into_iter().map(|element| element.partition()).collect();
            *self.rebalance.lock() = Some(Rebalance::Assigned(partitions));
        } else {
            *self.rebalance.lock() = Some(Rebalance::Revoked);
        }
    }
}

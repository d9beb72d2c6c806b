//! A librdkafka consumer whose messages never show a secret, and whose rebalances wait for an answer.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Message as _, Offset, TopicPartitionList};

use super::{Rebalance, Topic};
use crate::{Error, Message, Result};

pub(super) struct Client {
    pub(super) consumer: BaseConsumer<Context>,
    pub(super) topic: Arc<str>,
}

pub(super) struct Context {
    secrets: Arc<[String]>,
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
            trouble: Mutex::default(),
            rebalance: Mutex::default(),
            is_closing: AtomicBool::new(false),
        };
        let consumer = config.create_with_context(context).map_err(|error| {
            Error::Options(format!("the Kafka client cannot start: {}", hide(&secrets, &error)))
        })?;
        Ok(Self { consumer, topic: Arc::clone(&topic.name) })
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
        let mut reason = hide(&context.secrets, &error);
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

impl ClientContext for Context {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        let message = hide(&self.secrets, &message);
        tracing::debug!(facility, "{message}");
        if facility == "FAIL" {
            let without_thread = message.split_once("]: ").map_or(&*message, |(_, rest)| rest);
            *self.trouble.lock() = Some(without_thread.to_owned());
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::{AllBrokersDown, PartitionEOF};
        if !matches!(error.rdkafka_error_code(), Some(AllBrokersDown | PartitionEOF)) {
            let reason = hide(&self.secrets, &reason);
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

//! A topic of the test's own: on librdkafka's mock cluster, or on the broker that `TEST_KAFKA_BROKERS` names.
//!
//! The mock has no admin requests. It trims a partition only by size, and where a topic has to change, a second mock
//! stands in for the first.

use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::ingesting::eventually;

const TIMEOUT: Duration = Duration::from_mins(1);
/// What a mock partition keeps.
const MOCK_RETENTION_BYTES: usize = 5 << 20;

pub(super) struct Topic {
    pub(super) name: String,
    pub(super) servers: String,
    producer: BaseProducer,
    sent: Vec<Sent>,
    pub(super) mock: Option<MockCluster<'static, DefaultProducerContext>>,
}

#[derive(Clone)]
struct Sent {
    partition: i32,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    timestamp: i64,
}

impl Topic {
    pub(super) async fn new(partitions: i32) -> Self {
        let name = format!("test-{}", uuid::Uuid::new_v4().simple());
        let Ok(servers) = std::env::var("TEST_KAFKA_BROKERS") else { return Self::mocked(name, partitions) };
        let topic = Self::at(name, servers, None);
        topic.create(partitions).await;
        topic
    }

    pub(super) fn mocked(name: String, partitions: i32) -> Self {
        let mock = MockCluster::new(1).unwrap();
        mock.create_topic(&name, partitions, 1).unwrap();
        Self::at(name, mock.bootstrap_servers(), Some(mock))
    }

    fn at(name: String, servers: String, mock: Option<MockCluster<'static, DefaultProducerContext>>) -> Self {
        let producer = config(&servers).create().unwrap();
        Self { name, servers, producer, sent: Vec::new(), mock }
    }

    /// The statement that defines the source `s` on this topic.
    pub(super) fn source(&self, columns: &str, options: &str) -> String {
        // A real broker allows no less. The mock takes about this long over every rebalance, and with 3 seconds or
        // less it may drop a member whose first join it is still delaying, and never answer it.
        let session = if self.mock.is_some() { 4500 } else { 6000 };
        format!(
            "CREATE OR REPLACE SOURCE s {columns} WITH (connector = 'kafka', bootstrap_servers = '{}', topic = '{}',
               'properties.session.timeout.ms' = {session}, properties.heartbeat.interval.ms = 300,
               properties.topic.metadata.refresh.interval.ms = 1000, {options})",
            self.servers, self.name
        )
    }

    pub(super) fn send(&mut self, partition: i32, key: Option<&[u8]>, value: Option<&[u8]>) {
        self.queue(partition, key, value);
        self.producer.flush(TIMEOUT).unwrap();
    }

    /// Sends a record `{"id": n}` for each id, to the partitions in turn.
    pub(super) fn send_ids(&mut self, partitions: &[i32], ids: impl IntoIterator<Item = u32>) {
        for (id, partition) in ids.into_iter().zip(partitions.iter().cycle()) {
            self.queue(*partition, None, Some(format!("{{\"id\": {id}}}").as_bytes()));
        }
        self.producer.flush(TIMEOUT).unwrap();
    }

    /// Sends ids to partition 0, and has the broker delete all that comes before `first_kept`, at offset `first_kept`.
    pub(super) async fn send_and_trim(&mut self, ids: std::ops::Range<u32>, first_kept: u32) {
        let last_lost_bytes = 900 << 10;
        let kept_bytes = (MOCK_RETENTION_BYTES - last_lost_bytes / 2) / (ids.end - first_kept) as usize;
        for id in ids {
            let padding = match id + 1 {
                _ if self.mock.is_none() => 0,
                next if next == first_kept => last_lost_bytes,
                next => kept_bytes * usize::from(next > first_kept),
            };
            self.send(0, None, Some(format!("{{\"id\": {id}}}{}", " ".repeat(padding)).as_bytes()));
        }
        if self.mock.is_none() {
            let mut before = TopicPartitionList::new();
            before.add_partition_offset(&self.name, 0, Offset::Offset(first_kept.into())).unwrap();
            self.admin().delete_records(&before, &AdminOptions::new()).await.unwrap();
        }
    }

    /// Deletes the topic and creates it again. The source must then be defined again.
    pub(super) async fn recreate(&mut self, partitions: i32) {
        if self.mock.is_some() {
            *self = Self::mocked(self.name.clone(), partitions);
            return;
        }
        self.admin().delete_topics(&[&self.name], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        self.create(partitions).await;
        self.producer = config(&self.servers).create().unwrap();
    }

    /// Adds partitions, up to `partitions`. On the mock, the source must then be defined again.
    pub(super) async fn grow(&mut self, partitions: i32) {
        if self.mock.is_some() {
            let sent = std::mem::take(&mut self.sent);
            *self = Self::mocked(self.name.clone(), partitions);
            for message in sent {
                self.produce(message);
            }
            return self.producer.flush(TIMEOUT).unwrap();
        }
        let more = NewPartitions::new(&self.name, partitions as usize);
        self.admin().create_partitions([&more], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        self.producer = config(&self.servers).create().unwrap();
    }

    /// What a lag tool would see for partition 0.
    pub(super) fn group_offset(&self, group: &str) -> Offset {
        let consumer: BaseConsumer = config(&self.servers).set("group.id", group).create().unwrap();
        let mut asked = TopicPartitionList::new();
        asked.add_partition(&self.name, 0);
        consumer.committed_offsets(asked, TIMEOUT).unwrap().elements()[0].offset()
    }

    pub(super) fn set_group_offset(&self, group: &str, offset: i64) {
        let consumer: BaseConsumer = config(&self.servers).set("group.id", group).create().unwrap();
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset(&self.name, 0, Offset::Offset(offset)).unwrap();
        consumer.commit(&offsets, rdkafka::consumer::CommitMode::Sync).unwrap();
    }

    /// Sends ids to partition 0 in one transaction.
    pub(super) fn transact(&self, ids: impl IntoIterator<Item = u32>, commits: bool) {
        let producer: BaseProducer =
            config(&self.servers).set("transactional.id", &self.name).create().unwrap();
        producer.init_transactions(TIMEOUT).unwrap();
        producer.begin_transaction().unwrap();
        for id in ids {
            let value = format!("{{\"id\": {id}}}");
            producer.send(BaseRecord::<(), _>::to(&self.name).partition(0).payload(&value)).unwrap();
        }
        producer.flush(TIMEOUT).unwrap();
        if commits { producer.commit_transaction(TIMEOUT) } else { producer.abort_transaction(TIMEOUT) }
            .unwrap();
    }

    fn queue(&mut self, partition: i32, key: Option<&[u8]>, value: Option<&[u8]>) {
        let timestamp = chrono::Utc::now().timestamp_millis();
        self.produce(Sent { partition, key: key.map(Vec::from), value: value.map(Vec::from), timestamp });
    }

    fn produce(&mut self, message: Sent) {
        let mut record = BaseRecord::to(&self.name).partition(message.partition).timestamp(message.timestamp);
        (record.key, record.payload) = (message.key.as_ref(), message.value.as_ref());
        self.producer.send(record).unwrap();
        self.sent.push(message);
    }

    /// A topic of this name may still be being deleted.
    async fn create(&self, partitions: i32) {
        let (admin, topic) =
            (self.admin(), NewTopic::new(&self.name, partitions, TopicReplication::Fixed(1)));
        eventually(async || admin.create_topics([&topic], &AdminOptions::new()).await.unwrap()[0].is_ok())
            .await;
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        config(&self.servers).create().unwrap()
    }
}

fn config(servers: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    // Tansu 0.6 counts the last batch of a partition as one message.
    config.set("bootstrap.servers", servers).set("batch.num.messages", "1");
    config
}

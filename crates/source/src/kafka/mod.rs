//! Reads a Kafka topic through librdkafka. Every call blocks.
//!
//! The caller holds the offsets. The consumer group only shares out the partitions, and is told how far they have
//! got for the sake of lag tools; what it stores is never read.

mod client;
mod member;
mod settings;
mod survey;

pub use self::member::{Member, Polled, Rebalance};
pub use self::settings::Topic;
pub use self::survey::{Bounds, Partitions, Survey};

//! A Kafka source, tested over the Kafka protocol.

mod broker;
mod messages;
mod offsets;
mod processes;
mod settings;

use self::broker::Topic;
use super::{OFTEN, pipeline};
use crate::fixture::Fixture;

impl Fixture {
    /// The pipeline `p` on `topic`, whose source has these options.
    async fn reading(topic: &Topic, options: &str) -> Self {
        Self::committing_every(OFTEN, &format!("{}; {}", topic.source("(id INT)", options), pipeline("")))
            .await
    }
}

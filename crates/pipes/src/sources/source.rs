//! The kinds of source.
//!
//! The futures are boxed by hand. Under `async_trait` each method proves anew that the whole engine is `Send`, which
//! takes the compiler minutes.

mod files;
#[cfg(feature = "kafka")]
mod kafka;
mod stream;

use std::sync::Arc;

use datafusion_pipes_sql::statement::{Reposition, SourceColumn};
use datafusion_pipes_sql::types::SqlType;
use futures::future::BoxFuture;
use serde_json::Value;

use super::intake::Intake;
use super::positions::Positions;
use super::{Fault, Options, Pipeline, Sink};
use crate::definitions::EndDefinition;
use crate::engine::Engine;
use crate::error::Result;
use crate::ingest::{InputKind, Progress};

/// A source whose options have been checked. Making one does no I/O.
pub(crate) trait Connector: Send + Sync {
    /// What it has a position for each of.
    fn input_kind(&self) -> InputKind;

    /// The option whose stored form is not the one that was given, such as a path made absolute.
    fn settled_option(&self) -> Option<(&'static str, String)> {
        None
    }

    /// The keys that a `METADATA` column may name.
    fn metadata(&self) -> &'static [(&'static str, SqlType)] {
        &[]
    }

    /// The source's columns, given those that it declares.
    fn columns<'a>(
        &'a self,
        _engine: &'a Arc<Engine>,
        declared: Vec<SourceColumn>,
    ) -> BoxFuture<'a, Result<Vec<SourceColumn>>> {
        Box::pin(async move { Ok(declared) })
    }

    /// Something that no two pipelines may both use.
    fn exclusive_claim(&self) -> Option<String> {
        None
    }

    /// Refuses a sink whose output would come back as input.
    fn check_apart_from<'a>(
        &'a self,
        _engine: &'a Arc<Engine>,
        _sink: &'a Sink,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move { Ok(()) })
    }

    /// Stores where to start, if there are no positions yet and it depends on the moment.
    fn fix_start<'a>(
        &'a self,
        _pipeline: &'a Pipeline,
        _positions: &'a Positions,
    ) -> BoxFuture<'a, Result<(), Fault>> {
        Box::pin(async move { Ok(()) })
    }

    fn feed(&self) -> Box<dyn Feed>;

    fn describe(&self, positions: &Positions) -> Value;

    /// How much the source holds beyond `positions`.
    fn lag<'a>(
        &'a self,
        engine: &'a Arc<Engine>,
        pipeline: &'a Pipeline,
        positions: &'a Positions,
    ) -> BoxFuture<'a, Result<u64>>;

    /// The inputs that `change` moves, and their progress after it.
    fn reposition<'a>(
        &'a self,
        engine: &'a Arc<Engine>,
        pipeline: &'a Pipeline,
        positions: &'a Positions,
        change: &'a Reposition,
    ) -> BoxFuture<'a, Result<Vec<(String, Progress)>>>;
}

/// Reads a source for the length of one attempt.
pub(crate) trait Feed: Send {
    /// Submits from the stored positions on. It returns `Ok` only when the intake's `until` is met, and may be
    /// cancelled at any point.
    fn run<'a>(&'a mut self, intake: &'a mut Intake<'_>) -> BoxFuture<'a, Result<(), Fault>>;

    /// Called after the last commit.
    fn close(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Kafka,
    Files,
    Stream,
}

pub(crate) fn connector(source: &EndDefinition) -> Result<Box<dyn Connector>> {
    let mut options = Options::new(&source.options);
    let connector: Box<dyn Connector> = match options.required_choice(
        "connector",
        &[("kafka", Kind::Kafka), ("files", Kind::Files), ("stream", Kind::Stream)],
    )? {
        #[cfg(feature = "kafka")]
        Kind::Kafka => Box::new(kafka::Kafka::new(&mut options)?),
        #[cfg(not(feature = "kafka"))]
        Kind::Kafka => {
            let message = "this build has no Kafka client; turn on the feature `kafka` of datafusion-pipes";
            return Err(crate::Error::invalid_input(message));
        }
        Kind::Files => Box::new(files::Files::new(&mut options)?),
        Kind::Stream => Box::new(stream::Changes::new(&mut options, &source.name.schema)?),
    };
    options.bad_data()?;
    options.finish("this source")?;
    Ok(connector)
}

//! The host's own connectors. Their inputs have offset tokens, as channels do, and are read again after any failure.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::BoxFuture;
use serde_json::Value;

use super::{Connected, Positions, Source, SourceContext, SourceError};
use crate::commit::InputProperties;
use crate::context::Options;
use crate::error::Result;

const INPUT: &InputProperties = &InputProperties::new("input", "input_name", "record_number");

pub(super) type Factory = dyn Fn(&mut Options) -> Result<Box<dyn Source>> + Send + Sync;

/// By the value of the option `connector`.
#[derive(Clone, Default)]
pub(crate) struct HostConnectors(pub(crate) BTreeMap<String, Arc<Factory>>);

impl HostConnectors {
    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &Factory)> {
        self.0.iter().map(|(name, factory)| (name.as_str(), factory.as_ref()))
    }
}

pub(super) fn connect(factory: &Factory, options: &mut Options) -> Result<Box<dyn Connected>> {
    Ok(Box::new(HostSource(factory(options)?)))
}

struct HostSource(Box<dyn Source>);

impl Source for HostSource {
    fn run<'a>(&'a mut self, context: &'a mut SourceContext) -> BoxFuture<'a, Result<(), SourceError>> {
        Box::pin(async move {
            loop {
                // A source that waits for records would not learn that its last ones must be given again.
                let committer = Arc::clone(&context.submitter().committer);
                tokio::select! {
                    ran = self.0.run(context) => ran?,
                    error = committer.failed() => return context.flush().await.and(Err(error.into())),
                }
                if context.is_draining() {
                    return Ok(());
                }
                context.flush().await?;
                context.close_dropped();
                context.report_healthy().await;
                context.sleep(context.commit_interval()).await?;
            }
        })
    }

    fn close(&mut self) -> BoxFuture<'_, ()> {
        self.0.close()
    }

    fn lag<'a>(&'a self, stored: &'a Positions) -> BoxFuture<'a, Result<Option<u64>>> {
        self.0.lag(stored)
    }
}

impl Connected for HostSource {
    fn properties(&self) -> &'static InputProperties {
        INPUT
    }

    fn describe(&self, stored: &Positions) -> Result<Value> {
        Ok(stored.scan().map(|(input, state)| (input, state.position.token().map(str::to_owned))).collect())
    }
}

//! Streaming pipelines: pipes that feed themselves.
//!
//! A pipeline is planned and committed as a pipe is. What it adds is a *connector*, whose *feed* reads the source
//! and submits to an `Intake`, and a runner that keeps the feed going.
//!
//! A feed knows nothing but the positions in the sink's table. So every trouble has one cure: commit what was
//! accepted, end the *attempt*, and begin another from those positions.

mod attempt;
mod connectors;
mod drain;
mod health;
mod intake;
mod options;
mod positions;
mod runners;
mod sink;
mod status;

use std::sync::Arc;

use chrono::DateTime;
use datafusion_pipes_exec::pipe::DeclaredSource;
use datafusion_pipes_sql::statement::{ColumnList, End, InsertInto};
use datafusion_pipes_sql::types::Settings;
use futures::future::BoxFuture;

pub(crate) use self::connectors::{Connector, connector};
pub use self::drain::DrainReport;
pub(crate) use self::options::{BadData, Options, Tuning};
pub(crate) use self::runners::Runners;
pub(crate) use self::sink::Sink;
pub use self::status::PipelineFigures;
pub(crate) use self::status::Status;
use crate::definitions::{EndDefinition, PipeDefinition, PipelineDefinition, Reads, Streaming};
use crate::engine::{Engine, ObjectName};
use crate::error::{Error, ErrorKind, Result};

/// A pipeline with its source and its sink, as of one version of the definitions.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Pipeline {
    pub(crate) definition: PipelineDefinition,
    source: EndDefinition,
    sink: EndDefinition,
}

/// Why an attempt ended.
#[derive(Debug)]
pub(crate) enum Fault {
    /// It may go away, or be mended elsewhere: try again after a while.
    Passing(Error),
    /// Going on would lose or repeat records, unless the user decides what to do.
    Lasting(Error),
    /// Another process moved a position or changed the pipeline: begin again at once.
    Overtaken,
}

impl<E: Into<Error>> From<E> for Fault {
    fn from(error: E) -> Self {
        Self::Passing(error.into())
    }
}

impl Pipeline {
    pub(crate) fn new(streaming: &Streaming, definition: PipelineDefinition) -> Result<Self> {
        let end = |end: End| {
            let name = definition.end(end);
            streaming.end(end, name).cloned().ok_or_else(|| {
                let (noun, keyword) = (end.noun(), end.noun().to_uppercase());
                Error::new(
                    ErrorKind::NotFound,
                    format!("{noun} {name} does not exist; define it with CREATE {keyword}"),
                )
            })
        };
        Ok(Self { source: end(End::Source)?, sink: end(End::Sink)?, definition })
    }

    pub(crate) fn find(streaming: &Streaming, name: &ObjectName) -> Result<Self> {
        let definition = streaming.pipeline(name).ok_or_else(|| {
            Error::new(
                ErrorKind::NotFound,
                format!("pipeline {name} does not exist; SHOW PIPELINES lists those that do"),
            )
        })?;
        Self::new(streaming, definition.clone())
    }

    pub(crate) fn name(&self) -> &ObjectName {
        &self.definition.name
    }

    /// Whether `streaming` still holds exactly this.
    fn is_in(&self, streaming: &Streaming) -> bool {
        Self::find(streaming, self.name()).is_ok_and(|current| current == *self)
    }

    pub(crate) fn connector(&self) -> Result<Box<dyn Connector>> {
        connector(&self.source)
    }

    pub(crate) fn sink(&self) -> Result<Sink> {
        Sink::of(&self.sink)
    }

    pub(crate) fn tuning(&self) -> Result<Tuning> {
        Tuning::of(&self.definition.options)
    }

    /// The pipeline's own choice, or else its sink's, or else its source's.
    fn stated_bad_data(&self) -> Result<Option<BadData>> {
        let owners = [&self.definition.options, &self.sink.options, &self.source.options];
        owners.into_iter().find_map(|options| Options::new(options).bad_data().transpose()).transpose()
    }

    pub(crate) fn bad_data(&self) -> Result<BadData> {
        Ok(self.stated_bad_data()?.unwrap_or(BadData::Log))
    }

    /// The pipe that does its work.
    pub(crate) fn pipe<'a>(&'a self, engine: &'a Arc<Engine>) -> BoxFuture<'a, Result<PipeDefinition>> {
        Box::pin(async move {
            let PipelineDefinition { id, name, sql, default_schema, time_zone, strict, .. } =
                &self.definition;
            let (insert, connector) = (InsertInto::parse(sql)?, self.connector()?);
            let mut references = insert.tables()?;
            references.retain(|table| {
                ObjectName::resolve(table, default_schema).is_ok_and(|name| name == self.source.name)
            });
            let columns = connector.columns(engine, ColumnList::parse(&self.source.columns)?.columns).await?;
            let source = DeclaredSource { references, columns, metadata: connector.metadata() };
            let time_zone = time_zone.parse().map_err(|error| Error::caused_by(ErrorKind::Other, error))?;
            Ok(PipeDefinition {
                id: *id,
                name: name.clone(),
                copy: insert.to_copy(),
                target: self.sink()?.table,
                default_schema: default_schema.clone(),
                settings: Settings { time_zone, strict: *strict },
                paused: false,
                comment: None,
                created_on: DateTime::from_timestamp_millis(self.definition.created_on_ms)
                    .unwrap_or_default(),
                reads: Some(Reads { source, logs: self.bad_data()? == BadData::Log }),
            })
        })
    }
}

//! Streaming pipelines: pipes that feed themselves.
//!
//! A pipeline is planned and committed as a pipe is. This layer adds its sink, its status, and the restart policy: a
//! *runner* makes one *attempt* after another, each of which runs the source from the stored positions.

mod attempt;
mod drain;
mod health;
mod runners;
mod sink;
mod status;

use std::sync::Arc;

use chrono::DateTime;
use datafusion_pipes_sql::statement::{ColumnList, CopyInto, End, InsertInto, Reposition};
use datafusion_pipes_sql::types::Settings;
use datafusion_pipes_streaming::pipe::DeclaredSource;
use futures::future::BoxFuture;

pub use self::drain::DrainReport;
pub(crate) use self::runners::Runners;
pub(crate) use self::sink::Sink;
pub use self::status::PipelineFigures;
use crate::context::definitions::{
    ConnectorDefinition, PipeDefinition, PipelineDefinition, Reads, Streaming,
};
use crate::context::{BadData, Context, ObjectName, Options, Tuning};
use crate::error::{Error, ErrorKind, Result};
use crate::sources::{self, Connected, PipeId, Positions, SourceError};

/// A pipeline with its source and its sink, as of one version of the definitions.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Pipeline {
    pub(crate) definition: PipelineDefinition,
    source: ConnectorDefinition,
    sink: ConnectorDefinition,
    catalog: Arc<str>,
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
        Ok(Self {
            source: end(End::Source)?,
            sink: end(End::Sink)?,
            catalog: Arc::clone(&streaming.catalog),
            definition,
        })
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

    /// All those whose definition is `wanted`, in order of name.
    pub(crate) fn all(
        streaming: &Streaming,
        wanted: impl Fn(&PipelineDefinition) -> bool,
    ) -> Result<Vec<Self>> {
        streaming.pipelines().filter(|it| wanted(it)).map(|it| Self::new(streaming, it.clone())).collect()
    }

    pub(crate) fn name(&self) -> &ObjectName {
        &self.definition.name
    }

    /// Whether `streaming` still holds exactly this.
    fn is_in(&self, streaming: &Streaming) -> bool {
        Self::find(streaming, self.name()).is_ok_and(|current| current == *self)
    }

    pub(crate) fn source(&self, context: &Arc<Context>) -> Result<Box<dyn Connected>> {
        sources::connect(context, &self.source)
    }

    pub(crate) fn sink(&self) -> Result<Sink> {
        Sink::of(&self.sink, &self.catalog)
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

    /// The source and its stored positions.
    async fn positions(&self, context: &Arc<Context>) -> Result<(Box<dyn Connected>, Positions)> {
        let (table, source) = (context.require_table(&self.sink()?.table).await?, self.source(context)?);
        let pipe = PipeId { id: self.definition.id, name: self.name().clone() };
        let positions = Positions::read(table.table().clone(), pipe, source.properties()).await?;
        Ok((source, positions))
    }

    /// `ALTER PIPELINE ... RESET` or `SKIP`
    pub(crate) async fn reposition(&self, context: &Arc<Context>, change: &Reposition) -> Result<()> {
        loop {
            let (source, stored) = self.positions(context).await?;
            match stored.commit(source.reposition(&stored, change).await?).await {
                Err(SourceError::Fenced) => {}
                outcome => return outcome.map_err(SourceError::into_error),
            }
        }
    }

    /// The pipe that does its work.
    pub(crate) fn pipe<'a>(&'a self, context: &'a Arc<Context>) -> BoxFuture<'a, Result<PipeDefinition>> {
        Box::pin(async move {
            let PipelineDefinition { id, name, sql, default_schema, time_zone, strict, .. } =
                &self.definition;
            let (insert, source) = (InsertInto::parse(sql)?, self.source(context)?);
            let mut references = insert.tables()?;
            references.retain(|table| {
                ObjectName::resolve(table, &self.catalog, default_schema)
                    .is_ok_and(|name| name == self.source.name)
            });
            let columns = source.columns(ColumnList::parse(&self.source.columns)?.columns).await?;
            let source = DeclaredSource { references, columns, metadata: source.metadata() };
            let time_zone = time_zone.parse().map_err(|error| Error::caused_by(ErrorKind::Other, error))?;
            Ok(PipeDefinition {
                id: *id,
                name: name.clone(),
                copy: CopyInto { file_format: self.source.file_format(), ..insert.to_copy() },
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

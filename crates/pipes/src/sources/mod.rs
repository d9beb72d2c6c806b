//! Where records come from: channels, files, Kafka topics and the streams of tables.
//!
//! Each is a [`Source`], and reaches the pipe and the commit only through its [`SourceContext`]. A source knows
//! nothing but the positions in the target table. So every error has one cure: commit what was accepted, and run the
//! source again from those positions.
//!
//! To add a source, add a folder here and a line to `CONNECTORS`.

pub(crate) mod channel;
mod context;
pub(crate) mod files;
#[cfg(feature = "kafka")]
mod kafka;
mod positions;
mod source;
pub(crate) mod table_stream;

use std::sync::Arc;

use datafusion_pipes_exec::pipe::Notation;
use datafusion_pipes_source::FileFormat;

pub(crate) use self::context::{CHECK_INTERVAL, Owner, RunOptions, SourceContext, Until};
pub(crate) use self::positions::{PipeId, Positions};
pub(crate) use self::source::{Moves, Source, SourceError};
pub use self::source::{SkippedRows, UnfinishedFile};
use crate::context::definitions::ConnectorDefinition;
use crate::context::{Context, Options};
use crate::error::Result;

/// Makes a source from its definition, with no I/O. An option that it does not ask `Options` for is refused.
type Connector = fn(&Arc<Context>, &ConnectorDefinition, &mut Options) -> Result<Box<dyn Source>>;

/// By the value of the option `connector`.
const CONNECTORS: &[(&str, Connector)] =
    &[("kafka", kafka::connect), ("files", files::connect), ("stream", table_stream::connect)];

/// The source that `CREATE SOURCE` defined.
pub(crate) fn connect(context: &Arc<Context>, definition: &ConnectorDefinition) -> Result<Box<dyn Source>> {
    let mut options = Options::new(&definition.options);
    let source = options.required_choice("connector", CONNECTORS)?(context, definition, &mut options)?;
    options.bad_data()?;
    options.allow(FileFormat::VALUE_OPTIONS);
    options.finish("this source")?;
    Notation::of(&FileFormat::parse(&definition.file_format())?)?;
    Ok(source)
}

#[cfg(not(feature = "kafka"))]
mod kafka {
    use super::{Arc, ConnectorDefinition, Context, Options, Result, Source};

    pub(super) fn connect(
        _: &Arc<Context>,
        _: &ConnectorDefinition,
        _: &mut Options,
    ) -> Result<Box<dyn Source>> {
        let message = "this build has no Kafka client; turn on the feature `kafka` of datafusion-pipes";
        Err(crate::Error::invalid_input(message))
    }
}

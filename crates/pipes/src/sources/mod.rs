//! Where records come from: channels, files, Kafka topics and the streams of tables.
//!
//! The host may add its own. Each is a [`Source`], and reaches the pipe and the commit only through its [`SourceContext`]. A source knows
//! nothing but the positions in the target table. So every error has one cure: commit what was accepted, and run the
//! source again from those positions.
//!
//! To add a source, add a folder here and a line to `CONNECTORS`.

mod appending;
pub(crate) mod channel;
mod context;
pub(crate) mod files;
mod hosts;
#[cfg(feature = "kafka")]
mod kafka;
mod positions;
mod records;
mod source;
pub(crate) mod table_stream;

use std::sync::Arc;

use datafusion_pipes_source::FileFormat;
use datafusion_pipes_streaming::pipe::Notation;

pub use self::appending::SourceInput;
pub use self::context::SourceContext;
pub(crate) use self::context::{CHECK_INTERVAL, Owner, RunOptions, Until};
pub(crate) use self::hosts::HostConnectors;
pub(crate) use self::positions::PipeId;
pub use self::positions::Positions;
pub use self::records::Records;
pub(crate) use self::source::{Connected, Moves};
pub use self::source::{SkippedRows, Source, SourceError, UnfinishedFile};
use crate::context::definitions::ConnectorDefinition;
use crate::context::{Context, Options};
use crate::error::Result;

/// Makes a source from its definition, with no I/O. An option that it does not ask `Options` for is refused.
type Connector = fn(&Arc<Context>, &ConnectorDefinition, &mut Options) -> Result<Box<dyn Connected>>;

/// By the value of the option `connector`.
const CONNECTORS: &[(&str, Connector)] =
    &[("kafka", kafka::connect), ("files", files::connect), ("stream", table_stream::connect)];

#[derive(Clone, Copy)]
enum Maker<'a> {
    Ours(Connector),
    Hosts(&'a hosts::Factory),
}

/// Whether a connector of ours is called `name`.
pub(crate) fn is_built_in(name: &str) -> bool {
    CONNECTORS.iter().any(|(known, _)| known.eq_ignore_ascii_case(name))
}

/// The source that `CREATE SOURCE` defined.
pub(crate) fn connect(
    context: &Arc<Context>,
    definition: &ConnectorDefinition,
) -> Result<Box<dyn Connected>> {
    let mut options = Options::new(&definition.options);
    let hosts =
        context.connectors.downcast_ref::<HostConnectors>().into_iter().flat_map(HostConnectors::iter);
    let ours = CONNECTORS.iter().map(|&(name, connect)| (name, Maker::Ours(connect)));
    let all: Vec<_> = ours.chain(hosts.map(|(name, factory)| (name, Maker::Hosts(factory)))).collect();
    let source = match options.required_choice("connector", &all)? {
        Maker::Ours(connect) => connect(context, definition, &mut options)?,
        Maker::Hosts(factory) => hosts::connect(factory, &mut options)?,
    };
    options.bad_data()?;
    options.allow(FileFormat::VALUE_OPTIONS);
    options.finish("this source")?;
    Notation::of(&FileFormat::parse(&definition.file_format())?)?;
    Ok(source)
}

#[cfg(not(feature = "kafka"))]
mod kafka {
    use super::{Arc, Connected, ConnectorDefinition, Context, Options, Result};

    pub(super) fn connect(
        _: &Arc<Context>,
        _: &ConnectorDefinition,
        _: &mut Options,
    ) -> Result<Box<dyn Connected>> {
        let message = "this build has no Kafka client; turn on the feature `kafka` of datafusion-pipes";
        Err(crate::Error::invalid_input(message))
    }
}

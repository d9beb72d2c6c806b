//! Turns streams of records into clean tables, inside Apache DataFusion.
//!
//! # The parts
//!
//! [`register_all`] adds VARIANT paths, `FLATTEN` and the planning of streaming queries to an application's own
//! `SessionContext`. A [`StreamingSource`] is a table of records that keep arriving, and a [`DimensionTable`] is one
//! that they can look up. None of them needs a warehouse.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use datafusion_pipes::datafusion::prelude::SessionContext;
//! use datafusion_pipes::{StreamingSource, register_all};
//!
//! # async fn example() -> datafusion_pipes::datafusion::error::Result<()> {
//! let ctx = SessionContext::new();
//! register_all(&ctx)?;
//! let bytes = futures::stream::iter([Ok(r#"{"readings": [71.4, 71.9]}"#.into())]);
//! ctx.register_table("events", Arc::new(StreamingSource::json(bytes)))?;
//! ctx.sql("SELECT r.value::DOUBLE FROM events, LATERAL FLATTEN(input => record:readings) r").await?.show().await
//! # }
//! ```
//!
//! # The warehouse
//!
//! With the feature `warehouse`, which is on by default, `Pipes` runs the statements that define tables, functions and
//! pipes, and lands records in Iceberg or Parquet tables exactly once.

pub use datafusion;
pub use datafusion_pipes_sql::quantity::{parse_duration, parse_size};
pub use datafusion_pipes_sql::statement::{ScriptStatement, split_script};
pub use datafusion_pipes_sql::{DataFrameExt, variant_path};
pub use datafusion_pipes_streaming::pipe::{DimensionTable, RejectedRecord};
pub use datafusion_pipes_streaming::query::{StreamingSource, register_all};

/// Writes out query results without loss, VARIANT and `TIMESTAMP_TZ` included.
pub mod render {
    pub use datafusion_pipes_sql::render::{to_json, to_text};
    pub use datafusion_pipes_sql::types::type_name;
}

#[cfg(feature = "warehouse")]
mod commit;
#[cfg(feature = "warehouse")]
mod context;
#[cfg(feature = "warehouse")]
mod error;
#[cfg(feature = "warehouse")]
mod followers;
#[cfg(feature = "warehouse")]
mod pipeline;
#[cfg(feature = "warehouse")]
mod pipes;
#[cfg(feature = "warehouse")]
mod runtime;
#[cfg(feature = "warehouse")]
mod sources;
#[cfg(feature = "warehouse")]
mod statements;

#[cfg(feature = "warehouse")]
pub use {
    crate::commit::PipeFigures,
    crate::context::Options,
    crate::error::{Error, ErrorKind, Result},
    crate::followers::figures::FollowerFigures,
    crate::pipeline::{DrainReport, PipelineFigures},
    crate::pipes::{Pipes, PipesBuilder, Session},
    crate::sources::channel::{Channel, ChannelStatus, Receipt},
    crate::sources::files::{Load, LoadProgress, LoadReport, OnError, Preview},
    crate::sources::table_stream::Changes,
    crate::sources::{
        Positions, Records, SkippedRows, Source, SourceContext, SourceError, SourceInput, UnfinishedFile,
    },
    datafusion_pipes_table::TableCommit,
    iceberg,
};

/// Internal to `dfpipe-cluster`, and not part of the public API: any release may change it.
#[cfg(feature = "warehouse")]
#[doc(hidden)]
pub mod backfill {
    pub use crate::pipes::{Configure, Worker};
    pub use crate::sources::files::backfill::{Dispatch, Spread, run};
}

//! Turns streams of JSON into Iceberg or Parquet tables, exactly once, inside Apache DataFusion.
//!
//! [`Pipes`] is the entry point. It installs on an application's own `SessionContext`, and runs the statements
//! that define tables, functions and pipes.
//!
//! ```no_run
//! use datafusion_pipes::Pipes;
//! use datafusion_pipes::datafusion::prelude::SessionContext;
//!
//! # async fn example() -> datafusion_pipes::Result<()> {
//! let ctx = SessionContext::new();
//! let pipes = Pipes::builder("warehouse").install(&ctx).await?;
//! pipes.sql("CREATE TABLE IF NOT EXISTS readings (device STRING, celsius FLOAT)").await?;
//! pipes.sql("INSERT INTO readings VALUES ('press-1', 71.4)").await?;
//! ctx.sql("SELECT * FROM lake.public.readings").await?.show().await?;
//! pipes.shutdown().await
//! # }
//! ```

mod definitions;
mod engine;
mod error;
mod ingest;
mod load;
mod pipeline;
mod pipes;
mod relations;
mod secret;
mod statements;
mod streams;
mod upkeep;
mod views;
mod writing;

pub use datafusion;
pub use datafusion_pipes_sql::quantity::{parse_duration, parse_size};
pub use datafusion_pipes_sql::statement::{ScriptStatement, split_script};
pub use iceberg;

pub use crate::error::{Error, ErrorKind, Result};
pub use crate::ingest::{Channel, ChannelStatus, PipeFigures, Receipt, Records, RejectedRecord};
pub use crate::load::{Load, LoadProgress, LoadReport, OnError, Preview, UnfinishedFile};
pub use crate::pipeline::{DrainReport, PipelineFigures};
pub use crate::pipes::{Pipes, PipesBuilder};

/// Internal to `dfpipe-cluster`, and not part of the public API: any release may change it.
#[doc(hidden)]
pub mod backfill {
    pub use crate::load::backfill::{Configure, Dispatch, Spread, Worker, run};
}

/// Writes out query results without loss, VARIANT and `TIMESTAMP_TZ` included.
pub mod render {
    pub use datafusion_pipes_sql::render::{to_json, to_text};
}

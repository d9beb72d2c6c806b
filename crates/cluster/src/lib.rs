//! Loads files through a pipe of datafusion-pipes on an Apache DataFusion Ballista cluster.
//!
//! The scheduler and every executor need a [`PipesCodec`]. The program `dfpipe-cluster` starts both with one, and an
//! existing deployment sets it as its `override_physical_codec`. A client then hands a load to a [`Cluster`]:
//!
//! ```no_run
//! # async fn example(pipes: datafusion_pipes::Pipes) -> datafusion_pipes::Result<()> {
//! let cluster = dfpipe_cluster::Cluster::new("scheduler.internal:50050");
//! let report = cluster.run(pipes.load("readings_pipe").file("s3://archive/readings/")).await?;
//! println!("{} rows", report.rows_inserted);
//! # Ok(())
//! # }
//! ```

mod client;
mod codec;
mod task;

pub use crate::client::Cluster;
pub use crate::codec::PipesCodec;

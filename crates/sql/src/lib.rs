//! Internal to datafusion-pipes: the SQL dialect, VARIANT and functions.

pub mod builtin;
pub mod cancel;
pub mod cast;
pub mod compare;
pub mod dialect;
pub mod flatten;
pub mod format;
pub mod functions;
mod host;
pub mod kernel;
mod message;
pub mod planner;
pub mod quantity;
pub mod render;
pub mod session;
pub mod sketch;
pub mod statement;
pub mod time;
pub mod types;
pub mod udf;
pub mod variant;

pub use host::{DataFrameExt, install, variant_path};

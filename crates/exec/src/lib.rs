//! Internal to datafusion-pipes: stored tables, views and streams as DataFusion sees them.

pub mod spill;
pub mod stream;
pub mod table;
pub mod view;

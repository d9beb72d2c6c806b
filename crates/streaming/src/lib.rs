//! Internal to datafusion-pipes: the planning and the operators of streaming queries. It knows no stored table.

pub mod pipe;
pub mod query;

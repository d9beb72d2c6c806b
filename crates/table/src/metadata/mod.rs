//! The parts of a table's stored state, and how each is encoded. Nothing here knows a catalog or a loaded table.

pub(crate) mod avro;
pub(crate) mod cache;
pub(crate) mod change_log;
pub(crate) mod columns;
pub(crate) mod entries;
pub(crate) mod file;
pub(crate) mod folders;
pub(crate) mod ledger;
pub(crate) mod literal;
pub(crate) mod manifests;
pub(crate) mod metrics;
pub(crate) mod position;
pub(crate) mod publication;
pub(crate) mod row_id;
pub(crate) mod sorted_positions;
mod stand_ins;
pub(crate) mod summary;
pub(crate) mod writers;

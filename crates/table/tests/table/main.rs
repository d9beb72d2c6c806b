//! The table crate, through its public API.

#![allow(clippy::unwrap_used, clippy::panic, reason = "fixtures fail a test by panicking")]

mod commits;
mod delete_files;
mod documents;
mod drafts;
mod encoding;
mod faulty_store;
mod fixture;
mod foreign_metadata;
mod inserted;
mod later_releases;
mod lifecycle;
mod lost_replies;
mod manifests;
mod other_engines;
mod parquet_tables;
mod partitions;
mod positions;
mod properties;
mod rejected;
mod rewriting;
mod schemas;
mod stored_catalog;
mod upkeep;
mod writing;

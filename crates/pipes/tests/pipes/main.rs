//! Tests of the library through its public API, a module for each topic.

#![expect(clippy::unwrap_used, clippy::panic, reason = "a helper that fails should fail its test")]

mod backfills;
mod channels;
mod databases;
mod equivalence;
mod fixture;
mod foreign_columns;
mod host;
mod ingesting;
mod lookups;
mod mortal;
mod partitions;
mod pipelines;
mod rejected;
mod row_changes;
mod scripts;
mod simulation;
mod slt;
mod streams;
mod upkeep;
mod views;
mod warehouses;

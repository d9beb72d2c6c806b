//! Tests of the library through its public API, a module for each topic.

#![expect(clippy::unwrap_used, clippy::panic, reason = "a helper that fails should fail its test")]

mod backfills;
mod by_name;
mod channels;
mod databases;
mod definitions;
mod dialects;
mod equivalence;
mod erasure;
mod evolution;
mod fixture;
mod folders;
mod foreign_columns;
mod host;
mod hosting;
mod ingesting;
mod isolation;
mod later_releases;
mod loads;
mod lookups;
#[cfg(all(feature = "kafka", feature = "rest"))]
mod manual;
mod memory;
mod mortal;
mod parquet_types;
mod partitions;
mod parts;
mod pipelines;
mod rejected;
mod repeated_values;
mod row_changes;
mod scripts;
mod sessions;
mod simulation;
mod slt;
mod spellings;
mod spilling;
#[cfg(all(feature = "javascript", feature = "kafka"))]
mod stored_warehouses;
mod stores;
mod streams;
mod typed;
mod upkeep;
mod views;
mod warehouses;

//! Reading inputs, through the crate's public API.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a helper that fails should fail its test")]

mod csv;
mod cutting;
mod encodings;
mod finding;
mod json;
mod limits;
mod parquet;
mod resuming;
mod sections;
mod support;

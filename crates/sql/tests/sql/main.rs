//! Tests of the dialect over a plain `SessionContext`. Most cases are in `testdata/expressions`.

#![expect(clippy::unwrap_used, reason = "a helper fails its test by panicking")]

mod casts;
mod extremes;
mod fast_paths;
mod functions;
mod host;
#[cfg(feature = "javascript")]
mod javascript;
mod limits;
mod planner;
mod session;
mod slt;

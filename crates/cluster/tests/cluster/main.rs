//! A real scheduler, executors and client, as processes on loopback.

#![expect(clippy::unwrap_used, clippy::panic, reason = "a helper that fails should fail its test")]

mod loading;
mod processes;
mod readings;
mod usage;

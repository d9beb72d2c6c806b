//! `dfpipe`, through the real binary.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a helper that fails should fail its test")]

mod draining;
mod exactly_once;
mod full_disk;
mod loading;
mod models;
mod odd_keys;
mod output;
mod scripts;
mod services;
#[cfg(unix)]
mod serving;
mod support;

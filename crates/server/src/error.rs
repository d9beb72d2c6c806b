//! What can go wrong before the first request.

use std::fmt::Display;

/// Why a server could not be set up. The message names the cause and the remedy, and holds no secret.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
}

impl Error {
    pub(crate) fn new(message: impl Display) -> Self {
        Self { message: message.to_string() }
    }
}

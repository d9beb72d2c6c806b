//! What can go wrong with an input as a whole. A bad record is not an error.

use std::io;

/// Any error, as the caller's registry of object stores reports it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The result of finding or reading an input.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an input cannot be read. Each message names the input.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no such file, or a folder or glob has none.
    #[error("no file matches {pattern}")]
    NotFound {
        /// The path, glob or URL.
        pattern: String,
    },
    /// What was loaded before is no longer how the input starts.
    #[error("{input} has changed in the part that was already loaded")]
    Changed {
        /// The input's name.
        input: String,
    },
    /// The input is in no format that we read.
    #[error("cannot load {input}: {reason}")]
    Unsupported {
        /// The input's name.
        input: String,
        /// What it is instead, and what to do.
        reason: String,
    },
    /// Listing, reading or decompressing failed.
    #[error("cannot read {input}: {source}")]
    Read {
        /// The input's name.
        input: String,
        /// The failure.
        source: BoxError,
    },
    /// The options of a source cannot work as they stand.
    #[error("{0}")]
    Options(String),
    /// The brokers did not answer, or refused. Trying again may help.
    #[error("cannot read topic {topic}: {reason}")]
    Broker {
        /// The topic's name.
        topic: String,
        /// What the client said, without any secret.
        reason: String,
    },
}

impl Error {
    pub(crate) fn read(input: &str, source: impl Into<BoxError>) -> Self {
        Self::Read { input: input.to_owned(), source: source.into() }
    }
}

/// An [`Error`] that has yet to be given the input's name.
pub(crate) enum Cause {
    Changed,
    Unsupported(String),
    Read(io::Error),
}

impl Cause {
    pub(crate) fn of(self, input: &str) -> Error {
        match self {
            Self::Changed => Error::Changed { input: input.to_owned() },
            Self::Unsupported(reason) => Error::Unsupported { input: input.to_owned(), reason },
            Self::Read(error) => Error::read(input, error),
        }
    }
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        Self::Read(error)
    }
}

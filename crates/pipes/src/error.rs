//! The library's one error type, sorted by what the caller should do next.
//!
//! An [`Error`] keeps its kind and its message on a round trip through [`DataFusionError`].

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use datafusion_pipes_source::Error as ReadError;
use datafusion_pipes_sql::kernel::RowErrors;
use datafusion_pipes_table::Error as TableError;

/// A result whose error is ours.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What to do about an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The cause is temporary, or can be fixed elsewhere: make the same call again later.
    Retry,
    /// The channel is over. Open it again, and resume after its committed offset.
    ReopenChannel,
    /// The SQL, the data or an argument is at fault: correct it.
    InvalidInput,
    /// Something that was named does not exist: create it, or correct the name.
    NotFound,
    /// Anything else; the message says what is known.
    Other,
}

/// A failure, whose message names the cause and, where there is one, the remedy.
#[derive(Debug, Clone)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// Takes the place of a `message` that may quote a record, wherever that would be stored or logged.
    redacted: Option<String>,
    /// Already described by `message`.
    cause: Option<Arc<dyn StdError + Send + Sync>>,
}

impl Error {
    /// What to do about it.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// An error of the application's own, such as that of a [`Source`](crate::Source).
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), redacted: None, cause: None }
    }

    pub(crate) fn invalid_input(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    /// Says that the `object` (a table, a pipe) called `name` does not exist.
    pub(crate) fn not_found(object: &str, name: impl fmt::Display) -> Self {
        Self::new(ErrorKind::NotFound, format!("{object} {name} does not exist"))
    }

    /// Says that the `object` called `name` exists, and that `CREATE` was not told what to do then.
    pub(crate) fn already_exists(object: &str, name: impl fmt::Display) -> Self {
        Self::invalid_input(format!("{object} {name} already exists; use OR REPLACE or IF NOT EXISTS"))
    }

    /// Says that a task or a thread ended without a result.
    pub(crate) fn stopped(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Other, format!("a worker stopped unexpectedly: {cause}"))
    }

    pub(crate) fn caused_by(kind: ErrorKind, cause: impl StdError + Send + Sync + 'static) -> Self {
        Self { kind, message: cause.to_string(), redacted: None, cause: Some(Arc::new(cause)) }
    }

    /// Says what is wrong with a record, once in full and once without its content.
    pub(crate) fn bad_record(message: String, redacted: String) -> Self {
        Self { redacted: Some(redacted), ..Self::invalid_input(message) }
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// The message, without any record's content.
    pub(crate) fn redacted(&self) -> &str {
        self.redacted.as_ref().unwrap_or(&self.message)
    }

    pub(crate) fn is_out_of_memory(&self) -> bool {
        let cause = self.source().and_then(|cause| cause.downcast_ref::<DataFusionError>());
        cause.is_some_and(|cause| matches!(cause.find_root(), DataFusionError::ResourcesExhausted(_)))
    }

    /// Whether a worker could not decode a chunk, because its file is damaged or cannot be read.
    pub(crate) fn is_undecodable(&self) -> bool {
        let cause = self.source().and_then(|cause| cause.downcast_ref::<DataFusionError>());
        matches!(cause.map(DataFusionError::find_root), Some(DataFusionError::External(it)) if it.is::<ReadError>())
    }

    /// Puts `context` before the message.
    pub(crate) fn context(self, context: impl fmt::Display) -> Self {
        let after_context = |message| format!("{context}: {message}");
        Self { message: after_context(self.message), redacted: self.redacted.map(after_context), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.cause.as_deref().map(|cause| cause as _)
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        Self {
            kind: kind_of(&error),
            message: message_of(&error),
            redacted: None,
            cause: Some(Arc::new(error)),
        }
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        let Error { kind, message, redacted, cause } = error;
        let original = cause.as_deref().and_then(|cause| (cause as &dyn StdError).downcast_ref::<Self>());
        match (original.map(Self::find_root), kind) {
            (Some(Self::SQL(error, _)), _) if message == error.to_string() => Self::SQL(error.clone(), None),
            (Some(Self::NotImplemented(_)), _) => Self::NotImplemented(message),
            (Some(Self::ResourcesExhausted(_)), _) => Self::ResourcesExhausted(message),
            (None | Some(Self::Plan(_) | Self::SQL(..) | Self::SchemaError(..)), ErrorKind::InvalidInput) => {
                Self::Plan(message)
            }
            _ => Self::External(Box::new(Error { kind, message, redacted, cause })),
        }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::caused_by(ErrorKind::Retry, error)
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

// These two are for `?` in this crate. The errors of internal crates are no part of the public API.
#[doc(hidden)]
impl From<TableError> for Error {
    fn from(error: TableError) -> Self {
        Self::caused_by(kind_of_table_error(&error), error)
    }
}

#[doc(hidden)]
impl From<ReadError> for Error {
    fn from(error: ReadError) -> Self {
        Self::caused_by(kind_of_read_error(&error), error)
    }
}

/// The message without DataFusion's prefix for the phase, which tells a user nothing.
fn message_of(error: &DataFusionError) -> String {
    match error {
        DataFusionError::Context(context, inner) => format!("{context}: {}", message_of(inner)),
        DataFusionError::Diagnostic(_, inner) => message_of(inner),
        DataFusionError::Shared(inner) => message_of(inner),
        DataFusionError::SQL(error, _) => error.to_string(),
        DataFusionError::Plan(_)
        | DataFusionError::Execution(_)
        | DataFusionError::NotImplemented(_)
        | DataFusionError::External(_) => error.message().into_owned(),
        DataFusionError::ResourcesExhausted(cause) if cause.contains("allocat") => format!(
            "not enough memory; ask for less at once, or raise the limit (in dfpipe, --memory-limit): {cause}"
        ),
        _ => error.strip_backtrace(),
    }
}

fn kind_of(error: &DataFusionError) -> ErrorKind {
    match error.find_root() {
        DataFusionError::External(inner) => {
            if let Some(ours) = inner.downcast_ref::<Error>() {
                ours.kind
            } else if let Some(storage) = inner.downcast_ref() {
                kind_of_table_error(storage)
            } else if RowErrors::find(error).is_some() {
                ErrorKind::InvalidInput
            } else {
                ErrorKind::Other
            }
        }
        DataFusionError::ArrowError(inner, _) => match **inner {
            ArrowError::CastError(_) | ArrowError::DivideByZero | ArrowError::ArithmeticOverflow(_) => {
                ErrorKind::InvalidInput
            }
            _ => ErrorKind::Other,
        },
        DataFusionError::SQL(..)
        | DataFusionError::Plan(_)
        | DataFusionError::SchemaError(..)
        | DataFusionError::NotImplemented(_)
        | DataFusionError::Configuration(_)
        | DataFusionError::Execution(_) => ErrorKind::InvalidInput,
        DataFusionError::ResourcesExhausted(_) => ErrorKind::Retry,
        _ => ErrorKind::Other,
    }
}

fn kind_of_table_error(error: &TableError) -> ErrorKind {
    match error {
        TableError::Invalid(_) | TableError::TableExists(_) | TableError::ColumnExists(..) => {
            ErrorKind::InvalidInput
        }
        TableError::NoNamespace(_) | TableError::NoDatabase(_) => ErrorKind::NotFound,
        TableError::Replaced(_)
        | TableError::Conflict(..)
        | TableError::Expired(_)
        | TableError::Storage(..) => ErrorKind::Retry,
        // Among them an unknown outcome, which must not simply be tried again.
        _ => ErrorKind::Other,
    }
}

fn kind_of_read_error(error: &ReadError) -> ErrorKind {
    match error {
        ReadError::NotFound { .. } => ErrorKind::NotFound,
        ReadError::Changed { .. } | ReadError::Unsupported { .. } | ReadError::Options(_) => {
            ErrorKind::InvalidInput
        }
        ReadError::Broker { .. } => ErrorKind::Retry,
        _ => ErrorKind::Other,
    }
}

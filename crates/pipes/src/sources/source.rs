//! The trait behind every source.
//!
//! The futures are boxed by hand. Under `async_trait` each method proves anew that all that it awaits is `Send`,
//! which takes the compiler minutes.

use std::fmt;

use datafusion_pipes_source::Skipped;
use datafusion_pipes_sql::statement::{Reposition, SourceColumn};
use datafusion_pipes_sql::types::SqlType;
use futures::future::{self, BoxFuture};
use serde_json::Value;

use super::{Positions, SourceContext};
use crate::commit::{InputProperties, InputState};
use crate::context::ObjectName;
use crate::error::{Error, ErrorKind, Result};

/// Something that gives a pipeline its records, in one or more *inputs* that each have a position.
///
/// A position is committed together with the records before it. So a source that always goes on from its stored
/// positions lands each record exactly once, whatever fails, and however many processes run it.
///
/// [`PipesBuilder::connector`](crate::PipesBuilder::connector) makes a new one for each attempt to run a pipeline, and
/// for each question that a statement asks.
pub trait Source: Send + Sync {
    /// Gives `context` the records after the stored positions, and returns when there are no more for now.
    ///
    /// While the pipeline is started, that is followed by a commit, a pause of the checkpoint interval and another
    /// call. A source that is told of new records may wait for them instead, unless
    /// [`SourceContext::is_draining`]. The future is dropped when the pipeline stops, or a commit fails.
    fn run<'a>(&'a mut self, context: &'a mut SourceContext) -> BoxFuture<'a, Result<(), SourceError>>;

    /// Called after an attempt's last commit, however the attempt ended.
    fn close(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(future::ready(()))
    }

    /// How much it holds beyond the `stored` positions, in a unit of its own. `None` if it cannot tell.
    fn lag<'a>(&'a self, stored: &'a Positions) -> BoxFuture<'a, Result<Option<u64>>> {
        _ = stored;
        Box::pin(future::ok(None))
    }
}

/// A source with what the commit and the statements on pipelines need to know of it.
///
/// Its [`run`](Source::run) returns `Ok` only once [`SourceContext::until`] is met.
pub(crate) trait Connected: Source {
    /// How its inputs are stored and committed.
    fn properties(&self) -> &'static InputProperties;

    /// An option to store in another form than it was given in, such as a path made absolute.
    fn normalized_option(&self) -> Option<(&'static str, String)> {
        None
    }

    /// Its columns, given those that `CREATE SOURCE` declares.
    fn columns(&self, declared: Vec<SourceColumn>) -> BoxFuture<'_, Result<Vec<SourceColumn>>> {
        Box::pin(future::ok(declared))
    }

    /// The keys that a `METADATA` column may name, in the order in which its chunks give their values.
    fn metadata(&self) -> &'static [(&'static str, SqlType)] {
        &[]
    }

    /// Describes something that it uses and that no two pipelines may share, such as a consumer group.
    fn exclusive_resource(&self) -> Option<String> {
        None
    }

    /// Refuses a sink whose output it would read again. `folder` is that of a Parquet table.
    fn check_sink<'a>(
        &'a self,
        _table: &'a ObjectName,
        _folder: Option<&'a str>,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(future::ok(()))
    }

    /// The positions to store when a pipeline is started, if where it begins depends on that moment.
    fn start_positions<'a>(&'a self, _stored: &'a Positions) -> BoxFuture<'a, Result<Moves>> {
        Box::pin(future::ok(Vec::new()))
    }

    /// The positions as `DESCRIBE PIPELINE` shows them.
    fn describe(&self, _stored: &Positions) -> Result<Value> {
        Ok(Value::Null)
    }

    /// The positions to store for `ALTER PIPELINE ... RESET` or `SKIP`.
    fn reposition<'a>(
        &'a self,
        _stored: &'a Positions,
        _change: &'a Reposition,
    ) -> BoxFuture<'a, Result<Moves>> {
        Box::pin(future::err(Error::invalid_input("the positions of this source cannot be moved")))
    }
}

/// Some inputs by name, each with the state to store for it.
pub(crate) type Moves = Vec<(String, InputState)>;

/// Why a [`Source`] stopped. `?` makes any other error retryable.
#[derive(Debug)]
#[non_exhaustive]
pub enum SourceError {
    /// The cause may go away, or be fixed elsewhere: run again after a while.
    Retryable(Error),
    /// Going on would lose or repeat records, unless the user decides what to do.
    Fatal(Error),
    /// Another process moved a position or changed the pipeline: run again at once.
    Fenced,
}

impl<E: Into<Error>> From<E> for SourceError {
    fn from(error: E) -> Self {
        Self::Retryable(error.into())
    }
}

impl fmt::Display for SourceError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Retryable(error) | Self::Fatal(error) => error.fmt(f),
            Self::Fenced => f.write_str("another writer has moved the position"),
        }
    }
}

impl SourceError {
    /// The error for a caller that does not run the source again.
    pub(crate) fn into_error(self) -> Error {
        match self {
            Self::Retryable(error) | Self::Fatal(error) => error,
            Self::Fenced => Error::new(ErrorKind::ReopenChannel, self.to_string()),
        }
    }
}

/// A file that seems to be still being written.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnfinishedFile {
    /// Its path or URL.
    pub file: String,
    /// The line on which the incomplete part starts.
    pub line: u64,
    /// The size of that part. It is 0 when only the `]` of a top-level array is missing.
    pub bytes: u64,
    /// In a watched folder: that part lacks only a line end, and lands anyway once the file has been quiet for a minute.
    pub awaits_line_end: bool,
}

/// How many rows of CSV files were passed over, being no records.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SkippedRows {
    /// Those above a header.
    pub titles: u64,
    /// Those with no value in any field.
    pub empty: u64,
    /// Those that repeat a header.
    pub repeated_headers: u64,
}

impl SkippedRows {
    pub(crate) fn add(&mut self, Skipped { titles, empty_rows, repeated_headers }: Skipped) {
        self.titles += titles;
        self.empty += empty_rows;
        self.repeated_headers += repeated_headers;
    }
}

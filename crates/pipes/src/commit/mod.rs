//! Commits rows together with the positions of the inputs that they came from, exactly once.
//!
//! An *input* is the unit that positions are kept for, and an [`InputWriter`] is the one writer of an input. It
//! submits chunks to its table's [`Committer`], which adds them to the *pending commit* and starts a task for each.
//! The tasks write into the pending commit's shared files. When the commit is due, the committer waits for its tasks,
//! and commits the files with each writer's new position. Chunks join in order and commits land in order, so what is
//! committed of an input is always an unbroken prefix.
//!
//! Once a writer has failed, nothing more of it commits, and its source starts again from the stored position.
//!
//! This layer knows no source and no format. A source declares its [`InputProperties`], and keeps its own
//! [`SourcePosition`].

mod committer;
mod listeners;
mod metrics;
mod outage;
mod output;
mod pending;
mod properties;
mod remote;
mod staging;
mod state;
mod writer;

pub(crate) use datafusion_pipes_streaming::pipe::RejectedRecord;

pub(crate) use self::committer::{Committer, Committers, Task, replaced};
pub(crate) use self::listeners::{CommitListener, Listeners};
pub use self::metrics::PipeFigures;
pub(crate) use self::metrics::PipeMetrics;
pub(crate) use self::output::{ChunkOutput, Filled, KEPT_EXAMPLES, Summary};
pub(crate) use self::pending::{ChunkEnd, CommitHook};
pub(crate) use self::properties::{InputProperties, WriterError};
pub(crate) use self::remote::{RemoteCommit, TaskOutput};
pub(crate) use self::staging::Stage;
pub(crate) use self::state::{Counts, InputState, Lookups, SourcePosition, Totals, inputs_of};
pub(crate) use self::writer::InputWriter;

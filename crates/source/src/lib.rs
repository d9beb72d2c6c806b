//! Internal to datafusion-pipes: files and Kafka cut into chunks of records, and the decoders of typed formats.
//!
//! [`expand`] finds the inputs, and a [`Reader`] cuts each into [`Chunk`]s. Every chunk ends in a [`Bookmark`] from
//! which a later run resumes. Reads block, so run them on a blocking thread. A topic gives [`Messages`] in place of
//! chunks, and each ends in a [`Cursor`].
//!
//! A reader finds only where records end. Their [`Data`] is validated and decoded later, on the workers.

mod csv;
mod data;
mod error;
mod file;
#[cfg(feature = "kafka")]
pub mod kafka;
mod message;
mod parquet;
mod secret;

pub use data::{Batches, Data, Decoded, Decoder, Malformed, is_sparse};
pub use datafusion_pipes_json::frame::{Refused, Unfinished};
pub use error::{BoxError, Error, Result};
pub use file::{Address, Bookmark, Chunk, Folder, Input, Limits, Reader, Section, Stamp, Survey, expand};
pub use message::{Cursor, Gathering, Message, Messages};
pub use secret::Secret;

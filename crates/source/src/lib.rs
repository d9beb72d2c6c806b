//! Internal to datafusion-pipes: files and Kafka cut into chunks of records, and the decoders of typed formats.
//!
//! [`expand`] finds the inputs, and a [`Reader`] cuts each into [`Chunk`]s. Every chunk ends in a [`Bookmark`] from
//! which a later run resumes. Reads block, so run them on a blocking thread. A topic gives [`Messages`] in place of
//! chunks, and each ends in a [`Cursor`].
//!
//! A reader finds only where records end. Their [`Data`] is validated and decoded later, on the workers.

mod account;
mod csv;
mod data;
mod error;
mod file;
#[cfg(feature = "kafka")]
pub mod kafka;
mod message;
mod option_parser;
mod options;
mod parquet;
mod secret;

pub use account::{Account, Skipped};
pub use csv::{csv_separator, written_name};
pub use data::{Batches, Data, Decoded, Decoder, Malformed, is_sparse};
pub use datafusion_pipes_json::frame::Refused;
pub use error::{BoxError, Error, Result};
pub use file::{
    Address, Bookmark, Bookmarks, Chunk, Folder, Held, Identity, Input, Listing, Reader, Section, Stamp,
    Store, Survey, codec_extension, expand,
};
pub use message::{Cursor, Gathering, Message, Messages};
pub use options::{FileFormat, Limits, ReadOptions, Wanted};
pub use secret::Secret;

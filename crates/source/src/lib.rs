//! Internal to datafusion-pipes: files and Kafka, decoded into chunks of records.
//!
//! [`expand`] finds the inputs. Each is decoded to UTF-8 text (decompressed, transcoded, or rendered
//! from Parquet), and the text is split into [`Chunk`]s of JSON records. Every chunk ends in a
//! [`Bookmark`] from which a later run resumes. Reads block, so run them on a blocking thread.
//!
//! A topic gives [`Messages`] in place of chunks, and each ends in a [`Cursor`].

mod address;
mod bookmark;
mod chunk;
mod csv;
mod decode;
mod error;
mod expand;
mod folder;
mod format;
mod input;
#[cfg(feature = "kafka")]
pub mod kafka;
mod message;
mod object;
mod parquet;
mod reader;
mod secret;
mod section;
mod trickle;

pub use address::Address;
pub use bookmark::Bookmark;
pub use chunk::Chunk;
pub use datafusion_pipes_json::frame::{Refused, Unfinished};
pub use error::{BoxError, Error, Result};
pub use expand::expand;
pub use folder::Folder;
pub use input::{Input, Limits, Stamp};
pub use message::{Cursor, Gathering, Message, Messages};
pub use reader::Reader;
pub use secret::Secret;
pub use section::{Section, Survey};

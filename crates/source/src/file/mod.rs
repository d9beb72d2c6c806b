//! Finds files, objects and streams, and cuts each into chunks that end in a bookmark.

mod address;
mod bookmark;
mod chunk;
mod codec;
mod content;
mod expand;
mod folder;
mod format;
mod identity;
mod input;
mod object;
mod reader;
mod row_groups;
mod section;
mod text;
mod trickle;

pub use self::address::Address;
pub use self::bookmark::Bookmark;
pub use self::chunk::Chunk;
pub use self::expand::{Listing, expand};
pub use self::folder::Folder;
pub use self::identity::{Bookmarks, Held, Identity, codec_extension};
pub use self::input::{Input, Stamp};
pub use self::object::Store;
pub use self::reader::Reader;
pub use self::section::{Section, Survey};

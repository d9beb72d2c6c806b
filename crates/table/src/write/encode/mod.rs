//! Parquet encoding for the flat columns that most rows consist of: text, integers, times, decimals and doubles.
//!
//! The parquet crate's own writer hashes every string, even one that comes out of a dictionary, and handles levels
//! and ids one value at a time. These encoders map each dictionary key to a Parquet id once, work on whole slices,
//! and take statistics from the distinct values. What they produce is ordinary version 1 pages.

mod bits;
mod chunk;
mod compressor;
mod dictionary;
mod numbers;
mod text;
mod text_dictionary;

use std::borrow::Cow;

use arrow::array::ArrayRef;
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;
use parquet::errors::Result;
use parquet::schema::types::ColumnDescPtr;

use self::chunk::EncodedChunk;
pub(super) use self::chunk::PAGE_ROWS;
pub(super) use self::compressor::Compressor;
pub(super) use self::dictionary::TRIAL_BYTES;
use self::numbers::NumberEncoder;
use self::text::TextEncoder;

/// Encodes one column of one row group.
pub(super) trait Encoder: Send {
    /// Appends an array of the column's type, or for text a `Dictionary(UInt32, Utf8View)`.
    fn write(&mut self, array: &ArrayRef, compressor: &mut Compressor) -> Result<()>;

    /// Of the pages that have ended.
    fn compressed_bytes(&self) -> usize;

    fn memory_size(&self) -> usize;

    fn finish(self: Box<Self>, compressor: &mut Compressor) -> Result<EncodedChunk>;
}

/// The encoder of a top-level column, if there is one for its type.
pub(super) fn encoder(data_type: &DataType, column: ColumnDescPtr) -> Option<Box<dyn Encoder>> {
    match data_type {
        DataType::Utf8View => Some(Box::new(TextEncoder::new(column))),
        DataType::Int32
        | DataType::Int64
        | DataType::Float64
        | DataType::Date32
        | DataType::Time64(_)
        | DataType::Timestamp(..)
        | DataType::Decimal128(..=18, _) => Some(Box::new(NumberEncoder::new(column))),
        _ => None,
    }
}

/// The values of the rows that are not NULL, which are all that Parquet stores.
fn present<'a, T: Copy>(values: &'a [T], nulls: Option<&NullBuffer>) -> Cow<'a, [T]> {
    match nulls {
        Some(nulls) if nulls.null_count() > 0 => {
            let mut present = Vec::with_capacity(values.len() - nulls.null_count());
            present.extend(nulls.valid_indices().map(|row| values[row]));
            Cow::Owned(present)
        }
        _ => Cow::Borrowed(values),
    }
}

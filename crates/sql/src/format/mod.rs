//! Values to and from text. Nothing here knows Arrow or plans.

pub mod auto;
pub mod binary;
mod cursor;
pub mod datetime;
pub mod number;
pub mod numeral;

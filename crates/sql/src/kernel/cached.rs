//! Spares a kernel from parsing the same argument, such as a format, for every row.

use std::str::FromStr;

use super::RowResult;

/// The last text that was parsed, and the outcome.
#[derive(Debug, Clone)]
pub struct Cached<T>(Option<(String, RowResult<T>)>);

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: FromStr<Err = String>> Cached<T> {
    /// `text`, parsed.
    pub fn get(&mut self, text: &str) -> RowResult<&T> {
        self.0.take_if(|(last, _)| last != text);
        self.0.get_or_insert_with(|| (text.to_owned(), text.parse())).1.as_ref().map_err(String::clone)
    }
}

//! The message that says why a row has no value, and how it shows the input.

/// The value of one row, or the message that says why it has none.
pub type RowResult<T> = Result<T, String>;

/// A value cut to a length that suits a message, on one line.
pub fn shortened(value: &str) -> String {
    const MOST_CHARACTERS: usize = 60;
    let mut characters = value.chars().map(|c| if c.is_control() { ' ' } else { c });
    let start: String = characters.by_ref().take(MOST_CHARACTERS).collect();
    if characters.next().is_some() { start + "..." } else { start }
}

/// Text as a message shows it: [`shortened`], in single quotes.
pub fn quoted(text: &str) -> String {
    format!("'{}'", shortened(text))
}

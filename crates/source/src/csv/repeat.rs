//! Recognises a row that repeats the header. Every row is asked, so most are ruled out without being split.

use datafusion_pipes_json::frame::BYTE_ORDER_MARK;

use super::split::{Splitter, Syntax};

/// The header of a file, which is empty if it has none.
pub(super) struct Repeat {
    text: Vec<u8>,
    quote: Option<u8>,
    names: Vec<Vec<u8>>,
}

/// The order in which a row has the header's names.
pub(super) enum Order {
    Same,
    Other,
}

impl Repeat {
    pub(super) fn of(text: Vec<u8>, splitter: &mut Splitter) -> Self {
        let Syntax { quote, .. } = splitter.syntax;
        Self { names: names(&text, splitter), text, quote }
    }

    /// Another writer may quote the names, or spell them in another case.
    #[inline]
    pub(super) fn in_row(&self, row: &[u8], splitter: &mut Splitter) -> Option<Order> {
        let (first, row) = (self.names.first()?, row.strip_prefix(BYTE_ORDER_MARK).unwrap_or(row));
        let unquoted = &row[usize::from(row.first() == self.quote.as_ref())..];
        let starts_alike = unquoted.split_at_checked(first.len()).is_some_and(|(start, rest)| {
            start.eq_ignore_ascii_case(first) && !rest.first().is_some_and(u8::is_ascii_alphanumeric)
        });
        let sum = |text: &[u8]| text.iter().map(|&byte| usize::from(byte)).sum::<usize>();
        if !(starts_alike || row.len() == self.text.len() && sum(row) == sum(&self.text)) {
            return None;
        }
        let (mut cells, mut wanted) = (names(row, splitter), self.names.clone());
        if cells == wanted {
            // A single value is too likely to equal its column's name in another case.
            return (cells.len() > 1 || row == self.text).then_some(Order::Same);
        }
        cells.sort();
        wanted.sort();
        (cells == wanted).then_some(Order::Other)
    }
}

/// The cells of `row` in lower case, up to the last that is not empty.
fn names(row: &[u8], splitter: &mut Splitter) -> Vec<Vec<u8>> {
    splitter.split(row);
    let mut cells: Vec<_> = splitter.contents(row).map(<[u8]>::to_ascii_lowercase).collect();
    cells.truncate(cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1));
    cells
}

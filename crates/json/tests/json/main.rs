//! The JSON crate, through its public API.

mod agreement;
mod damage;
mod flatten;
mod framing;
mod generate;
mod oracle;
mod paths;
mod scanner;
mod values;

use arrow::array::StringViewArray;

fn texts(column: &StringViewArray) -> Vec<Option<&str>> {
    column.iter().collect()
}

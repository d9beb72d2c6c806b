//! Whole columns, for a kernel that hands its arguments on to code that knows no constants.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::{Result, ScalarValue};

use super::Batch;

impl Batch<'_> {
    /// An argument with a value for every row, even if it is a constant.
    pub fn broadcast(&self, index: usize) -> Result<ArrayRef> {
        match &self.args[index] {
            column if column.len() == self.rows => Ok(Arc::clone(column)),
            constant => ScalarValue::try_from_array(constant, 0)?.to_array_of_size(self.rows),
        }
    }
}

//! How a kernel reports the rows it could not compute.

use std::error::Error;
use std::fmt;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::{DataFusionError, Result};

/// A finished batch in which some rows failed. It travels as [`DataFusionError::External`].
#[derive(Debug)]
pub struct RowErrors {
    /// The result for every row of the batch, NULL where it failed.
    pub values: ArrayRef,
    /// Each failing row with its message, in order.
    pub failures: Vec<(usize, String)>,
}

impl RowErrors {
    /// `values` if no row failed, and otherwise the error that carries both.
    pub fn check(values: ArrayRef, failures: Vec<(usize, String)>) -> Result<ArrayRef> {
        if failures.is_empty() { Ok(values) } else { Err(Self { values, failures }.into()) }
    }

    /// The row errors inside `error`, however DataFusion has wrapped them.
    pub fn find(error: &DataFusionError) -> Option<&Self> {
        let first: &(dyn Error + 'static) = error;
        std::iter::successors(Some(first), |&error| error.source()).find_map(<dyn Error>::downcast_ref)
    }
}

impl fmt::Display for RowErrors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.failures.first().map_or("no row failed", |(_, message)| message))
    }
}

impl Error for RowErrors {}

impl From<RowErrors> for DataFusionError {
    fn from(errors: RowErrors) -> Self {
        Self::External(Box::new(errors))
    }
}

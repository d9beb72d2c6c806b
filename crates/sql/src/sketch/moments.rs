//! The count, the mean and the sum of squared deviations of floats, from which a variance follows.
//!
//! Keeping deviations and not squares spares the cancellation that ruins values far from zero.

use std::sync::Arc;

use datafusion::arrow::datatypes::Float64Type;
use datafusion::logical_expr::{AggregateUDF, Expr};

use super::{Kind, Sketch};
use crate::kernel::{Kernel, RowResult};
use crate::types::SqlType;

/// The name of [`function`].
pub const NAME: &str = "moments";

/// The aggregate, over floats or over its own results.
pub fn function() -> Arc<AggregateUDF> {
    super::function(Kind::Moments)
}

/// Whose variance is meant.
#[derive(Debug, Clone, Copy)]
pub enum Of {
    /// That of the values themselves.
    Population,
    /// That of the population from which they were drawn.
    Sample,
}

/// The variance of the values in `sketch`; NULL if there are too few.
pub fn variance(sketch: Expr, of: Of) -> Expr {
    let lost_degrees = match of {
        Of::Population => 0,
        Of::Sample => 1,
    };
    Kernel::new("variance", SqlType::Float, [sketch]).with(lost_degrees).map(move |sketch: &[u8]| {
        let Moments { count, deviations, .. } = Moments::decode(sketch)?;
        Ok((count > lost_degrees).then(|| deviations / (count - lost_degrees) as f64))
    })
}

#[derive(Debug, Default)]
pub(super) struct Moments {
    count: u64,
    mean: f64,
    deviations: f64,
}

impl Sketch for Moments {
    type Value = Float64Type;

    fn add(&mut self, value: f64) {
        self.count += 1;
        let distance = value - self.mean;
        self.mean += distance / self.count as f64;
        self.deviations += distance * (value - self.mean);
    }

    fn merge(&mut self, other: Self) {
        if self.count == 0 {
            *self = other;
        } else if other.count > 0 {
            let count = self.count.saturating_add(other.count);
            let (distance, share) = (other.mean - self.mean, other.count as f64 / count as f64);
            self.deviations += other.deviations + distance * distance * share * self.count as f64;
            self.mean += distance * share;
            self.count = count;
        }
    }

    fn encode(&self) -> Vec<u8> {
        [self.count.to_le_bytes(), self.mean.to_le_bytes(), self.deviations.to_le_bytes()].concat()
    }

    fn decode(bytes: &[u8]) -> RowResult<Self> {
        let (&[count, mean, deviations], []) = bytes.as_chunks() else {
            return Err("the stored state of a variance is damaged".to_owned());
        };
        Ok(Self {
            count: u64::from_le_bytes(count),
            mean: f64::from_le_bytes(mean),
            deviations: f64::from_le_bytes(deviations),
        })
    }
}

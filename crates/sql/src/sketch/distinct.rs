//! `APPROX_COUNT_DISTINCT`, as a `HyperLogLog` of 16,384 registers.
//!
//! DataFusion's own uses a hash that may change with any release, so its registers cannot be stored. Queries use
//! this one too, and therefore give the very number that a materialized view does.

use std::f64::consts::LN_2;
use std::sync::Arc;

use datafusion::arrow::datatypes::Int64Type;
use datafusion::common::Result;
use datafusion::logical_expr::{AggregateUDF, Expr};
use twox_hash::XxHash3_64;

use super::{Kind, Sketch};
use crate::cast::Typed;
use crate::compare::key;
use crate::kernel::{Kernel, RowResult};
use crate::types::{Settings, SqlType};

/// The name of [`function`].
pub const NAME: &str = "hll";

const INDEX_BITS: u32 = 14;
const REGISTERS: usize = 1 << INDEX_BITS;
/// Past this many entries, a list is no longer much smaller than the registers themselves.
const MAX_SPARSE: usize = REGISTERS / 8;

/// The aggregate, over hashes or over its own results.
pub fn function() -> Arc<AggregateUDF> {
    super::function(Kind::Distinct)
}

/// A hash that equal values share.
pub(crate) fn hash(value: Typed, settings: &Settings) -> Result<Expr> {
    let value = key(value);
    let kernel = |value| Kernel::new("hll_hash", SqlType::Integer, [value]);
    let of = |bytes: &[u8]| Ok(XxHash3_64::oneshot(bytes) as i64);
    Ok(match value.sql_type() {
        Some(SqlType::Binary) => kernel(value.expr).map(move |bytes: &[u8]| of(bytes)),
        Some(SqlType::Float) => kernel(value.expr).map(move |float: f64| of(&float.to_le_bytes())),
        Some(SqlType::Integer | SqlType::Date | SqlType::TimestampNtz | SqlType::TimestampLtz) => {
            kernel(value.expr).map(move |integer: i64| of(&integer.to_le_bytes()))
        }
        _ => kernel(value.cast(&SqlType::TEXT, settings)?.expr).map(move |text: &str| of(text.as_bytes())),
    })
}

/// How many distinct values went into `sketch`.
pub(crate) fn estimate(sketch: Expr) -> Expr {
    Kernel::new("hll_estimate", SqlType::Integer, [sketch])
        .map(|sketch: Option<&[u8]>| Ok(Registers::decode(sketch.unwrap_or_default())?.estimate()))
}

/// Each register holds the highest rank among the hashes that begin with its index.
#[derive(Debug)]
pub(super) enum Registers {
    /// The index and the rank of those that are not zero, by index.
    Sparse(Vec<(u16, u8)>),
    Dense(Vec<u8>),
}

impl Default for Registers {
    fn default() -> Self {
        Self::Sparse(Vec::new())
    }
}

impl Registers {
    fn raise(&mut self, index: u16, rank: u8) {
        match self {
            Self::Dense(ranks) => ranks[usize::from(index)] = rank.max(ranks[usize::from(index)]),
            Self::Sparse(entries) => {
                match entries.binary_search_by_key(&index, |&(index, _)| index) {
                    Ok(at) => entries[at].1 = rank.max(entries[at].1),
                    Err(at) => entries.insert(at, (index, rank)),
                }
                if entries.len() > MAX_SPARSE {
                    let sparse = std::mem::replace(self, Self::Dense(vec![0; REGISTERS]));
                    self.merge(sparse);
                }
            }
        }
    }

    /// Calls `visit` with the index and the rank of each register that is not zero.
    fn for_each(&self, mut visit: impl FnMut(u16, u8)) {
        match self {
            Self::Sparse(entries) => entries.iter().for_each(|&(index, rank)| visit(index, rank)),
            Self::Dense(ranks) => {
                (0..).zip(ranks).filter(|(_, rank)| **rank > 0).for_each(|(index, &rank)| visit(index, rank));
            }
        }
    }

    /// The harmonic mean, with a term for the empty registers that keeps it unbiased for small counts too.
    fn estimate(&self) -> i64 {
        let registers = REGISTERS as f64;
        let (mut empty, mut sum) = (REGISTERS, 0.0);
        self.for_each(|_, rank| {
            empty -= 1;
            sum += 0.5_f64.powi(rank.into());
        });
        if empty == REGISTERS {
            return 0;
        }
        sum += registers * weight_of_empty(empty as f64 / registers);
        (registers * registers / (2.0 * LN_2 * sum)).round() as i64
    }
}

/// `x + x² + 2x⁴ + 4x⁸ + ...`, for a share `x` below one.
fn weight_of_empty(share: f64) -> f64 {
    let terms = std::iter::successors(Some((share * share, 1.0)), |(power, factor)| {
        Some((power * power, factor * 2.0))
    });
    share + terms.take_while(|&(power, _)| power > 0.0).map(|(power, factor)| power * factor).sum::<f64>()
}

impl Sketch for Registers {
    type Value = Int64Type;

    fn add(&mut self, hash: i64) {
        let hash = hash as u64;
        let zeros = (hash << INDEX_BITS).leading_zeros().min(u64::BITS - INDEX_BITS);
        self.raise((hash >> (u64::BITS - INDEX_BITS)) as u16, zeros as u8 + 1);
    }

    fn merge(&mut self, other: Self) {
        other.for_each(|index, rank| self.raise(index, rank));
    }

    fn encode(&self) -> Vec<u8> {
        let entry = |&(index, rank): &(u16, u8)| index.to_le_bytes().into_iter().chain([rank]);
        match self {
            Self::Sparse(entries) => entries.iter().flat_map(entry).collect(),
            Self::Dense(ranks) => ranks.clone(),
        }
    }

    fn decode(bytes: &[u8]) -> RowResult<Self> {
        if bytes.len() == REGISTERS {
            return Ok(Self::Dense(bytes.to_vec()));
        }
        let (entries, rest) = bytes.as_chunks();
        let entries: Vec<_> =
            entries.iter().map(|&[low, high, rank]| (u16::from_le_bytes([low, high]), rank)).collect();
        let is_sound = rest.is_empty()
            && entries.is_sorted_by(|earlier, later| earlier.0 < later.0)
            && entries.last().is_none_or(|&(index, _)| usize::from(index) < REGISTERS);
        if is_sound {
            Ok(Self::Sparse(entries))
        } else {
            Err("the stored state of APPROX_COUNT_DISTINCT is damaged".to_owned())
        }
    }

    fn heap_size(&self) -> usize {
        match self {
            Self::Sparse(entries) => entries.capacity() * size_of::<(u16, u8)>(),
            Self::Dense(ranks) => ranks.capacity(),
        }
    }
}

//! Aggregates whose result is a *sketch*: a BINARY summary of a group that can be stored and merged later.
//!
//! Given values, such an aggregate summarizes them; given sketches, it merges them. Materialized views store the
//! bytes, so a change to an encoding or to the hash needs a new version of their layout.

pub mod distinct;
pub mod moments;

use std::fmt::Debug;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryBuilder, BooleanArray};
use datafusion::arrow::datatypes::{ArrowPrimitiveType, DataType};
use datafusion::common::cast::as_primitive_array;
use datafusion::common::{DataFusionError, Result, ScalarValue, exec_err};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};

use self::distinct::Registers;
use self::moments::Moments;
use crate::kernel::RowResult;

/// The summary of one group. The default is that of no values.
trait Sketch: Default + Debug + Send + Sync + 'static {
    type Value: ArrowPrimitiveType;

    fn add(&mut self, value: <Self::Value as ArrowPrimitiveType>::Native);

    fn merge(&mut self, other: Self);

    fn encode(&self) -> Vec<u8>;

    fn decode(bytes: &[u8]) -> RowResult<Self>;

    fn heap_size(&self) -> usize {
        0
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Distinct,
    Moments,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct SketchFunction {
    kind: Kind,
    signature: Signature,
}

fn function(kind: Kind) -> Arc<AggregateUDF> {
    let signature = Signature::any(1, Volatility::Immutable);
    Arc::new(AggregateUDF::new_from_impl(SketchFunction { kind, signature }))
}

impl AggregateUDFImpl for SketchFunction {
    fn name(&self) -> &str {
        match self.kind {
            Kind::Distinct => distinct::NAME,
            Kind::Moments => moments::NAME,
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Binary)
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(match self.kind {
            Kind::Distinct => Box::new(Groups::<Registers>::of_one()),
            Kind::Moments => Box::new(Groups::<Moments>::of_one()),
        })
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(match self.kind {
            Kind::Distinct => Box::new(Groups::<Registers>::default()),
            Kind::Moments => Box::new(Groups::<Moments>::default()),
        })
    }
}

#[derive(Debug, Default)]
struct Groups<S> {
    sketches: Vec<S>,
    heap_size: usize,
}

impl<S: Sketch> Groups<S> {
    fn of_one() -> Self {
        Self { sketches: vec![S::default()], heap_size: 0 }
    }

    /// Takes in the values or the sketches of `input`, at pairs of a row and its group.
    fn absorb(&mut self, input: &dyn Array, rows: impl Iterator<Item = (usize, usize)>) -> Result<()> {
        let rows = rows.filter(|&(row, _)| input.is_valid(row));
        if let Some(sketches) = input.as_binary_opt::<i32>() {
            for (row, group) in rows {
                let other = S::decode(sketches.value(row)).map_err(DataFusionError::Execution)?;
                self.change(group, |sketch| sketch.merge(other));
            }
        } else {
            let values = as_primitive_array::<S::Value>(input)?;
            rows.for_each(|(row, group)| self.change(group, |sketch| sketch.add(values.value(row))));
        }
        Ok(())
    }

    fn change(&mut self, group: usize, change: impl FnOnce(&mut S)) {
        let sketch = &mut self.sketches[group];
        self.heap_size -= sketch.heap_size();
        change(sketch);
        self.heap_size += sketch.heap_size();
    }
}

impl<S: Sketch> GroupsAccumulator for Groups<S> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.sketches.resize_with(group_count, S::default);
        let passes = |row| filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row));
        self.absorb(&values[0], groups.iter().copied().enumerate().filter(|&(row, _)| passes(row)))
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        GroupsAccumulator::update_batch(self, states, groups, filter, group_count)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let mut encoded = BinaryBuilder::new();
        for sketch in emit_to.take_needed(&mut self.sketches) {
            self.heap_size -= sketch.heap_size();
            let bytes = sketch.encode();
            if i32::try_from(encoded.values_slice().len() + bytes.len()).is_err() {
                return exec_err!("the sketches of one aggregate exceed 2 GiB; use fewer groups");
            }
            encoded.append_value(bytes);
        }
        Ok(Arc::new(encoded.finish()))
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![GroupsAccumulator::evaluate(self, emit_to)?])
    }

    fn size(&self) -> usize {
        self.sketches.capacity() * size_of::<S>() + self.heap_size
    }
}

impl<S: Sketch> Accumulator for Groups<S> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.absorb(&values[0], (0..values[0].len()).map(|row| (row, 0)))
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        Accumulator::update_batch(self, states)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(ScalarValue::Binary(self.sketches.first().map(S::encode)))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![Accumulator::evaluate(self)?])
    }

    fn size(&self) -> usize {
        GroupsAccumulator::size(self)
    }
}

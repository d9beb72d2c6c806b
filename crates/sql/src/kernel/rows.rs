//! The loop over the rows of a batch, for bodies of each number of parameters.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanBufferBuilder, StringViewBuilder};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};

use super::output::text_as;
use super::{Input, Output, RowErrors, RowResult, Written};

/// The arguments of one call of a kernel.
#[derive(Debug, Clone, Copy)]
pub struct Batch<'a> {
    /// One column for each argument. A constant has one row, however many the batch has.
    pub args: &'a [ArrayRef],
    /// How many rows the result must have.
    pub rows: usize,
    /// The type that the result must have.
    pub returns: &'a DataType,
}

impl Batch<'_> {
    /// Prepares an argument to be read with [`Input::get`].
    pub fn column<T: Input>(&self, index: usize) -> Result<T::Column> {
        T::column(self.args.get(index..).unwrap_or_default())
    }

    /// An argument with a value for every row, even if it is a constant: for code that knows no constants.
    pub fn broadcast(&self, index: usize) -> Result<ArrayRef> {
        match &self.args[index] {
            column if column.len() == self.rows => Ok(Arc::clone(column)),
            constant => ScalarValue::try_from_array(constant, 0)?.to_array_of_size(self.rows),
        }
    }

    /// Builds the result from the value of each row.
    #[inline]
    pub fn collect<O: Output>(&self, mut body: impl FnMut(usize) -> RowResult<O>) -> Result<ArrayRef> {
        let mut values: Vec<_> = std::iter::repeat_with(O::Value::default).take(self.rows).collect();
        let (mut valid, mut failures) = (BooleanBufferBuilder::new(self.rows), Vec::new());
        valid.append_n(self.rows, true);
        for (row, slot) in values.iter_mut().enumerate() {
            match body(row).map(O::value) {
                Ok(Some(value)) => *slot = value,
                Ok(None) => valid.set_bit(row, false),
                Err(message) => {
                    valid.set_bit(row, false);
                    failures.push((row, message));
                }
            }
        }
        let nulls = Some(NullBuffer::new(valid.finish())).filter(|nulls| nulls.null_count() > 0);
        RowErrors::check(O::array(values, nulls, self.returns)?, failures)
    }

    /// Builds the result from the text or JSON that `body` writes for each row.
    pub fn collect_text<W: Written>(
        &self,
        mut body: impl FnMut(&mut String, usize) -> W,
    ) -> Result<ArrayRef> {
        let mut values = StringViewBuilder::with_capacity(self.rows);
        let mut text = String::new();
        let mut failures = Vec::new();
        for row in 0..self.rows {
            text.clear();
            match body(&mut text, row).outcome() {
                Ok(Some(())) => values.try_append_value(&text)?,
                Ok(None) => values.append_null(),
                Err(message) => {
                    failures.push((row, message));
                    values.append_null();
                }
            }
        }
        RowErrors::check(text_as(values.finish(), self.returns), failures)
    }
}

/// A closure from up to seven [`Input`]s to a [`RowResult`] of an [`Output`]. `Shape` is inferred.
pub trait MapRow<Shape>: Clone + Send + Sync + 'static {
    /// Calls the closure for each row.
    fn run(self, batch: &Batch) -> Result<ArrayRef>;
}

/// A closure from a `&mut String` and up to seven [`Input`]s to a [`Written`].
pub trait WriteRow<Shape>: Clone + Send + Sync + 'static {
    /// Calls the closure for each row.
    fn run(self, batch: &Batch) -> Result<ArrayRef>;
}

// Each closure is bound twice: the first bound lets the compiler infer the inputs from the closure's
// annotations, and the second is the one that is called. `call` picks the second.
macro_rules! row_closures {
    ($($index:literal $value:ident $input:ident),*) => {
        impl<Body, O: Output, $($input: Input),*> MapRow<fn($($input),*) -> O> for Body
        where
            Body: Clone + Send + Sync + 'static,
            Body: FnMut($($input),*) -> RowResult<O> + for<'a> FnMut($($input::At<'a>),*) -> RowResult<O>,
        {
            fn run(mut self, batch: &Batch) -> Result<ArrayRef> {
                #[inline]
                fn call<R, $($input),*>(body: &mut impl FnMut($($input),*) -> R, ($($value,)*): ($($input,)*)) -> R {
                    body($($value),*)
                }
                $(let $value = batch.column::<$input>($index)?;)*
                batch.collect(|row| {
                    $(let Some($value) = $input::get(&$value, row) else { return Ok(None) };)*
                    call::<RowResult<O>, $($input::At<'_>),*>(&mut self, ($($value,)*)).map(Some)
                })
            }
        }

        impl<Body, W: Written, $($input: Input),*> WriteRow<fn($($input),*) -> W> for Body
        where
            Body: Clone + Send + Sync + 'static,
            Body: FnMut(&mut String, $($input),*) -> W + for<'a> FnMut(&mut String, $($input::At<'a>),*) -> W,
        {
            fn run(mut self, batch: &Batch) -> Result<ArrayRef> {
                #[inline]
                fn call<R, $($input),*>(
                    body: &mut impl FnMut(&mut String, $($input),*) -> R,
                    out: &mut String,
                    ($($value,)*): ($($input,)*),
                ) -> R {
                    body(out, $($value),*)
                }
                $(let $value = batch.column::<$input>($index)?;)*
                batch.collect_text(|out, row| {
                    $(let Some($value) = $input::get(&$value, row) else { return Ok(None) };)*
                    call::<W, $($input::At<'_>),*>(&mut self, out, ($($value,)*)).outcome()
                })
            }
        }
    };
}

row_closures!(0 v0 A);
row_closures!(0 v0 A, 1 v1 B);
row_closures!(0 v0 A, 1 v1 B, 2 v2 C);
row_closures!(0 v0 A, 1 v1 B, 2 v2 C, 3 v3 D);
row_closures!(0 v0 A, 1 v1 B, 2 v2 C, 3 v3 D, 4 v4 E);
row_closures!(0 v0 A, 1 v1 B, 2 v2 C, 3 v3 D, 4 v4 E, 5 v5 F);
row_closures!(0 v0 A, 1 v1 B, 2 v2 C, 3 v3 D, 4 v4 E, 5 v5 F, 6 v6 G);

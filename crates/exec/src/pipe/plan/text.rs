//! Prepares the text in a record for the type that it is read as.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::Expr;
use datafusion_pipes_json::{self as json, Value};
use datafusion_pipes_source::csv_separator;
use datafusion_pipes_sql::kernel::{Kernel, as_cast};
use datafusion_pipes_sql::types::{SqlType, holds_json};

use super::outline::OutlineBuilder;
use super::slots::Producer;
use crate::pipe::notation::Kind;
use crate::pipe::operators::{FlattenColumn, SourceColumn};
use crate::pipe::run::SlotId;
use crate::pipe::typed::Place;

impl OutlineBuilder<'_> {
    /// If `expr` casts a path to a date or a number, the same cast of that path's respelled text.
    pub(super) fn respelled(&mut self, expr: Expr) -> Result<Transformed<Expr>> {
        let Some((mut operand, kind)) =
            as_cast(&expr).and_then(|(it, to)| Some((it, Kind::of(&SqlType::of(to)?)?)))
        else {
            return Ok(Transformed::no(expr));
        };
        loop {
            operand = match (operand, as_cast(operand)) {
                (_, Some((inner, DataType::Utf8View))) => inner,
                (Expr::Cast(cast), _) => &cast.expr,
                _ => break,
            };
        }
        let slots = &self.outline.slots;
        let holds_text = |&slot: &SlotId| match &slots[slot].producer {
            Producer::Source(SourceColumn::Value(_) | SourceColumn::Matched(..))
            | Producer::Flatten(FlattenColumn::Value(_)) => true,
            Producer::Source(SourceColumn::Typed(_, data_type)) => {
                data_type.is_string() || holds_json(data_type)
            }
            _ => false,
        };
        let Some(input) = slots.as_slot(operand).filter(holds_text) else { return Ok(Transformed::no(expr)) };
        let separator = self.csv_separator(input);
        if kind == Kind::Other && separator.is_none() {
            return Ok(Transformed::no(expr));
        }
        let slot = self.outline.slots.add_respelled(input, kind, separator);
        let replaced = expr.transform_up(|part| match part {
            Expr::Column(_) => Ok(Transformed::yes(self.outline.slots.expr(slot))),
            other => Ok(Transformed::no(other)),
        });
        replaced.data().map(Transformed::yes)
    }

    /// `variant`, parsed if it is a CSV cell that holds an array or an object, and `target` is one of those or a VARIANT.
    pub(super) fn parsed_cell(&self, variant: &Expr, target: &SqlType) -> Option<Expr> {
        let slot = self
            .outline
            .slots
            .as_slot(variant)
            .filter(|&it| holds_json(&self.outline.slots[it].data_type))?;
        self.csv_separator(slot).filter(|_| target.is_json() || matches!(target, SqlType::List(_)))?;
        let keeps_empty = *target == SqlType::Variant;
        Some(self.parse_json_text(variant.clone(), &['[', '{'], keeps_empty))
    }

    /// `variant`, with each string that holds JSON and starts with one of `openers` parsed.
    pub(super) fn parse_json_text(&self, variant: Expr, openers: &'static [char], keeps_empty: bool) -> Expr {
        let max_nesting = self.max_nesting;
        let kernel = Kernel::new("parse_json_text", SqlType::Variant, [variant]);
        let kernel = kernel.with(String::from_iter(openers)).with(keeps_empty).with(max_nesting);
        kernel.write(move |out: &mut String, value: &str| {
            match Value::of(value) {
                Value::String(text) if text.is_empty() && !keeps_empty => out.push_str("null"),
                Value::String(text)
                    if text.trim_ascii_start().starts_with(openers)
                        && json::validate(text.as_bytes(), max_nesting).is_ok() =>
                {
                    out.push_str(text.trim_ascii());
                }
                _ => out.push_str(value),
            }
            Ok(())
        })
    }

    /// The separator of the CSV file that `slot` is a column of, if it is one.
    fn csv_separator(&self, slot: SlotId) -> Option<u8> {
        let Producer::Source(SourceColumn::Value(path) | SourceColumn::Typed(path, _)) =
            &self.outline.slots[slot].producer
        else {
            return None;
        };
        let schema = self.schema?;
        csv_separator(schema.field(Place::find(schema, path)?.positions[0]))
    }
}

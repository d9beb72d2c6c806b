//! Prepares the text in a record for the type that it is read as.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::{Expr, when};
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
        match as_cast(&expr).and_then(|(_, target)| Kind::of(&SqlType::of(target)?)) {
            Some(kind) => expr.map_children(|operand| self.respelled_value(operand, kind)),
            None => Ok(Transformed::no(expr)),
        }
    }

    /// Respells the paths whose text `expr` passes on. What a function has rewritten is in SQL's spelling already.
    fn respelled_value(&mut self, expr: Expr, kind: Kind) -> Result<Transformed<Expr>> {
        let mut value = |expr: Expr| self.respelled_value(expr, kind).data();
        Ok(Transformed::yes(match expr {
            Expr::Column(_) => self.respelled_slot(&expr, kind).unwrap_or(expr),
            // Its text is compared as it was written.
            Expr::ScalarFunction(ref call)
                if let ("nullif", [text, other]) = (call.name(), &call.args[..]) =>
            {
                let differs = text.clone().not_eq(other.clone()).is_not_false();
                when(differs, value(text.clone())?).end()?
            }
            Expr::Case(mut case) => {
                for result in case.when_then_expr.iter_mut().map(|(_, then)| then).chain(&mut case.else_expr)
                {
                    **result = value(std::mem::take(result))?;
                }
                Expr::Case(case)
            }
            _ if passes_text_on(&expr) => {
                return expr.map_children(|operand| self.respelled_value(operand, kind));
            }
            _ => return Ok(Transformed::no(expr)),
        }))
    }

    fn respelled_slot(&mut self, column: &Expr, kind: Kind) -> Option<Expr> {
        let slots = &self.outline.slots;
        let holds_text = |&slot: &SlotId| match &slots[slot].producer {
            Producer::Source(SourceColumn::Value(_) | SourceColumn::Matched(..))
            | Producer::Flatten(FlattenColumn::Value(_)) => true,
            Producer::Source(SourceColumn::Typed(_, data_type)) => {
                data_type.is_string() || holds_json(data_type)
            }
            _ => false,
        };
        let input = slots.as_slot(column).filter(holds_text)?;
        let separator = self.csv_separator(input);
        let is_needed = kind != Kind::Other || separator.is_some();
        let slot = is_needed.then(|| self.outline.slots.add_respelled(input, kind, separator))?;
        Some(self.outline.slots.expr(slot))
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

/// Whether the text that `expr` gives is that of an argument, but for its blanks.
fn passes_text_on(expr: &Expr) -> bool {
    match expr {
        Expr::Cast(_) => true,
        Expr::ScalarFunction(call) => match call.name() {
            "btrim" | "ltrim" | "rtrim" => call.args.len() == 1,
            "coalesce" | "nvl" | "ifnull" => true,
            _ => matches!(as_cast(expr), Some((_, DataType::Utf8View))),
        },
        _ => false,
    }
}

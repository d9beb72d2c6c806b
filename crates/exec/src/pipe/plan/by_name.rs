//! The outline of a pipe that has no query, and matches keys to columns by name.
//!
//! It is that of a pipe which casts one path for each column. The scan of JSON matches keys as it meets them.
//! Typed input is matched here, so a column that it lacks is a constant.

use datafusion::common::Result;
use datafusion::logical_expr::{Expr, lit, when};
use datafusion_pipes_json::{self as json, Value};
use datafusion_pipes_sql::cast::{Mode, cast};
use datafusion_pipes_sql::kernel::Kernel;
use datafusion_pipes_sql::types::SqlType;

use super::outline::{Outline, OutlineBuilder};
use crate::pipe::matching::Matcher;
use crate::pipe::operators::SourceColumn;
use crate::pipe::{BinaryText, PipeSpec, typed};
use crate::table::Column;

impl OutlineBuilder<'_> {
    pub(super) fn by_name(mut self, matcher: &Matcher, spec: &PipeSpec) -> Result<Outline> {
        let typed = self.schema.map(|schema| (schema, matcher.match_fields(schema).fields));
        for (position, column) in spec.target.columns.iter().enumerate() {
            let value = if let Some((schema, fields)) = &typed {
                match fields[position].map(|field| schema.field(field).name()) {
                    Some(key) => {
                        let member = self.member(key);
                        self.convert(member, key, column, spec)?
                    }
                    None => self.default_of(position)?,
                }
            } else {
                let member =
                    self.source_slot(&format!("$1:{}", column.name), SourceColumn::Matched(position));
                let value = self.convert(member.clone(), &column.name, column, spec)?;
                if column.default.is_some() {
                    let default = self.default_of(position)?;
                    self.simplify(when(member.is_null(), default).otherwise(value)?)?
                } else {
                    value
                }
            };
            self.outline.outputs.push(value);
        }
        Ok(self.outline)
    }

    /// The VARIANT under `key` as a value of `column`.
    fn convert(&mut self, member: Expr, key: &str, column: &Column, spec: &PipeSpec) -> Result<Expr> {
        let is_base64 = column.sql_type == SqlType::Binary && spec.binary == BinaryText::Base64;
        let holds_bytes = || {
            let field =
                self.schema.and_then(|schema| schema.fields().iter().rfind(|field| field.name() == key));
            field.is_some_and(|field| typed::holds_bytes(field))
        };
        let value = match column.sql_type {
            _ if is_base64 && !holds_bytes() => {
                let text =
                    cast(self.typed(member)?, &SqlType::TEXT, Mode::Explicit, self.planner.settings())?;
                self.call("to_binary", vec![text, lit("BASE64")])?
            }
            // Any other type's cast turns `null` into NULL by itself.
            SqlType::Variant => self.without_json_null(member, key)?,
            SqlType::Object => parse_object(member, spec.limits.max_nesting),
            _ => self.read_typed(&member, &column.sql_type, false).unwrap_or(member),
        };
        self.assign(value, column)
    }
}

/// An OBJECT column also takes a string that holds an object.
fn parse_object(variant: Expr, max_nesting: usize) -> Expr {
    let kernel = Kernel::new("parse_object", SqlType::Variant, [variant]).with(max_nesting);
    kernel.write(move |out: &mut String, value: &str| {
        match Value::of(value) {
            Value::String(text)
                if text.trim_ascii_start().starts_with('{')
                    && json::validate(text.as_bytes(), max_nesting).is_ok() =>
            {
                out.push_str(text.trim_ascii());
            }
            _ => out.push_str(value),
        }
        Ok(())
    })
}

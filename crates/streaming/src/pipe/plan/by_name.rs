//! The outline of a pipe that has no query, and matches keys to columns by name.
//!
//! It is that of a pipe which casts one path for each column. The scan of JSON matches keys as it meets them.
//! Typed input is matched here, so a column that it lacks is a constant.

use datafusion::common::Result;
use datafusion::logical_expr::{Expr, lit, when};
use datafusion_pipes_json::Path;
use datafusion_pipes_sql::cast::{Mode, cast};
use datafusion_pipes_sql::types::SqlType;

use super::outline::{Outline, OutlineBuilder};
use crate::pipe::matching::Matcher;
use crate::pipe::operators::SourceColumn;
use crate::pipe::{BinaryText, PipeSpec, typed};
use datafusion_pipes_sql::statement::Column;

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
                let member = self.matched(position, &column.name);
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

    /// The member of a JSON record that matches the column at `position`.
    pub(super) fn matched(&mut self, position: usize, name: &str) -> Expr {
        self.source_slot(&format!("$1:{name}"), SourceColumn::Matched(position, Path(Vec::new())))
    }

    /// The VARIANT under `key` as a value of `column`.
    fn convert(&mut self, member: Expr, key: &str, column: &Column, spec: &PipeSpec) -> Result<Expr> {
        let is_base64 = column.sql_type == SqlType::Binary && spec.binary == BinaryText::Base64;
        let holds_bytes = || {
            let field =
                self.schema.and_then(|schema| schema.fields().iter().rfind(|field| field.name() == key));
            field.is_some_and(|field| typed::holds_bytes(field))
        };
        let original = member.clone();
        let value = match column.sql_type {
            _ if is_base64 && !holds_bytes() => {
                let text =
                    cast(self.typed(member)?, &SqlType::TEXT, Mode::Explicit, self.planner.settings())?;
                self.call("to_binary", vec![text, lit("BASE64")])?
            }
            // Any other type's cast turns `null` into NULL by itself.
            SqlType::Variant => self.without_json_null(member, key)?,
            _ if let Some(parsed) = self.parsed_cell(&member, &column.sql_type) => {
                let converted = self.assign(parsed.clone(), column)?;
                return self.exactly(converted, parsed, column);
            }
            // An OBJECT column also takes a string that holds an object.
            SqlType::Object => self.parse_json_text(member, &['{'], true),
            _ => self.read_typed(&member, &column.sql_type, false).unwrap_or(member),
        };
        let converted = self.assign(value, column)?;
        self.exactly(converted, original, column)
    }
}

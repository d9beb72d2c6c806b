//! The outline of a pipeline. Each declared column of its source is a cast of the member that matches it by name.

use datafusion::common::{Result, plan_datafusion_err};
use datafusion::logical_expr::{Expr, lit};
use datafusion_pipes_sql::cast::{Mode, cast};
use datafusion_pipes_sql::statement::SourceColumn as DeclaredColumn;
use datafusion_pipes_sql::types::SqlType;

use super::outline::{Outline, OutlineBuilder};
use crate::pipe::declared::{DeclaredSource, Offered, PipelineQuery};
use crate::pipe::matching::Matcher;
use crate::pipe::operators::SourceColumn;

impl OutlineBuilder<'_> {
    /// `matcher` has the source's columns that come from keys, if there are any.
    pub(super) fn pipeline(mut self, query: &PipelineQuery, matcher: Option<&Matcher>) -> Result<Outline> {
        let typed = self.schema.zip(matcher).map(|(schema, it)| (schema, it.match_fields(schema).fields));
        let (mut position, mut scanned) = (0, Vec::new());
        for offered in &query.offered {
            let (column, value) = match offered {
                Offered::Standard(name, column) => {
                    scanned.push(self.source_slot(name, column.clone()));
                    continue;
                }
                Offered::Declared(column @ DeclaredColumn { metadata: Some(key), .. }) => {
                    (column, self.metadata(key, &column.sql_type, &query.source)?)
                }
                Offered::Declared(column) => {
                    let field = typed.as_ref().and_then(|(schema, it)| Some(schema.field(it[position]?)));
                    let key = field.map_or(&column.name, |field| field.name());
                    let member = if typed.is_some() { self.member(key) } else { self.matched(position, key) };
                    position += 1;
                    (column, self.declared_member(member, key, &column.sql_type)?)
                }
            };
            let value = cast(self.typed(value)?, &column.sql_type, Mode::Explicit, self.planner.settings())
                .map_err(|error| {
                plan_datafusion_err!("the source's column {}: {}", column.name, error.message())
            })?;
            scanned.push(self.simplify(value)?);
        }
        self.scanned = scanned;
        self.select(&query.plan, &query.names)
    }

    fn declared_member(&mut self, member: Expr, key: &str, sql_type: &SqlType) -> Result<Expr> {
        match self.read_typed(&member, sql_type, false) {
            Some(value) => Ok(value),
            // Any other type's cast turns `null` into NULL by itself.
            None if *sql_type == SqlType::Variant => self.without_json_null(member, key),
            None => Ok(member),
        }
    }

    fn metadata(&mut self, key: &str, wanted: &SqlType, source: &DeclaredSource) -> Result<Expr> {
        let found = source.metadata.iter().enumerate().find(|(_, (known, _))| *known == key);
        let (index, (_, given)) =
            found.ok_or_else(|| plan_datafusion_err!("the source has no metadata '{key}'"))?;
        let value =
            self.source_slot(&format!("metadata:{key}"), SourceColumn::Metadata(index, given.clone()));
        if *given != SqlType::Binary || *wanted == SqlType::Binary {
            return Ok(value);
        }
        let text = self.call("to_varchar", vec![value, lit("UTF-8")])?;
        if wanted.is_json() { self.call("parse_json", vec![text]) } else { Ok(text) }
    }
}

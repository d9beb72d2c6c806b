//! The outline of a pipeline. Each declared column of its source is a cast of a path that the scan finds.

use datafusion::common::{Result, plan_datafusion_err};
use datafusion::logical_expr::{Expr, lit, when};
use datafusion_pipes_sql::cast::{Mode, cast};
use datafusion_pipes_sql::statement::SourceColumn as DeclaredColumn;
use datafusion_pipes_sql::types::SqlType;

use super::outline::{Outline, OutlineBuilder};
use crate::pipe::declared::{DeclaredSource, Offered, PipelineQuery};
use crate::pipe::operators::{RequiredKey, SourceColumn};

impl DeclaredSource {
    /// The keys that every record must have, if it must be an object at all.
    pub(super) fn required_keys(&self) -> Option<Vec<RequiredKey>> {
        let required = self.columns.iter().filter(|column| !column.nullable && column.metadata.is_none());
        let key = |column: &DeclaredColumn| RequiredKey {
            column: column.name.clone(),
            spellings: column.spelling.iter().chain([&column.name]).cloned().collect(),
        };
        self.declares_keys().then(|| required.map(key).collect())
    }
}

impl OutlineBuilder<'_> {
    pub(super) fn pipeline(mut self, query: &PipelineQuery) -> Result<Outline> {
        let columns = query.offered.iter().map(|column| match column {
            Offered::Declared(column) => self.declared(column, &query.source),
            Offered::Standard(name, column) => Ok(self.source_slot(name, column.clone())),
        });
        self.scanned = columns.collect::<Result<_>>()?;
        self.select(&query.plan, &query.names)
    }

    fn declared(&mut self, column: &DeclaredColumn, source: &DeclaredSource) -> Result<Expr> {
        let value = match &column.metadata {
            Some(key) => self.metadata(key, &column.sql_type, source)?,
            None => self.declared_member(column)?,
        };
        let value = cast(self.typed(value)?, &column.sql_type, Mode::Explicit, self.planner.settings())
            .map_err(|error| {
                plan_datafusion_err!("the source's column {}: {}", column.name, error.message())
            })?;
        self.simplify(value)
    }

    /// The value under the column's name as it was written or, failing that, in lower case.
    fn declared_member(&mut self, column: &DeclaredColumn) -> Result<Expr> {
        let is_possible =
            |key: &&String| self.schema.is_none_or(|schema| schema.fields().find(key).is_some());
        let key = column.spelling.as_ref().filter(is_possible).unwrap_or(&column.name);
        let mut member = self.member(key);
        if self.schema.is_none() && *key != column.name {
            member = when(member.clone().is_null(), self.member(&column.name)).otherwise(member)?;
        }
        match self.read_typed(&member, &column.sql_type, false) {
            Some(value) => Ok(value),
            // Any other type's cast turns `null` into NULL by itself.
            None if column.sql_type == SqlType::Variant => self.without_json_null(member, key),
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

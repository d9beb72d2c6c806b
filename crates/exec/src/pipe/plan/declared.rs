//! The outline of a pipeline. Each declared column of its source is a cast of a path that the scan finds.

use datafusion::common::{Result, plan_datafusion_err};
use datafusion::logical_expr::{Expr, lit, when};
use datafusion_pipes_json::{Path, Step};
use datafusion_pipes_sql::cast::{Mode, cast};
use datafusion_pipes_sql::planner::Planner;
use datafusion_pipes_sql::statement::SourceColumn as DeclaredColumn;
use datafusion_pipes_sql::types::SqlType;

use super::outline::{Outline, OutlineBuilder};
use super::slots::{Producer, SlotId};
use crate::pipe::Target;
use crate::pipe::declared::{DeclaredSource, Offered, PipelineQuery};
use crate::pipe::operators::{RequiredKey, SourceColumn};

impl Outline {
    pub(in crate::pipe) async fn of_pipeline(
        query: &PipelineQuery<'_>,
        target: &Target,
        planner: &Planner,
    ) -> Result<Self> {
        query.check_fits(target)?;
        let mut builder = OutlineBuilder::new(planner);
        let columns = query.offered.iter().map(|column| match column {
            Offered::Declared(column) => builder.declared(column, query.source),
            Offered::Standard(name, column) => Ok(builder.source_slot(name, column.clone()).1),
        });
        builder.scanned = columns.collect::<Result<_>>()?;
        builder.select(&query.plan, &query.names, target).await
    }
}

impl DeclaredSource {
    /// The keys that every record must have, if it must be an object at all.
    pub(super) fn required_keys(&self) -> Option<Vec<RequiredKey>> {
        let required = self.columns.iter().filter(|column| !column.nullable && column.metadata.is_none());
        let key = |column: &DeclaredColumn| RequiredKey { column: column.name.clone(), paths: paths(column) };
        self.declares_keys().then(|| required.map(key).collect())
    }
}

/// Where a record may hold the value of `column`, in order of preference.
fn paths(column: &DeclaredColumn) -> Vec<Path> {
    column.spelling.iter().chain([&column.name]).map(|key| Path(vec![Step::Key(key.clone())])).collect()
}

impl OutlineBuilder<'_> {
    fn source_slot(&mut self, name: &str, column: SourceColumn) -> (SlotId, Expr) {
        let slot = self.outline.slots.add(name, column.data_type(), 0, Producer::Source(column));
        (slot, self.outline.slots.expr(slot))
    }

    fn declared(&mut self, column: &DeclaredColumn, source: &DeclaredSource) -> Result<Expr> {
        let value = match &column.metadata {
            Some(key) => self.metadata(key, &column.sql_type, source)?,
            None => self.member(column)?,
        };
        let value = cast(self.typed(value)?, &column.sql_type, Mode::Explicit, self.planner.settings())
            .map_err(|error| {
                plan_datafusion_err!("the source's column {}: {}", column.name, error.message())
            })?;
        self.simplify(value)
    }

    fn member(&mut self, column: &DeclaredColumn) -> Result<Expr> {
        let mut found = Vec::new();
        for path in paths(column) {
            found.push(self.source_slot(&format!("$1:{path}"), SourceColumn::Value(path)));
        }
        let member = match found.as_slice() {
            [(_, only)] => only.clone(),
            [(_, written), .., (_, folded)] => {
                when(written.clone().is_null(), folded.clone()).otherwise(written.clone())?
            }
            [] => Expr::default(),
        };
        // Any other type's cast turns `null` into NULL by itself.
        if column.sql_type != SqlType::Variant {
            return Ok(member);
        }
        let value = self.simplify(self.call("strip_null_value", vec![member])?)?;
        if let [(slot, _)] = found.as_slice() {
            self.stripped.push((value.clone(), *slot));
        }
        Ok(value)
    }

    fn metadata(&mut self, key: &str, wanted: &SqlType, source: &DeclaredSource) -> Result<Expr> {
        let found = source.metadata.iter().enumerate().find(|(_, (known, _))| *known == key);
        let (index, (_, given)) =
            found.ok_or_else(|| plan_datafusion_err!("the source has no metadata '{key}'"))?;
        let (_, value) =
            self.source_slot(&format!("metadata:{key}"), SourceColumn::Metadata(index, given.clone()));
        if *given != SqlType::Binary || *wanted == SqlType::Binary {
            return Ok(value);
        }
        let text = self.call("to_varchar", vec![value, lit("UTF-8")])?;
        if wanted.is_json() { self.call("parse_json", vec![text]) } else { Ok(text) }
    }
}

//! The definition of a view that holds no rows, and its stored form.

use chrono::DateTime;
use datafusion::sql::parser::Statement;
use datafusion::sql::resolve::resolve_table_references;
use datafusion::sql::sqlparser::ast;
use datafusion_pipes_sql::statement::ViewQuery;
use datafusion_pipes_sql::types::Settings;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::document::DecodeError;
use super::{Definitions, WrittenView};
use crate::context::ObjectName;

/// A named query. Like a pipe, it is bound to tables and functions each time it is planned.
#[derive(Debug, Clone)]
pub(crate) struct PlainView {
    /// New with each `OR REPLACE`.
    pub(crate) id: Uuid,
    pub(crate) written: WrittenView,
}

impl Definitions {
    pub(crate) fn plain_view(&self, name: &ObjectName) -> Option<&PlainView> {
        self.plain_views.get(name)
    }

    /// In order of name.
    pub(crate) fn plain_views(&self) -> impl Iterator<Item = &PlainView> {
        self.plain_views.values()
    }

    /// The plain views that the query of `written` names. Its plan cannot tell, since it has their queries instead.
    pub(crate) fn plain_views_named_by(&self, written: &WrittenView) -> crate::Result<Vec<&PlainView>> {
        let query = Statement::Statement(Box::new(ast::Statement::Query(written.query.tree.clone())));
        let (tables, _) = resolve_table_references(&query, true)?;
        let names =
            tables.iter().filter_map(|table| ObjectName::resolve(table, &written.default_schema).ok());
        Ok(names.filter_map(|name| self.plain_view(&name)).collect())
    }

    pub(crate) fn put_plain_view(&mut self, view: PlainView) {
        self.plain_views.insert(view.written.name.clone(), view);
    }

    pub(crate) fn remove_plain_view(&mut self, name: &ObjectName) -> Option<PlainView> {
        self.plain_views.remove(name)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct StoredPlainView {
    id: Uuid,
    schema: String,
    name: String,
    columns: Option<Vec<String>>,
    sql: String,
    default_schema: String,
    time_zone: String,
    strict: bool,
    comment: Option<String>,
    created_on_ms: i64,
}

impl From<&PlainView> for StoredPlainView {
    fn from(view: &PlainView) -> Self {
        let WrittenView { name, columns, query, default_schema, settings, comment, created_on } =
            view.written.clone();
        Self {
            id: view.id,
            schema: name.schema,
            name: name.name,
            columns,
            sql: query.text,
            default_schema,
            time_zone: settings.time_zone.name().to_owned(),
            strict: settings.strict,
            comment,
            created_on_ms: created_on.timestamp_millis(),
        }
    }
}

impl TryFrom<StoredPlainView> for PlainView {
    type Error = DecodeError;

    fn try_from(stored: StoredPlainView) -> Result<Self, DecodeError> {
        let written = WrittenView {
            name: ObjectName::new(stored.schema, stored.name),
            columns: stored.columns,
            query: ViewQuery::parse(&stored.sql)?,
            default_schema: stored.default_schema,
            settings: Settings { time_zone: stored.time_zone.parse()?, strict: stored.strict },
            comment: stored.comment,
            created_on: DateTime::from_timestamp_millis(stored.created_on_ms).unwrap_or_default(),
        };
        Ok(Self { id: stored.id, written })
    }
}

//! The definitions of plain and materialized views, and their stored form.
//!
//! A materialized view is bound once. Its totals would mix two meanings if a function or a column changed under
//! it, so the definition keeps them as they were. `REFRESH` makes a new definition from the same text.

use chrono::{DateTime, Utc};
use datafusion::sql::parser::Statement;
use datafusion::sql::resolve::resolve_table_references;
use datafusion::sql::sqlparser::ast;
use datafusion_pipes_sql::statement::ViewQuery;
use datafusion_pipes_sql::types::{Settings, SqlType};
use datafusion_pipes_table::TableName;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::document::{DecodeError, StoredFunction, parse_functions};
use super::{Definitions, Functions, STATES_PREFIX};
use crate::Result;
use crate::context::ObjectName;

/// A named query. Like a pipe, it is bound to tables and functions each time it is planned.
#[derive(Debug, Clone)]
pub(crate) struct PlainView {
    /// New with each `OR REPLACE`.
    pub(crate) id: Uuid,
    pub(crate) written: WrittenView,
}

/// A materialized view, with everything that its meaning depends on.
#[derive(Debug, Clone)]
pub(crate) struct ViewDefinition {
    /// New each time the view is built, and with it the table of its states.
    pub(crate) id: Uuid,
    pub(crate) written: WrittenView,
    pub(crate) base: Base,
    /// Those that the query may call.
    pub(crate) functions: Functions,
    pub(crate) built_on: DateTime<Utc>,
}

/// What `CREATE` said, and the session that said it.
#[derive(Debug, Clone)]
pub(crate) struct WrittenView {
    pub(crate) name: ObjectName,
    pub(crate) columns: Option<Vec<String>>,
    pub(crate) query: ViewQuery,
    /// The schema of the unqualified names in `query`.
    pub(crate) default_schema: String,
    pub(crate) settings: Settings,
    pub(crate) comment: Option<String>,
    pub(crate) created_on: DateTime<Utc>,
}

/// The table that a view follows, as it was when the view was built.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Base {
    pub(crate) name: ObjectName,
    pub(crate) uuid: Uuid,
    pub(crate) columns: Vec<BaseColumn>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct BaseColumn {
    pub(crate) name: String,
    pub(crate) field_id: i32,
    #[serde(rename = "type", with = "as_text")]
    pub(crate) sql_type: SqlType,
}

impl ViewDefinition {
    pub(crate) fn name(&self) -> &ObjectName {
        &self.written.name
    }

    /// The internal table that holds its states.
    pub(crate) fn states_name(&self) -> TableName {
        TableName::new(&self.name().schema, format!("{STATES_PREFIX}{}", self.id))
    }
}

impl Definitions {
    /// The plain views that the query of `written` names. Its plan cannot tell, since it has their queries instead.
    pub(crate) fn plain_views_named_by(&self, written: &WrittenView) -> Result<Vec<&PlainView>> {
        let query = Statement::Statement(Box::new(ast::Statement::Query(written.query.tree.clone())));
        let (tables, _) = resolve_table_references(&query, true)?;
        let names = tables.iter().filter_map(|table| {
            ObjectName::resolve(table, &self.streaming.catalog, &written.default_schema).ok()
        });
        Ok(names.filter_map(|name| self.plain_views.get(&name)).collect())
    }
}

/// A view of either kind. Only a materialized one has the last three fields.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct StoredView {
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
    #[serde(skip_serializing_if = "Option::is_none")]
    built_on_ms: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    base: Option<Base>,
    #[serde(skip_serializing_if = "Option::is_none")]
    functions: Option<Vec<StoredFunction>>,
}

impl StoredView {
    pub(super) fn plain(id: Uuid, written: &WrittenView) -> Self {
        let WrittenView { name, columns, query, default_schema, settings, comment, created_on } =
            written.clone();
        Self {
            id,
            schema: name.schema,
            name: name.name,
            columns,
            sql: query.text,
            default_schema,
            time_zone: settings.time_zone.name().to_owned(),
            strict: settings.strict,
            comment,
            created_on_ms: created_on.timestamp_millis(),
            built_on_ms: None,
            base: None,
            functions: None,
        }
    }

    pub(super) fn materialized(view: &ViewDefinition) -> Self {
        Self {
            built_on_ms: Some(view.built_on.timestamp_millis()),
            base: Some(view.base.clone()),
            functions: Some(view.functions.iter().map(StoredFunction::from).collect()),
            ..Self::plain(view.id, &view.written)
        }
    }

    pub(super) fn into_plain(self) -> Result<PlainView, DecodeError> {
        let written = WrittenView {
            name: ObjectName::new(self.schema, self.name),
            columns: self.columns,
            query: ViewQuery::parse(&self.sql)?,
            default_schema: self.default_schema,
            settings: Settings { time_zone: self.time_zone.parse()?, strict: self.strict },
            comment: self.comment,
            created_on: DateTime::from_timestamp_millis(self.created_on_ms).unwrap_or_default(),
        };
        Ok(PlainView { id: self.id, written })
    }

    pub(super) fn into_materialized(mut self) -> Result<ViewDefinition, DecodeError> {
        let (Some(built_on_ms), Some(base), Some(functions)) =
            (self.built_on_ms, self.base.take(), self.functions.take())
        else {
            return Err("a materialized view lacks one of built_on_ms, base and functions".into());
        };
        let (PlainView { id, written }, functions) = (self.into_plain()?, parse_functions(functions)?);
        let built_on = DateTime::from_timestamp_millis(built_on_ms).unwrap_or_default();
        Ok(ViewDefinition { id, written, base, functions, built_on })
    }
}

mod as_text {
    use datafusion_pipes_sql::types::SqlType;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(sql_type: &SqlType, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(sql_type)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SqlType, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}

//! The definition of a materialized view, and its stored form.
//!
//! Unlike a pipe, a view is bound once. Its totals would mix two meanings if a function or a column changed under
//! it, so the definition keeps them as they were. `REFRESH` makes a new definition from the same text.

use chrono::{DateTime, Utc};
use datafusion_pipes_sql::statement::ViewQuery;
use datafusion_pipes_sql::types::{Settings, SqlType};
use datafusion_pipes_table::TableName;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::document::{DecodeError, StoredFunction};
use super::{Functions, STATES_PREFIX};
use crate::context::ObjectName;

/// A view, with everything that its meaning depends on.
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
    built_on_ms: i64,
    base: Base,
    functions: Vec<StoredFunction>,
}

impl From<&ViewDefinition> for StoredView {
    fn from(view: &ViewDefinition) -> Self {
        let written = view.written.clone();
        Self {
            id: view.id,
            schema: written.name.schema,
            name: written.name.name,
            columns: written.columns,
            sql: written.query.text,
            default_schema: written.default_schema,
            time_zone: written.settings.time_zone.name().to_owned(),
            strict: written.settings.strict,
            comment: written.comment,
            created_on_ms: written.created_on.timestamp_millis(),
            built_on_ms: view.built_on.timestamp_millis(),
            base: view.base.clone(),
            functions: view.functions.iter().map(StoredFunction::from).collect(),
        }
    }
}

impl TryFrom<StoredView> for ViewDefinition {
    type Error = DecodeError;

    fn try_from(stored: StoredView) -> Result<Self, DecodeError> {
        let instant = |millis| DateTime::from_timestamp_millis(millis).unwrap_or_default();
        let mut functions = Functions::default();
        for function in stored.functions {
            functions.put(function.try_into()?);
        }
        let written = WrittenView {
            name: ObjectName::new(stored.schema, stored.name),
            columns: stored.columns,
            query: ViewQuery::parse(&stored.sql)?,
            default_schema: stored.default_schema,
            settings: Settings { time_zone: stored.time_zone.parse()?, strict: stored.strict },
            comment: stored.comment,
            created_on: instant(stored.created_on_ms),
        };
        Ok(Self {
            id: stored.id,
            written,
            base: stored.base,
            functions,
            built_on: instant(stored.built_on_ms),
        })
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

//! The definition of a stream, which is also its stored form.
//!
//! A stream is tied to the very tables and views that it was created on, not to their names. Its offset changes far
//! more often than the definitions do, so that has a table of its own.

use std::collections::BTreeSet;

use datafusion_pipes_table::TableName;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::OFFSET_PREFIX;
use crate::context::ObjectName;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct StreamDefinition {
    /// Names its offset, and is new whenever that starts afresh.
    pub(crate) id: Uuid,
    pub(crate) name: ObjectName,
    pub(crate) mode: StreamMode,
    /// The table or view that it is on.
    pub(crate) source: ObjectName,
    /// The source and the views inside it. A stream on a table has none.
    pub(crate) views: Vec<Followed>,
    pub(crate) tables: Vec<Followed>,
    /// Those that the views may call.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) functions: BTreeSet<FollowedFunction>,
    pub(crate) comment: Option<String>,
    pub(crate) created_on_ms: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StreamMode {
    /// The net difference between two versions.
    Standard,
    /// Every inserted row, as it was inserted.
    AppendOnly,
}

/// A table or a view, told from any other that takes its name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Followed {
    pub(crate) name: ObjectName,
    pub(crate) id: Uuid,
}

/// One overload of a function, as it was defined.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct FollowedFunction {
    pub(crate) signature: String,
    /// Its definition in a standard form, without the comment.
    pub(crate) sql: String,
}

impl StreamDefinition {
    /// The internal table that holds its offset.
    pub(crate) fn offset_table(&self) -> TableName {
        TableName::new(&self.name.schema, format!("{OFFSET_PREFIX}{}", self.id))
    }

    pub(crate) fn is_on_view(&self) -> bool {
        !self.views.is_empty()
    }
}

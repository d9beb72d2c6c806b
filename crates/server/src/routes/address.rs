//! What a request's path names.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use serde::Deserialize;

use super::Shared;
use crate::names::{ChannelName, DEFAULT_PIPE_SUFFIX, PipeName};
use crate::refusal::{Refusal, Result};

/// The names as they were typed, which replies repeat.
#[derive(Deserialize)]
pub(super) struct Address {
    pub(super) database: String,
    pub(super) schema: String,
    #[serde(default)]
    pub(super) pipe: String,
    /// In place of a pipe and a channel: the elastic channel of its default pipe.
    table: Option<String>,
    pub(super) channel: Option<String>,
}

impl Address {
    pub(super) fn pipe_name(&self, shared: &Shared) -> Result<PipeName> {
        let default = self.table.as_ref().map(|table| format!("{table}{DEFAULT_PIPE_SUFFIX}"));
        let pipe = default.as_ref().unwrap_or(&self.pipe);
        PipeName::new(&self.database, &self.schema, pipe, &shared.database_aliases)
    }

    pub(super) fn pipe_and_channel(&self, shared: &Shared) -> Result<(PipeName, ChannelName)> {
        let channel = self.channel.as_deref().map_or_else(|| Ok(ChannelName::elastic()), ChannelName::new);
        Ok((self.pipe_name(shared)?, channel?))
    }
}

impl FromRequestParts<Arc<Shared>> for Address {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Result<Self> {
        Ok(Path::<Self>::from_request_parts(parts, shared).await.map_err(Refusal::invalid)?.0)
    }
}

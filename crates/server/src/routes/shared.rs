//! What all the requests to one server share.

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use datafusion_pipes::Pipes;
use futures::TryStreamExt;
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

use super::Requests;
use crate::Limits;
use crate::auth::Auth;
use crate::body::{CONTROL_BYTES, Metered, paced, parse_json, promised};
use crate::budget::Budget;
use crate::channels::Channels;
use crate::refusal::Result;
use crate::stage::Stage;

pub(crate) struct Shared {
    pub(crate) pipes: Pipes,
    pub(crate) auth: Arc<Auth>,
    pub(crate) limits: Limits,
    pub(crate) database_aliases: Vec<String>,
    pub(crate) memory: Budget,
    pub(crate) connections: Budget,
    pub(crate) channels: Channels,
    pub(crate) stage: Arc<Stage>,
    pub(crate) requests: Requests,
    /// Cancelled when the listener begins to shut down.
    pub(crate) closing: CancellationToken,
}

impl Shared {
    pub(super) async fn receive(&self, body: Body, limit: usize) -> Result<Bytes> {
        let mut received = Metered::new(&self.memory, limit, "the body");
        received.check_fits(promised(&body))?;
        received.reserve(promised(&body))?;
        let mut pieces = paced(body, self.limits.stall);
        while let Some(piece) = pieces.try_next().await? {
            received.extend(&piece)?;
        }
        Ok(received.freeze())
    }

    /// An empty body stands for the default.
    pub(super) async fn receive_json<T: DeserializeOwned + Default>(&self, body: Body) -> Result<T> {
        let text = self.receive(body, CONTROL_BYTES).await?;
        if text.trim_ascii().is_empty() { Ok(T::default()) } else { parse_json(&text) }
    }
}

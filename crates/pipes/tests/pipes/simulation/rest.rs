//! The REST catalog of a simulation. Its requests meet the same faults as those to the store.

use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};

use super::clock::keep_steps_short;
use super::network::{Network, Step};
use crate::databases::mock::{Contents, Mock};

/// Its tables are in the network's store.
pub(super) async fn start(network: &Arc<Network>, contents: Contents) -> Mock {
    keep_steps_short();
    let mock = Mock::behind(|routes| routes.layer(from_fn_with_state(Arc::clone(network), pass))).await;
    mock.state().contents = contents;
    "mem://bucket/prod".clone_into(&mut mock.state().folder);
    mock
}

async fn pass(State(network): State<Arc<Network>>, request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    let Ok(body) = to_bytes(body, usize::MAX).await else { return StatusCode::BAD_REQUEST.into_response() };
    // A commit names a manifest list, and so the process that wrote it. Any other request is nobody's.
    let (link, step) = match network.author_of(&String::from_utf8_lossy(&body)) {
        Some(link) => (link, Step::SwapCatalog),
        None => (network.link(), Step::Read),
    };
    let request = Request::from_parts(head, Body::from(body));
    let reply = link.send(step, |_| async move { Ok(next.run(request).await) }).await;
    reply.unwrap_or_else(|_| StatusCode::GATEWAY_TIMEOUT.into_response())
}

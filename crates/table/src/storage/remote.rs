//! Requests to object stores, each under the timeout, and what their failures mean.

use std::io;

use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{Error as StoreError, ObjectMeta, ObjectStore};
use tokio::time::timeout;

use super::Storage;
use super::timeout::retried;
use crate::{BoxError, Error, Result};

impl Storage {
    /// Sends a request that is safe to repeat, and that moves about so many bytes.
    pub(super) async fn in_store<T, F>(
        &self,
        location: &str,
        bytes: u64,
        request: impl Fn() -> F,
    ) -> Result<T>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        self.timeout.for_bytes(bytes).repeated(location, || self.authorized(location, &request)).await
    }

    /// A listing may have any number of pages, so the timeout is for each object and not for the whole.
    pub(super) async fn list<T>(
        &self,
        folder: &str,
        store: &dyn ObjectStore,
        path: &Path,
        keep: impl Fn(ObjectMeta) -> Option<T>,
    ) -> Result<Vec<T>> {
        let timed_out = |_| {
            let cause =
                io::Error::new(io::ErrorKind::TimedOut, format!("no reply within {:?}", self.timeout.0));
            StoreError::Generic { store: "listing", source: cause.into() }
        };
        let request = || async {
            let (mut objects, mut listed) = (store.list(Some(path)), Vec::new());
            while let Some(object) =
                timeout(self.timeout.0, objects.try_next()).await.map_err(timed_out)??
            {
                listed.extend(keep(object));
            }
            Ok(listed)
        };
        retried(|| self.authorized(folder, &request)).await
    }

    /// Sends a request again, with new credentials, if those that a catalog vended may have been refused.
    pub(super) async fn authorized<T, F>(&self, location: &str, request: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        match request().await {
            Err(error) if may_be_refusal(&error) && self.grants.note_refusal(location) => {}
            reply => return reply.map_err(|error| failure(location, error)),
        }
        request().await.map_err(|error| failure(location, error))
    }
}

pub(super) fn failure(location: &str, error: StoreError) -> Error {
    match error {
        StoreError::NotFound { .. } => Error::Missing(location.to_owned()),
        _ if is_outage(&error) => Error::retryable(location, cause(error)),
        _ => Error::storage(location, cause(error)),
    }
}

/// After its code and its message, a refusal by S3 may repeat the session token.
pub(super) fn cause(error: StoreError) -> BoxError {
    let text = error.to_string();
    let end = ["</Message>", "</Code>"].iter().find_map(|tag| Some(text.find(tag)? + tag.len()));
    end.map_or_else(|| error.into(), |end| text[..end].into())
}

/// Whether new credentials may help. S3 answers an expired token with a 400, which `object_store` reports as generic.
fn may_be_refusal(error: &StoreError) -> bool {
    match error {
        StoreError::PermissionDenied { .. } | StoreError::Unauthenticated { .. } => true,
        StoreError::Generic { .. } => !is_outage(error),
        _ => false,
    }
}

/// The status is read from the message: `object_store` does not export the type that holds it, and an `HttpConnector`
/// cannot be added to the stores that the host builds.
fn is_outage(error: &StoreError) -> bool {
    let message = error.to_string();
    let mut causes =
        std::iter::successors(Some(error as &(dyn std::error::Error + 'static)), |&error| error.source());
    ["status code: 5", "status code: 429"].iter().any(|status| message.contains(status))
        || causes.any(is_network_error)
}

fn is_network_error(error: &(dyn std::error::Error + 'static)) -> bool {
    use std::io::ErrorKind::{ConnectionRefused, ConnectionReset, TimedOut};
    #[cfg(feature = "cloud")]
    if let Some(error) = error.downcast_ref::<object_store::client::HttpError>() {
        return error.kind() != object_store::client::HttpErrorKind::Unknown;
    }
    #[cfg(feature = "cloud")]
    if let Some(error) = error.downcast_ref::<datafusion_pipes_auth::Error>() {
        return error.is_retryable;
    }
    let kind = error.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
    matches!(kind, Some(ConnectionRefused | ConnectionReset | TimedOut))
}

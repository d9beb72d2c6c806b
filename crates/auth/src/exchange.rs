//! One HTTP request that carries a secret, and its reply.

use std::error::Error as _;

use bytes::Bytes;
use reqwest::header::HeaderMap;
use reqwest::{Client, Request, StatusCode, redirect};

const QUOTED_CHARACTERS: usize = 500;

/// A request that could not be authorized or sent.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    /// Whether it is an outage, which may pass.
    pub is_retryable: bool,
}

impl Error {
    pub(crate) fn new(message: impl std::fmt::Display) -> Self {
        Self { message: message.to_string(), is_retryable: false }
    }

    pub(crate) fn retryable_if(self, is_retryable: bool) -> Self {
        Self { is_retryable, ..self }
    }
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        // The outer errors only say that a request failed.
        let causes = std::iter::successors(error.source(), |&cause| cause.source());
        causes.last().map_or_else(|| Self::new(&error), Self::new).retryable_if(!error.is_builder())
    }
}

/// A client that follows no redirect, since one could carry a secret to another host.
pub fn http_client() -> Result<Client, Error> {
    let builder = Client::builder().redirect(redirect::Policy::none());
    Ok(builder.user_agent(concat!("datafusion-pipes/", env!("CARGO_PKG_VERSION"))).build()?)
}

/// A server's whole answer.
#[expect(missing_docs, reason = "the names say it all")]
pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// What the request was authorized with.
    pub(crate) secret: Option<String>,
}

impl Reply {
    pub(crate) async fn to(request: Request, http: &Client, secret: Option<String>) -> Result<Self, Error> {
        let response = http.execute(request).await?;
        let (status, headers) = (response.status(), response.headers().clone());
        Ok(Self { status, headers, body: response.bytes().await?, secret })
    }

    /// Whether it says to try again later.
    pub fn is_outage(&self) -> bool {
        self.status.is_server_error()
            || matches!(self.status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
    }

    /// Its status, and the start of `message` or else of its body, less the request's secret.
    pub fn reason(&self, message: Option<String>) -> String {
        let text = message.unwrap_or_else(|| String::from_utf8_lossy(&self.body).into_owned());
        let text = self.secret.iter().fold(text, |text, secret| text.replace(secret, "***"));
        let text: String = text.trim().chars().take(QUOTED_CHARACTERS).collect();
        format!("it answered {}{}{text}", self.status, if text.is_empty() { "" } else { ": " })
    }
}

//! Requests to a REST catalog, at the pace that it asks for.

use std::collections::HashMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use datafusion_pipes_auth::{self as auth, Authorizer, http_client};
use iceberg_catalog_rest::ErrorModel;
use parking_lot::Mutex;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Method, RequestBuilder, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep_until};

use crate::catalog::RestOptions;
use crate::storage::timeout::{Timeout, retried};
use crate::{Error, Result};

pub(super) struct Client {
    pub(super) options: RestOptions,
    http: reqwest::Client,
    authorizer: Authorizer,
    timeout: Timeout,
    configuration: OnceCell<Configuration>,
    /// Until when the catalog has asked for no request.
    retry_after: Mutex<Option<Instant>>,
}

pub(super) struct Configuration {
    /// What every path but that of the configuration begins with.
    base: String,
    /// The catalog's defaults, and over them its overrides.
    pub(super) settings: HashMap<String, String>,
}

pub(super) struct Reply {
    answer: auth::Reply,
    /// Where it came from.
    location: String,
}

impl Client {
    pub(super) fn new(options: RestOptions, timeout: Timeout) -> Result<Self> {
        let http = http_client().map_err(|error| Error::storage(options.uri.as_str(), error))?;
        let (authorizer, retry_after) = (Authorizer::new(options.sign_in.clone()), Mutex::default());
        Ok(Self { options, http, authorizer, timeout, configuration: OnceCell::new(), retry_after })
    }

    pub(super) fn location(&self) -> &str {
        self.options.uri.as_str().trim_end_matches('/')
    }

    pub(super) async fn get(&self, path: &str, query: &[(&str, &str)]) -> Result<Reply> {
        retried(|| async {
            self.exchange(Method::GET, path, |request| request.query(query)).await?.unless_outage()
        })
        .await
    }

    /// Sends a change once. After an outage, or an error that is retryable, it may yet take effect.
    pub(super) async fn change(&self, method: Method, path: &str, body: Option<String>) -> Result<Reply> {
        let with_body = |request: RequestBuilder| match body {
            Some(json) => request.header(CONTENT_TYPE, "application/json").body(json),
            None => request,
        };
        self.exchange(method, path, with_body).await
    }

    /// Waits for as long as the catalog has asked, unless that is longer than a request may take.
    pub(super) async fn wait_until_welcome(&self) -> Result<()> {
        let Some(end) = *self.retry_after.lock() else { return Ok(()) };
        let left = end.saturating_duration_since(Instant::now());
        if left > self.timeout.0 {
            let why = format!("it has asked for no request in the next {} seconds", left.as_secs());
            return Err(Error::retryable(self.location(), why));
        }
        if !left.is_zero() {
            sleep_until(end).await;
        }
        Ok(())
    }

    async fn exchange(
        &self,
        method: Method,
        path: &str,
        complete: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<Reply> {
        self.wait_until_welcome().await?;
        let sending = async {
            let mut request =
                self.http.request(method, format!("{}/{path}", self.configuration().await?.base));
            if self.options.vended_credentials {
                request = request.header("X-Iceberg-Access-Delegation", "vended-credentials");
            }
            self.send(complete(request)).await
        };
        self.timeout.once(self.location(), sending).await
    }

    pub(super) async fn configuration(&self) -> Result<&Configuration> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Sent {
            defaults: HashMap<String, String>,
            overrides: HashMap<String, String>,
        }
        let configure = || async {
            let warehouse: Vec<_> = self.options.warehouse.iter().map(|name| ("warehouse", name)).collect();
            let request = self.http.get(format!("{}/v1/config", self.location())).query(&warehouse);
            let Sent { defaults, overrides } = self.send(request).await?.unless_outage()?.parse()?;
            let uri = overrides.get("uri").map_or(self.location(), |uri| uri.trim_end_matches('/'));
            let prefix = overrides.get("prefix").or(self.options.prefix.as_ref()).or(defaults.get("prefix"));
            let base = format!("{uri}/v1/{}", prefix.map_or("", |prefix| prefix.trim_matches('/')));
            let settings = defaults.into_iter().chain(overrides).collect();
            Ok(Configuration { base: base.trim_end_matches('/').to_owned(), settings })
        };
        self.configuration.get_or_try_init(configure).await
    }

    async fn send(&self, request: RequestBuilder) -> Result<Reply> {
        let location = self.location().to_owned();
        let reply = match self.authorizer.send(request).await {
            Ok(answer) => Reply { answer, location },
            Err(error) if error.is_retryable => return Err(Error::retryable(location, error)),
            Err(error) => return Err(Error::storage(location, error)),
        };
        if let Some(pause) = reply.retry_after().filter(|_| reply.answer.is_outage()) {
            // A mistaken date must not shut the catalog out for good.
            *self.retry_after.lock() = Instant::now().checked_add(pause.min(Duration::from_hours(1)));
        }
        Ok(reply)
    }
}

impl Reply {
    pub(super) fn unless_outage(self) -> Result<Self> {
        if self.answer.is_outage() { Err(Error::retryable(&self.location, self.reason())) } else { Ok(self) }
    }

    /// Whether the catalog is known to work on the request no more. A gateway may answer before it has finished.
    pub(super) fn is_final(&self) -> bool {
        !self.answer.is_outage()
            || matches!(self.status(), StatusCode::TOO_MANY_REQUESTS | StatusCode::INTERNAL_SERVER_ERROR)
    }

    pub(super) fn status(&self) -> StatusCode {
        self.answer.status
    }

    /// The body of a success, or else the failure.
    pub(super) fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        if !self.status().is_success() {
            return Err(self.failure());
        }
        serde_json::from_slice(&self.answer.body).map_err(|error| {
            Error::storage(&self.location, format!("its reply is not that of an Iceberg catalog: {error}"))
        })
    }

    /// Whether the catalog itself says that something does not exist. A proxy's 404 must not pass for a dropped table.
    pub(super) fn is_absence(&self) -> bool {
        self.status() == StatusCode::NOT_FOUND && self.error().is_some()
    }

    pub(super) fn failure(&self) -> Error {
        match self.status().as_u16() {
            400 | 422 => Error::Invalid(format!("{} refused the request: {}", self.location, self.reason())),
            401 | 403 | 419 => {
                Error::storage(&self.location, format!("{}; check the database's credentials", self.reason()))
            }
            _ => Error::storage(&self.location, self.reason()),
        }
    }

    /// The header holds seconds or a date.
    fn retry_after(&self) -> Option<Duration> {
        let text = self.answer.headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
        let until_date = || (DateTime::parse_from_rfc2822(text).ok()?.to_utc() - Utc::now()).to_std().ok();
        text.parse().ok().map(Duration::from_secs).or_else(until_date)
    }

    fn error(&self) -> Option<ErrorModel> {
        #[derive(Deserialize)]
        struct Body {
            error: ErrorModel,
        }
        serde_json::from_slice::<Body>(&self.answer.body).ok().map(|body| body.error)
    }

    fn reason(&self) -> String {
        self.answer.reason(self.error().map(|error| error.message))
    }
}

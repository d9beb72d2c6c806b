//! Authorized requests to a REST catalog. No error holds a token or a secret, even if the server repeats one.

use std::collections::HashMap;
use std::error::Error as _;
use std::time::Duration;

use bytes::Bytes;
use iceberg_catalog_rest::ErrorModel;
use reqwest::{Method, RequestBuilder, StatusCode, redirect};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, OnceCell};
use tokio::time::Instant;
use url::Url;

use crate::catalog::{RestOptions, Reveal, SignIn};
use crate::storage::timeout::Timeout;
use crate::{Error, Result};

/// The protocol's status for a token that has expired.
const AUTHENTICATION_TIMEOUT: u16 = 419;
const QUOTED_CHARACTERS: usize = 500;

pub(super) struct Client {
    options: RestOptions,
    http: reqwest::Client,
    pub(super) timeout: Timeout,
    /// What every path but that of the configuration begins with.
    base: OnceCell<String>,
    granted: Mutex<Option<Granted>>,
}

struct Granted {
    token: String,
    renew_at: Option<Instant>,
}

/// Any answer but one that says to try again later.
pub(super) struct Reply {
    pub(super) status: StatusCode,
    body: Bytes,
    /// Where it came from.
    location: String,
    /// What the request was authorized with.
    secret: Option<String>,
}

impl Client {
    pub(super) fn new(options: RestOptions, timeout: Timeout) -> Result<Self> {
        // A redirect could carry a secret to another host.
        let http = reqwest::Client::builder().redirect(redirect::Policy::none());
        let http = http.user_agent(concat!("datafusion-pipes/", env!("CARGO_PKG_VERSION"))).build();
        let http = http.map_err(|error| Error::storage(options.uri.as_str(), error))?;
        Ok(Self { options, http, timeout, base: OnceCell::new(), granted: Mutex::default() })
    }

    pub(super) fn location(&self) -> &str {
        self.options.uri.as_str().trim_end_matches('/')
    }

    pub(super) async fn get(&self, path: &str, query: &[(&str, &str)]) -> Result<Reply> {
        let request = || async { self.send(self.request(Method::GET, path).await?.query(query)).await };
        self.timeout.repeated(self.location(), request).await
    }

    /// Sends a change once. After an error that is retryable, it may yet take effect.
    pub(super) async fn change(&self, method: Method, path: &str, body: Option<String>) -> Result<Reply> {
        let request = async {
            let request = self.request(method, path).await?;
            self.send(match body {
                Some(json) => request.header("Content-Type", "application/json").body(json),
                None => request,
            })
            .await
        };
        self.timeout.once(self.location(), request).await
    }

    async fn request(&self, method: Method, path: &str) -> Result<RequestBuilder> {
        let base = self.base.get_or_try_init(|| self.configure()).await?;
        let request = self.http.request(method, format!("{base}/{path}"));
        Ok(if self.options.vended_credentials {
            request.header("X-Iceberg-Access-Delegation", "vended-credentials")
        } else {
            request
        })
    }

    async fn configure(&self) -> Result<String> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Configuration {
            defaults: HashMap<String, String>,
            overrides: HashMap<String, String>,
        }
        let warehouse: Vec<_> = self.options.warehouse.iter().map(|name| ("warehouse", name)).collect();
        let request = self.http.get(format!("{}/v1/config", self.location())).query(&warehouse);
        let Configuration { defaults, overrides } = self.send(request).await?.parse()?;
        let uri = overrides.get("uri").map_or(self.location(), |uri| uri.trim_end_matches('/'));
        let prefix = overrides.get("prefix").or(self.options.prefix.as_ref()).or(defaults.get("prefix"));
        let base = format!("{uri}/v1/{}", prefix.map_or("", |prefix| prefix.trim_matches('/')));
        Ok(base.trim_end_matches('/').to_owned())
    }

    /// A request that is turned away for its token has had no effect, and goes again with a new one.
    async fn send(&self, request: RequestBuilder) -> Result<Reply> {
        let (token, again) = (self.token(None).await?, request.try_clone());
        let reply = self.send_with(request, token).await?;
        let is_turned_away = matches!(reply.status.as_u16(), 401 | AUTHENTICATION_TIMEOUT);
        if let Some(again) = again.filter(|_| is_turned_away) {
            let token = self.token(reply.secret.as_deref()).await?;
            if token != reply.secret {
                return self.send_with(again, token).await;
            }
        }
        Ok(reply)
    }

    async fn send_with(&self, request: RequestBuilder, token: Option<String>) -> Result<Reply> {
        let request = token.iter().fold(request, RequestBuilder::bearer_auth);
        exchange(request, self.location(), token).await
    }

    async fn token(&self, refused: Option<&str>) -> Result<Option<String>> {
        #[derive(Deserialize)]
        struct Grant {
            access_token: String,
            expires_in: Option<u64>,
        }
        let reveal = |secret: &Reveal| secret().map_err(|error| Error::storage(self.location(), error));
        let (server, client_id, client_secret, scope) = match &self.options.sign_in {
            SignIn::Anonymous => return Ok(None),
            SignIn::Token(token) => return reveal(token).map(Some),
            SignIn::OAuth { server, client_id, client_secret, scope } => {
                (server, client_id, client_secret, scope)
            }
        };
        let mut granted = self.granted.lock().await;
        if let Some(Granted { token, renew_at }) = &*granted
            && refused != Some(token.as_str())
            && renew_at.is_none_or(|due| Instant::now() < due)
        {
            return Ok(Some(token.clone()));
        }
        let server =
            server.as_ref().map_or_else(|| format!("{}/v1/oauth/tokens", self.location()), Url::to_string);
        let secret = reveal(client_secret)?;
        let request = self.http.post(&server).form(&[
            ("grant_type", "client_credentials"),
            ("client_id", client_id.as_str()),
            ("client_secret", secret.as_str()),
            ("scope", scope.as_str()),
        ]);
        let reply = exchange(request, &server, Some(secret)).await?;
        // The parser's error could quote the token.
        let Ok(Grant { access_token, expires_in }) = serde_json::from_slice(&reply.body) else {
            let why = if reply.status.is_success() { "it sent no token".to_owned() } else { reply.reason() };
            return Err(Error::storage(server, format!("signing in as {client_id} failed: {why}")));
        };
        let renew_at = expires_in.and_then(|seconds| renewal_time(Duration::from_secs(seconds)));
        *granted = Some(Granted { token: access_token.clone(), renew_at });
        Ok(Some(access_token))
    }
}

/// When to renew a credential that lasts so long from now.
pub(super) fn renewal_time(lifetime: Duration) -> Option<Instant> {
    Instant::now().checked_add(lifetime / 4 * 3)
}

async fn exchange(request: RequestBuilder, location: &str, secret: Option<String>) -> Result<Reply> {
    let failed = |error: reqwest::Error| {
        // The outer errors only say that a request failed.
        let causes = std::iter::successors(error.source(), |&cause| cause.source());
        let cause = causes.last().map_or_else(|| error.to_string(), ToString::to_string);
        if error.is_builder() { Error::storage(location, cause) } else { Error::retryable(location, cause) }
    };
    let response = request.send().await.map_err(failed)?;
    let status = response.status();
    let reply = Reply {
        status,
        body: response.bytes().await.map_err(failed)?,
        location: location.to_owned(),
        secret,
    };
    if status.is_server_error()
        || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
    {
        return Err(Error::retryable(location, reply.reason()));
    }
    Ok(reply)
}

impl Reply {
    /// The body of a success, or else the failure.
    pub(super) fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        if !self.status.is_success() {
            return Err(self.failure());
        }
        serde_json::from_slice(&self.body).map_err(|error| {
            Error::storage(&self.location, format!("its reply is not that of an Iceberg catalog: {error}"))
        })
    }

    /// Whether the catalog itself says that something does not exist. A proxy's 404 must not pass for a dropped table.
    pub(super) fn is_absence(&self) -> bool {
        self.status == StatusCode::NOT_FOUND && self.error().is_some()
    }

    pub(super) fn failure(&self) -> Error {
        match self.status.as_u16() {
            400 | 422 => Error::Invalid(format!("{} refused the request: {}", self.location, self.reason())),
            401 | 403 | AUTHENTICATION_TIMEOUT => {
                Error::storage(&self.location, format!("{}; check the database's credentials", self.reason()))
            }
            _ => Error::storage(&self.location, self.reason()),
        }
    }

    fn error(&self) -> Option<ErrorModel> {
        #[derive(Deserialize)]
        struct Body {
            error: ErrorModel,
        }
        serde_json::from_slice::<Body>(&self.body).ok().map(|body| body.error)
    }

    fn reason(&self) -> String {
        let text = self
            .error()
            .map_or_else(|| String::from_utf8_lossy(&self.body).into_owned(), |error| error.message);
        let text = self.secret.iter().fold(text, |text, secret| text.replace(secret, "***"));
        let text: String = text.trim().chars().take(QUOTED_CHARACTERS).collect();
        format!("it answered {}{}{text}", self.status, if text.is_empty() { "" } else { ": " })
    }
}

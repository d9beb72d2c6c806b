//! Authorizes requests in the way that a [`SignIn`] says, and renews what that takes.

use std::time::Duration;

use reqwest::{Client, RequestBuilder};
use serde::Deserialize;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::{Aws, Error, OAuthClient, Reply, SignIn, Token, http_client, renewal_time};

/// The status by which Iceberg's protocol says that a token has expired.
const AUTHENTICATION_TIMEOUT: u16 = 419;

/// One identity. It holds no connection, so any runtime may use it.
pub struct Authorizer {
    sign_in: SignIn,
    aws: Aws,
    granted: Mutex<Option<Token>>,
}

impl Authorizer {
    /// Reads no secret yet.
    pub fn new(sign_in: SignIn) -> Self {
        Self { sign_in, aws: Aws::default(), granted: Mutex::default() }
    }

    /// Sends a request. One that is turned away for its token has had no effect, and goes again with a new one.
    pub async fn send(&self, request: RequestBuilder) -> Result<Reply, Error> {
        if let SignIn::SigV4 { service, region } = &self.sign_in {
            let (http, request) = request.build_split();
            let mut request = request?;
            let keys = self.aws.sign(service, region.as_deref(), &mut request).await?;
            return Reply::to(request, &http, keys.session_token).await;
        }
        let again = request.try_clone();
        let reply = send_with(request, self.token(None).await?).await?;
        if let Some(again) = again.filter(|_| matches!(reply.status.as_u16(), 401 | AUTHENTICATION_TIMEOUT)) {
            let token = self.token(reply.secret.as_deref()).await?;
            if token.as_ref().map(|token| &token.value) != reply.secret.as_ref() {
                return send_with(again, token).await;
            }
        }
        Ok(reply)
    }

    /// The bearer token to use now, other than one that was `refused`. For AWS it is the kind that MSK takes.
    pub async fn token(&self, refused: Option<&str>) -> Result<Option<Token>, Error> {
        Ok(Some(match &self.sign_in {
            SignIn::Anonymous => return Ok(None),
            SignIn::Token(token) => Token { value: token().map_err(Error::new)?, renew_at: None },
            SignIn::SigV4 { service, region } => self.aws.connect_token(service, region.as_deref()).await?,
            SignIn::OAuth(client) => {
                let mut granted = self.granted.lock().await;
                let is_good = |Token { value, renew_at }: &Token| {
                    refused != Some(value) && renew_at.is_none_or(|due| Instant::now() < due)
                };
                match granted.clone().filter(is_good) {
                    Some(token) => token,
                    None => granted.insert(grant(client, &http_client()?).await?).clone(),
                }
            }
        }))
    }
}

async fn send_with(request: RequestBuilder, token: Option<Token>) -> Result<Reply, Error> {
    let token = token.map(|token| token.value);
    let (http, request) = token.iter().fold(request, RequestBuilder::bearer_auth).build_split();
    Reply::to(request?, &http, token).await
}

async fn grant(
    OAuthClient { server, id, secret, scope }: &OAuthClient,
    http: &Client,
) -> Result<Token, Error> {
    #[derive(Deserialize)]
    struct Grant {
        access_token: String,
        expires_in: Option<u64>,
    }
    let failed = |why: String, is_outage| {
        Error::new(format!("signing in as {id} failed: {why}, at {server}")).retryable_if(is_outage)
    };
    let secret = secret().map_err(Error::new)?;
    let mut form = vec![("grant_type", "client_credentials"), ("client_id", id), ("client_secret", &secret)];
    form.extend(scope.as_deref().map(|scope| ("scope", scope)));
    let request = http.post(server.clone()).form(&form).build()?;
    let reply = Reply::to(request, http, Some(secret)).await;
    let reply = reply.map_err(|error| failed(error.to_string(), error.is_retryable))?;
    // The parser's error could quote the token.
    let Ok(Grant { access_token, expires_in }) = serde_json::from_slice(&reply.body) else {
        let why = if reply.status.is_success() { "it sent no token".to_owned() } else { reply.reason(None) };
        return Err(failed(why, reply.is_outage()));
    };
    Ok(Token { value: access_token, renew_at: expires_in.map(Duration::from_secs).and_then(renewal_time) })
}

//! The process's AWS identity, found as AWS's own tools find it, and its signatures.

mod chain;
mod host;

use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::request::Parts;
use reqsign_aws_v4::{Credential, PayloadHash, PercentEncodingMode, RequestSigner, SharedConfig};
use reqsign_core::Signer;
use reqsign_core::hash::hex_sha256;
use reqwest::{Body, Method, Request};

use self::chain::Chain;
use self::host::Host;
use crate::{Error, Token, renewal_time};

/// The longest that MSK allows.
const TOKEN_LIFETIME: Duration = Duration::from_mins(15);

/// Keys from the environment, a profile, a web identity, or the role of the container or the machine.
#[derive(Clone, Debug)]
pub struct Aws(Signer<Credential>);

/// What the environment or else the current profile says about where AWS is.
#[derive(Default)]
#[expect(missing_docs, reason = "the names say it all")]
pub struct Profile {
    pub region: Option<String>,
    pub endpoint: Option<String>,
}

impl Profile {
    /// Empty if the profile cannot be read. The search for its keys then says why.
    pub fn current() -> Self {
        // It reads two small files, and waits for nothing.
        futures::executor::block_on(async {
            let (config, context) = (SharedConfig::new(), Host::context());
            let profile = config.load(&context).await.ok();
            Self {
                region: config.resolve_region(&context).await.ok().flatten(),
                endpoint: profile.and_then(|profile| profile.endpoint_url().map(str::to_owned)),
            }
        })
    }
}

impl Default for Aws {
    fn default() -> Self {
        Self(Signer::new(Host::context(), Chain::default(), RequestSigner::new("", "")))
    }
}

impl Aws {
    /// The keys to use now. Temporary ones are renewed two minutes before their end.
    pub async fn keys(&self) -> Result<Credential, Error> {
        self.0.credential_for(None).await.map_err(|error| {
            let message = format!(
                "no AWS credentials could be had ({error}); set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or \
                 AWS_PROFILE, or give the process a role"
            );
            Error::new(message).retryable_if(error.is_retryable())
        })
    }

    /// Signs a request to any service but S3. Returns the keys that it used.
    pub(crate) async fn sign(
        &self,
        service: &str,
        region: Option<&str>,
        request: &mut Request,
    ) -> Result<Credential, Error> {
        let body = request.body().and_then(Body::as_bytes).unwrap_or_default();
        let mut head = head(request.method().clone(), request.url().as_str(), body)?;
        head.headers = request.headers().clone();
        let keys = self.keys().await?;
        let signer = self.signer(service, &known(region)?);
        signer.sign_with_credential(&mut head, &keys, None).await.map_err(Error::new)?;
        *request.headers_mut() = head.headers;
        Ok(keys)
    }

    /// A presigned URL that lets its bearer connect to a Kafka cluster. Nothing is ever sent to it.
    pub(crate) async fn connect_token(&self, service: &str, region: Option<&str>) -> Result<Token, Error> {
        let (region, keys) = (known(region)?, self.keys().await?);
        let left =
            keys.expires_in.map(|end| end.as_system_time().elapsed().err().map(|ahead| ahead.duration()));
        // Short of the keys' own end, which the signer checks a moment later.
        let lifetime =
            left.map_or(TOKEN_LIFETIME, |left| TOKEN_LIFETIME.min(left.unwrap_or_default() / 10 * 9));
        let url = format!("https://kafka.{region}.amazonaws.com/?Action={service}%3AConnect");
        let mut head = head(Method::GET, &url, &[])?;
        let signer = self.signer(service, &region);
        signer.sign_with_credential(&mut head, &keys, Some(lifetime)).await.map_err(Error::new)?;
        let url = format!("{}&User-Agent=datafusion-pipes", head.uri);
        Ok(Token { value: URL_SAFE_NO_PAD.encode(url), renew_at: renewal_time(lifetime) })
    }

    fn signer(&self, service: &str, region: &str) -> Signer<Credential> {
        let signer =
            RequestSigner::new(service, region).with_percent_encoding_mode(PercentEncodingMode::Double);
        self.0.clone().with_request_signer(signer)
    }
}

fn known(region: Option<&str>) -> Result<String, Error> {
    let region = region.map(str::to_owned).or_else(|| Profile::current().region);
    region.ok_or_else(|| Error::new("a signature needs a region; give signing_region, or set AWS_REGION"))
}

fn head(method: Method, url: &str, body: &[u8]) -> Result<Parts, Error> {
    let hash = hex_sha256(&Host, body).and_then(PayloadHash::new).map_err(Error::new)?;
    let request = http::Request::builder().method(method).uri(url).extension(hash).body(());
    Ok(request.map_err(Error::new)?.into_parts().0)
}

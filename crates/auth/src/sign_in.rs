//! How to sign in. These types exist in every build, so that any build can read a warehouse's definitions.

use std::sync::Arc;

use url::Url;

/// Reads a secret as it is now, or says why it cannot.
pub type Reveal = Arc<dyn Fn() -> Result<String, String> + Send + Sync>;

/// How requests are authorized.
#[derive(Clone)]
pub enum SignIn {
    /// They are not.
    Anonymous,
    /// With a bearer token, which is read anew for each request.
    Token(Reveal),
    /// With tokens that an OAuth server grants.
    OAuth(Box<OAuthClient>),
    /// With the signature of the process's AWS identity.
    SigV4 {
        /// The name under which the service takes signatures.
        service: String,
        /// The region, unless it is that of the environment or the profile.
        region: Option<String>,
    },
}

/// The client credentials of OAuth 2.
#[derive(Clone)]
pub struct OAuthClient {
    /// The token endpoint.
    pub server: Url,
    /// The client's id.
    pub id: String,
    /// Its secret.
    pub secret: Reveal,
    /// The scope to ask for.
    pub scope: Option<String>,
}

//! How to reach a REST catalog. These types exist in every build, so that any build can read a warehouse's definitions.

use std::sync::Arc;

use url::Url;

use crate::BoxError;

/// Reads a secret as it is now.
pub type Reveal = Arc<dyn Fn() -> Result<String, BoxError> + Send + Sync>;

/// Where a REST catalog is, and how to sign in.
#[derive(Clone)]
pub struct RestOptions {
    /// What comes before `/v1`. Messages show it.
    pub uri: Url,
    /// Which of its warehouses to ask for.
    pub warehouse: Option<String>,
    /// What follows `/v1` in every path, unless the catalog overrides it.
    pub prefix: Option<String>,
    /// How requests are authorized.
    pub sign_in: SignIn,
    /// Whether to ask it for the credentials of each table's files.
    pub vended_credentials: bool,
}

/// How requests to a REST catalog are authorized.
#[derive(Clone)]
pub enum SignIn {
    /// They are not.
    Anonymous,
    /// With a bearer token, which is read anew for each request.
    Token(Reveal),
    /// With tokens that an OAuth server grants for a client's credentials.
    OAuth {
        /// The token endpoint, unless it is the catalog's own.
        server: Option<Url>,
        /// The client's id.
        client_id: String,
        /// Its secret.
        client_secret: Reveal,
        /// The scope to ask for.
        scope: String,
    },
}

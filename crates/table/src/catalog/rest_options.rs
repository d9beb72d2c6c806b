//! How to reach a REST catalog. It exists in every build, so that any build can read a warehouse's definitions.

use datafusion_pipes_auth::SignIn;
use url::Url;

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

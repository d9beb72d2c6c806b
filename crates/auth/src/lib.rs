//! Internal to datafusion-pipes: OAuth tokens and AWS signatures, for catalogs, stores and brokers.
//!
//! Secrets are read when they are needed and stay in memory. No error holds one, even if a server repeats it.

#[cfg(feature = "client")]
mod authorizer;
#[cfg(feature = "client")]
mod aws;
#[cfg(feature = "client")]
mod exchange;
mod sign_in;
#[cfg(feature = "client")]
mod token;

#[cfg(feature = "client")]
pub use authorizer::Authorizer;
#[cfg(feature = "client")]
pub use aws::{Aws, Profile};
#[cfg(feature = "client")]
pub use exchange::{Error, Reply, http_client};
pub use sign_in::{OAuthClient, Reveal, SignIn};
#[cfg(feature = "client")]
pub use token::{Token, renewal_time};

//! A bearer token, and when to renew it.

use std::time::Duration;

use tokio::time::Instant;

/// A bearer token.
#[derive(Clone)]
pub struct Token {
    /// The secret itself.
    pub value: String,
    /// When to ask for the next, if its lifetime is known.
    pub renew_at: Option<Instant>,
}

/// When to renew a credential that lasts so long from now.
pub fn renewal_time(lifetime: Duration) -> Option<Instant> {
    Instant::now().checked_add(lifetime / 4 * 3)
}

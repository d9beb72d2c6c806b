//! What can go wrong before the first request.

use std::io;
use std::net::SocketAddr;

/// Why a server could not be set up. No message holds a secret.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A key, a token, a certificate or a limit is not usable.
    #[error("{0}")]
    Invalid(String),
    /// The address can be reached from other machines, and producers need no credentials.
    #[error(
        "{0} is not a loopback address, so anyone who reaches it could write to the tables; \
         give producers credentials, or listen on 127.0.0.1"
    )]
    Exposed(SocketAddr),
    /// The address could not be bound.
    #[error("cannot listen on {0}: {1}")]
    Bind(SocketAddr, io::Error),
    /// The warehouse could not be read or written.
    #[error(transparent)]
    Warehouse(#[from] datafusion_pipes::Error),
}

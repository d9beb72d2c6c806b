//! Accepts connections, within their limit, until it is told to shut down.

mod connection;
mod tls;
mod watched;

use std::fmt::{self, Debug, Formatter};
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::http::header;
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use self::connection::Connection;
pub use self::tls::Tls;
use crate::Error;
use crate::budget::Budget;
use crate::refusal::Refusal;
use crate::routes::{self, Shared};

/// How many connections past the limit may be being told so. Any more are closed unanswered.
const REFUSALS: usize = 64;
const BACKLOG: u32 = 4096;
/// Accepting fails when the process has no file left to open, which takes a while to change.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A bound address, which answers once it is told to [`serve`](Self::serve).
#[must_use]
pub struct Listener {
    shared: Arc<Shared>,
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<Tls>,
}

impl Listener {
    pub(crate) fn bind(shared: Arc<Shared>, address: SocketAddr, tls: Option<Tls>) -> Result<Self, Error> {
        let bound = bind(address).and_then(|socket| Ok((socket.local_addr()?, socket)));
        let (address, socket) =
            bound.map_err(|error| Error::new(format_args!("cannot listen on {address}: {error}")))?;
        if tls.is_none() && !address.ip().to_canonical().is_loopback() {
            tracing::warn!("without TLS, credentials and rows can be read on their way to {address}");
        }
        Ok(Self { shared, socket, address, tls })
    }

    /// With the port that was chosen, if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `shutdown` is ready, and then finishes the requests that are under way.
    ///
    /// Call `Pipes::shutdown` afterwards, to commit what they brought.
    pub async fn serve(self, shutdown: impl Future<Output = ()>) {
        let Self { shared, socket, tls, .. } = self;
        let router = routes::router(&shared).fallback_service(routes::refusing(&shared, Refusal::no_route()));
        let (refusals, mut connections) = (Budget::new(REFUSALS, "refusals"), JoinSet::new());
        let mut shutdown = pin!(shutdown);
        loop {
            let accepted = tokio::select! {
                () = &mut shutdown => break,
                Some(_) = connections.join_next() => continue,
                accepted = socket.accept() => accepted,
            };
            let stream = match accepted {
                Ok((stream, _)) => stream,
                Err(error) => {
                    tracing::warn!(%error, "a connection could not be accepted");
                    sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            let (lease, router) = match shared.connections.take(1) {
                Ok(lease) => (Ok(lease), router.clone()),
                Err(refusal) => {
                    (refusals.take(1), routes::refusing(&shared, ([(header::CONNECTION, "close")], refusal)))
                }
            };
            if let Ok(lease) = lease {
                connections.spawn(Connection::new(&shared, router, lease).serve(stream, tls.clone()));
            }
        }
        drop(socket);
        shared.closing.cancel();
        let finishing = async { while connections.join_next().await.is_some() {} };
        if timeout(shared.limits.shutdown_wait, finishing).await.is_err() {
            tracing::warn!(connections = connections.len(), "the shutdown cut off unfinished requests");
            connections.shutdown().await;
        }
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // So that a restarted server gets its port back at once. On Windows this would let others take it.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

impl Debug for Listener {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.debug_struct("Listener").field("address", &self.address).finish_non_exhaustive()
    }
}

//! Sets up a server, and holds what its requests share.

use std::fmt::{self, Debug, Formatter};
use std::net::SocketAddr;
use std::num::NonZero;
use std::sync::Arc;
use std::thread::available_parallelism;

use axum::Router;
use datafusion_pipes::Pipes;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::auth::Signer;
use crate::budget::Budget;
use crate::channels::{RecentRequests, Seats};
use crate::metrics::Requests;
use crate::stage::Stage;
use crate::{Credentials, Error, Limits, Listener, Tls, routes};

/// The ingest protocol, SQL, health and metrics, over one [`Pipes`].
///
/// It neither runs pipelines nor shuts the pipes down; its owner does.
pub struct Server {
    shared: Arc<Shared>,
}

/// The options of a [`Server`].
#[derive(Debug, Clone)]
#[must_use]
pub struct ServerBuilder {
    pipes: Pipes,
    credentials: Credentials,
    limits: Limits,
    database_aliases: Vec<String>,
}

pub(crate) struct Shared {
    pub(crate) pipes: Pipes,
    pub(crate) credentials: Credentials,
    pub(crate) signer: Signer,
    pub(crate) limits: Limits,
    pub(crate) database_aliases: Vec<String>,
    pub(crate) memory: Budget,
    pub(crate) connections: Budget,
    /// One permit for each core.
    pub(crate) decoders: Arc<Semaphore>,
    pub(crate) seats: Seats,
    pub(crate) recent: RecentRequests,
    pub(crate) stage: Stage,
    pub(crate) requests: Requests,
    /// Cancelled when the listener begins to shut down.
    pub(crate) closing: CancellationToken,
}

impl Server {
    /// Starts with no credentials and the default limits.
    pub fn builder(pipes: &Pipes) -> ServerBuilder {
        ServerBuilder {
            pipes: pipes.clone(),
            credentials: Credentials::default(),
            limits: Limits::default(),
            database_aliases: Vec::new(),
        }
    }

    /// Every route, to merge into an application's router. Snowflake's clients need them at the root.
    ///
    /// An application that has its own `/healthz`, `/metrics` or `/sql` makes this its `fallback_service` instead.
    ///
    /// All the checks and limits hold, except those on connections, headers and the address, which are the
    /// application's. **Without [`Credentials`], serve it on loopback only.**
    pub fn router(&self) -> Router {
        routes::router(&self.shared)
    }

    /// Binds `address`. One that is not loopback is refused unless producers need credentials.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn listen(self, address: SocketAddr, tls: Option<Tls>) -> Result<Listener, Error> {
        self.shared.credentials.check_may_listen_on(address)?;
        Listener::bind(self.shared, address, tls)
    }
}

impl ServerBuilder {
    /// Sets who may use the server.
    pub fn credentials(self, credentials: Credentials) -> Self {
        Self { credentials, ..self }
    }

    /// Sets the most that it takes on.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Lets producers call the database `lake` by `name`, such as the one that it had in Snowflake.
    pub fn database_alias(mut self, name: impl Into<String>) -> Self {
        self.database_aliases.push(name.into());
        self
    }

    /// Reads the warehouse's signing secret, and makes it if this is the first server.
    pub async fn build(self) -> Result<Server, Error> {
        let Self { pipes, credentials, limits, database_aliases } = self;
        limits.check()?;
        credentials.check_admins_differ()?;
        let shared = Shared {
            signer: Signer::of(&pipes).await?,
            memory: Budget::new(limits.request_memory_bytes, "bytes of requests in memory"),
            connections: Budget::new(limits.connections, "connections"),
            decoders: Arc::new(Semaphore::new(available_parallelism().map_or(1, NonZero::get))),
            seats: Seats::new(&limits),
            recent: RecentRequests::default(),
            stage: Stage::new(&limits),
            requests: Requests::default(),
            closing: CancellationToken::new(),
            pipes,
            credentials,
            limits,
            database_aliases,
        };
        Ok(Server { shared: Arc::new(shared) })
    }
}

impl Debug for Server {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.debug_struct("Server").field("limits", &self.shared.limits).finish_non_exhaustive()
    }
}

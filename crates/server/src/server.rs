//! Sets up a server.

use std::fmt::{self, Debug, Formatter};
use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use datafusion_pipes::Pipes;
use tokio_util::sync::CancellationToken;

use crate::auth::{Auth, Signer};
use crate::budget::Budget;
use crate::channels::{Channels, RecentRequests, Slots};
use crate::payload::Decoder;
use crate::routes::{self, Requests, Shared};
use crate::stage::Stage;
use crate::{Credentials, Error, Limits, Listener, Tls};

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
        self.shared.auth.credentials.check_may_listen_on(address)?;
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
        let auth = Arc::new(Auth { credentials, signer: Signer::of(&pipes).await? });
        let memory = Budget::new(limits.request_memory_bytes, "bytes of requests in memory");
        let (stage, closing) = (Arc::new(Stage::new(&limits)), CancellationToken::new());
        let decoder =
            Decoder::new(Arc::clone(&auth), Arc::clone(&stage), memory.clone(), limits.decompressed_bytes);
        let channels = Channels {
            pipes: pipes.clone(),
            limits: limits.clone(),
            decoder: Arc::new(decoder),
            stage: Arc::clone(&stage),
            slots: Slots::new(&limits),
            recent: RecentRequests::default(),
            closing: closing.clone(),
        };
        let connections = Budget::new(limits.connections, "connections");
        let requests = Requests::default();
        let shared = Shared {
            pipes,
            auth,
            limits,
            database_aliases,
            memory,
            connections,
            channels,
            stage,
            requests,
            closing,
        };
        Ok(Server { shared: Arc::new(shared) })
    }
}

impl Debug for Server {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.debug_struct("Server").field("limits", &self.shared.limits).finish_non_exhaustive()
    }
}

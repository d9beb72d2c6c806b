//! A running server over a scratch warehouse, and the requests of a producer.

use std::fmt::Write;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use datafusion_pipes::Pipes;
use datafusion_pipes::datafusion::arrow::array::Array;
use datafusion_pipes::datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_pipes_server::{Credentials, Limits, Server, Tls};
use reqwest::header::HeaderMap;
use reqwest::{Client, Method, RequestBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

pub(crate) const SCHEMA: &str = "databases/lake/schemas/public";
pub(crate) const PIPE: &str = "databases/lake/schemas/public/pipes/p";
pub(crate) const SOON: Duration = Duration::from_millis(20);
pub(crate) const NEVER: Duration = Duration::from_hours(1);

/// How to start a server. Its warehouse has a table `t (id)` and a pipe `p` into it.
#[derive(Clone)]
pub(crate) struct Setup {
    pub(crate) folder: Arc<TempDir>,
    pub(crate) interval: Duration,
    pub(crate) credentials: Credentials,
    pub(crate) limits: Limits,
    pub(crate) tls: Option<Tls>,
    /// What the fixture's own requests send.
    pub(crate) token: Option<String>,
}

pub(crate) struct Fixture {
    pub(crate) setup: Setup,
    pub(crate) context: SessionContext,
    pub(crate) pipes: Pipes,
    pub(crate) address: SocketAddr,
    client: Client,
    stop: oneshot::Sender<()>,
    serving: JoinHandle<()>,
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) text: String,
}

impl Setup {
    pub(crate) fn new(interval: Duration) -> Self {
        let (folder, credentials) = (Arc::new(TempDir::new().unwrap()), Credentials::default());
        Self { folder, interval, credentials, limits: Limits::default(), tls: None, token: None }
    }

    pub(crate) fn limit(mut self, change: impl FnOnce(&mut Limits)) -> Self {
        change(&mut self.limits);
        self
    }

    /// As another process would open the warehouse.
    pub(crate) async fn pipes(&self) -> Pipes {
        self.install(&SessionContext::new()).await
    }

    async fn install(&self, context: &SessionContext) -> Pipes {
        let builder = Pipes::builder(self.folder.path().to_str().unwrap()).commit_interval(self.interval);
        let pipes = Box::pin(builder.install(context)).await.unwrap();
        let setup = "CREATE TABLE IF NOT EXISTS t (id INT);
            CREATE PIPE IF NOT EXISTS p AS COPY INTO t (id) FROM (
              SELECT $1:id::INT FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING')) WHERE $1:skip IS NULL)";
        pipes.sql(setup).await.unwrap();
        pipes
    }

    pub(crate) async fn start(self) -> Fixture {
        let context = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(2));
        let pipes = self.install(&context).await;
        let builder =
            Server::builder(&pipes).credentials(self.credentials.clone()).limits(self.limits.clone());
        let server = builder.database_alias("Analytics").build().await.unwrap();
        let listener = server.listen(([127, 0, 0, 1], 0).into(), self.tls.clone()).unwrap();
        let ((stop, stopped), address) = (oneshot::channel(), listener.address());
        let serving = tokio::spawn(listener.serve(async { _ = stopped.await }));
        Fixture { setup: self, context, pipes, address, client: client().build().unwrap(), stop, serving }
    }
}

impl Fixture {
    pub(crate) async fn new(interval: Duration) -> Self {
        Setup::new(interval).start().await
    }

    /// Shuts down as the program does, and gives what is needed to start again.
    pub(crate) async fn stop(self) -> Setup {
        self.stop.send(()).unwrap();
        self.serving.await.unwrap();
        self.pipes.shutdown().await.unwrap();
        self.setup
    }

    pub(crate) fn anonymous(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("http://{}{path}", self.address))
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.setup.token.iter().fold(self.anonymous(method, path), RequestBuilder::bearer_auth)
    }

    pub(crate) fn post(&self, path: &str) -> RequestBuilder {
        self.request(Method::POST, path)
    }

    pub(crate) fn channel(&self, method: Method, channel: &str) -> RequestBuilder {
        self.request(method, &format!("/v2/streaming/{PIPE}/channels/{channel}"))
    }

    /// Gives the first continuation token.
    pub(crate) async fn open(&self, channel: &str) -> String {
        send(self.channel(Method::PUT, channel)).await.next_token()
    }

    pub(crate) fn rows(&self, channel: &str, token: &str) -> RequestBuilder {
        self.post(&format!("/v2/streaming/data/{PIPE}/channels/{channel}/rows?continuationToken={token}"))
    }

    /// The offset token is the end of `ids`.
    pub(crate) async fn append(&self, channel: &str, token: &str, ids: Range<u32>) -> Reply {
        send(self.rows(channel, token).query(&[("endOffsetToken", ids.end)]).body(records(ids))).await
    }

    pub(crate) async fn status(&self, channel: &str) -> Value {
        let request = self.post(&format!("/v2/streaming/{PIPE}:bulk-channel-status"));
        send(request.json(&json!({ "channel_names": [channel] }))).await.ok()["channel_statuses"][channel]
            .take()
    }

    pub(crate) async fn wait_for_offset(&self, channel: &str, offset: &str) {
        until(async || self.status(channel).await["last_committed_offset_token"] == offset).await;
    }

    pub(crate) async fn metrics(&self) -> String {
        send(self.request(Method::GET, "/metrics")).await.text
    }

    /// The value of the series that is written so, less its prefix.
    pub(crate) async fn metric(&self, series: &str) -> Option<f64> {
        let (metrics, start) = (self.metrics().await, format!("dfpipe_{series} "));
        metrics.lines().find_map(|line| line.strip_prefix(&start)).map(|value| value.parse().unwrap())
    }

    pub(crate) async fn wait_for_metric(&self, series: &str, is_reached: impl Fn(f64) -> bool) {
        until(async || self.metric(series).await.is_some_and(&is_reached)).await;
    }

    /// A connection on which `bytes` have been sent.
    pub(crate) async fn connect(&self, bytes: impl AsRef<[u8]>) -> TcpStream {
        let mut stream = TcpStream::connect(self.address).await.unwrap();
        stream.write_all(bytes.as_ref()).await.unwrap();
        stream
    }

    pub(crate) async fn assert_landed(&self, expected: Range<u32>) {
        assert_landed(&self.pipes, expected).await;
    }
}

impl Reply {
    #[track_caller]
    pub(crate) fn ok(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text);
        serde_json::from_str(&self.text).unwrap()
    }

    #[track_caller]
    pub(crate) fn next_token(&self) -> String {
        self.ok()["next_continuation_token"].as_str().unwrap().to_owned()
    }

    /// Checks for an error in the protocol's form, with `text` in its code or its message.
    #[track_caller]
    pub(crate) fn refused(&self, status: u16, text: &str) {
        assert!(
            self.status == status && self.text.contains(text),
            "expected {status} and {text:?}: {self:?}"
        );
        let body: Value = serde_json::from_str(&self.text).unwrap();
        assert!(
            body["code"].is_string() && body["code"] == body["error_code"] && body["message"].is_string()
        );
    }
}

pub(crate) fn client() -> reqwest::ClientBuilder {
    Client::builder().no_proxy().tls_built_in_root_certs(false).timeout(Duration::from_mins(2))
}

pub(crate) async fn send(request: RequestBuilder) -> Reply {
    let response = request.send().await.unwrap();
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    Reply { status, headers, text: response.text().await.unwrap() }
}

/// The start of a request to append `length` bytes, as it is on the wire.
pub(crate) fn append_head(channel: &str, query: &str, length: usize) -> String {
    let target = format!("/v2/streaming/data/{PIPE}/channels/{channel}/rows?{query}");
    format!(
        "POST {target} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n"
    )
}

/// All that the server says before it closes the connection.
pub(crate) async fn read_all(stream: &mut TcpStream) -> String {
    let mut text = String::new();
    tokio::time::timeout(Duration::from_mins(1), stream.read_to_string(&mut text)).await.unwrap().unwrap();
    text
}

pub(crate) fn records(ids: Range<u32>) -> String {
    ids.fold(String::new(), |mut text, id| {
        writeln!(text, "{{\"id\": {id}}}").unwrap();
        text
    })
}

pub(crate) fn gzip(text: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, text.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub(crate) fn zstd(text: impl AsRef<[u8]>) -> Vec<u8> {
    zstd::encode_all(text.as_ref(), 1).unwrap()
}

/// The first column of a query's rows, as text.
pub(crate) async fn column(pipes: &Pipes, sql: &str) -> Vec<String> {
    let mut values = Vec::new();
    for batch in pipes.sql(sql).await.unwrap().collect().await.unwrap() {
        let texts = datafusion_pipes::render::to_text(batch.column(0)).unwrap();
        values.extend((0..texts.len()).map(|row| texts.value(row).to_owned()));
    }
    values
}

pub(crate) async fn assert_landed(pipes: &Pipes, expected: Range<u32>) {
    let expected: Vec<_> = expected.map(|id| id.to_string()).collect();
    assert_eq!(column(pipes, "SELECT id FROM t ORDER BY id").await, expected);
}

pub(crate) async fn until(is_so: impl AsyncFn() -> bool) {
    let waiting = async {
        while !is_so().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_mins(1), waiting).await.unwrap();
}

//! A REST catalog, an OAuth server and just enough of S3, on one loopback port. All credentials are made up.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::extract::{Path, Query, Request, State};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use axum::{Form, Json, Router};
use datafusion_pipes::iceberg::spec::UnboundPartitionSpec;
use datafusion_pipes::iceberg::spec::{
    FormatVersion, Schema, SortOrder, TableMetadata, TableMetadataBuilder,
};
use datafusion_pipes::iceberg::{TableRequirement, TableUpdate};
use parking_lot::{Mutex, MutexGuard};
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::oneshot;
use uuid::Uuid;

/// How every credential that it issues or accepts begins.
pub(crate) const SECRET: &str = "hush";
/// How a session token ends that is good for data files. No other is.
const FOR_DATA: &str = "-data";

/// What becomes of a commit.
pub(super) enum Fault {
    /// It is applied, and the answer is 504.
    LoseReply,
    /// It is dropped, and the answer is 504.
    Discard,
    /// The answer is 504, another engine sets a property, and it is applied just before the next commit.
    Delay,
    /// It waits until the sender is dropped.
    Hold(oneshot::Receiver<()>),
}

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a switch of its own")]
pub(crate) struct Catalog {
    /// For the next commits.
    pub(super) faults: VecDeque<Fault>,
    /// While set, commits are never answered. They are applied first if it is true.
    pub(super) silence: Option<bool>,
    /// Whether the next request to the catalog is never answered.
    pub(super) ignores_next: bool,
    /// While set, the catalog answers everything with 503.
    pub(super) is_down: bool,
    /// While set, the store does.
    pub(super) store_is_down: bool,
    /// If set, requests need a token, and tables are in the store, which needs vended keys. Both last so long.
    pub(super) lifetime: Option<Duration>,
    /// Whether replies leave out how long a credential lasts.
    pub(super) hides_lifetime: bool,
    /// When each credential was issued.
    pub(super) issued: HashMap<String, Instant>,
    /// How many requests were turned away for their credentials.
    pub(super) refusals: usize,
    /// If set, every new table gets this folder.
    pub(super) shared_folder: Option<&'static str>,
    /// Whether it numbers its metadata files, and pauses between checking a commit and applying it, as SeaweedFS does.
    pub(super) takes_two_steps: bool,
    /// Whether it fails on a removal of several snapshots, as Iceberg's Java library did up to 1.8.
    pub(super) is_old_java: bool,
    /// While set, it fails on any removal of snapshots.
    pub(super) cannot_expire: bool,
    /// The `Retry-After` of a 429 for the next request.
    pub(super) throttle: Option<String>,
    /// The `defaults` and the `overrides` of its configuration, and the `config` of every table.
    pub(super) settings: [HashMap<String, String>; 3],
    /// The method of each request that reached it, and when that was.
    pub(super) requests: Vec<(Method, Instant)>,
    /// The headers of the last upload.
    pub(super) upload: HeaderMap,
    /// Where new tables go.
    pub(crate) folder: String,
    pub(crate) contents: Contents,
    pub(super) objects: BTreeMap<String, Bytes>,
    uri: String,
    delayed: Option<(Name, Commit)>,
}

#[derive(Clone, Default)]
pub(crate) struct Contents {
    namespaces: BTreeSet<String>,
    tables: BTreeMap<Name, (u32, TableMetadata)>,
}

type Name = (String, String);
type Shared = Arc<Mutex<Catalog>>;

#[derive(Deserialize)]
struct Commit {
    requirements: Vec<TableRequirement>,
    updates: Vec<TableUpdate>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Creation {
    name: String,
    schema: Schema,
    partition_spec: Option<UnboundPartitionSpec>,
    properties: HashMap<String, String>,
}

pub(crate) struct Mock {
    catalog: Shared,
    _folder: TempDir,
}

impl Mock {
    pub(crate) async fn start() -> Self {
        Self::behind(|routes| routes).await
    }

    /// `wrap` puts something between it and its clients.
    pub(crate) async fn behind(wrap: impl FnOnce(Router) -> Router) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let folder = TempDir::new().unwrap();
        let catalog = Arc::new(Mutex::new(Catalog {
            uri: format!("http://{}", listener.local_addr().unwrap()),
            folder: format!("file://{}", folder.path().display()),
            ..Catalog::default()
        }));
        let routes = Router::new()
            .route("/v1/config", get(configuration))
            .route("/v1/main/namespaces", get(list_namespaces).post(create_namespace))
            .route("/v1/main/namespaces/{namespace}", any(namespace))
            .route("/v1/main/namespaces/{namespace}/tables", get(list_tables).post(create_table))
            .route(
                "/v1/main/namespaces/{namespace}/tables/{table}",
                get(load).post(commit).delete(drop_table),
            )
            .layer(from_fn_with_state(Arc::clone(&catalog), admit))
            .route("/v1/oauth/tokens", post(sign_in))
            .route("/bucket", get(list_objects).post(delete_objects))
            .route("/bucket/{*key}", any(object))
            .with_state(Arc::clone(&catalog));
        let routes = wrap(routes);
        tokio::spawn(async { axum::serve(listener, routes).await });
        Self { catalog, _folder: folder }
    }

    pub(crate) fn uri(&self) -> String {
        self.state().uri.clone()
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, Catalog> {
        self.catalog.lock()
    }

    /// The statement that makes it the database `prod`.
    pub(crate) fn definition(&self, options: &str) -> String {
        format!(
            "CREATE OR REPLACE DATABASE prod WITH (catalog = 'rest', uri = '{}' {options})",
            self.state().uri
        )
    }
}

impl Catalog {
    fn issue(&mut self) -> String {
        let credential = format!("{SECRET}{}", Uuid::new_v4().simple());
        self.issued.insert(credential.clone(), Instant::now());
        credential
    }

    fn accepts(&mut self, credential: &str) -> bool {
        let is_fresh = |lifetime| self.issued.get(credential).is_some_and(|at| at.elapsed() < lifetime);
        let is_accepted = self.lifetime.is_none_or(is_fresh);
        self.refusals += usize::from(!is_accepted);
        is_accepted
    }

    /// The store's answer to a request for these objects, unless it may go on.
    fn refusal(&mut self, headers: &HeaderMap, keys: &[&str]) -> Option<Response> {
        let token = header(headers, "x-amz-security-token");
        if self.store_is_down {
            return Some(StatusCode::SERVICE_UNAVAILABLE.into_response());
        }
        if !self.accepts(token.trim_end_matches(FOR_DATA)) {
            let echo = format!("<Error><Code>ExpiredToken</Code><Token-0>{token}</Token-0></Error>");
            return Some((StatusCode::BAD_REQUEST, echo).into_response());
        }
        let is_denied = keys.iter().any(|key| key.contains("/data/") != token.ends_with(FOR_DATA));
        is_denied.then(|| StatusCode::FORBIDDEN.into_response())
    }

    /// The metadata of a table in the schema `sales`.
    pub(super) fn table(&self, name: &str) -> &TableMetadata {
        &self.contents.tables[&("sales".to_owned(), name.to_owned())].1
    }

    /// Makes a table in `sales` look as if another engine had created it.
    pub(super) fn disown(&mut self, name: &str) {
        let removals = self.table(name).properties().keys().cloned().collect();
        let updates = vec![TableUpdate::RemoveProperties { removals }];
        self.apply(&("sales".to_owned(), name.to_owned()), Commit { requirements: Vec::new(), updates });
    }

    fn describe(&mut self, name: &Name) -> Response {
        let Some((version, metadata)) = self.contents.tables.get(name) else { return absent() };
        let data = format!("{}/data", metadata.location());
        let file = if self.takes_two_steps {
            format!("v{version}")
        } else {
            format!("{version}-{}", metadata.uuid())
        };
        let location = format!("{}/metadata/{file}.metadata.json", metadata.location());
        let mut reply =
            json!({ "metadata-location": location, "metadata": metadata, "config": self.settings[2] });
        if let Some(lifetime) = self.lifetime {
            let mut keys = json!({
                "s3.access-key-id": "made-up", "s3.secret-access-key": self.issue(), "s3.session-token": self.issue(),
            });
            if !self.hides_lifetime {
                let end = (chrono::Utc::now() + lifetime).timestamp_millis();
                keys["s3.session-token-expires-at-ms"] = json!(end.to_string());
            }
            reply["config"] = json!({ "s3.endpoint": self.uri, "client.region": "nowhere" });
            let mut for_data = keys.clone();
            for_data["s3.session-token"] = json!(self.issue() + FOR_DATA);
            reply["storage-credentials"] =
                json!([{ "prefix": "s3://bucket", "config": keys }, { "prefix": data, "config": for_data }]);
        }
        Json(reply).into_response()
    }

    fn apply(&mut self, name: &Name, commit: Commit) -> Response {
        match self.check(name, commit) {
            Ok(next) => self.store(name, next),
            Err(refusal) => *refusal,
        }
    }

    fn check(
        &self,
        name: &Name,
        Commit { requirements, updates }: Commit,
    ) -> Result<TableMetadata, Box<Response>> {
        let (_, metadata) = self.contents.tables.get(name).ok_or_else(absent)?;
        let most = if self.cannot_expire {
            0
        } else if self.is_old_java {
            1
        } else {
            usize::MAX
        };
        if updates.iter().any(
            |it| matches!(it, TableUpdate::RemoveSnapshots { snapshot_ids } if snapshot_ids.len() > most),
        ) {
            return Err(failure(StatusCode::INTERNAL_SERVER_ERROR, "invalid set of snapshot ids").into());
        }
        let checked = requirements.iter().try_for_each(|requirement| requirement.check(Some(metadata)));
        checked.map_err(|error| failure(StatusCode::CONFLICT, error.message()))?;
        let next = updates
            .into_iter()
            .try_fold(metadata.clone().into_builder(None), |next, update| update.apply(next));
        Ok(next.unwrap().build().unwrap().metadata)
    }

    fn store(&mut self, name: &Name, next: TableMetadata) -> Response {
        let (version, metadata) = self.contents.tables.get_mut(name).unwrap();
        (*version, *metadata) = (*version + 1, next);
        self.describe(name)
    }
}

fn failure(status: StatusCode, message: &str) -> Response {
    let body = json!({ "error": { "message": message, "type": "Exception", "code": status.as_u16() } });
    (status, Json(body)).into_response()
}

fn absent() -> Response {
    failure(StatusCode::NOT_FOUND, "it does not exist")
}

fn done_if(is_done: bool) -> Response {
    if is_done { Json(json!({})).into_response() } else { failure(StatusCode::CONFLICT, "it is in the way") }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).map_or("", |value| value.to_str().unwrap())
}

async fn admit(State(catalog): State<Shared>, request: Request, next: Next) -> Response {
    let token = header(request.headers(), "authorization").trim_start_matches("Bearer ").to_owned();
    if std::mem::take(&mut catalog.lock().ignores_next) {
        return std::future::pending().await;
    }
    catalog.lock().requests.push((request.method().clone(), Instant::now()));
    if let Some(pause) = catalog.lock().throttle.take() {
        return (StatusCode::TOO_MANY_REQUESTS, [("retry-after", pause)]).into_response();
    }
    if catalog.lock().is_down {
        return failure(StatusCode::SERVICE_UNAVAILABLE, "back soon");
    }
    if !catalog.lock().accepts(&token) {
        return failure(StatusCode::UNAUTHORIZED, &format!("the token {token} is no good"));
    }
    next.run(request).await
}

async fn configuration(State(catalog): State<Shared>) -> Json<Value> {
    let [defaults, mut overrides, _] = catalog.lock().settings.clone();
    overrides.insert("prefix".to_owned(), "main".to_owned());
    Json(json!({ "defaults": defaults, "overrides": overrides }))
}

async fn sign_in(State(catalog): State<Shared>, Form(form): Form<HashMap<String, String>>) -> Response {
    let mut catalog = catalog.lock();
    if form["grant_type"] != "client_credentials" || form["client_secret"] != SECRET {
        return (StatusCode::UNAUTHORIZED, format!("{} is wrong", form["client_secret"])).into_response();
    }
    let seconds = catalog.lifetime.filter(|_| !catalog.hides_lifetime).map(|lifetime| lifetime.as_secs());
    Json(json!({ "access_token": catalog.issue(), "token_type": "bearer", "expires_in": seconds }))
        .into_response()
}

async fn list_namespaces(State(catalog): State<Shared>) -> Json<Value> {
    Json(
        json!({ "namespaces": catalog.lock().contents.namespaces.iter().map(|name| [name]).collect::<Vec<_>>() }),
    )
}

async fn create_namespace(State(catalog): State<Shared>, Json(request): Json<Value>) -> Response {
    done_if(catalog.lock().contents.namespaces.insert(request["namespace"][0].as_str().unwrap().to_owned()))
}

async fn namespace(State(catalog): State<Shared>, method: Method, Path(name): Path<String>) -> Response {
    let mut catalog = catalog.lock();
    if !catalog.contents.namespaces.contains(&name) {
        return absent();
    }
    let is_empty = catalog.contents.tables.keys().all(|(namespace, _)| *namespace != name);
    done_if(method == Method::GET || is_empty && catalog.contents.namespaces.remove(&name))
}

/// One table a page.
async fn list_tables(
    State(catalog): State<Shared>,
    Path(namespace): Path<String>,
    Query(query): Query<HashMap<String, String>>,
) -> Json<Value> {
    let catalog = catalog.lock();
    let next = catalog
        .contents
        .tables
        .keys()
        .find(|name| name.0 == namespace && Some(&name.1) > query.get("pageToken"));
    let page: Vec<_> = next.iter().map(|name| json!({ "namespace": [name.0], "name": name.1 })).collect();
    Json(json!({ "identifiers": page, "next-page-token": next.map(|name| &name.1) }))
}

async fn create_table(
    State(catalog): State<Shared>,
    Path(namespace): Path<String>,
    Json(Creation { name, schema, partition_spec, mut properties }): Json<Creation>,
) -> Response {
    let (mut catalog, name) = (catalog.lock(), (namespace, name));
    if catalog.contents.tables.contains_key(&name) {
        return done_if(false);
    }
    assert_eq!(properties.remove("format-version").unwrap(), "2");
    let root = if catalog.lifetime.is_some() { "s3://bucket" } else { &catalog.folder };
    let folder = catalog.shared_folder.map_or_else(|| Uuid::new_v4().to_string(), str::to_owned);
    let (spec, location) = (partition_spec.unwrap_or_default(), format!("{root}/{folder}"));
    let metadata = TableMetadataBuilder::new(
        schema,
        spec,
        SortOrder::unsorted_order(),
        location,
        FormatVersion::V2,
        properties,
    );
    catalog.contents.tables.insert(name.clone(), (1, metadata.unwrap().build().unwrap().metadata));
    catalog.describe(&name)
}

async fn load(State(catalog): State<Shared>, Path(name): Path<Name>) -> Response {
    catalog.lock().describe(&name)
}

async fn drop_table(State(catalog): State<Shared>, Path(name): Path<Name>) -> Response {
    catalog
        .lock()
        .contents
        .tables
        .remove(&name)
        .map_or_else(absent, |_| StatusCode::NO_CONTENT.into_response())
}

async fn commit(
    State(catalog): State<Shared>,
    Path(name): Path<Name>,
    Json(commit): Json<Commit>,
) -> Response {
    let (fault, silence) = {
        let mut catalog = catalog.lock();
        if let Some((name, late)) = catalog.delayed.take() {
            assert_eq!(catalog.apply(&name, late).status(), StatusCode::OK);
        }
        (catalog.faults.pop_front(), catalog.silence)
    };
    if let Some(is_applied) = silence {
        if is_applied {
            catalog.lock().apply(&name, commit);
            catalog.lock().is_down = true;
        }
        return std::future::pending().await;
    }
    match fault {
        None if catalog.lock().takes_two_steps => {
            let checked = catalog.lock().check(&name, commit);
            tokio::time::sleep(Duration::from_millis(10)).await;
            return checked.map_or_else(|refusal| *refusal, |next| catalog.lock().store(&name, next));
        }
        None => return catalog.lock().apply(&name, commit),
        Some(Fault::Hold(release)) => {
            release.await.ok();
            return catalog.lock().apply(&name, commit);
        }
        Some(Fault::LoseReply) => _ = catalog.lock().apply(&name, commit),
        Some(Fault::Discard) => {}
        Some(Fault::Delay) => {
            let updates =
                vec![TableUpdate::SetProperties { updates: [("owner".into(), "other".into())].into() }];
            catalog.lock().apply(&name, Commit { requirements: Vec::new(), updates });
            catalog.lock().delayed = Some((name, commit));
        }
    }
    StatusCode::GATEWAY_TIMEOUT.into_response()
}

async fn list_objects(
    State(catalog): State<Shared>,
    Query(query): Query<HashMap<String, String>>,
    headers: HeaderMap,
) -> Response {
    let (mut catalog, prefix) = (catalog.lock(), &query["prefix"]);
    let entry = |(key, content): (&String, &Bytes)| {
        let (size, time) = (content.len(), "2020-01-01T00:00:00Z");
        format!("<Contents><Key>{key}</Key><Size>{size}</Size><LastModified>{time}</LastModified></Contents>")
    };
    let entries: Vec<_> =
        catalog.objects.iter().filter(|(key, _)| key.starts_with(prefix)).map(entry).collect();
    let listing = format!("<ListBucketResult>{}</ListBucketResult>", entries.concat());
    catalog.refusal(&headers, &[prefix]).unwrap_or_else(|| listing.into_response())
}

async fn delete_objects(State(catalog): State<Shared>, headers: HeaderMap, request: String) -> Response {
    let mut catalog = catalog.lock();
    let keys: Vec<_> = request.split("<Key>").filter_map(|rest| Some(rest.split_once("</Key>")?.0)).collect();
    catalog.refusal(&headers, &keys).unwrap_or_else(|| {
        catalog.objects.retain(|key, _| !keys.contains(&key.as_str()));
        let deleted = keys.join("</Key></Deleted><Deleted><Key>");
        format!("<DeleteResult><Deleted><Key>{deleted}</Key></Deleted></DeleteResult>").into_response()
    })
}

async fn object(
    State(catalog): State<Shared>,
    method: Method,
    Path(key): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let mut catalog = catalog.lock();
    if let Some(refusal) = catalog.refusal(&headers, &[&key]) {
        return refusal;
    }
    if method == Method::PUT {
        catalog.objects.insert(key, body);
        catalog.upload = headers;
        return [("etag", "1")].into_response();
    }
    let Some(content) = catalog.objects.get(&key) else { return StatusCode::NOT_FOUND.into_response() };
    let Some((first, last)) = header(&headers, "range").trim_start_matches("bytes=").split_once('-') else {
        return content.clone().into_response();
    };
    let range = [("content-range", format!("bytes {first}-{last}/{}", content.len()))];
    let part = content.slice(first.parse::<usize>().unwrap()..=last.parse().unwrap());
    (StatusCode::PARTIAL_CONTENT, range, part).into_response()
}

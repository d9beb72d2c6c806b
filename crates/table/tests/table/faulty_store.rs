//! An in-memory object store whose writes fail on cue. It also holds the catalog, so it can lose a commit's reply.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion_pipes_table::Stores;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;
use tokio::sync::Notify;
use url::Url;

/// What becomes of a request that changes something.
#[derive(Clone, Debug)]
pub(crate) enum Fault {
    /// It is dropped, and the caller sees an error.
    Drop,
    /// It is applied, and the caller sees an error.
    LoseReply,
    /// It is applied, and the caller is told that the file exists, as when a client repeats a request by itself.
    Repeat,
    /// The caller sees an error, and it is applied just before the next write to the same path.
    Delay,
    /// It is applied without its condition.
    Overwrite,
    /// It is never answered.
    Hang,
    /// It is applied; the store then signals, and the caller sees an error once it is signalled back.
    LoseReplyUntil(Arc<Gate>),
}

#[derive(Debug, Default)]
pub(crate) struct Gate {
    pub(crate) reached: Notify,
    pub(crate) opened: Notify,
}

type Schedule = Box<dyn FnMut(&str) -> Option<Fault> + Send>;

/// Clones share their content and their faults.
#[derive(Clone, Default)]
pub(crate) struct FaultyStore {
    memory: Arc<InMemory>,
    schedule: Arc<Mutex<Option<Schedule>>>,
    delayed: Arc<Mutex<Option<(Path, PutPayload)>>>,
    reads: Arc<Mutex<Vec<String>>>,
}

impl FaultyStore {
    /// Asks `schedule` about the path of every later change.
    pub(crate) fn fail(&self, schedule: impl FnMut(&str) -> Option<Fault> + Send + 'static) {
        *self.schedule.lock() = Some(Box::new(schedule));
    }

    /// Applies these faults to the next writes of the catalog.
    pub(crate) fn fail_catalog(&self, faults: impl IntoIterator<Item = Fault, IntoIter: Send + 'static>) {
        let mut faults = faults.into_iter();
        self.fail(move |path| if path.contains("/catalog/") { faults.next() } else { None });
    }

    /// Lets this many changes through and drops all later ones, as if the process had died.
    pub(crate) fn crash_after(&self, changes: usize) {
        let mut left = 0..changes;
        self.fail(move |_| left.next().is_none().then_some(Fault::Drop));
    }

    pub(crate) fn heal(&self) {
        self.fail(|_| None);
    }

    pub(crate) async fn paths(&self) -> Vec<String> {
        self.memory.list(None).map_ok(|object| object.location.to_string()).try_collect().await.unwrap()
    }

    /// The paths read since the last call.
    pub(crate) fn take_reads(&self) -> Vec<String> {
        std::mem::take(&mut self.reads.lock())
    }

    fn fault(&self, path: &Path) -> Option<Fault> {
        self.schedule.lock().as_mut()?(path.as_ref())
    }

    async fn change<T>(&self, fault: Option<Fault>, request: impl Future<Output = Result<T>>) -> Result<T> {
        match fault {
            None | Some(Fault::Overwrite) => return request.await,
            Some(Fault::Drop | Fault::Delay) => {}
            Some(Fault::LoseReply) => drop(request.await?),
            Some(Fault::Repeat) => {
                request.await?;
                return Err(Error::AlreadyExists { path: String::new(), source: "repeated".into() });
            }
            Some(Fault::Hang) => std::future::pending().await,
            Some(Fault::LoseReplyUntil(gate)) => {
                request.await?;
                gate.reached.notify_one();
                gate.opened.notified().await;
            }
        }
        Err(Error::Generic { store: "faulty", source: "504 Gateway Timeout".into() })
    }
}

impl Stores for FaultyStore {
    fn store(&self, url: &Url) -> datafusion_pipes_table::Result<Arc<dyn ObjectStore>> {
        match url.scheme() {
            "memory" => Ok(Arc::new(self.clone())),
            _ => Err(datafusion_pipes_table::Error::storage(url.as_str(), "no store is registered for it")),
        }
    }
}

#[async_trait]
impl ObjectStore for FaultyStore {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let late = self.delayed.lock().take_if(|(delayed, _)| delayed == path);
        if let Some((_, late)) = late {
            self.memory.put_opts(path, late, options.clone()).await?;
        }
        let fault = self.fault(path);
        if matches!(fault, Some(Fault::Delay)) {
            *self.delayed.lock() = Some((path.clone(), payload.clone()));
        }
        let options = if matches!(fault, Some(Fault::Overwrite)) { PutOptions::default() } else { options };
        self.change(fault, self.memory.put_opts(path, payload, options)).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.change(self.fault(path), self.memory.put_multipart_opts(path, options)).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.reads.lock().push(path.to_string());
        self.memory.get_opts(path, options).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let store = self.clone();
        let allowed = paths.and_then(move |path| {
            let store = store.clone();
            async move { store.change(store.fault(&path), async { Ok(path.clone()) }).await }
        });
        self.memory.delete_stream(allowed.boxed())
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.memory.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.memory.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.change(self.fault(to), self.memory.copy_opts(from, to, options)).await
    }
}

impl fmt::Debug for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FaultyStore")
    }
}

impl fmt::Display for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

//! Engines on one warehouse in memory, any of which can be made to die after a chosen write.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use datafusion_pipes::Pipes;
use datafusion_pipes::datafusion::prelude::{SessionConfig, SessionContext};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

use crate::fixture::text;
use crate::views::sorted;

pub(crate) const LOCATION: &str = "mem://bucket/warehouse";

pub(crate) struct Engine {
    pub(crate) pipes: Pipes,
    store: Arc<MortalStore>,
}

impl Engine {
    pub(crate) async fn start(memory: &Arc<InMemory>) -> Self {
        let store = Arc::new(MortalStore {
            memory: Arc::clone(memory),
            writes_left: watch::Sender::new(usize::MAX),
            hold: Mutex::default(),
            refuses_copies: AtomicBool::default(),
        });
        let ctx = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(2));
        ctx.register_object_store(&LOCATION.parse().unwrap(), Arc::clone(&store) as _);
        let builder = Pipes::builder(LOCATION).commit_interval(Duration::from_millis(20));
        Self { pipes: builder.install(&ctx).await.unwrap(), store }
    }

    pub(crate) fn refuse_copies(&self, refuses: bool) {
        self.store.refuses_copies.store(refuses, Ordering::Relaxed);
    }

    /// The rows of the last statement, in order of their text.
    pub(crate) async fn sql(&self, sql: &str) -> Vec<String> {
        sorted(
            &text(self.pipes.sql(sql).await.unwrap_or_else(|error| panic!("{sql}\nfailed: {error}"))).await,
        )
    }

    /// Runs `sql`, and holds its first write of the definitions back until `meanwhile`, which is shown it, has ended.
    pub(crate) async fn define_after(
        &self,
        sql: &str,
        meanwhile: impl AsyncFnOnce(Path, PutPayload),
    ) -> datafusion_pipes::Result<()> {
        let (hold, arrival) = oneshot::channel::<HeldWrite>();
        *self.store.hold.lock() = Some(hold);
        let defining = Box::pin(async {
            let outcome = self.pipes.sql(sql).await.map(drop);
            *self.store.hold.lock() = None;
            outcome
        });
        let interrupting = Box::pin(async move {
            if let Ok((path, payload, release)) = arrival.await {
                meanwhile(path, payload).await;
                release.send(()).unwrap();
            }
        });
        let (outcome, ()) = futures::future::join(defining, interrupting).await;
        Ok(outcome?)
    }

    /// Dies after so many `writes`, or else after `work`, and starts again. Returns whether it ran out of writes.
    pub(crate) async fn crash_during<T>(
        &mut self,
        writes: usize,
        work: impl AsyncFnOnce(&Pipes) -> T,
    ) -> bool {
        self.store.writes_left.send_replace(writes);
        tokio::select! {
            biased;
            () = self.store.died() => {}
            _ = work(&self.pipes) => {}
        }
        let ran_out = self.store.writes_left.send_replace(0) == 0;
        *self = Self::start(&self.store.memory).await;
        ran_out
    }
}

/// A write that waits, and the way to let it go on.
type HeldWrite = (Path, PutPayload, oneshot::Sender<()>);

/// One engine's way to the shared store. After its last write nothing changes any more, as if the process had died.
#[derive(Debug)]
struct MortalStore {
    memory: Arc<InMemory>,
    writes_left: watch::Sender<usize>,
    /// Who is to be given the next write of the definitions.
    hold: Mutex<Option<oneshot::Sender<HeldWrite>>>,
    refuses_copies: AtomicBool,
}

impl MortalStore {
    async fn died(&self) {
        self.writes_left.subscribe().wait_for(|&left| left == 0).await.unwrap();
    }
}

fn spend(writes_left: &watch::Sender<usize>) -> Result<()> {
    let is_alive =
        writes_left.send_if_modified(|left| left.checked_sub(1).map(|fewer| *left = fewer).is_some());
    is_alive
        .then_some(())
        .ok_or_else(|| Error::Generic { store: "mortal", source: "the process died".into() })
}

impl fmt::Display for MortalStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MortalStore")
    }
}

#[async_trait]
impl ObjectStore for MortalStore {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        spend(&self.writes_left)?;
        let hold = self.hold.lock().take_if(|_| path.as_ref().contains("/definitions/"));
        if let Some(hold) = hold {
            let (release, released) = oneshot::channel();
            hold.send((path.clone(), payload.clone(), release)).unwrap();
            released.await.unwrap();
        }
        self.memory.put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        spend(&self.writes_left)?;
        self.memory.put_multipart_opts(path, options).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        spend(&self.writes_left)?;
        if self.refuses_copies.load(Ordering::Relaxed) {
            return Err(Error::NotSupported { source: "too large to copy".into() });
        }
        self.memory.copy_opts(from, to, options).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let (memory, writes_left) = (Arc::clone(&self.memory), self.writes_left.clone());
        let delete = move |path: Path| {
            let (memory, spent) = (Arc::clone(&memory), spend(&writes_left));
            async move {
                spent?;
                memory.delete(&path).await.map(|()| path)
            }
        };
        paths.and_then(delete).boxed()
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.memory.get_opts(path, options).await
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.memory.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.memory.list_with_delimiter(prefix).await
    }
}

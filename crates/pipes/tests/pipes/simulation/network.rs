//! What lies between the processes of a simulation and their one store, which also holds the warehouse's catalog.
//!
//! Every request takes some virtual time, so that processes interleave, and may meet a [`Fault`].

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::time::Duration;

use async_trait::async_trait;
use fastrand::Rng;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

/// Longer than the engine waits for the catalog.
pub(super) const LONGEST_DELAY: Duration = Duration::from_secs(40);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fault {
    /// It is not applied, and fails.
    Error,
    /// It is applied, and fails.
    LostReply,
    /// It fails, and is applied later, even if its process has died by then.
    Late,
    /// It succeeds after a long wait.
    Stall,
    /// It is late, and every request of its process fails for a while.
    Outage,
    CrashBefore,
    CrashAfter,
}

impl Fault {
    pub(super) const ALL: [Self; 7] = [
        Self::Error,
        Self::LostReply,
        Self::Late,
        Self::Stall,
        Self::Outage,
        Self::CrashBefore,
        Self::CrashAfter,
    ];
}

/// The kinds of request that a load, a commit, a publication and a cleaner are made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Step {
    ReadInput,
    Read,
    WriteData,
    WriteMetadata,
    SwapCatalog,
    Publish,
    Delete,
}

impl Step {
    pub(super) const ALL: [Self; 7] = [
        Self::ReadInput,
        Self::Read,
        Self::WriteData,
        Self::WriteMetadata,
        Self::SwapCatalog,
        Self::Publish,
        Self::Delete,
    ];

    fn of_write(path: &Path) -> Self {
        match path.extension() {
            _ if path.as_ref().contains("/catalog/") => Self::SwapCatalog,
            Some("parquet" | "staged") => Self::WriteData,
            _ => Self::WriteMetadata,
        }
    }

    /// Reads are many and harmless, and swaps are where the danger is.
    fn weight(self) -> f64 {
        match self {
            Self::Read => 0.03,
            Self::WriteMetadata | Self::Delete => 0.3,
            Self::ReadInput | Self::WriteData | Self::SwapCatalog | Self::Publish => 1.0,
        }
    }
}

/// How often each fault struck each step.
pub(super) type Tally = BTreeMap<(Step, Fault), u64>;

/// Whether the store refuses to create a file that exists. The catalog's compare-and-swap rests on that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fence {
    Kept,
    Removed,
}

pub(super) struct Network {
    pub(super) memory: Arc<InMemory>,
    fence: Fence,
    runtime: Handle,
    runtime_thread: ThreadId,
    weather: Mutex<Weather>,
    /// The name of each manifest list, and the process that wrote it.
    lists: Mutex<Vec<(String, Life)>>,
}

struct Weather {
    rng: Rng,
    fault_rate: f64,
    tally: Tally,
}

impl Network {
    pub(super) fn new(memory: InMemory, rng: Rng, fence: Fence) -> Arc<Self> {
        let weather = Mutex::new(Weather { rng, fault_rate: 0.0, tally: Tally::new() });
        let (runtime, runtime_thread) = (Handle::current(), thread::current().id());
        Arc::new(Self {
            memory: Arc::new(memory),
            fence,
            runtime,
            runtime_thread,
            weather,
            lists: Mutex::default(),
        })
    }

    /// Any other thread holds the virtual clock while it waits, so it is never made to. Such a thread reads the input.
    fn may_wait(&self, step: Step) -> bool {
        thread::current().id() == self.runtime_thread && step != Step::ReadInput
    }

    pub(super) fn set_fault_rate(&self, fault_rate: f64) {
        self.weather.lock().fault_rate = fault_rate;
    }

    pub(super) fn tally(&self) -> Tally {
        self.weather.lock().tally.clone()
    }

    pub(super) fn link(self: &Arc<Self>) -> Link {
        let life = Life { death: CancellationToken::new(), down_until: Arc::new(Mutex::new(Instant::now())) };
        Link { network: Arc::clone(self), life }
    }

    /// The link that wrote the latest manifest list that `text` names.
    #[cfg(feature = "rest")]
    pub(super) fn author_of(self: &Arc<Self>, text: &str) -> Option<Link> {
        let (_, life) = self.lists.lock().iter().rfind(|(name, _)| text.contains(name))?.clone();
        Some(Link { network: Arc::clone(self), life })
    }

    /// A request's latency, its fault, and the delay that a late or stalled one has.
    fn draw(&self, step: Step) -> (Duration, Option<Fault>, Duration) {
        let Weather { rng, fault_rate, tally } = &mut *self.weather.lock();
        let fault =
            (rng.f64() < *fault_rate * step.weight()).then(|| Fault::ALL[rng.usize(..Fault::ALL.len())]);
        if let Some(fault) = fault {
            *tally.entry((step, fault)).or_default() += 1;
        }
        (Duration::from_millis(rng.u64(..4)), fault, LONGEST_DELAY.mul_f64(rng.f64().powi(6)))
    }

    fn length_of_outage(&self) -> Duration {
        LONGEST_DELAY.mul_f64(self.weather.lock().rng.f64())
    }

    /// Half are of a kind after which a request is repeated, which takes a wait.
    fn failure(&self, step: Step) -> Error {
        let passes = self.may_wait(step) && self.weather.lock().rng.bool();
        let kind = if passes { ErrorKind::ConnectionReset } else { ErrorKind::Other };
        Error::Generic { store: "simulated", source: io::Error::from(kind).into() }
    }
}

/// One process's way to the store. Once it is dead, no request of its is sent or answered.
#[derive(Clone)]
pub(super) struct Link {
    network: Arc<Network>,
    pub(super) life: Life,
}

#[derive(Clone)]
pub(super) struct Life {
    pub(super) death: CancellationToken,
    down_until: Arc<Mutex<Instant>>,
}

impl Link {
    /// Waits for the end of its outage, if it has one.
    pub(super) async fn restored(&self) {
        let end = *self.life.down_until.lock();
        sleep_until(end).await;
    }

    pub(super) async fn send<T, F>(&self, step: Step, request: impl FnOnce(Arc<InMemory>) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.check_alive(step).await?;
        let failure = || self.network.failure(step);
        if self.network.may_wait(step) && Instant::now() < *self.life.down_until.lock() {
            return Err(failure());
        }
        let (latency, fault, delay) = self.network.draw(step);
        let request = request(Arc::clone(&self.network.memory));
        let after = |wait: Duration, request: F| async move {
            if !wait.is_zero() {
                sleep(wait).await;
            }
            request.await
        };
        let waited = |wait| if self.network.may_wait(step) { wait } else { Duration::ZERO };
        let reply = match fault {
            None | Some(Fault::CrashAfter) => after(waited(latency), request).await,
            Some(Fault::Error | Fault::CrashBefore) => Err(failure()),
            Some(Fault::LostReply) => after(waited(latency), request).await.and_then(|_| Err(failure())),
            Some(Fault::Late | Fault::Outage) => {
                self.network.runtime.spawn(after(delay, request));
                Err(failure())
            }
            // In a task of its own, since a caller that gives up waiting does not call the request back.
            Some(Fault::Stall) => self
                .network
                .runtime
                .spawn(after(waited(delay), request))
                .await
                .map_err(|_| failure())
                .flatten(),
        };
        match fault {
            Some(Fault::CrashBefore | Fault::CrashAfter) => self.life.death.cancel(),
            Some(Fault::Outage) => {
                *self.life.down_until.lock() = Instant::now() + self.network.length_of_outage();
            }
            _ => {}
        }
        self.check_alive(step).await?;
        reply
    }

    async fn check_alive(&self, step: Step) -> Result<()> {
        match self.life.death.is_cancelled() {
            true if self.network.may_wait(step) => std::future::pending().await,
            true => Err(self.network.failure(step)),
            false => Ok(()),
        }
    }
}

#[async_trait]
impl ObjectStore for Link {
    async fn put_opts(&self, path: &Path, payload: PutPayload, mut options: PutOptions) -> Result<PutResult> {
        let name = path.filename().unwrap_or_default();
        // A store that ignored the condition every time would be refused.
        if self.network.fence == Fence::Removed && name != "put-if-absent" {
            options.mode = PutMode::Overwrite;
        }
        self.network
            .lists
            .lock()
            .extend(name.starts_with("snap-").then(|| (name.to_owned(), self.life.clone())));
        let (step, path) = (Step::of_write(path), path.clone());
        self.send(step, |memory| async move { memory.put_opts(&path, payload, options).await }).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        panic!("{path} is too small to be uploaded in parts")
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        let (from, to) = (from.clone(), to.clone());
        self.send(Step::Publish, |memory| async move { memory.copy_opts(&from, &to, options).await }).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let link = self.clone();
        let delete = move |path: Path| {
            let link = link.clone();
            async move {
                link.send(Step::Delete, |memory| async move { memory.delete(&path).await.map(|()| path) })
                    .await
            }
        };
        paths.and_then(delete).boxed()
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let step = if path.extension() == Some("ndjson") { Step::ReadInput } else { Step::Read };
        let path = path.clone();
        self.send(step, |memory| async move { memory.get_opts(&path, options).await }).await
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (link, prefix) = (self.clone(), prefix.cloned());
        let listing = async move {
            link.send(Step::Read, |memory| async move { Ok(memory.list(prefix.as_ref())) }).await
        };
        stream::once(listing).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let prefix = prefix.cloned();
        self.send(Step::Read, |memory| async move { memory.list_with_delimiter(prefix.as_ref()).await }).await
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Link")
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

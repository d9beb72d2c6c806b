//! Reads an object from a store as a blocking stream.
//!
//! It asks for ranges ahead of the reader. A single request would stay open for as long as the load takes,
//! and time out. Every range must come from the version that was listed.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::{Buf, Bytes};
use object_store::{GetOptions, ObjectMeta, ObjectStore};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

const RANGE_BYTES: u64 = 8 << 20;
/// A reader starts with one range under way, and gets another each time that it has to wait.
const MAX_RANGES_AHEAD: usize = 4;

/// An object store, and how long it may take over a request.
#[derive(Clone)]
#[expect(missing_docs, reason = "the names say it all")]
pub struct Store {
    pub client: Arc<dyn ObjectStore>,
    pub timeout: Duration,
}

impl Store {
    pub(super) async fn timed<T>(
        &self,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> object_store::Result<T> {
        tokio::time::timeout(self.timeout, request).await.unwrap_or_else(|_| {
            let cause =
                io::Error::new(io::ErrorKind::TimedOut, format!("no reply within {:?}", self.timeout));
            Err(object_store::Error::Generic { store: "input", source: cause.into() })
        })
    }
}

#[derive(Clone)]
pub(crate) struct Object {
    store: Store,
    pub(crate) meta: ObjectMeta,
    runtime: Handle,
}

impl Object {
    /// Requests will run on the current runtime.
    pub(crate) fn new(store: Store, meta: ObjectMeta) -> Self {
        Self { store, meta, runtime: Handle::current() }
    }

    pub(crate) fn size(&self) -> u64 {
        self.meta.size
    }

    pub(crate) fn modified(&self) -> SystemTime {
        self.meta.last_modified.into()
    }

    pub(crate) fn reader(&self, offset: u64) -> impl Read + use<> {
        let mut ranges =
            Ranges { object: self.clone(), current: Bytes::new(), requested: offset, ahead: VecDeque::new() };
        ranges.request_next();
        ranges
    }

    fn request(&self, range: Range<u64>) -> JoinHandle<object_store::Result<Bytes>> {
        let options = GetOptions {
            range: Some(range.into()),
            if_match: self.meta.e_tag.clone(),
            ..GetOptions::default()
        };
        let (store, key) = (self.store.clone(), self.meta.location.clone());
        let reading = async move {
            store.timed(async { store.client.get_opts(&key, options).await?.bytes().await }).await
        };
        self.runtime.spawn(reading)
    }
}

struct Ranges {
    object: Object,
    current: Bytes,
    requested: u64,
    ahead: VecDeque<JoinHandle<object_store::Result<Bytes>>>,
}

impl Ranges {
    fn request_next(&mut self) {
        let range = self.requested..self.object.size().min(self.requested + RANGE_BYTES);
        if !range.is_empty() {
            self.requested = range.end;
            self.ahead.push_back(self.object.request(range));
        }
    }
}

impl Read for Ranges {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.is_empty()
            && let Some(request) = self.ahead.pop_front()
        {
            let is_late = !request.is_finished();
            self.current = futures::executor::block_on(request)?.map_err(io::Error::other)?;
            self.request_next();
            if is_late && self.ahead.len() < MAX_RANGES_AHEAD {
                self.request_next();
            }
        }
        (&mut self.current).reader().read(buffer)
    }
}

impl Drop for Ranges {
    fn drop(&mut self) {
        self.ahead.iter().for_each(JoinHandle::abort);
    }
}

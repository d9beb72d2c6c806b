//! Reads an object from a store as a blocking stream.
//!
//! It asks for one range at a time, one ahead of the reader. A single request would stay open for
//! as long as the load takes, and time out. Every range must come from the version that was listed.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::{Buf, Bytes};
use object_store::{GetOptions, ObjectMeta, ObjectStore};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

const RANGE_BYTES: u64 = 8 << 20;

#[derive(Clone)]
pub(crate) struct Object {
    store: Arc<dyn ObjectStore>,
    pub(crate) meta: ObjectMeta,
    runtime: Handle,
}

impl Object {
    /// Requests will run on the current runtime.
    pub(crate) fn new(store: Arc<dyn ObjectStore>, meta: ObjectMeta) -> Self {
        Self { store, meta, runtime: Handle::current() }
    }

    pub(crate) fn size(&self) -> u64 {
        self.meta.size
    }

    pub(crate) fn modified(&self) -> SystemTime {
        self.meta.last_modified.into()
    }

    pub(crate) fn reader(&self, offset: u64) -> impl Read + use<> {
        Ranges { object: self.clone(), current: Bytes::new(), received: offset, next: self.request(offset) }
    }

    fn request(&self, start: u64) -> Option<JoinHandle<object_store::Result<Bytes>>> {
        let range = start..self.size().min(start + RANGE_BYTES);
        if range.is_empty() {
            return None;
        }
        let options = GetOptions {
            range: Some(range.into()),
            if_match: self.meta.e_tag.clone(),
            ..GetOptions::default()
        };
        let (store, key) = (self.store.clone(), self.meta.location.clone());
        Some(self.runtime.spawn(async move { store.get_opts(&key, options).await?.bytes().await }))
    }
}

struct Ranges {
    object: Object,
    current: Bytes,
    received: u64,
    next: Option<JoinHandle<object_store::Result<Bytes>>>,
}

impl Read for Ranges {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.is_empty()
            && let Some(request) = self.next.take()
        {
            self.current = futures::executor::block_on(request)?.map_err(io::Error::other)?;
            self.received += self.current.len() as u64;
            self.next = self.object.request(self.received);
        }
        (&mut self.current).reader().read(buffer)
    }
}

impl Drop for Ranges {
    fn drop(&mut self) {
        if let Some(request) = &self.next {
            request.abort();
        }
    }
}

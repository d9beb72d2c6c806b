//! Stores that serve one folder with the credentials that a catalog vended for it. They come before the host's.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use object_store::ObjectStore;
use parking_lot::RwLock;

#[derive(Debug)]
#[cfg_attr(not(feature = "rest"), allow(dead_code))]
pub(crate) struct Grant {
    pub(crate) store: Arc<dyn ObjectStore>,
    /// Tells the source of its credentials to renew them before the next request.
    pub(crate) is_refused: Arc<AtomicBool>,
}

/// By folder. A grant lasts as long as its catalog holds it.
#[derive(Debug, Default)]
pub(crate) struct Grants(RwLock<HashMap<String, Weak<Grant>>>);

impl Grants {
    #[cfg(feature = "rest")]
    pub(crate) fn insert(&self, folder: &str, grant: &Arc<Grant>) {
        self.0.write().insert(folder.to_owned(), Arc::downgrade(grant));
    }

    /// That of the innermost folder around `location` that has one.
    pub(super) fn find(&self, location: &str) -> Option<Arc<Grant>> {
        let all = self.0.read();
        let mut folders = std::iter::successors(Some(location), |path| Some(path.rsplit_once('/')?.0));
        folders.find_map(|folder| all.get(folder)?.upgrade())
    }

    /// Returns whether there are credentials to renew.
    pub(super) fn note_refusal(&self, location: &str) -> bool {
        self.find(location).inspect(|grant| grant.is_refused.store(true, Ordering::Release)).is_some()
    }
}

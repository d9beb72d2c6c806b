//! Put-if-absent, on which every compare-and-swap in a warehouse rests. Some stores take the condition and ignore it.

use bytes::Bytes;
use object_store::PutMode;
use tokio::sync::OnceCell;

use super::{Access, Place, Storage, local, on_disk, remote};
use crate::{Error, Result};

/// That the store of a warehouse refuses to create a file a second time.
#[derive(Debug, Default)]
pub(crate) struct Proof {
    /// The file to try it on.
    probe: String,
    found: OnceCell<()>,
}

impl Proof {
    pub(crate) fn in_warehouse(root: &str) -> Self {
        Self { probe: format!("{root}/put-if-absent"), found: OnceCell::new() }
    }
}

impl Storage {
    /// Makes a whole file appear at once, unless the location is taken. Returns whether it did.
    pub(crate) async fn write_if_absent(&self, location: &str, bytes: Bytes, access: Access) -> Result<bool> {
        if let Place::Remote(..) = self.place(location)? {
            self.proof.found.get_or_try_init(|| self.prove()).await?;
        }
        self.create(location, bytes, access).await
    }

    /// Takes one request, and two in a new warehouse.
    async fn prove(&self) -> Result<()> {
        let probe = &self.proof.probe;
        let create = || self.create(probe, Bytes::from_static(b"1"), Access::Everyone);
        if create().await? && create().await? {
            return Err(Error::Invalid(format!(
                "the store wrote {probe} twice despite If-None-Match, so two writers could overwrite each other's \
                 commits there; upgrade it, or keep the warehouse in a store that has put-if-absent"
            )));
        }
        Ok(())
    }

    async fn create(&self, location: &str, bytes: Bytes, access: Access) -> Result<bool> {
        match self.place(location)? {
            Place::Local(path) => {
                on_disk(location, move || local::write_if_absent(&path, &bytes, access)).await
            }
            Place::Remote(store, path) => {
                let request = async {
                    match store.put_opts(&path, bytes.into(), PutMode::Create.into()).await {
                        Ok(_) => Ok(true),
                        Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
                        Err(error) => Err(Error::storage(location, remote::cause(error))),
                    }
                };
                self.timeout.once(location, request).await
            }
        }
    }
}

//! Keeps a group member's blocking calls, its last one included, off the runtime's threads.

use std::sync::Arc;
use std::time::Duration;

use datafusion_pipes_source::kafka::{Member, Topic};
use parking_lot::Mutex;

use crate::error::Result;
use crate::ingest::{blocking, stopped};

/// Leaving is a courtesy to the other members, and not worth a long wait for brokers that are down.
const LEAVING_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct OnThread(Arc<Mutex<Option<Member>>>);

impl OnThread {
    pub(super) async fn join(&self, topic: Topic, group: String) -> Result<()> {
        let slot = Arc::clone(&self.0);
        blocking(move || {
            *slot.lock() = Some(Member::join(&topic, &group)?);
            Ok(())
        })
        .await
    }

    pub(super) async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Member) -> datafusion_pipes_source::Result<T> + Send + 'static,
    ) -> Result<T> {
        let slot = Arc::clone(&self.0);
        blocking(move || Ok(call(slot.lock().as_mut().ok_or_else(|| stopped("it is in no group"))?)?)).await
    }

    pub(super) async fn leave(&self) {
        _ = tokio::time::timeout(LEAVING_PATIENCE, self.start_leaving()).await;
    }

    /// Not on one of the runtime's threads, whose shutdown would wait for it.
    fn start_leaving(&self) -> tokio::sync::oneshot::Receiver<()> {
        let (slot, (done, left)) = (Arc::clone(&self.0), tokio::sync::oneshot::channel());
        _ = std::thread::Builder::new().spawn(move || {
            let member = slot.lock().take();
            drop(member);
            _ = done.send(());
        });
        left
    }
}

impl Drop for OnThread {
    fn drop(&mut self) {
        drop(self.start_leaving());
    }
}

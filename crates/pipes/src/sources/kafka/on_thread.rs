//! Keeps a group member's blocking calls, its last one included, off the runtime's threads.

use std::sync::Arc;
use std::time::Duration;

use datafusion_pipes_source::kafka::{Member, Topic};
use parking_lot::Mutex;

use crate::context::blocking;
use crate::error::{Error, Result};

/// Leaving is a courtesy to the other members, and not worth a long wait for brokers that are down.
const LEAVING_TIMEOUT: Duration = Duration::from_secs(5);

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
        blocking(move || Ok(call(slot.lock().as_mut().ok_or_else(|| Error::stopped("it is in no group"))?)?))
            .await
    }

    pub(super) async fn leave(&self) {
        _ = tokio::time::timeout(LEAVING_TIMEOUT, self.start_leaving()).await;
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
        // A source that only answered a statement never joined a group, and needs no thread to leave one.
        if Arc::get_mut(&mut self.0).is_none_or(|member| member.get_mut().is_some()) {
            drop(self.start_leaving());
        }
    }
}

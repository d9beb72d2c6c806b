//! A runtime whose clock jumps ahead whenever every task waits.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use tokio::runtime::Builder;
use tokio::sync::Notify;

/// In real time.
const STANDSTILL: Duration = Duration::from_millis(20);
const NUDGE: Duration = Duration::from_secs(1);

pub(super) fn on_virtual_clock<T>(work: impl Future<Output = T>) -> T {
    let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let (metrics, standstill) = (runtime.metrics(), &Notify::new());
    let (running, ended) = mpsc::channel::<()>();
    // Tokio holds the clock while a blocking thread is at work, even one that waits for a timer.
    let watch = move || {
        let mut seen = 0;
        while ended.recv_timeout(STANDSTILL) == Err(RecvTimeoutError::Timeout) {
            let count = metrics.worker_park_unpark_count(0);
            if std::mem::replace(&mut seen, count) == count && count % 2 == 1 {
                standstill.notify_one();
            }
        }
    };
    let result = std::thread::scope(|scope| {
        let _running = running;
        scope.spawn(watch);
        runtime.block_on(async {
            let mut work = Box::pin(work);
            loop {
                tokio::select! {
                    result = &mut work => return result,
                    () = standstill.notified() => tokio::time::advance(NUDGE).await,
                }
            }
        })
    });
    runtime.shutdown_background();
    result
}

//! A runtime whose clock jumps ahead whenever every task waits.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use tokio::runtime::Builder;
use tokio::sync::Notify;
use tokio::time::{Instant, advance};

/// In real time.
const STANDSTILL: Duration = Duration::from_millis(100);
const NUDGE: Duration = Duration::from_secs(1);

pub(super) fn on_virtual_clock<T>(work: impl Future<Output = T>) -> T {
    let runtime = Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
    let (metrics, seen_parked) = (runtime.metrics(), &Notify::new());
    let (running, ended) = mpsc::channel::<()>();
    // Tokio holds the clock while a blocking thread is at work, even one that waits for a timer.
    let watch = move || {
        while ended.recv_timeout(STANDSTILL) == Err(RecvTimeoutError::Timeout) {
            if metrics.worker_park_unpark_count(0) % 2 == 1 {
                seen_parked.notify_one();
            }
        }
    };
    let result = std::thread::scope(|scope| {
        let _running = running;
        scope.spawn(watch);
        runtime.block_on(async {
            let (mut work, mut last_seen) = (Box::pin(work), None);
            loop {
                tokio::select! {
                    result = &mut work => return result,
                    () = seen_parked.notified() => {}
                }
                if last_seen.replace(Instant::now()) == Some(Instant::now()) {
                    advance(NUDGE).await;
                }
            }
        })
    });
    runtime.shutdown_background();
    result
}

/// Lets the clock jump only a little at a time. Tokio does not count a socket that is ready as work, and would
/// otherwise time out every request.
#[cfg(feature = "rest")]
pub(super) fn keep_steps_short() {
    tokio::spawn(async {
        loop {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    });
}

//! Reads one input on a thread of its own, one chunk ahead of its consumer.

use datafusion_pipes_source::{Chunk, Reader, Unfinished};
use tokio::sync::mpsc;

use super::stopped;
use crate::error::Result;

pub(crate) struct Chunks {
    steps: mpsc::Receiver<Result<Step>>,
    /// How much of the input, as it is stored, has been handed out.
    pub(crate) bytes_read: u64,
    /// After the last chunk: the record that the input ends in the middle of.
    pub(crate) unfinished: Option<Unfinished>,
    /// After the last chunk: whether only a head or a section was read.
    pub(crate) has_stopped_early: bool,
}

struct Step {
    chunk: Option<Chunk>,
    bytes_read: u64,
    unfinished: Option<Unfinished>,
    has_stopped_early: bool,
}

impl Chunks {
    /// The thread ends with the input, or at its next chunk once this is dropped.
    pub(crate) fn of(mut reader: Reader) -> Self {
        let (sender, steps) = mpsc::channel(1);
        tokio::task::spawn_blocking(move || {
            loop {
                let chunk = reader.next_chunk();
                let is_last = !matches!(chunk, Ok(Some(_)));
                let step = chunk.map(|chunk| Step {
                    chunk,
                    bytes_read: reader.bytes_read(),
                    unfinished: reader.unfinished(),
                    has_stopped_early: reader.has_stopped_early(),
                });
                if sender.blocking_send(step.map_err(Into::into)).is_err() || is_last {
                    return;
                }
            }
        });
        Self { steps, bytes_read: 0, unfinished: None, has_stopped_early: false }
    }

    pub(crate) async fn next(&mut self) -> Result<Option<Chunk>> {
        let step = self.steps.recv().await.ok_or_else(|| stopped("the reader is gone"))??;
        (self.bytes_read, self.unfinished) = (step.bytes_read, step.unfinished);
        self.has_stopped_early = step.has_stopped_early;
        Ok(step.chunk)
    }
}

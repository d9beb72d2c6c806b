//! Lets a slow stream, such as `tail -f`, hand over what it has before a chunk is full.
//!
//! A read cannot be given a deadline, so a thread does the reading. The thread ends with the stream,
//! or after its next read once nobody is listening.

use std::io::{self, Cursor, Read};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use super::content::Stream;

const TIMEOUT: Duration = Duration::from_millis(100);
const BLOCK_BYTES: usize = 64 << 10;
const BLOCKS_AHEAD: usize = 32;

/// A stream that reports [`io::ErrorKind::WouldBlock`] whenever it has kept its reader waiting.
pub(crate) struct Trickle {
    /// An empty block is the end.
    blocks: Receiver<io::Result<Vec<u8>>>,
    current: Cursor<Vec<u8>>,
    waited: Duration,
    ended: bool,
}

impl Trickle {
    pub(crate) fn new(mut stream: Stream) -> io::Result<Self> {
        let (sender, blocks) = mpsc::sync_channel(BLOCKS_AHEAD);
        thread::Builder::new().name("pipes-input".to_owned()).spawn(move || {
            let mut buffer = vec![0; BLOCK_BYTES];
            loop {
                let block = stream.read(&mut buffer).map(|length| buffer[..length].to_vec());
                let goes_on = match &block {
                    Ok(block) => !block.is_empty(),
                    Err(error) => error.kind() == io::ErrorKind::Interrupted,
                };
                if sender.send(block).is_err() || !goes_on {
                    break;
                }
            }
        })?;
        Ok(Self { blocks, current: Cursor::default(), waited: Duration::ZERO, ended: false })
    }
}

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.ended && self.current.position() == self.current.get_ref().len() as u64 {
            let started = Instant::now();
            match self.blocks.recv_timeout(TIMEOUT.saturating_sub(self.waited)) {
                Ok(block) => self.current = Cursor::new(block?),
                Err(RecvTimeoutError::Timeout) => {
                    self.waited = Duration::ZERO;
                    return Err(io::ErrorKind::WouldBlock.into());
                }
                Err(RecvTimeoutError::Disconnected) => return Err(io::Error::other("the stream broke off")),
            }
            self.waited += started.elapsed();
            self.ended = self.current.get_ref().is_empty();
        }
        self.current.read(buffer)
    }
}

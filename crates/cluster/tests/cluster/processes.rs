//! Runs of `dfpipe-cluster`, which are killed when they are dropped.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use tempfile::TempDir;

/// Only a process that hangs takes this long.
const TIMEOUT: Duration = Duration::from_mins(4);
pub(crate) const TASK_BEGUN: &str = "loading a task";
pub(crate) const STEP_COMMITTED: &str = "committed a step";

pub(crate) struct Process {
    child: Child,
    lines: Receiver<String>,
    /// Its standard error so far.
    pub(crate) messages: String,
    /// Takes the temporary files that a killed executor leaves.
    _scratch: TempDir,
}

impl Process {
    pub(crate) fn start(args: &[&str]) -> Self {
        let scratch = TempDir::new().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_dfpipe-cluster"));
        command.args(args).current_dir(&scratch).env("TMPDIR", scratch.path());
        command.env("DFPIPE_LOG", "info,datafusion_pipes::load=debug");
        let mut child = command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let (output, (sender, lines)) = (BufReader::new(child.stderr.take().unwrap()), mpsc::channel());
        std::thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Self { child, lines, messages: String::new(), _scratch: scratch }
    }

    /// `None` once it has ended.
    fn next_line(&mut self, deadline: Instant) -> Option<String> {
        match self.lines.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(line) => {
                self.messages.extend([&line, "\n"]);
                Some(line)
            }
            Err(RecvTimeoutError::Disconnected) => None,
            Err(RecvTimeoutError::Timeout) => panic!("it hangs, after:\n{}", self.messages),
        }
    }

    /// What follows `text` in the next line that has it.
    pub(crate) fn wait_for(&mut self, text: &str) -> String {
        let deadline = Instant::now() + TIMEOUT;
        while let Some(line) = self.next_line(deadline) {
            if let Some((_, rest)) = line.split_once(text) {
                return rest.to_owned();
            }
        }
        panic!("it ended without saying {text:?}:\n{}", self.messages)
    }

    #[track_caller]
    pub(crate) fn exits(mut self, code: i32) -> Self {
        let deadline = Instant::now() + TIMEOUT;
        while self.next_line(deadline).is_some() {}
        assert_eq!(self.child.wait().unwrap().code(), Some(code), "{}", self.messages);
        self
    }

    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        assert!(self.messages.contains(text), "expected {text:?} in:\n{}", self.messages);
        self
    }

    pub(crate) fn number_after(&self, text: &str) -> u64 {
        let (_, rest) = self.messages.split_once(text).unwrap();
        rest.split(|c: char| !c.is_ascii_digit()).next().unwrap().parse().unwrap()
    }

    /// As `kill -9`.
    pub(crate) fn kill(self) {
        drop(self);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

pub(crate) struct Scheduler {
    pub(crate) process: Process,
    pub(crate) address: String,
}

impl Scheduler {
    pub(crate) fn start() -> Self {
        let mut process = Process::start(&["scheduler", "--listen", "127.0.0.1:0"]);
        Self { address: process.wait_for("Scheduler on "), process }
    }

    /// Starts an executor of one core, and waits until it has joined.
    pub(crate) fn executor(&self) -> Process {
        let mut executor = Process::start(&["executor", "--scheduler", &self.address, "--cores", "1"]);
        executor.wait_for("Executor registration succeed");
        executor
    }

    /// Starts a load in small tasks and quick steps.
    pub(crate) fn load(&self, warehouse: &str, args: &[&str]) -> Process {
        let load = ["--warehouse", warehouse, "load", "--scheduler", &self.address];
        Process::start(&[&load[..], &["--task-size", "256KB", "--commit-interval", "1ms"], args].concat())
    }
}

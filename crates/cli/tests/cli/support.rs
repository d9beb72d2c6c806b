//! A scratch folder with a warehouse in it, and runs of the program there.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

pub(crate) struct Folder {
    dir: TempDir,
    /// Given to every run.
    flags: Vec<String>,
    /// The target of the pipe `p`.
    pub(crate) table: String,
}

impl Folder {
    pub(crate) fn new() -> Self {
        Self::with_flags(&[])
    }

    pub(crate) fn with_flags(flags: &[&str]) -> Self {
        let flags = flags.iter().map(ToString::to_string).collect();
        Self { dir: TempDir::new().unwrap(), flags, table: "t".to_owned() }
    }

    /// With a table `t (id, name)`, created with `options`, and a pipe `p` into it.
    pub(crate) fn with_pipe(options: &str) -> Self {
        Self::new().having_pipe("t", options)
    }

    /// The same, under another name.
    pub(crate) fn having_pipe(self, table: &str, options: &str) -> Self {
        self.query(&format!(
            "CREATE TABLE {table} (id INT, name STRING) {options};
             CREATE PIPE p AS COPY INTO {table} (id, name) FROM (
               SELECT $1:id::INT, $1:name::STRING FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING')))"
        ));
        Self { table: table.to_owned(), ..self }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    pub(crate) fn append(&self, name: &str, text: &str) {
        let mut file = fs::File::options().create(true).append(true).open(self.path(name)).unwrap();
        file.write_all(text.as_bytes()).unwrap();
    }

    pub(crate) fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_dfpipe"));
        command.current_dir(self.dir.path()).args(&self.flags).args(args);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(crate) fn spawn(&self, args: &[&str]) -> Child {
        self.command(args).spawn().unwrap()
    }

    pub(crate) fn run(&self, args: &[&str]) -> Run {
        Run::of(self.spawn(args))
    }

    pub(crate) fn run_with_input(&self, args: &[&str], input: &str) -> Run {
        let mut child = self.spawn(args);
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        Run::of(child)
    }

    /// The rows of one query as lines of CSV, without the header.
    pub(crate) fn query(&self, sql: &str) -> Vec<String> {
        let run = self.run(&["--format", "csv", "-c", sql]).exits(0);
        run.output.lines().skip(1).map(str::to_owned).collect()
    }

    pub(crate) fn ids(&self) -> Vec<String> {
        self.query(&format!("SELECT id FROM {} ORDER BY id", self.table))
    }
}

/// A finished run.
#[derive(Debug)]
pub(crate) struct Run {
    /// `None` if it was killed.
    pub(crate) code: Option<i32>,
    pub(crate) output: String,
    pub(crate) messages: String,
}

impl Run {
    pub(crate) fn of(child: Child) -> Self {
        let ended = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: ended.status.code(), output: text(ended.stdout), messages: text(ended.stderr) }
    }

    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self:?}");
        self
    }

    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        assert!(self.messages.contains(text), "expected {text:?} in {self:?}");
        self
    }
}

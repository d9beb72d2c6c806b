//! Loads files through a pipe, each exactly once however often the load is run.

pub(crate) mod backfill;
mod file;
mod preview;
mod report;
mod run;

use std::collections::HashSet;
use std::fmt::{self, Debug, Formatter};
use std::io::Read;
use std::sync::Arc;

use datafusion_pipes_source::{self as source, Input};

pub use self::preview::Preview;
pub use self::report::{LoadProgress, LoadReport, UnfinishedFile};
use crate::Pipes;
use crate::engine::Engine;
use crate::error::Result;

/// A load that is being set up. [`Pipes::load`] starts one.
///
/// A file is known by its absolute path or URL. Loading it again adds only what has been appended to it.
#[must_use = "a load does nothing until it is run"]
pub struct Load {
    engine: Arc<Engine>,
    pipe: String,
    sources: Vec<Source>,
    force: bool,
    on_error: OnError,
    on_progress: Box<dyn Fn(LoadProgress) + Send + Sync>,
}

enum Source {
    Pattern(String),
    Reader(Input),
}

/// What a load does about a bad record.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnError {
    /// Sets it aside in `ERROR_TABLE(t)`, and goes on.
    #[default]
    Continue,
    /// Commits the lines before it, and fails. Once it is corrected, the same load goes on from there.
    Abort,
}

impl Pipes {
    /// Starts to set up a load through `pipe`: a name as in SQL, or `<table>-STREAMING` for a table's default pipe.
    pub fn load(&self, pipe: &str) -> Load {
        Load {
            engine: Arc::clone(&self.engine),
            pipe: pipe.to_owned(),
            sources: Vec::new(),
            force: false,
            on_error: OnError::default(),
            on_progress: Box::new(|_| {}),
        }
    }
}

impl Load {
    /// Adds a file, a folder, a glob or an object-store URL.
    pub fn file(mut self, pattern: impl Into<String>) -> Self {
        self.sources.push(Source::Pattern(pattern.into()));
        self
    }

    /// Adds a stream, such as standard input. It cannot be recognised later, so loading it again repeats its rows.
    pub fn reader(mut self, name: &str, reader: impl Read + Send + 'static) -> Self {
        self.sources.push(Source::Reader(Input::from_reader(name, Box::new(reader))));
        self
    }

    /// Whether to load a file again from its start, instead of failing, when its loaded part has changed.
    /// The rows that it gave before stay in the table.
    pub fn force(mut self, force: bool) -> Self {
        self.force = force;
        self
    }

    /// What to do about a bad record.
    pub fn on_error(mut self, on_error: OnError) -> Self {
        self.on_error = on_error;
        self
    }

    /// Calls `on_progress` after each chunk that is read.
    pub fn on_progress(mut self, on_progress: impl Fn(LoadProgress) + Send + Sync + 'static) -> Self {
        self.on_progress = Box::new(on_progress);
        self
    }

    /// Everything to read, in the order given. A file that is named twice is read once.
    async fn inputs(&self) -> Result<Vec<Input>> {
        let stores = |url: &url::Url| Ok(self.engine.stores.store(url)?);
        let mut inputs = Vec::new();
        for source in &self.sources {
            match source {
                Source::Pattern(pattern) => inputs.extend(source::expand(pattern, &stores).await?),
                Source::Reader(input) => inputs.push(input.clone()),
            }
        }
        let mut seen = HashSet::new();
        inputs.retain(|input| !input.is_repeatable() || seen.insert(input.name().to_owned()));
        Ok(inputs)
    }
}

impl Debug for Load {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.debug_struct("Load").field("pipe", &self.pipe).finish_non_exhaustive()
    }
}

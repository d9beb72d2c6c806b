//! One input of a load: opening it where the last load stopped, and accounting for it.

use std::sync::Arc;

use datafusion_pipes_source::{self as source, Bookmark, Input, Reader};
use serde::{Deserialize, Serialize};

use super::{LoadReport, UnfinishedFile};
use crate::engine::Limits;
use crate::error::{Error, Result};
use crate::ingest::{Counts, KEPT_EXAMPLES, Lane};

/// One input, and this load's attempts at it.
pub(super) struct File {
    pub(super) input: Input,
    pub(super) lanes: Vec<Arc<Lane>>,
    pub(super) bytes_read: u64,
    pub(super) unfinished: Option<UnfinishedFile>,
    pub(super) is_done: bool,
}

impl File {
    pub(super) fn new(input: Input) -> Self {
        Self { input, lanes: Vec::new(), bytes_read: 0, unfinished: None, is_done: false }
    }

    pub(super) fn is_fenced(&self) -> bool {
        self.input.is_repeatable() && self.lanes.last().is_some_and(|lane| lane.is_fenced())
    }
}

/// Where an input is being read from.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Start {
    /// Its stored position, if it has one.
    Resumed,
    /// Its beginning, since what was loaded of it has changed.
    Afresh,
}

/// Blocks while all that precedes `bookmark` is checked.
pub(super) fn open(
    input: &Input,
    bookmark: Option<&Bookmark>,
    limits: Limits,
    force: bool,
) -> Result<(Reader, Start)> {
    let limits = limits.of_files();
    match input.open(bookmark, &limits) {
        Err(source::Error::Changed { .. }) if force => Ok((input.open(None, &limits)?, Start::Afresh)),
        Err(changed @ source::Error::Changed { .. }) => Err(Error::invalid_input(format!(
            "{changed}; give new data a new file name, or use --force to load all of it again, \
             which keeps the rows that it gave before"
        ))),
        opened => Ok((opened?, Start::Resumed)),
    }
}

pub(super) fn report(files: Vec<File>, error_table: Option<String>) -> LoadReport {
    let mut report = LoadReport { error_table, ..LoadReport::default() };
    let mut total = Counts::default();
    for file in files {
        let before = total.records;
        for committed in file.lanes.iter().map(|lane| lane.committed()) {
            total += &committed.counts;
            report.first_rejected.extend(committed.first_rejected);
            report.first_rejected.truncate(KEPT_EXAMPLES);
        }
        *(if total.records > before { &mut report.files_loaded } else { &mut report.files_skipped }) += 1;
        report.unfinished.extend(file.unfinished);
    }
    LoadReport {
        records: total.records,
        rows_inserted: total.rows,
        records_filtered: total.filtered,
        records_rejected: total.rejected,
        ..report
    }
}

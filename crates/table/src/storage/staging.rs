//! The names of a Parquet table's files.
//!
//! A file is *staged* until its commit is published, then *visible*, and *retired* once a commit removes it. Only
//! the visible name ends in `.parquet`, and it is the one in the manifests. Every name holds the table's UUID,
//! which tells our files from anything else in the folder.

use uuid::Uuid;

const VISIBLE: &str = ".parquet";
const STAGED: &str = ".staged";
const RETIRED: &str = ".retired";

/// The visible location of a new file.
pub(crate) fn new_location(folder: &str, table: Uuid) -> String {
    location(folder, table, Uuid::now_v7())
}

pub(crate) fn staged(visible: &str) -> String {
    hidden(visible, STAGED)
}

pub(crate) fn retired(visible: &str) -> String {
    hidden(visible, RETIRED)
}

/// The visible location of the file at `found`, if `table` wrote it.
pub(crate) fn recognize(table: Uuid, found: &str) -> Option<String> {
    let (folder, name) = found.rsplit_once('/')?;
    let stem = match name.strip_prefix('.') {
        Some(name) => name.strip_suffix(STAGED).or_else(|| name.strip_suffix(RETIRED))?,
        None => name.strip_suffix(VISIBLE)?,
    };
    let (owner, file) = stem.split_once('-')?;
    (Uuid::try_parse(owner).ok()? == table).then_some(location(folder, table, Uuid::try_parse(file).ok()?))
}

fn location(folder: &str, table: Uuid, file: Uuid) -> String {
    format!("{folder}/{}-{}{VISIBLE}", table.simple(), file.simple())
}

/// Tools that read a whole folder skip names that start with a dot.
fn hidden(visible: &str, suffix: &str) -> String {
    let (folder, name) = visible.rsplit_once('/').unwrap_or_default();
    format!("{folder}/.{}{suffix}", name.trim_end_matches(VISIBLE))
}

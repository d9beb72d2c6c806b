//! The fenced commit: rows, and the positions that they came from, land together or not at all.
//!
//! Every attempt starts from the table's latest version, checks the fence against it, and swaps the catalog only if
//! that version is still current. So no two commits can both continue from one position.

mod alter;
mod create;
mod draft;
mod manifests;
mod positions;
mod proposal;
mod publish;
mod rejected;
mod retry;
mod snapshot;

use std::collections::{BTreeMap, HashSet};

pub use self::alter::Alteration;
pub use self::create::TableSpec;
pub use self::positions::PositionIndex;
pub(crate) use self::proposal::Proposal;
use self::proposal::Step;
pub use self::rejected::rejected_schema;
pub(crate) use self::retry::Kind;
use crate::metadata::ledger::{self, LastMove};
use crate::metadata::publication::Publication;
use crate::{Advance, Error, InputId, Result, Table, WrittenFile};

/// Everything that lands at once.
#[derive(Clone, Debug, Default)]
pub struct Commit {
    /// Files of newly inserted rows, which [`Table::inserted_since`] reports.
    pub files: Vec<WrittenFile>,
    /// Files of rows carried over from the files in `remove`, which it does not report.
    pub rewritten: Vec<WrittenFile>,
    /// Files of rejected records, from the writer of [`Table::errors_or_create`].
    pub rejected: Vec<WrittenFile>,
    /// The positions to move, at most one for each input.
    pub advances: Vec<Advance>,
    /// The files that leave the table.
    pub remove: Remove,
    /// The version whose rows decided this commit. If another commit that states one has landed since, this one
    /// fails with [`Error::Conflict`]. So such commits take effect one after another, and appends disturb none.
    ///
    /// For a draft it is the table to replace, and any change of that one's rows is a conflict, an append too.
    /// The new table keeps its positions and its rejected records. An input whose id starts with the old table's
    /// UUID gets the new one's in its place.
    pub read: Option<Table>,
    /// Whether such a draft leaves out those rejected records.
    pub discards_rejected: bool,
    /// Notes for the snapshot's summary.
    pub summary: BTreeMap<String, String>,
}

/// The files that a commit removes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Remove {
    /// None.
    #[default]
    Nothing,
    /// All that the table has at the moment of the commit. Positions stay.
    All,
    /// These, by [`Split::path`](crate::Split::path). If one has left already, or another engine has deleted rows
    /// of it since they were read, the commit fails with [`Error::Conflict`].
    Files(Vec<String>),
    /// The same, when `rewritten` holds exactly their rows. Such a commit changes nothing for any reader.
    Compacted(Vec<String>),
}

/// How a commit ended.
#[must_use]
#[derive(Clone, Debug)]
pub enum Outcome {
    /// It landed, and is durable. This version includes it, and perhaps later commits too.
    Committed(Table),
    /// These inputs were not where the commit expected. Nothing landed, and the files may be used again.
    Fenced(Vec<InputId>),
    /// The table was dropped or replaced.
    Replaced,
}

impl Outcome {
    /// The table, if the commit landed.
    pub fn committed(self) -> Option<Table> {
        match self {
            Self::Committed(table) => Some(table),
            Self::Fenced(_) | Self::Replaced => None,
        }
    }
}

impl Table {
    /// Commits to the latest version of this table, retrying through conflicts and lost replies, and then publishes.
    ///
    /// If the future is dropped midway, the outcome is as unknown as after [`Error::UnknownOutcome`].
    pub async fn commit(&self, commit: &Commit) -> Result<Outcome> {
        let table = match self.land(commit).await? {
            Outcome::Committed(table) => table,
            refused => return Ok(refused),
        };
        // The rows have landed whatever happens now, and the next commit or `publish` takes over.
        // A caller that must know asks `check_is_published`.
        Ok(Outcome::Committed(table.published().await.unwrap_or_else(|error| {
            tracing::warn!(%error, table = %table.name(), "a commit landed, but is not yet published");
            table.clone()
        })))
    }

    pub(crate) async fn land(&self, commit: &Commit) -> Result<Outcome> {
        commit.check_belongs_to(self)?;
        let kind = match commit.remove {
            Remove::Nothing if commit.read.is_none() => Kind::Append,
            Remove::Compacted(_) => Kind::Upkeep,
            _ => Kind::Other,
        };
        match self.version.draft {
            Some(if_exists) => self.create_with(commit, if_exists).await,
            None => self.change(kind, |base| commit.propose(base)).await,
        }
    }
}

impl Commit {
    fn check_belongs_to(&self, table: &Table) -> Result<()> {
        let invalid = |what: &str| Err(Error::Invalid(format!("a commit to table {} {what}", table.name())));
        let errors = table.errors_name();
        if self.files.iter().chain(&self.rewritten).any(|file| file.table.uuid() != table.uuid())
            || self.rejected.iter().any(|file| *file.table.name() != errors)
        {
            return invalid("holds a file that was written for another table");
        }
        let (mut paths, mut inputs) = (HashSet::new(), HashSet::new());
        if !self.all_files().all(|file| paths.insert(file.path())) {
            return invalid("holds a file twice");
        }
        if !self.advances.iter().all(|advance| inputs.insert(&advance.input)) {
            return invalid("moves an input twice");
        }
        Ok(())
    }

    pub(crate) async fn propose(&self, base: Table) -> Result<Step> {
        let fenced = base.fenced(&self.advances).await?;
        if !fenced.is_empty() {
            return Ok(Step::Stop(Outcome::Fenced(fenced)));
        }
        if self.all_files().next().is_none()
            && self.advances.is_empty()
            && self.remove == Remove::Nothing
            && self.summary.is_empty()
        {
            return Ok(Step::Stop(Outcome::Committed(base)));
        }
        if self.read.as_ref().is_some_and(|read| read.ledger().row_changes != base.ledger().row_changes) {
            return Err(base.conflict("another statement changed its rows first"));
        }
        if self.all_files().any(|file| file.begun_ms < base.ledger().cutoff_ms) {
            return Err(Error::Expired(base.name().clone()));
        }

        let produced = snapshot::produce(&base, self).await?;
        let mut proposal = Proposal::on(&base);
        proposal.files = produced.files;
        if self.read.is_some() {
            proposal.edits.set(ledger::ROW_CHANGES, &(base.ledger().row_changes + 1))?;
        }
        if !self.advances.is_empty() {
            let (snapshot_id, sequence_number) =
                (produced.snapshot.snapshot_id(), produced.snapshot.sequence_number());
            proposal.edits.set(ledger::LAST_MOVE, &LastMove { snapshot_id, sequence_number })?;
            base.move_positions(&self.advances, &mut proposal).await?;
        }
        proposal.edits.add_publications(base.ledger(), &self.publications(&base, produced.removed))?;
        proposal.snapshot = Some(produced.snapshot);
        Ok(proposal.into())
    }

    fn publications(&self, base: &Table, removed: Vec<String>) -> Vec<Publication> {
        let mut publications = Vec::new();
        let added: Vec<_> =
            self.files.iter().chain(&self.rewritten).map(|file| file.path().to_owned()).collect();
        if base.ledger().folder.is_some() && added.len() + removed.len() > 0 {
            publications.push(Publication::Files { added, removed });
        }
        let files: Vec<_> = self.rejected.iter().map(Into::into).collect();
        if !files.is_empty() {
            publications.push(Publication::Rejected { files });
        }
        publications
    }

    fn all_files(&self) -> impl Iterator<Item = &WrittenFile> {
        self.files.iter().chain(&self.rewritten).chain(&self.rejected)
    }
}

//! A table that comes into being with its first rows.
//!
//! Until then the catalog holds it under an internal name, its *ticket*. The first commit gives up the ticket and
//! takes the real name in one change of the catalog. So whoever removes the ticket knows that it never will.

use std::sync::Arc;

use bytes::Bytes;
use iceberg::spec::TableMetadata;

use super::{Proposal, Step};
use crate::catalog::Swap;
use crate::metadata::file::Metadata;
use crate::metadata::ledger::{Edits, Ledger, SEGMENTS};
use crate::warehouse::{Version, replacing, ticket};
use crate::{Commit, Error, IfExists, Outcome, Result, Table, TableName, TableSpec, Warehouse};

impl Warehouse {
    /// A table that can be written, and that nobody else sees. Its first [commit](Table::commit) creates it.
    pub async fn draft_table(&self, name: &TableName, spec: TableSpec, if_exists: IfExists) -> Result<Table> {
        if self.managed(name)?.is_some() {
            return Err(Error::Invalid(format!(
                "the catalog of {name} cannot create a table together with its rows; create the table, then insert them"
            )));
        }
        let metadata = Metadata::from(self.first_metadata(name, spec).await?);
        let (ticket, file) = (ticket(name, metadata.uuid()), metadata.file(None)?);
        let draft = Version::new(name.clone(), file.0.clone(), metadata)?.into_draft(if_exists);
        self.shared.storage.write_all(&[file]).await?;
        let mut backoff = self.backoff(name);
        while self.shared.catalog.locate(&ticket).await?.is_none() {
            self.require_namespace(name).await?;
            backoff.wait(self.shared.catalog.swap(&ticket, None, Some(&draft.location)).await?).await?;
        }
        Ok(Table { warehouse: self.clone(), version: Arc::new(draft) })
    }
}

impl Table {
    /// Creates the table that this draft describes, with `commit` in its first version.
    pub(crate) async fn create_with(&self, commit: &Commit, if_exists: IfExists) -> Result<Outcome> {
        let (warehouse, name) = (&self.warehouse, self.name());
        let (catalog, ticket) = (&warehouse.shared.catalog, ticket(name, self.uuid()));
        let (read, commit) = (commit.read.as_ref(), &Commit { read: None, ..commit.clone() });
        let mut backoff = warehouse.backoff(name);
        let (mut has_sent, mut is_in_doubt) = (false, false);
        loop {
            let attempt = async {
                // In this order: once the ticket is gone, what the name holds is the final word.
                let has_ticket = catalog.locate(&ticket).await?.is_some();
                let old = warehouse.load_table(name).await?;
                match old {
                    Some(table) if table.uuid() == self.uuid() => Ok(Progress::Created(table)),
                    _ if !has_ticket => Ok(Progress::Abandoned),
                    Some(_) if if_exists == IfExists::Fail => Err(Error::TableExists(name.clone())),
                    _ if read.is_some_and(|read| !read.has_rows_of(old.as_ref())) => Ok(Progress::Conflict),
                    _ => self.take_name(commit, &ticket, old.as_ref(), read.is_some()).await,
                }
            };
            match attempt.await {
                Ok(Progress::Created(table)) => {
                    warehouse.finish_creation(&table).await?;
                    return Ok(Outcome::Committed(table));
                }
                Ok(Progress::Setback(swap)) => {
                    has_sent = true;
                    is_in_doubt |= matches!(swap, Swap::Unanswered(_));
                    backoff.wait(swap).await?;
                }
                // The unanswered attempt may have landed since the ticket was seen.
                Ok(Progress::Conflict)
                    if is_in_doubt && !matches!(catalog.locate(&ticket).await, Ok(Some(_))) =>
                {
                    backoff.wait(Swap::Refused).await?;
                }
                Ok(Progress::Conflict) => return Err(self.conflict("its rows changed after they were read")),
                Ok(Progress::Abandoned) if is_in_doubt => {
                    let why = "another table has its name now".to_owned();
                    return Err(Error::UnknownOutcome(name.clone(), why));
                }
                // A refusal too may hide a success, if a client below repeated the request.
                Err(error) if is_in_doubt || has_sent && !matches!(error, Error::TableExists(_)) => {
                    backoff.wait(Swap::Unanswered(error)).await?;
                }
                Ok(Progress::Abandoned) => {
                    warehouse.delete_draft(self).await;
                    return Ok(Outcome::Fenced(Vec::new()));
                }
                // Abandoning a draft deletes the folder that an attempt writes to.
                Err(Error::Storage(..) | Error::Missing(_))
                    if matches!(catalog.locate(&ticket).await, Ok(None)) =>
                {
                    backoff.wait(Swap::Refused).await?;
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn has_rows_of(&self, other: Option<&Self>) -> bool {
        other.is_some_and(|other| other.uuid() == self.uuid() && other.data_version() == self.data_version())
    }

    async fn take_name(
        &self,
        commit: &Commit,
        ticket: &TableName,
        old: Option<&Self>,
        is_rebuilt: bool,
    ) -> Result<Progress> {
        let (version, files) = self.first_version(commit, old, is_rebuilt).await?;
        self.storage().write_all(&files).await?;
        let from = old.map(|old| old.version.location.as_str());
        let renamed =
            self.warehouse.shared.catalog.rename(ticket, &self.name().name, from, &version.location);
        Ok(match renamed.await? {
            Swap::Done => Progress::Created(self.warehouse.remember(version)),
            setback => Progress::Setback(setback),
        })
    }

    /// The version that takes the place of `old`, and the files to write for it.
    ///
    /// If it `is_rebuilt` from the rows of `old`, it keeps the positions that those came from. The swap succeeds only
    /// while `old` is current, so no position can move in between.
    async fn first_version(
        &self,
        commit: &Commit,
        old: Option<&Self>,
        is_rebuilt: bool,
    ) -> Result<(Version, Vec<(String, Bytes)>)> {
        let (mut edits, origin) = (Edits::default(), old.filter(|_| is_rebuilt));
        // In a copy of a warehouse, the old error table is the original's and cannot be written.
        let errors_of =
            origin.filter(|origin| !commit.discards_rejected && origin.check_is_no_copy().is_ok());
        if let Some(origin) = errors_of {
            edits.inherit_errors(origin.ledger(), origin.errors_id())?;
        }
        let replaced = old.map(|old| replacing(old, errors_of.is_some())).unwrap_or_default();
        edits.add_publications(errors_of.unwrap_or(self).ledger(), &replaced)?;
        let metadata =
            edits.apply(TableMetadata::clone(self.metadata()).into_builder(None))?.build()?.metadata;
        let empty = Version::new(self.name().clone(), self.version.location.clone(), metadata.into())?;
        let empty = Self { warehouse: self.warehouse.clone(), version: Arc::new(empty) };
        let proposal = match commit.propose(empty).await? {
            Step::Swap(proposal) => *proposal,
            Step::Stop(Outcome::Committed(empty)) => Proposal::on(&empty),
            Step::Stop(_) => {
                return Err(Error::Invalid(format!(
                    "the new table {} has no position to continue from",
                    self.name()
                )));
            }
        };
        let (next, mut files) = proposal.build()?;
        let mut metadata = next.metadata;
        if let Some(origin) = origin {
            let mut segments = self.copy_positions(origin, &mut files).await?;
            segments.extend(Ledger::parse(self.name(), metadata.properties())?.segments);
            let mut edits = Edits::default();
            edits.set(SEGMENTS, &segments)?;
            metadata = edits.apply(metadata.into_builder(None))?.build()?.metadata;
        }
        let metadata = Metadata::from(metadata);
        let file = metadata.file(Some(&self.version.location))?;
        let version = Version::new(self.name().clone(), file.0.clone(), metadata)?;
        files.push(file);
        Ok((version, files))
    }
}

enum Progress {
    Created(Table),
    Abandoned,
    /// The table to replace no longer has the rows that were read.
    Conflict,
    Setback(Swap),
}

//! The loop behind every change to a table: load, propose, swap, and find out what became of the swap.
//!
//! A swap that was sent stays *in doubt* until a reload shows that it landed, or that the table has moved on without
//! it. While one is in doubt no failure is reported and none of its files is deleted. A repeat goes against the same
//! version, so at most one of the two can land. Past the deadline the outcome is reported as unknown.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use iceberg::spec::TableMetadataBuildResult;
use tokio::time::timeout;
use uuid::Uuid;

use super::proposal::{Proposal, Step, updates};
use crate::catalog::{Base, CONTENDED, Loaded, Managed, Sent, Swap};
use crate::metadata::ledger;
use crate::storage::local_path;
use crate::warehouse::Version;
use crate::{Error, Outcome, Result, Table};

/// Another catalog does not compare properties, so an older version is not trusted to have the current ones.
const GUESS_MS: i64 = 10_000;

/// What sort of change it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// It only adds rows or moves positions, and may first be tried on the version that the last change made.
    Append,
    /// It lets the others pass while it waits to try again.
    Upkeep,
    Other,
}

impl Table {
    /// Lands what `propose` makes of the latest version, at most once.
    pub(crate) async fn change<F>(&self, kind: Kind, propose: impl Fn(Self) -> F) -> Result<Outcome>
    where
        F: Future<Output = Result<Step>>,
    {
        let queue = Arc::clone(self.warehouse.shared.change_queues.lock().entry(self.uuid()).or_default());
        let mut idle_writer = queue.lock().await;
        let (writer, last) = idle_writer.take().unwrap_or_else(|| (Uuid::new_v4(), Weak::new()));
        let guess = last.upgrade().map(|version| Self { warehouse: self.warehouse.clone(), version });
        let guess = guess.filter(|last| kind == Kind::Append && last.is_likely_latest(writer));
        let mut change = Change { table: self, writer, guess, doubt: None };
        let mut backoff = self.warehouse.backoff(self.name());
        loop {
            let progress = change.attempt(&propose).await;
            self.note_health(&progress);
            let setback = match progress {
                Ok(Progress::Ended(outcome)) => {
                    let last = outcome.clone().committed().map(|table| Arc::downgrade(&table.version));
                    // A swap that lands late would be taken for this writer's next.
                    let is_settled = change.doubt.is_none_or(|doubt| !doubt.may_still_land);
                    *idle_writer = is_settled.then(|| (writer, last.unwrap_or_default()));
                    return Ok(outcome);
                }
                Ok(Progress::Setback(swap)) => swap,
                Err(error @ Error::UnknownOutcome(..)) => return Err(error),
                Err(error) if change.doubt.is_some() => Swap::Unanswered(error),
                Err(error) => match self.latest().await {
                    // Dropping a table deletes the files that an attempt reads and the folder that it writes to.
                    Ok(None) => return Ok(Outcome::Replaced),
                    Ok(Some(_)) if error.is_retryable() => Swap::Unanswered(error),
                    _ => return Err(error),
                },
            };
            let keeps_its_place = kind != Kind::Upkeep || matches!(setback, Swap::Refused);
            let place = keeps_its_place.then_some(idle_writer);
            if let Err(unknown) = backoff.wait(setback).await {
                return change.give_up(unknown, backoff.last_error).await;
            }
            idle_writer = match place {
                Some(place) => place,
                None => queue.lock().await,
            };
        }
    }

    /// Whether the request that would confirm it is worth saving.
    fn is_likely_latest(&self, writer: Uuid) -> bool {
        let age_ms = chrono::Utc::now().timestamp_millis().saturating_sub(self.metadata().last_updated_ms());
        let is_far = self.name().database.is_some() || local_path(self.warehouse.location()).is_none();
        is_far && (0..GUESS_MS).contains(&age_ms) && self.ledger().writers.is_alone(writer)
    }

    /// The same for a change that reads no file; `propose` gives `None` if there is nothing to do.
    /// Returns the resulting version, or `None` if the table was dropped or replaced.
    pub(crate) async fn amend(
        &self,
        kind: Kind,
        propose: impl Fn(&Self) -> Result<Option<Proposal>>,
    ) -> Result<Option<Self>> {
        let step = |base| Ok(propose(&base)?.map_or(Step::Stop(Outcome::Committed(base)), Step::from));
        Ok(self.change(kind, |base| std::future::ready(step(base))).await?.committed())
    }

    fn note_health(&self, progress: &Result<Progress>) {
        let (failures, folder) = (&self.storage().failures, self.metadata().location());
        match progress {
            Ok(Progress::Ended(_)) => failures.clear(folder),
            Ok(Progress::Setback(Swap::Unanswered(error))) | Err(error @ Error::Storage(..)) => {
                failures.note(folder, error);
            }
            _ => {}
        }
    }
}

struct Change<'a> {
    table: &'a Table,
    writer: Uuid,
    /// A version to try before asking the catalog. It holds every earlier change of `writer`.
    guess: Option<Table>,
    doubt: Option<Doubt>,
}

/// The swaps sent against one version.
struct Doubt {
    base: Table,
    /// What their proposals wrote.
    files: Vec<String>,
    may_still_land: bool,
}

impl Doubt {
    /// A catalog that takes updates compares the snapshot alone, so a late one can land after other changes.
    fn is_fenced_by(&self, latest: &Table) -> bool {
        match latest.name().database {
            Some(_) => self.base.snapshot_id() != latest.snapshot_id(),
            None => self.base.version.location != latest.version.location,
        }
    }
}

enum Progress {
    Ended(Outcome),
    Setback(Swap),
}

impl Change<'_> {
    async fn attempt<F>(&mut self, propose: &impl Fn(Table) -> F) -> Result<Progress>
    where
        F: Future<Output = Result<Step>>,
    {
        // Only a swap proves a guess right, so any other result is asked for again.
        if let Some(base) = self.guess.take()
            && let Ok(Step::Swap(proposal)) = propose(base.clone()).await
        {
            return self.swap(base, *proposal).await;
        }
        let Some(base) = self.answered(self.table.latest()).await?? else {
            // Another engine may have renamed it, and then it needs the files of a swap that landed.
            if self.doubt.as_ref().is_some_and(|doubt| doubt.may_still_land) {
                let why = "it was dropped, replaced or renamed before the catalog answered".to_owned();
                return Err(Error::UnknownOutcome(self.table.name().clone(), why));
            }
            if let Some(refused) = self.doubt.take() {
                self.discard(&refused.files).await;
            }
            return Ok(Progress::Ended(Outcome::Replaced));
        };
        if self.has_landed(&base).await? {
            return Ok(Progress::Ended(landed(base)));
        }
        base.check_not_rolled_back()?;
        match propose(base.clone()).await {
            Ok(Step::Stop(outcome)) => Ok(Progress::Ended(outcome)),
            Ok(Step::Swap(proposal)) => self.swap(base, *proposal).await,
            // A cleaner may delete what only a version that is no longer the latest needs.
            Err(Error::Missing(_)) if base.is_outdated().await => Ok(Progress::Setback(Swap::Refused)),
            Err(error) => Err(error),
        }
    }

    /// Reloads the table once more at the deadline, in case a swap that is in doubt has landed.
    async fn give_up(&mut self, unknown: Error, last_failure: Option<Error>) -> Result<Outcome> {
        match self.answered(self.table.latest()).await {
            Ok(Ok(Some(latest))) if self.has_landed(&latest).await? => {
                latest.storage().failures.clear(latest.metadata().location());
                Ok(landed(latest))
            }
            _ if self.doubt.is_some() => Err(unknown),
            _ => Err(last_failure.unwrap_or_else(|| self.table.conflict(CONTENDED))),
        }
    }

    /// Whether `latest` holds a swap that is in doubt. Discards the files of swaps that can no longer land.
    async fn has_landed(&mut self, latest: &Table) -> Result<bool> {
        let Some(doubt) = &self.doubt else { return Ok(false) };
        match latest.ledger().writers.has_changed_since(self.writer, doubt.base.ledger().writers.sequence()) {
            Some(true) => return Ok(true),
            Some(false) => {}
            None => {
                let why = "so many other writers have changed it since that the record is gone".to_owned();
                return Err(Error::UnknownOutcome(latest.name().clone(), why));
            }
        }
        let is_dead = |doubt: &mut Doubt| !doubt.may_still_land || doubt.is_fenced_by(latest);
        if let Some(dead) = self.doubt.take_if(is_dead) {
            self.discard(&dead.files).await;
        }
        Ok(false)
    }

    async fn swap(&mut self, base: Table, mut proposal: Proposal) -> Result<Progress> {
        base.check_may_write()?;
        proposal.edits.set(ledger::WRITERS, &base.ledger().writers.after_change_by(self.writer))?;
        proposal.move_main_if_needed(&base).await?;
        let (next, mut files) = proposal.build()?;
        let sent = match base.warehouse.managed(base.name())? {
            Some(catalog) => Box::pin(send_updates(catalog.as_ref(), &base, next, &files)).await,
            None => self.send_pointer(&base, next, &mut files).await,
        };
        let files: Vec<String> = files.into_iter().map(|(location, _)| location).collect();
        match sent {
            Ok(Sent::Landed(next)) => Ok(Progress::Ended(landed(base.warehouse.remember(next)))),
            Ok(Sent::Setback(setback)) => {
                let doubt =
                    self.doubt.get_or_insert(Doubt { base, files: Vec::new(), may_still_land: false });
                doubt.files.extend(files);
                doubt.may_still_land |= matches!(setback, Swap::Unanswered(_));
                Ok(Progress::Setback(setback))
            }
            Err(error) => {
                self.discard(&files).await;
                Err(error)
            }
        }
    }

    /// Writes the next metadata file, which joins `files`, and points the warehouse's own catalog at it.
    async fn send_pointer(
        &self,
        base: &Table,
        TableMetadataBuildResult { metadata, expired_metadata_logs, .. }: TableMetadataBuildResult,
        files: &mut Vec<(String, Bytes)>,
    ) -> Result<Sent<Version>> {
        let (from, metadata) = (Some(base.version.location.as_str()), base.metadata().next(metadata)?);
        let file = metadata.file(from)?;
        let next = Version::new(base.name().clone(), file.0.clone(), metadata)?;
        files.push(file);

        base.storage().write_all(files).await?;
        let swap = base.warehouse.shared.catalog.swap(base.name(), from, Some(&next.location));
        match self.answered(swap).await.unwrap_or_else(|timed_out| Ok(Swap::Unanswered(timed_out)))? {
            Swap::Done => {
                // Each holds every snapshot, so keeping them all would take space by the square of the commits.
                if !base.keeps_old_metadata() && base.check_owns_its_files().is_ok() {
                    for old in expired_metadata_logs {
                        base.storage().discard_soon(old.metadata_file).await;
                    }
                }
                Ok(Sent::Landed(next))
            }
            setback => Ok(Sent::Setback(setback)),
        }
    }

    /// Times out a catalog request early enough to leave time for more attempts.
    async fn answered<T>(&self, request: impl Future<Output = T>) -> Result<T> {
        let limit = self.table.warehouse.retry_deadline / 4;
        timeout(limit, request)
            .await
            .map_err(|_| Error::retryable("the catalog", format!("no reply within {limit:?}")))
    }

    async fn discard(&self, files: &[String]) {
        for file in files {
            self.table.storage().discard(file).await;
        }
    }
}

/// Shows the observer a version that holds the change.
fn landed(table: Table) -> Outcome {
    table.warehouse.shared.observer.get().inspect(|observer| observer(&table));
    Outcome::Committed(table)
}

async fn send_updates(
    catalog: &dyn Managed,
    base: &Table,
    next: TableMetadataBuildResult,
    files: &[(String, Bytes)],
) -> Result<Sent<Version>> {
    let from = Base {
        name: base.name(),
        location: &base.version.location,
        metadata: base.metadata(),
        storage: base.storage(),
        segment_folder: base.warehouse.segment_folder(base.uuid()),
    };
    let sent = catalog.update(&from, updates(base, next), files).await?;
    Ok(sent.read(|Loaded { location, metadata }| Version::new(base.name().clone(), location, metadata)))
}

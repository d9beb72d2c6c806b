//! A pipeline's positions in its sink's table, read or moved without reading any record.

use std::collections::BTreeMap;

use datafusion_pipes_table::{Advance, Commit, Expect, Outcome, Position, Table};
use uuid::Uuid;

use super::Fault;
use crate::error::Result;
use crate::ingest::{InputKind, Progress, now_micros, stored_inputs};

/// The positions of one kind of input, as of one version of the table.
pub(crate) struct Positions {
    table: Table,
    pipeline: Uuid,
    kind: InputKind,
    stored: BTreeMap<String, (Position, Progress)>,
}

impl Positions {
    pub(super) async fn read(table: Table, pipeline: Uuid, kind: InputKind) -> Result<Self> {
        let prefix = kind.id(pipeline, "").0;
        let mut stored = BTreeMap::new();
        for (input, position) in stored_inputs(&table, pipeline, Some(kind)).await? {
            let progress = Progress::of(&input, &position)?;
            stored.insert(input.0.strip_prefix(&prefix).unwrap_or(&input.0).to_owned(), (position, progress));
        }
        Ok(Self { table, pipeline, kind, stored })
    }

    pub(super) fn get(&self, input: &str) -> Option<&Progress> {
        self.stored.get(input).map(|(_, progress)| progress)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &Progress)> {
        self.stored.iter().map(|(input, (_, progress))| (input.as_str(), progress))
    }

    #[cfg(feature = "kafka")]
    pub(super) fn table(&self) -> &Table {
        &self.table
    }

    /// The progress of `input`, to be changed and then committed.
    pub(super) fn draft(&self, input: &str) -> Progress {
        self.get(input).cloned().unwrap_or_else(Progress::new)
    }

    /// Stores all of `moves` or none, each under a new epoch, which fences whoever is reading that input.
    pub(super) async fn commit(&self, moves: Vec<(String, Progress)>) -> Result<(), Fault> {
        let advance = |(input, mut progress): (String, Progress)| {
            progress.committed_on = now_micros();
            Ok(Advance {
                from: Expect::of(self.stored.get(&input).map(|(position, _)| position)),
                input: self.kind.id(self.pipeline, &input),
                to: Some(progress.position(Uuid::new_v4())?),
                finished: self.kind == InputKind::File,
            })
        };
        let advances = moves.into_iter().map(advance).collect::<Result<_>>()?;
        match self.table.commit(&Commit { advances, ..Commit::default() }).await? {
            Outcome::Committed(_) => Ok(()),
            Outcome::Fenced(_) | Outcome::Replaced => Err(Fault::Overtaken),
        }
    }
}

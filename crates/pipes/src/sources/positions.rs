//! The stored positions of a source's inputs, read or moved without reading any record.

use std::collections::BTreeMap;

use datafusion_pipes_table::{Advance, Commit, Expect, Outcome, Table};
use uuid::Uuid;

use super::{Moves, SourceError};
use crate::commit::{InputProperties, InputState, SourcePosition};
use crate::context::definitions::PipeDefinition;
use crate::context::{ObjectName, now_micros};
use crate::error::Result;

/// The pipe or the pipeline that positions belong to.
#[derive(Clone)]
pub(crate) struct PipeId {
    pub(crate) id: Uuid,
    pub(crate) name: ObjectName,
}

impl From<&PipeDefinition> for PipeId {
    fn from(pipe: &PipeDefinition) -> Self {
        Self { id: pipe.id, name: pipe.name.clone() }
    }
}

/// The positions of one pipe's inputs of one kind, as of one version of the table.
pub(crate) struct Positions {
    pub(crate) table: Table,
    pub(crate) pipe: PipeId,
    properties: &'static InputProperties,
    stored: BTreeMap<String, (Expect, InputState)>,
}

impl Positions {
    pub(crate) async fn read(
        table: Table,
        pipe: PipeId,
        properties: &'static InputProperties,
    ) -> Result<Self> {
        let (prefix, mut stored) = (properties.id(pipe.id, "").0, BTreeMap::new());
        for (input, position) in table.positions(&prefix).await? {
            let name = input.0.strip_prefix(&prefix).unwrap_or(&input.0).to_owned();
            stored.insert(name, (Expect::of(Some(&position)), InputState::of(&input, &position)?));
        }
        Ok(Self { table, pipe, properties, stored })
    }

    pub(crate) fn get(&self, input: &str) -> Option<&InputState> {
        self.stored.get(input).map(|(_, state)| state)
    }

    /// In order of name.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &InputState)> {
        self.stored.iter().map(|(input, (_, state))| (input.as_str(), state))
    }

    /// The move that sets some fields of an input's position, and keeps the rest of its state.
    pub(crate) fn moved(&self, input: &str, position: SourcePosition) -> (String, InputState) {
        let mut state = self.get(input).cloned().unwrap_or_else(InputState::new);
        state.position.update(position);
        (input.to_owned(), state)
    }

    /// Stores all of `moves` or none, each under a new epoch, which fences whoever is reading that input.
    pub(crate) async fn commit(&self, moves: Moves) -> Result<(), SourceError> {
        if moves.is_empty() {
            return Ok(());
        }
        let advance = |(input, mut state): (String, InputState)| {
            state.committed_on = now_micros();
            Ok(Advance {
                from: self.stored.get(&input).map_or(Expect::of(None), |(stored, _)| *stored),
                input: self.properties.id(self.pipe.id, &input),
                to: Some(state.to_stored(Uuid::new_v4())?),
                finished: self.properties.is_finite,
            })
        };
        let advances = moves.into_iter().map(advance).collect::<Result<_>>()?;
        match self.table.commit(&Commit { advances, ..Commit::default() }).await? {
            Outcome::Committed(_) => Ok(()),
            Outcome::Fenced(_) | Outcome::Replaced => Err(SourceError::Fenced),
        }
    }
}

//! The stored positions of a source's inputs, read or moved without reading any record.

use std::fmt;

use datafusion_pipes_table::{Advance, Commit, Expect, Outcome, PositionIndex, Table};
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

/// The stored positions of a pipeline's inputs, as of one commit.
// A folder may have millions, so they are parsed when they are asked for. Reading has checked that each can be.
pub struct Positions {
    pub(crate) table: Table,
    pub(crate) pipe: PipeId,
    properties: &'static InputProperties,
    index: PositionIndex,
}

impl Positions {
    pub(crate) async fn read(
        table: Table,
        pipe: PipeId,
        properties: &'static InputProperties,
    ) -> Result<Self> {
        let index = table.position_index(&properties.id(pipe.id, "").0).await?;
        for stored in index.iter() {
            let (input, position) = stored?;
            InputState::of(&input, &position)?;
        }
        Ok(Self { table, pipe, properties, index })
    }

    /// The token of the last append to `input` that is committed.
    pub fn committed_offset(&self, input: &str) -> Option<String> {
        self.get(input)?.position.token().map(str::to_owned)
    }

    pub(crate) fn get(&self, input: &str) -> Option<InputState> {
        let input = self.properties.id(self.pipe.id, input);
        InputState::of(&input, &self.index.get(&input).ok()??).ok()
    }

    /// In order of name, and one at a time.
    pub(crate) fn scan(&self) -> impl Iterator<Item = (String, InputState)> {
        let prefix = self.properties.id(self.pipe.id, "").0;
        self.index.iter().flatten().filter_map(move |(input, position)| {
            Some((input.0.strip_prefix(&prefix)?.to_owned(), InputState::of(&input, &position).ok()?))
        })
    }

    /// The move that sets some fields of an input's position, and keeps the rest of its state.
    pub(crate) fn moved(&self, input: &str, position: SourcePosition) -> (String, InputState) {
        let mut state = self.get(input).unwrap_or_else(InputState::new);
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
            let input = self.properties.id(self.pipe.id, &input);
            Ok(Advance {
                from: Expect::of(self.index.get(&input)?.as_ref()),
                input,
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

impl fmt::Debug for Positions {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Positions").field("pipeline", &self.pipe.name.name).finish_non_exhaustive()
    }
}

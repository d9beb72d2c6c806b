//! A stream's offset, and the record that holds it.
//!
//! The record is the one position of an internal table, so every change to it is a compare-and-swap.

use std::collections::BTreeMap;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion_pipes_table::{
    Advance, Commit, Error, Expect, IfExists, InputId, Point, Position, Result, Table, TableSpec, Warehouse,
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::claim::Claim;
use crate::context::definitions::StreamDefinition;

const VERSION_PROPERTY: &str = "pipes.stream.version";
const VERSION: u32 = 1;
const INPUT: &str = "offset";

/// A place in the changes of a stream's source.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Offset {
    /// By the UUID of each table.
    pub(crate) tables: BTreeMap<Uuid, Point>,
    /// The rows that the source had at these points come first, as inserts.
    pub(crate) initial_rows: bool,
}

/// One version of what a stream stores.
#[derive(Debug)]
pub(crate) struct Record {
    table: Table,
    position: Position,
    pub(super) state: State,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct State {
    pub(super) offset: Offset,
    /// Set while a consumer is committing the changes after `offset`.
    pub(super) claim: Option<Claim>,
    /// How many claims in a row had to be fenced out.
    pub(super) fenced_out: u32,
}

impl State {
    pub(super) fn at(offset: Offset) -> Self {
        Self { offset, claim: None, fenced_out: 0 }
    }
}

impl Record {
    pub(crate) async fn create(
        warehouse: &Warehouse,
        stream: &StreamDefinition,
        offset: Offset,
    ) -> Result<()> {
        // It never holds a row, but other engines expect a column.
        let mut spec = TableSpec::new(Schema::new(vec![Field::new("unused", DataType::Boolean, true)]));
        spec.properties.insert(VERSION_PROPERTY.to_owned(), VERSION.to_string());
        let table = warehouse.create_table(&stream.offset_table(), spec, IfExists::Fail).await?;
        let created = Self::write(&table, None, State::at(offset)).await?;
        created.map(drop).ok_or_else(|| Error::Replaced(table.name().clone()))
    }

    /// The latest version; `None` once the stream is gone.
    pub(super) async fn load(warehouse: &Warehouse, stream: &StreamDefinition) -> Result<Option<Self>> {
        let Some(table) = warehouse.load_table(&stream.offset_table()).await? else { return Ok(None) };
        let what = || format!("the offset of stream {}", stream.name);
        let version = table.properties().get(VERSION_PROPERTY).and_then(|version| version.parse().ok());
        if let Some(found) = version.filter(|&version| version > VERSION) {
            return Err(Error::NewerVersion { what: what(), found, supported: VERSION });
        }
        let Some(position) = table.position(&InputId(INPUT.to_owned())).await? else { return Ok(None) };
        let state =
            State::deserialize(&*position.state).map_err(|error| Error::Damaged(what(), error.into()))?;
        Ok(Some(Self { table, position, state }))
    }

    /// Stores the next version; `None` if this one is no longer the latest.
    pub(super) async fn replace(&self, state: State) -> Result<Option<Self>> {
        Self::write(&self.table, Some(&self.position), state).await
    }

    pub(super) fn is_same_version(&self, other: &Self) -> bool {
        self.position.offset == other.position.offset
    }

    async fn write(table: &Table, from: Option<&Position>, state: State) -> Result<Option<Self>> {
        let position = Position {
            epoch: table.uuid(),
            offset: from.map_or(0, |from| from.offset.saturating_add(1)),
            state: serde_json::to_value(&state).map_err(|error| Error::Invalid(error.to_string()))?.into(),
        };
        let advance = Advance {
            input: InputId(INPUT.to_owned()),
            from: Expect::of(from),
            to: Some(position.clone()),
            finished: false,
        };
        let outcome = table.commit(&Commit { advances: vec![advance], ..Commit::default() }).await?;
        Ok(outcome.committed().map(|table| Self { table, position, state }))
    }
}

//! The changes of a table or a view, given the files in which each of its tables changed.
//!
//! Every row of the source has an id, made from those of the table rows that it came from. `tracked` plans the rows
//! that the changed files had a part in, once as they were and once as they are, and the scan compares the two by id.
//! A table is the simplest view, so both go the same way.

mod shape;
mod table_rows;
mod tracked;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::LogicalPlan;
use datafusion_pipes_table::{Difference, Point, StoredFile};
use uuid::Uuid;

use self::shape::Shape;
use self::tracked::{Side, Tracker};
use crate::table::SqlTable;
pub use crate::table::stream_scan::{Changes, StreamScanExec};
use datafusion_pipes_sql::statement::STREAM_METADATA;
use datafusion_pipes_sql::types::field;

const MANY_COPIES: u64 = 20_000;

/// A query whose changes follow from those of its tables.
#[derive(Debug)]
pub struct StreamSource {
    query: LogicalPlan,
    shape: Shape,
    schema: SchemaRef,
}

/// What became of one table after a point.
#[derive(Debug, Clone)]
pub struct TableChanges {
    /// A version no older than the changes.
    pub table: SqlTable,
    /// Where the changes begin.
    pub from: Point,
    /// Their files.
    pub files: Difference,
}

/// Which rows of a source to give.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    /// All that it had before the changes, as inserts.
    InitialRows,
    /// Those that the changes deleted, inserted or updated.
    Changes,
}

impl StreamSource {
    /// Refuses a `query` that does more than project, filter, inner-join and `UNION ALL` stored tables.
    pub fn try_new(query: LogicalPlan) -> Result<Self> {
        let shape = Shape::of(&query)?;
        let own =
            query.schema().fields().iter().map(|field| (field.name().as_str(), field.data_type().clone()));
        if let Some((name, _)) =
            STREAM_METADATA.iter().find(|(name, _)| own.clone().any(|(own, _)| own == *name))
        {
            return plan_err!(
                "its source has a column {name}, which a stream adds itself; \
                 put the stream on a view that renames that column"
            );
        }
        let fields = own.chain(STREAM_METADATA).map(|(name, data_type)| field(name, data_type));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Ok(Self { query, shape, schema })
    }

    /// The source's columns, and then the three `METADATA$` ones.
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    /// The tables that it reads, each once.
    pub fn tables(&self) -> &[SqlTable] {
        &self.shape.tables
    }

    /// Whether its changes also depend on rows that did not change.
    pub fn joins(&self) -> bool {
        self.shape.joins
    }

    /// Whether it has rows that come from no table.
    pub fn has_constant_rows(&self) -> bool {
        self.shape.has_constant_rows
    }

    /// Plans its rows, given the changes of each of its [`tables`](Self::tables) by UUID.
    pub fn changes(&self, tables: &HashMap<Uuid, TableChanges>, wanted: Wanted) -> Result<Changes> {
        let on = |side| Tracker { tables, side, is_volatile: self.shape.is_volatile };
        let (before, after) = match wanted {
            Wanted::InitialRows => (Vec::new(), on(Side::Before).all(&self.query)?),
            Wanted::Changes => {
                (on(Side::Before).changed(&self.query)?, on(Side::After).changed(&self.query)?)
            }
        };
        let rows = |files: &[StoredFile]| files.iter().map(StoredFile::rows).sum::<u64>();
        let copies = |TableChanges { files, .. }: &TableChanges| rows(&files.removed).min(rows(&files.added));
        // The plans of a volatile query leave its copies out themselves.
        let may_have_many_copies =
            !self.shape.is_volatile && tables.values().map(copies).sum::<u64>() >= MANY_COPIES;
        Ok(Changes { schema: self.schema(), before, after, may_have_many_copies })
    }
}

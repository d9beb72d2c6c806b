//! One look at a stream: its offset, its tables, and the changes between two offsets.

use std::collections::HashMap;
use std::fmt::Display;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::SessionState;
use datafusion_pipes_exec::stream::{StreamSource, TableChanges, Wanted};
use datafusion_pipes_exec::table::Lake;
use datafusion_pipes_sql::types::Settings;
use datafusion_pipes_table::{Difference, Gap, History, Point, Table};
use uuid::Uuid;

use super::claim::OffsetStore;
use super::{Offset, plan};
use crate::context::definitions::{Definitions, StreamDefinition, StreamMode};
use crate::context::{Context, ObjectName};
use crate::{Error, ErrorKind, Result};

/// The most commits of a table whose files are listed to find out whether there are changes, or for one portion.
const LISTED_COMMITS: u64 = 16_384;

/// One look at a stream and at its tables, none of which is older than its offset. It never changes.
#[derive(Debug)]
pub(crate) struct Stream {
    pub(crate) definition: StreamDefinition,
    pub(crate) offset: Offset,
    pub(crate) source: StreamSource,
}

/// The files that make up a stream's changes between two offsets.
#[derive(Debug)]
pub(super) struct Range {
    pub(super) tables: HashMap<Uuid, TableChanges>,
    pub(super) wanted: Wanted,
}

impl Stream {
    /// The stream called `name` as it is now.
    pub(crate) async fn named(context: &Context, name: &ObjectName) -> Result<Self> {
        let definitions = context.definitions().await?;
        let definition = definitions.streams.get(name).ok_or_else(|| Error::not_found("stream", name))?;
        let lake = context.lake.for_statement(&Settings::default());
        Self::open(context.host.state(), &lake, &definitions, definition).await
    }

    pub(crate) async fn open(
        host: SessionState,
        lake: &Lake,
        definitions: &Definitions,
        definition: &StreamDefinition,
    ) -> Result<Self> {
        let mut offset = current_offset(lake, definition).await?;
        loop {
            let mut source = plan::plan_again(host.clone(), lake, definitions, definition).await?;
            // The statement looked a table up earlier, and another consumer has gone past that version since.
            if source.tables().iter().any(|table| is_older(table.table(), &offset)) {
                let lake = lake.for_statement(&Settings::default());
                source = plan::plan_again(host.clone(), &lake, definitions, definition).await?;
            }
            // Or the offset has moved since it was read, and upkeep has expired what lay before it.
            if source.tables().iter().any(|table| has_lost(table.table(), &offset)) {
                let earlier = std::mem::replace(&mut offset, current_offset(lake, definition).await?);
                if earlier != offset {
                    continue;
                }
            }
            return Ok(Self { definition: definition.clone(), offset, source });
        }
    }

    /// The source's columns, and then the three `METADATA$` ones.
    pub(crate) fn schema(&self) -> SchemaRef {
        self.source.schema()
    }

    /// The end of the range that begins at `from`: after the initial rows, or else after all that is committed.
    /// With `most_rows`, it takes no more of a table's commits once they have inserted that many.
    pub(crate) async fn next_offset(&self, from: &Offset, most_rows: Option<u64>) -> Result<Offset> {
        let mut next = Offset { tables: from.tables.clone(), initial_rows: false };
        if from.initial_rows {
            return Ok(next);
        }
        for table in self.source.tables() {
            let table = table.table();
            let end = match most_rows {
                Some(rows) => self.unread(from, table).await?.after(rows, LISTED_COMMITS).await?,
                None => table.point()?,
            };
            next.tables.insert(table.uuid(), end);
        }
        Ok(next)
    }

    /// The history of one of its tables after `from`.
    pub(crate) async fn unread<'a>(&self, from: &Offset, table: &'a Table) -> Result<History<'a>> {
        self.or_stale(table.history(self.point(from, table)?, table.point()?).await?)
    }

    /// Whether there may be changes after `from`. It reads no data, and so cannot tell those that cancel out.
    pub(crate) async fn has_data(&self, from: &Offset) -> Result<bool> {
        let mut has_data = false;
        if from.initial_rows {
            has_data = self.source.has_constant_rows();
            for changes in self.range(from, from).await?.tables.values() {
                has_data |= !changes.table.table().files_at(changes.from).await?.is_empty();
            }
        }
        let from = Offset { initial_rows: false, ..from.clone() };
        for table in self.source.tables() {
            let unread = self.unread(&from, table.table()).await?;
            if unread.commits() > LISTED_COMMITS && unread.first_change().await?.is_some() {
                return Ok(true);
            }
        }
        let later = self.range(&from, &self.next_offset(&from, None).await?).await?;
        let is_changed =
            |TableChanges { files, .. }: &TableChanges| files.removed.len() + files.added.len() > 0;
        Ok(has_data || later.tables.values().any(is_changed))
    }

    /// Finds the files of the changes `from..to`, or says why the stream is stale.
    pub(super) async fn range(&self, from: &Offset, to: &Offset) -> Result<Range> {
        let mut tables = HashMap::new();
        for table in self.source.tables() {
            let (stored, start) = (table.table(), self.point(from, table.table())?);
            if from.initial_rows || self.source.joins() {
                self.or_stale(stored.check_retains(start).await?)?;
            }
            let history = self.or_stale(stored.history(start, self.point(to, stored)?).await?)?;
            let files = match self.definition.mode {
                _ if from.initial_rows => Difference::default(),
                StreamMode::Standard => self.or_stale(history.difference().await?)?,
                StreamMode::AppendOnly => self.or_stale(history.insertions().await?)?,
            };
            tables.insert(stored.uuid(), TableChanges { table: table.clone(), from: start, files });
        }
        Ok(Range { tables, wanted: if from.initial_rows { Wanted::InitialRows } else { Wanted::Changes } })
    }

    fn point(&self, offset: &Offset, table: &Table) -> Result<Point> {
        let point = offset.tables.get(&table.uuid()).copied();
        point.ok_or_else(|| self.definition.stale(format!("it has no offset in table {}", table.name())))
    }

    fn or_stale<T>(&self, found: Result<T, Gap>) -> Result<T> {
        found.map_err(|gap| self.definition.stale(gap))
    }
}

pub(crate) async fn current_offset(lake: &Lake, stream: &StreamDefinition) -> Result<Offset> {
    OffsetStore { warehouse: lake.warehouse(), stream }.offset().await?.ok_or_else(|| {
        Error::new(
            ErrorKind::Retry,
            format!(
                "stream {} was dropped or replaced just now; try again. If this stays, its offset is lost: {}",
                stream.name,
                stream.start_afresh()
            ),
        )
    })
}

fn is_older(table: &Table, offset: &Offset) -> bool {
    offset.tables.get(&table.uuid()).zip(table.point().ok()).is_some_and(|(ours, its)| its.is_before(*ours))
}

fn has_lost(table: &Table, offset: &Offset) -> bool {
    offset.tables.get(&table.uuid()).is_some_and(|point| !table.has_snapshots_from(point.snapshot_id()))
}

impl StreamDefinition {
    pub(super) fn stale(&self, reason: impl Display) -> Error {
        Error::invalid_input(format!(
            "stream {} is stale, because {reason}; {}",
            self.name,
            self.start_afresh()
        ))
    }

    pub(super) fn start_afresh(&self) -> String {
        format!(
            "read its source from the start with CREATE OR REPLACE STREAM {} ON {} {}{} SHOW_INITIAL_ROWS = TRUE",
            self.name,
            if self.is_on_view() { "VIEW" } else { "TABLE" },
            self.source,
            if self.mode == StreamMode::AppendOnly { " APPEND_ONLY = TRUE" } else { "" },
        )
    }
}

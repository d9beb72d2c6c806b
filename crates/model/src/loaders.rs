//! The statements that load an object.
//!
//! Each stream is read by a statement of its own, which consumes it. The other dataflows are read together, so that
//! none moves the mark of an incremental load past the rows of another. With a key, a row that is read a second
//! time changes nothing.

use crate::names::{FullName, Identifier};
use crate::object::{Implementation, Keeps, Object, union};

const ACTION: &str = "METADATA$ACTION";

pub(crate) fn statements(object: &Object) -> Vec<String> {
    let loader = Loader { object, target: object.target() };
    let streams: Vec<_> = object.sources().filter_map(|source| source.stream).collect();
    if loader.replaces_everything(&streams) {
        return vec![loader.overwrite(&streams)];
    }
    let views: Vec<_> = object.sources().filter(|source| source.stream.is_none()).collect();
    let mut statements = Vec::new();
    if !views.is_empty() {
        statements.push(loader.load(&union(views.iter().map(|source| loader.new_rows(&source.view)))));
    }
    statements.extend(streams.iter().map(|stream| loader.consume(stream)));
    if object.kind.keeps == Keeps::Mirror && !views.is_empty() && !object.key.is_empty() {
        statements.push(delete_vanished(object));
    }
    statements
}

/// Deletes the rows whose key no source holds.
pub(crate) fn delete_vanished(object: &Object) -> String {
    let (target, rows, same_key) = (object.target(), object.all_rows(), same_key(object, "source", "target"));
    format!(
        "DELETE FROM {target} AS target\nWHERE NOT EXISTS (\n    SELECT 1 FROM ({}) AS source\n    WHERE {same_key})",
        indented(&rows)
    )
}

struct Loader<'a> {
    object: &'a Object,
    target: FullName,
}

impl Loader<'_> {
    fn replaces_everything(&self, streams: &[FullName]) -> bool {
        let Object { kind, key, implementation, incremental, .. } = self.object;
        incremental.is_none()
            && match kind.keeps {
                Keeps::First | Keeps::History => false,
                // Without a key, a stream's deletes cannot be matched to rows.
                Keeps::Mirror if key.is_empty() => true,
                Keeps::Latest | Keeps::Mirror => {
                    streams.is_empty() && (key.is_empty() || *implementation == Implementation::Cached)
                }
            }
    }

    /// The empty first query puts the columns in the table's order. The last ones consume the streams.
    fn overwrite(&self, streams: &[FullName]) -> String {
        let target = &self.target;
        let first = [format!("SELECT * FROM {target} WHERE FALSE"), self.object.all_rows()];
        let consumed = streams.iter().map(|stream| format!("{} WHERE FALSE", rows_of(stream)));
        format!("INSERT OVERWRITE INTO {target}\n{}", union(first.into_iter().chain(consumed)))
    }

    /// Rows at the mark are read again, since more of them may have come.
    fn new_rows(&self, view: &FullName) -> String {
        match &self.object.incremental {
            None => format!("SELECT * FROM {view}"),
            Some(column) => format!(
                "SELECT * FROM {view}\nWHERE COALESCE({column} >= (SELECT MAX({column}) FROM {}), TRUE)",
                self.target
            ),
        }
    }

    fn consume(&self, stream: &FullName) -> String {
        match self.object.kind.keeps {
            Keeps::Mirror => self.apply_changes(stream),
            Keeps::Latest if self.object.key.is_empty() => format!(
                "-- Without a key, the first load after a deployment adds every row again.\n{}",
                self.merge(&rows_of(stream), "FALSE", &[INSERT])
            ),
            _ => self.load(&rows_of(stream)),
        }
    }

    fn load(&self, rows: &str) -> String {
        let (object, is_keyed) = (self.object, !self.object.key.is_empty());
        let same_key = same_key(object, "source", "target");
        let same_row = format!("{} = {}", self.values("source"), self.values("target"));
        let distinct = || one_for_each(rows, "", &self.values("arrived"), &[]);
        match object.kind.keeps {
            Keeps::First if is_keyed => {
                let earliest: Vec<_> = self.incremental("ASC").collect();
                self.merge(&one_for_each(rows, "", &self.key_of("arrived"), &earliest), &same_key, &[INSERT])
            }
            Keeps::History if is_keyed => {
                self.merge(&distinct(), &format!("{same_key}\nAND {same_row}"), &[INSERT])
            }
            Keeps::First | Keeps::History => self.merge(&distinct(), &same_row, &[INSERT]),
            Keeps::Latest | Keeps::Mirror if is_keyed => {
                // Rows whose mark is NULL are read at every load, and must not undo a later one.
                let is_no_older =
                    |column| format!(" AND (target.{column} IS NULL OR source.{column} >= target.{column})");
                let is_no_older = object.incremental.as_ref().map(is_no_older).unwrap_or_default();
                let update = format!("WHEN MATCHED AND NOT {same_row}{is_no_older} THEN UPDATE ALL BY NAME");
                self.merge(&self.latest(rows), &same_key, &[&update, INSERT])
            }
            Keeps::Latest | Keeps::Mirror => self.merge(rows, &same_row, &[INSERT]),
        }
    }

    /// Rows come in no order. So of several with one key the stored one wins, or a reread could bring back an old one.
    fn latest(&self, rows: &str) -> String {
        let join = format!(
            "\nLEFT JOIN {} AS stored ON {}",
            self.target,
            same_key(self.object, "arrived", "stored")
        );
        let is_stored = format!("{} = {} DESC", self.values("arrived"), self.values("stored"));
        let order: Vec<_> = self.incremental("DESC").chain([is_stored]).collect();
        one_for_each(rows, &join, &self.key_of("arrived"), &order)
    }

    /// The stream only says which keys to look at, since another row or another dataflow may hold a deleted key too.
    /// A key that the sources still hold takes their row.
    fn apply_changes(&self, stream: &FullName) -> String {
        let held = format!(
            "SELECT * FROM ({}) AS held\nWHERE EXISTS (SELECT 1 FROM {stream} AS changed WHERE {})",
            indented(&self.object.all_rows()),
            same_key(self.object, "changed", "held")
        );
        let rows = union([
            format!("SELECT *, 'INSERT' AS {ACTION} FROM (\n    {}\n)", indented(&self.latest(&held))),
            format!(
                "SELECT * EXCLUDE (METADATA$ISUPDATE, METADATA$ROW_ID) FROM {stream} WHERE {ACTION} = 'DELETE'"
            ),
        ]);
        self.merge(
            &one_for_each(&rows, "", &self.key_of("arrived"), &[format!("arrived.{ACTION} DESC")]),
            &same_key(self.object, "source", "target"),
            &[
                &format!("WHEN MATCHED AND source.{ACTION} = 'DELETE' THEN DELETE"),
                "WHEN MATCHED THEN UPDATE ALL BY NAME",
                &format!("WHEN NOT MATCHED AND source.{ACTION} = 'INSERT' THEN INSERT ALL BY NAME"),
            ],
        )
    }

    fn merge(&self, rows: &str, on: &str, clauses: &[&str]) -> String {
        let (target, rows, clauses) = (&self.target, indented(rows), clauses.join("\n"));
        format!("MERGE INTO {target} AS target\nUSING (\n    {rows}\n) AS source\nON {on}\n{clauses}")
    }

    /// A whole row as one value, less the columns that differ at each reading.
    fn values(&self, table: &str) -> String {
        let volatile = self.object.dataflows.iter().flat_map(|dataflow| dataflow.query.volatile_columns());
        let mut names: Vec<_> = volatile.map(|column| column.as_literal()).collect();
        names.sort();
        names.dedup();
        let row = format!("OBJECT_CONSTRUCT({table}.*)");
        if names.is_empty() { row } else { format!("OBJECT_DELETE({row}, {})", names.join(", ")) }
    }

    fn key_of(&self, table: &str) -> String {
        self.object.key.iter().map(|column| format!("{table}.{column}")).collect::<Vec<_>>().join(", ")
    }

    fn incremental(&self, direction: &str) -> impl Iterator<Item = String> {
        self.object.incremental.iter().map(move |column| format!("arrived.{column} {direction} NULLS LAST"))
    }
}

const INSERT: &str = "WHEN NOT MATCHED THEN INSERT ALL BY NAME";

fn rows_of(stream: &FullName) -> String {
    format!("SELECT * EXCLUDE ({ACTION}, METADATA$ISUPDATE, METADATA$ROW_ID) FROM {stream}")
}

/// Of the `rows` that agree in `group`, the first by `order`.
fn one_for_each(rows: &str, join: &str, group: &str, order: &[String]) -> String {
    let order = if order.is_empty() { String::new() } else { format!(" ORDER BY {}", order.join(", ")) };
    format!(
        "SELECT arrived.* FROM (\n    {}\n) AS arrived{join}\nQUALIFY ROW_NUMBER() OVER (PARTITION BY {group}{order}) = 1",
        indented(rows)
    )
}

/// NULL equals NULL here, or a row with one in its key would be added at every load.
fn same_key(object: &Object, left: &str, right: &str) -> String {
    let same = |column: &Identifier| format!("EQUAL_NULL({left}.{column}, {right}.{column})");
    object.key.iter().map(same).collect::<Vec<_>>().join(" AND ")
}

fn indented(text: &str) -> String {
    text.replace('\n', "\n    ")
}

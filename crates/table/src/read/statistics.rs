//! What the manifests say of the columns that a scan reads, for a query's planner.

use iceberg::spec::{PrimitiveLiteral, PrimitiveType};

use crate::metadata::entries::Entry;
use crate::warehouse::Table;

/// A scan of more columns gathers none, since that takes time for each column of each file.
const MOST_COLUMNS: usize = 32;

/// An estimate of one column over the files of a scan. It counts deleted rows, and those of row groups that are left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ColumnSummary {
    /// How many values are NULL, if every file says.
    pub nulls: Option<u64>,
    /// The least and the greatest integer, day or microsecond, if every file with a value says.
    pub range: Option<(i64, i64)>,
    is_range_unknown: bool,
}

impl ColumnSummary {
    /// Those of no file yet.
    pub(super) fn start(columns: &[usize]) -> Vec<Self> {
        vec![
            Self { nulls: Some(0), ..Self::default() };
            if columns.len() <= MOST_COLUMNS { columns.len() } else { 0 }
        ]
    }

    pub(super) fn add(&mut self, table: &Table, column: usize, entry: &Entry) {
        use PrimitiveType::{Date, Int, Long, Timestamp, Timestamptz};
        let id = table.field_id(column);
        let nulls = entry.metrics.nulls(id);
        self.nulls = self.nulls.zip(nulls).map(|(before, more)| before.saturating_add(more));
        if self.is_range_unknown || nulls == Some(entry.record_count()) {
            return;
        }
        let data_type =
            table.columns().iceberg.field_by_id(id).and_then(|field| field.field_type.as_primitive_type());
        let data_type = data_type.filter(|it| matches!(it, Int | Long | Date | Timestamp | Timestamptz));
        let bounds = data_type.and_then(|data_type| entry.metrics.bounds(id, data_type));
        let range =
            bounds.and_then(|(least, greatest)| integer(least.literal()).zip(integer(greatest.literal())));
        self.is_range_unknown = range.is_none();
        self.range = range.map(|new| self.range.map_or(new, |old| (old.0.min(new.0), old.1.max(new.1))));
    }
}

fn integer(bound: &PrimitiveLiteral) -> Option<i64> {
    match *bound {
        PrimitiveLiteral::Int(value) => Some(value.into()),
        PrimitiveLiteral::Long(value) => Some(value),
        _ => None,
    }
}

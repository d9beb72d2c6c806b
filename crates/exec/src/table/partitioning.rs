//! `PARTITION BY`, between SQL's terms and the stored table's.
//!
//! A `TIMESTAMP_TZ` is stored as a struct, and is partitioned by the instant in it, as it is compared.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion_pipes_sql::statement::{Column, PartitionTerm, PartitionTransform};
use datafusion_pipes_sql::types::SqlType;
use datafusion_pipes_table::{PartitionBy, Transform};

use super::SqlTable;

impl SqlTable {
    /// What new rows are partitioned by. A field within another engine's struct has a dotted name.
    pub fn partition_terms(&self) -> Vec<PartitionTerm> {
        let term = |PartitionBy { column, member, transform }| {
            let column = self.columns().iter().find(|known| known.stored_name() == column)?;
            let column = match member.filter(|_| column.sql_type != SqlType::TimestampTz) {
                Some(member) => format!("{}.{member}", column.name),
                None => column.name.clone(),
            };
            Some(PartitionTerm { column, transform: declared(transform)? })
        };
        self.table.partition_by().into_iter().filter_map(term).collect()
    }
}

/// Checks the terms of a new table with these columns.
pub(super) fn stored_terms(terms: &[PartitionTerm], columns: &[Column]) -> Result<Vec<PartitionBy>> {
    let mut stored_terms = Vec::new();
    for (position, term) in terms.iter().enumerate() {
        let column = columns.iter().find(|column| column.name == term.column).ok_or_else(|| {
            plan_datafusion_err!("cannot partition by {term}: the table has no column {}", term.column)
        })?;
        if let Some(remedy) = unsuitable(term.transform, &column.sql_type) {
            return plan_err!(
                "cannot partition by {term}: {} is of type {}; {remedy}",
                column.name,
                column.sql_type
            );
        }
        let transform = stored(term.transform);
        let repeats = |earlier: &&PartitionTerm| {
            earlier.column == term.column && stored(earlier.transform).dedup_name() == transform.dedup_name()
        };
        if let Some(earlier) = terms[..position].iter().find(repeats) {
            return plan_err!("cannot partition by both {earlier} and {term}; keep one");
        }
        let member = match column.sql_type.arrow_type() {
            DataType::Struct(members) if column.sql_type == SqlType::TimestampTz => {
                Some(members[0].name().clone())
            }
            _ => None,
        };
        stored_terms.push(PartitionBy { column: column.name.clone(), member, transform });
    }
    Ok(stored_terms)
}

/// What to do instead, if `transform` cannot take this type.
fn unsuitable(transform: PartitionTransform, sql_type: &SqlType) -> Option<&'static str> {
    use PartitionTransform::{Bucket, Day, Hour, Identity, Month, Truncate, Year};
    use SqlType::{Binary, Boolean, Date, Float, Integer, List, Number, TimestampTz, Varchar};
    let is_timestamp = matches!(sql_type, SqlType::TimestampNtz | SqlType::TimestampLtz | TimestampTz);
    match (transform, sql_type) {
        _ if sql_type.is_json() || matches!(sql_type, List(_)) => {
            Some("put the value to partition by in a column of its own")
        }
        (Identity, TimestampTz) => Some("use its hour, day, month or year"),
        (Year | Month | Day, _) if !is_timestamp && *sql_type != Date => {
            Some("this transform takes a date or a timestamp")
        }
        (Hour, _) if !is_timestamp => Some("this transform takes a timestamp"),
        (Bucket(_), Boolean | Float) => Some("this transform takes any other scalar type"),
        (Truncate(_), _) if !matches!(sql_type, Integer | Number { .. } | Varchar(_) | Binary) => {
            Some("this transform takes an INT, a NUMBER, a VARCHAR or a BINARY")
        }
        _ => None,
    }
}

fn stored(transform: PartitionTransform) -> Transform {
    match transform {
        PartitionTransform::Identity => Transform::Identity,
        PartitionTransform::Year => Transform::Year,
        PartitionTransform::Month => Transform::Month,
        PartitionTransform::Day => Transform::Day,
        PartitionTransform::Hour => Transform::Hour,
        PartitionTransform::Bucket(count) => Transform::Bucket(count),
        PartitionTransform::Truncate(width) => Transform::Truncate(width),
        PartitionTransform::Void => Transform::Void,
    }
}

fn declared(transform: Transform) -> Option<PartitionTransform> {
    Some(match transform {
        Transform::Identity => PartitionTransform::Identity,
        Transform::Year => PartitionTransform::Year,
        Transform::Month => PartitionTransform::Month,
        Transform::Day => PartitionTransform::Day,
        Transform::Hour => PartitionTransform::Hour,
        Transform::Bucket(count) => PartitionTransform::Bucket(count),
        Transform::Truncate(width) => PartitionTransform::Truncate(width),
        Transform::Void => PartitionTransform::Void,
        Transform::Unknown => return None,
    })
}

//! Works out how a table must change to hold the records that are matched to it by name.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion_pipes_json::Value;
use datafusion_pipes_sql::format::numeral::Numeral;
use datafusion_pipes_sql::types::{SqlType, exceeds_number, holds_json};
use foldhash::HashMap;

use super::Target;
use super::report::{Cause, Failure};
use datafusion_pipes_sql::statement::Column;
use datafusion_pipes_sql::statement::STREAM_METADATA;

// A record that uses data as its keys would otherwise swamp the table with columns.
const MAX_NEW_COLUMNS_PER_RECORD: usize = 100;
const MAX_COLUMNS: usize = 2000;
const MAX_NAME_CHARS: usize = 255;
const REMEDY: &str = "nest such keys in one object, or add the columns with ALTER TABLE";

/// A key without a column, and the type of its value unless that is NULL.
pub(super) type NewColumn = (String, Option<SqlType>);

/// What a chunk needs of its target.
#[derive(Debug, Default)]
pub struct SchemaChange {
    /// In the order first seen. The type is unknown while every value has been `null`.
    added: Vec<NewColumn>,
    positions: HashMap<String, usize>,
    relaxed: BTreeSet<String>,
}

impl SchemaChange {
    /// Whether the target can stay as it is.
    pub fn is_empty(&self) -> bool {
        self.added.is_empty() && self.relaxed.is_empty()
    }

    /// The columns to add.
    pub fn new_columns(&self) -> Vec<Column> {
        let column = |(name, sql_type): &NewColumn| {
            Column::new(name, sql_type.clone().unwrap_or(SqlType::Varchar(None)))
        };
        self.added.iter().map(column).collect()
    }

    /// The NOT NULL columns that some record left out, and that must now accept NULL.
    pub fn relaxed_columns(&self) -> Vec<String> {
        self.relaxed.iter().cloned().collect()
    }

    /// Makes the change to a description of the target, for a plan that is only tried.
    pub fn apply_to(&self, target: &mut Target) {
        for column in &mut target.columns {
            column.nullable |= self.relaxed.contains(&column.name);
        }
        target.columns.extend(self.new_columns());
    }

    /// Takes in what one more record needs.
    pub(super) fn absorb(&mut self, target: &Target, needs: &Needs) -> Result<(), Failure> {
        let unseen = needs.columns.iter().filter(|(name, _)| !self.positions.contains_key(name)).count();
        if unseen > 0 && target.columns.len() + self.added.len() + unseen > MAX_COLUMNS {
            let reason = format!(
                "the record's new keys would give the table more than {MAX_COLUMNS} columns; {REMEDY}"
            );
            return Err(Failure::of_record(Cause::Limit, reason));
        }
        for (name, sql_type) in &needs.columns {
            let position = *self.positions.entry(name.clone()).or_insert(self.added.len());
            if position == self.added.len() {
                self.added.push((name.clone(), None));
            }
            let known = &mut self.added[position].1;
            *known = common_type(known.take(), sql_type.clone());
        }
        if unseen > 0 {
            self.avoid_path_clashes(target);
        }
        self.relaxed.extend(needs.omitted.iter().map(|&column| target.columns[column].name.clone()));
        Ok(())
    }

    /// Makes a VARIANT of each new list beside a column that Iceberg would take for a part of it.
    fn avoid_path_clashes(&mut self, target: &Target) {
        let names = || {
            self.positions.keys().map(String::as_str).chain(target.columns.iter().map(Column::stored_name))
        };
        for (list, sql_type) in &mut self.added {
            if matches!(sql_type, Some(SqlType::List(_))) && names().any(|name| is_under(name, list)) {
                *sql_type = Some(SqlType::Variant);
            }
        }
    }
}

/// Iceberg names a nested field by its path, and all its names must differ.
fn is_under(name: &str, parent: &str) -> bool {
    name.strip_prefix(parent).is_some_and(|rest| rest.starts_with('.'))
}

/// What one record needs of the target. It counts only if nothing else rejects the record.
#[derive(Debug)]
pub(super) struct Needs {
    columns: Vec<NewColumn>,
    /// The positions of the NOT NULL columns that it leaves out.
    pub(super) omitted: Vec<usize>,
}

impl Needs {
    /// `None` if the record fits as it is. `omitted` are columns that [may be relaxed](Target::relaxable_columns).
    pub(super) fn of(
        target: &Target,
        columns: Vec<NewColumn>,
        omitted: Vec<usize>,
    ) -> Result<Option<Arc<Self>>, Failure> {
        check_keys(target, &columns).map_err(|reason| Failure::of_record(Cause::Limit, reason))?;
        Ok((!columns.is_empty() || !omitted.is_empty()).then(|| Arc::new(Self { columns, omitted })))
    }
}

impl Target {
    /// The positions of the columns that lose NOT NULL when a record leaves them out.
    pub(super) fn relaxable_columns(&self) -> Vec<usize> {
        let is_relaxable = |position: &usize| {
            let column = &self.columns[*position];
            self.evolves && !column.nullable && column.default.is_none() && !self.key.contains(position)
        };
        (0..self.columns.len()).filter(is_relaxable).collect()
    }
}

fn check_keys(target: &Target, unmatched: &[NewColumn]) -> Result<(), String> {
    if unmatched.len() > MAX_NEW_COLUMNS_PER_RECORD {
        return Err(format!(
            "the record has {} keys without a column, and one record may add {MAX_NEW_COLUMNS_PER_RECORD}; {REMEDY}",
            unmatched.len()
        ));
    }
    for (name, _) in unmatched {
        if let Some(objection) = objection_to(name, target) {
            let shown: String = name.chars().take(40).collect();
            return Err(format!("the key {shown:?} cannot name a column{objection}"));
        }
    }
    Ok(())
}

/// The end of the sentence that says why `name` cannot name a column of `target`.
fn objection_to(name: &str, target: &Target) -> Option<String> {
    if name.trim().is_empty() || name.chars().count() > MAX_NAME_CHARS || name.chars().any(char::is_control) {
        return Some(format!("; use 1 to {MAX_NAME_CHARS} printable characters"));
    }
    // Streams and row changes put columns of their own beside the table's. The hidden ones all begin with `#`.
    if name.starts_with('#') || STREAM_METADATA.iter().any(|(added, _)| *added == name) {
        return Some(
            ", as a stream's METADATA$ names and those that begin with # are reserved; rename it".into(),
        );
    }
    // Another engine's column goes by its name in lower case, but only while it has no namesake in any case.
    let mut spellings = target.columns.iter().filter_map(|column| column.spelling.as_deref());
    if let Some(spelling) = spellings.find(|spelling| spelling.eq_ignore_ascii_case(name)) {
        return Some(format!(
            ", as it differs only in case from the column {spelling:?}; \
             spell it so, or use MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE"
        ));
    }
    let mut nested = target.columns.iter().zip(&target.stored).filter(|(_, stored)| stored.is_nested());
    let (parent, _) =
        nested.find(|(column, _)| is_under(name, &column.name) || is_under(name, column.stored_name()))?;
    Some(format!(", as it reads as a part of the column {}; rename it", parent.name))
}

/// The type of a new column for values of a typed format.
pub(super) fn type_of_column(data_type: &DataType) -> Option<SqlType> {
    let is_flat = |sql_type: &SqlType| !sql_type.is_json() && !matches!(sql_type, SqlType::List(_));
    Some(match SqlType::of(data_type)? {
        json if holds_json(data_type) => json,
        _ if exceeds_number(data_type) => SqlType::Variant,
        SqlType::List(element) if is_flat(&element) => SqlType::List(element),
        flat if is_flat(&flat) => flat,
        _ => SqlType::Variant,
    })
}

/// The type of a new column for a JSON value.
pub(super) fn type_of_json(json: &str) -> Option<SqlType> {
    Some(match Value::of(json) {
        Value::Null => return None,
        Value::Bool(_) => SqlType::Boolean,
        Value::Number(digits) if digits.parse::<i64>().is_ok() => SqlType::Integer,
        Value::Number(digits)
            if !digits.bytes().skip(1).all(|it| it.is_ascii_digit()) && fits_float(digits) =>
        {
            SqlType::Float
        }
        Value::String(_) => SqlType::Varchar(None),
        // A VARIANT keeps every digit of a number that is too wide for 64 bits.
        Value::Number(_) | Value::Array(_) | Value::Object(_) => SqlType::Variant,
    })
}

/// Whether the FLOAT that is nearest to the number in `text` prints with the same digits.
pub(super) fn fits_float(text: &str) -> bool {
    let Some(number) = Numeral::parse(text.trim_ascii()) else { return true };
    let (digits, point) = number.significant();
    let count = digits.zip(1..).filter(|(digit, _)| *digit != 0).last().map_or(0, |(_, count)| count);
    // Programs print a float with up to 17 digits. Only with few of them after the point can it be another number.
    if count == 0 || (count <= 15 || count <= 17 && point <= 12) && point.abs() < 300 {
        return true;
    }
    let Ok(float) = text.trim_ascii().parse::<f64>() else { return true };
    let printed = [format!("{float:e}"), format!("{float:.*e}", count.min(800) - 1)];
    printed.iter().filter_map(|text| Numeral::parse(text)).any(|printed| {
        let (own, own_point) = printed.significant();
        own_point == point && own.eq(number.significant().0.take(count))
    })
}

fn common_type(known: Option<SqlType>, seen: Option<SqlType>) -> Option<SqlType> {
    match (known, seen) {
        (only, None) | (None, only) => only,
        (known, seen) if known == seen => known,
        (Some(SqlType::Integer | SqlType::Float), Some(SqlType::Integer | SqlType::Float)) => {
            Some(SqlType::Float)
        }
        _ => Some(SqlType::Variant),
    }
}

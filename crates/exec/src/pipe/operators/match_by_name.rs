//! Splits each record into one VARIANT for every column of the target, by key.
//!
//! Unlike a path, this sees every key, which is what ignoring case and growing the schema need.

use std::borrow::Cow;
use std::fmt::{self, Display, Formatter};

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringViewBuilder};
use datafusion::common::Result;
use datafusion_pipes_json::{self as json, Members, Value};
use datafusion_pipes_sql::statement::MatchCase;
use datafusion_pipes_sql::types::SqlType;
use datafusion_pipes_sql::variant;
use foldhash::HashMap;

use super::filter::keep_rows;
use super::{Operator, columns_at};
use crate::pipe::Target;
use crate::pipe::evolution::Needs;
use crate::pipe::report::{Cause, Failure};
use crate::pipe::run::{ChunkRun, origins};

#[derive(Debug)]
pub(in crate::pipe) struct MatchByName {
    record: usize,
    target: Target,
    case: MatchCase,
    max_nesting: usize,
    exact: HashMap<String, usize>,
    folded: HashMap<String, usize>,
    /// The input columns that are passed on, the origins first.
    kept: Vec<usize>,
}

impl MatchByName {
    pub(in crate::pipe) fn new(
        record: usize,
        target: Target,
        case: MatchCase,
        max_nesting: usize,
        kept: Vec<usize>,
    ) -> Self {
        let names = || target.columns.iter().map(|column| column.stored_name().to_owned()).zip(0..);
        let exact = names().collect();
        let folded = names().map(|(name, column)| (name.to_lowercase(), column)).collect();
        Self { record, target, case, max_nesting, exact, folded, kept }
    }

    /// Puts each member's value at its column's place in `row`, and returns those that have no column.
    fn distribute<'a>(
        &self,
        members: Members<'a>,
        row: &mut [Option<&'a str>],
    ) -> Vec<(Cow<'a, str>, &'a str)> {
        let mut unmatched = Vec::new();
        for (mut key, value) in members {
            let mut column = self.exact.get(key.as_ref());
            if column.is_none() && self.case == MatchCase::Insensitive {
                if !key.is_ascii() || key.bytes().any(|byte| byte.is_ascii_uppercase()) {
                    key = Cow::Owned(key.to_lowercase());
                }
                column = self.folded.get(key.as_ref());
            }
            match column {
                Some(&column) => row[column] = Some(value),
                None if self.target.evolves => unmatched.push((key, value)),
                None => {}
            }
        }
        unmatched
    }

    /// An OBJECT column also takes a string that holds an object.
    fn unwrap_object<'a>(&self, value: &'a str) -> Cow<'a, str> {
        if let Value::String(text) = Value::of(value)
            && text.trim_ascii_start().starts_with('{')
            && json::validate(text.as_bytes(), self.max_nesting).is_ok()
        {
            return Cow::Owned(text.trim_ascii().to_owned());
        }
        Cow::Borrowed(value)
    }
}

impl Operator for MatchByName {
    fn name(&self) -> &'static str {
        "MatchByNameExec"
    }

    fn apply(&self, batch: &RecordBatch, run: &ChunkRun) -> Result<Vec<ArrayRef>> {
        let records = variant::json_text(batch.column(self.record))?;
        let target = &self.target.columns;
        let mut builders: Vec<_> =
            target.iter().map(|_| StringViewBuilder::with_capacity(batch.num_rows())).collect();
        let mut keep = Vec::with_capacity(batch.num_rows());
        let mut row = vec![None; target.len()];
        let mut ledger = run.ledger();

        for (record, &origin) in records.iter().zip(origins(batch)) {
            row.fill(None);
            let matched = match record.map(Value::of) {
                Some(Value::Object(members)) => {
                    let unmatched = self.distribute(members, &mut row);
                    if self.target.evolves { Needs::of(&self.target, &row, &unmatched) } else { Ok(None) }
                }
                _ => Err(Failure::of_record(
                    Cause::Malformed,
                    "the record is not a JSON object, so it has no keys to match with columns; \
                     read it with a pipe that selects $1",
                )),
            };
            keep.push(matched.is_ok());
            match matched {
                Ok(needs) => ledger.needs.extend(needs.map(|needs| (origin, needs))),
                Err(failure) => {
                    ledger.reject(origin, failure);
                    continue;
                }
            }
            for ((builder, value), column) in builders.iter_mut().zip(&row).zip(target) {
                match value {
                    Some(value) if column.sql_type == SqlType::Object => {
                        builder.append_value(self.unwrap_object(value));
                    }
                    value => builder.append_option(*value),
                }
            }
        }

        let mut columns = keep_rows(&columns_at(batch, &self.kept), &BooleanArray::from(keep))?;
        columns.extend(builders.iter_mut().map(|builder| variant::wrap(builder.finish(), &SqlType::Variant)));
        Ok(columns)
    }
}

impl Display for MatchByName {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "case={:?}, adds_columns={}", self.case, self.target.evolves)
    }
}

//! Adds columns that have the text of others as SQL spells it, for casts to dates and numbers to read.
//!
//! Nearly all text is spelled so already, which a glance at its views shows, and is passed on as it is. A column of a
//! file is settled only once a value depends on its reading, and then from the start of the file.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, StringViewArray, StringViewBuilder};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_pipes_json::{Value, write_string};
use datafusion_pipes_source as source;
use datafusion_pipes_sql::planner::Planner;
use datafusion_pipes_sql::types::{SqlType, holds_json};
use datafusion_pipes_sql::variant::{self, text_array};

use super::Operator;
use crate::pipe::OpenFile;
use crate::pipe::notation::{Kind, Notation, Reading, Tally};
use crate::pipe::run::{ChunkInput, ChunkRun};
use crate::pipe::typed::unreadable;

/// The longest text that a view holds itself, after its length.
const INLINE_BYTES: u32 = 12;

#[derive(Debug)]
pub(in crate::pipe) struct Respell {
    pub columns: Vec<Respelled>,
    /// The pipe's own options. Those of a file include them.
    pub notation: Arc<Notation>,
    /// The operators before this one, which run again on the start of a file to settle it.
    pub input: Arc<dyn ExecutionPlan>,
    pub planner: Planner,
}

/// A column of text or of VARIANTs, and what it is cast to.
#[derive(Debug)]
pub(in crate::pipe) struct Respelled {
    pub position: usize,
    pub name: Arc<str>,
    pub kind: Kind,
    /// That of the file, if the column is of CSV.
    pub separator: Option<u8>,
}

/// The values of such a column.
struct Texts {
    values: StringViewArray,
    is_json: bool,
}

/// What a glance at a column shows.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Glance {
    /// No reading would change any value.
    Plain,
    /// Numbers with points, and no other mark.
    Points,
    Other,
}

impl Operator for Respell {
    fn name(&self) -> &'static str {
        "RespellExec"
    }

    fn apply(&self, batch: &RecordBatch, mut kept: Vec<ArrayRef>, run: &ChunkRun) -> Result<Vec<ArrayRef>> {
        for column in &self.columns {
            let texts = column.texts(batch)?;
            let respelled = self.respell(column, &texts, batch, run)?;
            kept.push(match (respelled, texts.is_json) {
                (None, true) => Arc::clone(batch.column(column.position)),
                (Some(json), true) => variant::wrap(json, &SqlType::Variant),
                (text, false) => Arc::new(text.unwrap_or(texts.values)),
            });
        }
        Ok(kept)
    }
}

impl Respell {
    /// `None` if nothing changes.
    fn respell(
        &self,
        column: &Respelled,
        texts: &Texts,
        batch: &RecordBatch,
        run: &ChunkRun,
    ) -> Result<Option<StringViewArray>> {
        let (kind, file) = (column.kind, run.input.file.as_deref());
        let notation = file.map_or(&self.notation, |file| &file.notation);
        let (given, has_model) = (notation.reading(kind), notation.models(kind).next().is_some());
        if file.is_none() && given.is_none() && !kind.is_temporal() {
            return Ok(None);
        }
        let glance = texts.glance(kind);
        let reading = match file {
            _ if given.is_some() || glance == Glance::Plain => given,
            Some(file) => Some(self.reading(column, texts, &glance, file, batch, run)?),
            None => None,
        };
        let is_sql = glance == Glance::Plain || glance == Glance::Points && reading == Some(Reading::Sql);
        // Some writers quote every field, and so write NULL as an empty string.
        let has_empty = column.separator.is_some() && texts.has_empty();
        if is_sql && !has_model && !has_empty {
            return Ok(None);
        }

        let (mut respelled, mut json) = (StringViewBuilder::with_capacity(texts.values.len()), String::new());
        for value in &texts.values {
            let Some(text) = value.and_then(|value| texts.text(value, has_model || kind == Kind::Date))
            else {
                respelled.append_option(value);
                continue;
            };
            match if is_sql && !has_model {
                Cow::from(&*text)
            } else {
                notation.respell(&text, kind, reading)
            } {
                new if has_empty && new.is_empty() => respelled.append_null(),
                new if new == text && kind != Kind::Date => respelled.append_option(value),
                new if texts.is_json => {
                    json.clear();
                    write_string(&mut json, &new);
                    respelled.try_append_value(&json)?;
                }
                new => respelled.try_append_value(new)?,
            }
        }
        Ok(Some(respelled.finish()))
    }

    fn reading(
        &self,
        column: &Respelled,
        texts: &Texts,
        glance: &Glance,
        file: &OpenFile,
        batch: &RecordBatch,
        run: &ChunkRun,
    ) -> Result<Reading> {
        let settled = || file.settled.lock().get(&column.key()).cloned();
        if settled().is_none() {
            let mut tally = Tally::default();
            for text in texts.iter() {
                column.count(&text, &mut tally, &file.notation);
                if *glance == Glance::Points && tally.has_proof_of(Reading::Sql) {
                    return Ok(Reading::Sql);
                }
                if *glance == Glance::Other && !tally.is_empty() {
                    break;
                }
            }
            if tally.is_empty() {
                return Ok(Reading::Sql);
            }
            self.settle(column, file, batch, run)?;
        }
        let settled = settled().ok_or_else(|| internal_datafusion_err!("a column was not settled"))?;
        let input = run.input.source_name.to_string();
        settled.map_err(|reason| unreadable(source::Error::Unsupported { input, reason }))
    }

    /// Reads the file from its start until `wanted` has a verdict, and keeps that of every column that has one.
    fn settle(&self, wanted: &Respelled, file: &OpenFile, batch: &RecordBatch, run: &ChunkRun) -> Result<()> {
        let mut tallies = vec![Tally::default(); self.columns.len()];
        let mut is_settled_by = |batch: &RecordBatch, is_last: bool| -> Result<bool> {
            for (column, tally) in self.columns.iter().zip(&mut tallies) {
                column.texts(batch)?.iter().for_each(|text| column.count(&text, tally, &file.notation));
            }
            let columns = || self.columns.iter().zip(&tallies);
            let has_commas =
                columns().any(|(it, tally)| it.kind.is_numeric() && tally.has_proof_of(Reading::European));
            let mut settled = file.settled.lock();
            for (column, tally) in columns() {
                let verdict = tally.verdict(!(has_commas && column.kind.is_numeric()));
                if let Some(verdict) = verdict.or((is_last && column.key() == wanted.key()).then_some(None)) {
                    let verdict = verdict.ok_or_else(|| tally.doubt(&column.name, column.kind));
                    settled.entry(column.key()).or_insert(verdict);
                }
            }
            Ok(settled.contains_key(&wanted.key()))
        };
        if run.input.records_before == 0 && is_settled_by(batch, false)? {
            return Ok(());
        }
        let mut records_before = 0;
        for data in (file.reread)().map_err(unreadable)? {
            let input = ChunkInput { data: data.map_err(unreadable)?, records_before, ..run.input.clone() };
            records_before += input.data.len() as u64;
            for earlier in Arc::new(ChunkRun::new(input)).execute(&self.input, self.planner.state())? {
                if is_settled_by(&earlier?, false)? {
                    return Ok(());
                }
            }
        }
        is_settled_by(batch, true).map(drop)
    }
}

impl Respelled {
    fn key(&self) -> (Arc<str>, Kind) {
        (Arc::clone(&self.name), self.kind)
    }

    fn texts(&self, batch: &RecordBatch) -> Result<Texts> {
        let column = batch.column(self.position);
        Ok(Texts { values: text_array(column)?, is_json: holds_json(column.data_type()) })
    }

    /// What a format reads has no need of a reading.
    fn count(&self, text: &str, tally: &mut Tally, notation: &Notation) {
        if notation.models(self.kind).all(|model| model.parse(text).is_none()) {
            tally.add(text, self.kind, self.separator);
        }
    }
}

impl Texts {
    /// The text of a value, unless it is JSON and no string. The digits of a number may count too.
    fn text<'a>(&self, value: &'a str, takes_numbers: bool) -> Option<Cow<'a, str>> {
        match if self.is_json { Value::of(value) } else { Value::String(value.into()) } {
            Value::String(text) => Some(text),
            Value::Number(digits) if takes_numbers => Some(digits.into()),
            _ => None,
        }
    }

    fn iter(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.values.iter().flatten().filter_map(|value| self.text(value, false))
    }

    /// The length and the first byte of each value, which its view holds.
    fn starts(&self) -> impl Iterator<Item = (u32, u8)> {
        self.values.views().iter().map(|&view| (view as u32, (view >> 32) as u8))
    }

    /// The decoder of CSV leaves the view of a NULL empty too.
    fn has_empty(&self) -> bool {
        self.starts().filter(|(length, _)| *length == 0).count() > self.values.null_count()
    }

    fn glance(&self, kind: Kind) -> Glance {
        // This has no branch, so that it is vectorised.
        let any = |test: fn(u32, u8) -> bool| self.starts().fold(false, |any, it| any | test(it.0, it.1));
        let may_differ = match (kind, self.is_json) {
            (Kind::Other, _) => false,
            (Kind::Date | Kind::Timestamp, false) => self.values.bytes_iter().any(may_be_other_date),
            (Kind::Date | Kind::Timestamp, true) => self.values.bytes_iter().any(|json| match json {
                [b'"', text @ .., _] => may_be_other_date(text),
                [b'-' | b'0'..=b'9', ..] => kind == Kind::Date,
                _ => false,
            }),
            (_, true) if !any(|_, first| first == b'"') => false,
            _ if any(|length, _| length > INLINE_BYTES) => {
                return self.values.bytes_iter().map(marks).max().unwrap_or(Glance::Plain);
            }
            _ => return marks(self.values.views().inner()),
        };
        if may_differ { Glance::Other } else { Glance::Plain }
    }
}

/// Whether `text` starts with a number, and is neither an ISO date nor a count since 1970.
#[inline]
fn may_be_other_date(text: &[u8]) -> bool {
    match text {
        [b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', _, b'-' | b'0'..=b'9', _, _, _, _, ..] => false,
        [b' ' | b'0'..=b'9', ..] => true,
        _ => false,
    }
}

fn marks(bytes: &[u8]) -> Glance {
    let mark = |byte: u8| {
        u8::from(byte == b'.') | u8::from(matches!(byte, b',' | b' ' | b'\'' | b'\\' | 0x80..)) << 1
    };
    match bytes.iter().fold(0, |marks, &byte| marks | mark(byte)) {
        0 => Glance::Plain,
        1 => Glance::Points,
        _ => Glance::Other,
    }
}

//! Turns CSV rows into columns of text, which are views into the rows.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion_pipes_json::TextColumn;

use super::ENCODING_REMEDY;
use super::header::{Header, unnamed};
use super::split::{End, Kind, Splitter, Syntax};
use crate::data::{Batches, Decoded, Decoder, Malformed, sparse};
use crate::error::Result;

pub(super) const BAD_QUOTES: &str = "a quoted CSV field is not closed, or text follows its closing quote; \
    write a quote inside a field as \"\", or set ESCAPE, or FIELD_OPTIONALLY_ENCLOSED_BY = NONE if quotes are text";

/// Of the columns without a name at the end of a header, this many are kept, or as many as come before them. Rows
/// need no fields for them, so more would take memory out of proportion to the text.
const SPARE_COLUMNS: usize = 16;

/// The keys in a field's metadata for [`csv_separator`] and [`written_name`].
const SEPARATOR: &str = "pipes.csv.separator";
const WRITTEN: &str = "pipes.csv.written";

/// The separator of the CSV file that `field` is a column of, if it is one.
pub fn csv_separator(field: &Field) -> Option<u8> {
    field.metadata().get(SEPARATOR)?.bytes().next()
}

/// The name of a column as its file has it. The field's own is the one that the pipe wants.
pub fn written_name(field: &Field) -> &String {
    field.metadata().get(WRITTEN).unwrap_or(field.name())
}

/// What the header says of every row.
pub(super) struct Columns {
    pub(super) syntax: Syntax,
    /// A row needs a field for each column up to the last that has a name.
    pub(super) required: usize,
    null_if: Option<Vec<String>>,
    schema: SchemaRef,
}

impl Columns {
    pub(super) fn new(syntax: Syntax, header: &Header, null_if: Option<Vec<String>>) -> Self {
        let required = header.written.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        let field = |(at, written): (usize, &Option<String>)| {
            let mut marks = HashMap::from([(SEPARATOR.to_owned(), char::from(syntax.separator).into())]);
            let name = header.renamed.get(&at).or(written.as_ref());
            marks.extend(written.clone().filter(|it| Some(it) != name).map(|it| (WRITTEN.to_owned(), it)));
            let text = |name: String| Field::new(name, DataType::Utf8View, true).with_metadata(marks);
            match name {
                Some(name) => text(name.clone()),
                None => sparse(text(unnamed(at))),
            }
        };
        let fields =
            header.written.iter().take(required + required.max(SPARE_COLUMNS)).enumerate().map(field);
        Self { syntax, required, null_if, schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())) }
    }

    pub(super) fn width(&self) -> usize {
        self.schema.fields().len()
    }

    /// Splits one whole row, or says what is wrong with it.
    fn check(&self, row: &[u8], splitter: &mut Splitter) -> Result<(), String> {
        let (end, cells) = (splitter.split(row), splitter.cells.len());
        if cells > self.width() {
            return Err(format!(
                "the CSV row has more fields than the {} of the header; put quotes around a value that holds {:?}",
                self.width(),
                char::from(self.syntax.separator)
            ));
        }
        if end != End::Text {
            return Err(BAD_QUOTES.to_owned());
        }
        if cells < self.required {
            return Err(format!("the CSV row has only {cells} of the header's {} fields", self.required));
        }
        Ok(())
    }

    #[inline]
    fn is_null(&self, kind: Kind, text: &str) -> bool {
        match &self.null_if {
            None => matches!(text, "" | "\\N") && kind == Kind::Bare,
            Some(marks) => kind == Kind::Bare && text.is_empty() || marks.iter().any(|mark| mark == text),
        }
    }
}

fn utf8(bytes: &[u8]) -> Result<&str, String> {
    simdutf8::basic::from_utf8(bytes).map_err(|_| format!("the CSV row is not UTF-8; {ENCODING_REMEDY}"))
}

/// Rows that share one buffer.
pub(super) struct Rows {
    pub(super) columns: Arc<Columns>,
    pub(super) text: Buffer,
    pub(super) spans: Vec<Range<u32>>,
}

impl Decoder for Rows {
    fn schema(&self) -> &SchemaRef {
        &self.columns.schema
    }

    fn num_rows(&self) -> usize {
        self.spans.len()
    }

    fn byte_len(&self) -> usize {
        self.text.len()
    }

    fn select(&self, ranges: &[Range<usize>]) -> Result<Arc<dyn Decoder>> {
        let spans = ranges.iter().flat_map(|range| &self.spans[range.clone()]).cloned().collect();
        Ok(Arc::new(Self { columns: Arc::clone(&self.columns), text: self.text.clone(), spans }))
    }

    fn decode(&self, columns: &[usize]) -> Result<Batches> {
        // A header may be far wider than its rows, so the rows that fit it are counted by their bytes.
        let room = self.spans.len().min(self.text.len() / self.columns.required.max(1) + 1);
        let mut values: Vec<_> = columns.iter().map(|_| TextColumn::new(&self.text, room)).collect();
        let (mut records, mut malformed) = (Vec::with_capacity(room), Vec::new());
        let mut splitter = Splitter::new(self.columns.syntax, self.columns.width());
        let all = utf8(&self.text).ok();
        for (record, span) in (0..).zip(&self.spans) {
            let span = span.start as usize..span.end as usize;
            let row = &self.text[span.clone()];
            let text = || all.and_then(|all| all.get(span)).map_or_else(|| utf8(row), Ok);
            match self.columns.check(row, &mut splitter).and_then(|()| text()) {
                Ok(row) => {
                    records.push(record);
                    for (values, &column) in values.iter_mut().zip(columns) {
                        values.push(splitter.cells.get(column).and_then(|cell| {
                            splitter.text(cell, row).filter(|text| !self.columns.is_null(cell.kind, text))
                        }));
                    }
                }
                Err(reason) => malformed.push(Malformed { record, bytes: row.to_vec(), reason }),
            }
        }
        let columns = values.into_iter().map(|values| Arc::new(values.finish()) as ArrayRef).collect();
        Ok(Box::new(std::iter::once(Ok(Decoded { records, columns, malformed }))))
    }
}

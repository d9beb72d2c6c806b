//! Splits CSV rows into columns of text, which are views into the rows. An empty field is NULL.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::buffer::Buffer;
use arrow::datatypes::{self, DataType, Schema, SchemaRef};
use datafusion_pipes_json::TextColumn;

use super::ENCODING_REMEDY;
use super::row::{self, End, Field};
use crate::data::{Batches, Decoded, Decoder, Malformed, sparse};
use crate::error::Result;

const BAD_QUOTES: &str = "a quoted CSV field is not closed, or text follows its closing quote; \
                          write a quote inside a field as \"\"";

/// Of the columns without a name at the end of a header, this many are kept, or as many as come before them. Rows
/// need no fields for them, so more would take memory out of proportion to the text.
const SPARE_COLUMNS: usize = 16;

/// What the header says of every row.
pub(super) struct Columns {
    pub(super) separator: u8,
    /// A row needs a field for each column up to the last that has a name.
    pub(super) required: usize,
    schema: SchemaRef,
}

impl Columns {
    pub(super) fn new(separator: u8, names: &[Option<String>]) -> Self {
        let text = |name: String| datatypes::Field::new(name, DataType::Utf8View, true);
        let required = names.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        let fields =
            names.iter().take(required + required.max(SPARE_COLUMNS)).enumerate().map(|(index, name)| {
                match name {
                    Some(name) => text(name.clone()),
                    None => sparse(text(format!("column_{}", index + 1))),
                }
            });
        Self { separator, required, schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())) }
    }

    pub(super) fn width(&self) -> usize {
        self.schema.fields().len()
    }

    pub(super) fn split<'a>(&self, text: &'a [u8], fields: &mut Vec<Field<'a>>) -> End {
        row::split(text, self.separator, self.width(), fields)
    }

    /// Splits one whole row, or says what is wrong with it.
    fn check<'a>(&self, row: &'a [u8], fields: &mut Vec<Field<'a>>) -> Result<(), String> {
        if self.split(row, fields) != End::Text {
            return Err(BAD_QUOTES.to_owned());
        }
        if fields.len() > self.width() {
            return Err(format!(
                "the CSV row has more fields than the {} of the header; put quotes around a value that holds {:?}",
                self.width(),
                char::from(self.separator)
            ));
        }
        if fields.len() < self.required {
            return Err(format!(
                "the CSV row has only {} of the header's {} fields",
                fields.len(),
                self.required
            ));
        }
        Ok(())
    }

    fn text<'a>(&self, bytes: &'a [u8]) -> Result<&'a str, String> {
        // A separator outside ASCII would split characters.
        let text = simdutf8::basic::from_utf8(bytes).ok().filter(|_| self.separator.is_ascii());
        text.ok_or_else(|| format!("the CSV row is not UTF-8; {ENCODING_REMEDY}"))
    }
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
        let (mut records, mut malformed, mut fields) = (Vec::with_capacity(room), Vec::new(), Vec::new());
        let all = self.columns.text(&self.text).ok();
        for (record, span) in (0..).zip(&self.spans) {
            let bytes = &self.text[span.start as usize..span.end as usize];
            let text = || all.map_or_else(|| self.columns.text(bytes), Ok);
            match self.columns.check(bytes, &mut fields).and_then(|()| text()) {
                Ok(text) => {
                    records.push(record);
                    for (values, &column) in values.iter_mut().zip(columns) {
                        let field = fields.get(column).filter(|field| !field.is_empty());
                        values.push(field.and_then(|field| field.text_in(text)).as_deref());
                    }
                }
                Err(reason) => malformed.push(Malformed { record, bytes: bytes.to_vec(), reason }),
            }
        }
        let columns = values.into_iter().map(|values| Arc::new(values.finish()) as ArrayRef).collect();
        Ok(Box::new(std::iter::once(Ok(Decoded { records, columns, malformed }))))
    }
}

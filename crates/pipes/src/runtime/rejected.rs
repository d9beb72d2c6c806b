//! Describes rejected records: briefly for a report, and whole for the error table.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use datafusion::arrow::array::{
    ArrayRef, Int64Array, RecordBatch, StringViewArray, TimestampMicrosecondArray,
};
use datafusion_pipes_source::Refused;
use datafusion_pipes_streaming::pipe::{Cause, FailedRow, Failure, Rejection};
use datafusion_pipes_table::rejected_schema;
use serde_json::{Value, json};

use super::Run;
use crate::commit::{InputProperties, RejectedRecord, SourcePosition};
use crate::context::now_micros;
use crate::error::{Error, Result};

/// Rows of the error table are written once they have this size.
const BATCH_BYTES: usize = 2 << 20;

/// A rejected record, still in its chunk.
pub(crate) struct Rejected<'a> {
    source: &'a str,
    pub(super) line: u64,
    /// Present if the reader refused it.
    refused: Option<&'a Refused>,
    failure: Cow<'a, Failure>,
    failed_rows: &'a [FailedRow],
}

impl Run {
    fn line(&self, record: usize) -> u64 {
        match &self.chunk.origin {
            Some(origin) => origin.line(record),
            None => self.records_before + record as u64 + 1,
        }
    }

    /// The token of the append that held `record`, if the chunk was gathered from several.
    pub(super) fn gathered_token(&self, record: &Rejected) -> Option<&str> {
        self.chunk.tokens.of(record.line.checked_sub(self.records_before + 1)?)
    }

    /// What the reader refused between the first of `records` and the record after them, or an end of the chunk.
    pub(super) fn refused_among(&self, records: Range<usize>) -> &[Refused] {
        let refused = self.chunk.refused.as_slice();
        let before = |record| refused.partition_point(|refused| refused.line < self.line(record));
        let start = if records.start == 0 { 0 } else { before(records.start) };
        &refused[start..if records.end == self.chunk.len() { refused.len() } else { before(records.end) }]
    }

    /// Those of `records` that the pipe rejected and those that the reader refused, in the order of the input.
    pub(crate) fn rejected<'a>(
        &'a self,
        records: Range<usize>,
        rejections: &'a [Rejection],
    ) -> Vec<Rejected<'a>> {
        let source = &*self.input;
        let by_the_pipe = rejections.iter().map(|Rejection { record, failure, failed_rows, .. }| Rejected {
            source,
            line: self.line(*record as usize),
            refused: None,
            failure: Cow::Borrowed(failure),
            failed_rows,
        });
        let by_the_reader = self.refused_among(records).iter().map(|refused| {
            let cause = if refused.is_truncated { Cause::Limit } else { Cause::Malformed };
            Rejected {
                source,
                line: refused.line,
                refused: Some(refused),
                failure: Cow::Owned(Failure::of_record(cause, &refused.reason)),
                failed_rows: &[],
            }
        });
        let mut rejected: Vec<_> = by_the_pipe.chain(by_the_reader).collect();
        rejected.sort_by_key(|rejected| rejected.line);
        rejected
    }

    /// Hands `write` the same records as rows of the error table.
    pub(super) fn write_error_rows(
        &self,
        records: Range<usize>,
        rejections: &[Rejection],
        properties: &InputProperties,
        mut write: impl FnMut(&RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let (rejected, pipe) = (self.rejected(records, rejections), self.bound.definition.name.to_string());
        let token = self.chunk.end.position.as_ref().and_then(SourcePosition::token);
        let mut records = self.bound.plan.rejected_records(&self.chunk.data, rejections);
        let (mut rows, mut size) = (Vec::new(), 0);
        for (number, record) in (1..).zip(&rejected) {
            let bytes = match record.refused {
                Some(refused) => refused.bytes.clone(),
                None => records.next().transpose()?.unwrap_or_default(),
            };
            let token = self.gathered_token(record).or(token);
            let (metadata, data) =
                (record.metadata(&bytes, &pipe, properties, token).to_string(), data(&bytes));
            size += metadata.len() + data.len();
            rows.push((codes(record.failure.cause).0, metadata, data));
            if size >= BATCH_BYTES || number == rejected.len() {
                write(&error_batch(&std::mem::take(&mut rows))?)?;
                size = 0;
            }
        }
        Ok(())
    }
}

/// Each row has its code, its metadata and its data.
fn error_batch(rows: &[(i64, String, String)]) -> Result<RecordBatch> {
    let (schema, now) = (rejected_schema(), TimestampMicrosecondArray::from_value(now_micros(), rows.len()));
    let columns: Vec<ArrayRef> = vec![
        Arc::new(now.with_data_type(schema.field(0).data_type().clone())),
        Arc::new(StringViewArray::new_null(rows.len())),
        Arc::new(Int64Array::from_iter_values(rows.iter().map(|(code, ..)| *code))),
        Arc::new(StringViewArray::from_iter_values(rows.iter().map(|(_, metadata, _)| metadata))),
        Arc::new(StringViewArray::from_iter_values(rows.iter().map(|(.., data)| data))),
    ];
    Ok(RecordBatch::try_new(schema, columns)?)
}

impl Rejected<'_> {
    pub(crate) fn summary(&self) -> RejectedRecord {
        RejectedRecord::new(self.source, self.line, self.failure.place.as_deref(), &self.failure.reason)
    }

    /// What may be stored outside the error table. It leaves out the reason, which may quote the record.
    pub(crate) fn redacted(&self) -> String {
        let Failure { cause, place, .. } = self.failure.as_ref();
        let kind = match cause {
            Cause::Malformed => "the record is malformed, or its keys do not match the columns",
            Cause::Expression => "a value could not be cast or computed",
            Cause::NullValue => "the value is NULL or missing, but the column is NOT NULL",
            Cause::Limit => "the record is past a limit",
        };
        place.as_ref().map_or_else(|| kind.to_owned(), |place| format!("{place}: {kind}"))
    }

    /// The error with which a run stops before the record.
    pub(super) fn to_error(&self, advice: &str) -> Error {
        let redacted = format!("{}:{}: {}\n{advice}", self.source, self.line, self.redacted());
        Error::bad_record(format!("{}\n{advice}", self.summary()), redacted)
    }

    fn metadata(&self, bytes: &[u8], pipe: &str, properties: &InputProperties, token: Option<&str>) -> Value {
        let Failure { cause, place, reason } = self.failure.as_ref();
        let is_truncated = self.refused.is_some_and(|refused| refused.is_truncated);
        let content_type = match (cause, std::str::from_utf8(bytes)) {
            (_, Err(_)) => "binary-base64",
            (Cause::Malformed, _) => "json-invalid",
            _ if is_truncated => "json-invalid",
            _ => "json",
        };
        let mut details = json!({
            "pipe_name": pipe,
            "error_data_truncated": is_truncated,
            "error_data_content_type": content_type,
        });
        (details[properties.name_key], details[properties.number_key]) =
            (json!(self.source), json!(self.line));
        if let Some(token) = token {
            details["offset_token_upper_bound"] = json!(token);
        }
        if !self.failed_rows.is_empty() {
            let describe = |FailedRow { element, failure }: &FailedRow| json!({ "element": element, "error_source": failure.place, "error_message": failure.reason });
            details["failed_rows"] = self.failed_rows.iter().map(describe).collect();
        }
        let (code, sql_state) = codes(*cause);
        let mut metadata = json!({
            "error_code": code,
            "error_message": reason,
            "error_source": place,
            "sql_state": sql_state,
            "service": "snowpipe_streaming",
        });
        metadata["details"] = details;
        metadata
    }
}

fn data(bytes: &[u8]) -> String {
    let text = std::str::from_utf8(bytes).map_or_else(|_| STANDARD.encode(bytes), str::to_owned);
    json!({ "$1": text }).to_string()
}

/// Our error code, and the SQLSTATE.
fn codes(cause: Cause) -> (i64, &'static str) {
    match cause {
        Cause::Malformed => (1, "22032"),
        Cause::Expression => (2, "22000"),
        Cause::NullValue => (3, "23502"),
        Cause::Limit => (4, "54000"),
    }
}

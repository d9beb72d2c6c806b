//! Describes rejected records: briefly for a report, and whole for the error table.

use std::borrow::Cow;
use std::sync::Arc;

use base64::Engine as _;
use datafusion::arrow::array::{
    ArrayRef, Int64Array, RecordBatch, StringViewArray, TimestampMicrosecondArray,
};
use datafusion_pipes_exec::pipe::{Cause, FailedRow, Failure, Rejection};
use datafusion_pipes_table::rejected_schema;
use serde_json::{Value, json};

use super::Run;
use crate::commit::{InputProperties, RejectedRecord, SourcePosition};
use crate::context::now_micros;
use crate::error::Result;

/// A reason can quote a function's own message, and the latest is stored with every commit.
const MAX_REASON_CHARS: usize = 500;

/// A rejected record, still in its chunk.
pub(crate) struct Rejected<'a> {
    source: &'a str,
    line: u64,
    bytes: &'a [u8],
    is_truncated: bool,
    failure: Cow<'a, Failure>,
    failed_rows: &'a [FailedRow],
}

impl Run {
    /// The records that the pipe rejected and those that the reader refused, in the order of the input.
    pub(crate) fn rejected<'a>(&'a self, rejections: &'a [Rejection]) -> Vec<Rejected<'a>> {
        let (chunk, source) = (&*self.chunk, &*self.input);
        let line = |record: u32| match &chunk.origin {
            Some(origin) => origin.line(record as usize),
            None => self.records_before + u64::from(record) + 1,
        };
        let by_the_pipe =
            rejections.iter().map(|Rejection { record, bytes, failure, failed_rows }| Rejected {
                source,
                line: line(*record),
                bytes,
                is_truncated: false,
                failure: Cow::Borrowed(failure),
                failed_rows,
            });
        let by_the_reader = chunk.refused.iter().map(|refused| {
            let cause = if refused.is_truncated { Cause::Limit } else { Cause::Malformed };
            Rejected {
                source,
                line: refused.line,
                bytes: &refused.bytes,
                is_truncated: refused.is_truncated,
                failure: Cow::Owned(Failure::of_record(cause, &refused.reason)),
                failed_rows: &[],
            }
        });
        let mut rejected: Vec<_> = by_the_pipe.chain(by_the_reader).collect();
        rejected.sort_by_key(|rejected| rejected.line);
        rejected
    }

    /// The same records as rows of the error table.
    pub(super) fn error_rows(
        &self,
        rejections: &[Rejection],
        properties: &InputProperties,
    ) -> Result<RecordBatch> {
        let (rejected, pipe) = (self.rejected(rejections), self.bound.definition.name.to_string());
        let token = self.chunk.end.position.as_ref().and_then(SourcePosition::token);
        let (schema, now) =
            (rejected_schema(), TimestampMicrosecondArray::from_value(now_micros(), rejected.len()));
        let metadata = rejected.iter().map(|record| record.metadata(&pipe, properties, token).to_string());
        let columns: Vec<ArrayRef> = vec![
            Arc::new(now.with_data_type(schema.field(0).data_type().clone())),
            Arc::new(StringViewArray::new_null(rejected.len())),
            Arc::new(Int64Array::from_iter_values(
                rejected.iter().map(|record| codes(record.failure.cause).0),
            )),
            Arc::new(StringViewArray::from_iter_values(metadata)),
            Arc::new(StringViewArray::from_iter_values(
                rejected.iter().map(|record| record.data().to_string()),
            )),
        ];
        Ok(RecordBatch::try_new(schema, columns)?)
    }
}

impl Rejected<'_> {
    pub(crate) fn summary(&self) -> RejectedRecord {
        RejectedRecord {
            source: self.source.to_owned(),
            line: self.line,
            column: self.failure.place.as_deref().map(str::to_owned),
            reason: self.failure.reason.chars().take(MAX_REASON_CHARS).collect(),
        }
    }

    fn metadata(&self, pipe: &str, properties: &InputProperties, token: Option<&str>) -> Value {
        let Failure { cause, place, reason } = self.failure.as_ref();
        let content_type = match (cause, std::str::from_utf8(self.bytes)) {
            (_, Err(_)) => "binary-base64",
            (Cause::Malformed, _) => "json-invalid",
            _ if self.is_truncated => "json-invalid",
            _ => "json",
        };
        let mut details = json!({
            "pipe_name": pipe,
            "error_data_truncated": self.is_truncated,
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

    fn data(&self) -> Value {
        match std::str::from_utf8(self.bytes) {
            Ok(text) => json!({ "$1": text }),
            Err(_) => json!({ "$1": base64::engine::general_purpose::STANDARD.encode(self.bytes) }),
        }
    }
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

//! Describes rejected records: briefly for a report, and whole for the error table.

use std::borrow::Cow;
use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use base64::Engine as _;
use datafusion::arrow::array::{
    ArrayRef, Int64Array, RecordBatch, StringViewArray, TimestampMicrosecondArray,
};
use datafusion::error::DataFusionError;
use datafusion_pipes_exec::pipe::{Cause, FailedRow, Failure, Rejection};
use datafusion_pipes_table::rejected_schema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::batch::Batch;
use super::lane::Mark;
use crate::engine::ObjectName;
use crate::error::Result;

/// How many of an input's rejected records a report shows.
pub(crate) const KEPT_EXAMPLES: usize = 10;

/// A reason can quote a function's own message, and the latest is stored with every commit.
const MAX_REASON_CHARS: usize = 500;

/// Where a rejected record was, and what was wrong with it. Its bytes are in `ERROR_TABLE(t)`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RejectedRecord {
    /// The file, the channel, the stream, or `topic/partition`.
    pub source: String,
    /// The line of the file on which it starts, or its number in the channel, from 1; or its offset.
    pub line: u64,
    /// The target column, or the clause of the pipe, in which it failed.
    pub column: Option<String>,
    /// What was wrong.
    pub reason: String,
}

impl RejectedRecord {
    pub(super) fn message(&self) -> String {
        self.column
            .as_ref()
            .map_or_else(|| self.reason.clone(), |column| format!("{column}: {}", self.reason))
    }
}

impl Display for RejectedRecord {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{}:{}: {}", self.source, self.line, self.message())
    }
}

/// A [`RejectedRecord`] that a backfill's task can send. Its form may change, so the public type has none.
#[derive(Serialize, Deserialize)]
pub(super) struct PortableRejection(#[serde(with = "Fields")] pub(super) RejectedRecord);

#[derive(Serialize, Deserialize)]
#[serde(remote = "RejectedRecord")]
struct Fields {
    source: String,
    line: u64,
    column: Option<String>,
    reason: String,
}

/// A rejected record, still in its chunk.
pub(crate) struct Rejected<'a> {
    source: &'a str,
    pub(crate) line: u64,
    bytes: &'a [u8],
    is_truncated: bool,
    failure: Cow<'a, Failure>,
    failed_rows: &'a [FailedRow],
}

/// What the pipe rejected of `batch` and what its reader refused, in the order of the input.
pub(crate) fn gather<'a>(
    batch: &'a Batch,
    source: &'a str,
    records_before: u64,
    rejections: &'a [Rejection],
) -> Vec<Rejected<'a>> {
    let by_the_pipe = rejections.iter().map(|Rejection { record, failure, failed_rows }| Rejected {
        source,
        line: batch.line(*record as usize, records_before),
        bytes: batch.records().get(*record as usize),
        is_truncated: false,
        failure: Cow::Borrowed(failure),
        failed_rows,
    });
    let mut rejected: Vec<_> = by_the_pipe.collect();
    if !batch.refused().is_empty() {
        rejected.extend(batch.refused().iter().map(|refused| Rejected {
            source,
            line: refused.line,
            bytes: &refused.bytes,
            is_truncated: refused.is_truncated,
            failure: Cow::Owned(Failure::of_record(
                if refused.is_truncated { Cause::Limit } else { Cause::Malformed },
                &refused.reason,
            )),
            failed_rows: &[],
        }));
        rejected.sort_by_key(|rejected| rejected.line);
    }
    rejected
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

    fn metadata(&self, pipe: &str, mark: &Mark) -> Value {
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
        let (input, number) = match mark {
            Mark::Token(_) => ("channel_name", "record_number"),
            Mark::Cursor(_) => ("partition_name", "offset"),
            Mark::Part | Mark::Changes(_) => ("stream_name", "record_number"),
            Mark::Opened | Mark::Bookmark(_) | Mark::Ended(_) => ("file_name", "line"),
        };
        (details[input], details[number]) = (json!(self.source), json!(self.line));
        if let Mark::Token(Some(token)) = mark {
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

/// The rows of the error table for `rejected`.
pub(super) fn to_rows(rejected: &[Rejected], pipe: &ObjectName, mark: &Mark) -> Result<RecordBatch> {
    let (schema, pipe) = (rejected_schema(), pipe.to_string());
    let now = TimestampMicrosecondArray::from_value(super::now_micros(), rejected.len());
    let columns: Vec<ArrayRef> = vec![
        Arc::new(now.with_data_type(schema.field(0).data_type().clone())),
        Arc::new(StringViewArray::new_null(rejected.len())),
        Arc::new(Int64Array::from_iter_values(rejected.iter().map(|record| codes(record.failure.cause).0))),
        Arc::new(StringViewArray::from_iter_values(
            rejected.iter().map(|record| record.metadata(&pipe, mark).to_string()),
        )),
        Arc::new(StringViewArray::from_iter_values(rejected.iter().map(|record| record.data().to_string()))),
    ];
    Ok(RecordBatch::try_new(schema, columns).map_err(DataFusionError::from)?)
}

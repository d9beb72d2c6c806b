//! Runs an admin's SQL.
//!
//! The result is gathered before it is sent, so that a query that fails late still gets an error's status. It takes
//! none of the producers' memory: a 429 would ask for statements that have taken effect to be sent again.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use datafusion_pipes::datafusion::arrow::array::{Array, RecordBatch};
use datafusion_pipes::datafusion::error::DataFusionError;
use datafusion_pipes::{Error, ErrorKind, render, split_script};
use futures::TryStreamExt;
use serde_json::json;

use super::Shared;
use crate::body::CONTROL_BYTES;
use crate::refusal::{Refusal, Result};

const RESULT_BYTES: usize = 64 << 20;

pub(super) async fn run(State(shared): State<Arc<Shared>>, body: Body) -> Result<impl IntoResponse> {
    let sql = shared.receive(body, CONTROL_BYTES).await?;
    let sql = str::from_utf8(&sql).map_err(|_| Refusal::invalid("the body must be SQL, in UTF-8"))?;
    let failed = |error| refusal(error, split_script(sql).len() > 1);
    let frame = shared.pipes.sql(sql).await.map_err(failed)?;
    let mut batches = frame.execute_stream().await.map_err(failed)?;

    let columns: Vec<_> = batches.schema().fields().iter().map(|field| field.name().clone()).collect();
    let mut reply = format!("{{\"columns\":{},\"rows\":[", json!(columns));
    while let Some(batch) = batches.try_next().await.map_err(failed)? {
        write_rows(&mut reply, &batch, failed)?;
    }
    Ok(([(header::CONTENT_TYPE, "application/json")], reply + "]}\n"))
}

fn write_rows(
    reply: &mut String,
    batch: &RecordBatch,
    failed: impl Fn(DataFusionError) -> Refusal,
) -> Result<()> {
    let columns = batch.columns().iter().map(|column| render::to_json(column.as_ref()).map_err(&failed));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    for row in 0..batch.num_rows() {
        let values =
            columns.iter().map(|column| if column.is_valid(row) { column.value(row) } else { "null" });
        let separator = if reply.ends_with('[') { "" } else { "," };
        reply.extend([separator, "\n[", &values.collect::<Vec<_>>().join(","), "]"]);
        if reply.len() > RESULT_BYTES {
            return Err(Refusal::too_large(format_args!(
                "the statements ran, but the result is larger than the limit of {RESULT_BYTES} bytes; select less"
            )));
        }
    }
    Ok(())
}

fn refusal(error: DataFusionError, has_several_statements: bool) -> Refusal {
    let error = Error::from(error);
    match error.kind() {
        ErrorKind::InvalidInput | ErrorKind::NotFound => Refusal::invalid(error),
        // A 503 would ask for the statements that have taken effect to be sent again.
        ErrorKind::Retry if has_several_statements => Refusal::internal(format_args!(
            "{error}; any statements before the one that failed have taken effect, so send only the rest again"
        )),
        ErrorKind::Retry => Refusal::unavailable(error),
        _ => Refusal::internal(error),
    }
}

//! Runs an admin's SQL.
//!
//! The result is gathered before it is sent, so that a query that fails late still gets an error's status.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use datafusion_pipes::datafusion::arrow::array::{Array, RecordBatch};
use datafusion_pipes::datafusion::error::DataFusionError;
use datafusion_pipes::{Error, ErrorKind, render};
use futures::TryStreamExt;
use serde_json::json;

use crate::body::{CONTROL_BYTES, Metered};
use crate::refusal::{Refusal, Result};
use crate::server::Shared;

pub(super) async fn run(State(shared): State<Arc<Shared>>, body: Body) -> Result<impl IntoResponse> {
    let sql = shared.receive(body, CONTROL_BYTES).await?;
    let sql = str::from_utf8(&sql).map_err(|_| Refusal::invalid("the body must be SQL, in UTF-8"))?;
    let frame = shared.pipes.sql(sql).await.map_err(failed)?;
    let mut batches = frame.execute_stream().await.map_err(failed)?;

    let limit = shared.limits.result_bytes.min(shared.limits.memory_bytes);
    let mut reply = Metered::new(&shared.memory, limit, "the result");
    let columns: Vec<_> = batches.schema().fields().iter().map(|field| field.name().clone()).collect();
    reply.extend(format!("{{\"columns\":{},\"rows\":[", json!(columns)).as_bytes())?;
    let mut rows = 0;
    while let Some(batch) = batches.try_next().await.map_err(failed)? {
        write_rows(&mut reply, &batch, rows)?;
        rows += batch.num_rows();
    }
    reply.extend(b"]}\n")?;
    Ok(([(header::CONTENT_TYPE, "application/json")], reply.freeze()))
}

fn write_rows(reply: &mut Metered, batch: &RecordBatch, rows_before: usize) -> Result<()> {
    let columns = batch.columns().iter().map(|column| render::to_json(column.as_ref()).map_err(failed));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    for row in 0..batch.num_rows() {
        let values =
            columns.iter().map(|column| if column.is_valid(row) { column.value(row) } else { "null" });
        let separator = if rows_before + row > 0 { "," } else { "" };
        reply.extend(format!("{separator}\n[{}]", values.collect::<Vec<_>>().join(",")).as_bytes())?;
    }
    Ok(())
}

fn failed(error: DataFusionError) -> Refusal {
    let error = Error::from(error);
    match error.kind() {
        ErrorKind::InvalidInput | ErrorKind::NotFound => Refusal::invalid(error),
        ErrorKind::Retry => Refusal::unavailable(error),
        _ => Refusal::internal(error),
    }
}

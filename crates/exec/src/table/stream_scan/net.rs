//! Turns rows from before and after the changes into what a stream shows.
//!
//! A batch here has some of the source's columns, the row id, and whether the row is from after.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, StringViewArray};
use datafusion::arrow::compute::{concat_batches, filter, filter_record_batch, partition};
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use futures::{Stream, TryStreamExt, stream};

/// Some of the source's columns, and then the three `METADATA$` ones.
pub(super) type Columns = Vec<ArrayRef>;

/// For rows of which no two have the same id.
pub(super) fn as_they_are(rows: &RecordBatch) -> Columns {
    with_metadata(rows, Arc::new(BooleanArray::from(vec![false; rows.num_rows()])))
}

/// For rows sorted by id, with all of the source's columns. Two with one id are an update, or nothing if equal.
pub(super) fn netted(sorted: SendableRecordBatchStream) -> impl Stream<Item = Result<Columns>> {
    whole_pairs(sorted).and_then(|rows| std::future::ready(net(&rows)))
}

fn net(rows: &RecordBatch) -> Result<Columns> {
    let id = rows.num_columns() - 2;
    let is_update = has_equal_neighbour(&rows.columns()[id..=id])?;
    let is_change = BooleanArray::from(!has_equal_neighbour(&rows.columns()[..=id])?.values());
    Ok(with_metadata(&filter_record_batch(rows, &is_change)?, filter(&is_update, &is_change)?))
}

fn has_equal_neighbour(columns: &[ArrayRef]) -> Result<BooleanArray> {
    let runs = partition(columns)?.ranges();
    Ok(runs.iter().flat_map(|run| std::iter::repeat_n(run.len() > 1, run.len())).collect::<Vec<_>>().into())
}

/// Holds back a batch's last row while its partner may be the first of the next.
fn whole_pairs(sorted: SendableRecordBatchStream) -> impl Stream<Item = Result<RecordBatch>> {
    stream::try_unfold((Some(sorted), None), |(sorted, held): (_, Option<RecordBatch>)| async move {
        let Some(mut sorted) = sorted else { return Ok(None) };
        let Some(next) = sorted.try_next().await? else { return Ok(held.map(|last| (last, (None, None)))) };
        let rows = concat_batches(&next.schema(), held.iter().chain([&next]))?;
        let ids = rows.column(rows.num_columns() - 2).as_fixed_size_binary();
        let whole = match rows.num_rows() {
            count @ 2.. if ids.value(count - 2) == ids.value(count - 1) => count,
            count => count.saturating_sub(1),
        };
        let held = (whole < rows.num_rows()).then(|| rows.slice(whole, 1));
        Ok(Some((rows.slice(0, whole), (Some(sorted), held))))
    })
}

fn with_metadata(rows: &RecordBatch, is_update: ArrayRef) -> Columns {
    let id = rows.num_columns() - 2;
    let is_after = rows.column(id + 1).as_boolean().values().iter();
    let actions = is_after.map(|is_after| if is_after { "INSERT" } else { "DELETE" });
    let ids = rows.column(id).as_fixed_size_binary().iter().map(|id| id.map(hex::encode));
    let metadata: [ArrayRef; 3] = [
        Arc::new(StringViewArray::from_iter_values(actions)),
        is_update,
        Arc::new(ids.collect::<StringViewArray>()),
    ];
    [&rows.columns()[..id], &metadata].concat()
}

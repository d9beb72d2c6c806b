//! `dfpipe drain`: runs a pipeline until it has caught up, and says what became of the records.

use std::time::Instant;

use datafusion_pipes::Pipes;

use crate::exit::{Exit, Result, commit_and_stop, tell, unless_interrupted};
use crate::summary::{count, list_rejected, tell_of_omissions, tell_of_rowless, warn_of_unfinished};

pub(crate) async fn run(pipes: &Pipes, pipeline: &str) -> Result<Exit> {
    let started = Instant::now();
    let Some(report) = unless_interrupted(Box::pin(pipes.drain(pipeline))).await.transpose()? else {
        return commit_and_stop(pipes, "drain again").await;
    };
    list_rejected(&report.first_rejected, report.records_rejected);
    report.unfinished.iter().for_each(warn_of_unfinished);
    tell(format_args!(
        "Caught up: {} from {} ({:.2} s).",
        count(report.rows_inserted, "row"),
        count(report.records, "new record"),
        started.elapsed().as_secs_f64(),
    ));
    if report.tombstones > 0 {
        tell(format_args!("{} passed over.", count(report.tombstones, "tombstone")));
    }
    tell_of_omissions(report.skipped_rows, &report.unfilled_columns);
    tell_of_rowless(report.records_filtered, report.records_rejected, report.error_table.as_deref());
    Ok(if report.records_rejected > 0 { Exit::Rejections } else { Exit::Success })
}

//! Shows what a load would do, and writes nothing.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, new_null_array};
use datafusion::arrow::compute::{cast, concat_batches};
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion_pipes_streaming::pipe::Target;

use super::Load;
use super::part::{Extent, Part};
use super::reader::{Event, FileReader, Order};
use crate::commit::{KEPT_EXAMPLES, RejectedRecord};
use crate::error::Result;
use crate::runtime::{Mode, Rejected, Run};

/// The start of what a load would give.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Preview {
    /// The first rows, with the target's columns and any that the load would add.
    pub rows: RecordBatch,
    /// How many records were read to find them.
    pub records: u64,
    /// How many of those would be rejected.
    pub records_rejected: u64,
    /// The first few of those.
    pub first_rejected: Vec<RejectedRecord>,
}

impl Load {
    /// Runs the pipe on the inputs, from their start whether or not they were loaded before, until it has given
    /// `max_rows` rows. Input is read about a megabyte at a time, so more records than that may be checked.
    pub async fn preview(self, max_rows: usize) -> Result<Preview> {
        let pipe = self.runtime.pipe(&self.runtime.context.pipe_name(&self.pipe).await?);
        let mut bound = pipe.checked().await?;
        let source = self.source(self.inputs().await?.inputs, &bound.definition, bound.plan.wanted())?;
        let parts = source.files.iter().enumerate();
        let parts =
            parts.map(|(id, file)| Part { id, input: file.input.clone(), extent: Extent::After(None) });
        let mut reader = FileReader::new(parts.collect(), source.options.clone(), Order::Strict, 1);

        let (mut batches, mut first_rejected) = (Vec::<RecordBatch>::new(), Vec::new());
        let (mut rows, mut records, mut records_rejected, mut records_before) = (0, 0, 0, 0);
        while let Some((id, event)) = reader.next().await? {
            match event {
                Event::Failed(error) => return Err(error),
                Event::Opened(_) => records_before = 0,
                Event::Ended(_) => {}
                Event::Chunk(chunk, _) => {
                    let mut run =
                        Run::new(&pipe, bound, chunk, source.files[id].input.name().into(), records_before)?;
                    let piece = run.execute(0..run.chunk.len(), &Mode::DryRun(max_rows - rows)).await?;
                    let rejected = run.rejected(0..run.chunk.len(), &piece.report.rejections);
                    first_rejected.extend(
                        rejected.iter().take(KEPT_EXAMPLES - first_rejected.len()).map(Rejected::summary),
                    );
                    records_rejected += rejected.len() as u64;
                    records += (run.chunk.len() + run.chunk.refused.len()) as u64;
                    records_before += run.chunk.len() as u64;
                    rows += piece.rows_kept.iter().map(RecordBatch::num_rows).sum::<usize>();
                    batches.extend(piece.rows_kept);
                    bound = run.bound;
                }
            }
            if rows >= max_rows {
                break;
            }
        }
        Ok(Preview {
            rows: first_rows(&batches, &bound.columns, max_rows)?,
            records,
            records_rejected,
            first_rejected,
        })
    }
}

/// Earlier batches lack the columns that later records added, and text may be in dictionaries.
fn first_rows(batches: &[RecordBatch], target: &Target, max_rows: usize) -> Result<RecordBatch> {
    let fields =
        target.columns.iter().map(|column| Field::new(&column.name, column.sql_type.arrow_type(), true));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let (mut kept, mut room) = (Vec::new(), max_rows);
    for batch in batches {
        let batch = batch.slice(0, batch.num_rows().min(room));
        room -= batch.num_rows();
        let columns = schema.fields().iter().enumerate().map(|(at, field)| match batch.columns().get(at) {
            Some(column) => cast(column, field.data_type()),
            None => Ok(new_null_array(field.data_type(), batch.num_rows())),
        });
        kept.push(RecordBatch::try_new(Arc::clone(&schema), columns.collect::<Result<_, _>>()?)?);
    }
    Ok(concat_batches(&schema, &kept)?)
}

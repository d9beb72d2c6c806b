//! Shows what a load would do, and writes nothing.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, new_null_array};
use datafusion::arrow::compute::{cast, concat_batches};
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion_pipes_exec::pipe::{PipePlan, Target};
use datafusion_pipes_source::Chunk;

use super::Load;
use crate::error::Result;
use crate::ingest::{
    Batch, BoundPipe, Chunks, KEPT_EXAMPLES, Rejected, RejectedRecord, blocking, gather_rejected,
};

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
        let engine = &self.engine;
        let bound = engine.ingest.pipe(&engine.pipe_name(&self.pipe).await?).checked(engine).await?;
        let target = Target::of(&bound.target);
        let plan = Arc::new(bound.plan_for(engine, target.clone()).await?);
        let empty = RecordBatch::new_empty(Arc::new(Schema::empty()));
        let preview = Preview { rows: empty, records: 0, records_rejected: 0, first_rejected: Vec::new() };
        let mut trial = Trial { load: &self, bound, target, plan, batches: Vec::new(), preview };

        for input in self.inputs().await? {
            let (name, limits) = (Arc::from(input.name()), self.engine.limits().of_files());
            let mut chunks = Chunks::of(blocking(move || Ok(input.open(None, &limits)?)).await?);
            let mut records_before = 0;
            while trial.rows() < max_rows {
                let Some(chunk) = chunks.next().await? else { break };
                let records = chunk.records.len() as u64;
                trial.run(chunk, &name, records_before).await?;
                records_before += records;
            }
            if trial.rows() >= max_rows {
                break;
            }
        }
        trial.finish(max_rows)
    }
}

struct Trial<'a> {
    load: &'a Load,
    bound: Arc<BoundPipe>,
    /// The target as the records so far would have made it, and the plan for that.
    target: Target,
    plan: Arc<PipePlan>,
    batches: Vec<RecordBatch>,
    preview: Preview,
}

impl Trial<'_> {
    fn rows(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    async fn run(&mut self, chunk: Chunk, name: &Arc<str>, records_before: u64) -> Result<()> {
        let engine = &self.load.engine;
        let (usable, refused) = (chunk.records.len(), chunk.refused.len());
        let batch = Batch::Read(chunk);
        let report = loop {
            let (plan, input) =
                (Arc::clone(&self.plan), self.bound.input(&batch, 0..usable, name, records_before));
            let (batches, report) = engine.ingest.workers.run(move || Ok(plan.collect(input)?)).await?;
            if report.schema_change.is_empty() {
                self.batches.extend(batches);
                break report;
            }
            report.schema_change.apply_to(&mut self.target);
            self.plan = Arc::new(self.bound.plan_for(engine, self.target.clone()).await?);
        };

        let Preview { records, records_rejected, first_rejected, .. } = &mut self.preview;
        *records += (usable + refused) as u64;
        let rejected = gather_rejected(&batch, name, records_before, &report.rejections);
        *records_rejected += rejected.len() as u64;
        let room = KEPT_EXAMPLES - first_rejected.len();
        first_rejected.extend(rejected.iter().take(room).map(Rejected::summary));
        Ok(())
    }

    /// Earlier batches lack the columns that later records added, and text may be in dictionaries.
    fn finish(self, max_rows: usize) -> Result<Preview> {
        let fields = self
            .target
            .columns
            .iter()
            .map(|column| Field::new(&column.name, column.sql_type.arrow_type(), true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let (mut batches, mut room) = (Vec::new(), max_rows);
        for batch in &self.batches {
            let batch = batch.slice(0, batch.num_rows().min(room));
            room -= batch.num_rows();
            let columns =
                schema.fields().iter().enumerate().map(|(at, field)| match batch.columns().get(at) {
                    Some(column) => cast(column, field.data_type()),
                    None => Ok(new_null_array(field.data_type(), batch.num_rows())),
                });
            batches.push(RecordBatch::try_new(Arc::clone(&schema), columns.collect::<Result<_, _>>()?)?);
        }
        Ok(Preview { rows: concat_batches(&schema, &batches)?, ..self.preview })
    }
}

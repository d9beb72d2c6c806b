//! A pipe as a DataFusion plan that runs once for each chunk of records.
//!
//! A query goes through `grammar` (is it a pipe?), DataFusion's planner, `rules` (joins become
//! lookups), and `plan` (what is computed where), and comes out as a chain of `operators`.
//! Nothing here writes: a plan turns records into batches and a report, and the caller lands them.

mod declared;
mod evolution;
mod grammar;
mod index;
mod operators;
mod plan;
mod report;
mod row_expr;
mod rules;
mod run;
mod streaming_source;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, plan_err};
use datafusion::execution::{SessionState, TaskContext};
use datafusion::physical_plan::{ExecutionPlan, displayable};
use datafusion_pipes_sql::planner::Planner;
use datafusion_pipes_sql::statement::CopyInto;

pub use self::declared::{DeclaredSource, PipelineQuery};
pub use self::evolution::SchemaChange;
use self::grammar::Mapping;
pub use self::index::{Dimension, IndexError, LookupIndex};
pub use self::report::{Cause, ChunkReport, FailedRow, Failure, LookupCounts, Rejection};
pub use self::run::ChunkInput;
use self::run::ChunkRun;
pub use self::streaming_source::StreamingSourcePlanner;
use crate::table::{Column, SqlTable};

/// The table that a pipe fills.
#[derive(Debug, Clone, PartialEq)]
pub struct Target {
    /// Its name, for messages.
    pub name: String,
    /// All its columns.
    pub columns: Vec<Column>,
    /// The type in which each is stored, for those that exist already.
    pub stored: Vec<DataType>,
    /// The positions of its primary key's columns.
    pub key: Vec<usize>,
    /// Whether matching by name may change it.
    pub evolves: bool,
}

impl Target {
    /// What planning needs to know of `table`.
    pub fn of(table: &SqlTable) -> Self {
        Self {
            name: table.table().name().name.clone(),
            columns: table.columns().to_vec(),
            stored: table.table().schema().fields().iter().map(|field| field.data_type().clone()).collect(),
            key: table.primary_key().map(|key| key.columns.clone()).unwrap_or_default(),
            evolves: table.schema_evolution(),
        }
    }
}

/// A way of writing bytes in a JSON string.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BinaryText {
    /// Two hexadecimal digits for each byte.
    Hex,
    /// Padded Base64.
    Base64,
}

/// The limits that a plan enforces.
#[derive(Debug, Clone, Copy)]
pub struct PipeLimits {
    /// How many dimensions it may join.
    pub max_dimensions: usize,
    /// How large a record may be.
    pub max_record_bytes: usize,
    /// How deep a record's arrays and objects may nest.
    pub max_nesting: usize,
    /// How many rows one record may flatten to.
    pub max_rows_per_record: usize,
}

/// A pipe, ready to be planned.
#[derive(Debug, Clone)]
pub struct PipeSpec {
    /// Where its rows go.
    pub target: Target,
    /// How it makes them.
    pub copy: CopyInto,
    /// What it reads, if it is a pipeline.
    pub source: Option<DeclaredSource>,
    /// How it reads a BINARY column that it matches by name.
    pub binary: BinaryText,
    /// What it may not exceed.
    pub limits: PipeLimits,
}

/// A planned pipe. It may run on many chunks at once.
#[derive(Debug)]
pub struct PipePlan {
    root: Arc<dyn ExecutionPlan>,
    dimensions: Vec<Dimension>,
    flattens: bool,
    state: SessionState,
}

impl PipePlan {
    /// Plans `spec`, or says which rule it breaks. The planner's state has a [`StreamingSourcePlanner`].
    pub async fn new(spec: &PipeSpec, planner: &Planner) -> Result<Self> {
        let mut outline = outline(spec, planner).await?;
        outline.check_storable(&spec.target);
        let flattens = outline.flattens();
        let (root, dimensions) = plan::build(outline, spec, planner.state())?;
        if dimensions.len() > spec.limits.max_dimensions {
            return plan_err!(
                "it looks up {} tables, and may look up {}; merge two, or raise pipes.max_dimensions",
                dimensions.len(),
                spec.limits.max_dimensions
            );
        }
        Ok(Self { root, dimensions, flattens, state: planner.state().clone() })
    }

    /// The tables that it looks up. [`ChunkInput::indexes`] has one index for each.
    pub fn dimensions(&self) -> &[Dimension] {
        &self.dimensions
    }

    /// Whether it has a FLATTEN.
    pub fn flattens(&self) -> bool {
        self.flattens
    }

    /// The session that it was planned in.
    pub fn state(&self) -> &SessionState {
        &self.state
    }

    /// Its operators, one a line, from the last to the source.
    pub fn explain(&self) -> String {
        displayable(self.root.as_ref()).indent(false).to_string()
    }

    /// As [`run`](Self::run), keeping the batches.
    pub fn collect(&self, input: ChunkInput) -> Result<(Vec<RecordBatch>, ChunkReport)> {
        let mut batches = Vec::new();
        let report = self.run(input, |batch| {
            batches.push(batch);
            Ok(())
        })?;
        Ok((batches, report))
    }

    /// Runs the plan on the calling thread, and hands `land` each batch of the target's columns.
    ///
    /// Text columns may be dictionaries. A bad record is never an error: it is in the report.
    pub fn run(
        &self,
        input: ChunkInput,
        mut land: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<ChunkReport> {
        let run = Arc::new(ChunkRun::new(input));
        let context = TaskContext::new(
            None,
            String::new(),
            self.state.config().clone().with_extension(Arc::clone(&run)),
            <_>::default(),
            <_>::default(),
            <_>::default(),
            <_>::default(),
            Arc::clone(self.state.runtime_env()),
        );
        for batch in futures::executor::block_on_stream(self.root.execute(0, Arc::new(context))?) {
            let batch = batch?;
            if batch.num_rows() > 0 {
                land(batch)?;
            }
        }
        Ok(run.take_report())
    }
}

async fn outline(spec: &PipeSpec, planner: &Planner) -> Result<plan::Outline> {
    if let Some(source) = &spec.source {
        let query = PipelineQuery::plan(&spec.copy, source, planner).await?;
        return plan::Outline::of_pipeline(&query, &spec.target, planner).await;
    }
    match grammar::check(spec, planner)? {
        Mapping::Query { query, columns } => {
            let logical = planner.plan_query(query.clone()).await.map_err(grammar::suggest_field)?;
            let logical = rules::apply(logical, planner)?;
            plan::Outline::of_query(&logical, &columns, &spec.target, planner).await
        }
        Mapping::ByName(case) => plan::Outline::by_name(case, spec.binary, &spec.target, planner).await,
    }
}

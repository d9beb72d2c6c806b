//! A pipe as a DataFusion plan that runs once for each chunk of records.
//!
//! A query goes through `grammar` (is it a pipe?), DataFusion's planner, `stateless` (can it stream?), `rules` (the
//! host's rules apply, and joins become lookups), and `plan` (what is computed where), and comes out as a chain of
//! `operators`. A query of the host's joins that path at `stateless`.
//! The last step is taken once for JSON, and again for each schema in which typed rows arrive.
//! Nothing here writes: a plan turns records into batches and a report, and the caller lands them.

mod blocking;
mod declared;
mod evolution;
mod file;
mod grammar;
mod index;
mod input;
mod limits;
mod matching;
mod notation;
mod operators;
mod plan;
mod report;
pub mod row_expr;
mod rules;
mod run;
pub(crate) mod stateless;
mod typed;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::{Result, internal_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion_pipes_json::Step;
use datafusion_pipes_source::{Data, Wanted};
use datafusion_pipes_sql::planner::Planner;
use datafusion_pipes_sql::statement::{Column, CopyInto, MatchCase, Skip};
use itertools::Itertools;
use parking_lot::Mutex;

pub use self::declared::{DeclaredSource, PipelineQuery};
pub use self::evolution::SchemaChange;
pub use self::file::{OpenFile, Reread};
pub use self::index::{Dimension, DimensionTable, LookupIndex, RefreshedIndex, declared_keys};
pub use self::input::DataSourcePlanner;
pub(crate) use self::input::is_pipe_input;
pub use self::limits::Limits;
pub use self::notation::Notation;
pub(crate) use self::operators::stream_properties;
use self::plan::{Operators, Query};
pub use self::report::{Cause, ChunkReport, FailedRow, Failure, LookupCounts, RejectedRecord, Rejection};
pub use self::rules::HiddenKeys;
pub(crate) use self::rules::PLAN_STREAMS;
pub use self::run::ChunkInput;
pub(crate) use self::run::ChunkRun;
pub use self::stateless::TWO_STREAMS;

/// For how many schemas of typed input a pipe keeps its operators.
const KEPT_SCHEMAS: usize = 16;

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
    /// A target that is no stored table, and only has `columns`.
    pub fn new(name: impl Into<String>, columns: Vec<Column>) -> Self {
        Self { name: name.into(), columns, stored: Vec::new(), key: Vec::new(), evolves: false }
    }

    fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// As a message lists them.
    fn column_names(&self) -> String {
        self.columns.iter().map(|column| &column.name).join(", ")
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

/// What the planning of a pipe needs, beside its statement.
#[derive(Debug, Clone)]
pub struct PipeSpec {
    /// Where its rows go.
    pub target: Target,
    /// Makes a value fail where it does not fit the type in which its column is stored.
    pub storable: fn(Expr, &Column, &DataType) -> Expr,
    /// How it reads a BINARY column that it matches by name.
    pub binary: BinaryText,
    /// What a failing row takes with it.
    pub skip: Skip,
    /// What it may not exceed.
    pub limits: Limits,
}

/// A planned pipe. It may run on many chunks at once.
#[derive(Debug)]
pub struct PipePlan {
    query: Query,
    /// Those for JSON or, in a query over batches, for those.
    primary: Operators,
    /// The latest comes last.
    for_schemas: Mutex<Vec<(SchemaRef, Arc<Operators>)>>,
}

impl PipePlan {
    /// Plans `copy`, or says which rule it breaks. A pipeline has a `source`, and the planner's state has a
    /// [`DataSourcePlanner`].
    pub async fn new(
        spec: PipeSpec,
        copy: &CopyInto,
        source: Option<&DeclaredSource>,
        planner: &Planner,
    ) -> Result<Self> {
        Self::of(Query::plan(spec, copy, source, planner).await?, None)
    }

    /// Plans an analyzed query of the host's, whose source gives batches of `schema` or, without one, JSON.
    pub(crate) fn of_query(
        plan: LogicalPlan,
        schema: Option<&SchemaRef>,
        state: SessionState,
    ) -> Result<Self> {
        Self::of(Query::of_host(plan, state)?, schema)
    }

    fn of(query: Query, schema: Option<&SchemaRef>) -> Result<Self> {
        let primary = query.operators(schema)?;
        let (count, most) = (primary.dimensions.len(), query.spec.limits.max_dimensions);
        if count > most {
            return plan_err!(
                "it looks up {count} tables, and may look up {most}; merge two, or raise pipes.max_dimensions"
            );
        }
        Ok(Self { query, primary, for_schemas: Mutex::default() })
    }

    pub(crate) fn root(&self) -> &Arc<dyn ExecutionPlan> {
        &self.primary.root
    }

    /// Whether `host` still has the functions that it calls, and the rules that shaped it.
    pub fn is_current_in(&self, host: &SessionState) -> bool {
        let rules = |state: &SessionState| {
            (
                state.analyzer().function_rewrites().len(),
                state.analyzer().rules.len(),
                state.optimizers().len(),
            )
        };
        let function = |state: &SessionState, name| state.scalar_functions().get(name).map(Arc::as_ptr);
        rules(host) == rules(self.state())
            && self.query.functions.iter().all(|name| function(host, name) == function(self.state(), name))
    }

    /// The tables that it looks up. [`ChunkInput::indexes`] has one index for each.
    pub fn dimensions(&self) -> &[Dimension] {
        &self.primary.dimensions
    }

    /// Whether it has a FLATTEN.
    pub fn flattens(&self) -> bool {
        self.primary.flattens
    }

    /// The top-level names that it reads of a record.
    pub fn wanted(&self) -> Wanted {
        let is_value = notation::is_value;
        if let Some(matcher) = self.query.matcher() {
            return Wanted {
                names: matcher.target.columns.iter().map(|it| it.stored_name().to_owned()).collect(),
                are_columns: true,
                is_case_sensitive: matcher.case == MatchCase::Sensitive,
                takes_others: matcher.target.evolves,
                is_value,
            };
        }
        let paths = &self.primary.paths_read;
        let keys = paths.iter().filter_map(|path| match path.0.first()? {
            Step::Key(key) => Some(key.clone()),
            Step::Index(_) => None,
        });
        let names: Vec<_> = keys.unique().collect();
        let takes_others = names.is_empty() || paths.iter().any(|path| path.0.is_empty());
        Wanted { names, are_columns: false, is_case_sensitive: false, takes_others, is_value }
    }

    /// The session that it was planned in.
    pub fn state(&self) -> &SessionState {
        self.query.planner.state()
    }

    /// Its operators for JSON, one a line, from the last to the source.
    pub fn explain(&self) -> String {
        DisplayableExecutionPlan::new(self.root().as_ref()).indent(false).to_string()
    }

    /// The same with their metrics so far, for each form of input that it has run on.
    pub fn explain_analyze(&self) -> String {
        let mut roots: Vec<_> = self.for_schemas.lock().iter().map(|(_, it)| Arc::clone(&it.root)).collect();
        if roots.is_empty() || has_run(self.root()) {
            roots.insert(0, Arc::clone(self.root()));
        }
        roots
            .iter()
            .map(|root| DisplayableExecutionPlan::with_metrics(root.as_ref()).indent(false).to_string())
            .join("")
    }

    /// Runs the plan on the calling thread, and hands `land` each batch of the target's columns.
    ///
    /// Text columns may be dictionaries. A bad record is never an error: it is in the report.
    pub fn run(
        &self,
        input: ChunkInput,
        mut land: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<ChunkReport> {
        let root = match (&input.data, &input.file) {
            (Data::Json(_), _) => Arc::clone(&self.primary.root),
            (Data::Typed(rows), None) => Arc::clone(&self.operators_for(rows.schema())?.root),
            (Data::Typed(rows), Some(file)) => {
                Arc::clone(&self.operators_for(&file.with_folders(rows.schema()))?.root)
            }
        };
        let run = Arc::new(ChunkRun::new(input));
        for batch in run.execute(&root, self.state())? {
            let batch = batch?;
            if batch.num_rows() > 0 {
                land(batch)?;
            }
        }
        Ok(run.take_report())
    }

    /// The record of each of `rejections` as it arrived in `data`, or as a JSON object if it is a typed row.
    ///
    /// They are made as they are asked for, since rows can be far larger than their encoding.
    pub fn rejected_records<'a>(
        &self,
        data: &'a Data,
        rejections: &'a [Rejection],
    ) -> impl Iterator<Item = Result<Vec<u8>>> + 'a {
        let (binary, mut objects) = (self.query.spec.binary, None);
        rejections.iter().map(move |Rejection { record, malformed, .. }| match (malformed, data) {
            (Some(bytes), _) => Ok(bytes.clone()),
            (None, Data::Json(records)) => Ok(records.get(*record as usize).to_vec()),
            (None, Data::Typed(rows)) => {
                let decodable = rejections.iter().filter(|it| it.malformed.is_none()).map(|it| it.record);
                let objects = match &mut objects {
                    Some(objects) => objects,
                    None => objects.insert(typed::objects(rows.as_ref(), decodable, binary)?),
                };
                objects.next().unwrap_or_else(|| internal_err!("a rejected row is gone"))
            }
        })
    }

    /// The ascending positions of the columns that it decodes of typed rows.
    pub fn columns_read(&self, schema: &SchemaRef) -> Result<Vec<usize>> {
        Ok(self.operators_for(schema)?.columns_read.clone())
    }

    /// Planning is done without the lock, which every typed chunk takes. Of two plans for one schema, the first stays.
    fn operators_for(&self, schema: &SchemaRef) -> Result<Arc<Operators>> {
        let find = |known: &[(SchemaRef, Arc<Operators>)]| {
            known.iter().rfind(|(known, _)| known.fields() == schema.fields()).map(|(_, it)| Arc::clone(it))
        };
        if let Some(operators) = find(&self.for_schemas.lock()) {
            return Ok(operators);
        }
        let planned = Arc::new(self.query.operators(Some(schema))?);
        let mut known = self.for_schemas.lock();
        Ok(find(&known).unwrap_or_else(|| {
            if known.len() == KEPT_SCHEMAS {
                known.remove(0);
            }
            known.push((Arc::clone(schema), Arc::clone(&planned)));
            planned
        }))
    }
}

fn has_run(plan: &Arc<dyn ExecutionPlan>) -> bool {
    plan.metrics().and_then(|metrics| metrics.elapsed_compute()) > Some(0)
        || plan.children().into_iter().any(has_run)
}

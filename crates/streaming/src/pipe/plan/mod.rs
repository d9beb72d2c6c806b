//! Decides what a pipe computes where.
//!
//! DataFusion's optimizer may move or merge expressions freely, because to it an error fails the whole
//! query. In a pipe an error costs one record, so this module places them instead, in three passes:
//!
//! 1. `outline` inlines every projection, leaving FLATTENs and lookups, conjuncts, and one expression
//!    for each target column, all over *slots*. Constant paths become slots that the scan fills,
//!    and in typed input a cast of such a path becomes a cast of its column.
//! 2. `schedule` puts each conjunct as early as it can go and each expression as late, except that what
//!    belongs to a record is computed before the record is flattened, and nothing is computed twice.
//! 3. `physical` makes the operators, each passing on only the slots that a later one reads.

mod by_name;
mod copies;
mod declared;
mod exact;
mod outline;
mod physical;
mod schedule;
mod slots;
mod text;

use std::sync::Arc;

use datafusion::arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::common::{DFSchema, Result, plan_datafusion_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_pipes_json::Path;
use datafusion_pipes_source::FileFormat;
use datafusion_pipes_sql::planner::{Planner, plan_default};
use datafusion_pipes_sql::statement::{Column, CopyInto, Skip};
use datafusion_pipes_sql::types::{Settings, SqlType};

use self::outline::{OutlineBuilder, check_column_list};
use self::schedule::Schedule;
use super::grammar::{self, Mapping};
use super::input::is_pipe_input;
use super::matching::Matcher;
use super::operators::Reads;
use super::stateless::PIPE;
use super::{
    BinaryText, DeclaredSource, Dimension, Limits, Notation, PipeSpec, PipelineQuery, Target, rules,
};

/// A pipe that is planned as far as it can be without knowing the format of its input.
#[derive(Debug)]
pub(super) struct Query {
    pub(super) spec: PipeSpec,
    pub(super) planner: Planner,
    /// Those that it calls and the host may register anew, by name.
    pub(super) functions: Vec<String>,
    notation: Arc<Notation>,
    body: Body,
    /// For each column of the target, its default, if it has one and may need it.
    defaults: Vec<Option<Expr>>,
}

#[derive(Debug)]
enum Body {
    /// `columns` names the target's column for each of the plan's.
    Select {
        plan: LogicalPlan,
        columns: Vec<String>,
    },
    /// With the matcher of its source's columns, if that declares any.
    Pipeline(PipelineQuery, Option<Arc<Matcher>>),
    ByName(Arc<Matcher>),
    /// A query of the host's, whose columns keep their types.
    Host(LogicalPlan),
}

/// What runs a pipe on one form of input.
#[derive(Debug)]
pub(super) struct Operators {
    pub(super) root: Arc<dyn ExecutionPlan>,
    /// The ascending positions of the columns that it decodes of typed input.
    pub(super) columns_read: Vec<usize>,
    /// The paths that it reads of a JSON record.
    pub(super) paths_read: Vec<Path>,
    /// The same for every form.
    pub(super) dimensions: Vec<Dimension>,
    pub(super) flattens: bool,
}

impl Query {
    pub(super) async fn plan(
        spec: PipeSpec,
        copy: &CopyInto,
        source: Option<&DeclaredSource>,
        planner: &Planner,
    ) -> Result<Self> {
        let format = FileFormat::parse(&copy.file_format).map_err(|error| plan_datafusion_err!("{error}"))?;
        let notation = Arc::new(Notation::of(&format)?);
        let (body, mut functions) = Body::plan(&spec, copy, source, planner).await?;
        functions.retain(|name| planner.state().scalar_functions().contains_key(name));
        let selected = match &body {
            Body::Select { columns, .. } | Body::Pipeline(PipelineQuery { names: columns, .. }, _) => {
                &columns[..]
            }
            Body::ByName(_) | Body::Host(_) => &[],
        };
        let mut defaults = Vec::new();
        for column in &spec.target.columns {
            let is_needed = column.default.is_some() && !selected.contains(&column.name);
            defaults.push(if is_needed { plan_default(column, planner.settings()).await? } else { None });
        }
        Ok(Self { spec, planner: planner.clone(), functions, notation, body, defaults })
    }

    pub(super) fn of_host(mut plan: LogicalPlan, state: SessionState) -> Result<Self> {
        // The last operator counts its rows by a column.
        if plan.schema().fields().is_empty() {
            plan = LogicalPlanBuilder::from(plan).project([lit(true)])?.build()?;
        }
        let column = |field: &FieldRef| {
            Column::new(field.name(), SqlType::of(field.data_type()).unwrap_or(SqlType::Variant))
        };
        let spec = PipeSpec {
            target: Target::new("the query", plan.schema().fields().iter().map(column).collect()),
            storable: |value, _, _| value,
            binary: BinaryText::Hex,
            skip: Skip::Record,
            limits: Limits::of(state.config_options()),
        };
        let (body, settings) =
            (Body::Host(rules::optimize(plan, &state)?), Settings::of_host(state.config_options()));
        let planner = Planner::new(state, settings, Arc::default());
        Ok(Self {
            spec,
            planner,
            functions: Vec::new(),
            notation: Arc::default(),
            body,
            defaults: Vec::new(),
        })
    }

    /// The operators for typed rows of `schema`, or without one for JSON.
    pub(super) fn operators(&self, schema: Option<&SchemaRef>) -> Result<Operators> {
        let builder = OutlineBuilder::new(self, schema.map(AsRef::as_ref));
        let mut outline = match &self.body {
            Body::Select { plan, columns } => builder.select(plan, columns)?,
            Body::Pipeline(query, matcher) => builder.pipeline(query, matcher.as_deref())?,
            Body::ByName(matcher) => builder.by_name(matcher, &self.spec)?,
            Body::Host(plan) => builder.host_query(plan)?,
        };
        outline.check_storable(&self.spec);
        let reads = Reads { schema: schema.cloned(), by_name: self.matcher().cloned() };
        physical::build(self, &Schedule::of(outline, &self.spec)?, reads)
    }

    pub(super) fn matcher(&self) -> Option<&Arc<Matcher>> {
        match &self.body {
            Body::Select { .. } | Body::Host(_) => None,
            Body::Pipeline(_, matcher) => matcher.as_ref(),
            Body::ByName(matcher) => Some(matcher),
        }
    }
}

impl Body {
    /// It also gives the names of the functions that it calls.
    async fn plan(
        spec: &PipeSpec,
        copy: &CopyInto,
        source: Option<&DeclaredSource>,
        planner: &Planner,
    ) -> Result<(Self, Vec<String>)> {
        if let Some(source) = source {
            let query = PipelineQuery::plan(copy, source, planner).await?;
            query.check_fits(&spec.target)?;
            let functions = query.functions.clone();
            return Ok((Self::Pipeline(query, source.matcher().map(Arc::new)), functions));
        }
        match grammar::check(spec, copy, planner)? {
            Mapping::Query { query, columns } => {
                let plan = planner.plan_query(query.clone()).await.map_err(grammar::suggest_field)?;
                PIPE.check_all(&plan, is_pipe_input)?;
                let (functions, plan) = (rules::functions_in(&plan)?, rules::analyze(plan, planner.state())?);
                let plan = rules::optimize(plan, planner.state())?;
                check_column_list(&columns, plan.schema().fields().len(), &spec.target)?;
                Ok((Self::Select { plan, columns }, functions))
            }
            Mapping::ByName(case) => {
                Ok((Self::ByName(Arc::new(Matcher::new(spec.target.clone(), case))), Vec::new()))
            }
        }
    }
}

/// Adds the casts that make the types in `expr` agree.
pub(super) fn coerce(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    ExprSimplifier::new(SimplifyContext::builder().build()).coerce(expr, schema)
}

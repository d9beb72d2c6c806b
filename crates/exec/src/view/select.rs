//! Filters and computes so that a failure costs only its own row, which is left out and described.
//!
//! It runs before the aggregation on the rows of the base, and after it on the groups. As in a pipe, a row's fate
//! never depends on its neighbours, and a row that any conjunct drops has not failed.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, exec_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, ident};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use foldhash::{HashMap, HashSet};
use futures::channel::mpsc::Sender;
use futures::stream::BoxStream;
use futures::{SinkExt, StreamExt, TryStreamExt};
use itertools::Itertools;

use super::failures::{self, Failure, Unit};
use super::stage::{self, Stage};
use crate::table::ErrorTablePlanner;
use datafusion_pipes_streaming::pipe::row_expr::{RowExpr, batch_of};

/// Rows, and the first failure of each.
type FailedRows = (RecordBatch, Vec<Failure>);

/// A column to compute.
#[derive(Debug, Clone)]
pub(super) struct Value {
    pub(super) expr: Expr,
    pub(super) name: String,
    /// The column, clause or aggregate to name when it fails.
    pub(super) place: Arc<str>,
}

#[derive(Debug)]
pub(super) struct Select {
    unit: Unit,
    /// The positions of the input's columns that it reads.
    reads: Vec<usize>,
    conjuncts: Vec<RowExpr>,
    /// Each adds a column after those of `reads`, for later steps to use.
    steps: Vec<Step>,
    /// The positions of the values among all those columns.
    outputs: Vec<usize>,
    schema: SchemaRef,
}

#[derive(Debug)]
struct Step {
    expr: RowExpr,
    place: Arc<str>,
    /// The columns so far, ending with its own.
    schema: SchemaRef,
}

/// What a plan gives.
#[derive(Debug)]
pub(super) enum Output {
    /// The values of the rows that did not fail. The others go to the channel, if there is one.
    Values(Option<Sender<RecordBatch>>),
    /// The rows that failed, as rows of an error table.
    Failures,
}

impl Select {
    pub(super) fn try_new(
        unit: Unit,
        input: &Schema,
        conjuncts: Vec<Expr>,
        mut values: Vec<Value>,
        state: &SessionState,
    ) -> Result<Arc<Self>> {
        let schema = Arc::new(DFSchema::try_from(input.clone())?);
        let context = SimplifyContext::builder().with_schema(Arc::clone(&schema));
        let simplifier =
            ExprSimplifier::new(context.with_config_options(Arc::clone(state.config_options())).build());
        let simplify = |expr| simplifier.simplify(simplifier.coerce(expr, &schema)?);
        let conjuncts = conjuncts.into_iter().map(simplify).collect::<Result<Vec<_>>>()?;
        for value in &mut values {
            value.expr = simplify(std::mem::take(&mut value.expr))?;
        }

        let exprs = conjuncts.iter().chain(values.iter().map(|value| &value.expr));
        let read: HashSet<_> = exprs.flat_map(Expr::column_refs).map(|column| column.name.as_str()).collect();
        let reads: Vec<_> =
            input.fields().iter().positions(|field| read.contains(field.name().as_str())).collect();
        let input = input.project(&reads)?;
        let conjuncts = conjuncts.iter().map(|expr| RowExpr::try_new(expr, &input, state.execution_props()));
        let conjuncts = conjuncts.collect::<Result<_>>()?;

        let mut builder = StepBuilder::new(&values, input, state)?;
        let outputs = values.iter().map(|value| builder.compute(&value.expr, &value.place));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        let field = |(value, &at): (&Value, &usize)| {
            Field::new(&value.name, builder.schema.field(at).data_type().clone(), true)
        };
        let schema = Arc::new(Schema::new(values.iter().zip(&outputs).map(field).collect::<Vec<_>>()));
        Ok(Arc::new(Self { unit, reads, conjuncts, steps: builder.steps, outputs, schema }))
    }

    pub(super) fn plan(self: &Arc<Self>, input: LogicalPlan, output: Output) -> Result<LogicalPlan> {
        let input = LogicalPlanBuilder::from(input).select(self.reads.iter().copied())?.build()?;
        stage::plan(SelectStage { select: Arc::clone(self), output }, input)
    }

    /// The values of the rows that pass, and the rows that failed with the first failure of each.
    fn evaluate(&self, mut batch: RecordBatch) -> Result<(RecordBatch, Option<FailedRows>)> {
        let mut failures = BTreeMap::new();
        for conjunct in &self.conjuncts {
            let tested = conjunct.evaluate(&batch)?;
            let (mut keep, undecided) = (tested.truths(), tested.failures);
            if !undecided.is_empty() || !failures.is_empty() {
                let mut is_kept: Vec<_> = keep.iter().map(|truth| truth == Some(true)).collect();
                for (row, reason) in undecided {
                    is_kept[row] = true;
                    failures
                        .entry(row)
                        .or_insert_with(|| Failure { place: self.unit.clause().into(), reason });
                }
                let kept_rows = is_kept.iter().positions(|&is_kept| is_kept).enumerate();
                failures = kept_rows.filter_map(|(now, row)| Some((now, failures.remove(&row)?))).collect();
                keep = is_kept.into();
            }
            batch = filter_record_batch(&batch, &keep)?;
        }

        let (input, rows) = (batch.clone(), batch.num_rows());
        if rows == 0 {
            return Ok((RecordBatch::new_empty(Arc::clone(&self.schema)), None));
        }
        for Step { expr, place, schema } in &self.steps {
            let computed = expr.evaluate(&batch)?;
            for (row, reason) in computed.failures {
                failures.entry(row).or_insert_with(|| Failure { place: Arc::clone(place), reason });
            }
            batch = batch_of(schema, [batch.columns(), &[computed.values]].concat(), rows)?;
        }
        let columns: Vec<ArrayRef> = self.outputs.iter().map(|&at| Arc::clone(batch.column(at))).collect();
        let values = batch_of(&self.schema, columns, rows)?;
        if failures.is_empty() {
            return Ok((values, None));
        }

        let rows_that = |failed: bool| -> BooleanArray {
            (0..rows).map(|row| Some(failures.contains_key(&row) == failed)).collect()
        };
        // A group's states would mean nothing to a reader.
        let described = if self.unit == Unit::Group { &values } else { &input };
        let failed = filter_record_batch(described, &rows_that(true))?;
        Ok((
            filter_record_batch(&values, &rows_that(false))?,
            Some((failed, failures.into_values().collect())),
        ))
    }
}

/// Computes once each part that several values always evaluate.
struct StepBuilder<'a> {
    state: &'a SessionState,
    uses: HashMap<&'a Expr, usize>,
    positions: HashMap<Expr, usize>,
    schema: SchemaRef,
    steps: Vec<Step>,
}

impl<'a> StepBuilder<'a> {
    fn new(values: &'a [Value], input: Schema, state: &'a SessionState) -> Result<Self> {
        let mut uses = HashMap::default();
        for value in values {
            value.expr.apply(|part| {
                let count = uses.entry(part).or_insert(0);
                *count += 1;
                Ok(if *count > 1 || part.short_circuits() {
                    TreeNodeRecursion::Jump
                } else {
                    TreeNodeRecursion::Continue
                })
            })?;
        }
        Ok(Self { state, uses, positions: HashMap::default(), schema: Arc::new(input), steps: Vec::new() })
    }

    /// The position of the column that holds `expr`, which gets a step unless it has one.
    fn compute(&mut self, expr: &Expr, place: &Arc<str>) -> Result<usize> {
        if let Expr::Column(column) = expr {
            return Ok(self.schema.index_of(&column.name)?);
        }
        if let Some(&position) = self.positions.get(expr) {
            return Ok(position);
        }
        let rest = self.share_parts(expr.clone(), place)?;
        let position = self.schema.fields().len();
        let (_, field) = rest.to_field(&DFSchema::try_from(Arc::clone(&self.schema))?)?;
        let mut name = format!("#step{position}");
        while self.schema.index_of(&name).is_ok() {
            name.push('\'');
        }
        let field = FieldRef::new(Arc::unwrap_or_clone(field).with_name(name).with_nullable(true));
        let step = RowExpr::try_new(&rest, &self.schema, self.state.execution_props())?;
        self.schema = Arc::new(Schema::new([&self.schema.fields()[..], &[field]].concat()));
        self.steps.push(Step { expr: step, place: Arc::clone(place), schema: Arc::clone(&self.schema) });
        self.positions.insert(expr.clone(), position);
        Ok(position)
    }

    fn share_parts(&mut self, expr: Expr, place: &Arc<str>) -> Result<Expr> {
        if expr.short_circuits() {
            return Ok(expr);
        }
        let shared = expr.map_children(|part| {
            if matches!(part, Expr::Literal(..)) || self.uses.get(&part).is_none_or(|&uses| uses < 2) {
                return self.share_parts(part, place).map(Transformed::yes);
            }
            let position = self.compute(&part, place)?;
            Ok(Transformed::yes(ident(self.schema.field(position).name())))
        });
        Ok(shared?.data)
    }
}

#[derive(Debug)]
struct SelectStage {
    select: Arc<Select>,
    output: Output,
}

impl SelectStage {
    async fn apply(self: Arc<Self>, batch: RecordBatch) -> Result<Option<RecordBatch>> {
        let (values, failed) = self.select.evaluate(batch)?;
        let described =
            || failed.map(|(rows, why)| failures::describe(self.select.unit, &rows, &why)).transpose();
        match &self.output {
            Output::Failures => return described(),
            Output::Values(None) => {}
            Output::Values(Some(channel)) => {
                if let Some(failed) = described()? {
                    let sent = channel.clone().send(failed).await;
                    sent.map_err(|_| {
                        exec_datafusion_err!("the rows that a view left out could not be stored")
                    })?;
                }
            }
        }
        Ok((values.num_rows() > 0).then_some(values))
    }
}

impl Stage for SelectStage {
    fn name(&self) -> &'static str {
        "ViewSelectExec"
    }

    fn schema(&self) -> SchemaRef {
        match self.output {
            Output::Values(_) => Arc::clone(&self.select.schema),
            Output::Failures => ErrorTablePlanner::schema(),
        }
    }

    fn run(self: Arc<Self>, input: SendableRecordBatchStream) -> BoxStream<'static, Result<RecordBatch>> {
        input.try_filter_map(move |batch| Arc::clone(&self).apply(batch)).boxed()
    }
}

//! Reduces a pipe's logical plan to its steps, its conjuncts and one expression for each target column.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{
    DFSchema, Result, ScalarValue, internal_datafusion_err, plan_datafusion_err, plan_err,
};
use datafusion::functions::datetime::current_date::CurrentDateFunc;
use datafusion::functions::datetime::now::NowFunc;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility, cast, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion_pipes_json::{FlattenOptions, Path};
use datafusion_pipes_sql::builtin::{Call, Typed};
use datafusion_pipes_sql::cast::{self as casts, Mode};
use datafusion_pipes_sql::flatten::FlattenNode;
use datafusion_pipes_sql::kernel::as_variant_cast;
use datafusion_pipes_sql::planner::Planner;
use datafusion_pipes_sql::types::{SqlType, holds_json};
use datafusion_pipes_sql::{functions, variant};

use super::slots::{Level, Producer, Slots};
use super::{Query, coerce};
use crate::pipe::operators::{FlattenColumn, SourceColumn};
use crate::pipe::rules::LookupJoinNode;
use crate::pipe::run::SlotId;
use crate::pipe::{PipeSpec, Target, input, typed};
use datafusion_pipes_sql::statement::Column;

#[derive(Debug, Default)]
pub(super) struct Outline {
    pub(super) slots: Slots,
    pub(super) steps: Vec<Step>,
    /// Each with the first level at which it may be tested.
    pub(super) conjuncts: Vec<(Level, Expr)>,
    pub(super) outputs: Vec<Expr>,
}

/// Something that adds slots, and must keep its place in the order.
#[derive(Debug)]
pub(super) enum Step {
    Flatten {
        input: Expr,
        options: FlattenOptions,
        index: SlotId,
        key: SlotId,
    },
    Lookup {
        keys: Vec<Expr>,
        join: Box<LookupJoinNode>,
    },
    /// An expression that may answer differently each time, so it cannot be inlined where its name is used.
    Volatile {
        slot: SlotId,
        expr: Expr,
    },
}

impl Outline {
    /// Makes a value that its column cannot store fail in its own row, and not later in the writer.
    pub(super) fn check_storable(&mut self, PipeSpec { target, storable, .. }: &PipeSpec) {
        for ((output, column), stored) in self.outputs.iter_mut().zip(&target.columns).zip(&target.stored) {
            *output = storable(std::mem::take(output), column, stored);
        }
    }
}

pub(super) fn check_column_list(columns: &[String], selected: usize, target: &Target) -> Result<()> {
    for (position, name) in columns.iter().enumerate() {
        if target.column(name).is_none() {
            return plan_err!(
                "{} has no column {name}; its columns are {}",
                target.name,
                target.column_names()
            );
        }
        if columns[..position].contains(name) {
            return plan_err!(
                "the column {name} is listed twice after COPY INTO {}; list it once",
                target.name
            );
        }
    }
    if columns.len() != selected {
        return plan_err!(
            "COPY INTO {} lists {} columns ({}) but the SELECT gives {selected}; they pair up by position, \
             so give one expression for each column",
            target.name,
            columns.len(),
            columns.join(", ")
        );
    }
    Ok(())
}

fn unstripped(stripped: &[(Expr, SlotId)], value: &Expr) -> Option<SlotId> {
    stripped.iter().find(|(known, _)| known == value).map(|(_, slot)| *slot)
}

pub(super) struct OutlineBuilder<'a> {
    pub(super) outline: Outline,
    pub(super) planner: &'a Planner,
    pub(super) target: &'a Target,
    pub(super) max_nesting: usize,
    defaults: &'a [Option<Expr>],
    /// The columns of the input, unless it is JSON.
    pub(super) schema: Option<&'a Schema>,
    /// What each column of the plan's table scan stands for.
    pub(super) scanned: Vec<Expr>,
    /// Values that are a slot with its JSON nulls made NULL. That changes neither their paths nor their elements.
    pub(super) stripped: Vec<(Expr, SlotId)>,
}

impl<'a> OutlineBuilder<'a> {
    pub(super) fn new(query: &'a Query, schema: Option<&'a Schema>) -> Self {
        let Query { spec, planner, defaults, .. } = query;
        let mut outline = Outline::default();
        let source = input::columns().map(|(name, column)| outline.slots.add_source(name, column));
        let scanned = source.map(|slot| outline.slots.expr(slot)).to_vec();
        let (target, max_nesting) = (&spec.target, spec.limits.max_nesting);
        Self { outline, planner, target, max_nesting, defaults, schema, scanned, stripped: Vec::new() }
    }

    /// The outline in which `plan` fills these `columns` of the target.
    pub(super) fn select(mut self, plan: &LogicalPlan, columns: &[String]) -> Result<Outline> {
        let (selected, target) = (self.walk(plan)?, self.target);
        for (position, column) in target.columns.iter().enumerate() {
            let value = match columns.iter().position(|name| *name == column.name) {
                Some(selected_at) => self.assign(selected[selected_at].clone(), column)?,
                None if column.nullable || column.default.is_some() => self.default_of(position)?,
                None => {
                    return plan_err!(
                        "the column {} of {} is NOT NULL and has no default; add it to the column list",
                        column.name,
                        target.name
                    );
                }
            };
            self.outline.outputs.push(value);
        }
        Ok(self.outline)
    }

    /// The outline of a query over the host's source, whose columns are those of its batches, or else the record.
    pub(super) fn host_query(mut self, plan: &LogicalPlan) -> Result<Outline> {
        self.scanned.truncate(1);
        if let Some(schema) = self.schema {
            let slots = &mut self.outline.slots;
            let slot = |field: &Field| {
                let column = match (Path::of_key(field.name()), field.data_type()) {
                    (path, variant) if *variant == SqlType::Variant.arrow_type() => SourceColumn::Value(path),
                    (path, data_type) => SourceColumn::Typed(path, data_type.clone()),
                };
                let slot = slots.add_field(field, 0, Producer::Source(column));
                slots.expr(slot)
            };
            self.scanned = schema.fields().iter().map(AsRef::as_ref).map(slot).collect();
        }
        self.outline.outputs = self.walk(plan)?;
        Ok(self.outline)
    }

    /// The level of the slots that the next step adds.
    pub(super) fn next_level(&self) -> Level {
        self.outline.steps.len() + 1
    }

    /// Takes in the steps of `plan`, and returns an expression over slots for each of its columns.
    fn walk(&mut self, plan: &LogicalPlan) -> Result<Vec<Expr>> {
        match plan {
            // No other table may stand on the left of a join.
            LogicalPlan::TableScan(scan) => Ok(match &scan.projection {
                Some(columns) => columns.iter().map(|&at| self.scanned[at].clone()).collect(),
                None => self.scanned.clone(),
            }),
            LogicalPlan::SubqueryAlias(aliased) => self.walk(&aliased.input),
            LogicalPlan::Projection(projection) => {
                let input = self.walk(&projection.input)?;
                let mut columns = Vec::new();
                for (expr, field) in projection.expr.iter().zip(projection.schema.fields()) {
                    let expr = self.bind(expr, projection.input.schema(), &input)?;
                    columns.push(self.pin_if_volatile(expr, field.name())?);
                }
                Ok(columns)
            }
            LogicalPlan::Filter(filter) => {
                let input = self.walk(&filter.input)?;
                let predicate = self.bind(&filter.predicate, filter.input.schema(), &input)?;
                for conjunct in split_conjunction_owned(predicate) {
                    let Outline { slots, steps, conjuncts, .. } = &mut self.outline;
                    let level = if conjunct.is_volatile() { steps.len() } else { slots.level_of(&conjunct) };
                    conjuncts.push((level, conjunct));
                }
                Ok(input)
            }
            LogicalPlan::Extension(extension) => {
                let node = extension.node.as_any();
                match (node.downcast_ref::<FlattenNode>(), node.downcast_ref::<LookupJoinNode>()) {
                    (Some(flatten), _) => self.flatten(flatten, plan.schema()),
                    (_, Some(join)) => self.lookup(join),
                    _ => plan_err!("{} is not allowed in a pipe", extension.node.name()),
                }
            }
            other => plan_err!(
                "a pipe may select, flatten, look up and filter, but its plan has: {}",
                other.display()
            ),
        }
    }

    fn flatten(&mut self, node: &FlattenNode, schema: &DFSchema) -> Result<Vec<Expr>> {
        let mut columns = self.walk(&node.input)?;
        let input = self.bind(&node.expr, node.input.schema(), &columns)?;
        let (level, first) = (self.next_level(), columns.len());
        let slots = &mut self.outline.slots;
        let input = unstripped(&self.stripped, &input).map_or(input, |slot| slots.expr(slot));
        let mut position = first;
        let added = [
            FlattenColumn::Seq,
            FlattenColumn::Key,
            FlattenColumn::Path,
            FlattenColumn::Index,
            FlattenColumn::Value(Path(Vec::new())),
            FlattenColumn::This,
        ]
        .map(|column| {
            let name = datafusion::common::Column::from(schema.qualified_field(position)).flat_name();
            let data_type = schema.field(position).data_type().clone();
            position += 1;
            slots.add(&name, data_type, level, Producer::Flatten(column))
        });
        columns.extend(added.map(|slot| slots.expr(slot)));
        let [_, key, _, index, ..] = added;
        self.outline.steps.push(Step::Flatten { input, options: node.options.clone(), index, key });
        Ok(columns)
    }

    fn lookup(&mut self, join: &LookupJoinNode) -> Result<Vec<Expr>> {
        let mut columns = self.walk(&join.input)?;
        let keys = join.keys.iter().map(|key| self.bind(&key.streamed, join.input.schema(), &columns));
        let keys = keys.collect::<Result<_>>()?;
        let (level, schema) = (self.next_level(), join.dimension.schema());
        for (column, field) in schema.columns().into_iter().zip(schema.fields()) {
            let slots = &mut self.outline.slots;
            let field = field.as_ref().clone().with_name(column.flat_name());
            let slot = slots.add_field(&field, level, Producer::Lookup(column));
            columns.push(slots.expr(slot));
        }
        self.outline.steps.push(Step::Lookup { keys, join: Box::new(join.clone()) });
        Ok(columns)
    }

    fn pin_if_volatile(&mut self, expr: Expr, name: &str) -> Result<Expr> {
        if !expr.is_volatile() {
            return Ok(expr);
        }
        let slot = self.outline.slots.add_computed(name, &expr, self.next_level())?;
        self.outline.steps.push(Step::Volatile { slot, expr });
        Ok(self.outline.slots.expr(slot))
    }

    /// Rewrites `expr`, whose columns are those of `schema`, in terms of slots.
    fn bind(&mut self, expr: &Expr, schema: &DFSchema, columns: &[Expr]) -> Result<Expr> {
        // `today()` is DataFusion's `current_date`, which only its optimizer can evaluate. Ours is built on `now()`.
        let dated = expr.clone().transform_up(|expr| match &expr {
            Expr::ScalarFunction(call)
                if call.func.inner().is::<CurrentDateFunc>() && call.args.is_empty() =>
            {
                self.call("current_date", Vec::new()).map(Transformed::yes)
            }
            _ => Ok(Transformed::no(expr)),
        });
        let (slots, stripped) = (&mut self.outline.slots, &self.stripped);
        let bound = dated.data()?.transform_up(|expr| {
            let replacement = match &expr {
                Expr::Column(column) => Some(columns[schema.index_of_column(column)?].clone()),
                Expr::Alias(alias) => Some(alias.expr.as_ref().clone()),
                // The optimizer would freeze the clock at the time of planning.
                Expr::ScalarFunction(call) if call.func.inner().is::<NowFunc>() && call.args.is_empty() => {
                    let scan_time = slots.add_source("", SourceColumn::ScanTime);
                    Some(cast(slots.expr(scan_time), slots.type_of(&expr)?))
                }
                // It would do the same to any other stable function of constants.
                Expr::ScalarFunction(call)
                    if call.func.signature().volatility == Volatility::Stable
                        && !expr.any_column_refs()
                        && !expr.is_volatile() =>
                {
                    let (call, field) = (coerce(expr.clone(), &DFSchema::empty())?, slots.field_of(&expr)?);
                    let column = SourceColumn::Stable(Box::new(call), field.data_type().clone());
                    let slot = slots.add_field(&field, 0, Producer::Source(column));
                    Some(slots.expr(slot))
                }
                expr => variant::as_path(expr)
                    .and_then(|(base, path)| {
                        slots.add_path(slots.as_slot(base).or_else(|| unstripped(stripped, base))?, path)
                    })
                    .map(|slot| slots.expr(slot)),
            };
            Ok(replacement.map_or(Transformed::no(expr), Transformed::yes))
        });
        self.simplify(bound.data()?)
    }

    pub(super) fn source_slot(&mut self, name: &str, column: SourceColumn) -> Expr {
        let slot = self.outline.slots.add_source(name, column);
        self.outline.slots.expr(slot)
    }

    /// The VARIANT under a key of the record.
    pub(super) fn member(&mut self, key: &str) -> Expr {
        let path = Path::of_key(key);
        self.source_slot(&format!("$1:{path}"), SourceColumn::Value(path))
    }

    /// `variant` as `target`, straight from its column, if it is a path into typed input that allows that.
    pub(super) fn read_typed(&mut self, variant: &Expr, target: &SqlType, is_try: bool) -> Option<Expr> {
        let slot = &self.outline.slots[self.outline.slots.as_slot(variant)?];
        let Producer::Source(SourceColumn::Value(path)) = &slot.producer else { return None };
        let place = typed::Place::find(self.schema?, path).filter(|place| place.rest.0.is_empty())?;
        let name = format!("{} as {}", slot.name, place.data_type);
        let values = self.source_slot(&name, SourceColumn::Typed(path.clone(), place.data_type.clone()));
        place.cast(values, target, is_try, self.planner.settings())
    }

    pub(super) fn simplify(&mut self, expr: Expr) -> Result<Expr> {
        let expr = expr.transform_up(|expr| {
            let Some((variant, target, is_try)) = as_variant_cast(&expr) else {
                return Ok(Transformed::no(expr));
            };
            if let Some(parsed) = self.parsed_cell(variant, target) {
                return expr.map_children(|_| Ok(Transformed::yes(parsed.clone())));
            }
            Ok(self.read_typed(variant, target, is_try).map_or(Transformed::no(expr), Transformed::yes))
        });
        let expr = expr.data()?.transform_up(|expr| self.respelled(expr)).data()?;
        let schema = Arc::new(self.outline.slots.schema_for(&expr)?);
        let expr = coerce(expr, &schema)?;
        let options = Arc::clone(self.planner.state().config_options());
        let context = SimplifyContext::builder().with_schema(schema).with_config_options(options).build();
        ExprSimplifier::new(context).simplify(expr)
    }

    pub(super) fn typed(&self, expr: Expr) -> Result<Typed> {
        Ok(Typed { data_type: self.outline.slots.type_of(&expr)?, expr })
    }

    /// `value` as the type of `column`.
    pub(super) fn assign(&mut self, value: Expr, column: &Column) -> Result<Expr> {
        let Column { name, sql_type, .. } = column;
        let value = self.parsed_cell(&value, sql_type).unwrap_or(value);
        let cast = casts::cast(self.typed(value)?, sql_type, Mode::Implicit, self.planner.settings())
            .map_err(|error| {
                plan_datafusion_err!(
                    "the value for the column {name} does not fit its type {sql_type}: {}; \
                 check the order of the columns, or convert the value",
                    error.message()
                )
            })?;
        self.simplify(cast)
    }

    /// What the target's column at `position` gets where the pipe gives it nothing.
    pub(super) fn default_of(&mut self, position: usize) -> Result<Expr> {
        match &self.defaults[position] {
            Some(default) => self.bind(default, &DFSchema::empty(), &[]),
            None => Ok(lit(ScalarValue::try_from(self.target.columns[position].sql_type.arrow_type())?)),
        }
    }

    pub(super) fn call(&self, name: &str, args: Vec<Expr>) -> Result<Expr> {
        let builtin = functions::find(name).ok_or_else(|| internal_datafusion_err!("no built-in {name}"))?;
        let args = args.into_iter().map(|arg| self.typed(arg)).collect::<Result<_>>()?;
        (builtin.plan)(Call { name, args, settings: self.planner.settings() })
    }

    /// `variant`, with JSON's `null` made NULL. A VARIANT column of typed input keeps the two apart itself.
    pub(super) fn without_json_null(&mut self, variant: Expr, key: &str) -> Result<Expr> {
        let place = self.schema.and_then(|schema| typed::Place::find(schema, &Path::of_key(key)));
        if place.is_some_and(|place| holds_json(&place.data_type)) {
            return Ok(variant);
        }
        let variant = self.parsed_cell(&variant, &SqlType::Variant).unwrap_or(variant);
        let slot = self.outline.slots.as_slot(&variant);
        let value = self.simplify(self.call("strip_null_value", vec![variant])?)?;
        self.stripped.extend(slot.map(|slot| (value.clone(), slot)));
        Ok(value)
    }
}

//! Evaluates an expression so that a failure belongs to its row, not to the batch.
//!
//! A row's value and its failure never depend on its neighbours. That rules out handing a whole
//! expression to DataFusion and retrying, since `AND` and `OR` skip their right side only when a
//! batch's contents make that worthwhile. So each function call is evaluated by itself: our kernels
//! name their failing rows, and for any other the batch is halved until the rows are found.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array,
};
use datafusion::arrow::compute::{concat, interleave, nullif, take, take_arrays};
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, DataFusionError, Result, ScalarValue, exec_datafusion_err};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{BinaryExpr, Case, Expr, ExprSchemable, Operator, Volatility, ident, lit};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion::physical_expr_common::utils::scatter;
use datafusion_pipes_sql::kernel::RowErrors;

/// A column is sparse if at most one value in this many is not NULL.
const SPARSE: usize = 4;

/// An expression over some columns of an operator's input.
#[derive(Debug)]
pub struct RowExpr {
    columns: Vec<usize>,
    schema: SchemaRef,
    root: Node,
    /// Whether it gives NULL for NULL, so that it need not see such rows. Found out when that first matters.
    keeps_nulls: OnceLock<bool>,
}

/// An expression's values, which are NULL in the rows that failed.
pub struct Marked {
    /// One for each row.
    pub values: ArrayRef,
    /// Each failed row once, in order, with the reason.
    pub failures: Vec<(usize, String)>,
}

impl RowExpr {
    /// `expr` has been through type coercion. Functions see the plain values of `input`'s repeated text.
    pub fn try_new(expr: &Expr, input: &Schema, props: &ExecutionProps) -> Result<Self> {
        let mut columns = expr
            .column_refs()
            .iter()
            .map(|column| input.index_of(&column.name))
            .collect::<Result<Vec<_>, _>>()?;
        columns.sort_unstable();
        // `WHERE d.key IS NOT NULL` follows most lookups, and needs none of the values.
        let tests_null = match expr {
            Expr::IsNull(value) | Expr::IsNotNull(value) => matches!(**value, Expr::Column(_)),
            _ => false,
        };
        let fields = columns.iter().map(|&column| match input.field(column).data_type() {
            repeated if *repeated == repeated_text() && !tests_null => {
                input.field(column).clone().with_data_type(DataType::Utf8View)
            }
            _ => input.field(column).clone(),
        });
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let root = Node::try_new(expr, &DFSchema::try_from(Arc::clone(&schema))?, props)?;
        let varies = expr.exists(|part| {
            Ok(matches!(part, Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable))
        })?;
        let keeps_nulls = if varies || columns.len() > 1 { OnceLock::from(false) } else { OnceLock::new() };
        Ok(Self { columns, schema, root, keeps_nulls })
    }

    /// Whether it is known to be NULL in every row, without looking at any.
    pub(super) fn is_all_null(&self, batch: &RecordBatch) -> bool {
        self.columns.iter().all(|&column| batch.column(column).null_count() == batch.num_rows())
            && self.keeps_nulls()
    }

    fn keeps_nulls(&self) -> bool {
        *self.keeps_nulls.get_or_init(|| {
            let nulls = self.schema.fields().iter().map(|field| new_null_array(field.data_type(), 1));
            let result = batch_of(&self.schema, nulls.collect(), 1).and_then(|row| self.root.evaluate(&row));
            result.is_ok_and(|result| result.failures.is_empty() && result.values.is_null(0))
        })
    }

    /// Its value in each row of `batch`.
    pub fn evaluate(&self, batch: &RecordBatch) -> Result<Marked> {
        let columns = self.columns.iter().zip(self.schema.fields()).map(|(&column, field)| {
            let column = batch.column(column);
            if column.data_type() == field.data_type() { Ok(Arc::clone(column)) } else { unpack(column) }
        });
        let input = batch_of(&self.schema, columns.collect::<Result<_>>()?, batch.num_rows())?;
        let nulls = input.columns().first().and_then(|column| column.nulls());
        match nulls.filter(|nulls| (1..=nulls.len() / SPARSE).contains(&(nulls.len() - nulls.null_count()))) {
            Some(nulls) if self.keeps_nulls() => {
                let Marked { values, failures } =
                    self.root.evaluate_rows(&input, &nulls.inner().set_indices_u32().collect::<Vec<_>>())?;
                Ok(Marked {
                    values: scatter(&BooleanArray::new(nulls.inner().clone(), None), &values)?,
                    failures,
                })
            }
            _ => self.root.evaluate(&input),
        }
    }
}

/// The type of text that a FLATTEN has repeated, or a lookup has found.
pub(super) fn repeated_text() -> DataType {
    DataType::Dictionary(Box::new(DataType::UInt32), Box::new(DataType::Utf8View))
}

/// The plain values of a column that may be a dictionary.
pub(crate) fn unpack(column: &ArrayRef) -> Result<ArrayRef> {
    match column.as_any_dictionary_opt() {
        Some(dictionary) => Ok(take(dictionary.values(), dictionary.keys(), None)?),
        None => Ok(Arc::clone(column)),
    }
}

#[derive(Debug)]
enum Node {
    /// Something that is evaluated as one piece, over the values of `arguments` or, lacking those, over the batch.
    Call { call: Arc<dyn PhysicalExpr>, arguments: Option<(SchemaRef, Vec<Node>)> },
    /// Something that need not evaluate all its parts. `whole` is quicker, and right whenever it succeeds.
    Conditional { whole: Arc<dyn PhysicalExpr>, parts: Box<Conditional> },
}

#[derive(Debug)]
enum Conditional {
    Case {
        branches: Vec<(Node, Node)>,
        data_type: DataType,
    },
    /// `AND` is decided by FALSE on either side, and `OR` by TRUE, even if the other side fails.
    Logic {
        decisive: bool,
        left: Node,
        right: Node,
    },
}

impl Node {
    fn try_new(expr: &Expr, schema: &DFSchema, props: &ExecutionProps) -> Result<Self> {
        let node = |expr: &Expr| Self::try_new(expr, schema, props);
        let parts = match expr {
            Expr::Case(Case { expr: subject, when_then_expr, else_expr }) => {
                let mut branches = Vec::new();
                for (when, then) in when_then_expr {
                    let when = when.as_ref().clone();
                    let condition =
                        subject.as_deref().map_or(when.clone(), |subject| subject.clone().eq(when));
                    branches.push((node(&condition)?, node(then)?));
                }
                if let Some(otherwise) = else_expr {
                    branches.push((node(&lit(true))?, node(otherwise)?));
                }
                Conditional::Case { branches, data_type: expr.get_type(schema)? }
            }
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
                Conditional::Logic { decisive: *op == Operator::Or, left: node(left)?, right: node(right)? }
            }
            _ => return Self::call(expr, schema, props),
        };
        Ok(Self::Conditional { whole: create_physical_expr(expr, schema, props)?, parts: Box::new(parts) })
    }

    fn call(expr: &Expr, schema: &DFSchema, props: &ExecutionProps) -> Result<Self> {
        if matches!(expr, Expr::Column(_) | Expr::Literal(..)) || expr.short_circuits() {
            return Ok(Self::Call { call: create_physical_expr(expr, schema, props)?, arguments: None });
        }
        let (mut fields, mut nodes) = (Vec::new(), Vec::new());
        let call = expr.clone().map_children(|argument| {
            if matches!(argument, Expr::Literal(..)) {
                return Ok(Transformed::no(argument));
            }
            let name = fields.len().to_string();
            // A host's function may know an extension type by the field's metadata.
            let (_, field) = argument.to_field(schema)?;
            fields.push(Arc::unwrap_or_clone(field).with_name(&name).with_nullable(true));
            nodes.push(Self::try_new(&argument, schema, props)?);
            Ok(Transformed::yes(ident(name)))
        })?;
        let arguments = Arc::new(Schema::new(fields));
        let call = create_physical_expr(&call.data, &DFSchema::try_from(Arc::clone(&arguments))?, props)?;
        Ok(Self::Call { call, arguments: Some((arguments, nodes)) })
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<Marked> {
        match self {
            Self::Call { call, arguments: None } => invoke(call.as_ref(), batch),
            Self::Call { call, arguments: Some((schema, nodes)) } => {
                let (mut columns, mut failures) = (Vec::new(), Vec::new());
                for node in nodes {
                    let argument = node.evaluate(batch)?;
                    columns.push(argument.values);
                    failures.extend(argument.failures);
                }
                let result = invoke(call.as_ref(), &batch_of(schema, columns, batch.num_rows())?)?;
                if failures.is_empty() {
                    return Ok(result);
                }
                failures.extend(result.failures);
                Marked::new(result.values, failures)
            }
            Self::Conditional { whole, parts } => match try_evaluate(whole.as_ref(), batch) {
                Ok(values) => Ok(Marked { values, failures: Vec::new() }),
                Err(_) => match parts.as_ref() {
                    Conditional::Case { branches, data_type } => evaluate_case(branches, data_type, batch),
                    Conditional::Logic { decisive, left, right } => {
                        evaluate_logic(*decisive, left, right, batch)
                    }
                },
            },
        }
    }

    /// Evaluates only `rows`. Values are in the order of `rows`; failures keep the batch's row numbers.
    fn evaluate_rows(&self, batch: &RecordBatch, rows: &[u32]) -> Result<Marked> {
        let columns = take_arrays(batch.columns(), &UInt32Array::from(rows.to_vec()), None)?;
        let mut marked = self.evaluate(&batch_of(batch.schema_ref(), columns, rows.len())?)?;
        for (row, _) in &mut marked.failures {
            *row = rows[*row] as usize;
        }
        Ok(marked)
    }
}

impl Marked {
    /// Keeps each row's first failure, and makes its value NULL.
    fn new(values: ArrayRef, mut failures: Vec<(usize, String)>) -> Result<Self> {
        failures.sort_by_key(|(row, _)| *row);
        failures.dedup_by_key(|(row, _)| *row);
        if values.data_type().is_null() || failures.iter().all(|(row, _)| values.is_null(*row)) {
            return Ok(Self { values, failures });
        }
        let mut failed = vec![false; values.len()];
        for (row, _) in &failures {
            failed[*row] = true;
        }
        Ok(Self { values: nullif(&values, &BooleanArray::from(failed))?, failures })
    }

    /// The values of a predicate. An untyped NULL counts as a boolean one.
    pub fn truths(&self) -> BooleanArray {
        self.values.as_boolean_opt().cloned().unwrap_or_else(|| BooleanArray::new_null(self.values.len()))
    }

    fn has_failed(&self, row: u32) -> bool {
        self.failures.binary_search_by_key(&(row as usize), |(row, _)| *row).is_ok()
    }
}

fn evaluate_case(branches: &[(Node, Node)], data_type: &DataType, batch: &RecordBatch) -> Result<Marked> {
    let mut pieces = vec![new_null_array(data_type, 1)];
    let mut sources = vec![(0, 0); batch.num_rows()];
    let mut failures = Vec::new();
    let mut undecided: Vec<u32> = (0..batch.num_rows() as u32).collect();
    for (when, then) in branches {
        let condition = when.evaluate_rows(batch, &undecided)?;
        let mut taken = Vec::new();
        for (row, truth) in std::mem::take(&mut undecided).into_iter().zip(&condition.truths()) {
            if truth == Some(true) {
                sources[row as usize] = (pieces.len(), taken.len());
                taken.push(row);
            } else if !condition.has_failed(row) {
                undecided.push(row);
            }
        }
        failures.extend(condition.failures);
        if !taken.is_empty() {
            let result = then.evaluate_rows(batch, &taken)?;
            pieces.push(result.values);
            failures.extend(result.failures);
        }
        if undecided.is_empty() {
            break;
        }
    }
    let pieces: Vec<&dyn Array> = pieces.iter().map(AsRef::as_ref).collect();
    Marked::new(interleave(&pieces, &sources)?, failures)
}

fn evaluate_logic(decisive: bool, left: &Node, right: &Node, batch: &RecordBatch) -> Result<Marked> {
    let left = left.evaluate(batch)?;
    let mut truths: Vec<Option<bool>> = left.truths().iter().collect();
    let undecided: Vec<u32> =
        (0..).zip(&truths).filter(|(_, truth)| **truth != Some(decisive)).map(|(row, _)| row).collect();
    let mut failures = left.failures;
    if !undecided.is_empty() {
        let right = right.evaluate_rows(batch, &undecided)?;
        for (&row, truth) in undecided.iter().zip(&right.truths()) {
            if truth != Some(!decisive) {
                truths[row as usize] = truth;
            }
        }
        failures.extend(right.failures);
    }
    failures.retain(|(row, _)| truths[*row] != Some(decisive));
    Marked::new(Arc::new(BooleanArray::from(truths)), failures)
}

/// Runs one call, and finds the rows in which it fails.
fn invoke(call: &dyn PhysicalExpr, batch: &RecordBatch) -> Result<Marked> {
    let rows = batch.num_rows();
    let error = match try_evaluate(call, batch) {
        Ok(values) => return Ok(Marked { values, failures: Vec::new() }),
        Err(error) => error,
    };
    if let Some(errors) = RowErrors::find(&error)
        && errors.values.len() == rows
        && *errors.values.data_type() == call.data_type(batch.schema_ref())?
    {
        return Marked::new(Arc::clone(&errors.values), errors.failures.clone());
    }
    if rows == 0 || matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)) {
        return Err(error);
    }
    if rows == 1 {
        let values = ScalarValue::try_from(call.data_type(batch.schema_ref())?)?.to_array()?;
        return Ok(Marked { values, failures: vec![(0, error.find_root().message().into_owned())] });
    }
    let half = rows / 2;
    let mut first = invoke(call, &batch.slice(0, half))?;
    let second = invoke(call, &batch.slice(half, rows - half))?;
    first.failures.extend(second.failures.into_iter().map(|(row, reason)| (half + row, reason)));
    Ok(Marked { values: concat(&[&first.values, &second.values])?, failures: first.failures })
}

/// A function that panics on some value, such as one of the host's, must not stop the pipe.
fn try_evaluate(expr: &dyn PhysicalExpr, batch: &RecordBatch) -> Result<ArrayRef> {
    catch_unwind(AssertUnwindSafe(|| expr.evaluate(batch)?.into_array(batch.num_rows())))
        .unwrap_or_else(|_| Err(exec_datafusion_err!("a function panicked on this value")))
}

/// A batch that may have no column, and whose nested fields may have other names than `schema` gives them.
pub fn batch_of(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows)).with_match_field_names(false);
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?)
}

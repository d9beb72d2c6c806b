//! What the planning of one statement shares with that of the SQL functions inlined into it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{DFSchema, DataFusionError, ResolvedTableReference, Result, TableReference};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use datafusion::sql::planner::{ParserOptions, PlannerContext, SqlToRel, object_name_to_table_reference};
use datafusion::sql::sqlparser::ast::{self, ObjectName, VisitMut, VisitorMut};

use super::call::{self, Calls};
use super::provider::Provider;
use super::typed::Hooks;
use super::{Planner, spellings, syntax};
use crate::dialect::resolve;
use crate::dialect::walk::{Flow, walk};
use crate::types::Settings;
use crate::udf::{FunctionDefinition, UserFunctions};

/// `SqlToRel` guards its own recursion, but not the cloning and printing of the trees that it holds.
const PLANNING_STACK_BYTES: usize = 16 << 20;

#[derive(Debug)]
pub(crate) struct Context {
    pub(crate) state: Arc<SessionState>,
    pub(crate) settings: Settings,
    pub(crate) functions: Arc<UserFunctions>,
    pub(crate) calls: Calls,
    tables: HashMap<ResolvedTableReference, Arc<dyn TableProvider>>,
}

/// The SQL function whose body is being planned. It is empty for the statement itself.
#[derive(Clone, Debug, Default)]
pub(crate) struct Frame {
    pub(crate) parameters: Vec<Parameter>,
    /// The functions being inlined, outermost first.
    pub(crate) callers: Vec<Arc<FunctionDefinition>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Parameter {
    pub(crate) name: String,
    pub(crate) value: Expr,
    /// The same value as a subquery of the body sees it.
    pub(crate) outer_value: Expr,
}

impl Context {
    /// Fetches tables ahead of planning, which cannot wait. A name that is no table is left to planning.
    pub(super) async fn load(planner: &Planner, names: Vec<TableReference>) -> Result<Self> {
        let Planner { state, settings, functions, own_tables } = planner.clone();
        let mut tables: HashMap<_, _> =
            own_tables.into_iter().map(|(name, table)| (resolve(name, &state), table)).collect();
        for name in names {
            let name = resolve(name, &state);
            if !tables.contains_key(&name)
                && let Ok(schema) = state.schema_for_ref(name.clone())
                && let Some(table) = schema.table(&name.table).await?
            {
                tables.insert(name, table);
            }
        }
        Ok(Self { state, settings, functions, calls: Calls::default(), tables })
    }

    pub(super) fn table(&self, name: TableReference) -> Option<&Arc<dyn TableProvider>> {
        self.tables.get(&resolve(name, &self.state))
    }

    pub(crate) fn plan_expr(
        self: &Arc<Self>,
        expr: ast::Expr,
        schema: &DFSchema,
        frame: Frame,
    ) -> Result<Expr> {
        self.translate(expr, frame, |planner, expr| {
            planner.sql_to_expr(expr, schema, &mut PlannerContext::new())
        })
    }

    /// Rewrites `node`, and gives it to `plan` with a `SqlToRel` that knows its detours.
    pub(super) fn translate<Node: VisitMut, Planned>(
        self: &Arc<Self>,
        mut node: Node,
        frame: Frame,
        plan: impl FnOnce(&SqlToRel<Provider>, Node) -> Result<Planned>,
    ) -> Result<Planned> {
        stacker::maybe_grow(PLANNING_STACK_BYTES, 2 * PLANNING_STACK_BYTES, || {
            let tables: Vec<_> = self.tables.values().map(AsRef::as_ref).collect();
            spellings::fold(&mut node, &tables, &self.state)?;
            let detours = syntax::rewrite(&mut node, self, &frame)?;
            let provider = Provider::new(self, Hooks::new(Arc::clone(self), frame, detours));
            let options = ParserOptions::new().with_parse_float_as_decimal(true);
            plan(&SqlToRel::new_with_options(&provider, options), node)
        })
    }
}

/// What a tree names, itself or through the functions that it calls.
pub(super) struct Reach {
    pub(super) tables: Vec<TableReference>,
    /// Every overload of each name that is called.
    pub(super) functions: Vec<Arc<FunctionDefinition>>,
}

impl Reach {
    pub(super) fn of(node: &mut impl VisitMut, known: &UserFunctions, state: &SessionState) -> Result<Self> {
        let (mut names, mut seen, mut functions) = (Names::default(), HashSet::new(), Vec::new());
        walk(node, &mut names)?;
        while let Some(name) = names.functions.pop() {
            if seen.insert(name.clone()) {
                for function in known.named(&name, state) {
                    walk(&mut call::expressions_of(&function)?, &mut names)?;
                    functions.push(function);
                }
            }
        }
        let tables = names.tables.into_iter().map(|name| object_name_to_table_reference(name, true));
        Ok(Self { tables: tables.collect::<Result<_>>()?, functions })
    }
}

#[derive(Default)]
struct Names {
    tables: Vec<ObjectName>,
    functions: Vec<ObjectName>,
}

impl VisitorMut for Names {
    type Break = DataFusionError;

    fn pre_visit_table_factor(&mut self, factor: &mut ast::TableFactor) -> Flow {
        if let ast::TableFactor::Table { name, args: None, .. } = factor {
            self.tables.push(name.clone());
        }
        Flow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut ast::Expr) -> Flow {
        if let ast::Expr::Function(call) = expr {
            self.functions.push(call.name.clone());
        }
        Flow::Continue(())
    }
}

//! Functions that users create, in SQL or JavaScript.
//!
//! A function is stored as its definition alone, and bound afresh in each statement that calls it.
//! So a body sees the current form of the functions and the tables that it names.

mod definition;
pub mod javascript;
pub(crate) mod overload;

use std::mem::discriminant;
use std::sync::Arc;

use datafusion::common::{ResolvedTableReference, Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::ObjectName;

use crate::dialect::resolve;
use crate::types::SqlType;
pub use definition::{Argument, FunctionDefinition, Language};

/// The functions that a planner may call. Their names resolve as those of tables do.
#[derive(Clone, Debug, Default)]
pub struct UserFunctions(Arc<[Arc<FunctionDefinition>]>);

impl UserFunctions {
    /// Takes functions that have passed [`Planner::check_function`](crate::planner::Planner::check_function).
    pub fn new(functions: impl IntoIterator<Item = impl Into<Arc<FunctionDefinition>>>) -> Self {
        Self(functions.into_iter().map(Into::into).collect())
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|function| function.base_name())
    }

    /// All the overloads that a call of `name` may mean. They are in the default catalog, whatever that is called.
    pub(crate) fn named(&self, name: &ObjectName, state: &SessionState) -> Vec<Arc<FunctionDefinition>> {
        let is_ours =
            full(name, state).is_some_and(|it| *it.catalog == state.config_options().catalog.default_catalog);
        if is_ours { self.namesakes(name, state) } else { Vec::new() }
    }

    fn namesakes(&self, name: &ObjectName, state: &SessionState) -> Vec<Arc<FunctionDefinition>> {
        let Some(name) = full(name, state) else { return Vec::new() };
        // Resolving each name would be slow among thousands.
        let namesakes = self.0.iter().filter(|function| function.base_name() == *name.table);
        namesakes
            .filter(|it| full(&it.name, state).is_some_and(|own| own.schema == name.schema))
            .cloned()
            .collect()
    }

    /// These functions with `new`, which replaces the one that has its signature.
    pub(crate) fn with(&self, new: &FunctionDefinition, state: &SessionState) -> Result<Self> {
        let mut functions = self.0.to_vec();
        for old in self.namesakes(&new.name, state) {
            if old.has_signature(&new.argument_types()) {
                functions.retain(|function| !Arc::ptr_eq(function, &old));
            } else if overload::is_ambiguous(&old, new) {
                return plan_err!(
                    "{} and {} differ only by optional arguments, so a call could mean either; drop or rename one",
                    new.signature(),
                    old.signature()
                );
            }
        }
        functions.push(Arc::new(new.clone()));
        Ok(Self::new(functions))
    }
}

fn full(name: &ObjectName, state: &SessionState) -> Option<ResolvedTableReference> {
    Some(resolve(object_name_to_table_reference(name.clone(), true).ok()?, state))
}

/// Whether two types differ at most in length, precision or scale.
pub(crate) fn same_family(a: &SqlType, b: &SqlType) -> bool {
    match (a, b) {
        (SqlType::List(a), SqlType::List(b)) => same_family(a, b),
        _ => discriminant(a) == discriminant(b) || (a.digits().is_some() && b.digits().is_some()),
    }
}

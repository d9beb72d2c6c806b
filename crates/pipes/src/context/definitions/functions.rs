//! A set of user-defined functions, each known by its full name and the types of its arguments.

use std::sync::{Arc, OnceLock};

use chrono::{DateTime, Utc};
use datafusion::common::utils::quote_identifier;
use datafusion::sql::sqlparser::ast::Ident;
use datafusion_pipes_exec::table::DEFAULT_CATALOG;
use datafusion_pipes_sql::statement::CreateFunction;
use datafusion_pipes_sql::types::SqlType;
use datafusion_pipes_sql::udf::{FunctionDefinition, UserFunctions};

use super::registry::Registry;
use crate::context::ObjectName;

/// One overload of a function.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Function {
    pub(crate) name: ObjectName,
    /// Always bears the full name.
    pub(crate) definition: Arc<FunctionDefinition>,
    /// What followed `CREATE`, as written.
    pub(super) text: String,
    pub(crate) created_on: DateTime<Utc>,
}

impl Function {
    pub(crate) fn new(schema: String, create: CreateFunction, created_on: DateTime<Utc>) -> Self {
        let CreateFunction { mut definition, text, .. } = create;
        let name = ObjectName::new(schema, definition.base_name());
        // Unquoted where that reads back the same, since messages show this name.
        let ident = |part: &str| {
            if quote_identifier(part) == part { Ident::new(part) } else { Ident::with_quote('"', part) }
        };
        definition.name = [DEFAULT_CATALOG, &name.schema, &name.name].map(ident).to_vec().into();
        Self { name, definition: Arc::new(definition), text, created_on }
    }

    /// Whether it is called `name` and, if `arguments` are given, takes those.
    pub(crate) fn is(&self, name: &ObjectName, arguments: Option<&[SqlType]>) -> bool {
        self.name == *name && arguments.is_none_or(|types| self.definition.has_signature(types))
    }
}

/// In order of name, then of signature.
#[derive(Debug, Clone, Default)]
pub(crate) struct Functions {
    pub(super) by_name: Registry<ObjectName, Vec<Function>>,
    /// Made once for all the statements that see this set.
    for_planner: Arc<OnceLock<UserFunctions>>,
}

impl PartialEq for Functions {
    fn eq(&self, other: &Self) -> bool {
        self.by_name == other.by_name
    }
}

impl Functions {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Function> {
        self.by_name.values().flatten()
    }

    /// Adds `function`, in place of any with the same name and argument types.
    pub(crate) fn put(&mut self, function: Function) {
        let name = function.name.clone();
        let mut overloads = self.take_others(&name, Some(&function.definition.argument_types()));
        overloads.push(function);
        overloads.sort_by_cached_key(|function| function.definition.signature());
        self.by_name.insert(name, overloads);
    }

    /// Removes one overload or, without `arguments`, all of them.
    pub(crate) fn remove(&mut self, name: &ObjectName, arguments: Option<&[SqlType]>) {
        let overloads = self.take_others(name, arguments);
        if !overloads.is_empty() {
            self.by_name.insert(name.clone(), overloads);
        }
    }

    /// Removes all the overloads of `name`, and returns those that take other `arguments`.
    fn take_others(&mut self, name: &ObjectName, arguments: Option<&[SqlType]>) -> Vec<Function> {
        self.for_planner = Arc::default();
        let mut overloads = self.by_name.remove(name).unwrap_or_default();
        overloads.retain(|function| !function.is(name, arguments));
        overloads
    }

    /// These functions, and those of `below` that they do not hide.
    pub(crate) fn over(&self, below: &Self) -> Self {
        let mut all = below.clone();
        self.iter().for_each(|function| all.put(function.clone()));
        all
    }

    /// Those whose name occurs in `sql`, or in another of the result. That includes all that `sql` can call.
    pub(crate) fn mentioned_in(&self, sql: &str) -> Self {
        let (mut mentioned, mut texts) = (Self::default(), vec![sql]);
        let mut others: Vec<_> = self.iter().collect();
        while let Some(text) = texts.pop() {
            // A quote in a name is doubled in SQL, and doubled again in a body that is a string.
            let plain = |text: &str| text.to_lowercase().replace(['"', '\''], "");
            let text = plain(text);
            for function in others.extract_if(.., |function| text.contains(&plain(&function.name.name))) {
                texts.push(&function.text);
                mentioned.put(function.clone());
            }
        }
        mentioned
    }

    pub(crate) fn for_planner(&self) -> UserFunctions {
        let all = || UserFunctions::new(self.iter().map(|function| Arc::clone(&function.definition)));
        self.for_planner.get_or_init(all).clone()
    }
}

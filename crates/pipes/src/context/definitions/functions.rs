//! A set of user-defined functions, each known by its full name and the types of its arguments.

use chrono::{DateTime, Utc};
use datafusion::common::utils::quote_identifier;
use datafusion::sql::sqlparser::ast::Ident;
use datafusion_pipes_exec::table::CATALOG;
use datafusion_pipes_sql::statement::CreateFunction;
use datafusion_pipes_sql::types::SqlType;
use datafusion_pipes_sql::udf::{FunctionDefinition, UserFunctions};

use crate::context::ObjectName;

/// One overload of a function.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Function {
    pub(crate) name: ObjectName,
    /// Always bears the full name.
    pub(crate) definition: FunctionDefinition,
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
        definition.name = [CATALOG, &name.schema, &name.name].map(ident).to_vec().into();
        Self { name, definition, text, created_on }
    }

    /// Whether it is called `name` and, if `arguments` are given, takes those.
    pub(crate) fn is(&self, name: &ObjectName, arguments: Option<&[SqlType]>) -> bool {
        self.name == *name && arguments.is_none_or(|types| self.definition.has_signature(types))
    }
}

/// In order of name, then of signature.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Functions(Vec<Function>);

impl Functions {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Function> {
        self.0.iter()
    }

    /// Adds `function`, in place of any with the same name and argument types.
    pub(crate) fn put(&mut self, function: Function) {
        self.remove(&function.name, Some(&function.definition.argument_types()));
        let key = |function: &Function| (function.name.clone(), function.definition.signature());
        self.0.insert(self.0.partition_point(|other| key(other) < key(&function)), function);
    }

    /// Removes one overload or, without `arguments`, all of them.
    pub(crate) fn remove(&mut self, name: &ObjectName, arguments: Option<&[SqlType]>) {
        self.0.retain(|function| !function.is(name, arguments));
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
        UserFunctions::new(self.iter().map(|function| function.definition.clone()).collect())
    }
}

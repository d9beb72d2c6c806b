//! Internal to dfpipe: model objects to deployment SQL.
//!
//! Text in, text out: nothing here looks at a warehouse. So the SQL never lists an object's columns. A table takes
//! them from its source views when it is first deployed, and a loader matches them by name.

mod deployment;
mod loaders;
mod names;
mod object;
mod order;
mod query;
mod read;

use std::fmt;
use std::str::FromStr;

use crate::object::Object;

/// A valid model, with each object after those that it reads.
#[derive(Debug)]
pub struct Model {
    objects: Vec<Object>,
}

impl Model {
    /// The script that creates or renews every object. It keeps the rows of tables, and starts streams afresh.
    pub fn deployment(&self) -> String {
        let objects = self.objects.iter().map(|object| section(object, &deployment::statements(object)));
        join(script(&deployment::schemas(&self.objects)), objects)
    }

    /// The script that loads every stored object once.
    pub fn loaders(&self) -> String {
        let loaded = self.objects.iter().filter(|object| object.is_stored());
        join(String::new(), loaded.map(|object| section(object, &loaders::statements(object))))
    }
}

impl FromStr for Model {
    type Err = Problems;

    /// Reads the TOML text of a model.
    fn from_str(text: &str) -> Result<Self, Problems> {
        Ok(Self { objects: order::sources_first(read::objects(text).map_err(Problems)?) })
    }
}

/// Everything that is wrong with a model.
#[derive(Debug, thiserror::Error)]
pub struct Problems(Vec<String>);

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_slice() {
            [only] => f.write_str(only),
            several => write!(f, "{} errors\n  {}", several.len(), several.join("\n  ")),
        }
    }
}

fn section(object: &Object, statements: &[String]) -> String {
    format!("-- {} {}\n{}", object.kind.name, object.target(), script(statements))
}

fn script(statements: &[String]) -> String {
    statements.iter().flat_map(|statement| [statement, ";\n"]).collect()
}

fn join(first: String, others: impl Iterator<Item = String>) -> String {
    [first].into_iter().chain(others).filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

//! Reads a model from TOML. It goes on after each problem, so that one run reports them all.

use toml::{Table, Value};

use crate::names::{FullName, Identifier, Schema};
use crate::object::{Dataflow, IMPLEMENTATIONS, Implementation, KINDS, Object};
use crate::query::Query;

const OBJECT_FIELDS: &[&str] =
    &["name", "type", "database", "schema", "key", "implementation_type", "incremental", "dataflow"];
const DATAFLOW_FIELDS: &[&str] = &["source", "use_stream"];

pub(crate) fn objects(text: &str) -> Result<Vec<Object>, Vec<String>> {
    let table: Table =
        text.trim_start_matches('\u{feff}').parse().map_err(|error| vec![format!("{error}")])?;
    let mut problems = Vec::new();
    let entries =
        Fields::new(&table, "the model".to_owned(), &["object"], &mut problems).entries("object", "object");
    let mut objects = Vec::new();
    let mut taken: Vec<(FullName, String)> = Vec::new();
    for (entry, number) in entries.into_iter().zip(1..) {
        let place = match entry.get("name").and_then(Value::as_str) {
            Some(name) => format!("object {number} ({})", name.escape_debug()),
            None => format!("object {number}"),
        };
        let mut fields = Fields::new(entry, place.clone(), OBJECT_FIELDS, &mut problems);
        let Some(object) = fields.object() else { continue };
        let names = object.generated_names();
        if let Some((name, owner)) = taken.iter().find(|(name, _)| names.contains(name)) {
            fields.report(format!("{name} is also generated for {owner}; rename one of them"));
        }
        taken.extend(names.into_iter().map(|name| (name, place.clone())));
        objects.push(object);
    }
    if problems.is_empty() { Ok(objects) } else { Err(problems) }
}

/// One TOML table. A method that cannot give a field's value has reported why, unless the field is just absent.
struct Fields<'a, 'p> {
    table: &'a Table,
    place: String,
    problems: &'p mut Vec<String>,
}

impl<'a, 'p> Fields<'a, 'p> {
    fn new(table: &'a Table, place: String, known: &[&str], problems: &'p mut Vec<String>) -> Self {
        let mut fields = Self { table, place, problems };
        for unknown in table.keys().filter(|field| !known.contains(&field.as_str())) {
            fields.report(format!("there is no field {unknown:?}; the fields are {}", known.join(", ")));
        }
        fields
    }

    fn object(&mut self) -> Option<Object> {
        self.require(&["name", "type"]);
        let name = self.name("name");
        let kind = self.choice("type", KINDS.iter().map(|kind| (kind.name, *kind)));
        let schema = Schema {
            database: Identifier::parse(self.name("database").unwrap_or(Schema::DEFAULT_DATABASE)),
            name: Identifier::parse(self.name("schema").unwrap_or(Schema::DEFAULT_NAME)),
        };
        let key = self.key();
        let implementation = self.choice("implementation_type", IMPLEMENTATIONS.iter().copied());
        let implementation = implementation.unwrap_or(Implementation::Permanent);
        let incremental = self.name("incremental").map(Identifier::parse);

        let (mut dataflows, mut has_stream) = (Vec::new(), false);
        for (entry, number) in self.entries("dataflow", "object.dataflow").into_iter().zip(1..) {
            let place = format!("{}, dataflow {number}", self.place);
            let mut fields = Fields::new(entry, place, DATAFLOW_FIELDS, self.problems);
            let use_stream = fields.get("use_stream", "true or false", Value::as_bool).unwrap_or(false);
            dataflows.extend(fields.query().map(|query| Dataflow { query, use_stream }));
            has_stream |= use_stream;
        }
        if has_stream && implementation == Implementation::Virtual {
            self.report(
                "ID-30000: implementation type 'Virtual' stores nothing, so it cannot use a stream; \
                 choose 'Permanent', 'FactLoadStrategy' or 'Cached', or remove use_stream",
            );
        }
        if has_stream && self.table.contains_key("incremental") {
            self.report(
                "ID-30004: an incremental load cannot also use a stream; remove incremental or use_stream",
            );
        }
        Some(Object {
            name: name?.to_owned(),
            kind: kind?,
            schema,
            key,
            implementation,
            incremental,
            dataflows,
        })
    }

    fn query(&mut self) -> Option<Query> {
        self.require(&["source"]);
        let text = self.get("source", "a query in quotes", Value::as_str)?;
        Query::parse(text).map_err(|problem| self.report(format!("source {problem}"))).ok()
    }

    fn key(&mut self) -> Vec<Identifier> {
        let names = |value: &'a Value| value.as_array()?.iter().map(as_name).collect::<Option<Vec<_>>>();
        let mut key = Vec::new();
        for name in self.get("key", "a list of column names, such as [\"id\"]", names).unwrap_or_default() {
            let column = Identifier::parse(name);
            if key.contains(&column) {
                self.report(format!("key names {column} twice"));
            }
            key.push(column);
        }
        key
    }

    fn name(&mut self, field: &str) -> Option<&'a str> {
        self.get(field, "a name in quotes, neither blank nor with control characters", as_name)
    }

    fn choice<T>(
        &mut self,
        field: &str,
        choices: impl Iterator<Item = (&'static str, T)> + Clone,
    ) -> Option<T> {
        let names: Vec<_> = choices.clone().map(|(name, _)| name).collect();
        let chosen = |value: &Value| choices.into_iter().find(|(name, _)| value.as_str() == Some(name));
        Some(self.get(field, &format!("one of {}", names.join(", ")), chosen)?.1)
    }

    /// The tables written as `[[header]]`, of which there must be one.
    fn entries(&mut self, field: &str, header: &str) -> Vec<&'a Table> {
        let tables =
            |value: &'a Value| value.as_array()?.iter().map(Value::as_table).collect::<Option<Vec<_>>>();
        let entries = self.table.get(field).and_then(tables).unwrap_or_default();
        if entries.is_empty() {
            self.report(format!("it needs at least one [[{header}]], with two pairs of brackets"));
        }
        entries
    }

    fn get<T>(
        &mut self,
        field: &str,
        expected: &str,
        read: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Option<T> {
        let value = self.table.get(field)?;
        let read = read(value);
        if read.is_none() {
            let found = value.as_str().map_or_else(|| value.to_string(), |text| format!("{text:?}"));
            self.report(format!("{field} must be {expected}, not {found}"));
        }
        read
    }

    fn require(&mut self, fields: &[&str]) {
        let table = self.table;
        for field in fields.iter().filter(|field| !table.contains_key(**field)) {
            self.report(format!("{field} is missing"));
        }
    }

    fn report(&mut self, problem: impl std::fmt::Display) {
        self.problems.push(format!("{}: {problem}", self.place));
    }
}

/// A name also appears in comments, which a line break would end.
fn as_name(value: &Value) -> Option<&str> {
    value.as_str().filter(|name| !name.trim().is_empty() && !name.contains(char::is_control))
}

//! The statements that create an object. They can run again at any time, and after any change to its queries.

use crate::loaders;
use crate::names::{Identifier, Schema};
use crate::object::{Keeps, Object, Source};

/// Creates the schemas of `objects`, but for the one that is always there.
pub(crate) fn schemas(objects: &[Object]) -> Vec<String> {
    let (database, name) = (Identifier::new(Schema::DEFAULT_DATABASE), Identifier::new(Schema::DEFAULT_NAME));
    let mut known = vec![Schema { database, name }];
    for object in objects {
        if !known.contains(&object.schema) {
            known.push(object.schema.clone());
        }
    }
    known[1..].iter().map(|schema| format!("CREATE SCHEMA IF NOT EXISTS {schema}")).collect()
}

pub(crate) fn statements(object: &Object) -> Vec<String> {
    let mut statements: Vec<_> = object.sources().flat_map(|source| create_source(object, &source)).collect();
    let (target, rows) = (object.target(), object.all_rows());
    if !object.is_stored() {
        let is_unused = !object.key.is_empty() || object.incremental.is_some();
        let note = if is_unused {
            "-- A virtual object is never loaded, so key and incremental do not apply.\n"
        } else {
            ""
        };
        statements.push(format!("{note}CREATE OR REPLACE VIEW {target} COPY GRANTS AS\n{rows}"));
        return statements;
    }
    statements.push(format!(
        "CREATE TABLE IF NOT EXISTS {target} AS\nSELECT * FROM ({rows}) AS sources WHERE FALSE"
    ));
    let has_stream = object.sources().any(|source| source.stream.is_some());
    if object.kind.keeps == Keeps::Mirror && has_stream && !object.key.is_empty() {
        let note = "-- A new stream does not report the deletes that the old one still held.";
        statements.push(format!("{note}\n{}", loaders::delete_vanished(object)));
    }
    statements
}

/// The first statement frees the name, in case an earlier deployment had the other value of `use_stream`.
fn create_source(object: &Object, Source { query, view, stream }: &Source) -> Vec<String> {
    let create_view = format!("CREATE OR REPLACE VIEW {view} COPY GRANTS AS\n{}", query.text);
    let Some(stream) = stream else { return vec![format!("DROP STREAM IF EXISTS {view}"), create_view] };
    let mode = if object.kind.keeps == Keeps::Mirror { "" } else { "APPEND_ONLY = TRUE\n" };
    vec![
        format!("DROP VIEW IF EXISTS {stream}"),
        create_view,
        format!("CREATE OR REPLACE STREAM {stream}\nON VIEW {view}\n{mode}SHOW_INITIAL_ROWS = TRUE"),
    ]
}

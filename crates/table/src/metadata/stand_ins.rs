//! The types of Iceberg 3 that the iceberg crate cannot parse. Each is read as a type that holds its values.

use std::collections::BTreeMap;

use serde_json::Value;

/// The name of each such type, by field id.
pub(super) type StandIns = BTreeMap<i32, String>;

/// Shapes are stored as well-known binary, and `unknown` is always NULL.
const TYPES: [(&str, &str); 3] = [("geometry", "binary"), ("geography", "binary"), ("unknown", "string")];
/// Where a schema's JSON has a type, and the id that goes with it.
const PLACES: [(&str, &str); 4] =
    [("type", "id"), ("element", "element-id"), ("key", "key-id"), ("value", "value-id")];

/// The JSON of a schema with stand-ins for such types; `None` if it has none.
pub(super) fn replace(schema: &[u8]) -> Option<(String, StandIns)> {
    let text =
        str::from_utf8(schema).ok().filter(|text| TYPES.iter().any(|(name, _)| text.contains(name)))?;
    let (mut schema, mut found) = (serde_json::from_str(text).ok()?, StandIns::new());
    replace_in(&mut schema, &mut found);
    (!found.is_empty()).then(|| (schema.to_string(), found))
}

fn replace_in(json: &mut Value, found: &mut StandIns) {
    for (place, id) in PLACES {
        if let (Some(name), Some(id)) = (json[place].as_str(), json[id].as_i64())
            && let Some((_, stand_in)) = TYPES.iter().find(|(known, _)| name.starts_with(known))
        {
            found.insert(id as i32, name.to_owned());
            json[place] = Value::from(*stand_in);
        }
    }
    match json {
        Value::Array(items) => items.iter_mut().for_each(|item| replace_in(item, found)),
        Value::Object(members) => members.values_mut().for_each(|member| replace_in(member, found)),
        _ => {}
    }
}

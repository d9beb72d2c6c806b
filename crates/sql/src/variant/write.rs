//! Writes the brackets, commas and keys of a JSON array or object.

use datafusion_pipes_json::write_string;

/// Writes an array whose items `write` turns into JSON.
pub(crate) fn write_array<T>(
    out: &mut String,
    items: impl IntoIterator<Item = T>,
    write: impl Fn(&mut String, T),
) {
    out.push('[');
    write_separated(out, items, write);
    out.push(']');
}

/// Writes an array of strings.
pub(crate) fn write_strings(out: &mut String, texts: impl IntoIterator<Item = impl AsRef<str>>) {
    write_array(out, texts, |out, text| write_string(out, text.as_ref()));
}

/// Writes an object from its keys, each with the JSON text of its value.
pub fn write_object<'a, Key: AsRef<str>>(
    out: &mut String,
    members: impl IntoIterator<Item = (Key, &'a str)>,
) {
    out.push('{');
    write_separated(out, members, |out, (key, json)| {
        write_string(out, key.as_ref());
        out.extend([":", json]);
    });
    out.push('}');
}

fn write_separated<T>(out: &mut String, items: impl IntoIterator<Item = T>, write: impl Fn(&mut String, T)) {
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        write(out, item);
    }
}

//! The Arrow extension type that marks the field of a VARIANT, an ARRAY or an OBJECT for other programs.
//!
//! Our own code goes by the struct alone, since DataFusion drops a field's metadata in `CASE` and copies it in `CAST`.

use datafusion::arrow::datatypes::{DataType, Field};

use super::holds_json;

/// The name of the extension type.
pub const VARIANT_EXTENSION: &str = "datafusion_pipes.variant";

/// A nullable field, which has the extension type if it holds JSON.
pub fn field(name: impl Into<String>, data_type: DataType) -> Field {
    let extension =
        holds_json(&data_type).then(|| ("ARROW:extension:name".to_owned(), VARIANT_EXTENSION.to_owned()));
    Field::new(name, data_type, true).with_metadata(extension.into_iter().collect())
}

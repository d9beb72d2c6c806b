//! Makes `DataFrame::show` print a VARIANT as its JSON, and not as the struct that holds it.

use std::fmt::Write;
use std::sync::Arc;

use datafusion::arrow::array::{Array, StringViewArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::util::display::{ArrayFormatter, DisplayIndex, FormatOptions, FormatResult};
use datafusion::common::Result;
use datafusion::common::types::DFExtensionType;
use datafusion::logical_expr::registry::{ExtensionTypeRegistration, ExtensionTypeRegistrationRef};

use crate::types::{VARIANT_EXTENSION, holds_json};
use crate::variant::json_text;

pub(super) fn registration() -> ExtensionTypeRegistrationRef {
    ExtensionTypeRegistration::new_arc(VARIANT_EXTENSION, |storage, _| Ok(Arc::new(Variant(storage.clone()))))
}

#[derive(Debug)]
struct Variant(DataType);

impl DFExtensionType for Variant {
    fn storage_type(&self) -> DataType {
        self.0.clone()
    }

    fn serialize_metadata(&self) -> Option<String> {
        None
    }

    fn create_array_formatter<'a>(
        &self,
        array: &'a dyn Array,
        options: &FormatOptions<'a>,
    ) -> Result<Option<ArrayFormatter<'a>>> {
        let json = holds_json(array.data_type()).then(|| json_text(array)).transpose()?;
        Ok(json
            .map(|json| ArrayFormatter::new(Box::new(Json { json, null: options.null() }), options.safe())))
    }
}

struct Json<'a> {
    json: StringViewArray,
    null: &'a str,
}

impl DisplayIndex for Json<'_> {
    fn write(&self, row: usize, out: &mut dyn Write) -> FormatResult {
        Ok(out.write_str(if self.json.is_valid(row) { self.json.value(row) } else { self.null })?)
    }
}

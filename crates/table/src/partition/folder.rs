//! The Hive-style folders of a Parquet table: `name=value`, one inside the other.
//!
//! Other programs take a column's value from the folder's name in place of the file's. So a name either gives the
//! value exactly, or is not of that form at all.

use arrow::datatypes::DataType;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use iceberg::arrow::type_to_arrow_type;
use iceberg::spec::{PrimitiveLiteral, Transform};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use twox_hash::XxHash3_64;

use super::Values;
use crate::metadata::entries::avro_name;
use crate::metadata::literal;
use crate::{Result, Table};

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// What file systems allow a name.
const MAX_NAME_BYTES: usize = 255;
/// Leaves room for the table's folder and the file's name in the 1,024 bytes of an object's key.
const MAX_PATH_BYTES: usize = 600;

impl Table {
    /// The folder under `root` for a partition of the current spec.
    pub(crate) fn partition_folder(&self, root: &str, values: &Values) -> Result<String> {
        let fields = self.metadata().default_partition_spec().fields().iter();
        let types = self.metadata().default_partition_type().fields();
        let mut path = String::new();
        for ((field, result), value) in fields.zip(types).zip(values) {
            let data_type = type_to_arrow_type(&result.field_type)?;
            let is_bytes = matches!(data_type, DataType::LargeBinary | DataType::FixedSizeBinary(_));
            let key = avro_name(&field.name) + if is_bytes { "_hex" } else { "" };
            let shown = match value {
                None => Some(NULL.to_owned()),
                Some(value) => text(field.transform, value, &data_type).map(|text| escaped(&text)),
            };
            let limit = MAX_NAME_BYTES.min(MAX_PATH_BYTES.saturating_sub(path.len()));
            let name = match shown {
                Some(shown) if key.len() + shown.len() < limit => format!("{key}={shown}"),
                long => {
                    format!("{key:.16}-{:016x}", XxHash3_64::oneshot(long.unwrap_or_default().as_bytes()))
                }
            };
            path = format!("{path}/{name}");
        }
        Ok(format!("{root}{path}"))
    }
}

/// `None` for a time that no calendar shows.
fn text(transform: Transform, value: &PrimitiveLiteral, data_type: &DataType) -> Option<String> {
    match (transform, value) {
        (Transform::Year, PrimitiveLiteral::Int(years)) => Some(format!("{:04}", 1970 + years)),
        (Transform::Month, PrimitiveLiteral::Int(months)) => {
            Some(format!("{:04}-{:02}", 1970 + months.div_euclid(12), months.rem_euclid(12) + 1))
        }
        (Transform::Hour, PrimitiveLiteral::Int(hours)) => {
            let day = text(Transform::Day, &PrimitiveLiteral::Int(hours.div_euclid(24)), &DataType::Date32)?;
            Some(format!("{day}-{:02}", hours.rem_euclid(24)))
        }
        _ => {
            let array = literal::repeated(value, data_type, 1).ok()?;
            ArrayFormatter::try_new(&array, &FormatOptions::new()).ok()?.value(0).try_to_string().ok()
        }
    }
}

fn escaped(text: &str) -> String {
    match text.as_bytes() {
        // Readers look for these words before they decode.
        [first, ..] if text == NULL || text.eq_ignore_ascii_case("null") => {
            format!("%{first:02X}{}", &text[1..])
        }
        // Nor may a folder match `*.parquet`.
        _ if text.contains(".parquet") => percent_encode(text.as_bytes(), NON_ALPHANUMERIC).to_string(),
        bytes => percent_encode(bytes, ESCAPED).to_string(),
    }
}

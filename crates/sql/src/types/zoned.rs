//! The value of a `TIMESTAMP_TZ`, held in the layout of Arrow's `timestamp_with_offset`.

use datafusion::arrow::datatypes::{DataType, Field, Fields};

use super::SqlType;

const INSTANT_FIELD: &str = "timestamp";
const OFFSET_FIELD: &str = "offset_minutes";

/// An instant and the offset in which it is shown.
#[derive(Debug, Clone, Copy, Default)]
pub struct Zoned {
    /// Microseconds since 1970 in UTC.
    pub instant: i64,
    /// Minutes east of UTC.
    pub offset_minutes: i16,
}

impl Zoned {
    pub(super) fn fields() -> Fields {
        Fields::from(vec![
            Field::new(INSTANT_FIELD, SqlType::TimestampLtz.arrow_type(), true),
            Field::new(OFFSET_FIELD, DataType::Int16, true),
        ])
    }

    pub(super) fn is_layout(fields: &Fields) -> bool {
        matches!(&fields[..], [instant, offset]
            if instant.name() == INSTANT_FIELD
                && matches!(instant.data_type(), DataType::Timestamp(_, Some(_)))
                && offset.name() == OFFSET_FIELD
                && offset.data_type() == &DataType::Int16)
    }
}

//! Turns the columns of a file into those of the table, whatever was added, dropped, renamed or widened since.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, StructArray, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};

use crate::Result;
use crate::columns::field_id;

/// Where a file has the wanted field: by id, or by name in a file that another engine imported without ids.
pub(super) fn find(in_file: &Fields, wanted: &Field) -> Option<usize> {
    in_file.iter().position(|field| match field_id(field) {
        None => field.name() == wanted.name(),
        id => id == field_id(wanted),
    })
}

/// `stored` and `plain` are the same columns, with and without field ids.
pub(super) fn batch(read: &RecordBatch, stored: &Schema, plain: &SchemaRef) -> Result<RecordBatch> {
    let columns = members(&read.clone().into(), stored.fields(), plain.fields())?;
    Ok(RecordBatch::try_new(Arc::clone(plain), columns)?)
}

fn members(read: &StructArray, stored: &Fields, plain: &Fields) -> Result<Vec<ArrayRef>> {
    let member = |(stored, plain): (&Arc<Field>, &Arc<Field>)| match find(read.fields(), stored) {
        Some(index) => column(read.column(index), stored.data_type(), plain.data_type()),
        None => Ok(new_null_array(plain.data_type(), read.len())),
    };
    stored.iter().zip(plain).map(member).collect()
}

fn column(read: &ArrayRef, stored: &DataType, plain: &DataType) -> Result<ArrayRef> {
    Ok(match (read.data_type(), stored, plain) {
        (DataType::Struct(_), DataType::Struct(stored), DataType::Struct(plain)) => {
            let members = members(read.as_struct(), stored, plain)?;
            Arc::new(StructArray::try_new(plain.clone(), members, read.nulls().cloned())?)
        }
        (DataType::List(_), DataType::List(stored), DataType::List(plain)) => {
            let list = read.as_list::<i32>();
            let items = column(list.values(), stored.data_type(), plain.data_type())?;
            Arc::new(ListArray::try_new(
                Arc::clone(plain),
                list.offsets().clone(),
                items,
                list.nulls().cloned(),
            )?)
        }
        _ => cast_with_options(read, plain, &CastOptions { safe: false, ..CastOptions::default() })?,
    })
}

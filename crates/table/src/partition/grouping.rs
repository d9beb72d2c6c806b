//! Sorts the rows of a batch into the partitions of a table's current spec.

use arrow::array::ArrayRef;
use arrow::row::{RowConverter, SortField};
use foldhash::HashMap;
use iceberg::spec::Transform;

use super::{Values, transform};
use crate::metadata::columns::Leaf;
use crate::metadata::literal;
use crate::{Result, Table};

pub(crate) struct Partitioner {
    /// For each field of the spec; `None` where the value is always NULL.
    fields: Vec<Option<(Leaf, Transform)>>,
}

/// The rows of a batch that belong to one partition.
pub(crate) struct Group {
    pub(crate) values: Values,
    /// Ascending; `None` is all of them.
    pub(crate) rows: Option<Vec<u32>>,
}

impl Partitioner {
    pub(crate) fn new(table: &Table) -> Result<Self> {
        let mut fields = Vec::new();
        for field in table.metadata().default_partition_spec().fields() {
            if field.transform == Transform::Void {
                fields.push(None);
                continue;
            }
            let refused = |why: &str| {
                table
                    .unsupported(&format!("cannot be written, as it is partitioned by {}: {why}", field.name))
            };
            let columns = table.columns();
            let source = columns.leaf(field.source_id).zip(columns.iceberg.field_by_id(field.source_id));
            let (leaf, source) = source.ok_or_else(|| refused("the column is gone"))?;
            transform::check(field.transform, &source.field_type).map_err(|why| refused(&why))?;
            fields.push(Some((leaf, field.transform)));
        }
        Ok(Self { fields })
    }

    /// `columns` are the table's, and have at least one row.
    pub(crate) fn groups(&self, columns: &[ArrayRef]) -> Result<Vec<Group>> {
        let transformed =
            |(leaf, transform): &(Leaf, Transform)| transform::apply(*transform, &leaf.of(columns)?);
        let fields = self.fields.iter().map(|field| field.as_ref().map(transformed).transpose());
        let fields = fields.collect::<Result<Vec<_>>>()?;
        let values_at = |row: u32| -> Values {
            fields.iter().map(|field| literal::at(field.as_ref()?, row as usize)).collect()
        };
        let groups = equal_rows(&fields.iter().flatten().cloned().collect::<Vec<_>>())?;
        if groups.len() < 2 {
            return Ok(vec![Group { values: values_at(0), rows: None }]);
        }
        Ok(groups.into_iter().map(|rows| Group { values: values_at(rows[0]), rows: Some(rows) }).collect())
    }
}

/// The numbers of the rows that agree in all `keys`, in order of first appearance.
fn equal_rows(keys: &[ArrayRef]) -> Result<Vec<Vec<u32>>> {
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    let types = keys.iter().map(|key| SortField::new(key.data_type().clone()));
    let keys = RowConverter::new(types.collect())?.convert_columns(keys)?;
    let (mut groups, mut numbers) = (Vec::<Vec<u32>>::new(), HashMap::default());
    let mut previous = None;
    for (key, row) in keys.iter().zip(0..) {
        // Neighbours mostly share a partition, which spares the hash.
        let number = match previous {
            Some((same, number)) if same == key => number,
            _ => *numbers.entry(key).or_insert(groups.len()),
        };
        if number == groups.len() {
            groups.push(Vec::new());
        }
        groups[number].push(row);
        previous = Some((key, number));
    }
    Ok(groups)
}

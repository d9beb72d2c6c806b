//! How a table is partitioned: its specs, and the values that they give a row.

mod folder;
mod grouping;
pub(crate) mod transform;

use std::sync::Arc;

use iceberg::spec::{
    PartitionSpec, PartitionSpecRef, PrimitiveLiteral, Schema, SchemaRef, Struct, StructType, Transform,
};

pub(crate) use self::grouping::{Group, Partitioner};
use crate::metadata::entries::avro_name;
use crate::metadata::literal;
use crate::{Error, Result, Table};

/// One value for each field of a spec.
pub(crate) type Values = Vec<Option<PrimitiveLiteral>>;

/// One of the things by which a table is partitioned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionBy {
    /// The name of a column.
    pub column: String,
    /// The field within it, if it is a struct.
    pub member: Option<String>,
    /// What is made of the value.
    pub transform: Transform,
}

/// The partition of a file. Those of different specs are never equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Partition {
    spec_id: i32,
    values: Values,
}

impl Partition {
    pub(crate) fn new(spec_id: i32, values: &Struct) -> Self {
        let widened = |value: Option<PrimitiveLiteral>| value.map(literal::widened);
        Self { spec_id, values: values_of(values).into_iter().map(widened).collect() }
    }
}

pub(crate) fn values_of(partition: &Struct) -> Values {
    partition.iter().map(|value| value?.as_primitive_literal()).collect()
}

impl Table {
    /// What new rows are partitioned by.
    pub fn partition_by(&self) -> Vec<PartitionBy> {
        let fields = self.metadata().default_partition_spec().fields().iter();
        let described = fields.filter_map(|field| {
            let leaf = self.columns().leaf(field.source_id)?;
            let mut names = leaf.fields().map(|field| field.name().clone());
            let column = names.next()?;
            let member = names.reduce(|outer, inner| format!("{outer}.{inner}"));
            Some(PartitionBy { column, member, transform: field.transform })
        });
        described.collect()
    }

    /// Changes when [`partition_by`](Self::partition_by) does.
    pub fn spec_id(&self) -> i32 {
        self.metadata().default_partition_spec_id()
    }

    pub(crate) fn spec(&self, spec_id: i32) -> Result<&PartitionSpecRef> {
        let spec = self.metadata().partition_spec_by_id(spec_id);
        spec.ok_or_else(|| self.unsupported("lacks a partition spec that its manifests use"))
    }

    /// The newest schema that has all the columns of `spec`, and the types of its values there.
    pub(crate) fn schema_for(&self, spec: &PartitionSpec) -> Result<(SchemaRef, StructType)> {
        let typed = |schema: &SchemaRef| Some((Arc::clone(schema), spec.partition_type(schema).ok()?));
        let found = self.schemas().into_iter().find_map(typed);
        found.ok_or_else(|| self.unsupported("has a partition spec that fits none of its schemas"))
    }

    /// The current schema, and then the others from the newest.
    pub(crate) fn schemas(&self) -> Vec<&SchemaRef> {
        let mut schemas: Vec<_> = self.metadata().schemas_iter().collect();
        schemas.sort_by_key(|schema| (schema.schema_id() != self.schema_id(), -schema.schema_id()));
        schemas
    }
}

/// The spec of a new table.
pub(crate) fn spec_of(schema: &Schema, terms: &[PartitionBy]) -> Result<PartitionSpec> {
    let mut spec = PartitionSpec::builder(schema.clone());
    for PartitionBy { column, member, transform } in terms {
        let refused = |why: &str| Error::Invalid(format!("cannot partition by column {column}: {why}"));
        let source = member.as_ref().map_or_else(|| column.clone(), |member| format!("{column}.{member}"));
        let field = schema.field_by_name(&source).ok_or_else(|| refused("there is no such column"))?;
        transform::check(*transform, &field.field_type).map_err(|why| refused(&why))?;
        let mut name = avro_name(column) + &suffix(*transform);
        while schema.field_by_name(&name).is_some_and(|other| other.id != field.id) {
            name.push('_');
        }
        spec =
            spec.add_partition_field(source, name, *transform).map_err(|error| refused(error.message()))?;
    }
    Ok(spec.build()?)
}

fn suffix(transform: Transform) -> String {
    match transform {
        Transform::Identity => String::new(),
        Transform::Bucket(count) => format!("_bucket_{count}"),
        Transform::Truncate(width) => format!("_trunc_{width}"),
        Transform::Void => "_null".to_owned(),
        other => format!("_{other}"),
    }
}

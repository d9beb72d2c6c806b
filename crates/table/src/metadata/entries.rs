//! A manifest's entries, and what the iceberg crate cannot do with them: change one, or spell a name for Avro.

use std::iter;
use std::ops::Deref;
use std::sync::Arc;

use iceberg::spec::{
    DataContentType, DataFile, DataFileBuilder, Literal, Manifest, ManifestEntry, PartitionField,
    PartitionSpec, PrimitiveLiteral, PrimitiveType, StructType,
};

use super::avro::{Container, MALFORMED};
use super::metrics::Metrics;
use super::{literal, stand_ins};
use crate::{BoxError, Error, Result};

/// The field id of `file_path` in a file of positions.
const PATH_FIELD: i32 = 2_147_483_546;
const SPEC_KEY: &str = "partition-spec";

/// An entry of a manifest. The iceberg crate sees only `bare`, which has no column metrics.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) bare: ManifestEntry,
    pub(crate) metrics: Metrics,
}

impl Deref for Entry {
    type Target = ManifestEntry;

    fn deref(&self) -> &ManifestEntry {
        &self.bare
    }
}

impl Entry {
    /// Whether it is that of a removed file, and still shows values of its rows, as bounds or as a partition.
    pub(crate) fn shows_removed_values(&self) -> bool {
        !self.is_alive() && (self.metrics.has_bounds() || !self.data_file.partition().fields().is_empty())
    }

    /// The data file that a file of positions is about, if its manifest shows that there is just one.
    pub(crate) fn only_target(&self) -> Option<String> {
        let bounds = self.metrics.bounds(PATH_FIELD, &PrimitiveType::String);
        let only_bound = bounds.and_then(|(lower, upper)| match lower.literal() {
            PrimitiveLiteral::String(path) if lower == upper => Some(path.clone()),
            _ => None,
        });
        let target = self.data_file.referenced_data_file().or(only_bound);
        target.filter(|_| self.content_type() == DataContentType::PositionDeletes)
    }

    /// About how much memory it takes.
    pub(crate) fn bytes(&self) -> usize {
        size_of::<Self>() + 2 * self.file_path().len() + self.metrics.bytes()
    }
}

/// Parses a manifest.
pub(crate) fn parse(avro: &[u8]) -> Result<Vec<Entry>, BoxError> {
    let mut manifest = Container::parse(avro)?;
    let metrics = Metrics::exchange(&mut manifest, iter::repeat(&Metrics::default())).ok_or(MALFORMED)?;
    // The crate looks for a partition value under the name in the spec. Where Avro has to spell that name otherwise,
    // it fails or takes the value for NULL.
    if let Some(spec) = manifest.header.get_mut(SPEC_KEY) {
        *spec = serde_json::to_vec(&spelled_fields(&serde_json::from_slice::<Vec<_>>(spec)?))?;
    }
    if let Some(schema) = manifest.header.get_mut("schema")
        && let Some((known, _)) = stand_ins::replace(schema)
    {
        *schema = known.into();
    }
    let (entries, _) = Manifest::parse_avro(&manifest.to_bytes())?.into_parts();
    let entries = entries.into_iter().map(Arc::unwrap_or_clone).zip(metrics);
    Ok(entries.map(|(bare, metrics)| Entry { bare, metrics }).collect())
}

/// Adds their metrics to a manifest that the iceberg crate has made of `entries`.
pub(crate) fn with_metrics(avro: &[u8], entries: &[Entry]) -> Result<Vec<u8>, BoxError> {
    let mut manifest = Container::parse(avro)?;
    Metrics::exchange(&mut manifest, entries.iter().map(|entry| &entry.metrics)).ok_or(MALFORMED)?;
    Ok(manifest.to_bytes())
}

/// The spec with names that Avro allows. Readers go by field id.
pub(crate) fn spelled(spec: &PartitionSpec) -> Result<PartitionSpec> {
    let json = serde_json::json!({"spec-id": spec.spec_id(), "fields": spelled_fields(spec.fields())});
    serde_json::from_value(json).map_err(|error| Error::damaged("a partition spec", error))
}

fn spelled_fields(fields: &[PartitionField]) -> Vec<PartitionField> {
    let spell = |field: &PartitionField| PartitionField { name: avro_name(&field.name), ..field.clone() };
    fields.iter().map(spell).collect()
}

/// The file with its partition values in `types`, to which their columns may have been promoted since.
pub(crate) fn promoted(file: DataFile, spec_id: i32, types: &StructType) -> Result<DataFile> {
    let promote = |value: PrimitiveLiteral, wanted: Option<&PrimitiveType>| {
        let fits = wanted.is_none_or(|wanted| wanted.compatible(&value));
        Literal::Primitive(if fits { value } else { literal::widened(value) })
    };
    let values = file.partition().iter().zip(types.fields());
    let values = values.map(|(value, field)| {
        Some(promote(value?.as_primitive_literal()?, field.field_type.as_primitive_type()))
    });
    let partition = values.collect();
    if *file.partition() == partition {
        return Ok(file);
    }
    changed(&file, spec_id, |builder| builder.partition(partition))
}

/// A copy of `file` with one change.
pub(crate) fn changed(
    file: &DataFile,
    spec_id: i32,
    change: impl FnOnce(&mut DataFileBuilder) -> &mut DataFileBuilder,
) -> Result<DataFile> {
    let mut builder = DataFileBuilder::default();
    builder
        .content(file.content_type())
        .file_path(file.file_path().to_owned())
        .file_format(file.file_format())
        .partition(file.partition().clone())
        .partition_spec_id(spec_id)
        .record_count(file.record_count())
        .file_size_in_bytes(file.file_size_in_bytes())
        .key_metadata(file.key_metadata().map(<[u8]>::to_vec))
        .split_offsets(file.split_offsets().map(<[i64]>::to_vec))
        .equality_ids(file.equality_ids())
        .first_row_id(file.first_row_id())
        .referenced_data_file(file.referenced_data_file())
        .content_offset(file.content_offset())
        .content_size_in_bytes(file.content_size_in_bytes());
    if let Some(order) = file.sort_order_id() {
        builder.sort_order_id(order);
    }
    change(&mut builder).build().map_err(|error| Error::Invalid(error.to_string()))
}

/// A name as a manifest can hold it, spelled as other Iceberg writers do. It is also safe in any path.
pub(crate) fn avro_name(name: &str) -> String {
    let spelled = name.chars().enumerate().map(|(index, character)| match character {
        '0'..='9' if index == 0 => format!("_{character}"),
        'a'..='z' | 'A'..='Z' | '0'..='9' | '_' => character.to_string(),
        other => format!("_x{:X}", u32::from(other)),
    });
    spelled.collect()
}

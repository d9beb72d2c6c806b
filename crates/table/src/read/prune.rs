//! Finds the manifests, files and row groups in which a condition cannot hold.

use std::cell::RefCell;
use std::collections::HashMap;

use super::ColumnSummary;
use iceberg::spec::{Datum, ManifestFile, PartitionSpecRef, PrimitiveType, StructType};
use parquet::arrow::arrow_reader::ArrowReaderMetadata;

use super::condition::Extent;
use super::{Condition, StoredFile, conform};
use crate::Table;
use crate::metadata::entries::Entry;
use crate::metadata::metrics;

/// What a scan left out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pruning {
    /// What is known of each of the scan's columns in the files that are kept. It is empty for a wide scan.
    pub columns: Vec<ColumnSummary>,
    /// The manifests of data files.
    pub manifests: Tally,
    /// The files in the manifests that were kept.
    pub files: Tally,
    /// The row groups of the files that were kept, where they have several.
    pub row_groups: Tally,
}

/// How many parts of one kind were left out, and how many not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub struct Tally {
    pub pruned: usize,
    pub kept: usize,
}

impl Tally {
    /// Counts a part, and passes on whether it is kept.
    pub(super) fn count(&mut self, is_kept: bool) -> bool {
        *(if is_kept { &mut self.kept } else { &mut self.pruned }) += 1;
        is_kept
    }
}

pub(super) struct Pruner<'a> {
    table: &'a Table,
    condition: &'a Condition,
    /// By spec id, where the condition says something about its partitions.
    projections: HashMap<i32, Projection<'a>>,
}

struct Projection<'a> {
    spec: &'a PartitionSpecRef,
    types: StructType,
    condition: Condition,
}

impl Projection<'_> {
    /// `extent` takes the place of a field in the spec.
    fn may_hold(&self, extent: impl Fn(usize) -> Option<Extent>) -> bool {
        self.condition
            .may_hold(&|id| extent(self.spec.fields().iter().position(|field| field.field_id == id)?))
    }
}

impl<'a> Pruner<'a> {
    pub(super) fn new(table: &'a Table, condition: &'a Condition) -> Self {
        let project = |spec: &'a PartitionSpecRef| {
            let condition = Some(condition.project(spec)).filter(|projected| !projected.is_trivial())?;
            Some((spec.spec_id(), Projection { spec, types: table.schema_for(spec).ok()?.1, condition }))
        };
        Self {
            table,
            condition,
            projections: table.metadata().partition_specs_iter().filter_map(project).collect(),
        }
    }

    pub(super) fn keeps_manifest(&self, manifest: &ManifestFile) -> bool {
        let Some(projection) = self.projections.get(&manifest.partition_spec_id) else { return true };
        projection.may_hold(|index| {
            let summary = manifest.partitions.as_ref()?.get(index)?;
            let data_type = projection.types.fields()[index].field_type.as_primitive_type()?;
            let bound = |bytes: &[u8]| Some(Datum::try_from_bytes(bytes, data_type.clone()).ok()?.into());
            let bounds = summary.lower_bound.as_ref().zip(summary.upper_bound.as_ref());
            let bounds = bounds.and_then(|(lower, upper)| bound(lower).zip(bound(upper)));
            let extent = Extent::of(None, (!summary.contains_null).then_some(0));
            Some(extent.within(bounds, summary.contains_nan != Some(false)))
        })
    }

    pub(super) fn keeps_file(&self, entry: &Entry, spec_id: i32) -> bool {
        let (data, metrics) = (&entry.data_file, &entry.metrics);
        let in_partition = |index: usize| {
            let value = data.partition().fields().get(index)?.as_ref();
            Some(Extent::only(value.and_then(iceberg::spec::Literal::as_primitive_literal)))
        };
        // A condition may test one column many times.
        let unpacked = RefCell::new(HashMap::new());
        let in_file = |id| {
            let unpack = || {
                let bounds = metrics.bounds(id, self.type_of(id)?);
                let bounds = bounds.map(|(lower, upper)| (lower.into(), upper.into()));
                let extent = Extent::of(Some(data.record_count()), metrics.nulls(id));
                Some(extent.within(bounds, metrics.may_have_nans(id)))
            };
            unpacked.borrow_mut().entry(id).or_insert_with(unpack).clone()
        };
        self.projections.get(&spec_id).is_none_or(|projection| projection.may_hold(in_partition))
            && self.condition.may_hold(&in_file)
    }

    pub(super) fn keeps_row_group(
        &self,
        file: &StoredFile,
        footer: &ArrowReaderMetadata,
        index: usize,
    ) -> bool {
        let group = footer.metadata().row_group(index);
        self.condition.may_hold(&|id| {
            // Another engine's file may hold the field in a type or a unit of its own.
            let leaf = self.table.columns().leaf(id)?;
            if conform::type_in(footer.schema().fields(), &leaf)? != leaf.innermost().data_type() {
                return None;
            }
            let chunk = group.columns().iter().find(|chunk| {
                let info = chunk.column_descr().self_type().get_basic_info();
                info.has_id() && info.id() == id
            })?;
            let extent = Extent::of(Some(group.num_rows() as u64), metrics::null_count(chunk));
            let is_ordered = chunk.statistics().is_some_and(|statistics| !statistics.is_min_max_deprecated());
            let bounds = metrics::bounds([chunk].into_iter(), self.type_of(id)?).filter(|_| is_ordered);
            let bounds = bounds.map(|(lower, upper)| (lower.into(), upper.into()));
            let is_float = matches!(self.type_of(id)?, PrimitiveType::Float | PrimitiveType::Double);
            Some(
                extent.within(
                    bounds,
                    is_float && file.nan_counts.as_ref().is_none_or(|it| it.may_have_nans(id)),
                ),
            )
        })
    }

    fn type_of(&self, id: i32) -> Option<&PrimitiveType> {
        // The bounds of a shape are points, and say nothing about its bytes.
        let field = self.table.columns().iceberg.field_by_id(id);
        field.filter(|_| !self.table.metadata().stand_ins.contains_key(&id))?.field_type.as_primitive_type()
    }
}

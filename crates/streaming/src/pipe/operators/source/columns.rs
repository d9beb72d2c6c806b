//! Has the decoder of typed input give the columns that a plan reads, and no others.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion_pipes_json::{self as json, Path};
use datafusion_pipes_source::{Data, Decoded, is_sparse};
use datafusion_pipes_sql::types::{SqlType, holds_json};
use datafusion_pipes_sql::variant;
use itertools::Itertools;

use super::{Batches, Scan, SourceColumn, batch_of, oversized, paths, reject_where};
use crate::pipe::evolution::{Needs, NewColumn, type_of_column};
use crate::pipe::matching::Matcher;
use crate::pipe::report::Failure;
use crate::pipe::run::ChunkRun;
use crate::pipe::typed::{self, Place, unreadable};
use crate::pipe::{BinaryText, Limits, PipeSpec};

pub(super) struct ColumnScan {
    schema: SchemaRef,
    /// The columns to decode, ascending.
    pub(super) decoded: Vec<usize>,
    outputs: Vec<Output>,
    /// The values that are read as JSON, or the whole row, each with the paths that are looked up in it.
    rendered: Vec<(Option<Place>, Vec<Path>)>,
    by_name: Option<ByName>,
    binary: BinaryText,
    limits: Limits,
}

enum Output {
    Typed(Place),
    /// The numbers of a rendered value, and of a path into it.
    Json(usize, usize),
    Absent,
}

/// What matching by name asks of every row, beside its values.
struct ByName {
    matcher: Arc<Matcher>,
    /// What a row needs of the target, or why it cannot land.
    needs: Result<Option<Arc<Needs>>, Failure>,
    /// The columns that the target lacks, of which a row needs a sparse one only if it fills it.
    unmatched: Vec<(usize, NewColumn)>,
    omitted: Vec<usize>,
    /// The columns that must have a value, each with its field.
    required: Vec<(usize, Option<usize>)>,
}

impl ByName {
    fn new(matcher: Arc<Matcher>, schema: &SchemaRef) -> Self {
        let (found, target) = (matcher.match_fields(schema), &matcher.target);
        let new_column = |position: usize| {
            let field = schema.field(position);
            (position, (field.name().clone(), type_of_column(field.data_type())))
        };
        let unmatched: Vec<_> =
            found.unmatched.into_iter().filter(|_| target.evolves).map(new_column).collect();
        let mut omitted = target.relaxable_columns();
        omitted.retain(|&column| found.fields[column].is_none());
        let dense = unmatched.iter().filter(|(position, _)| !is_sparse(schema.field(*position)));
        let needs = match found.failure {
            Some(failure) => Err(failure),
            None => matcher.needs(dense.map(|(_, column)| column), omitted.clone()),
        };
        let required = matcher.required.iter().map(|&column| (column, found.fields[column])).collect();
        Self { matcher, needs, unmatched, omitted, required }
    }
}

impl ColumnScan {
    pub(super) fn new(
        schema: SchemaRef,
        wanted: &[SourceColumn],
        by_name: Option<Arc<Matcher>>,
        spec: &PipeSpec,
    ) -> Self {
        let (mut decoded, mut rendered) = (BTreeSet::new(), Vec::<(Option<Place>, Vec<Path>)>::new());
        let outputs = wanted.iter().map(|column| {
            let (SourceColumn::Value(path) | SourceColumn::Typed(path, _)) = column else {
                return Output::Absent;
            };
            let mut place = Place::find(&schema, path);
            match &place {
                Some(place) => _ = decoded.insert(place.positions[0]),
                None if path.0.is_empty() => decoded.extend(0..schema.fields().len()),
                None => return Output::Absent,
            }
            if let (SourceColumn::Typed(..), Some(place)) = (column, &place) {
                return Output::Typed(place.clone());
            }
            let rest =
                Path(place.as_mut().map(|place| std::mem::take(&mut place.rest.0)).unwrap_or_default());
            let value = rendered.iter().position(|(known, _)| *known == place).unwrap_or_else(|| {
                rendered.push((place, vec![Path(Vec::new())]));
                rendered.len() - 1
            });
            let paths = &mut rendered[value].1;
            let path = if rest.0.is_empty() { 0 } else { paths.len() };
            paths.extend((path > 0).then_some(rest));
            Output::Json(value, path)
        });
        let outputs = outputs.collect();
        let by_name = by_name.map(|matcher| ByName::new(matcher, &schema));
        decoded.extend(by_name.iter().flat_map(|by_name| &by_name.required).filter_map(|(_, field)| *field));
        let unmatched = by_name.iter().flat_map(|by_name| &by_name.unmatched).map(|(position, _)| *position);
        decoded.extend(unmatched.filter(|&position| is_sparse(schema.field(position))));
        let (decoded, binary, limits) = (decoded.into_iter().collect(), spec.binary, spec.limits);
        Self { schema, decoded, outputs, rendered, by_name, binary, limits }
    }

    fn batch(
        &self,
        Decoded { records, mut columns, malformed }: Decoded,
        run: &ChunkRun,
    ) -> Result<Vec<ArrayRef>> {
        for &position in &self.decoded[columns.len()..] {
            let value =
                run.input.file.as_ref().and_then(|file| file.folder(self.schema.field(position).name()));
            columns.push(ScalarValue::Utf8View(value.cloned().flatten()).to_array_of_size(records.len())?);
        }
        for row in malformed {
            run.ledger().reject_malformed(row);
        }
        let batch = Batch { scan: self, columns, rows: records.len() };
        let mut failures = Vec::new();
        let json =
            self.rendered.iter().map(|(place, paths)| batch.json(place.as_ref(), paths, &mut failures));
        let json = json.collect::<Result<Vec<_>>>()?;
        let values = self.outputs.iter().map(|output| {
            Ok(match output {
                Output::Typed(place) => place.values(batch.column(place.positions[0]))?.0,
                Output::Json(value, path) => variant::wrap(json[*value][*path].clone(), &SqlType::Variant),
                Output::Absent => variant::wrap(StringViewArray::new_null(batch.rows), &SqlType::Variant),
            })
        });
        let values = values.collect::<Result<_>>()?;
        batch.find_oversized(&mut failures)?;
        batch.note_needs(&records, run, &mut failures);
        batch.find_missing(&mut failures);

        if failures.is_empty() {
            return batch_of(records, values, None);
        }
        failures.sort_by_key(|(row, _)| *row);
        failures.dedup_by_key(|(row, _)| *row);
        let mut failures = failures.into_iter().peekable();
        let keep = reject_where(&records, run, |row| Some(failures.next_if(|(at, _)| *at == row)?.1));
        batch_of(records, values, keep)
    }
}

impl Scan for ColumnScan {
    fn scan(self: Arc<Self>, run: &Arc<ChunkRun>) -> Result<Batches> {
        let Data::Typed(rows) = &run.input.data else {
            return internal_err!("a plan for typed rows was given JSON");
        };
        // The columns of folders come after the decoder's own.
        let own = self.decoded.partition_point(|&position| position < rows.schema().fields().len());
        let (mut batches, run) = (rows.decode(&self.decoded[..own]).map_err(unreadable)?, Arc::clone(run));
        Ok(Box::new(std::iter::from_fn(move || {
            // Once the target must change, the chunk runs again anyway.
            let decoded = run.ledger().schema_change.is_empty().then(|| batches.next()).flatten();
            Some(decoded?.map_err(unreadable).and_then(|decoded| self.batch(decoded, &run)))
        })))
    }
}

/// The decoded columns of some rows.
struct Batch<'a> {
    scan: &'a ColumnScan,
    columns: Vec<ArrayRef>,
    rows: usize,
}

/// Rows that cannot land, each with the reason.
type Failures = Vec<(usize, Failure)>;

impl Batch<'_> {
    /// The column at `position` in the schema.
    fn column(&self, position: usize) -> &ArrayRef {
        &self.columns[self.scan.decoded.partition_point(|&decoded| decoded < position)]
    }

    /// The JSON at each of `paths` into the value at `place`, or into the whole row. The first path is empty.
    fn json(
        &self,
        place: Option<&Place>,
        paths: &[Path],
        failures: &mut Failures,
    ) -> Result<Vec<StringViewArray>> {
        let ColumnScan { schema, binary, limits, .. } = self.scan;
        let (json, is_nested) = if let Some(place) = place {
            let (values, outer) = place.values(self.column(place.positions[0]))?;
            let json = typed::json_of(&values, *binary)?;
            let keeps_nulls = holds_json(&place.data_type) || is_sparse(schema.field(place.positions[0]));
            let json = if keeps_nulls { json } else { typed::with_json_nulls(json, outer.as_ref())? };
            (json, place.data_type.is_nested())
        } else {
            let is_nested = schema.fields().iter().any(|field| field.data_type().is_nested());
            (typed::whole_rows(schema.fields(), &self.columns, self.rows, *binary)?, is_nested)
        };
        if !is_nested && paths.len() == 1 {
            return Ok(vec![json]);
        }
        // A nested value may hold a VARIANT whose text nobody has validated.
        let found = json::extract_within(&json, paths, limits.max_nesting);
        if found[0].null_count() > json.null_count() {
            for row in (0..self.rows).filter(|&row| json.is_valid(row) && found[0].is_null(row)) {
                let error = json::validate(json.value(row).as_bytes(), limits.max_nesting).err();
                let place = place.map(|place| schema.field(place.positions[0]).name().as_str().into());
                failures.extend(error.map(|error| (row, Failure { place, ..paths::unreadable(error) })));
            }
        }
        Ok(found)
    }

    fn find_missing(&self, failures: &mut Failures) {
        let Some(ByName { matcher, required, .. }) = &self.scan.by_name else { return };
        for &(column, field) in required {
            let nulls =
                field.map_or(Some(NullBuffer::new_null(self.rows)), |at| self.column(at).logical_nulls());
            let rows = nulls.iter().flat_map(|nulls| nulls.iter().positions(|is_valid| !is_valid));
            failures.extend(rows.map(|row| (row, matcher.missing(column))));
        }
    }

    /// A row's size is that of the text, bytes and nested values that are read of it.
    fn find_oversized(&self, failures: &mut Failures) -> Result<()> {
        let limit = self.scan.limits.max_record_bytes;
        if self.columns.iter().map(Array::get_buffer_memory_size).max().unwrap_or(0)
            <= limit / self.columns.len().max(1)
        {
            return Ok(());
        }
        let mut sizes = vec![0; self.rows];
        for column in &self.columns {
            let bytes = match SqlType::of(column.data_type()) {
                Some(SqlType::Varchar(_) | SqlType::Binary) => cast(column, &DataType::BinaryView)?,
                _ if column.data_type().is_nested() => {
                    Arc::new(typed::json_of(column, BinaryText::Hex)?.to_binary_view())
                }
                _ => continue,
            };
            for (size, value) in sizes.iter_mut().zip(bytes.as_binary_view()) {
                *size += value.map_or(0, <[u8]>::len);
            }
        }
        failures.extend(
            sizes.into_iter().enumerate().filter_map(|(row, size)| Some((row, oversized(size, limit)?))),
        );
        Ok(())
    }

    fn note_needs(&self, records: &[u32], run: &ChunkRun, failures: &mut Failures) {
        let Some(ByName { matcher, needs, unmatched, omitted, .. }) = &self.scan.by_name else { return };
        let sparse =
            |position: usize| is_sparse(self.scan.schema.field(position)).then(|| self.column(position));
        let filled: Vec<_> = unmatched.iter().filter_map(|(position, _)| sparse(*position)).collect();
        if matches!(needs, Ok(None)) && filled.iter().all(|column| column.null_count() == self.rows) {
            return;
        }
        for (row, &record) in records.iter().enumerate() {
            let needs = if needs.is_ok() && filled.iter().any(|column| column.is_valid(row)) {
                let held =
                    unmatched.iter().filter(|(at, _)| sparse(*at).is_none_or(|column| column.is_valid(row)));
                matcher.needs(held.map(|(_, column)| column), omitted.clone())
            } else {
                needs.clone()
            };
            match needs {
                Ok(needs) => run.ledger().needs.extend(needs.map(|needs| (record, needs))),
                Err(failure) => failures.push((row, failure)),
            }
        }
    }
}

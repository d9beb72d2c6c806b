//! Reads one delete file: positions in Parquet, a deletion vector in Puffin, or keys in Parquet.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Int64Type};
use arrow::row::{RowConverter, Rows, SortField};
use foldhash::HashSet;
use futures::TryStreamExt;
use iceberg::spec::{DataContentType, DataFile, DataFileFormat, ManifestEntry};
use roaring::RoaringTreemap;
use tokio::sync::OnceCell;

use crate::metadata::columns::{Columns, Leaf};
use crate::read::conform::{self, Conformer};
use crate::read::file::FileReader;
use crate::{Error, Result, Table};

const VECTOR_MAGIC: &[u8] = &[0xD1, 0xD3, 0x39, 0x64];

pub(crate) struct DeleteFile {
    pub(crate) entry: ManifestEntry,
    contents: OnceCell<Contents>,
}

pub(super) enum Contents {
    /// By the path of the data file.
    Positions(HashMap<String, RoaringTreemap>),
    Keys(Arc<Keys>),
}

/// Rows with one of these values in these fields are deleted. NULL equals NULL.
pub(super) struct Keys {
    pub(super) field_ids: Vec<i32>,
    pub(super) leaves: Vec<Leaf>,
    /// As [`key_rows`] spells them.
    pub(super) values: HashSet<Box<[u8]>>,
}

impl DeleteFile {
    pub(super) fn new(entry: ManifestEntry) -> Self {
        Self { entry, contents: OnceCell::new() }
    }

    /// One Puffin file holds many vectors.
    pub(crate) fn identity(&self) -> (&str, Option<i64>) {
        (self.entry.file_path(), self.entry.data_file.content_offset())
    }

    pub(super) async fn contents(&self, table: &Table) -> Result<&Contents> {
        let file = &self.entry.data_file;
        let load = || async move {
            let reader = FileReader::new(table, file);
            match (file.content_type(), file.file_format()) {
                (DataContentType::PositionDeletes, DataFileFormat::Parquet) => positions(table, reader).await,
                (DataContentType::PositionDeletes, DataFileFormat::Puffin) => vector(file, reader).await,
                (DataContentType::EqualityDeletes, DataFileFormat::Parquet) => {
                    keys(table, file, reader).await
                }
                (_, format) => Err(table.unsupported(&format!(
                    "has delete files in {format}, which this release cannot read; \
                     compact it with the engine that wrote them"
                ))),
            }
        };
        self.contents.get_or_try_init(load).await
    }
}

impl fmt::Debug for DeleteFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DeleteFile").field(&self.entry.file_path()).finish()
    }
}

async fn positions(table: &Table, reader: FileReader) -> Result<Contents> {
    let footer = reader.footer(table).await?;
    let fields = footer.schema().fields();
    let place = |name, data_type| fields.find(name).filter(|(_, field)| *field.data_type() == data_type);
    let (Some((0, _)), Some((1, _))) =
        (place("file_path", DataType::Utf8View), place("pos", DataType::Int64))
    else {
        return Err(Error::damaged(reader.location, "it does not begin with the columns file_path and pos"));
    };
    let mut by_file: HashMap<String, RoaringTreemap> = HashMap::new();
    let mut batches = reader.batches(footer, vec![0, 1], None)?;
    while let Some(batch) = batches.try_next().await? {
        let rows = batch.column(0).as_string_view().iter().zip(batch.column(1).as_primitive::<Int64Type>());
        for (path, position) in rows.filter_map(|(path, position)| path.zip(position)) {
            match by_file.get_mut(path) {
                Some(positions) => _ = positions.insert(position as u64),
                None => _ = by_file.insert(path.to_owned(), RoaringTreemap::from([position as u64])),
            }
        }
    }
    Ok(Contents::Positions(by_file))
}

async fn vector(file: &DataFile, reader: FileReader) -> Result<Contents> {
    let damaged = |why: &str| Error::damaged(file.file_path(), why);
    let place = file.content_offset().zip(file.content_size_in_bytes()).zip(file.referenced_data_file());
    let ((start, length), target) =
        place.ok_or_else(|| damaged("its manifest does not locate its vector"))?;
    let range = start as u64..start.saturating_add(length) as u64;
    let blob = reader.read(vec![range]).await?.pop().unwrap_or_default();
    // Its length, the magic, the bitmap, and a checksum of those two.
    let checked = blob.get(4..).and_then(<[u8]>::split_last_chunk);
    let checked = checked.filter(|(body, checksum)| crc32fast::hash(body) == u32::from_be_bytes(**checksum));
    let bitmap = checked.and_then(|(body, _)| body.strip_prefix(VECTOR_MAGIC));
    let positions = bitmap.and_then(|bitmap| RoaringTreemap::deserialize_from(bitmap).ok());
    let positions =
        positions.ok_or_else(|| damaged("it holds no valid deletion vector where its manifest says"))?;
    Ok(Contents::Positions(HashMap::from([(target, positions)])))
}

async fn keys(table: &Table, file: &DataFile, reader: FileReader) -> Result<Contents> {
    let damaged = |why: &str| Error::damaged(file.file_path(), why);
    let field_ids = file.equality_ids().filter(|ids| !ids.is_empty());
    let field_ids = field_ids.ok_or_else(|| damaged("its manifest names no fields to compare"))?;
    let footer = reader.footer(table).await?;
    let (fields, schemas, mut leaves) = (footer.schema().fields(), table.schemas(), Vec::new());
    for &id in &field_ids {
        // A field counts even after it was dropped.
        let schema = schemas.iter().find(|schema| schema.field_by_id(id).is_some());
        let leaf =
            schema.map(|&schema| Columns::new(Arc::clone(schema))).transpose()?.and_then(|all| all.leaf(id));
        let leaf = leaf.filter(|leaf| conform::type_in(fields, leaf).is_some());
        leaves.push(leaf.ok_or_else(|| damaged("it lacks a field that its manifest says to compare"))?);
    }
    let roots = leaves.iter().filter_map(|leaf| conform::finder(fields)(&leaf.field)).collect();
    let (mut batches, mut values) = (reader.batches(footer, roots, None)?, HashSet::default());
    while let Some(batch) = batches.try_next().await? {
        values.extend(key_rows(&batch, &leaves, &Conformer::default())?.iter().map(|row| row.data().into()));
    }
    Ok(Contents::Keys(Arc::new(Keys { field_ids, leaves, values })))
}

/// For each row of a batch as it was read, bytes that are equal only where all of `leaves` are.
pub(super) fn key_rows(read: &RecordBatch, leaves: &[Leaf], file: &Conformer) -> Result<Rows> {
    let columns = leaves.iter().map(|leaf| file.leaf(read, leaf)).collect::<Result<Vec<_>>>()?;
    let types = columns.iter().map(|column| SortField::new(column.data_type().clone()));
    Ok(RowConverter::new(types.collect())?.convert_columns(&columns)?)
}

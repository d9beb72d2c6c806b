//! What the chunks of one file share: the values in the names of its folders, and how it spells its own.

use std::sync::Arc;

use datafusion::arrow::array::{Array, BooleanArray, StringViewArray};
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::common::cast::as_string_view_array;
use datafusion_pipes_json::write_string;
use datafusion_pipes_source::{self as source, Data};
use foldhash::HashMap;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;

use super::notation::{Kind, Notation, Reading};

/// How Hive and DuckDB name the folder of NULL.
const NULLS: [&str; 2] = ["__HIVE_DEFAULT_PARTITION__", "NULL"];
/// The key in a field's metadata that marks it as a folder's.
const FOLDER: &str = "pipes.folder";

/// The records of a file from its start, as far as they can be had again.
pub type Reread = Box<dyn Iterator<Item = source::Result<Data>>>;

/// A file that is being read.
pub struct OpenFile {
    pub(super) notation: Arc<Notation>,
    /// The keys and values of the `key=value` folders that it lies in.
    pub(super) folders: Vec<(String, Option<String>)>,
    pub(super) reread: Box<dyn Fn() -> source::Result<Reread> + Send + Sync>,
    pub(super) settled: Mutex<Settled>,
}

/// For each column that has needed it, and what it is cast to: its reading, or why it has none.
type Settled = HashMap<(Arc<str>, Kind), Result<Reading, String>>;

impl OpenFile {
    /// `name` is its path or URL.
    pub fn new(
        name: &str,
        notation: Arc<Notation>,
        reread: impl Fn() -> source::Result<Reread> + Send + Sync + 'static,
    ) -> Self {
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let mut folders: Vec<(String, _)> = Vec::new();
        for (key, value) in name.rsplit(std::path::is_separator).skip(1).filter_map(|it| it.split_once('=')) {
            let key = decoded(key);
            if !key.is_empty() && folders.iter().all(|(inner, _)| *inner != key) {
                folders.insert(0, (key, (!NULLS.contains(&value)).then(|| decoded(value))));
            }
        }
        Self { notation, folders, reread: Box::new(reread), settled: Mutex::default() }
    }

    /// `schema`, and then a column for each folder that it has none for.
    pub(super) fn with_folders(&self, schema: &SchemaRef) -> SchemaRef {
        if self.folders.is_empty() {
            return Arc::clone(schema);
        }
        let is_new = |key: &&String| !schema.fields().iter().any(|it| it.name().eq_ignore_ascii_case(key));
        let added = self.folders.iter().map(|(key, _)| key).filter(is_new).map(|key| {
            let field = Field::new(key, DataType::Utf8View, true);
            Arc::new(field.with_metadata([(FOLDER.to_owned(), String::new())].into()))
        });
        Arc::new(Schema::new(schema.fields().iter().cloned().chain(added).collect::<Vec<_>>()))
    }

    pub(super) fn folder(&self, key: &str) -> Option<&Option<String>> {
        self.folders.iter().find(|(known, _)| known == key).map(|(_, value)| value)
    }
}

pub(super) fn is_folder(field: &Field) -> bool {
    field.metadata().contains_key(FOLDER)
}

/// `json`, with a folder's `value` in the rows that have none.
pub(super) fn or_folder(json: &StringViewArray, value: Option<&str>) -> Result<StringViewArray> {
    let Some(nulls) = json.nulls() else { return Ok(json.clone()) };
    let mut text = String::new();
    match value {
        Some(value) => write_string(&mut text, value),
        None => text.push_str("null"),
    }
    let filled =
        zip(&BooleanArray::new(nulls.inner().clone(), None), json, &StringViewArray::new_scalar(text))?;
    Ok(as_string_view_array(&filled)?.clone())
}

//! A table's metadata, parsed and as the text of its file.
//!
//! The next file is this one with what a change has touched. So whatever the iceberg crate does not know is kept, and
//! a snapshot is turned into text only once.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::Read;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use iceberg::spec::{FormatVersion, MAIN_BRANCH, Snapshot, SnapshotReference, TableMetadata};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use uuid::Uuid;

use super::folders;
use super::ledger::Edits;
use super::stand_ins::{self, StandIns};
use crate::stored::check_version;
use crate::{Error, Result};

const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];
const LATEST_FORMAT: u32 = 3;
const SCHEMAS: &str = "schemas";
const SNAPSHOTS: &str = "snapshots";
const STATISTICS: &str = "statistics";
const PARTITION_STATISTICS: &str = "partition-statistics";
const REFS: &str = "refs";

pub(crate) struct Metadata {
    parsed: TableMetadata,
    /// Made when it is first needed, unless it came from a file.
    text: OnceLock<Text>,
    /// The columns of the current schema that `parsed` gives another type than they have.
    pub(crate) stand_ins: StandIns,
}

#[derive(Clone, Default)]
struct Text {
    fields: BTreeMap<String, Arc<RawValue>>,
    /// The fields whose items come and go one by one, each with the id of its schema or its snapshot.
    lists: BTreeMap<&'static str, Vec<(i64, Arc<RawValue>)>>,
}

impl Deref for Metadata {
    type Target = TableMetadata;

    fn deref(&self) -> &TableMetadata {
        &self.parsed
    }
}

impl From<TableMetadata> for Metadata {
    fn from(parsed: TableMetadata) -> Self {
        Self { parsed, text: OnceLock::new(), stand_ins: StandIns::new() }
    }
}

impl Metadata {
    /// Parses the file of `what`, which other engines may have compressed.
    pub(crate) fn parse(what: &str, file: &[u8]) -> Result<Self> {
        if file.starts_with(GZIP_MAGIC) {
            let mut json = Vec::new();
            MultiGzDecoder::new(file).read_to_end(&mut json).map_err(|error| Error::damaged(what, error))?;
            return Self::parse_json(what, &json);
        }
        Self::parse_json(what, file)
    }

    fn parse_json(what: &str, json: &[u8]) -> Result<Self> {
        let damaged = |error| Error::damaged(what, error);
        let text = Text::parse(json).map_err(damaged)?;
        let format = text.get("format-version").map_err(damaged)?.unwrap_or(1);
        check_version(&format!("the Iceberg metadata of {what}"), format, LATEST_FORMAT)?;

        let (mut known, mut replaced) = (text.clone(), HashMap::new());
        for (id, schema) in known.lists.get_mut(SCHEMAS).into_iter().flatten() {
            if let Some((json, found)) = stand_ins::replace(schema.get().as_bytes()) {
                *schema = RawValue::from_string(json).map_err(damaged)?.into();
                replaced.insert(*id, found);
            }
        }
        let known = (!replaced.is_empty()).then(|| known.to_bytes()).transpose().map_err(damaged)?;
        let parsed: TableMetadata =
            serde_json::from_slice(known.as_deref().unwrap_or(json)).map_err(damaged)?;
        let stand_ins = replaced.remove(&parsed.current_schema_id().into()).unwrap_or_default();
        Ok(Self { parsed, text: text.into(), stand_ins })
    }

    /// What `parsed`, a change of this, is as a file.
    pub(crate) fn next(&self, parsed: TableMetadata) -> Result<Self> {
        let text = self.text()?.after(&self.parsed, &parsed).map_err(unwritable)?;
        Ok(Self { parsed, text: text.into(), stand_ins: self.stand_ins.clone() })
    }

    /// The same with other properties. Its times stay, so no clock can make that fail.
    pub(crate) fn edited(&self, edits: Edits) -> Result<Self> {
        let (mut text, mut properties) = (self.text()?.clone(), self.properties().clone());
        let (set, removed) = edits.into_changes()?;
        properties.retain(|key, _| !removed.contains(key));
        properties.extend(set);
        let json = text.set("properties", &properties).and_then(|()| text.to_bytes()).map_err(unwritable)?;
        Self::parse_json(self.location(), &json)
    }

    /// The location and the content of its file, which follows the one at `previous`.
    pub(crate) fn file(&self, previous: Option<&str>) -> Result<(String, Bytes)> {
        let number = |location: &str| {
            location.rsplit('/').next()?.split('-').next()?.parse::<u32>().ok()?.checked_add(1)
        };
        let number = previous.and_then(number).unwrap_or(0);
        let location = format!("{}/{number:05}-{}.metadata.json", folders::metadata(self), Uuid::new_v4());
        Ok((location, self.text()?.to_bytes().map_err(unwritable)?.into()))
    }

    /// The tags and the branches, which the iceberg crate does not list.
    pub(crate) fn references(&self) -> Result<HashMap<String, SnapshotReference>> {
        let mut references = self.text()?.references().map_err(unwritable)?;
        point_main(&mut references, self);
        serde_json::from_value(references).map_err(|error| Error::damaged(self.location(), error))
    }

    fn text(&self) -> Result<&Text> {
        if let Some(text) = self.text.get() {
            return Ok(text);
        }
        let text =
            serde_json::to_vec(&self.parsed).and_then(|json| Text::parse(&json)).map_err(unwritable)?;
        Ok(self.text.get_or_init(|| text))
    }
}

fn unwritable(error: serde_json::Error) -> Error {
    Error::damaged("a table's metadata", error)
}

impl Text {
    fn parse(json: &[u8]) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "kebab-case")]
        struct Ids {
            snapshot_id: Option<i64>,
            schema_id: Option<i64>,
        }
        let mut text = Self { fields: serde_json::from_slice(json)?, lists: BTreeMap::new() };
        for name in [SCHEMAS, SNAPSHOTS, STATISTICS, PARTITION_STATISTICS] {
            let Some(items) = text.get::<Vec<Arc<RawValue>>>(name)? else { continue };
            let with_id = |item: Arc<RawValue>| {
                let Ids { snapshot_id, schema_id } = serde_json::from_str(item.get())?;
                Ok((snapshot_id.or(schema_id).unwrap_or(0), item))
            };
            text.lists.insert(name, items.into_iter().map(with_id).collect::<serde_json::Result<_>>()?);
            text.fields.remove(name);
        }
        Ok(text)
    }

    fn get<T: for<'a> Deserialize<'a>>(&self, name: &str) -> serde_json::Result<Option<T>> {
        self.fields.get(name).map_or(Ok(None), |json| serde_json::from_str(json.get()))
    }

    fn set(&mut self, name: &str, value: &impl Serialize) -> serde_json::Result<()> {
        self.fields.insert(name.to_owned(), to_raw_value(value)?.into());
        Ok(())
    }

    fn list(&mut self, name: &'static str) -> &mut Vec<(i64, Arc<RawValue>)> {
        self.fields.remove(name);
        self.lists.entry(name).or_default()
    }

    fn references(&self) -> serde_json::Result<Value> {
        Ok(self.get::<serde_json::Map<_, _>>(REFS)?.unwrap_or_default().into())
    }

    /// The text of `next`, given that this is the text of `base`.
    fn after(&self, base: &TableMetadata, next: &TableMetadata) -> serde_json::Result<Self> {
        let (mut text, format) = (self.clone(), next.format_version());
        text.set("last-updated-ms", &next.last_updated_ms())?;
        text.set("properties", next.properties())?;
        text.set("snapshot-log", &next.history())?;
        text.set("metadata-log", &next.metadata_log())?;
        if next.current_schema_id() != base.current_schema_id() {
            text.set_schemas(next)?;
        }
        for name in [SNAPSHOTS, STATISTICS, PARTITION_STATISTICS] {
            let is_expired = |id| next.snapshot_by_id(id).is_none() && base.snapshot_by_id(id).is_some();
            text.lists.get_mut(name).into_iter().for_each(|list| list.retain(|(id, _)| !is_expired(*id)));
        }
        if let Some(new) =
            next.current_snapshot().filter(|new| base.snapshot_by_id(new.snapshot_id()).is_none())
        {
            text.list(SNAPSHOTS).push((new.snapshot_id(), to_raw_value(&snapshot_json(new, format))?.into()));
            text.set("current-snapshot-id", &new.snapshot_id())?;
            let mut references = self.references()?;
            point_main(&mut references, next);
            text.set(REFS, &references)?;
        }
        if format >= FormatVersion::V2 {
            text.set("last-sequence-number", &next.last_sequence_number())?;
        }
        if format >= FormatVersion::V3 {
            text.set("next-row-id", &next.next_row_id())?;
        }
        Ok(text)
    }

    fn set_schemas(&mut self, next: &TableMetadata) -> serde_json::Result<()> {
        let listed: HashSet<i64> = self.list(SCHEMAS).iter().map(|(id, _)| *id).collect();
        for schema in next.schemas_iter().filter(|schema| !listed.contains(&schema.schema_id().into())) {
            self.list(SCHEMAS).push((schema.schema_id().into(), to_raw_value(schema)?.into()));
        }
        if next.format_version() == FormatVersion::V1 {
            self.set("schema", next.current_schema())?;
        }
        self.set("current-schema-id", &next.current_schema_id())?;
        self.set("last-column-id", &next.last_column_id())
    }

    fn to_bytes(&self) -> serde_json::Result<Vec<u8>> {
        #[derive(Serialize)]
        #[serde(untagged)]
        enum Field<'a> {
            Whole(&'a RawValue),
            List(Vec<&'a RawValue>),
        }
        let whole = self.fields.iter().map(|(name, json)| (name.as_str(), Field::Whole(json)));
        let lists = (self.lists.iter())
            .map(|(name, items)| (*name, Field::List(items.iter().map(|(_, json)| &**json).collect())));
        let texts = self.fields.values().chain(self.lists.values().flatten().map(|(_, json)| json));
        let mut file = Vec::with_capacity(texts.map(|json| json.get().len() + 1).sum::<usize>() + 1024);
        serde_json::to_writer(&mut file, &whole.chain(lists).collect::<BTreeMap<_, _>>()).map(|()| file)
    }
}

fn point_main(references: &mut Value, metadata: &TableMetadata) {
    if let Some(id) = metadata.current_snapshot_id() {
        if !references[MAIN_BRANCH].is_object() {
            references[MAIN_BRANCH] = json!({ "type": "branch" });
        }
        references[MAIN_BRANCH]["snapshot-id"] = json!(id);
    }
}

pub(crate) fn snapshot_json(snapshot: &Snapshot, format: FormatVersion) -> Value {
    let (first_row_id, added_rows) = snapshot.row_range().unzip();
    let fields = [
        ("snapshot-id", json!(snapshot.snapshot_id())),
        ("parent-snapshot-id", json!(snapshot.parent_snapshot_id())),
        ("sequence-number", json!((format >= FormatVersion::V2).then(|| snapshot.sequence_number()))),
        ("timestamp-ms", json!(snapshot.timestamp_ms())),
        ("manifest-list", json!(snapshot.manifest_list())),
        ("summary", json!(snapshot.summary())),
        ("schema-id", json!(snapshot.schema_id())),
        ("first-row-id", json!(first_row_id)),
        ("added-rows", json!(added_rows)),
    ];
    fields.into_iter().filter(|(_, value)| !value.is_null()).collect()
}

//! Where a table's new files go.

use iceberg::spec::TableMetadata;

/// The first of these that is set counts. The others are its earlier names.
const DATA: [&str; 3] = ["write.data.path", "write.object-storage.path", "write.folder-storage.path"];
const METADATA: [&str; 1] = ["write.metadata.path"];

pub(crate) fn data(table: &TableMetadata) -> String {
    set(table, &DATA).map_or_else(|| format!("{}/data", table.location()), str::to_owned)
}

pub(crate) fn metadata(table: &TableMetadata) -> String {
    set(table, &METADATA).map_or_else(|| format!("{}/metadata", table.location()), str::to_owned)
}

/// The folders that its properties name. Other tables may use them too.
pub(crate) fn chosen(table: &TableMetadata) -> impl Iterator<Item = &str> {
    set(table, &DATA).into_iter().chain(set(table, &METADATA))
}

fn set<'a>(table: &'a TableMetadata, names: &[&str]) -> Option<&'a str> {
    let mut folders = names.iter().filter_map(|&name| table.properties().get(name));
    folders.find(|folder| !folder.is_empty()).map(|folder| folder.trim_end_matches('/'))
}

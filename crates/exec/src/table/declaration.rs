//! What SQL declares about a table, kept in its properties.
//!
//! The stored schema is the truth about which columns exist, since other engines may change it. Properties are
//! keyed by column name and only refine it: a declared type, and its default, count only while the type
//! fits the stored one.

use datafusion_pipes_sql::types::field;
use std::fmt::Display;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::{Constraint, Constraints, Result, plan_datafusion_err, plan_err};
use datafusion_pipes_sql::statement::{Column, CreateTable, Storage, TableKey, TableOption, UpkeepOption};
use datafusion_pipes_sql::types::SqlType;
use datafusion_pipes_table::{Format, Table, TableSpec, UpkeepSettings};
use itertools::Itertools;

use super::{encoding, partitioning};

const MAX_COLUMNS: usize = 10_000;

const VERSION: &str = "pipes.sql.version";
const CURRENT_VERSION: &str = "1";
const TYPE_OF: &str = "pipes.sql.type.";
const DEFAULT_OF: &str = "pipes.sql.default.";
const COMMENT_OF: &str = "pipes.sql.comment.";
const KEY: &str = "pipes.sql.primary-key";
const KEY_RELY: &str = "pipes.sql.primary-key-rely";
const ERROR_LOGGING: &str = "pipes.sql.error-logging";
const SCHEMA_EVOLUTION: &str = "pipes.sql.schema-evolution";
/// Iceberg's own name for it.
const COMMENT: &str = "comment";

/// A property to set or, without a value, to remove.
pub(super) type Property = (String, Option<String>);

/// A table's primary key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PrimaryKey {
    /// The positions of its columns.
    pub columns: Vec<usize>,
    /// Whether plans may trust that it is unique.
    pub rely: bool,
}

#[derive(Debug)]
pub(super) struct Declaration {
    pub(super) columns: Vec<Column>,
    pub(super) schema: SchemaRef,
    pub(super) key: Option<PrimaryKey>,
    pub(super) constraints: Constraints,
    pub(super) error_logging: Option<bool>,
    pub(super) schema_evolution: bool,
    pub(super) comment: Option<String>,
}

impl Declaration {
    pub(super) fn read(table: &Table) -> Result<Self> {
        let (stored, properties) = (table.schema(), table.properties());
        if let Some(version) = properties.get(VERSION).filter(|version| *version != CURRENT_VERSION) {
            return plan_err!(
                "the table's columns are declared in format {version}, and this release reads \
                 {CURRENT_VERSION}; upgrade datafusion-pipes"
            );
        }
        let flag = |key| properties.get(key).and_then(|value| value.parse::<bool>().ok());
        let columns = (0..stored.fields().len()).map(|index| read_column(table, index)).collect();
        // Part of a key is not unique, so the key goes when another engine drops one of its columns.
        let key = properties
            .get(KEY)
            .and_then(|names| serde_json::from_str::<Vec<String>>(names).ok())
            .and_then(|names| names.iter().map(|name| stored.index_of(name).ok()).collect())
            .map(|columns| PrimaryKey { columns, rely: flag(KEY_RELY) == Some(true) })
            .or_else(|| table.identifier_columns().map(|columns| PrimaryKey { columns, rely: true }));
        Ok(Self {
            error_logging: flag(ERROR_LOGGING),
            schema_evolution: flag(SCHEMA_EVOLUTION) == Some(true),
            comment: properties.get(COMMENT).cloned(),
            ..Self::new(columns, key)
        })
    }

    pub(super) fn new(columns: Vec<Column>, key: Option<PrimaryKey>) -> Self {
        let fields = columns
            .iter()
            .map(|column| field(&column.name, column.sql_type.arrow_type()).with_nullable(column.nullable));
        let trusted =
            key.iter().filter(|key| key.rely).map(|key| Constraint::PrimaryKey(key.columns.clone()));
        Self {
            schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            constraints: Constraints::new_unverified(trusted.collect()),
            columns,
            key,
            error_logging: None,
            schema_evolution: false,
            comment: None,
        }
    }
}

/// A column that another engine made goes by its name in lower case, as unquoted names do, unless that is ambiguous.
fn read_column(table: &Table, index: usize) -> Column {
    let stored = table.schema();
    let field = stored.field(index);
    let is_declared = |name: &&str| table.properties().contains_key(&format!("{TYPE_OF}{name}"));
    let own_name = field.name().as_str();
    let declared_as =
        [own_name].into_iter().chain(table.former_names(index)).find(is_declared).unwrap_or(own_name);
    let property = |prefix| table.properties().get(&format!("{prefix}{declared_as}"));
    let declared = property(TYPE_OF)
        .and_then(|text| text.parse::<SqlType>().ok())
        .filter(|sql_type| encoding::is_stored_as(sql_type, field.data_type()));
    let default =
        declared.as_ref().and(property(DEFAULT_OF)).cloned().or_else(|| write_default(table, index));
    let folded = field.name().to_ascii_lowercase();
    let namesakes =
        || stored.fields().iter().filter(|other| other.name().eq_ignore_ascii_case(&folded)).count();
    let is_folded = !is_declared(&own_name) && folded != *field.name() && namesakes() == 1;
    let nearest =
        || if table.holds_uuids(index) { SqlType::TEXT } else { encoding::nearest_type(field.data_type()) };
    Column {
        spelling: is_folded.then(|| field.name().clone()),
        name: if is_folded { folded } else { field.name().clone() },
        sql_type: declared.unwrap_or_else(nearest),
        nullable: field.is_nullable(),
        default,
        comment: property(COMMENT_OF).cloned(),
    }
}

/// The default that another engine gave a column, as SQL.
fn write_default(table: &Table, index: usize) -> Option<String> {
    let json = table.write_default(index)?.to_string();
    Some(format!("PARSE_JSON('{}')", json.replace('\\', "\\\\").replace('\'', "''")))
}

/// Checks a `CREATE TABLE`, all but its defaults, and says what to store for it.
pub fn table_spec(create: &CreateTable) -> Result<TableSpec> {
    if create.columns.is_empty() {
        return plan_err!("table {} needs at least one column", create.name);
    }
    check_columns(&create.columns)?;
    let mut properties = vec![version_property()];
    properties.extend(create.columns.iter().flat_map(column_properties));
    properties.extend(create.options.iter().map(option_property));
    if let Some(key) = &create.key {
        properties.extend(key_properties(key, &create.columns, &create.name)?);
    }
    Ok(TableSpec {
        schema: Schema::new(create.columns.iter().map(encoding::stored_field).collect::<Vec<_>>()),
        properties: properties.into_iter().filter_map(|(key, value)| Some((key, value?))).collect(),
        format: match &create.storage {
            Storage::Iceberg => Format::Iceberg,
            Storage::Parquet { location } => Format::Parquet { location: location.clone() },
        },
        partition_by: partitioning::stored_terms(&create.partition_by, &create.columns)?,
    })
}

/// False if another engine created the table, or added a column to it.
pub(super) fn declares_all(table: &Table) -> bool {
    table
        .schema()
        .fields()
        .iter()
        .all(|field| table.properties().contains_key(&format!("{TYPE_OF}{}", field.name())))
}

pub(super) fn declares_key(table: &Table) -> bool {
    table.properties().contains_key(KEY)
}

/// Checks the key of a table with these columns.
pub(super) fn key_properties(
    key: &TableKey,
    columns: &[Column],
    table: impl Display,
) -> Result<[Property; 2]> {
    let find = |name: &String| {
        let column = columns.iter().find(|column| column.name == *name || column.stored_name() == name);
        column.ok_or_else(|| {
            plan_datafusion_err!("the primary key names {name}, which is no column of {table}")
        })
    };
    let columns = key.columns.iter().map(find).collect::<Result<Vec<_>>>()?;
    check_columns(columns.iter().copied())?;
    let names: serde_json::Value = columns.into_iter().map(Column::stored_name).collect();
    Ok([(KEY.into(), Some(names.to_string())), (KEY_RELY.into(), Some(key.rely.to_string()))])
}

/// Refuses too many columns, and two of one name.
pub(crate) fn check_columns<'a>(columns: impl IntoIterator<Item = &'a Column>) -> Result<()> {
    let names: Vec<_> = columns.into_iter().map(|column| &column.name).collect();
    match names.iter().duplicates().next() {
        Some(name) => plan_err!("column {name} would appear twice"),
        None if names.len() > MAX_COLUMNS => {
            plan_err!(
                "a table has at most {MAX_COLUMNS} columns; keep the rarer values in one VARIANT column"
            )
        }
        None => Ok(()),
    }
}

pub(super) fn version_property() -> Property {
    (VERSION.into(), Some(CURRENT_VERSION.into()))
}

pub(super) fn column_properties(column: &Column) -> [Property; 3] {
    [
        (TYPE_OF, Some(column.sql_type.to_string())),
        (DEFAULT_OF, column.default.clone()),
        (COMMENT_OF, column.comment.clone()),
    ]
    .map(|(prefix, value)| (format!("{prefix}{}", column.stored_name()), value))
}

pub(super) fn option_property(option: &TableOption) -> Property {
    match option {
        TableOption::ErrorLogging(on) => (ERROR_LOGGING.into(), on.map(|on| on.to_string())),
        TableOption::SchemaEvolution(on) => (SCHEMA_EVOLUTION.into(), on.map(|on| on.to_string())),
        TableOption::Comment(text) => (COMMENT.into(), text.clone()),
        TableOption::Upkeep(option) => upkeep_property(*option),
        // There is nothing to turn on.
        TableOption::ChangeTracking => version_property(),
    }
}

fn upkeep_property(option: UpkeepOption) -> Property {
    let (key, number) = match option {
        UpkeepOption::Enabled(on) => return (UpkeepSettings::ENABLED.into(), on.map(|on| on.to_string())),
        UpkeepOption::MinSnapshots(count) => (UpkeepSettings::MIN_SNAPSHOTS, count),
        UpkeepOption::SnapshotRetention(time) => (UpkeepSettings::SNAPSHOT_RETENTION, time),
        UpkeepOption::FileRetention(time) => (UpkeepSettings::FILE_RETENTION, time),
        UpkeepOption::MaxFollowerLag(time) => (UpkeepSettings::MAX_FOLLOWER_LAG, time),
        UpkeepOption::MaxFollowerSnapshots(count) => (UpkeepSettings::MAX_FOLLOWER_SNAPSHOTS, count),
        UpkeepOption::TargetFileSize(bytes) => (UpkeepSettings::TARGET_FILE_SIZE, bytes),
    };
    (key.into(), number.map(|number| number.to_string()))
}

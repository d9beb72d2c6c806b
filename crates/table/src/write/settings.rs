//! How a table's properties say that its data files are to be written.

use std::collections::HashMap;
use std::str::FromStr;

use parquet::basic::{BrotliLevel, Compression, GzipLevel, ZstdLevel};

use crate::metadata::metrics::Mode;
use crate::{Error, Result, Table};

const CODEC: &str = "write.parquet.compression-codec";
const LEVEL: &str = "write.parquet.compression-level";
const METRICS: &str = "write.metadata.metrics.default";
const COLUMN_METRICS: &str = "write.metadata.metrics.column.";
const COLUMNS_WITH_METRICS: &str = "write.metadata.metrics.max-inferred-column-defaults";
const DEFAULT_ZSTD_LEVEL: u32 = 1;
/// A Parquet table publishes a file by copying it, and S3 copies no more than 5 GiB at once.
const MAX_FILE_BYTES: u64 = 4 << 30;

pub(super) struct Settings {
    pub(super) compression: Compression,
    /// A file ends once it is about this large.
    pub(super) file_bytes: u64,
    /// By field id. Any other field has all its metrics.
    pub(super) metrics: HashMap<i32, Mode>,
}

#[derive(Clone, Copy)]
enum Codec {
    None,
    Snappy,
    Gzip,
    Lz4,
    Brotli,
    Zstd,
}

impl FromStr for Codec {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        Ok(match name {
            "uncompressed" | "none" => Self::None,
            "snappy" => Self::Snappy,
            "gzip" => Self::Gzip,
            "lz4" | "lz4_raw" => Self::Lz4,
            "brotli" => Self::Brotli,
            "zstd" => Self::Zstd,
            _ => return Err(()),
        })
    }
}

impl Settings {
    pub(super) fn of(table: &Table) -> Result<Self> {
        let file_bytes = table.target_file_size()?.min(MAX_FILE_BYTES);
        Ok(Self { compression: compression(table)?, file_bytes, metrics: metrics(table)? })
    }
}

fn compression(table: &Table) -> Result<Compression> {
    let level = || table.setting::<u32>(LEVEL);
    let chosen = match table.setting(CODEC)?.unwrap_or(Codec::Zstd) {
        Codec::None => Ok(Compression::UNCOMPRESSED),
        Codec::Snappy => Ok(Compression::SNAPPY),
        Codec::Lz4 => Ok(Compression::LZ4_RAW),
        Codec::Gzip => level()?.map_or(Ok(GzipLevel::default()), GzipLevel::try_new).map(Compression::GZIP),
        Codec::Brotli => {
            level()?.map_or(Ok(BrotliLevel::default()), BrotliLevel::try_new).map(Compression::BROTLI)
        }
        Codec::Zstd => {
            ZstdLevel::try_new(level()?.unwrap_or(DEFAULT_ZSTD_LEVEL) as i32).map(Compression::ZSTD)
        }
    };
    chosen.map_err(|error| Error::Invalid(format!("property {LEVEL} of table {}: {error}", table.name())))
}

fn metrics(table: &Table) -> Result<HashMap<i32, Mode>> {
    let (schema, mut modes) = (&table.columns().iceberg, HashMap::new());
    let ids = || {
        let fields = schema.field_id_to_fields().iter().filter(|(_, field)| field.field_type.is_primitive());
        fields.map(|(id, _)| *id).collect::<std::collections::BTreeSet<_>>().into_iter()
    };
    match (table.setting(METRICS)?, table.setting(COLUMNS_WITH_METRICS)?) {
        (Some(mode), _) => modes.extend(ids().map(|id| (id, mode))),
        (None, Some(most)) => modes.extend(ids().skip(most).map(|id| (id, Mode::None))),
        (None, None) => {}
    }
    for key in table.properties().keys() {
        if let Some(id) = key.strip_prefix(COLUMN_METRICS).and_then(|name| schema.field_id_by_name(name)) {
            modes.extend(table.setting(key)?.map(|mode| (id, mode)));
        }
    }
    Ok(modes)
}

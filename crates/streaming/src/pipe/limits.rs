//! The most that a pipe or a streaming query takes on.

use std::any::Any;

use datafusion::common::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};
use datafusion::common::{Result, config_datafusion_err, config_err};
use datafusion_pipes_source as source;
use datafusion_pipes_sql::quantity::parse_size;
use serde::{Deserialize, Serialize};

/// The settings `pipes.max_*`, each under its own name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// How many dimensions a plan may join.
    pub max_dimensions: usize,
    /// How much memory one of those may take.
    pub max_dimension_bytes: usize,
    /// How large a record may be.
    pub max_record_bytes: usize,
    /// How deep a record's arrays and objects may nest.
    pub max_nesting: usize,
    /// How many rows one record may flatten to.
    pub max_rows_per_record: usize,
    /// How large a compressed file may become.
    pub max_decompressed_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        let files = source::Limits::default();
        Self {
            max_dimensions: 4,
            max_dimension_bytes: 1 << 30,
            max_record_bytes: files.max_record_bytes,
            max_nesting: 512,
            max_rows_per_record: 10_000_000,
            max_decompressed_bytes: files.max_decompressed_bytes,
        }
    }
}

impl Limits {
    /// Those that a session has set for its queries.
    pub(crate) fn of(config: &ConfigOptions) -> Self {
        config.extensions.get().copied().unwrap_or_default()
    }

    /// Those that the reader of a file enforces.
    pub fn of_files(self) -> source::Limits {
        let Self { max_record_bytes, max_decompressed_bytes, .. } = self;
        source::Limits { max_record_bytes, max_decompressed_bytes, ..<_>::default() }
    }

    /// Sets the limit `name` to a size such as `64 MiB`, or fails with a description of the values that it takes.
    pub fn set_limit(&mut self, name: &str, value: &str) -> Result<(), String> {
        let up_to = |most: u64| {
            let limit = parse_size(value).ok().map(u64::from).filter(|limit| *limit <= most);
            limit.ok_or_else(|| format!("a whole number from 1 to {most}"))
        };
        match name {
            "max_dimensions" => self.max_dimensions = up_to(64)? as usize,
            "max_dimension_bytes" => self.max_dimension_bytes = up_to(usize::MAX as u64)? as usize,
            // Offsets into a chunk, and into its rows, are 32 bits wide.
            "max_record_bytes" => self.max_record_bytes = up_to(1 << 30)? as usize,
            "max_rows_per_record" => self.max_rows_per_record = up_to(1 << 30)? as usize,
            "max_nesting" => self.max_nesting = up_to(4096)? as usize,
            "max_decompressed_bytes" => self.max_decompressed_bytes = up_to(u64::MAX)?,
            _ => return Err("no value, as there is no such limit".to_owned()),
        }
        Ok(())
    }
}

impl ConfigExtension for Limits {
    const PREFIX: &'static str = "pipes";
}

/// Lets the host's `SET` change the limits of its own queries over a streaming source.
impl ExtensionOptions for Limits {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(*self)
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let name = key.strip_prefix("pipes.").unwrap_or(key);
        if !name.starts_with("max_") || name == "max_decompressed_bytes" {
            return config_err!(
                "pipes.{name} is no setting of the host's queries; set it through Pipes::sql"
            );
        }
        self.set_limit(name, value)
            .map_err(|takes| config_datafusion_err!("pipes.{name} takes {takes}, not '{value}'"))
    }

    /// None, so that the host's `SHOW ALL` gives what it did.
    fn entries(&self) -> Vec<ConfigEntry> {
        Vec::new()
    }
}

//! What a table's properties, and the features of another engine's table, allow us to do to it.

use std::str::FromStr;

use crate::{Error, Result, Table};

/// Other engines set this to false when a table shares its files with another.
const MAY_DELETE: &str = "gc.enabled";
pub(crate) const DELETE_OLD_METADATA: &str = "write.metadata.delete-after-commit.enabled";
pub(crate) const TARGET_FILE_SIZE: &str = "write.target-file-size-bytes";
const DEFAULT_TARGET_FILE_SIZE: u64 = 128 << 20;
const ENCRYPTION_KEY: &str = "encryption.key-id";
const LOCATION_PROVIDER: &str = "write.location-provider.impl";

impl Table {
    /// The parsed value of a property, if the table has it.
    pub(crate) fn setting<T: FromStr>(&self, key: &str) -> Result<Option<T>> {
        let parse = |text: &String| {
            text.trim().to_ascii_lowercase().parse().map_err(|_| {
                Error::Invalid(format!(
                    "property {key} of table {} cannot be '{text}'; set it anew, or unset it",
                    self.name()
                ))
            })
        };
        self.properties().get(key).map(parse).transpose()
    }

    pub(crate) fn target_file_size(&self) -> Result<u64> {
        Ok(self.setting(TARGET_FILE_SIZE)?.unwrap_or(DEFAULT_TARGET_FILE_SIZE))
    }

    /// Fails if files that this table no longer needs may be another's.
    pub(crate) fn check_owns_its_files(&self) -> Result<()> {
        if self.setting(MAY_DELETE)? == Some(false) {
            return Err(self.unsupported(&format!(
                "has {MAY_DELETE} = false, so none of its snapshots or files may be removed; \
                 unset that with the engine that set it"
            )));
        }
        self.check_is_no_copy()
    }

    /// Fails if it cannot be given a data file or a manifest as its owner expects them.
    pub(crate) fn check_takes_files(&self) -> Result<()> {
        self.check_is_not_encrypted()?;
        self.check_lacks(LOCATION_PROVIDER, "only that Java class knows where its files go")?;
        self.check_knows_its_types()
    }

    pub(crate) fn check_is_not_encrypted(&self) -> Result<()> {
        self.check_lacks(ENCRYPTION_KEY, "this release can neither encrypt nor decrypt its files")
    }

    fn check_lacks(&self, key: &str, why: &str) -> Result<()> {
        if self.properties().contains_key(key) {
            return Err(
                self.unsupported(&format!("has the property {key}, and {why}; use another engine for it"))
            );
        }
        Ok(())
    }

    /// Fails if its schema cannot be written again, since a column is read as another type than it has.
    pub(crate) fn check_knows_its_types(&self) -> Result<()> {
        let Some((&id, data_type)) = self.metadata().stand_ins.first_key_value() else { return Ok(()) };
        let column = self.columns().iceberg.name_by_field_id(id).unwrap_or_default();
        Err(self.unsupported(&format!(
            "has the column {column} of Iceberg's type {data_type}, which this release can only read; \
             change the table with another engine"
        )))
    }

    /// Whether metadata files stay once they leave the log. As in Iceberg they do, unless we created the table.
    pub(crate) fn keeps_old_metadata(&self) -> bool {
        match self.setting::<bool>(DELETE_OLD_METADATA) {
            Ok(None) => self.ledger().created_in.is_none(),
            Ok(Some(deletes)) => !deletes,
            Err(_) => true,
        }
    }
}

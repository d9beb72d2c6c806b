//! Lists of files that nothing needs, and that wait for their last readers.
//!
//! A list says that no version since its time leads to its files. That stays true, so lists need no commit and no
//! lock, and one that is lost or torn only makes its files wait again.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::made_on_ms;
use crate::storage::{if_present, name_of};
use crate::stored::{parse_versioned, to_compressed_json};
use crate::{Error, Result, Table};

const VERSION: u32 = 1;
const PREFIX: &str = "unused-";
const SUFFIX: &str = ".json.zst";

#[derive(Serialize, Deserialize)]
struct List {
    version: u32,
    names: Vec<String>,
}

/// When the list at this location was made; `None` for any other file.
pub(super) fn listed_on_ms(location: &str) -> Option<i64> {
    made_on_ms(name_of(location).strip_prefix(PREFIX)?.strip_suffix(SUFFIX)?.parse().ok()?)
}

impl Table {
    pub(super) async fn read_waiting(&self, location: &str) -> Result<Vec<String>> {
        let Some(bytes) = if_present(self.storage().read(location).await)? else { return Ok(Vec::new()) };
        let json = zstd::decode_all(&*bytes).unwrap_or_default();
        match parse_versioned::<List>(location, &json, VERSION) {
            Err(Error::Damaged(..)) => Ok(Vec::new()),
            list => Ok(list?.names),
        }
    }

    pub(super) async fn write_waiting(&self, names: Vec<String>) -> Result<()> {
        let location =
            format!("{}/{PREFIX}{}{SUFFIX}", self.warehouse.segment_folder(self.uuid()), Uuid::now_v7());
        let bytes = to_compressed_json(&location, &List { version: VERSION, names })?;
        self.storage().write_all(&[(location, bytes)]).await
    }
}

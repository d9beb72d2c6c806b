//! Finds pipes by name, including the one that every table has without defining it.
//!
//! The default pipe of `orders` is `orders-STREAMING`. It is never stored: its definition follows from its
//! table, and its id is the table's, so it goes when the table does.

use chrono::DateTime;
use datafusion::common::TableReference;
use datafusion::common::utils::quote_identifier;
use datafusion_pipes_sql::statement::CopyInto;
use datafusion_pipes_sql::types::Settings;
use datafusion_pipes_streaming::pipe::BinaryText;
use datafusion_pipes_table::Table;

use crate::context::definitions::{Definitions, PipeDefinition};
use crate::context::{Context, ObjectName};
use crate::error::{Error, ErrorKind, Result};

const SUFFIX: &str = "-STREAMING";

/// The table's part of `name`, if that is the name of a default pipe.
fn table_part(name: &str) -> Option<&str> {
    let (table, suffix) = name.split_at_checked(name.len().checked_sub(SUFFIX.len())?)?;
    suffix.eq_ignore_ascii_case(SUFFIX).then_some(table)
}

impl ObjectName {
    pub(crate) fn is_default_pipe(&self) -> bool {
        table_part(&self.name).is_some()
    }

    fn default_pipe(&self) -> Self {
        Self { name: format!("{}{SUFFIX}", self.name), ..self.clone() }
    }
}

impl PipeDefinition {
    /// A pipeline is never a default pipe, even if it has such a name.
    pub(crate) fn is_default_pipe(&self) -> bool {
        self.reads.is_none() && self.name.is_default_pipe()
    }

    pub(crate) fn binary_text(&self) -> BinaryText {
        if self.is_default_pipe() { BinaryText::Base64 } else { BinaryText::Hex }
    }
}

impl Context {
    /// Resolves a pipe's name as a caller writes it: as in SQL, except that a default pipe's needs no quotes.
    pub(crate) async fn pipe_name(&self, text: &str) -> Result<ObjectName> {
        match table_part(text) {
            Some(table) => Ok(self.resolve_text(table)?.default_pipe()),
            None => self.canonical_pipe_name(self.resolve_text(text)?).await,
        }
    }

    /// Resolves a pipe's name in a statement.
    pub(crate) async fn resolve_pipe(&self, name: &TableReference) -> Result<ObjectName> {
        self.canonical_pipe_name(self.resolve(name)?).await
    }

    /// Snowflake's clients write `"ORDERS-STREAMING"` for the table that is `orders` here.
    async fn canonical_pipe_name(&self, name: ObjectName) -> Result<ObjectName> {
        let Some(table) = table_part(&name.name) else { return Ok(name) };
        let mut table = ObjectName { name: table.to_owned(), ..name };
        if self.table(&table).await?.is_none() {
            table.name.make_ascii_lowercase();
        }
        Ok(table.default_pipe())
    }

    /// The current definition of the pipe called `name`.
    pub(crate) async fn pipe(&self, name: &ObjectName) -> Result<PipeDefinition> {
        self.find_pipe(&*self.definitions().await?, name).await
    }

    pub(crate) async fn find_pipe(
        &self,
        definitions: &Definitions,
        name: &ObjectName,
    ) -> Result<PipeDefinition> {
        if let Some(pipe) = definitions.pipes.get(name) {
            return Ok(pipe.clone());
        }
        let table =
            ObjectName { name: table_part(&name.name).unwrap_or(&name.name).to_owned(), ..name.clone() };
        match self.table(&table).await? {
            Some(found) if name.is_default_pipe() => self.default_pipe(found.table()),
            None if name.is_default_pipe() => Err(Error::not_found("table", &table)),
            Some(_) => Err(Error::new(
                ErrorKind::NotFound,
                format!(
                    "pipe {name} does not exist, but a table does; to match keys to its columns, use its default pipe {name}{SUFFIX}"
                ),
            )),
            None => Err(Error::new(
                ErrorKind::NotFound,
                format!("pipe {name} does not exist; SHOW PIPES lists those that do"),
            )),
        }
    }

    pub(crate) fn default_pipe_settings(&self) -> Settings {
        let session = self.session.read();
        session.channel_settings.as_ref().unwrap_or(&session.settings).clone()
    }

    /// Keeps the default pipes' settings as they are now, so that no later `SET` changes what a producer's records mean.
    pub(crate) fn fix_default_pipe_settings(&self) {
        let session = &mut *self.session.write();
        session.channel_settings.get_or_insert_with(|| session.settings.clone());
    }

    pub(crate) fn default_pipe(&self, table: &Table) -> Result<PipeDefinition> {
        let target = ObjectName::from(table.name());
        let copy = CopyInto::parse(&format!(
            "COPY INTO {} FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING')) MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE",
            quote_identifier(&target.name)
        ))?;
        Ok(PipeDefinition {
            id: table.uuid(),
            name: target.default_pipe(),
            copy,
            default_schema: target.schema.clone(),
            target,
            settings: self.default_pipe_settings(),
            paused: false,
            comment: None,
            reads: None,
            created_on: DateTime::UNIX_EPOCH,
        })
    }
}

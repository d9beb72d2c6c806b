//! `CREATE TABLE` and `ALTER TABLE`.

use datafusion::common::{Result, TableReference, not_impl_err, plan_err};
use datafusion::sql::sqlparser::ast::Query;
use datafusion::sql::sqlparser::dialect::{Dialect, Precedence};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::{OnExisting, PartitionTerm, Statement, UpkeepOption};
use crate::dialect::DIALECT;
use crate::types::SqlType;

/// `CREATE TABLE name (columns) options`
#[derive(Debug, Clone)]
pub struct CreateTable {
    /// The table's name.
    pub name: TableReference,
    /// What to do if the name is taken.
    pub on_existing: OnExisting,
    /// Its columns.
    pub columns: Vec<Column>,
    /// Its primary key.
    pub key: Option<TableKey>,
    /// The options that were given.
    pub options: Vec<TableOption>,
    /// How its rows are kept.
    pub storage: Storage,
    /// What its rows are partitioned by.
    pub partition_by: Vec<PartitionTerm>,
}

/// `CREATE TABLE name [(columns)] options AS query`
#[derive(Debug, Clone)]
pub struct CreateTableAs {
    /// The table, with no columns unless their types were written.
    pub table: CreateTable,
    /// Names for the query's columns, if they were written without types.
    pub names: Option<Vec<String>>,
    /// Its rows.
    pub query: Box<Query>,
}

/// A column as SQL declares it.
#[derive(Debug, Clone, PartialEq)]
pub struct Column {
    /// Its name.
    pub name: String,
    /// Its type.
    pub sql_type: SqlType,
    /// False for `NOT NULL`.
    pub nullable: bool,
    /// The SQL text of its default.
    pub default: Option<String>,
    /// Its comment.
    pub comment: Option<String>,
    /// How another engine spelled its name, if not in lower case.
    pub spelling: Option<String>,
}

impl Column {
    /// A nullable column with no default.
    pub fn new(name: impl Into<String>, sql_type: SqlType) -> Self {
        Self { name: name.into(), sql_type, nullable: true, default: None, comment: None, spelling: None }
    }

    /// Its name in the stored schema.
    pub fn stored_name(&self) -> &str {
        self.spelling.as_ref().unwrap_or(&self.name)
    }
}

/// `PRIMARY KEY (columns) [RELY]`
#[derive(Debug, Clone)]
pub struct TableKey {
    /// The names of its columns.
    pub columns: Vec<String>,
    /// Whether plans may trust that it is unique.
    pub rely: bool,
}

/// A table option with its value, or `None` to unset it.
#[derive(Debug, Clone)]
pub enum TableOption {
    /// `ERROR_LOGGING`
    ErrorLogging(Option<bool>),
    /// `ENABLE_SCHEMA_EVOLUTION`
    SchemaEvolution(Option<bool>),
    /// `COMMENT`
    Comment(Option<String>),
    /// `CHANGE_TRACKING = TRUE`, which holds for every table.
    ChangeTracking,
    /// `UPKEEP`, or one of its settings
    Upkeep(UpkeepOption),
}

/// The `WITH` clause of `CREATE TABLE`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Storage {
    /// An Iceberg table in the warehouse.
    Iceberg,
    /// Plain Parquet files.
    Parquet {
        /// Their folder or URL.
        location: String,
    },
}

/// What `ALTER TABLE` does.
#[derive(Debug, Clone)]
#[expect(missing_docs, reason = "each field is named for the clause that it holds")]
pub enum TableChange {
    /// `ADD COLUMN`
    AddColumns { columns: Vec<Column>, if_not_exists: bool },
    /// `DROP COLUMN`
    DropColumns { names: Vec<String>, if_exists: bool },
    /// `ADD PRIMARY KEY`
    AddKey(TableKey),
    /// `SET` or `UNSET`
    Options(Vec<TableOption>),
}

impl Cursor<'_> {
    /// What follows `CREATE [OR REPLACE] TABLE`.
    pub(super) fn create_table(&mut self, or_replace: bool) -> Result<Statement> {
        let on_existing = self.on_existing(or_replace)?;
        let name = self.name()?;
        if let Some(form @ ("LIKE" | "CLONE")) = self.word(0).as_deref() {
            return not_impl_err!("CREATE TABLE ... {form} is not supported; use CREATE TABLE ... AS SELECT");
        }
        self.take("COPY GRANTS");
        let mut keys = Vec::new();
        let (mut items, mut names, mut query) = (Vec::new(), None, None);
        if *self.peek(0) == Token::LParen && matches!(self.peek(2), Token::Comma | Token::RParen) {
            names = Some(self.identifiers()?);
        } else if *self.peek(0) == Token::LParen {
            items = self.parenthesized(|cursor| cursor.list(|cursor| cursor.column_or_key(&mut keys)))?;
        }
        if keys.len() > 1 {
            return plan_err!(
                "table {name} has several primary keys; write one composite key as PRIMARY KEY (a, b)"
            );
        }
        let (mut storage, mut partition_by, mut options) = (Storage::Iceberg, Vec::new(), Vec::new());
        self.options(|cursor, option| {
            match option {
                "COPY" => cursor.expect("GRANTS")?,
                "WITH" => storage = cursor.parenthesized(Cursor::storage)?,
                "AS" => query = Some(cursor.parser.parse_query()?),
                "PARTITION" | "PARTITIONED" if partition_by.is_empty() => {
                    partition_by = cursor.partition_by()?;
                }
                "PARTITION" | "PARTITIONED" => return plan_err!("PARTITION BY is given twice"),
                "CLUSTER" => {
                    return not_impl_err!("CLUSTER BY is not supported; use PARTITION BY, or leave it out");
                }
                _ => options.push(cursor.table_option(option, true)?),
            }
            Ok(())
        })?;
        let items_are_missing = items.is_empty();
        let columns = items.into_iter().flatten().collect();
        let table =
            CreateTable { name, on_existing, columns, key: keys.pop(), options, storage, partition_by };
        match query {
            Some(query) => Ok(Statement::CreateTableAs(CreateTableAs { table, names, query })),
            None if items_are_missing => {
                plan_err!("table {} needs columns with their types, or AS and a query", table.name)
            }
            None => Ok(Statement::CreateTable(table)),
        }
    }

    fn column_or_key(&mut self, keys: &mut Vec<TableKey>) -> Result<Option<Column>> {
        if self.take_primary_key()? {
            keys.push(self.key_columns()?);
            return Ok(None);
        }
        if self.at("FOREIGN KEY") || (self.at("UNIQUE") || self.at("CHECK")) && *self.peek(1) == Token::LParen
        {
            return refuse_constraint();
        }
        self.column(keys).map(Some)
    }

    /// `[CONSTRAINT name] PRIMARY KEY`
    fn take_primary_key(&mut self) -> Result<bool> {
        if !self.take("CONSTRAINT") {
            return Ok(self.take("PRIMARY KEY"));
        }
        self.identifier()?;
        if self.take("PRIMARY KEY") { Ok(true) } else { refuse_constraint() }
    }

    /// What follows `PRIMARY KEY` where it is no part of a column.
    fn key_columns(&mut self) -> Result<TableKey> {
        let columns = self.identifiers()?;
        Ok(TableKey { columns, rely: self.rely() })
    }

    fn rely(&mut self) -> bool {
        self.take("NOT ENFORCED");
        let rely = !self.take("NORELY") && self.take("RELY");
        self.take("NOT ENFORCED");
        rely
    }

    fn column(&mut self, keys: &mut Vec<TableKey>) -> Result<Column> {
        let mut column = Column::new(self.identifier()?, self.sql_type()?);
        while let Some(word) = self.word(0) {
            if self.take("NOT NULL") {
                column.nullable = false;
            } else if column.nullable && self.take("NULL") {
                // Nullable is the default.
            } else if column.default.is_none() && self.take("DEFAULT") {
                column.default = Some(self.default()?);
            } else if column.comment.is_none() && self.take("COMMENT") {
                column.comment = Some(self.string()?);
            } else if self.take_primary_key()? {
                keys.push(TableKey { columns: vec![column.name.clone()], rely: self.rely() });
            } else {
                return not_impl_err!(
                    "{word} is not supported on column {}; a column takes NOT NULL, DEFAULT, COMMENT and \
                     PRIMARY KEY [RELY], once each",
                    column.name
                );
            }
        }
        Ok(column)
    }

    /// The text of a default. It ends before `NOT NULL`, which the parser would take for a test.
    fn default(&mut self) -> Result<String> {
        let precedence = DIALECT.prec_value(Precedence::Is);
        Ok(self.with_text(|cursor| Ok(cursor.parser.parse_subexpr(precedence)?))?.1)
    }

    fn table_option(&mut self, option: &str, set: bool) -> Result<TableOption> {
        if let Some(option) = self.upkeep_option(option, set)? {
            return Ok(TableOption::Upkeep(option));
        }
        Ok(match option {
            "ERROR_LOGGING" => {
                TableOption::ErrorLogging(set.then(|| self.assigned_bool(option)).transpose()?)
            }
            "ENABLE_SCHEMA_EVOLUTION" => {
                TableOption::SchemaEvolution(set.then(|| self.assigned_bool(option)).transpose()?)
            }
            "CHANGE_TRACKING" if set => {
                self.assigned(option, &[("TRUE", ())]).map(|()| TableOption::ChangeTracking)?
            }
            "COMMENT" => TableOption::Comment(set.then(|| self.assigned_string()).transpose()?),
            _ => {
                return not_impl_err!(
                    "the table option {option} is not supported; \
                     the options are ERROR_LOGGING, ENABLE_SCHEMA_EVOLUTION, COMMENT, UPKEEP, MIN_SNAPSHOTS, \
                     SNAPSHOT_RETENTION, FILE_RETENTION, MAX_FOLLOWER_LAG, MAX_FOLLOWER_SNAPSHOTS and TARGET_FILE_SIZE"
                );
            }
        })
    }

    fn storage(&mut self) -> Result<Storage> {
        let (mut parquet, mut location) = (false, None);
        self.options(|cursor, option| {
            match option {
                "FORMAT" => parquet = cursor.assigned("format", &[("iceberg", false), ("parquet", true)])?,
                "LOCATION" => location = Some(cursor.assigned_string()?),
                _ => return not_impl_err!("WITH takes format and location, not {}", option.to_lowercase()),
            }
            Ok(())
        })?;
        match (parquet, location) {
            (true, Some(location)) if !location.is_empty() => Ok(Storage::Parquet { location }),
            (true, _) => {
                plan_err!("a Parquet table needs a place for its files; add location = 'folder or URL'")
            }
            (false, None) => Ok(Storage::Iceberg),
            (false, Some(_)) => {
                plan_err!(
                    "an Iceberg table lives in the warehouse; drop the location, or add format = 'parquet'"
                )
            }
        }
    }

    /// What follows `ALTER TABLE`.
    pub(super) fn alter_table(&mut self) -> Result<Statement> {
        let target = self.target()?;
        let on_key = ["PRIMARY", "CONSTRAINT"].iter().any(|word| self.word(1).as_deref() == Some(*word));
        let set = self.at("SET");
        let change = if on_key && self.take("ADD") && self.take_primary_key()? {
            TableChange::AddKey(self.key_columns()?)
        } else if !on_key && self.take_any(&["ADD COLUMN", "ADD"]) {
            let if_not_exists = self.take("IF NOT EXISTS");
            let mut keys = Vec::new();
            let columns = self.list(|cursor| {
                cursor.take_any(&["ADD COLUMN", "COLUMN"]);
                cursor.column(&mut keys)
            })?;
            if !keys.is_empty() {
                return not_impl_err!("add the column first, and then the key with ADD PRIMARY KEY (...)");
            }
            TableChange::AddColumns { columns, if_not_exists }
        } else if !on_key && self.take_any(&["DROP COLUMN", "DROP"]) {
            let if_exists = self.take("IF EXISTS");
            let names = self.list(|cursor| {
                cursor.take_any(&["DROP COLUMN", "COLUMN"]);
                cursor.identifier()
            })?;
            TableChange::DropColumns { names, if_exists }
        } else if self.take_any(&["SET", "UNSET"]) && !self.at_end() {
            TableChange::Options(self.options(|cursor, option| cursor.table_option(option, set))?)
        } else {
            return not_impl_err!(
                "ALTER TABLE supports only ADD COLUMN, DROP COLUMN, ADD PRIMARY KEY, and SET or UNSET of an option"
            );
        };
        Ok(Statement::AlterTable { target, change })
    }
}

fn refuse_constraint<T>() -> Result<T> {
    not_impl_err!("the only table constraint supported is PRIMARY KEY")
}

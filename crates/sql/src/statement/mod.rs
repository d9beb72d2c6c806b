//! The statements of the dialect, parsed from text.
//!
//! The heads of our own statements are parsed by hand; queries and DataFusion's statements go to its parser.
//! Parsing is all or nothing: a clause or option that would have no effect is an error, never skipped.
//! Names come out normalized, so an unquoted one is already in lower case.

mod change;
mod connector;
mod cursor;
mod database;
mod parameters;
mod parse;
mod partition;
mod pipe;
mod pipeline;
mod script;
mod stream;
mod table;
mod upkeep;
mod view;

use std::fmt;

use datafusion::common::TableReference;
use datafusion::sql::parser::Statement as DataFusionStatement;

pub use self::connector::{ColumnList, CreateEnd, End, SourceColumn};
pub use self::cursor::parse_name;
pub use self::database::CreateDatabase;
pub(crate) use self::parameters::refuse_parameters_in_conditions;
pub use self::partition::{PartitionTerm, PartitionTransform};
pub use self::pipe::{CopyInto, CopySource, CreatePipe, MatchCase, PipeChange, Skip};
pub use self::pipeline::{CreatePipeline, Edge, InsertInto, PipelineStatement, Reposition};
pub use self::script::{ScriptStatement, split_script};
pub use self::stream::{CreateStream, STREAM_METADATA, SourceKind, StreamStatement};
pub use self::table::{Column, CreateTable, CreateTableAs, Storage, TableChange, TableKey, TableOption};
pub use self::upkeep::{UpkeepOption, UpkeepStatement};
pub use self::view::{CreateView, ViewChange, ViewQuery};
pub use crate::dialect::change::{Clause, RowChange, Rows, Values};
use crate::types::SqlType;
use crate::udf::FunctionDefinition;

/// One parsed statement.
#[derive(Debug)]
#[expect(missing_docs, reason = "each field is named for the clause that it holds")]
pub enum Statement {
    /// `CREATE DATABASE`
    CreateDatabase(CreateDatabase),
    /// `DROP DATABASE`
    DropDatabase { name: String, if_exists: bool },
    /// `DESCRIBE DATABASE`
    DescribeDatabase(String),

    /// `CREATE SCHEMA`
    CreateSchema { name: SchemaName, if_not_exists: bool },
    /// `DROP SCHEMA`
    DropSchema { name: SchemaName, if_exists: bool, cascade: bool },
    /// `USE SCHEMA`
    UseSchema(SchemaName),
    /// `DESCRIBE SCHEMA`
    DescribeSchema(SchemaName),
    /// `SHOW SCHEMAS`, `SHOW TABLES` and their like
    Show(Show),

    /// `CREATE TABLE`
    CreateTable(CreateTable),
    /// `ALTER TABLE`
    AlterTable { target: Target, change: TableChange },
    /// `DROP TABLE`
    DropTable(Target),
    /// `DESCRIBE TABLE`
    DescribeTable(TableReference),
    /// `TRUNCATE ERROR_TABLE(t)`
    TruncateErrors(Target),
    /// `OPTIMIZE` or `VACUUM`
    Upkeep(UpkeepStatement),

    /// `CREATE TABLE ... AS`
    CreateTableAs(CreateTableAs),
    /// `UPDATE`, `DELETE` or `MERGE`
    ChangeRows(Box<RowChange>),
    /// `TRUNCATE TABLE`
    Truncate(Target),
    /// `CREATE VIEW`
    CreatePlainView(CreateView),
    /// `DROP VIEW`
    DropPlainView(Target),
    /// `DESCRIBE VIEW`
    DescribePlainView(TableReference),

    /// `CREATE FUNCTION`
    CreateFunction(Box<CreateFunction>),
    /// `DROP FUNCTION`
    DropFunction { function: FunctionName, if_exists: bool },
    /// `DESCRIBE FUNCTION`
    DescribeFunction(FunctionName),

    /// `CREATE PIPE`
    CreatePipe(CreatePipe),
    /// `ALTER PIPE ... SET` or `UNSET`
    AlterPipe { target: Target, changes: Vec<PipeChange> },
    /// `ALTER PIPE ... REFRESH`
    RefreshPipe(Target),
    /// `DROP PIPE`
    DropPipe(Target),
    /// `DESCRIBE PIPE`
    DescribePipe(TableReference),
    /// `EXPLAIN [ANALYZE] PIPE`, and whether it has `ANALYZE`.
    ExplainPipe(TableReference, bool),

    /// A change to a streaming pipeline, a source or a sink
    Pipeline(Box<PipelineStatement>),
    /// `DESCRIBE PIPELINE`
    DescribePipeline(TableReference),
    /// `EXPLAIN [ANALYZE] PIPELINE`, and whether it has `ANALYZE`.
    ExplainPipeline(TableReference, bool),
    /// `DESCRIBE SOURCE` or `DESCRIBE SINK`
    DescribeEnd(End, TableReference),

    /// `CREATE MATERIALIZED VIEW`
    CreateView(CreateView),
    /// `ALTER MATERIALIZED VIEW`
    AlterView { target: Target, change: ViewChange },
    /// `DROP MATERIALIZED VIEW`
    DropView(Target),
    /// `DESCRIBE MATERIALIZED VIEW`
    DescribeView(TableReference),

    /// `CREATE`, `ALTER` or `DROP STREAM`
    Stream(Box<StreamStatement>),
    /// `DESCRIBE STREAM`
    DescribeStream(TableReference),

    /// `SET` or `ALTER SESSION` on one of our settings, named in lower case. No value restores the default.
    Set { name: String, value: Option<String> },
    /// A query, an `INSERT`, or one of DataFusion's own statements
    DataFusion(Box<DataFusionStatement>),
}

/// What `CREATE` does when the name is taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnExisting {
    /// Plain `CREATE`
    Fail,
    /// `OR REPLACE`
    Replace,
    /// `IF NOT EXISTS`
    Keep,
}

/// The object that a statement alters or drops.
#[derive(Debug, Clone)]
pub struct Target {
    /// Its name as written.
    pub name: TableReference,
    /// Whether its absence is acceptable.
    pub if_exists: bool,
}

/// `[database.]schema`
#[derive(Debug, Clone)]
pub struct SchemaName {
    /// The database, if one was written.
    pub database: Option<String>,
    /// The schema.
    pub schema: String,
}

/// `CREATE FUNCTION`
#[derive(Debug, Clone)]
pub struct CreateFunction {
    /// The function.
    pub definition: FunctionDefinition,
    /// What to do if its name and argument types are taken.
    pub on_existing: OnExisting,
    /// The statement as written, from the word after `CREATE [OR REPLACE]` on.
    pub text: String,
}

/// `name[(types)]`
#[derive(Debug, Clone)]
pub struct FunctionName {
    /// The name as written.
    pub name: TableReference,
    /// The argument types that pick one overload, if they were written.
    pub arguments: Option<Vec<SqlType>>,
}

impl fmt::Display for FunctionName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.name)?;
        let Some(types) = &self.arguments else { return Ok(()) };
        write!(f, "({})", types.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
    }
}

/// `SHOW objects [LIKE 'pattern'] [IN scope]`
#[derive(Debug, Clone)]
pub struct Show {
    /// What to list.
    pub objects: Objects,
    /// A pattern for their names, matched without regard to case.
    pub like: Option<String>,
    /// Where to look.
    pub scope: Scope,
}

/// What `SHOW` can list.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant is the keyword that selects it")]
pub enum Objects {
    Databases,
    Schemas,
    Tables,
    Views,
    MaterializedViews,
    Streams,
    Functions,
    Pipes,
    Channels,
    Pipelines,
    Sources,
    Sinks,
    Parameters,
}

/// The `IN` clause of `SHOW`.
#[derive(Debug, Clone)]
pub enum Scope {
    /// No clause: the current schema.
    Current,
    /// `IN ACCOUNT` or `IN DATABASE [name]`: every schema.
    Database(Option<String>),
    /// `IN SCHEMA name`
    Schema(SchemaName),
    /// `IN TABLE name`, for channels only.
    Table(TableReference),
    /// `IN PIPE name`, for channels only.
    Pipe(TableReference),
}

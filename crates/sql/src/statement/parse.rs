//! Decides which statement a text is, and parses those that need no file of their own.

use datafusion::common::{Result, not_impl_err, plan_err};
use datafusion::sql::parser::DFParserBuilder;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::cursor::{Cursor, on_existing};
use super::{
    CreateFunction, FunctionName, Objects, OnExisting, Scope, Show, Statement, StreamStatement, Target,
};
use crate::udf::FunctionDefinition;

/// Statements that users will try, with what to do instead.
const REFUSED: &[(&[&str], &str)] = &[
    (&["BEGIN", "START TRANSACTION", "COMMIT", "ROLLBACK"], "each statement is atomic by itself"),
    (&["GRANT", "REVOKE"], "there are no roles; access is that of the warehouse's folder or bucket"),
    (
        &["COPY INTO"],
        "it belongs in CREATE PIPE name AS COPY INTO ..., and files are loaded through that pipe",
    ),
    (&["PREPARE", "EXECUTE", "DEALLOCATE"], "run the statement itself"),
];

const TABLE: &[&str] = &["TABLE", "ICEBERG TABLE", "INTERACTIVE TABLE"];
const VIEW: &str = "MATERIALIZED VIEW";

/// What `CREATE`, `DROP` and `DESCRIBE` work on.
const KINDS: &str = "tables, external tables, views, materialized views, streams, databases, schemas, \
                     functions, pipes, pipelines, sources and sinks";

impl Statement {
    /// Parses one statement. [`split_script`](super::split_script) cuts a script into such texts.
    pub fn parse(text: &str) -> Result<Self> {
        Cursor::parse_all(text, Cursor::statement)
    }
}

impl Cursor<'_> {
    fn statement(&mut self) -> Result<Statement> {
        for (heads, remedy) in REFUSED {
            if let Some(head) = heads.iter().find(|head| self.at(head)) {
                return not_impl_err!("{head} is not supported: {remedy}");
            }
        }
        if let Some(statement) = self.pipeline_statement()? {
            return Ok(statement);
        }
        for (explain, analyze) in [("EXPLAIN PIPE", false), ("EXPLAIN ANALYZE PIPE", true)] {
            if self.take(explain) {
                return Ok(Statement::ExplainPipe(self.name()?, analyze));
            }
        }
        match self.word(0).as_deref() {
            Some("CREATE") => self.create(),
            Some("ALTER") => self.alter(),
            Some("DROP") => self.drop_object(),
            Some("SHOW") => self.show(),
            Some("DESC" | "DESCRIBE") => self.describe(),
            Some("SET" | "RESET") => self.set(),
            Some("USE") => self.use_schema(),
            Some("TRUNCATE") => self.truncate(),
            Some("OPTIMIZE" | "VACUUM") => self.upkeep().map(Statement::Upkeep),
            Some("UPDATE") => self.update().map(Box::new).map(Statement::ChangeRows),
            Some("DELETE") => self.delete().map(Box::new).map(Statement::ChangeRows),
            Some("MERGE") => self.merge().map(Box::new).map(Statement::ChangeRows),
            _ => self.datafusion(),
        }
    }

    /// Hands the statement, of which nothing has been consumed, to DataFusion's parser.
    fn datafusion(&mut self) -> Result<Statement> {
        let mut parser = DFParserBuilder::new("").build()?;
        std::mem::swap(&mut parser.parser, &mut self.parser);
        let statement = parser.parse_statement();
        std::mem::swap(&mut parser.parser, &mut self.parser);
        Ok(Statement::DataFusion(Box::new(statement?)))
    }

    fn create(&mut self) -> Result<Statement> {
        let external = ["EXTERNAL TABLE", "OR REPLACE EXTERNAL TABLE", "UNBOUNDED EXTERNAL TABLE"];
        if external.iter().any(|kind| self.at(&format!("CREATE {kind}"))) {
            return self.datafusion();
        }
        self.expect("CREATE")?;
        let or_replace = self.take("OR REPLACE");
        if self.take_any(TABLE) {
            self.create_table(or_replace)
        } else if self.take_any(&["VIEW", "SECURE VIEW"]) {
            self.create_plain_view(or_replace).map(Statement::CreatePlainView)
        } else if self.take("PIPE") {
            self.create_pipe(or_replace).map(Statement::CreatePipe)
        } else if self.take_any(&[VIEW, "SECURE MATERIALIZED VIEW"]) {
            self.create_view(or_replace).map(Statement::CreateView)
        } else if self.take("STREAM") {
            self.create_stream(or_replace).map(Box::new).map(Statement::Stream)
        } else if self.take("DATABASE") {
            self.create_database(or_replace).map(Statement::CreateDatabase)
        } else if self.take("SCHEMA") {
            let mode = self.on_existing(or_replace)?;
            if mode == OnExisting::Replace {
                return not_impl_err!(
                    "CREATE OR REPLACE SCHEMA is not supported; use DROP SCHEMA ... CASCADE first"
                );
            }
            Ok(Statement::CreateSchema { name: self.schema_name()?, if_not_exists: mode == OnExisting::Keep })
        } else if FunctionDefinition::is_next(&self.parser) {
            let (definition, text) =
                self.with_text(|cursor| FunctionDefinition::parse(&mut cursor.parser))?;
            let on_existing = on_existing(or_replace, definition.if_not_exists)?;
            Ok(Statement::CreateFunction(Box::new(CreateFunction { definition, on_existing, text })))
        } else {
            self.refuse("CREATE", KINDS)
        }
    }

    fn alter(&mut self) -> Result<Statement> {
        self.expect("ALTER")?;
        if self.take_any(TABLE) {
            self.alter_table()
        } else if self.take("PIPE") {
            self.alter_pipe()
        } else if self.take(VIEW) {
            self.alter_view()
        } else if self.take("STREAM") {
            self.alter_stream().map(Box::new).map(Statement::Stream)
        } else if self.take("SESSION SET") {
            self.assignment()
        } else if self.take("SESSION UNSET") {
            Ok(Statement::Set { name: self.setting()?, value: None })
        } else {
            self.refuse("ALTER", "tables, streams, pipes, pipelines, materialized views and the session")
        }
    }

    fn drop_object(&mut self) -> Result<Statement> {
        self.expect("DROP")?;
        if self.take_any(TABLE) || self.take("EXTERNAL TABLE") {
            self.target().map(Statement::DropTable)
        } else if self.take("VIEW") {
            self.target().map(Statement::DropPlainView)
        } else if self.take("PIPE") {
            self.target().map(Statement::DropPipe)
        } else if self.take(VIEW) {
            self.target().map(Statement::DropView)
        } else if self.take("STREAM") {
            self.target().map(StreamStatement::Drop).map(Box::new).map(Statement::Stream)
        } else if self.take("FUNCTION") {
            let if_exists = self.take("IF EXISTS");
            Ok(Statement::DropFunction { function: self.function_name()?, if_exists })
        } else if self.take("DATABASE") {
            let if_exists = self.take("IF EXISTS");
            Ok(Statement::DropDatabase { name: self.identifier()?, if_exists })
        } else if self.take("SCHEMA") {
            let if_exists = self.take("IF EXISTS");
            let name = self.schema_name()?;
            let cascade = !self.take("RESTRICT") && self.take("CASCADE");
            Ok(Statement::DropSchema { name, if_exists, cascade })
        } else {
            self.refuse("DROP", KINDS)
        }
    }

    fn describe(&mut self) -> Result<Statement> {
        if matches!(self.word(1).as_deref(), Some("SELECT" | "WITH" | "VALUES")) {
            return self.datafusion();
        }
        self.parser.advance_token();
        // A table may itself be called `pipe` or `schema`.
        if !matches!(self.peek(1), Token::Word(_)) || self.take_any(TABLE) {
            self.name().map(Statement::DescribeTable)
        } else if self.take("VIEW") {
            self.name().map(Statement::DescribePlainView)
        } else if self.take("PIPE") {
            self.name().map(Statement::DescribePipe)
        } else if self.take(VIEW) {
            self.name().map(Statement::DescribeView)
        } else if self.take("STREAM") {
            self.name().map(Statement::DescribeStream)
        } else if self.take("FUNCTION") {
            self.function_name().map(Statement::DescribeFunction)
        } else if self.take("DATABASE") {
            self.identifier().map(Statement::DescribeDatabase)
        } else if self.take("SCHEMA") {
            self.schema_name().map(Statement::DescribeSchema)
        } else {
            self.refuse("DESCRIBE", KINDS)
        }
    }

    fn function_name(&mut self) -> Result<FunctionName> {
        let name = self.name()?;
        let types = |cursor: &mut Self| match cursor.peek(0) {
            Token::RParen => Ok(Vec::new()),
            _ => cursor.list(Cursor::sql_type),
        };
        Ok(FunctionName { name, arguments: self.if_parenthesized(types)? })
    }

    fn show(&mut self) -> Result<Statement> {
        const LISTS: &[(&[&str], Objects)] = &[
            (&["DATABASES"], Objects::Databases),
            (&["SCHEMAS"], Objects::Schemas),
            (&["TABLES", "ICEBERG TABLES", "INTERACTIVE TABLES"], Objects::Tables),
            (&["VIEWS"], Objects::Views),
            (&["FUNCTIONS", "USER FUNCTIONS"], Objects::Functions),
            (&["MATERIALIZED VIEWS"], Objects::MaterializedViews),
            (&["STREAMS"], Objects::Streams),
            (&["PIPES"], Objects::Pipes),
            (&["CHANNELS"], Objects::Channels),
            (&["PIPELINES", "STREAMING PIPELINES"], Objects::Pipelines),
            (&["SOURCES"], Objects::Sources),
            (&["SINKS"], Objects::Sinks),
            (&["PARAMETERS"], Objects::Parameters),
        ];
        if matches!(self.word(1).as_deref(), Some("ALL" | "DATAFUSION")) {
            return self.datafusion();
        }
        self.expect("SHOW")?;
        if self.take_any(&["COLUMNS IN TABLE", "COLUMNS IN VIEW", "COLUMNS IN", "COLUMNS FROM"]) {
            return self.name().map(Statement::DescribeTable);
        }
        let Some(&(_, objects)) = LISTS.iter().find(|(phrases, _)| self.take_any(phrases)) else {
            return self.refuse(
                "SHOW",
                "DATABASES, SCHEMAS, TABLES, VIEWS, MATERIALIZED VIEWS, STREAMS, FUNCTIONS, PIPES, CHANNELS, \
                 PIPELINES, SOURCES, SINKS and PARAMETERS",
            );
        };
        let like = self.take("LIKE").then(|| self.string()).transpose()?;
        let scope = if !matches!(objects, Objects::Parameters | Objects::Databases) && self.take("IN") {
            self.scope(objects)?
        } else {
            Scope::Current
        };
        Ok(Statement::Show(Show { objects, like, scope }))
    }

    fn scope(&mut self, objects: Objects) -> Result<Scope> {
        if self.take("ACCOUNT") {
            Ok(Scope::Database(None))
        } else if self.take("DATABASE") || objects == Objects::Schemas {
            Ok(Scope::Database((!self.at_end()).then(|| self.identifier()).transpose()?))
        } else if objects == Objects::Channels && self.take("PIPE") {
            self.name().map(Scope::Pipe)
        } else if objects == Objects::Channels && self.take("TABLE") {
            self.name().map(Scope::Table)
        } else if self.take("SCHEMA") && self.at_end() {
            Ok(Scope::Current)
        } else {
            self.schema_name().map(Scope::Schema)
        }
    }

    fn set(&mut self) -> Result<Statement> {
        if self.word(1).as_deref() == Some("DATAFUSION") {
            self.datafusion()
        } else if self.take("SET TIME ZONE") {
            Ok(Statement::Set { name: "timezone".into(), value: Some(self.value()?) })
        } else if self.take("SET") {
            self.assignment()
        } else {
            self.expect("RESET")?;
            Ok(Statement::Set { name: self.setting()?, value: None })
        }
    }

    fn assignment(&mut self) -> Result<Statement> {
        let name = self.setting()?;
        if !self.take("TO") {
            self.expect_token(&Token::Eq)?;
        }
        Ok(Statement::Set { name, value: Some(self.value()?) })
    }

    fn setting(&mut self) -> Result<String> {
        Ok(self.name()?.to_string().to_lowercase())
    }

    fn use_schema(&mut self) -> Result<Statement> {
        self.expect("USE")?;
        if !self.take("SCHEMA") && matches!(self.peek(1), Token::Word(_)) {
            return self.refuse("USE", "schemas");
        }
        self.schema_name().map(Statement::UseSchema)
    }

    fn truncate(&mut self) -> Result<Statement> {
        self.take_any(&["TRUNCATE TABLE", "TRUNCATE"]);
        let if_exists = self.take("IF EXISTS");
        if !(*self.peek(1) == Token::LParen && self.take("ERROR_TABLE")) {
            return Ok(Statement::Truncate(Target { name: self.name()?, if_exists }));
        }
        Ok(Statement::TruncateErrors(Target { name: self.parenthesized(Cursor::name)?, if_exists }))
    }

    /// Refuses `verb` on the kind of object that comes next.
    fn refuse<T>(&self, verb: &str, supported: &str) -> Result<T> {
        const QUALIFIERS: &[&str] = &[
            "DYNAMIC",
            "FILE",
            "GLOBAL",
            "HYBRID",
            "LOCAL",
            "MATERIALIZED",
            "OR",
            "SECURE",
            "TEMP",
            "TEMPORARY",
            "TRANSIENT",
            "UNIQUE",
            "VOLATILE",
        ];
        let mut kind = Vec::new();
        for word in (0..4).map_while(|ahead| self.word(ahead)) {
            let last = !QUALIFIERS.contains(&word.as_str());
            kind.push(word);
            if last {
                let kind = kind.join(" ");
                return not_impl_err!("{verb} {kind} is not supported; {verb} works on {supported}");
            }
        }
        plan_err!("{verb} needs the kind of object; it works on {supported}")
    }
}

//! The statements on streaming pipelines.
//!
//! Only the form is checked here. Options are checked by whoever uses them, and a query when it is planned.

use std::collections::BTreeMap;

use datafusion::common::{Result, TableReference, plan_err};
use datafusion::sql::parser::Statement as DataFusionStatement;
use datafusion::sql::resolve::resolve_table_references;
use datafusion::sql::sqlparser::ast::{self, Ident, Query};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::connector::{CreateEnd, End};
use super::cursor::Cursor;
use super::{CopyInto, CopySource, OnExisting, Skip, Statement, Target};

/// A statement that changes a pipeline, a source or a sink.
#[derive(Debug, Clone)]
pub enum PipelineStatement {
    /// `CREATE SOURCE` or `CREATE SINK`
    CreateEnd(CreateEnd),
    /// `DROP SOURCE` or `DROP SINK`
    DropEnd(End, Target),
    /// `CREATE STREAMING PIPELINE`
    Create(CreatePipeline),
    /// `START PIPELINE`
    Start(Target),
    /// `STOP PIPELINE`
    Stop(Target),
    /// `ALTER PIPELINE ... SET` or `UNSET`. An option without a value is unset.
    SetOptions(Target, BTreeMap<String, Option<String>>),
    /// `ALTER PIPELINE ... RESET` or `SKIP`
    Reposition(Target, Reposition),
    /// `DROP PIPELINE`
    Drop(Target),
}

/// `CREATE STREAMING PIPELINE name [WITH (options)] AS INSERT INTO ...`
#[derive(Debug, Clone)]
pub struct CreatePipeline {
    /// The pipeline's name.
    pub name: TableReference,
    /// What to do if the name is taken.
    pub on_existing: OnExisting,
    /// Its options, by their names in lower case.
    pub options: BTreeMap<String, String>,
    /// What it does.
    pub insert: InsertInto,
}

/// The `INSERT INTO` statement of a pipeline.
#[derive(Debug, Clone)]
pub struct InsertInto {
    /// The sink.
    pub sink: TableReference,
    /// The sink's columns that the query's go to by position, if they are listed.
    pub columns: Option<Vec<Ident>>,
    /// The query.
    pub query: Box<Query>,
    /// The statement as written, which [`InsertInto::parse`] reads back.
    pub text: String,
}

/// A deliberate change of where a pipeline reads next. An `input` is one partition or file; without one, it is all.
#[derive(Debug, Clone, PartialEq, Eq)]
#[expect(missing_docs, reason = "each field is named for the clause that it holds")]
pub enum Reposition {
    /// `RESET ['input'] [TO EARLIEST | TO LATEST]`: forget the position.
    Reset { input: Option<String>, to: Option<Edge> },
    /// `SKIP ['input']`: pass over what cannot be read.
    Skip { input: Option<String> },
}

/// An end of what a source holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Edge {
    /// Before its oldest record.
    Earliest,
    /// After its newest record.
    Latest,
}

impl InsertInto {
    /// Parses the `INSERT INTO` statement of a pipeline.
    pub fn parse(text: &str) -> Result<Self> {
        Cursor::parse_all(text, Cursor::insert_into)
    }

    /// The names that the query reads from, less those of its own steps.
    pub fn tables(&self) -> Result<Vec<TableReference>> {
        let statement = DataFusionStatement::Statement(Box::new(ast::Statement::Query(self.query.clone())));
        Ok(resolve_table_references(&statement, true)?.0)
    }

    /// The same statement as a pipe would make it.
    pub fn to_copy(&self) -> CopyInto {
        CopyInto {
            target: self.sink.clone(),
            columns: self.columns.clone(),
            source: CopySource::Query(self.query.clone()),
            match_by_column_name: None,
            on_error_skips: Skip::Record,
            file_format: BTreeMap::new(),
            text: self.text.clone(),
        }
    }
}

impl Cursor<'_> {
    /// The statement, if it is one on a pipeline, a source or a sink. Otherwise nothing is consumed.
    pub(super) fn pipeline_statement(&mut self) -> Result<Option<Statement>> {
        // A table may itself be called `pipeline`, `source` or `sink`.
        for verb in ["DESCRIBE", "DESC"] {
            if matches!(self.peek(2), Token::Word(_)) {
                if self.take_pipeline(verb) {
                    return Ok(Some(Statement::DescribePipeline(self.name()?)));
                } else if let Some(end) = self.take_end(verb) {
                    return Ok(Some(Statement::DescribeEnd(end, self.name()?)));
                }
            }
        }
        for (explain, analyze) in [("EXPLAIN", false), ("EXPLAIN ANALYZE", true)] {
            if self.take_pipeline(explain) {
                return Ok(Some(Statement::ExplainPipeline(self.name()?, analyze)));
            }
        }
        Ok(self.pipeline_change()?.map(|change| Statement::Pipeline(Box::new(change))))
    }

    fn pipeline_change(&mut self) -> Result<Option<PipelineStatement>> {
        for (create, or_replace) in [("CREATE", false), ("CREATE OR REPLACE", true)] {
            if self.take_pipeline(create) {
                return self.create_pipeline(or_replace).map(PipelineStatement::Create).map(Some);
            }
            if let Some(end) = self.take_end(create) {
                return self.create_end(end, or_replace).map(PipelineStatement::CreateEnd).map(Some);
            }
        }
        Ok(Some(if self.take_pipeline("START") {
            PipelineStatement::Start(self.target()?)
        } else if self.take_pipeline("STOP") {
            PipelineStatement::Stop(self.target()?)
        } else if self.take_pipeline("ALTER") {
            self.alter_pipeline()?
        } else if self.take_pipeline("DROP") {
            PipelineStatement::Drop(self.target()?)
        } else if let Some(end) = self.take_end("DROP") {
            PipelineStatement::DropEnd(end, self.target()?)
        } else if let Some(end) = self.take_end("ALTER") {
            return plan_err!("a {} cannot be altered; use CREATE OR REPLACE", end.noun());
        } else {
            return Ok(None);
        }))
    }

    fn take_pipeline(&mut self, verb: &str) -> bool {
        self.take(&format!("{verb} STREAMING PIPELINE")) || self.take(&format!("{verb} PIPELINE"))
    }

    fn take_end(&mut self, verb: &str) -> Option<End> {
        self.take_one(&[(&format!("{verb} SOURCE"), End::Source), (&format!("{verb} SINK"), End::Sink)])
    }

    fn create_pipeline(&mut self, or_replace: bool) -> Result<CreatePipeline> {
        let on_existing = self.on_existing(or_replace)?;
        let name = self.name()?;
        let options = self.take("WITH").then(|| self.option_list()).transpose()?.unwrap_or_default();
        self.expect("AS")?;
        Ok(CreatePipeline { name, on_existing, options, insert: self.insert_into()? })
    }

    fn insert_into(&mut self) -> Result<InsertInto> {
        let ((sink, columns, query), text) = self.with_text(|cursor| {
            cursor.expect("INSERT INTO")?;
            let sink = cursor.name()?;
            let lists_columns = *cursor.peek(0) == Token::LParen
                && !matches!(cursor.word(1).as_deref(), Some("SELECT" | "WITH"));
            let columns = lists_columns.then(|| cursor.parenthesized(Cursor::written_names));
            Ok((sink, columns.transpose()?, cursor.parser.parse_query()?))
        })?;
        Ok(InsertInto { sink, columns, query, text })
    }

    fn alter_pipeline(&mut self) -> Result<PipelineStatement> {
        let target = self.target()?;
        if self.take("SET") {
            let options = self.option_list()?.into_iter().map(|(name, value)| (name, Some(value)));
            Ok(PipelineStatement::SetOptions(target, options.collect()))
        } else if self.take("UNSET") {
            let names = self.identifiers()?;
            Ok(PipelineStatement::SetOptions(target, names.into_iter().map(|name| (name, None)).collect()))
        } else if self.take("RESET") {
            let input = self.string().ok();
            let to = self.take_one(&[("TO EARLIEST", Edge::Earliest), ("TO LATEST", Edge::Latest)]);
            Ok(PipelineStatement::Reposition(target, Reposition::Reset { input, to }))
        } else if self.take("SKIP") {
            Ok(PipelineStatement::Reposition(target, Reposition::Skip { input: self.string().ok() }))
        } else {
            plan_err!(
                "ALTER PIPELINE takes SET (option = value, ...), UNSET (option, ...), RESET or SKIP; \
                 to change its query, use CREATE OR REPLACE STREAMING PIPELINE"
            )
        }
    }
}

//! `CREATE PIPE` and `ALTER PIPE`.
//!
//! Only the form is checked here. Whether a query can run as a pipe is decided when it is planned.

use std::collections::BTreeMap;

use datafusion::common::{Result, TableReference, not_impl_err, plan_err};
use datafusion::sql::sqlparser::ast::{Ident, Query};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::{OnExisting, Statement};

/// `CREATE PIPE name [COMMENT = '...'] AS COPY INTO ...`
#[derive(Debug, Clone)]
pub struct CreatePipe {
    /// The pipe's name.
    pub name: TableReference,
    /// What to do if the name is taken.
    pub on_existing: OnExisting,
    /// Its comment.
    pub comment: Option<String>,
    /// What it does.
    pub copy: CopyInto,
}

/// The `COPY INTO` statement of a pipe.
#[derive(Debug, Clone)]
pub struct CopyInto {
    /// The table that rows land in.
    pub target: TableReference,
    /// The target's columns, as written.
    pub columns: Option<Vec<Ident>>,
    /// Where rows come from.
    pub source: CopySource,
    /// How keys are matched to columns, if they are.
    pub match_by_column_name: Option<MatchCase>,
    /// What an error sets aside.
    pub on_error_skips: Skip,
    /// The options of `FILE_FORMAT` as text, by their names in lower case.
    pub file_format: BTreeMap<String, String>,
    /// The statement as written, which [`CopyInto::parse`] reads back.
    pub text: String,
}

/// The `FROM` of a pipe's `COPY INTO`.
#[derive(Debug, Clone)]
pub enum CopySource {
    /// `FROM (query)`
    Query(Box<Query>),
    /// `FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING'))`
    Stream,
}

/// The value of `MATCH_BY_COLUMN_NAME`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MatchCase {
    /// `CASE_SENSITIVE`
    Sensitive,
    /// `CASE_INSENSITIVE`
    Insensitive,
}

/// The value of `ON_ERROR`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Skip {
    /// `CONTINUE`: the whole record.
    Record,
    /// `SKIP_ROW`: only the flattened row that failed.
    Row,
}

/// One property that `ALTER PIPE` sets or unsets.
#[derive(Debug, Clone)]
pub enum PipeChange {
    /// `PIPE_EXECUTION_PAUSED`
    Paused(bool),
    /// `COMMENT`
    Comment(Option<String>),
}

impl CopyInto {
    /// Parses the `COPY INTO` statement of a pipe.
    pub fn parse(text: &str) -> Result<Self> {
        Cursor::parse_all(text, Cursor::copy_into)
    }
}

impl Cursor<'_> {
    /// What follows `CREATE [OR REPLACE] PIPE`.
    pub(super) fn create_pipe(&mut self, or_replace: bool) -> Result<CreatePipe> {
        let on_existing = self.on_existing(or_replace)?;
        let name = self.name()?;
        let comment = self.take("COMMENT").then(|| self.assigned_string()).transpose()?;
        if let (Some(option), Token::Eq) = (self.word(0), self.peek(1)) {
            return not_impl_err!(
                "the pipe option {option} is not supported; only COMMENT may come before AS"
            );
        }
        self.expect("AS")?;
        let copy = match self.if_parenthesized(Cursor::copy_into)? {
            Some(copy) => copy,
            None => self.copy_into()?,
        };
        Ok(CreatePipe { name, on_existing, comment, copy })
    }

    fn copy_into(&mut self) -> Result<CopyInto> {
        let (copy, text) = self.with_text(|cursor| {
            cursor.expect("COPY INTO")?;
            let mut copy = CopyInto {
                target: cursor.name()?,
                columns: cursor.if_parenthesized(Cursor::written_names)?,
                source: cursor.copy_source()?,
                match_by_column_name: None,
                on_error_skips: Skip::Record,
                file_format: BTreeMap::new(),
                text: String::new(),
            };
            cursor.options(|cursor, option| cursor.copy_option(option, &mut copy))?;
            Ok(copy)
        })?;
        Ok(CopyInto { text, ..copy })
    }

    fn copy_source(&mut self) -> Result<CopySource> {
        self.expect("FROM")?;
        if let Some(query) = self.if_parenthesized(|cursor| Ok(cursor.parser.parse_query()?))? {
            return Ok(CopySource::Query(query));
        }
        if !self.take("TABLE") {
            return plan_err!(
                "a pipe reads FROM (SELECT ...) or FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING')); \
                 there are no stages, and files are loaded through the same pipe as streams"
            );
        }
        let kind = self.parenthesized(|cursor| {
            cursor.expect("DATA_SOURCE")?;
            cursor.parenthesized(|cursor| {
                cursor.expect("TYPE")?;
                cursor.expect_token(&Token::RArrow)?;
                cursor.string()
            })
        })?;
        if !kind.eq_ignore_ascii_case("STREAMING") {
            return plan_err!(
                "there is no data source of type '{kind}'; use DATA_SOURCE(TYPE => 'STREAMING')"
            );
        }
        Ok(CopySource::Stream)
    }

    fn copy_option(&mut self, option: &str, copy: &mut CopyInto) -> Result<()> {
        match option {
            "MATCH_BY_COLUMN_NAME" => {
                let choices = [
                    ("CASE_SENSITIVE", Some(MatchCase::Sensitive)),
                    ("CASE_INSENSITIVE", Some(MatchCase::Insensitive)),
                    ("NONE", None),
                ];
                copy.match_by_column_name = self.assigned(option, &choices)?;
            }
            "ON_ERROR" => {
                copy.on_error_skips =
                    self.assigned(option, &[("CONTINUE", Skip::Record), ("SKIP_ROW", Skip::Row)])?;
            }
            "FILE_FORMAT" => {
                self.expect_token(&Token::Eq)?;
                let option = |cursor: &mut Self, name: &str| {
                    cursor.expect_token(&Token::Eq)?;
                    Ok((name.to_ascii_lowercase(), cursor.option_value()?))
                };
                copy.file_format.extend(self.parenthesized(|cursor| cursor.options(option))?);
            }
            _ => {
                return not_impl_err!(
                    "the copy option {option} is not supported in a pipe; \
                     the options are MATCH_BY_COLUMN_NAME, ON_ERROR and FILE_FORMAT"
                );
            }
        }
        Ok(())
    }

    /// What follows `ALTER PIPE`.
    pub(super) fn alter_pipe(&mut self) -> Result<Statement> {
        let target = self.target()?;
        if self.take("REFRESH") {
            return Ok(Statement::RefreshPipe(target));
        }
        let set = self.take("SET");
        if !(set || self.take("UNSET")) || self.at_end() {
            return plan_err!(
                "ALTER PIPE takes SET or UNSET with a property, or REFRESH; \
                 to change what a pipe does, use CREATE OR REPLACE PIPE"
            );
        }
        let changes = self.options(|cursor, option| match option {
            "PIPE_EXECUTION_PAUSED" => Ok(PipeChange::Paused(set && cursor.assigned_bool(option)?)),
            "COMMENT" => Ok(PipeChange::Comment(set.then(|| cursor.assigned_string()).transpose()?)),
            _ => not_impl_err!(
                "the pipe property {option} is not supported; the properties are PIPE_EXECUTION_PAUSED and COMMENT"
            ),
        })?;
        Ok(Statement::AlterPipe { target, changes })
    }
}

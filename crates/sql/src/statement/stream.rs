//! The statements on streams.
//!
//! Only the form is checked here. Whether a view's changes can be told is decided when it is planned.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, TableReference, not_impl_err, plan_err};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::cursor::{Cursor, parse_name};
use super::{OnExisting, Target};

/// The columns that a stream adds after those of its source.
pub const STREAM_METADATA: [(&str, DataType); 3] = [
    ("metadata$action", DataType::Utf8View),
    ("metadata$isupdate", DataType::Boolean),
    ("metadata$row_id", DataType::Utf8View),
];

/// A statement on one stream.
#[derive(Debug, Clone)]
pub enum StreamStatement {
    /// `CREATE STREAM`
    Create(CreateStream),
    /// `ALTER STREAM ... SET COMMENT` or, with no text, `UNSET COMMENT`
    Comment(Target, Option<String>),
    /// `DROP STREAM`
    Drop(Target),
}

/// `CREATE STREAM name ON {TABLE | VIEW} source [AT (STREAM => 'name')] [options]`
#[derive(Debug, Clone)]
pub struct CreateStream {
    /// The stream's name.
    pub name: TableReference,
    /// What to do if the name is taken.
    pub on_existing: OnExisting,
    /// What the statement says that `source` is.
    pub source_kind: SourceKind,
    /// The table or view whose changes it gives.
    pub source: TableReference,
    /// The stream at whose offset it starts.
    pub at: Option<TableReference>,
    /// `APPEND_ONLY`
    pub append_only: bool,
    /// `SHOW_INITIAL_ROWS`
    pub show_initial_rows: bool,
    /// Its comment.
    pub comment: Option<String>,
}

/// What a stream is on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SourceKind {
    /// `ON TABLE`
    Table,
    /// `ON VIEW`
    View,
}

impl Cursor<'_> {
    /// What follows `CREATE [OR REPLACE] STREAM`.
    pub(super) fn create_stream(&mut self, or_replace: bool) -> Result<StreamStatement> {
        let on_existing = self.on_existing(or_replace)?;
        let name = self.name()?;
        if self.at("CLONE") {
            return not_impl_err!(
                "a stream cannot be cloned; create one on the same source with AT (STREAM => 'name')"
            );
        }
        self.take("COPY GRANTS");
        let kinds = [("ON TABLE", SourceKind::Table), ("ON VIEW", SourceKind::View)];
        let Some(source_kind) = self.take_one(&kinds) else { return self.expected("ON TABLE or ON VIEW") };
        let mut create = CreateStream {
            name,
            on_existing,
            source_kind,
            source: self.name()?,
            at: self.stream_start()?,
            append_only: false,
            show_initial_rows: false,
            comment: None,
        };
        self.options(|cursor, option| {
            match option {
                "APPEND_ONLY" => create.append_only = cursor.assigned_bool(option)?,
                "SHOW_INITIAL_ROWS" => create.show_initial_rows = cursor.assigned_bool(option)?,
                "COMMENT" => create.comment = Some(cursor.assigned_string()?),
                "AT" => return plan_err!("AT (STREAM => 'name') comes right after the stream's source"),
                _ => {
                    return plan_err!(
                        "a stream has no option {option}; it takes APPEND_ONLY, SHOW_INITIAL_ROWS and COMMENT"
                    );
                }
            }
            Ok(())
        })?;
        Ok(StreamStatement::Create(create))
    }

    /// `[AT (STREAM => 'name')]`
    fn stream_start(&mut self) -> Result<Option<TableReference>> {
        const UNSUPPORTED: &str = "a stream cannot start at a time or a statement; start it at another \
                                   stream with AT (STREAM => 'name'), or use SHOW_INITIAL_ROWS = TRUE";
        if self.at("BEFORE") {
            return not_impl_err!("{UNSUPPORTED}");
        }
        let stream = |cursor: &mut Self| {
            if !cursor.take("STREAM") {
                return not_impl_err!("{UNSUPPORTED}");
            }
            cursor.expect_token(&Token::RArrow)?;
            parse_name(&cursor.string()?)
        };
        self.take("AT").then(|| self.parenthesized(stream)).transpose()
    }

    /// What follows `ALTER STREAM`.
    pub(super) fn alter_stream(&mut self) -> Result<StreamStatement> {
        let target = self.target()?;
        let comment = if self.take("SET COMMENT") {
            Some(self.assigned_string()?)
        } else if self.take("UNSET COMMENT") {
            None
        } else {
            return self.expected("SET COMMENT or UNSET COMMENT");
        };
        Ok(StreamStatement::Comment(target, comment))
    }
}

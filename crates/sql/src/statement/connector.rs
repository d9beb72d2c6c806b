//! `CREATE SOURCE` and `CREATE SINK`, and the option lists that they share with pipelines.
//!
//! An option's value may be a secret written by mistake, so no error here repeats one.

use std::collections::BTreeMap;

use datafusion::common::{Result, TableReference, not_impl_err, plan_datafusion_err, plan_err};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::OnExisting;
use super::cursor::Cursor;
use crate::types::SqlType;

/// The two ends of a pipeline.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum End {
    /// What it reads.
    Source,
    /// What it writes.
    Sink,
}

impl End {
    /// What a message calls it.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Source => "source",
            Self::Sink => "sink",
        }
    }
}

/// `CREATE SOURCE` or `CREATE SINK`: `name [(columns)] WITH (options)`
#[derive(Debug, Clone)]
pub struct CreateEnd {
    /// Which of the two it is.
    pub end: End,
    /// Its name.
    pub name: TableReference,
    /// What to do if the name is taken.
    pub on_existing: OnExisting,
    /// Its columns, if it declares any.
    pub columns: ColumnList,
    /// Its options, by their names in lower case.
    pub options: BTreeMap<String, String>,
}

/// The columns of a source or a sink.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ColumnList {
    /// The columns, in order.
    pub columns: Vec<SourceColumn>,
    /// The list as written, without its parentheses, which [`ColumnList::parse`] reads back.
    pub text: String,
}

/// `name TYPE [NOT NULL] [METADATA [FROM 'key']]`
#[derive(Debug, Clone, PartialEq)]
pub struct SourceColumn {
    /// Its name.
    pub name: String,
    /// Its type.
    pub sql_type: SqlType,
    /// False for `NOT NULL`.
    pub nullable: bool,
    /// The connector's key that fills it, in place of the record.
    pub metadata: Option<String>,
    /// How its name was written, if folding to lower case changed that. A record's key may have either form.
    pub spelling: Option<String>,
}

impl SourceColumn {
    /// A nullable column that the record's key of this name fills.
    pub fn new(name: impl Into<String>, sql_type: SqlType) -> Self {
        Self { name: name.into(), sql_type, nullable: true, metadata: None, spelling: None }
    }
}

impl ColumnList {
    /// Parses a list of columns, which may be empty.
    pub fn parse(text: &str) -> Result<Self> {
        if text.is_empty() { Ok(Self::default()) } else { Cursor::parse_all(text, Cursor::column_list) }
    }
}

impl Cursor<'_> {
    /// What follows `CREATE [OR REPLACE] SOURCE` or `SINK`.
    pub(super) fn create_end(&mut self, end: End, or_replace: bool) -> Result<CreateEnd> {
        let on_existing = self.on_existing(or_replace)?;
        let name = self.name()?;
        let columns = self.if_parenthesized(Cursor::column_list)?.unwrap_or_default();
        if end == End::Sink && columns.columns.iter().any(|column| column.metadata.is_some()) {
            return plan_err!("only a source has METADATA columns; select the value in the pipeline");
        }
        if !self.take("WITH") {
            return plan_err!("{} {name} needs its options: add WITH (connector = '...', ...)", end.noun());
        }
        Ok(CreateEnd { end, name, on_existing, columns, options: self.option_list()? })
    }

    fn column_list(&mut self) -> Result<ColumnList> {
        let (columns, text) = self.with_text(|cursor| cursor.list(Cursor::source_column))?;
        for (position, column) in columns.iter().enumerate() {
            if columns[..position].iter().any(|earlier| earlier.name == column.name) {
                return plan_err!("column {} is declared twice", column.name);
            }
        }
        Ok(ColumnList { columns, text })
    }

    fn source_column(&mut self) -> Result<SourceColumn> {
        if let Some(clause) = ["WATERMARK FOR", "PRIMARY KEY"].iter().find(|clause| self.at(clause)) {
            return not_impl_err!("{clause} is not supported: a pipeline only appends, a record at a time");
        }
        let written = if let Token::Word(word) = self.peek(0) { Some(word.value.clone()) } else { None };
        let mut column = SourceColumn::new(self.identifier()?, self.sql_type()?);
        column.spelling = written.filter(|written| *written != column.name);
        while let Some(word) = self.word(0) {
            if self.take("NOT NULL") {
                column.nullable = false;
            } else if column.metadata.is_none() && self.take("METADATA") {
                let key = if self.take("FROM") { self.string()? } else { column.name.clone() };
                column.metadata = Some(key);
            } else if !(column.nullable && self.take("NULL")) {
                return not_impl_err!(
                    "{word} is not supported on column {}; it takes NOT NULL, or METADATA FROM 'key'",
                    column.name
                );
            }
        }
        if column.metadata.is_some() && !column.nullable {
            return plan_err!(
                "the METADATA column {} cannot be NOT NULL; declare that in the sink",
                column.name
            );
        }
        Ok(column)
    }

    /// `(name = value, ...)`, where a name may be quoted or dotted.
    pub(super) fn option_list(&mut self) -> Result<BTreeMap<String, String>> {
        if !self.take_token(&Token::LParen) {
            return plan_err!("options go in parentheses, as in (name = 'value', ...)");
        }
        let mut options = BTreeMap::new();
        while !self.take_token(&Token::RParen) {
            let number = options.len() + 1;
            let name = self.option_name().filter(|_| self.take_token(&Token::Eq)).ok_or_else(|| {
                plan_datafusion_err!(
                    "option {number} must have the form name = 'value', or `)` must end the list"
                )
            })?;
            let value = self.option_value().ok();
            let ends = self.take_token(&Token::Comma) || *self.peek(0) == Token::RParen;
            let Some(value) = value.filter(|_| ends) else {
                return plan_err!("the option {name} needs one value, in single quotes, and then `,` or `)`");
            };
            if options.insert(name.clone(), value).is_some() {
                return plan_err!("the option {name} is given twice");
            }
        }
        Ok(options)
    }

    fn option_name(&mut self) -> Option<String> {
        let mut name = self.string().or_else(|_| self.identifier()).ok()?;
        while self.take_token(&Token::Period) {
            name = format!("{name}.{}", self.identifier().ok()?);
        }
        Some(name.to_lowercase())
    }
}

//! Steps through the tokens of one statement.
//!
//! Words are matched by spelling, since many of ours (`PIPE`, `RELY`) are not keywords to the SQL parser.
//! A quoted word is always a name, never a keyword.

use datafusion::common::{Result, TableReference, plan_datafusion_err, plan_err};
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::Ident;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Location, Token};

use super::{OnExisting, SchemaName, Target};
use crate::dialect;
use crate::types::SqlType;

/// Parses a possibly qualified, possibly quoted name.
pub fn parse_name(text: &str) -> Result<TableReference> {
    Cursor::parse_all(text, Cursor::name)
}

pub(super) struct Cursor<'a> {
    pub(super) parser: Parser<'static>,
    text: &'a str,
}

impl<'a> Cursor<'a> {
    /// Runs `parse` over `text`, all of which it must consume.
    pub(super) fn parse_all<T>(text: &'a str, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut cursor = Self { parser: dialect::parser(dialect::tokenize(text)?), text };
        let parsed = parse(&mut cursor)?;
        while cursor.take_token(&Token::SemiColon) {}
        if cursor.at_end() { Ok(parsed) } else { cursor.expected("the end of the statement") }
    }

    pub(super) fn at_end(&self) -> bool {
        matches!(self.peek(0), Token::EOF | Token::SemiColon)
    }

    pub(super) fn peek(&self, ahead: usize) -> &Token {
        &self.parser.peek_nth_token_ref(ahead).token
    }

    /// The unquoted word that lies `ahead` tokens on, in upper case.
    pub(super) fn word(&self, ahead: usize) -> Option<String> {
        match self.peek(ahead) {
            Token::Word(word) if word.quote_style.is_none() => Some(word.value.to_ascii_uppercase()),
            _ => None,
        }
    }

    /// Whether the space-separated words of `phrase` come next.
    pub(super) fn at(&self, phrase: &str) -> bool {
        dialect::at_words(&self.parser, phrase)
    }

    pub(super) fn take(&mut self, phrase: &str) -> bool {
        dialect::take_words(&mut self.parser, phrase)
    }

    pub(super) fn take_any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.take(phrase))
    }

    /// The value beside the first of the phrases that comes next.
    pub(super) fn take_one<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|(phrase, _)| self.take(phrase)).map(|(_, value)| *value)
    }

    pub(super) fn take_token(&mut self, token: &Token) -> bool {
        self.parser.consume_token(token)
    }

    pub(super) fn expect(&mut self, phrase: &str) -> Result<()> {
        if self.take(phrase) { Ok(()) } else { self.expected(phrase) }
    }

    pub(super) fn expect_token(&mut self, token: &Token) -> Result<()> {
        Ok(self.parser.expect_token(token).map(drop)?)
    }

    pub(super) fn expected<T>(&self, what: &str) -> Result<T> {
        Ok(self.parser.expected_ref(what, self.parser.peek_token_ref())?)
    }

    pub(super) fn identifier(&mut self) -> Result<String> {
        match self.peek(0) {
            Token::Word(word) if !word.value.is_empty() => {
                Ok(dialect::normalize(&self.parser.parse_identifier()?))
            }
            _ => self.expected("a name"),
        }
    }

    pub(super) fn name(&mut self) -> Result<TableReference> {
        if !matches!(self.peek(0), Token::Word(_)) {
            return self.expected("a name");
        }
        let name = object_name_to_table_reference(self.parser.parse_object_name(false)?, true)?;
        if name.to_vec().iter().any(String::is_empty) {
            return plan_err!("a name cannot be empty");
        }
        Ok(name)
    }

    pub(super) fn schema_name(&mut self) -> Result<SchemaName> {
        let first = self.identifier()?;
        Ok(if self.take_token(&Token::Period) {
            SchemaName { database: Some(first), schema: self.identifier()? }
        } else {
            SchemaName { database: None, schema: first }
        })
    }

    /// `[IF EXISTS] name`
    pub(super) fn target(&mut self) -> Result<Target> {
        let if_exists = self.take("IF EXISTS");
        Ok(Target { name: self.name()?, if_exists })
    }

    /// Reads `[IF NOT EXISTS]` in a statement that did or did not begin `CREATE OR REPLACE`.
    pub(super) fn on_existing(&mut self, or_replace: bool) -> Result<OnExisting> {
        on_existing(or_replace, self.take("IF NOT EXISTS"))
    }

    pub(super) fn sql_type(&mut self) -> Result<SqlType> {
        SqlType::from_ast(&self.parser.parse_data_type()?)
    }

    pub(super) fn string(&mut self) -> Result<String> {
        let text = match self.peek(0) {
            Token::SingleQuotedString(text) => text.clone(),
            Token::DollarQuotedString(text) => text.value.clone(),
            _ => return self.expected("a quoted string"),
        };
        self.parser.advance_token();
        Ok(text)
    }

    /// A string, a word or a number, as text.
    pub(super) fn value(&mut self) -> Result<String> {
        let sign = if self.take_token(&Token::Minus) { "-" } else { "" };
        let text = match self.peek(0) {
            Token::Word(word) => word.value.clone(),
            Token::Number(digits, _) => digits.clone(),
            Token::SingleQuotedString(text) => text.clone(),
            _ => return self.expected("a value"),
        };
        self.parser.advance_token();
        Ok(format!("{sign}{text}"))
    }

    /// A [value](Self::value), or a list of strings in the form `('a', 'b')`.
    pub(super) fn option_value(&mut self) -> Result<String> {
        let items = |cursor: &mut Self| match cursor.peek(0) {
            Token::RParen => Ok(Vec::new()),
            _ => cursor.list(|cursor| Ok(format!("'{}'", cursor.string()?.replace('\'', "''")))),
        };
        match self.if_parenthesized(items)? {
            Some(items) => Ok(format!("({})", items.join(", "))),
            None => self.string().or_else(|_| self.value()),
        }
    }

    /// The `= 'text'` after an option's name.
    pub(super) fn assigned_string(&mut self) -> Result<String> {
        self.expect_token(&Token::Eq)?;
        self.string()
    }

    /// The `= value` after the name of `option`, which must be one of `choices`.
    pub(super) fn assigned<T: Copy>(&mut self, option: &str, choices: &[(&str, T)]) -> Result<T> {
        self.expect_token(&Token::Eq)?;
        let value = self.value()?;
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&value));
        chosen.map(|(_, choice)| *choice).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            plan_datafusion_err!("{option} = {value} is not supported; use {}", names.join(" or "))
        })
    }

    pub(super) fn assigned_bool(&mut self, option: &str) -> Result<bool> {
        self.assigned(option, &[("TRUE", true), ("FALSE", false)])
    }

    /// `item, ...`
    pub(super) fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.take_token(&Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub(super) fn parenthesized<T>(&mut self, inner: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect_token(&Token::LParen)?;
        let parsed = inner(self)?;
        self.expect_token(&Token::RParen)?;
        Ok(parsed)
    }

    /// `[(inner)]`
    pub(super) fn if_parenthesized<T>(
        &mut self,
        inner: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        (*self.peek(0) == Token::LParen).then(|| self.parenthesized(inner)).transpose()
    }

    /// `name, ...`, each as it was written.
    pub(super) fn written_names(&mut self) -> Result<Vec<Ident>> {
        self.list(|cursor| Ok(cursor.parser.parse_identifier()?))
    }

    /// `(name, ...)`
    pub(super) fn identifiers(&mut self) -> Result<Vec<String>> {
        self.parenthesized(|cursor| cursor.list(Cursor::identifier))
    }

    /// Options up to a closing parenthesis or the end, with or without commas, none given twice.
    /// `option` gets each one's name in upper case, and reads what follows it.
    pub(super) fn options<T>(
        &mut self,
        mut option: impl FnMut(&mut Self, &str) -> Result<T>,
    ) -> Result<Vec<T>> {
        let (mut names, mut options) = (Vec::new(), Vec::new());
        while !self.at_end() && *self.peek(0) != Token::RParen {
            let Some(name) = self.word(0) else { return self.expected("the name of an option") };
            if names.contains(&name) {
                return plan_err!("{name} is given twice");
            }
            self.parser.advance_token();
            options.push(option(self, &name)?);
            names.push(name);
            self.take_token(&Token::Comma);
        }
        Ok(options)
    }

    /// Runs `parse`, and also returns the text that it consumed, exactly as written.
    ///
    /// Definitions are stored this way, since printing a syntax tree does not restore backslash escapes.
    pub(super) fn with_text<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, String)> {
        let start = self.parser.peek_token_ref().span.start;
        let first = self.parser.index();
        let parsed = parse(self)?;
        let end = (first..self.parser.index())
            .map(|index| self.parser.token_at(index))
            .filter(|token| !matches!(token.token, Token::Whitespace(_) | Token::EOF))
            .fold(start, |end, token| end.max(token.span.end));
        Ok((parsed, self.text[self.offset(start)..self.offset(end)].to_owned()))
    }

    fn offset(&self, location: Location) -> usize {
        let mut at = Location::new(1, 1);
        for (offset, character) in self.text.char_indices() {
            if at >= location {
                return offset;
            }
            at = if character == '\n' {
                Location::new(at.line + 1, 1)
            } else {
                Location::new(at.line, at.column + 1)
            };
        }
        self.text.len()
    }
}

pub(super) fn on_existing(or_replace: bool, if_not_exists: bool) -> Result<OnExisting> {
    match (or_replace, if_not_exists) {
        (true, true) => plan_err!("OR REPLACE and IF NOT EXISTS exclude each other; keep one"),
        (true, false) => Ok(OnExisting::Replace),
        (false, true) => Ok(OnExisting::Keep),
        (false, false) => Ok(OnExisting::Fail),
    }
}

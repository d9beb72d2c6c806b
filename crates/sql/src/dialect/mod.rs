//! Turns SQL text into tokens and syntax trees, and back.
//!
//! Syntax trees are cloned, printed and dropped by recursion, so no tree that comes from here is
//! deeper than [`limits`] allows. String tokens hold their value with the escapes decoded, which
//! is why a tree must be printed with [`to_sql`] if the text is ever to be parsed again.

pub(crate) mod build;
pub(crate) mod change;
mod grammar;
pub mod limits;
mod strings;
pub mod walk;

use std::fmt::Display;

use datafusion::common::{ResolvedTableReference, Result, TableReference, plan_datafusion_err};
use datafusion::execution::SessionState;
use datafusion::sql::parser::{DFParserBuilder, Statement};
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, ObjectName, UnaryOperator, Value, ValueWithSpan, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use crate::types::SqlType;
pub use grammar::PipesDialect;
pub use strings::quote_string;

/// The grammar of every statement that we parse.
pub static DIALECT: PipesDialect = PipesDialect;

/// Splits `sql`, which may be a whole script, into tokens. Blanks and comments are tokens too.
pub fn tokenize(sql: &str) -> Result<Vec<TokenWithSpan>> {
    let mut tokens = Tokenizer::new(&DIALECT, sql)
        .with_unescape(false)
        .tokenize_with_location()
        .map_err(ParserError::from)?;
    for TokenWithSpan { token, span } in &mut tokens {
        match token {
            Token::SingleQuotedString(text) => {
                *text = strings::unescape(text)
                    .map_err(|cause| ParserError::TokenizerError(format!("{cause}{}", span.start)))?;
            }
            Token::Word(word) if word.quote_style == Some('"') => {
                word.value = word.value.replace("\"\"", "\"");
            }
            Token::Placeholder(name) if column_position(name).is_some() => {
                *token = Token::make_word(name, None);
            }
            _ => {}
        }
    }
    limits::check_tokens(&tokens)?;
    Ok(join_list_types(tokens))
}

/// Makes one word of each `ARRAY(type)`, a form that the parser cannot read.
fn join_list_types(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut joined: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    // For each open parenthesis, the position of the word before it if that is ARRAY.
    let mut open = Vec::new();
    for next in tokens {
        if next.token == Token::LParen {
            let before = joined.iter().rposition(|before| !matches!(before.token, Token::Whitespace(_)));
            let is_array = |&at: &usize| matches!(&joined[at].token, Token::Word(word) if word.keyword == Keyword::ARRAY);
            open.push(before.filter(is_array));
        }
        let start = if next.token == Token::RParen { open.pop().flatten() } else { None };
        let end = next.span;
        joined.push(next);
        if let Some(start) = start
            && let Ok(list) =
                joined[start..].iter().map(ToString::to_string).collect::<String>().parse::<SqlType>()
        {
            let span = joined[start].span.union(&end);
            joined.truncate(start);
            joined.push(TokenWithSpan::new(Token::make_word(&list.to_string(), None), span));
        }
    }
    joined
}

/// A parser of our grammar over the result of [`tokenize`].
pub fn parser(tokens: Vec<TokenWithSpan>) -> Parser<'static> {
    Parser::new(&DIALECT).with_recursion_limit(limits::MAX_NESTING).with_tokens_with_locations(tokens)
}

/// Whether the token that lies `ahead` tokens on is the unquoted word `expected`, in any case.
pub(crate) fn is_word(parser: &Parser, ahead: usize, expected: &str) -> bool {
    matches!(&parser.peek_nth_token_ref(ahead).token,
        Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(expected))
}

/// Whether the space-separated words of `phrase` come next. They need not be keywords to `sqlparser`.
pub(crate) fn at_words(parser: &Parser, phrase: &str) -> bool {
    phrase.split(' ').enumerate().all(|(ahead, word)| is_word(parser, ahead, word))
}

/// Consumes `phrase` if all of it comes next.
pub(crate) fn take_words(parser: &mut Parser, phrase: &str) -> bool {
    let found = at_words(parser, phrase);
    if found {
        phrase.split(' ').for_each(|_| parser.advance_token());
    }
    found
}

/// Parses exactly one query, or one of DataFusion's own statements.
pub fn parse_statement(tokens: Vec<TokenWithSpan>) -> Result<Statement> {
    let builder = DFParserBuilder::new(tokens).with_dialect(&DIALECT);
    let mut statements = builder.with_recursion_limit(limits::MAX_NESTING).build()?.parse_statements()?;
    let only = statements.pop_front().filter(|_| statements.is_empty());
    only.ok_or_else(|| plan_datafusion_err!("expected exactly one statement"))
}

/// Parses a text that is one expression, or one `SELECT` that stands for its single value.
pub fn parse_expr(sql: &str) -> Result<Expr> {
    let mut parser = parser(tokenize(sql)?);
    let expr = match parser.peek_one_of_keywords(&[Keyword::SELECT, Keyword::WITH]) {
        Some(_) => Expr::Subquery(parser.parse_query()?),
        None => parser.parse_expr()?,
    };
    parser.expect_token(&Token::EOF)?;
    Ok(expr)
}

/// Prints a syntax tree as SQL that parses back to the same tree, but for parentheses around a second minus.
pub fn to_sql<Node: VisitMut + Clone + Display>(node: &Node) -> String {
    struct Unambiguous;

    impl VisitorMut for Unambiguous {
        type Break = datafusion::common::DataFusionError;

        fn pre_visit_expr(&mut self, expr: &mut Expr) -> walk::Flow {
            if let Expr::Dictionary(fields) = expr {
                for field in fields.iter_mut().filter(|field| field.key.quote_style == Some('\'')) {
                    field.key = Ident::new(quote_string(&field.key.value));
                }
            }
            // Two minus signs in a row would start a comment.
            if let Expr::UnaryOp { op: UnaryOperator::Minus, expr: operand } = expr
                && matches!(**operand, Expr::UnaryOp { op: UnaryOperator::Minus, .. })
            {
                **operand = Expr::Nested(operand.clone());
            }
            walk::Flow::Continue(())
        }

        fn pre_visit_value(&mut self, value: &mut ValueWithSpan) -> walk::Flow {
            if let Value::SingleQuotedString(text) = &value.value {
                // A placeholder is the one value that prints exactly as it is.
                value.value = Value::Placeholder(quote_string(text));
            }
            walk::Flow::Continue(())
        }
    }

    let mut node = node.clone();
    // This visitor never fails.
    let _ = walk::walk(&mut node, &mut Unambiguous);
    node.to_string()
}

/// The name that an identifier stands for: lower case unless it is quoted.
pub fn normalize(ident: &Ident) -> String {
    match ident.quote_style {
        Some(_) => ident.value.clone(),
        None => ident.value.to_ascii_lowercase(),
    }
}

/// The [`normalize`]d form of a name that has one part.
pub(crate) fn simple_name(name: &ObjectName) -> Option<String> {
    match name.0.as_slice() {
        [only] => only.as_ident().map(normalize),
        _ => None,
    }
}

/// The `n` of a name of the form `$n`.
pub(crate) fn column_position(name: &str) -> Option<usize> {
    name.strip_prefix('$')?.parse().ok()
}

/// Completes the name of a table or a function with the session's default catalog and schema.
pub(crate) fn resolve(name: TableReference, state: &SessionState) -> ResolvedTableReference {
    let defaults = &state.config_options().catalog;
    name.resolve(&defaults.default_catalog, &defaults.default_schema)
}

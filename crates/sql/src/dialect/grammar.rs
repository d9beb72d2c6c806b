//! Our grammar: the part of `sqlparser`'s Snowflake dialect that we can plan, with its precedence
//! mistakes corrected and its operator chains bounded.

use std::any::TypeId;

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, ObjectName, Statement};
use datafusion::sql::sqlparser::dialect::{Dialect, Precedence, SnowflakeDialect};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::{build, limits};

/// The type of [`DIALECT`](super::DIALECT).
#[derive(Debug)]
pub struct PipesDialect;

macro_rules! enable {
    ($($feature:ident),* $(,)?) => {
        $(fn $feature(&self) -> bool { true })*
    };
}

impl Dialect for PipesDialect {
    enable!(
        allow_extract_custom,
        allow_extract_single_quotes,
        supports_array_typedef_without_element_type,
        supports_comma_separated_trim,
        supports_dictionary_syntax,
        supports_extract_comma_syntax,
        supports_filter_during_aggregation,
        supports_group_by_expr,
        supports_lambda_functions,
        supports_parens_around_table_factor,
        supports_partiql,
        supports_projection_trailing_commas,
        supports_select_wildcard_exclude,
        supports_select_wildcard_replace,
        supports_string_literal_backslash_escape,
        supports_subquery_as_function_arg,
        supports_values_as_table_factor,
        supports_window_function_null_treatment_arg,
        supports_within_after_array_aggregation,
    );

    fn dialect(&self) -> TypeId {
        SnowflakeDialect.dialect()
    }

    fn is_identifier_start(&self, ch: char) -> bool {
        SnowflakeDialect.is_identifier_start(ch)
    }

    fn is_identifier_part(&self, ch: char) -> bool {
        SnowflakeDialect.is_identifier_part(ch)
    }

    fn is_delimited_identifier_start(&self, ch: char) -> bool {
        ch == '"'
    }

    fn is_column_alias(&self, keyword: &Keyword, parser: &mut Parser) -> bool {
        SnowflakeDialect.is_column_alias(keyword, parser)
    }

    fn is_table_alias(&self, keyword: &Keyword, parser: &mut Parser) -> bool {
        *keyword != Keyword::WINDOW && SnowflakeDialect.is_table_alias(keyword, parser)
    }

    /// After a syntax error inside any other special form the parser starts again and reads it as a
    /// plain call, which hides the error and doubles the work at each level.
    fn is_reserved_for_identifier(&self, keyword: Keyword) -> bool {
        use Keyword::{CASE, CAST, EXISTS, NOT, TRIM, TRY_CAST};
        matches!(keyword, CASE | CAST | EXISTS | NOT | TRIM | TRY_CAST)
    }

    fn parse_statement(&self, parser: &mut Parser) -> Option<Result<Statement, ParserError>> {
        // The Snowflake dialect rewinds too far after a CREATE that it does not know.
        if parser.peek_keyword(Keyword::ALTER) { SnowflakeDialect.parse_statement(parser) } else { None }
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        match parser.peek_token_ref().token {
            Token::StringConcat => Some(Ok(self.prec_value(Precedence::PlusMinus))),
            _ => SnowflakeDialect.get_next_precedence(parser),
        }
    }

    /// Reads each special form once, whatever its arguments: see [`Self::is_reserved_for_identifier`].
    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let Token::Word(word) = &parser.peek_token_ref().token else { return None };
        if parser.peek_nth_token_ref(1).token != Token::LParen {
            return None;
        }
        Some(match word.keyword {
            // Their special forms take no scale but a plain number.
            Keyword::CEIL | Keyword::FLOOR => {
                parser.parse_identifier().and_then(|name| parser.parse_function(ObjectName::from(vec![name])))
            }
            Keyword::SUBSTR | Keyword::SUBSTRING => parser.parse_substring(),
            Keyword::POSITION => parse_position(parser),
            _ => return None,
        })
    }

    fn parse_infix(
        &self,
        parser: &mut Parser,
        left: &Expr,
        precedence: u8,
    ) -> Option<Result<Expr, ParserError>> {
        if let Err(too_deep) = limits::check_operand(left) {
            return Some(Err(too_deep));
        }
        if let Some(op) = associative_operator(parser) {
            return Some(parse_chain(parser, left.clone(), &op, precedence));
        }
        // `sqlparser` lets the right side of these run on over AND and OR.
        let test = if parser.parse_keywords(&[Keyword::IS, Keyword::DISTINCT, Keyword::FROM]) {
            Expr::IsDistinctFrom
        } else if parser.parse_keywords(&[Keyword::IS, Keyword::NOT, Keyword::DISTINCT, Keyword::FROM]) {
            Expr::IsNotDistinctFrom
        } else {
            return None;
        };
        Some(parser.parse_subexpr(precedence).map(|right| test(Box::new(left.clone()), Box::new(right))))
    }
}

/// `POSITION(x IN s)`, or a plain call.
fn parse_position(parser: &mut Parser) -> Result<Expr, ParserError> {
    let name = parser.parse_identifier()?;
    parser.expect_token(&Token::LParen)?;
    let mut args = vec![parser.parse_subexpr(PipesDialect.prec_value(Precedence::Between))?];
    if parser.parse_keyword(Keyword::IN) {
        args.push(parser.parse_expr()?);
    } else {
        while parser.consume_token(&Token::Comma) {
            args.push(parser.parse_expr()?);
        }
    }
    parser.expect_token(&Token::RParen)?;
    Ok(build::call(&name.value, args))
}

fn associative_operator(parser: &Parser) -> Option<BinaryOperator> {
    match &parser.peek_token_ref().token {
        Token::StringConcat => Some(BinaryOperator::StringConcat),
        Token::Word(word) if word.keyword == Keyword::AND => Some(BinaryOperator::And),
        Token::Word(word) if word.keyword == Keyword::OR => Some(BinaryOperator::Or),
        _ => None,
    }
}

/// Parses the rest of `first op b op c ...` into a balanced tree, so that a long chain is shallow.
fn parse_chain(
    parser: &mut Parser,
    first: Expr,
    op: &BinaryOperator,
    precedence: u8,
) -> Result<Expr, ParserError> {
    let mut rest = Vec::new();
    while associative_operator(parser).as_ref() == Some(op) {
        parser.advance_token();
        rest.push(parser.parse_subexpr(precedence)?);
    }
    Ok(balance(first, rest, op))
}

fn balance(first: Expr, mut rest: Vec<Expr>, op: &BinaryOperator) -> Expr {
    if rest.is_empty() {
        return first;
    }
    let mut right = rest.split_off(rest.len() / 2);
    let middle = right.remove(0);
    build::binary(balance(first, rest, op), op.clone(), balance(middle, right, op))
}

//! How deep and how large SQL may be.
//!
//! `sqlparser` bounds its own recursion, but builds `a + b + c ...` and `... UNION ...` in a loop,
//! as a tree as deep as the chain is long. The limits here are low enough for a debug build to
//! parse, plan and run the deepest accepted statement on a 2 MiB stack.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, Visit, Visitor};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

/// Levels of brackets, calls and subqueries.
pub const MAX_NESTING: usize = 50;
/// Levels of one expression as written. A chain of `AND`, `OR` or `||` counts as a few.
pub const MAX_EXPRESSION_DEPTH: usize = 100;
/// Levels of one expression once its aliases and SQL functions are expanded.
pub const MAX_EXPANDED_DEPTH: usize = 64;
/// Nodes of one expression once its aliases and SQL functions are expanded.
pub const MAX_EXPANDED_SIZE: usize = 50_000;
/// `UNION`, `INTERSECT` and `EXCEPT` operators in one statement.
pub const MAX_SET_OPERATIONS: usize = 100;
/// Tables, subqueries and `FLATTEN`s in one statement.
pub const MAX_RELATIONS: usize = 500;
/// Operators between a table and the result. A join, a grouping or a subquery counts as several.
pub const MAX_PLAN_DEPTH: usize = 100;
/// Characters in a quoted or unquoted name.
pub const MAX_NAME_LENGTH: usize = 255;

/// Refuses what would grow too deep before the parser could notice.
pub(super) fn check_tokens(tokens: &[TokenWithSpan]) -> Result<(), ParserError> {
    for statement in tokens.split(|token| token.token == Token::SemiColon) {
        let (mut nesting, mut set_operations) = (0_usize, 0);
        for TokenWithSpan { token, span } in statement {
            match token {
                Token::LParen | Token::LBracket | Token::LBrace => nesting += 1,
                Token::RParen | Token::RBracket | Token::RBrace => nesting = nesting.saturating_sub(1),
                Token::Word(word) => {
                    use Keyword::{EXCEPT, INTERSECT, MINUS, UNION};
                    set_operations += usize::from(matches!(word.keyword, UNION | INTERSECT | EXCEPT | MINUS));
                }
                _ => {}
            }
            let excess = if nesting > MAX_NESTING {
                format!("brackets nest more than {MAX_NESTING} deep; name the inner parts with WITH")
            } else if set_operations > MAX_SET_OPERATIONS {
                format!("more than {MAX_SET_OPERATIONS} set operations; use VALUES or several statements")
            } else if matches!(token, Token::Word(word) if word.value.chars().count() > MAX_NAME_LENGTH) {
                format!("a name is longer than {MAX_NAME_LENGTH} characters")
            } else {
                continue;
            };
            return Err(ParserError::ParserError(format!("{excess}{}", span.start)));
        }
    }
    Ok(())
}

/// Refuses to let `operand` become part of a still deeper expression.
pub(super) fn check_operand(operand: &Expr) -> Result<(), ParserError> {
    struct Depth(usize);

    impl Visitor for Depth {
        type Break = ();

        fn pre_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
            self.0 += 1;
            if self.0 < MAX_EXPRESSION_DEPTH { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        }

        fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
            self.0 -= 1;
            ControlFlow::Continue(())
        }
    }

    match operand.visit(&mut Depth(0)) {
        ControlFlow::Continue(()) => Ok(()),
        ControlFlow::Break(()) => Err(ParserError::ParserError(format!(
            "an expression is more than {MAX_EXPRESSION_DEPTH} operators deep; group its terms in parentheses"
        ))),
    }
}

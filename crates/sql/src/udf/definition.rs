//! `CREATE FUNCTION`: its syntax, and the rules that need no planning.

use std::fmt;

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::sql::sqlparser::ast::{self, Ident, ObjectName};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::same_family;
use crate::dialect::{self, is_word, quote_string, take_words};
use crate::types::SqlType;

const MAX_ARGUMENTS: usize = 500;

/// A scalar function as its `CREATE FUNCTION` statement describes it.
///
/// `Display` gives the statement from `SECURE` or `FUNCTION` on, which [`Self::parse`] reads back.
#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "each is an independent keyword of the statement")]
pub struct FunctionDefinition {
    /// The name, as qualified as it was written.
    pub name: ObjectName,
    /// The arguments; those with a default come last.
    pub arguments: Vec<Argument>,
    /// The declared result type.
    pub returns: SqlType,
    /// The language of `body`.
    pub language: Language,
    /// `TEMPORARY`: the function ends with the session. Not printed.
    pub temporary: bool,
    /// `IF NOT EXISTS`. Not printed.
    pub if_not_exists: bool,
    /// `SECURE`: the body is not shown.
    pub secure: bool,
    /// `STRICT` or `RETURNS NULL ON NULL INPUT`.
    pub strict_nulls: bool,
    /// `IMMUTABLE`: equal arguments give equal results.
    pub immutable: bool,
    /// `MEMOIZABLE`: a body that reads tables is evaluated while planning.
    pub memoizable: bool,
    /// The text of `COMMENT = '...'`.
    pub comment: Option<String>,
    /// An expression or a `SELECT` in SQL, or the statements of a JavaScript function.
    pub body: String,
}

/// One declared argument of a function.
#[derive(Clone, Debug, PartialEq)]
pub struct Argument {
    /// The name as written, since its quotes decide the case in which JavaScript sees it.
    pub name: Ident,
    /// The declared type.
    pub sql_type: SqlType,
    /// The value for a call that leaves the argument out.
    pub default: Option<ast::Expr>,
}

/// The language of a function's body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// Inlined into the plan of each caller.
    Sql,
    /// Run on QuickJS.
    JavaScript,
}

impl FunctionDefinition {
    /// Whether the words after `CREATE [OR REPLACE]` begin a function, of a kind we take or refuse.
    pub fn is_next(parser: &Parser) -> bool {
        const MODIFIERS: [&str; 7] =
            ["TEMP", "TEMPORARY", "SECURE", "EXTERNAL", "AGGREGATE", "DATA", "METRIC"];
        (0..MODIFIERS.len())
            .find(|&n| !MODIFIERS.iter().any(|modifier| is_word(parser, n, modifier)))
            .is_some_and(|n| is_word(parser, n, "FUNCTION"))
    }

    /// Parses what follows `CREATE [OR REPLACE]`, up to the end of the body.
    pub fn parse(parser: &mut Parser) -> Result<Self> {
        let temporary = take_words(parser, "TEMP") || take_words(parser, "TEMPORARY");
        let secure = take_words(parser, "SECURE");
        for kind in ["EXTERNAL", "AGGREGATE", "DATA METRIC"] {
            if take_words(parser, kind) {
                return refuse(&format!("{kind} functions"));
            }
        }
        parser.expect_keyword_is(Keyword::FUNCTION)?;
        let if_not_exists = take_words(parser, "IF NOT EXISTS");
        let name = parser.parse_object_name(false)?;
        let arguments = parse_arguments(parser)?;
        take_words(parser, "COPY GRANTS");
        parser.expect_keyword_is(Keyword::RETURNS)?;
        if take_words(parser, "TABLE") {
            return refuse("table functions (RETURNS TABLE)");
        }
        let mut function = Self {
            name,
            arguments,
            returns: SqlType::from_ast(&parser.parse_data_type()?)?,
            language: Language::Sql,
            temporary,
            if_not_exists,
            secure,
            strict_nulls: false,
            immutable: false,
            memoizable: false,
            comment: None,
            body: String::new(),
        };
        while !take_words(parser, "AS") {
            function.parse_option(parser)?;
        }
        function.body = parse_text(parser)?;
        function.validate().map_err(|rule| plan_datafusion_err!("function {}: {rule}", function.name))?;
        Ok(function)
    }

    /// The name without its schema, folded as identifiers are.
    pub fn base_name(&self) -> String {
        self.name.0.last().and_then(|part| part.as_ident()).map(dialect::normalize).unwrap_or_default()
    }

    /// Whether the arguments have these types. Lengths, precisions and scales do not count.
    pub fn has_signature(&self, types: &[SqlType]) -> bool {
        let mut pairs = self.arguments.iter().zip(types);
        self.arguments.len() == types.len() && pairs.all(|(own, other)| same_family(&own.sql_type, other))
    }

    /// The types of the arguments, which with the name identify the function.
    pub fn argument_types(&self) -> Vec<SqlType> {
        self.arguments.iter().map(|argument| argument.sql_type.clone()).collect()
    }

    /// The name and the argument types, as in `tier(INT, VARCHAR)`.
    pub fn signature(&self) -> String {
        let types: Vec<_> = self.arguments.iter().map(|argument| argument.sql_type.to_string()).collect();
        format!("{}({})", self.base_name(), types.join(", "))
    }

    /// The arguments as they are declared, without the parentheses.
    pub(super) fn argument_list(&self) -> String {
        self.arguments.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
    }

    fn parse_option(&mut self, parser: &mut Parser) -> Result<()> {
        if take_words(parser, "LANGUAGE") {
            self.language = match parser.parse_identifier()?.value.to_ascii_uppercase().as_str() {
                "SQL" => Language::Sql,
                "JAVASCRIPT" => Language::JavaScript,
                other => return refuse(&format!("{other} functions")),
            };
        } else if take_words(parser, "STRICT") || take_words(parser, "RETURNS NULL ON NULL INPUT") {
            self.strict_nulls = true;
        } else if take_words(parser, "CALLED ON NULL INPUT") {
            self.strict_nulls = false;
        } else if take_words(parser, "IMMUTABLE") {
            self.immutable = true;
        } else if take_words(parser, "VOLATILE") {
            self.immutable = false;
        } else if take_words(parser, "MEMOIZABLE") {
            self.memoizable = true;
        } else if take_words(parser, "COMMENT") {
            parser.expect_token(&Token::Eq)?;
            self.comment = Some(parse_text(parser)?);
        } else if !(take_words(parser, "NOT NULL") || take_words(parser, "NULL")) {
            // Snowflake does not enforce the nullability of a result either.
            return Ok(parser.expected_ref("AS and the function's body", parser.peek_token_ref())?);
        }
        Ok(())
    }

    fn validate(&self) -> Result<(), String> {
        if self.arguments.len() > MAX_ARGUMENTS {
            return Err(format!("at most {MAX_ARGUMENTS} arguments are allowed"));
        }
        for (position, argument) in self.arguments.iter().enumerate() {
            let (name, earlier) = (dialect::normalize(&argument.name), &self.arguments[..position]);
            if earlier.iter().any(|other| dialect::normalize(&other.name) == name) {
                return Err(format!("two arguments are named {name}"));
            }
            if argument.default.is_none() && earlier.iter().any(|other| other.default.is_some()) {
                return Err(format!("{name} has no default, so it must come before the arguments that do"));
            }
        }
        let is_json = |sql_type: &SqlType| matches!(sql_type, SqlType::Variant | SqlType::Object);
        let takes_json = self.argument_types().iter().any(|t| is_json(t) || *t == SqlType::Array);
        let broken_rule = match self.language {
            Language::Sql if self.strict_nulls => {
                "a SQL function is always called on NULL input; remove STRICT and test for NULL in the body"
            }
            Language::JavaScript if self.memoizable => "only a SQL function can be MEMOIZABLE",
            Language::Sql if self.memoizable && is_json(&self.returns) => {
                "a MEMOIZABLE function returns a scalar or an ARRAY, not an OBJECT or a VARIANT"
            }
            Language::Sql if self.memoizable && takes_json => {
                "a MEMOIZABLE function takes scalars, not an ARRAY, an OBJECT or a VARIANT"
            }
            _ => return Ok(()),
        };
        Err(broken_rule.into())
    }
}

impl fmt::Display for FunctionDefinition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let secure = if self.secure { "SECURE " } else { "" };
        let arguments = self.argument_list();
        write!(f, "{secure}FUNCTION {}({arguments}) RETURNS {}", self.name, self.returns)?;
        write!(f, " LANGUAGE {}", self.language)?;
        let flags =
            [(self.strict_nulls, "STRICT"), (self.immutable, "IMMUTABLE"), (self.memoizable, "MEMOIZABLE")];
        for (_, keyword) in flags.iter().filter(|(set, _)| *set) {
            write!(f, " {keyword}")?;
        }
        if let Some(comment) = &self.comment {
            write!(f, " COMMENT = {}", quote_string(comment))?;
        }
        if self.body.contains("$$") || self.body.ends_with('$') {
            write!(f, " AS {}", quote_string(&self.body))
        } else {
            write!(f, " AS $${}$$", self.body)
        }
    }
}

impl fmt::Display for Argument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.name, self.sql_type)?;
        self.default.iter().try_for_each(|default| write!(f, " DEFAULT {}", dialect::to_sql(default)))
    }
}

impl fmt::Display for Language {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Sql => "SQL",
            Self::JavaScript => "JAVASCRIPT",
        })
    }
}

fn parse_arguments(parser: &mut Parser) -> Result<Vec<Argument>> {
    parser.expect_token(&Token::LParen)?;
    let mut arguments = Vec::new();
    while !parser.consume_token(&Token::RParen) {
        if !arguments.is_empty() {
            parser.expect_token(&Token::Comma)?;
        }
        arguments.push(Argument {
            name: parser.parse_identifier()?,
            sql_type: SqlType::from_ast(&parser.parse_data_type()?)?,
            default: take_words(parser, "DEFAULT").then(|| parser.parse_expr()).transpose()?,
        });
    }
    Ok(arguments)
}

fn parse_text(parser: &mut Parser) -> Result<String> {
    let token = parser.next_token();
    match token.token {
        Token::SingleQuotedString(text) => Ok(text),
        Token::DollarQuotedString(text) => Ok(text.value),
        _ => Ok(parser.expected("text in '...' or $$...$$", token)?),
    }
}

fn refuse<T>(kind: &str) -> Result<T> {
    plan_err!("{kind} are not supported; write a scalar function in SQL or JavaScript")
}

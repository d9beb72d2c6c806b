//! The query of a dataflow. It is printed as it was written, so it must be one whole query and nothing more.
//!
//! It is cut into tokens by the rules that cut a script into statements, and not parsed.

use crate::names::Identifier;

/// The functions whose value differs each time that a row is read.
const VOLATILE: &[&str] = &["getdate", "now", "random", "sysdate", "systimestamp", "uuid_string"];
/// More of them, which need no parentheses.
const CLOCKS: &[&str] = &["current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"];

#[derive(Debug)]
pub(crate) struct Query {
    /// From its first token to its last.
    pub(crate) text: String,
    tokens: Vec<Token>,
}

#[derive(Debug)]
struct Token {
    text: String,
    /// How many brackets are open around it.
    depth: usize,
}

impl Token {
    fn is(&self, word: &str) -> bool {
        self.text.eq_ignore_ascii_case(word)
    }
}

impl Query {
    /// Fails with what is wrong.
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        let (mut tokens, mut depth) = (Vec::new(), 0_usize);
        let (mut offset, mut start, mut end, mut has_ended) = (0, None, 0, false);
        while let Some((is_token, length)) = next_piece(&text[offset..])? {
            let piece = &text[offset..offset + length];
            if piece == ";" {
                has_ended = true;
            } else if is_token {
                if has_ended {
                    return Err("holds more than one statement");
                }
                if matches!(piece, ")" | "]" | "}") {
                    depth = depth.checked_sub(1).ok_or("closes a bracket that it never opened")?;
                }
                tokens.push(Token { text: piece.to_owned(), depth });
                depth += usize::from(matches!(piece, "(" | "[" | "{"));
                (start, end) = (start.or(Some(offset)), offset + length);
            }
            offset += length;
        }
        let first = tokens.iter().find(|token| !token.is("("));
        match start {
            _ if depth > 0 => Err("opens a bracket that it never closes"),
            Some(start)
                if first
                    .is_some_and(|first| ["select", "with", "values"].iter().any(|word| first.is(word))) =>
            {
                Ok(Self { text: text[start..end].to_owned(), tokens })
            }
            _ => Err("must be a query, such as SELECT * FROM orders"),
        }
    }

    /// Whether `name` occurs in it, outside strings and comments.
    pub(crate) fn mentions(&self, name: &Identifier) -> bool {
        self.tokens.iter().any(|token| Identifier::parse(&token.text) == *name)
    }

    /// The columns that its outermost `SELECT` computes from the clock or by chance, and from no column.
    pub(crate) fn volatile_columns(&self) -> Vec<Identifier> {
        let is_outer = |token: &Token, word| token.depth == 0 && token.is(word);
        let Some(select) = self.tokens.iter().position(|token| is_outer(token, "select")) else {
            return Vec::new();
        };
        let rest = &self.tokens[select + 1..];
        let ends_list = |at: &usize| {
            is_outer(&rest[*at], "union") || is_outer(&rest[*at], "from") && !rest[at - 1].is("distinct")
        };
        let list = &rest[..(1..rest.len()).find(ends_list).unwrap_or(rest.len())];
        let alias = |item: &[Token]| {
            let (alias, value) = item.split_last()?;
            is_volatile(value).then(|| Identifier::parse(&alias.text))
        };
        list.split(|token| is_outer(token, ",")).filter_map(alias).collect()
    }
}

/// Whether an expression calls a volatile function and reads no column.
fn is_volatile(tokens: &[Token]) -> bool {
    let mut calls_one = false;
    for (at, token) in tokens.iter().enumerate() {
        let is_call = tokens.get(at + 1).is_some_and(|next| next.is("("));
        let is_type = matches!(&tokens[..at], [.., before] if before.is("as") || before.is(":"));
        let is_name = token.text.starts_with(|first: char| first.is_alphabetic() || "_$\"".contains(first));
        if CLOCKS.iter().any(|clock| token.is(clock)) || is_call && VOLATILE.iter().any(|name| token.is(name))
        {
            calls_one = true;
        } else if is_name && !is_call && !is_type && !token.is("as") && !token.is("distinct") {
            return false;
        }
    }
    calls_one
}

/// Whether `rest` starts with a token, as opposed to a blank or a comment, and the length of that in bytes.
fn next_piece(rest: &str) -> Result<Option<(bool, usize)>, &'static str> {
    let Some(first) = rest.chars().next() else { return Ok(None) };
    let through = |closer: &str, from: usize| rest[from..].find(closer).map(|at| from + at + closer.len());
    let (is_token, length) = match first {
        '\'' | '"' => (true, quoted_length(rest, first)),
        _ if rest.starts_with("--") || rest.starts_with("//") => {
            (false, through("\n", 2).or(Some(rest.len())))
        }
        _ if rest.starts_with("/*") => (false, through("*/", 2)),
        _ if first.is_whitespace() => (false, Some(first.len_utf8())),
        _ if let Some(quote) = dollar_quote(rest) => (true, through(quote, quote.len())),
        _ => {
            let word = rest.find(|next: char| !is_in_word(next) && next != '$').unwrap_or(rest.len());
            (true, Some(word.max(first.len_utf8())))
        }
    };
    length.map(|length| Some((is_token, length))).ok_or("has a quote or a comment that never ends")
}

fn quoted_length(rest: &str, quote: char) -> Option<usize> {
    let mut characters = rest.char_indices().skip(1).peekable();
    while let Some((at, character)) = characters.next() {
        if character == '\\' && quote == '\'' {
            characters.next();
        } else if character == quote && characters.next_if(|(_, next)| *next == quote).is_none() {
            return Some(at + 1);
        }
    }
    None
}

/// The `$$` or `$tag$` that `rest` starts with.
fn dollar_quote(rest: &str) -> Option<&str> {
    let tag = rest.strip_prefix('$')?.split_once('$')?.0;
    tag.chars().all(is_in_word).then(|| &rest[..tag.len() + 2])
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

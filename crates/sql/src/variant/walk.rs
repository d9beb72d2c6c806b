//! Visits a JSON text in canonical order: keys sorted by code point, and only the last of a repeated key.
//!
//! The walk keeps its own stack, so no depth of nesting can overflow the thread's.

use std::borrow::Cow;
use std::collections::BTreeMap;

use datafusion_pipes_json::Value;

pub(super) enum Token<'a> {
    Null,
    Bool(bool),
    Number(&'a str),
    String(Cow<'a, str>),
    Key(Cow<'a, str>),
    StartArray,
    EndArray,
    StartObject,
    EndObject,
}

enum Pending<'a> {
    Json(&'a str),
    Token(Token<'a>),
}

pub(super) fn walk<'a>(json: &'a str, mut visit: impl FnMut(Token<'a>)) {
    let mut stack = Vec::new();
    let mut next = Some(Pending::Json(json));
    while let Some(pending) = next {
        visit(match pending {
            Pending::Token(token) => token,
            Pending::Json(json) => open(json, &mut stack),
        });
        next = stack.pop();
    }
}

/// The first token of `json`. What follows it goes on the stack, last first.
fn open<'a>(json: &'a str, stack: &mut Vec<Pending<'a>>) -> Token<'a> {
    match Value::of(json) {
        Value::Null => Token::Null,
        Value::Bool(value) => Token::Bool(value),
        Value::Number(text) => Token::Number(text),
        Value::String(text) => Token::String(text),
        Value::Array(items) => {
            stack.push(Pending::Token(Token::EndArray));
            let first = stack.len();
            stack.extend(items.map(Pending::Json));
            stack[first..].reverse();
            Token::StartArray
        }
        Value::Object(members) => {
            stack.push(Pending::Token(Token::EndObject));
            let mut sorted = BTreeMap::new();
            sorted.extend(members);
            for (key, value) in sorted.into_iter().rev() {
                stack.extend([Pending::Json(value), Pending::Token(Token::Key(key))]);
            }
            Token::StartObject
        }
    }
}

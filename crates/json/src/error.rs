//! Why a text is not JSON.

/// The first fault in a text. Invalid UTF-8 anywhere is reported ahead of any other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid JSON at byte {}: {cause}", offset + 1)]
pub struct SyntaxError {
    /// How many bytes of the text come before the fault. The message counts from 1.
    pub offset: usize,
    /// What is wrong there.
    pub cause: Cause,
}

/// The kinds of [`SyntaxError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant is described by its message")]
pub enum Cause {
    #[error("the text is not valid UTF-8")]
    InvalidUtf8,
    #[error("the text ends before the value is complete")]
    UnexpectedEnd,
    #[error(
        "expected a value: an object, an array, a string in double quotes, a number, true, false or null"
    )]
    ExpectedValue,
    #[error("expected a value, not '/': JSON has no comments")]
    Comment,
    #[error("expected a key in double quotes")]
    ExpectedKey,
    #[error("expected ':' after the key")]
    ExpectedColon,
    #[error("expected ',' or '}}'")]
    ExpectedCommaOrBrace,
    #[error("expected ',' or ']'")]
    ExpectedCommaOrBracket,
    #[error("more text follows the value")]
    TrailingText,
    #[error("a number needs digits on both sides of '.' and after 'e', and no leading zero")]
    InvalidNumber,
    #[error("a control character in a string must be escaped")]
    ControlCharacter,
    #[error("a backslash must be followed by one of \"\\/bfnrt, or by u and four hex digits")]
    InvalidEscape,
    #[error("objects and arrays are nested deeper than the limit")]
    TooDeep,
}

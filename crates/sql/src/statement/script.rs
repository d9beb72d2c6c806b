//! Cuts a script into statements without parsing them.
//!
//! Splitting cannot fail, so a mistake in one statement never keeps those before it from running. It only
//! has to know where a semicolon is not a separator: in quotes and in comments.

/// One statement of a script.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ScriptStatement<'a> {
    text: &'a str,
    line: usize,
    complete: bool,
}

impl<'a> ScriptStatement<'a> {
    /// The statement, without the comments before it or the semicolon after it.
    pub fn text(&self) -> &'a str {
        self.text
    }

    /// The line of the script on which it starts, from 1.
    pub fn line(&self) -> usize {
        self.line
    }

    /// Whether a semicolon ends it. Only the last statement can lack one; a shell then reads another line.
    pub fn is_complete(&self) -> bool {
        self.complete
    }

    /// Whether it asks for rows, as a query or `SHOW` does, and `INSERT` or `CREATE` does not.
    pub fn returns_rows(&self) -> bool {
        const WORDS: [&str; 10] =
            ["SELECT", "WITH", "VALUES", "FROM", "SHOW", "DESC", "DESCRIBE", "EXPLAIN", "OPTIMIZE", "VACUUM"];
        let first = &self.text[..word_length(self.text)];
        self.text.starts_with('(') || WORDS.iter().any(|word| word.eq_ignore_ascii_case(first))
    }
}

/// Splits `script` at its semicolons, leaving out empty statements.
///
/// A string or comment that is never closed makes the rest of the script one incomplete statement.
pub fn split_script(script: &str) -> Vec<ScriptStatement<'_>> {
    let script = script.strip_prefix('\u{feff}').unwrap_or(script);
    let mut statements = Vec::new();
    let (mut offset, mut line) = (0, 1);
    let mut start: Option<(usize, usize)> = None;
    while let Some((piece, length)) = next_piece(&script[offset..]) {
        match (piece, start) {
            (Piece::Code, None) => start = Some((offset, line)),
            (Piece::Separator, Some((from, line))) => {
                statements.push(ScriptStatement {
                    text: script[from..offset].trim_end(),
                    line,
                    complete: true,
                });
                start = None;
            }
            _ => {}
        }
        line += script[offset..offset + length].matches('\n').count();
        offset += length;
    }
    if let Some((from, line)) = start {
        statements.push(ScriptStatement { text: script[from..].trim_end(), line, complete: false });
    }
    statements
}

#[derive(Clone, Copy)]
enum Piece {
    Blank,
    Code,
    Separator,
}

/// What `rest` starts with, and its length in bytes.
fn next_piece(rest: &str) -> Option<(Piece, usize)> {
    let first = rest.chars().next()?;
    let through = |closer: &str, from: usize| rest[from..].find(closer).map(|at| from + at + closer.len());
    let code = |length: Option<usize>| (Piece::Code, length.unwrap_or(rest.len()));
    Some(match first {
        ';' => (Piece::Separator, 1),
        '\'' => code(string_length(rest)),
        '"' => code(through("\"", 1)),
        _ if rest.starts_with("--") || rest.starts_with("//") => {
            (Piece::Blank, through("\n", 2).unwrap_or(rest.len()))
        }
        _ if rest.starts_with("/*") => through("*/", 2).map_or(code(None), |length| (Piece::Blank, length)),
        _ if first.is_whitespace() => (Piece::Blank, first.len_utf8()),
        _ => match dollar_quote(rest) {
            Some(quote) => code(through(quote, quote.len())),
            None => (Piece::Code, word_length(rest).max(first.len_utf8())),
        },
    })
}

/// A doubled quote needs no care: it reads as one string ending and another beginning.
fn string_length(rest: &str) -> Option<usize> {
    let mut bytes = rest.bytes().enumerate().skip(1);
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'\'' => return Some(at + 1),
            _ => {}
        }
    }
    None
}

/// The `$$` or `$tag$` that `rest` starts with.
fn dollar_quote(rest: &str) -> Option<&str> {
    let after_tag = rest.strip_prefix('$')?.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_');
    after_tag.strip_prefix('$').map(|body| &rest[..rest.len() - body.len()])
}

fn word_length(rest: &str) -> usize {
    rest.find(|c: char| !(c.is_alphanumeric() || c == '_' || c == '$')).unwrap_or(rest.len())
}

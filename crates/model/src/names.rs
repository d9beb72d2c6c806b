//! Names as SQL reads them.

use std::fmt;

/// Words that cannot stand for a name everywhere, here or in Snowflake.
const RESERVED: &str = "account all alter and any array as between by case cast check column connect connection \
    constraint create cross current current_catalog current_date current_schema current_time current_timestamp \
    current_user database default delete distinct drop else end except exists extract false following for from full \
    grant group having ilike in increment inner insert intersect interval into is join lateral left like limit \
    localtime localtimestamp minus natural not null of offset on or order organization qualify regexp revoke right \
    rlike row rows sample schema select session_user set some start struct table tablesample then to top trigger trim \
    true try_cast union unique update user using values view when whenever where window with";

/// One part of a name. It prints as SQL, in quotes if it needs them.
#[derive(Debug, Clone)]
pub(crate) struct Identifier {
    written: String,
    /// Otherwise its case does not matter.
    is_exact: bool,
}

impl Identifier {
    /// A plain word in any case, and any other text exactly.
    pub(crate) fn new(text: &str) -> Self {
        let is_word = text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
            && text.chars().all(|next| next.is_ascii_alphanumeric() || next == '_');
        Self { written: text.to_owned(), is_exact: !is_word }
    }

    /// The same, but double quotes around `text` make it exact, as in SQL.
    pub(crate) fn parse(text: &str) -> Self {
        match text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(inner) if !inner.is_empty() => Self { written: inner.replace("\"\"", "\""), is_exact: true },
            _ => Self::new(text),
        }
    }

    /// The name that the warehouse knows.
    pub(crate) fn resolved(&self) -> String {
        if self.is_exact { self.written.clone() } else { self.written.to_ascii_lowercase() }
    }

    /// That name as an SQL string.
    pub(crate) fn as_literal(&self) -> String {
        format!("'{}'", self.resolved().replace('\\', "\\\\").replace('\'', "''"))
    }
}

impl PartialEq for Identifier {
    fn eq(&self, other: &Self) -> bool {
        self.resolved() == other.resolved()
    }
}

impl fmt::Display for Identifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.resolved();
        if self.is_exact || RESERVED.split(' ').any(|word| word == name) {
            write!(f, "\"{}\"", name.replace('"', "\"\""))
        } else {
            f.write_str(&self.written)
        }
    }
}

/// `database.schema`
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Schema {
    pub(crate) database: Identifier,
    pub(crate) name: Identifier,
}

impl Schema {
    pub(crate) const DEFAULT_DATABASE: &str = "lake";
    pub(crate) const DEFAULT_NAME: &str = "public";
}

impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.name)
    }
}

/// The name of a table, a view or a stream.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct FullName {
    pub(crate) schema: Schema,
    pub(crate) name: Identifier,
}

impl fmt::Display for FullName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.name)
    }
}

//! The rules by which a key, or a column of typed input, finds its column in the target or in a declared source.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion_pipes_sql::kernel::quoted;
use datafusion_pipes_sql::statement::MatchCase;
use foldhash::HashMap;

use super::Target;
use super::evolution::{Needs, NewColumn};
use super::file::is_folder;
use super::report::{Cause, Failure};

/// How many keys or columns a message lists.
const SHOWN_NAMES: usize = 8;

#[derive(Debug)]
pub(super) struct Matcher {
    pub(super) target: Target,
    pub(super) case: MatchCase,
    /// The positions of the columns that a source declares NOT NULL.
    pub(super) required: Vec<usize>,
    exact: HashMap<String, usize>,
    folded: HashMap<String, usize>,
}

/// How the columns of typed input meet the target's.
pub(super) struct FieldMatches {
    /// For each column of the target, the position of the field that fills it.
    pub(super) fields: Vec<Option<usize>>,
    /// The positions of the fields that have no column.
    pub(super) unmatched: Vec<usize>,
    /// Why no row can land: two fields have an equal claim to a column, or none has any.
    pub(super) failure: Option<Failure>,
}

impl Matcher {
    pub(super) fn new(target: Target, case: MatchCase) -> Self {
        let names = || target.columns.iter().map(|column| column.stored_name().to_owned()).zip(0..);
        let exact = names().collect();
        let folded = names().map(|(name, column)| (name.to_lowercase(), column)).collect();
        Self { target, case, required: Vec::new(), exact, folded }
    }

    /// The position of the column for `key`.
    pub(super) fn column_of(&self, key: &str) -> Option<usize> {
        match (self.exact.get(key), self.case) {
            (None, MatchCase::Insensitive) => self.folded.get(self.column_name(key).as_ref()).copied(),
            (found, _) => found.copied(),
        }
    }

    /// The name of the column that `key` would add.
    fn column_name<'a>(&self, key: &'a str) -> Cow<'a, str> {
        let may_change = || key.bytes().any(|byte| !byte.is_ascii() || byte.is_ascii_uppercase());
        if self.case == MatchCase::Insensitive && may_change() {
            key.to_lowercase().into()
        } else {
            key.into()
        }
    }

    /// Which of a record's `claims` fills `column`.
    pub(super) fn choose<'a, T>(&self, column: usize, claims: &'a [(&str, T)]) -> Result<&'a T, Failure> {
        let column = &self.target.columns[column];
        let ambiguity = |reason| Failure::of_column(Cause::Malformed, &column.name, reason);
        choose(column.stored_name(), claims).map_err(ambiguity)
    }

    /// What a record needs of the target, given its keys that have no column and the columns that it has `omitted`.
    pub(super) fn needs<'a>(
        &self,
        unmatched: impl IntoIterator<Item = &'a NewColumn>,
        omitted: Vec<usize>,
    ) -> Result<Option<Arc<Needs>>, Failure> {
        let (mut names, mut claims) = (Vec::new(), HashMap::<_, Vec<_>>::default());
        for (key, sql_type) in unmatched {
            let rivals = claims.entry(self.column_name(key)).or_default();
            names.extend(rivals.is_empty().then(|| self.column_name(key)));
            rivals.push((key.as_str(), sql_type));
        }
        let columns = names.into_iter().map(|name| {
            let ambiguity = |reason| Failure::of_column(Cause::Malformed, &name, reason);
            let sql_type = *choose(&name, &claims[&name]).map_err(ambiguity)?;
            Ok((name.into_owned(), sql_type.clone()))
        });
        Needs::of(&self.target, columns.collect::<Result<_, _>>()?, omitted)
    }

    pub(super) fn match_fields(&self, schema: &Schema) -> FieldMatches {
        let mut claims = vec![Vec::new(); self.target.columns.len()];
        let (mut unmatched, mut ambiguity) = (Vec::new(), None);
        for (position, field) in schema.fields().iter().enumerate() {
            match self.column_of(field.name()) {
                Some(column) => claims[column].push((field.name().as_str(), position)),
                None => unmatched.push(position),
            }
        }
        let fields = claims.iter().enumerate().map(|(column, claims)| {
            let chosen = (!claims.is_empty()).then(|| self.choose(column, claims))?;
            chosen.map_err(|failure| ambiguity = Some(failure)).ok().copied()
        });
        let fields: Vec<_> = fields.collect();
        let fills_none = fields.iter().flatten().all(|&field| is_folder(schema.field(field)));
        let own = schema.fields().iter().filter(|field| !is_folder(field)).map(|field| field.name());
        FieldMatches {
            fields,
            unmatched,
            failure: ambiguity.or_else(|| self.no_match(own.filter(|_| fills_none))),
        }
    }

    /// Why a record whose `keys` match no column cannot land. It can if it has none, or if they become columns.
    pub(super) fn no_match<K: AsRef<str>>(&self, keys: impl Iterator<Item = K>) -> Option<Failure> {
        let listed = |mut names: Vec<String>| {
            names.splice(
                names.len().min(SHOWN_NAMES)..,
                (names.len() > SHOWN_NAMES).then(|| "...".to_owned()),
            );
            names.join(", ")
        };
        let keys: Vec<_> = keys.take(SHOWN_NAMES + 1).map(|key| quoted(key.as_ref())).collect();
        (!keys.is_empty() && !self.target.evolves).then(|| {
            let columns = self.target.columns.iter().take(SHOWN_NAMES + 1).map(|it| it.name.clone());
            let reason = format!(
                "none of the record's keys ({}) matches a column of {} ({}); rename them, or select them by path",
                listed(keys),
                self.target.name,
                listed(columns.collect())
            );
            Failure::of_record(Cause::Malformed, reason)
        })
    }

    /// Why a record cannot land without a value for the required `column`.
    pub(super) fn missing(&self, column: usize) -> Failure {
        let name = &self.target.columns[column].name;
        let reason = format!("the value is null or missing, but the source declares {name} NOT NULL");
        Failure::of_column(Cause::NullValue, name, reason)
    }
}

/// Which of `claims` fills the column `name`, each being a key that matches it and a value. There is at least one.
///
/// An exact key beats one in another case, and of a repeated key the last wins.
fn choose<'a, T>(name: &str, claims: &'a [(&str, T)]) -> Result<&'a T, String> {
    let last = &claims[claims.len() - 1];
    let (key, value) = claims.iter().rfind(|(key, _)| *key == name).unwrap_or(last);
    match claims.iter().find(|(rival, _)| *key != name && rival != key) {
        None => Ok(value),
        Some((rival, _)) => Err(format!(
            "the keys {rival:?} and {key:?} both match this column, and neither exactly; \
             remove one, or select it in a pipe"
        )),
    }
}

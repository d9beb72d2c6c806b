//! The objects of a model, and the names of what is generated for each.

use crate::names::{FullName, Identifier, Schema};
use crate::query::Query;

/// What an object does with a row that arrives.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Keeps {
    /// The first row of each key.
    First,
    /// Every version of each key.
    History,
    /// The latest row of each key.
    Latest,
    /// What its sources hold now, so it follows their deletes too.
    Mirror,
}

/// A value of `type`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Kind {
    pub(crate) name: &'static str,
    prefix: &'static str,
    pub(crate) keeps: Keeps,
}

const fn kind(name: &'static str, prefix: &'static str, keeps: Keeps) -> Kind {
    Kind { name, prefix, keeps }
}

pub(crate) const KINDS: &[Kind] = &[
    kind("Stage", "STG_ST", Keeps::Latest),
    kind("Store Entity", "STO_EN", Keeps::Latest),
    kind("Store Composite", "STO_CO", Keeps::Latest),
    kind("Entity", "COR_EN", Keeps::Latest),
    kind("Fact", "COR_FA", Keeps::Latest),
    kind("Core Composite", "COR_CO", Keeps::Latest),
    kind("Mart Dimension", "DM_DIM", Keeps::Latest),
    kind("Mart Fact", "DM_FA", Keeps::Latest),
    kind("Mart Composite", "DM_CO", Keeps::Latest),
    kind("Mart Out", "DM_OUT", Keeps::Latest),
    kind("Vault Out", "DV_OUT", Keeps::Latest),
    kind("Reference Table", "RDV_REF", Keeps::Mirror),
    kind("RawVault Composite", "RDV_CO", Keeps::Latest),
    kind("BusinessVault Composite", "BDV_CO", Keeps::Latest),
    kind("Hub", "RDV_HUB", Keeps::First),
    kind("Link", "RDV_LNK", Keeps::First),
    kind("Satellite", "RDV_SAT", Keeps::History),
    kind("Business Hub", "BDV_HUB", Keeps::First),
    kind("Business Link", "BDV_LNK", Keeps::First),
    kind("Business Satellite", "BDV_SAT", Keeps::History),
];

/// A value of `implementation_type`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Implementation {
    Permanent,
    Virtual,
    FactLoadStrategy,
    Cached,
}

pub(crate) const IMPLEMENTATIONS: &[(&str, Implementation)] = &[
    ("Permanent", Implementation::Permanent),
    ("Virtual", Implementation::Virtual),
    ("FactLoadStrategy", Implementation::FactLoadStrategy),
    ("Cached", Implementation::Cached),
];

#[derive(Debug)]
pub(crate) struct Object {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    pub(crate) schema: Schema,
    pub(crate) key: Vec<Identifier>,
    pub(crate) implementation: Implementation,
    pub(crate) incremental: Option<Identifier>,
    /// At least one.
    pub(crate) dataflows: Vec<Dataflow>,
}

#[derive(Debug)]
pub(crate) struct Dataflow {
    pub(crate) query: Query,
    pub(crate) use_stream: bool,
}

/// What is generated for a dataflow.
pub(crate) struct Source<'a> {
    pub(crate) query: &'a Query,
    pub(crate) view: FullName,
    /// It has the name that the view would have without it.
    pub(crate) stream: Option<FullName>,
}

impl Object {
    /// Its table, or its view if it is virtual.
    pub(crate) fn target(&self) -> FullName {
        self.named("")
    }

    pub(crate) fn is_stored(&self) -> bool {
        self.implementation != Implementation::Virtual
    }

    /// The first is not numbered, so that adding a second renames nothing.
    pub(crate) fn sources(&self) -> impl Iterator<Item = Source<'_>> {
        self.dataflows.iter().zip(1..).map(|(Dataflow { query, use_stream }, number)| {
            let suffix = if number == 1 { "_SOURCE".to_owned() } else { format!("_{number}_SOURCE") };
            let view_suffix = if *use_stream { "_STREAMSOURCE" } else { "" };
            let view = self.named(&format!("{suffix}{view_suffix}"));
            Source { query, view, stream: use_stream.then(|| self.named(&suffix)) }
        })
    }

    /// All that its deployment creates.
    pub(crate) fn generated_names(&self) -> Vec<FullName> {
        let sources = self.sources().flat_map(|source| source.stream.into_iter().chain([source.view]));
        [self.target()].into_iter().chain(sources).collect()
    }

    /// A query of all that its sources hold now.
    pub(crate) fn all_rows(&self) -> String {
        union(self.sources().map(|source| format!("SELECT * FROM {}", source.view)))
    }

    fn named(&self, suffix: &str) -> FullName {
        let name = format!("{}_{}{suffix}", self.kind.prefix, self.name.to_uppercase());
        FullName { schema: self.schema.clone(), name: Identifier::new(&name) }
    }
}

pub(crate) fn union(queries: impl IntoIterator<Item = String>) -> String {
    queries.into_iter().collect::<Vec<_>>().join("\nUNION ALL BY NAME ")
}

//! The statements on materialized views, and `CREATE VIEW`: a named query, which holds no rows.
//!
//! Only the form is checked here. Whether a query can be kept up to date is decided when it is planned.

use datafusion::common::{Result, TableReference, plan_err};
use datafusion::sql::sqlparser::ast::Query;

use super::cursor::Cursor;
use super::{OnExisting, Statement};

/// `CREATE [MATERIALIZED] VIEW name [(columns)] [REFRESH USING INSERT ONLY] [COMMENT = '...'] AS query`
#[derive(Debug, Clone)]
pub struct CreateView {
    /// The view's name.
    pub name: TableReference,
    /// What to do if the name is taken.
    pub on_existing: OnExisting,
    /// Names for its columns, in place of the query's.
    pub columns: Option<Vec<String>>,
    /// Its comment.
    pub comment: Option<String>,
    /// What it holds.
    pub query: ViewQuery,
}

/// The query of a view.
#[derive(Debug, Clone)]
pub struct ViewQuery {
    /// Its syntax tree.
    pub tree: Box<Query>,
    /// The query as written, which [`ViewQuery::parse`] reads back.
    pub text: String,
}

/// What `ALTER MATERIALIZED VIEW` does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ViewChange {
    /// `REFRESH`: build it anew from its table.
    Refresh,
    /// `PUBLISH`: bring the copy that other engines read up to date.
    Publish,
}

impl ViewQuery {
    /// Parses the query of a view.
    pub fn parse(text: &str) -> Result<Self> {
        Cursor::parse_all(text, Cursor::view_query)
    }
}

impl Cursor<'_> {
    /// What follows `CREATE [OR REPLACE] [SECURE] MATERIALIZED VIEW`.
    pub(super) fn create_view(&mut self, or_replace: bool) -> Result<CreateView> {
        let on_existing = self.on_existing(or_replace)?;
        let name = self.name()?;
        self.take("COPY GRANTS");
        let columns = self.if_parenthesized(|cursor| cursor.list(Cursor::identifier))?;
        let (mut comment, mut is_insert_only) = (None, false);
        while !self.take("AS") {
            if comment.is_none() && self.take("COMMENT") {
                comment = Some(self.assigned_string()?);
            } else if !is_insert_only && self.take("REFRESH USING INSERT ONLY") {
                is_insert_only = true;
            } else {
                return self.expected(if is_insert_only { "AS" } else { "REFRESH USING INSERT ONLY" });
            }
        }
        if !is_insert_only {
            return plan_err!(
                "a materialized view follows only the inserts of its table; write REFRESH USING INSERT ONLY before AS"
            );
        }
        Ok(CreateView { name, on_existing, columns, comment, query: self.view_query()? })
    }

    /// What follows `CREATE [OR REPLACE] [SECURE] VIEW`.
    pub(super) fn create_plain_view(&mut self, or_replace: bool) -> Result<CreateView> {
        let on_existing = self.on_existing(or_replace)?;
        let name = self.name()?;
        let mut copies_grants = self.take("COPY GRANTS");
        let columns = self.if_parenthesized(|cursor| cursor.list(Cursor::identifier))?;
        let mut comment = None;
        while !self.take("AS") {
            if comment.is_none() && self.take("COMMENT") {
                comment = Some(self.assigned_string()?);
            } else if !copies_grants && self.take("COPY GRANTS") {
                copies_grants = true;
            } else if self.take("CHANGE_TRACKING") {
                // Changes can always be tracked.
                self.assigned("CHANGE_TRACKING", &[("TRUE", ())])?;
            } else {
                return self.expected("AS");
            }
        }
        Ok(CreateView { name, on_existing, columns, comment, query: self.view_query()? })
    }

    fn view_query(&mut self) -> Result<ViewQuery> {
        let (tree, text) = self.with_text(|cursor| Ok(cursor.parser.parse_query()?))?;
        Ok(ViewQuery { tree, text })
    }

    /// What follows `ALTER MATERIALIZED VIEW`.
    pub(super) fn alter_view(&mut self) -> Result<Statement> {
        let target = self.target()?;
        let changes = [("REFRESH", ViewChange::Refresh), ("PUBLISH", ViewChange::Publish)];
        let Some(change) = self.take_one(&changes) else { return self.expected("REFRESH or PUBLISH") };
        Ok(Statement::AlterView { target, change })
    }
}

//! `CREATE VIEW`: a named query, which holds no rows.

use datafusion::common::Result;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::CreateView;
use super::cursor::Cursor;

impl Cursor<'_> {
    /// What follows `CREATE [OR REPLACE] [SECURE] VIEW`.
    pub(super) fn create_plain_view(&mut self, or_replace: bool) -> Result<CreateView> {
        let on_existing = self.on_existing(or_replace)?;
        let name = self.name()?;
        let mut copies_grants = self.take("COPY GRANTS");
        let columns = (*self.peek(0) == Token::LParen).then(|| self.identifiers()).transpose()?;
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
}

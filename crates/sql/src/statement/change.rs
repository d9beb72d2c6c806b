//! Parses `UPDATE`, `DELETE` and `MERGE`.

use datafusion::common::{Result, TableReference, not_impl_err, plan_err};
use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use crate::dialect::change::{Clause, RowChange, Rows, Values};

impl Cursor<'_> {
    pub(super) fn update(&mut self) -> Result<RowChange> {
        self.expect("UPDATE")?;
        let (target, alias) = self.aliased_target()?;
        let values = self.assignments(&alias)?;
        self.chosen_by_where(target, alias, "FROM", Some(values))
    }

    pub(super) fn delete(&mut self) -> Result<RowChange> {
        self.expect("DELETE")?;
        self.expect("FROM")?;
        let (target, alias) = self.aliased_target()?;
        self.chosen_by_where(target, alias, "USING", None)
    }

    pub(super) fn merge(&mut self) -> Result<RowChange> {
        self.expect("MERGE")?;
        self.expect("INTO")?;
        let (target, alias) = self.aliased_target()?;
        self.expect("USING")?;
        let source = Box::new(self.parser.parse_table_factor()?);
        self.expect("ON")?;
        let rows = Rows::Merge { source, condition: self.parser.parse_expr()? };
        let (mut matched, mut unmatched) = (Vec::new(), Vec::new());
        loop {
            if self.take("WHEN MATCHED") {
                let condition = self.clause_condition("WHEN MATCHED", &matched)?;
                matched.push(Clause { condition, values: self.update_or_delete(&alias)? });
            } else if self.at("WHEN NOT MATCHED BY SOURCE") {
                return not_impl_err!(
                    "WHEN NOT MATCHED BY SOURCE is not supported; use DELETE or UPDATE with NOT EXISTS"
                );
            } else if self.take("WHEN NOT MATCHED") {
                self.take("BY TARGET");
                let condition = self.clause_condition("WHEN NOT MATCHED", &unmatched)?;
                unmatched.push(Clause { condition, values: self.insertion(&alias)? });
            } else if matched.is_empty() && unmatched.is_empty() {
                return self.expected("WHEN MATCHED or WHEN NOT MATCHED");
            } else {
                return Ok(RowChange { target, alias, rows, matched, unmatched });
            }
        }
    }

    fn aliased_target(&mut self) -> Result<(TableReference, String)> {
        let target = self.name()?;
        let is_clause = ["SET", "USING", "WHERE"].iter().any(|word| self.at(word));
        let has_alias = self.take("AS") || !is_clause && matches!(self.peek(0), Token::Word(_));
        let alias = if has_alias { self.identifier()? } else { target.table().to_owned() };
        Ok((target, alias))
    }

    fn chosen_by_where(
        &mut self,
        target: TableReference,
        alias: String,
        before_others: &str,
        values: Option<Values>,
    ) -> Result<RowChange> {
        let mut others = Vec::new();
        if self.take(before_others) {
            others = self.list(|cursor| Ok(cursor.parser.parse_table_and_joins()?))?;
        }
        let condition = self.take("WHERE").then(|| self.parser.parse_expr()).transpose()?;
        Ok(RowChange {
            target,
            alias,
            rows: Rows::Where { others, condition },
            matched: vec![Clause { condition: None, values }],
            unmatched: Vec::new(),
        })
    }

    /// `[AND condition] THEN`
    fn clause_condition<V>(&mut self, kind: &str, earlier: &[Clause<V>]) -> Result<Option<Expr>> {
        if earlier.iter().any(|clause| clause.condition.is_none()) {
            return plan_err!(
                "a {kind} clause without AND takes every row, so the next is unreachable; put it last"
            );
        }
        let condition = self.take("AND").then(|| self.parser.parse_expr()).transpose()?;
        self.expect("THEN")?;
        Ok(condition)
    }

    fn update_or_delete(&mut self, alias: &str) -> Result<Option<Values>> {
        if self.take("DELETE") {
            Ok(None)
        } else if self.take("UPDATE ALL BY NAME") {
            Ok(Some(Values::ByName))
        } else if self.take("UPDATE") {
            self.assignments(alias).map(Some)
        } else {
            self.expected("UPDATE or DELETE")
        }
    }

    fn assignments(&mut self, alias: &str) -> Result<Values> {
        self.expect("SET")?;
        let assignments = self.list(|cursor| {
            let column = cursor.target_column(alias)?;
            cursor.expect_token(&Token::Eq)?;
            Ok((column, cursor.value_or_default()?))
        });
        assignments.map(Values::Named)
    }

    fn insertion(&mut self, alias: &str) -> Result<Values> {
        self.expect("INSERT")?;
        if self.take("ALL BY NAME") {
            return Ok(Values::ByName);
        }
        let columns = self.if_parenthesized(|cursor| cursor.list(|cursor| cursor.target_column(alias)))?;
        self.expect("VALUES")?;
        let values = self.parenthesized(|cursor| cursor.list(Cursor::value_or_default))?;
        match columns {
            None => Ok(Values::InOrder(values)),
            Some(columns) if columns.len() == values.len() => {
                Ok(Values::Named(columns.into_iter().zip(values).collect()))
            }
            Some(columns) => {
                let (needed, names) = (columns.len(), columns.join(", "));
                plan_err!("INSERT needs {needed} values, for {names}, and has {}", values.len())
            }
        }
    }

    /// `[alias.]column`
    fn target_column(&mut self, alias: &str) -> Result<String> {
        let first = self.identifier()?;
        if !self.take_token(&Token::Period) {
            return Ok(first);
        }
        let column = self.identifier()?;
        if first != alias {
            return plan_err!("only the columns of {alias} can be written, not {first}.{column}");
        }
        Ok(column)
    }

    fn value_or_default(&mut self) -> Result<Option<Expr>> {
        Ok((!self.take("DEFAULT")).then(|| self.parser.parse_expr()).transpose()?)
    }
}

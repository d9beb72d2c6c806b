//! `PARTITION BY (term, ...)`

use std::fmt;

use datafusion::common::utils::quote_identifier;
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::cursor::Cursor;

/// A column, or a transform of one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PartitionTerm {
    /// The column's name.
    pub column: String,
    /// What is made of its values.
    pub transform: PartitionTransform,
}

/// Iceberg's transforms.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "each has the name by which SQL calls it")]
pub enum PartitionTransform {
    Identity,
    Year,
    Month,
    Day,
    Hour,
    Bucket(u32),
    Truncate(u32),
    Void,
}

impl PartitionTerm {
    /// Parses a list of terms, without its parentheses.
    pub fn parse_list(text: &str) -> Result<Vec<Self>> {
        Cursor::parse_all(text, |cursor| cursor.list(Cursor::partition_term))
    }
}

/// As SQL writes it.
impl fmt::Display for PartitionTerm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let column = quote_identifier(&self.column);
        match self.transform {
            PartitionTransform::Identity => write!(f, "{column}"),
            PartitionTransform::Year => write!(f, "year({column})"),
            PartitionTransform::Month => write!(f, "month({column})"),
            PartitionTransform::Day => write!(f, "day({column})"),
            PartitionTransform::Hour => write!(f, "hour({column})"),
            PartitionTransform::Bucket(count) => write!(f, "bucket({count}, {column})"),
            PartitionTransform::Truncate(width) => write!(f, "truncate({width}, {column})"),
            PartitionTransform::Void => write!(f, "void({column})"),
        }
    }
}

impl Cursor<'_> {
    /// What follows `PARTITION` or `PARTITIONED`.
    pub(super) fn partition_by(&mut self) -> Result<Vec<PartitionTerm>> {
        self.expect("BY")?;
        self.parenthesized(|cursor| cursor.list(Cursor::partition_term))
    }

    fn partition_term(&mut self) -> Result<PartitionTerm> {
        let name = self.identifier()?;
        if *self.peek(0) != Token::LParen {
            return Ok(PartitionTerm { column: name, transform: PartitionTransform::Identity });
        }
        self.parenthesized(|cursor| {
            let transform = match name.as_str() {
                "identity" => PartitionTransform::Identity,
                "year" | "years" => PartitionTransform::Year,
                "month" | "months" => PartitionTransform::Month,
                "day" | "days" => PartitionTransform::Day,
                "hour" | "hours" => PartitionTransform::Hour,
                "bucket" => PartitionTransform::Bucket(cursor.transform_number(&name)?),
                "truncate" => PartitionTransform::Truncate(cursor.transform_number(&name)?),
                "void" => PartitionTransform::Void,
                _ => {
                    return plan_err!(
                        "{name} is not a partition transform; use a column, or year, month, day, hour, bucket, \
                         truncate or void of one"
                    );
                }
            };
            Ok(PartitionTerm { column: cursor.identifier()?, transform })
        })
    }

    /// The `n,` in `bucket(n, column)`.
    fn transform_number(&mut self, transform: &str) -> Result<u32> {
        let number = self.value()?.parse::<i32>().ok().filter(|&number| number > 0);
        let number = number.ok_or_else(|| {
            plan_datafusion_err!(
                "{transform} takes a whole number from 1 to {} and then a column, as in {transform}(16, id)",
                i32::MAX
            )
        })?;
        self.expect_token(&Token::Comma)?;
        Ok(number as u32)
    }
}

//! Reads a type from its name.
//!
//! The parser splits the dialect's names between its own variants and `Custom`, so a parsed type is printed
//! and read again from one table.

use std::str::FromStr;

use datafusion::common::{DataFusionError, Result, plan_datafusion_err, plan_err};
use datafusion::sql::sqlparser::ast::{self, ArrayElemTypeDef};

use super::{MAX_PRECISION, SqlType};

const MAX_LIST_DEPTH: usize = 16;

/// The length that Snowflake gives a bare `BINARY`, and so writes in the definitions that it prints.
const DEFAULT_BINARY_LENGTH: u32 = 8_388_608;

impl SqlType {
    /// The type that the parser read.
    pub fn from_ast(data_type: &ast::DataType) -> Result<Self> {
        match data_type {
            ast::DataType::Array(
                ArrayElemTypeDef::AngleBracket(element)
                | ArrayElemTypeDef::Parenthesis(element)
                | ArrayElemTypeDef::SquareBracket(element, None),
            ) => Ok(Self::List(Box::new(Self::from_ast(element)?))),
            other => other.to_string().parse(),
        }
    }

    /// The `NUMBER(precision, scale)` that a user asked for.
    pub fn checked_number(precision: i64, scale: i64) -> Result<Self> {
        let most = i64::from(MAX_PRECISION);
        if !(1..=most).contains(&precision) || !(0..=precision.min(most - 1)).contains(&scale) {
            return plan_err!(
                "NUMBER({precision},{scale}) is not a type: the precision is from 1 to 38, and the scale from \
                 0 to 37 and at most the precision"
            );
        }
        Ok(Self::Number { precision: precision as u8, scale: scale as i8 })
    }
}

impl FromStr for SqlType {
    type Err = DataFusionError;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim().to_ascii_uppercase();
        if text.matches('(').count() > MAX_LIST_DEPTH {
            return plan_err!("a type may nest at most {MAX_LIST_DEPTH} levels deep");
        }
        let (before, inside, after) = text
            .split_once('(')
            .and_then(|(before, rest)| rest.rsplit_once(')').map(|(inside, after)| (before, inside, after)))
            .unwrap_or((&text, "", ""));
        let name = before.split_whitespace().chain(after.split_whitespace()).collect::<Vec<_>>().join(" ");
        if name == "ARRAY" && !inside.is_empty() {
            return Ok(Self::List(Box::new(inside.parse()?)));
        }
        let unknown = || {
            plan_datafusion_err!(
                "the type {text} is not supported; use BOOLEAN, INT, NUMBER(p,s), FLOAT, VARCHAR(n), BINARY, \
                 DATE, TIME, TIMESTAMP_NTZ, TIMESTAMP_LTZ, TIMESTAMP_TZ, VARIANT, ARRAY or OBJECT"
            )
        };
        let sizes = inside.split_terminator(',').map(|size| size.trim().parse().map_err(|_| unknown()));
        let sizes = sizes.collect::<Result<Vec<u32>>>()?;
        match (named(&name, &sizes)?.ok_or_else(unknown)?, &sizes[..]) {
            (Self::Binary, [..DEFAULT_BINARY_LENGTH]) => {
                plan_err!("the type {text} is not supported, as BINARY has no length; write BINARY")
            }
            (time, [..6]) if time.is_temporal() => plan_err!(
                "the type {text} is not supported, as times always have microseconds; write {time}, and cut \
                 the fraction with DATE_TRUNC"
            ),
            (sql_type, _) => Ok(sql_type),
        }
    }
}

fn named(name: &str, sizes: &[u32]) -> Result<Option<SqlType>> {
    Ok(Some(match (name, sizes) {
        ("BOOLEAN" | "BOOL", []) => SqlType::Boolean,
        ("INT" | "INTEGER" | "BIGINT" | "SMALLINT" | "TINYINT" | "BYTEINT", []) => SqlType::Integer,
        ("NUMBER" | "DECIMAL" | "DEC" | "NUMERIC", [] | [_] | [_, _]) => {
            let size = |index, default| sizes.get(index).map_or(default, |&size| i64::from(size));
            SqlType::checked_number(size(0, MAX_PRECISION.into()), size(1, 0))?
        }
        ("FLOAT" | "FLOAT4" | "FLOAT8" | "REAL" | "DOUBLE" | "DOUBLE PRECISION", []) => SqlType::Float,
        ("CHAR" | "CHARACTER" | "NCHAR", [] | [1..=u32::MAX]) => {
            SqlType::Varchar(Some(sizes.first().copied().unwrap_or(1)))
        }
        (
            "VARCHAR" | "STRING" | "TEXT" | "NVARCHAR" | "NVARCHAR2" | "VARCHAR2" | "CHAR VARYING"
            | "CHARACTER VARYING" | "NCHAR VARYING",
            [] | [1..=u32::MAX],
        ) => SqlType::Varchar(sizes.first().copied()),
        ("BINARY" | "VARBINARY", [] | [1..=u32::MAX]) => SqlType::Binary,
        ("DATE", []) => SqlType::Date,
        ("TIME", [] | [0..=9]) => SqlType::Time,
        (
            "TIMESTAMP" | "DATETIME" | "TIMESTAMP_NTZ" | "TIMESTAMPNTZ" | "TIMESTAMP WITHOUT TIME ZONE",
            [] | [0..=9],
        ) => SqlType::TimestampNtz,
        ("TIMESTAMP_LTZ" | "TIMESTAMPLTZ" | "TIMESTAMP WITH LOCAL TIME ZONE", [] | [0..=9]) => {
            SqlType::TimestampLtz
        }
        ("TIMESTAMP_TZ" | "TIMESTAMPTZ" | "TIMESTAMP WITH TIME ZONE", [] | [0..=9]) => SqlType::TimestampTz,
        ("VARIANT", []) => SqlType::Variant,
        ("ARRAY", []) => SqlType::Array,
        ("OBJECT", []) => SqlType::Object,
        _ => return Ok(None),
    }))
}

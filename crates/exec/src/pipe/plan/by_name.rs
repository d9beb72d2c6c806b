//! The outline of a pipe that has no query, and matches keys to columns by name.

use datafusion::common::{Result, internal_datafusion_err};
use datafusion::logical_expr::{Expr, lit, when};
use datafusion_pipes_sql::builtin::Call;
use datafusion_pipes_sql::cast::{Mode, cast};
use datafusion_pipes_sql::functions;
use datafusion_pipes_sql::planner::Planner;
use datafusion_pipes_sql::statement::MatchCase;
use datafusion_pipes_sql::types::SqlType;

use super::outline::{Outline, OutlineBuilder, Step};
use super::slots::Producer;
use crate::pipe::{BinaryText, Target};

impl Outline {
    pub(in crate::pipe) async fn by_name(
        case: MatchCase,
        binary: BinaryText,
        target: &Target,
        planner: &Planner,
    ) -> Result<Self> {
        let mut builder = OutlineBuilder::new(planner);
        let level = builder.next_level();
        builder.outline.steps.push(Step::MatchByName { record: builder.source[0], case });

        for (position, column) in target.columns.iter().enumerate() {
            let slots = &mut builder.outline.slots;
            let name = format!("$1:{}", column.name);
            let slot = slots.add(&name, SqlType::Variant.arrow_type(), level, Producer::Matched(position));
            let member = slots.expr(slot);

            let value = match (&column.sql_type, binary) {
                // Any other type's cast turns `null` into NULL by itself.
                (SqlType::Variant, _) => builder.call("strip_null_value", vec![member.clone()])?,
                (SqlType::Binary, BinaryText::Base64) => {
                    let text = SqlType::Varchar(None);
                    let text =
                        cast(builder.typed(member.clone())?, &text, Mode::Explicit, planner.settings())?;
                    builder.call("to_binary", vec![text, lit("BASE64")])?
                }
                _ => member.clone(),
            };
            let mut value = builder.assign(value, column)?;
            if column.default.is_some() {
                let default = builder.default_of(column).await?;
                value = builder.simplify(when(member.is_null(), default).otherwise(value)?)?;
            }
            builder.outline.outputs.push(value);
        }
        Ok(builder.outline)
    }
}

impl OutlineBuilder<'_> {
    pub(super) fn call(&self, name: &str, args: Vec<Expr>) -> Result<Expr> {
        let builtin = functions::find(name).ok_or_else(|| internal_datafusion_err!("no built-in {name}"))?;
        let args = args.into_iter().map(|arg| self.typed(arg)).collect::<Result<_>>()?;
        (builtin.plan)(Call { name, args, settings: self.planner.settings() })
    }
}

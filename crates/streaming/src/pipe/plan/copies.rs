//! Finds the values that an expression may copy into each row, by which its batches must be cut.
//!
//! Cutting makes a function search a repeated value again for each piece. So a value does not count if it is only
//! searched, or if each row of the next FLATTEN takes its own part of it, as in `GET($1:prices, item.index)`.

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::Expr;
use datafusion_pipes_sql::variant::as_path;
use itertools::Itertools;

use super::slots::{Level, Producer, Slots};
use crate::pipe::operators::FlattenColumn;
use crate::pipe::run::{SlotId, SlotSet};

/// The functions that give only a number or a truth value.
const SEARCHING: [&str; 4] = ["array_size", "array_contains", "array_position", "arrays_overlap"];
/// Those that give the part of their first argument that the others choose.
const CHOOSING: [&str; 5] = ["get", "get_ignore_case", "get_path", "object_pick", "array_slice"];
const SHIFTING: [&str; 3] = ["add", "subtract", "concat"];

/// Adds the slots that `expr` may copy to `copied`.
pub(super) fn add_copied(expr: &Expr, slots: &Slots, copied: &mut SlotSet) -> Result<()> {
    let visit = |part: &Expr| {
        copied.extend(slots.as_slot(part));
        let Expr::ScalarFunction(call) = part else { return Ok(TreeNodeRecursion::Continue) };
        let others: Vec<_> = match call.args.split_first() {
            _ if SEARCHING.contains(&call.name()) => {
                call.args.iter().filter(|it| shared(it, slots).is_none()).collect()
            }
            Some((value, subscripts))
                if CHOOSING.contains(&call.name())
                    && let Some(value) = shared(value, slots)
                    && subscripts.iter().all(|subscript| is_in_step(value, subscript, slots)) =>
            {
                subscripts.iter().collect()
            }
            _ => return Ok(TreeNodeRecursion::Continue),
        };
        others.into_iter().try_for_each(|other| add_copied(other, slots, copied))?;
        Ok(TreeNodeRecursion::Jump)
    };
    expr.apply(visit).map(drop)
}

/// The slot of which `expr` is a cast or a fixed part. Those are made once for all the rows that repeat the slot.
fn shared(expr: &Expr, slots: &Slots) -> Option<SlotId> {
    let Expr::ScalarFunction(call) = expr else { return slots.as_slot(expr) };
    let (value, others) = call.args.split_first()?;
    let is_part = call.name() == "get" || call.name().starts_with("cast[") || as_path(expr).is_some();
    let slot = is_part.then(|| shared(value, slots))??;
    others.iter().all(|other| slots.level_of(other) < repeated_at(slot, slots)).then_some(slot)
}

/// The level of the first step that may repeat `slot`.
fn repeated_at(slot: SlotId, slots: &Slots) -> Level {
    slots[slot].level + usize::from(slots[slot].producer != Producer::Flatten(FlattenColumn::This))
}

/// Whether `subscript` differs in each row of the FLATTEN that repeats `value`: it is that one's INDEX or KEY, or that
/// shifted by something which is the same for all those rows.
fn is_in_step(value: SlotId, subscript: &Expr, slots: &Slots) -> bool {
    let level = repeated_at(value, slots);
    match subscript {
        Expr::Cast(cast) => is_in_step(value, &cast.expr, slots),
        Expr::ScalarFunction(call) if SHIFTING.contains(&call.name()) || call.name().starts_with("cast[") => {
            let varying = call.args.iter().filter(|argument| slots.level_of(argument) >= level);
            varying.exactly_one().is_ok_and(|argument| is_in_step(value, argument, slots))
        }
        _ => slots.as_slot(subscript).map(|slot| &slots[slot]).is_some_and(|slot| {
            slot.level == level
                && matches!(slot.producer, Producer::Flatten(FlattenColumn::Index | FlattenColumn::Key))
        }),
    }
}

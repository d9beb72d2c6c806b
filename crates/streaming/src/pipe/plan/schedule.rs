//! Puts an outline's expressions in order.
//!
//! Only what every landed row needs is ever moved or shared. A part of a CASE, an AND or an OR stays where
//! it is, since its failure must not count in a row that does not take that branch.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::Expr;
use datafusion_pipes_json::FlattenOptions;
use datafusion_pipes_sql::statement::Skip;
use foldhash::HashMap;

use super::outline::{Outline, Step};
use super::slots::{Level, Producer, Slots};
use crate::pipe::PipeSpec;
use crate::pipe::rules::LookupJoinNode;
use crate::pipe::run::{SlotId, SlotSet};

#[derive(Default)]
pub(super) struct Schedule {
    pub(super) slots: Slots,
    pub(super) stages: Vec<Stage>,
    /// The slot for each column of the target.
    pub(super) outputs: Vec<SlotId>,
    /// The INDEX and KEY of each FLATTEN, when failing rows are reported one by one.
    pub(super) elements: Vec<(SlotId, SlotId)>,
    /// For each computed value and each lookup, the computed values that it was made from.
    lineage: HashMap<SlotId, SlotSet>,
}

/// One operator, in terms of slots. Those with a level fill the slots of that level.
pub(super) enum Stage {
    /// None of these reads another.
    Compute(Vec<Computed>),
    Filter(Expr),
    /// These slots, whose inputs have just been made.
    Respell(Vec<SlotId>),
    Flatten {
        level: Level,
        input: SlotId,
        options: FlattenOptions,
    },
    Lookup {
        level: Level,
        keys: Vec<SlotId>,
        join: Box<LookupJoinNode>,
        /// One of its slots, which bears the fault of a failed lookup and is in the lineage of them all.
        fault_slot: SlotId,
    },
}

/// An expression, the slot that it fills, and the column or clause to name when it fails.
pub(super) struct Computed {
    pub(super) slot: SlotId,
    pub(super) expr: Expr,
    pub(super) place: Arc<str>,
}

impl Schedule {
    pub(super) fn of(outline: Outline, spec: &PipeSpec) -> Result<Self> {
        let Outline { slots, steps, conjuncts, outputs } = outline;
        let places = spec.target.columns.iter().map(|column| Arc::from(column.name.as_str()));
        let mut needed: Vec<(Expr, Arc<str>)> = outputs.iter().cloned().zip(places).collect();
        for step in &steps {
            if let Step::Lookup { keys, join } = step {
                let place = Arc::from(key_name(join));
                needed.extend(keys.iter().map(|key| (key.clone(), Arc::clone(&place))));
            }
        }
        let mut scheduler = Scheduler::new(Self { slots, ..Self::default() }, needed)?;

        for (level, step) in steps.into_iter().map(Some).chain([None]).enumerate() {
            scheduler.level = level;
            // Before any filter, so that every value of a column has a say in its reading.
            let slots = scheduler.schedule.slots.iter();
            let respelled =
                slots.filter(|(_, it)| it.level == level && matches!(it.producer, Producer::Respelled(..)));
            let respelled = respelled.map(|(id, _)| id).collect();
            scheduler.schedule.stages.push(Stage::Respell(respelled));
            for (_, conjunct) in conjuncts.iter().filter(|(earliest, _)| *earliest == level) {
                let predicate = scheduler.share(conjunct.clone())?;
                scheduler.schedule.stages.push(Stage::Filter(predicate));
            }
            if let Some(step) = step {
                scheduler.place(step, spec.skip)?;
            }
        }
        for (output, column) in outputs.iter().zip(&spec.target.columns) {
            let slot = scheduler.compute(output, &column.name)?;
            scheduler.schedule.outputs.push(slot);
        }
        Ok(scheduler.schedule)
    }

    /// The computed values whose failure makes one of `slots` meaningless.
    pub(super) fn depends_on(&self, slots: impl IntoIterator<Item = SlotId>) -> SlotSet {
        slots.into_iter().filter_map(|slot| self.lineage.get(&slot)).flatten().copied().collect()
    }
}

struct Scheduler {
    schedule: Schedule,
    level: Level,
    /// The outputs and join keys, which every landed row needs.
    needed: Vec<(Expr, Arc<str>)>,
    /// Every part of those that is always evaluated, with the first column or clause that has it.
    places: HashMap<Expr, Arc<str>>,
    computed: HashMap<Expr, SlotId>,
}

impl Scheduler {
    fn new(schedule: Schedule, needed: Vec<(Expr, Arc<str>)>) -> Result<Self> {
        let mut places = HashMap::default();
        for (expr, place) in &needed {
            expr.apply(|part| {
                if is_movable(part) {
                    places.entry(part.clone()).or_insert_with(|| Arc::clone(place));
                }
                Ok(descend_into(part))
            })?;
        }
        Ok(Self { schedule, level: 0, needed, places, computed: HashMap::default() })
    }

    fn place(&mut self, step: Step, skip: Skip) -> Result<()> {
        let level = self.level + 1;
        let stage = match step {
            Step::Flatten { input, options, index, key } => {
                self.compute_all_that_is_ready()?;
                if skip == Skip::Row {
                    self.schedule.elements.push((index, key));
                }
                let input = self.share(input)?;
                Stage::Flatten { level, input: self.compute(&input, "FLATTEN")?, options }
            }
            Step::Lookup { keys, join } => {
                let place = key_name(&join);
                let keys = keys.iter().map(|key| self.compute(key, &place)).collect::<Result<Vec<_>>>()?;
                let mut lineage = self.schedule.depends_on(keys.iter().copied());
                let Schedule { slots, lineage: all, .. } = &mut self.schedule;
                let columns = slots
                    .iter()
                    .filter(|(_, slot)| slot.level == level && matches!(slot.producer, Producer::Lookup(_)));
                let columns: Vec<_> = columns.map(|(id, _)| id).collect();
                let Some(&fault_slot) = columns.first() else {
                    return internal_err!("a dimension has no key");
                };
                lineage.insert(fault_slot);
                all.extend(columns.into_iter().map(|id| (id, lineage.clone())));
                Stage::Lookup { level, keys, join, fault_slot }
            }
            Step::Volatile { slot, expr } => {
                let slots = &self.schedule.slots;
                let user = self.needed.iter().find(|(needed, _)| slots.read_by(needed).contains(&slot));
                let place =
                    user.map_or_else(|| Arc::from(slots[slot].name.as_str()), |(_, place)| Arc::clone(place));
                let expr = self.share(expr)?;
                self.push_compute(slot, expr, place);
                return Ok(());
            }
        };
        self.schedule.stages.push(stage);
        Ok(())
    }

    /// Before rows multiply, computes once what would otherwise be computed for each of them.
    fn compute_all_that_is_ready(&mut self) -> Result<()> {
        for (expr, _) in self.needed.clone() {
            self.share(expr)?;
        }
        Ok(())
    }

    /// Computes the largest parts of `expr` that are needed anyway and can be computed here, and puts their slots in.
    fn share(&mut self, expr: Expr) -> Result<Expr> {
        expr.transform_down(|part| match self.places.get(&part).cloned() {
            Some(place) if self.schedule.slots.level_of(&part) <= self.level => {
                let slot = self.compute(&part, &place)?;
                Ok(Transformed::new(self.schedule.slots.expr(slot), true, TreeNodeRecursion::Jump))
            }
            _ => {
                let next = descend_into(&part);
                Ok(Transformed::new(part, false, next))
            }
        })
        .data()
    }

    /// The slot that holds `expr`, which is computed here unless it has been already.
    fn compute(&mut self, expr: &Expr, place: &str) -> Result<SlotId> {
        if let Some(slot) = self.schedule.slots.as_slot(expr).or_else(|| self.computed.get(expr).copied()) {
            return Ok(slot);
        }
        let remainder = expr.clone().transform_down(|part| {
            let next = descend_into(&part);
            Ok(match self.computed.get(&part) {
                Some(&slot) => {
                    Transformed::new(self.schedule.slots.expr(slot), true, TreeNodeRecursion::Jump)
                }
                None => Transformed::new(part, false, next),
            })
        });
        let place = self.places.get(expr).cloned().unwrap_or_else(|| Arc::from(place));
        let slot = self.schedule.slots.add_computed(&place, expr, self.level)?;
        if !expr.is_volatile() {
            self.computed.insert(expr.clone(), slot);
        }
        self.push_compute(slot, remainder.data()?, place);
        Ok(slot)
    }

    fn push_compute(&mut self, slot: SlotId, expr: Expr, place: Arc<str>) {
        let reads = self.schedule.slots.read_by(&expr);
        let mut lineage = self.schedule.depends_on(reads.iter().copied());
        lineage.insert(slot);
        self.schedule.lineage.insert(slot, lineage);
        // An operator for each would cost every batch the square of the table's width.
        let computed = Computed { slot, expr, place };
        match self.schedule.stages.last_mut() {
            Some(Stage::Compute(group)) if group.iter().all(|it| !reads.contains(&it.slot)) => {
                group.push(computed);
            }
            _ => self.schedule.stages.push(Stage::Compute(vec![computed])),
        }
    }
}

pub(super) fn key_name(join: &LookupJoinNode) -> String {
    format!("key of {}", join.scan.table_name)
}

fn is_movable(expr: &Expr) -> bool {
    !matches!(expr, Expr::Column(_) | Expr::Literal(..)) && !expr.is_volatile()
}

fn descend_into(expr: &Expr) -> TreeNodeRecursion {
    if expr.short_circuits() { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue }
}

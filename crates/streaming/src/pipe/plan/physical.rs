//! Makes the operators of a schedule. Each passes on only the slots that a later one reads.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, ident};
use datafusion_pipes_json::{FlattenMode, FlattenOptions};
use itertools::Itertools;

use super::copies::add_copied;
use super::schedule::{Computed, Schedule, Stage, key_name};
use super::slots::{Level, ORIGINS, Producer, Slot};
use super::{Operators, Query};
use crate::pipe::Dimension;
use crate::pipe::blocking::blocking;
use crate::pipe::operators::{
    Computation, Compute, ElementColumns, Filter, Flatten, FlattenColumn, Land, LookupJoin, Operator,
    OperatorExec, Reads, Respell, Respelled, SourceColumn, StreamingSourceExec,
};
use crate::pipe::row_expr::{RowExpr, repeated_text};
use crate::pipe::rules::LookupJoinNode;
use crate::pipe::run::{SlotId, SlotSet};
use datafusion_pipes_sql::statement::Column;

pub(super) fn build(query: &Query, schedule: &Schedule, reads: Reads) -> Result<Operators> {
    let (read_from_source, stages) = live_slots(schedule);
    let mut builder = Builder::at_source(query, schedule, reads, &read_from_source, &stages);
    for (stage, live) in &stages {
        builder.push(stage, live)?;
    }
    builder.land()
}

/// What the source must give, and each stage that is needed with the slots that are read after it.
fn live_slots(schedule: &Schedule) -> (SlotSet, Vec<(&Stage, SlotSet)>) {
    let elements = schedule.elements.iter().flat_map(|&(index, key)| [index, key]);
    let mut live: SlotSet = schedule.outputs.iter().copied().chain(elements).collect();
    let mut stages = Vec::new();
    for stage in schedule.stages.iter().rev() {
        let after = live.clone();
        match stage {
            Stage::Compute(group) => {
                let needed: Vec<_> = group.iter().filter(|it| live.remove(&it.slot)).collect();
                if needed.is_empty() {
                    continue;
                }
                live.extend(needed.iter().flat_map(|it| schedule.slots.read_by(&it.expr)));
            }
            Stage::Respell(group) => {
                let input = |slot: &SlotId| match schedule.slots[*slot].producer {
                    Producer::Respelled(input, ..) if live.remove(slot) => Some(input),
                    _ => None,
                };
                let inputs: Vec<_> = group.iter().filter_map(input).collect();
                if inputs.is_empty() {
                    continue;
                }
                live.extend(inputs);
            }
            Stage::Filter(predicate) => live.extend(schedule.slots.read_by(predicate)),
            Stage::Flatten { level, input, .. } => {
                live.retain(|&slot| schedule.slots[slot].level != *level);
                live.insert(*input);
            }
            Stage::Lookup { level, keys, .. } => {
                live.retain(|&slot| schedule.slots[slot].level != *level);
                live.extend(keys);
            }
        }
        stages.push((stage, after));
    }
    stages.reverse();
    (live, stages)
}

/// What a column between two operators holds.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Carried {
    Origins,
    Slot(SlotId),
    /// The elements that the scan found for the first FLATTEN.
    Split,
}

/// An operator, and what follows its name in EXPLAIN.
type Described = (Arc<dyn Operator>, String);

struct Builder<'a> {
    query: &'a Query,
    schedule: &'a Schedule,
    built: Operators,
    /// The columns of the last operator so far.
    layout: Vec<Carried>,
    /// The slots in which many rows may share one value.
    repeated: SlotSet,
}

impl<'a> Builder<'a> {
    fn at_source(
        query: &'a Query,
        schedule: &'a Schedule,
        reads: Reads,
        live: &SlotSet,
        stages: &[(&Stage, SlotSet)],
    ) -> Self {
        let mut columns = Vec::new();
        for &id in live {
            if let Producer::Source(column) = &schedule.slots[id].producer {
                columns.push((Carried::Slot(id), schedule.slots[id].field(), column.clone()));
            }
        }
        let split = split_in_scan(schedule, stages).filter(|_| reads.schema.is_none());
        columns.extend(
            split.map(|(name, column)| (Carried::Split, Field::new(name, column.data_type(), true), column)),
        );

        let mut fields = vec![Field::new(ORIGINS, DataType::UInt32, false)];
        fields.extend(columns.iter().map(|(_, field, _)| field.clone()));
        let layout =
            [Carried::Origins].into_iter().chain(columns.iter().map(|(carried, ..)| *carried)).collect();
        let columns: Vec<_> = columns.into_iter().map(|(.., column)| column).collect();
        let path = |column: &SourceColumn| match column {
            SourceColumn::Value(path) | SourceColumn::Elements { array: path, .. } => Some(path.clone()),
            _ => None,
        };
        let paths_read = columns.iter().filter_map(path).collect();
        let source = StreamingSourceExec::new(columns, reads, Arc::new(Schema::new(fields)), &query.spec);
        let (columns_read, root) = (source.columns_read.to_vec(), Arc::new(source));
        let built = Operators { root, columns_read, paths_read, dimensions: Vec::new(), flattens: false };
        Self { query, schedule, built, layout, repeated: SlotSet::new() }
    }

    fn push(&mut self, stage: &Stage, live: &SlotSet) -> Result<()> {
        let Schedule { slots, .. } = self.schedule;
        let is_flatten = matches!(stage, Stage::Flatten { .. });
        let is_kept = |carried: Carried| match carried {
            Carried::Origins => true,
            Carried::Slot(slot) => live.contains(&slot),
            Carried::Split => !is_flatten,
        };
        let kept: Vec<usize> = (0..self.layout.len()).filter(|&at| is_kept(self.layout[at])).collect();

        let mut copied = SlotSet::new();
        let (operator, added) = match stage {
            Stage::Compute(group) => {
                let needed: Vec<_> = group.iter().filter(|it| live.contains(&it.slot)).collect();
                for Computed { slot, expr, .. } in &needed {
                    add_copied(expr, slots, &mut copied)?;
                    if !self.repeated.is_disjoint(&slots.read_by(expr)) {
                        self.repeated.insert(*slot);
                    }
                }
                (self.compute(&needed)?, needed.iter().map(|it| it.slot).collect())
            }
            Stage::Respell(group) => {
                let needed: Vec<_> = group.iter().copied().filter(|slot| live.contains(slot)).collect();
                (self.respell(&needed)?, needed)
            }
            Stage::Filter(predicate) => {
                add_copied(predicate, slots, &mut copied)?;
                (self.filter(predicate)?, Vec::new())
            }
            Stage::Flatten { level, input, options } => {
                let (added, columns) = flatten_columns(self.schedule, *level, live);
                self.repeated.extend(live.iter().filter(|&&slot| {
                    slots[slot].level != *level
                        || slots[slot].producer == Producer::Flatten(FlattenColumn::This)
                }));
                (self.flatten(*input, options, columns)?, added)
            }
            Stage::Lookup { level, keys, join, fault_slot } => {
                let added: Vec<SlotId> =
                    live.iter().copied().filter(|&slot| slots[slot].level == *level).collect();
                self.repeated.extend(&added);
                (self.lookup(keys, join, *fault_slot, &added)?, added)
            }
        };

        let input = self.built.root.schema();
        let kept_fields = kept.iter().map(|&at| repeated_if(is_flatten, input.field(at).clone()));
        let added_fields =
            added.iter().map(|&slot| repeated_if(matches!(stage, Stage::Lookup { .. }), slots[slot].field()));
        self.append(operator, &kept, &copied, kept_fields.chain(added_fields).collect())?;
        self.layout =
            kept.iter().map(|&at| self.layout[at]).chain(added.into_iter().map(Carried::Slot)).collect();
        Ok(())
    }

    fn compute(&self, group: &[&Computed]) -> Result<Described> {
        let (mut computations, mut described) = (Vec::new(), Vec::new());
        for Computed { slot, expr, place } in group {
            let Slot { name, data_type, .. } = &self.schedule.slots[*slot];
            let (data_type, place) = (data_type.clone(), Arc::clone(place));
            computations.push(Computation { expr: self.row_expr(expr)?, slot: *slot, data_type, place });
            described.push(format!("{name} = {}", expr.human_display()));
        }
        Ok((Arc::new(Compute { computations }), described.join(", ")))
    }

    fn respell(&self, group: &[SlotId]) -> Result<Described> {
        let (slots, mut columns) = (&self.schedule.slots, Vec::new());
        for &slot in group {
            let Producer::Respelled(input, kind, separator) = slots[slot].producer else { continue };
            let name = match &slots[input].producer {
                Producer::Source(SourceColumn::Typed(path, _)) => format!("$1:{path}"),
                _ => slots[input].name.clone(),
            };
            columns.push(Respelled { position: self.position(input)?, name: name.into(), kind, separator });
        }
        let Query { notation, planner, .. } = self.query;
        let (notation, input) = (Arc::clone(notation), Arc::clone(&self.built.root));
        let description = group.iter().map(|&slot| &slots[slot].name).join(", ");
        Ok((Arc::new(Respell { columns, notation, input, planner: planner.clone() }), description))
    }

    fn filter(&self, predicate: &Expr) -> Result<Described> {
        let reads = self.schedule.depends_on(self.schedule.slots.read_by(predicate));
        let filter = Filter { predicate: self.row_expr(predicate)?, reads };
        Ok((Arc::new(filter), predicate.human_display().to_string()))
    }

    fn flatten(
        &mut self,
        input: SlotId,
        options: &FlattenOptions,
        columns: Vec<FlattenColumn>,
    ) -> Result<Described> {
        let mut description = format!("input={}", self.schedule.slots[input].name);
        description.extend((!options.path.0.is_empty()).then(|| format!(", path={}", options.path)));
        description.extend((options.mode != FlattenMode::Both).then(|| format!(", mode={:?}", options.mode)));
        description.extend(options.outer.then_some(", outer"));
        description.extend(options.recursive.then_some(", recursive"));
        let flatten = Flatten {
            input: self.position(input)?,
            reads: self.schedule.depends_on([input]),
            split: self.layout.iter().position(|carried| *carried == Carried::Split),
            options: options.clone(),
            columns,
            is_chained: std::mem::replace(&mut self.built.flattens, true),
            limits: self.query.spec.limits,
        };
        Ok((Arc::new(flatten), description))
    }

    fn lookup(
        &mut self,
        keys: &[SlotId],
        join: &LookupJoinNode,
        fault_slot: SlotId,
        read: &[SlotId],
    ) -> Result<Described> {
        let slots = &self.schedule.slots;
        // The index converts the key itself, so that a value which cannot be cast fails only its own row.
        let (mut stored_keys, mut conversions) = (Vec::new(), Vec::new());
        for (at, key) in join.keys.iter().enumerate() {
            let conversion = key.stored.clone().transform_up(|part| {
                if !matches!(part, Expr::Column(_)) {
                    return Ok(Transformed::no(part));
                }
                stored_keys.push(part);
                Ok(Transformed::yes(ident(format!("#{at}"))))
            });
            conversions.push((key.column.clone(), conversion?.data));
        }
        let columns = read.iter().filter_map(|&slot| match &slots[slot].producer {
            Producer::Lookup(column) => Some(Expr::Column(column.clone())),
            _ => None,
        });
        // Numbered, since a key column may be read as a value too.
        let selected =
            stored_keys.into_iter().chain(columns).enumerate().map(|(at, expr)| expr.alias(format!("#{at}")));
        let query = LogicalPlanBuilder::from(join.dimension.clone()).project(selected)?.build()?;

        let name = join.scan.table_name.to_string();
        let on =
            join.keys.iter().zip(keys).map(|(key, &slot)| format!("{} = {}", key.column, slots[slot].name));
        let description = format!("table={name}, on=[{}]", on.format(", "));
        let (dimension, provider) = (self.built.dimensions.len(), source_as_provider(&join.scan.source)?);
        self.built.dimensions.push(Dimension { name, provider, query, keys: conversions });
        let keys = keys.iter().map(|&key| self.position(key)).collect::<Result<_>>()?;
        Ok((Arc::new(LookupJoin { dimension, keys, fault_slot, place: key_name(join).into() }), description))
    }

    fn land(mut self) -> Result<Operators> {
        let sources: Vec<usize> =
            self.schedule.outputs.iter().map(|&slot| self.position(slot)).collect::<Result<_>>()?;
        let elements = self.schedule.elements.iter().map(|&(index, key)| {
            Ok(ElementColumns { index: self.position(index)?, key: self.position(key)? })
        });
        let elements: Vec<_> = elements.collect::<Result<_>>()?;
        let (input, target) = (self.built.root.schema(), self.query.spec.target.clone());
        let named = |(&at, column): (&usize, &Column)| input.field(at).clone().with_name(&column.name);
        let fields = sources.iter().zip(&target.columns).map(named).collect();
        let unit = if elements.is_empty() { "record" } else { "row" };
        let description = format!("columns=[{}], rejects={unit}", target.column_names());
        let copied = self.schedule.outputs.iter().copied().collect();
        self.append((Arc::new(Land { target, elements }), description), &sources, &copied, fields)?;
        Ok(self.built)
    }

    fn append(
        &mut self,
        (operator, description): Described,
        kept: &[usize],
        copied: &SlotSet,
        fields: Vec<Field>,
    ) -> Result<()> {
        let (input, schema) = (Arc::clone(&self.built.root), Arc::new(Schema::new(fields)));
        let columns = (
            kept.into(),
            copied.intersection(&self.repeated).map(|&slot| self.position(slot)).collect::<Result<_>>()?,
        );
        self.built.root = Arc::new(OperatorExec::new(operator, description.into(), columns, input, schema));
        Ok(())
    }

    fn row_expr(&self, expr: &Expr) -> Result<RowExpr> {
        RowExpr::try_new(
            &blocking(expr.clone())?,
            &self.built.root.schema(),
            self.query.planner.state().execution_props(),
        )
    }

    fn position(&self, slot: SlotId) -> Result<usize> {
        let position = self.layout.iter().position(|carried| *carried == Carried::Slot(slot));
        position
            .ok_or_else(|| internal_datafusion_err!("{} was not passed on", self.schedule.slots[slot].name))
    }
}

/// The column that lets the scan do the first FLATTEN's work, if that one simply expands a path of the record.
fn split_in_scan(schedule: &Schedule, stages: &[(&Stage, SlotSet)]) -> Option<(String, SourceColumn)> {
    let (level, input, options, live) = stages.iter().find_map(|(stage, live)| match stage {
        Stage::Flatten { level, input, options } => Some((*level, &schedule.slots[*input], options, live)),
        _ => None,
    })?;
    let Producer::Source(SourceColumn::Value(array)) = &input.producer else { return None };
    let (read, columns) = flatten_columns(schedule, level, live);
    let is_plain = options.path.0.is_empty()
        && !options.outer
        && !options.recursive
        && options.mode != FlattenMode::Object;
    if !is_plain || columns.contains(&FlattenColumn::Path) || columns.contains(&FlattenColumn::This) {
        return None;
    }
    let names = read.iter().map(|&slot| &schedule.slots[slot].name).join(", ");
    let column = SourceColumn::Elements { array: array.clone(), paths: FlattenColumn::value_paths(&columns) };
    Some((format!("{}[*]({names})", input.name), column))
}

fn flatten_columns(schedule: &Schedule, level: Level, live: &SlotSet) -> (Vec<SlotId>, Vec<FlattenColumn>) {
    let column = |&id: &SlotId| match &schedule.slots[id] {
        Slot { level: at, producer: Producer::Flatten(column), .. } if *at == level => {
            Some((id, column.clone()))
        }
        _ => None,
    };
    live.iter().filter_map(column).unzip()
}

/// The field of a column after its values have been repeated, which makes text a dictionary.
fn repeated_if(is_repeated: bool, field: Field) -> Field {
    if is_repeated && *field.data_type() == DataType::Utf8View {
        return field.with_data_type(repeated_text());
    }
    field
}

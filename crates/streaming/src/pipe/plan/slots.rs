//! Slots: the values that flow between a pipe's operators, each under a name that reads well in EXPLAIN.

use std::collections::HashMap as Metadata;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, ident};
use datafusion_pipes_json::Path;
use datafusion_pipes_sql::types::{field, holds_json};
use foldhash::HashMap;

use crate::pipe::notation::Kind;
use crate::pipe::operators::{FlattenColumn, SourceColumn};
use crate::pipe::run::{SlotId, SlotSet};

/// The name of every batch's first column, which no slot may take.
pub(super) const ORIGINS: &str = "origin";

/// How many steps come before a value exists. The source's are at level 0, and those of step `n` at `n + 1`.
pub(super) type Level = usize;

/// Where a slot's values come from.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Producer {
    Source(SourceColumn),
    Flatten(FlattenColumn),
    /// A column of a lookup's dimension.
    Lookup(Column),
    /// Another slot's text as SQL spells it, for a cast to this kind. A column of CSV has its file's separator.
    Respelled(SlotId, Kind, Option<u8>),
    /// The nth expression to be computed.
    Computed(usize),
}

#[derive(Debug)]
pub(super) struct Slot {
    pub(super) name: String,
    pub(super) data_type: DataType,
    pub(super) level: Level,
    pub(super) producer: Producer,
    /// That of its field, by which a host's function may know an extension type.
    metadata: Metadata<String, String>,
}

impl Slot {
    pub(super) fn field(&self) -> Field {
        let mut field = field(&self.name, self.data_type.clone());
        field.metadata_mut().extend(self.metadata.clone());
        field
    }
}

#[derive(Debug, Default)]
pub(super) struct Slots {
    all: Vec<Slot>,
    by_name: HashMap<String, SlotId>,
    by_producer: HashMap<(Level, Producer), SlotId>,
}

impl Slots {
    /// The slot that `producer` fills at `level`, which is added if it is new.
    pub(super) fn add(
        &mut self,
        name: &str,
        data_type: DataType,
        level: Level,
        producer: Producer,
    ) -> SlotId {
        let id = SlotId(self.all.len());
        let known = *self.by_producer.entry((level, producer.clone())).or_insert(id);
        if known == id {
            let mut name = name.to_owned();
            while name == ORIGINS || self.by_name.contains_key(&name) {
                name.push('\'');
            }
            self.by_name.insert(name.clone(), id);
            self.all.push(Slot { name, data_type, level, producer, metadata: Metadata::new() });
        }
        known
    }

    /// As [`Self::add`], with the name, the type and the metadata of `field`.
    pub(super) fn add_field(&mut self, field: &Field, level: Level, producer: Producer) -> SlotId {
        let id = self.add(field.name(), field.data_type().clone(), level, producer);
        self.all[id.0].metadata.clone_from(field.metadata());
        id
    }

    pub(super) fn add_computed(&mut self, name: &str, expr: &Expr, level: Level) -> Result<SlotId> {
        Ok(self.add_field(&self.field_of(expr)?.with_name(name), level, Producer::Computed(self.all.len())))
    }

    pub(super) fn add_source(&mut self, name: &str, column: SourceColumn) -> SlotId {
        self.add(name, column.data_type(), 0, Producer::Source(column))
    }

    pub(super) fn add_respelled(&mut self, input: SlotId, kind: Kind, separator: Option<u8>) -> SlotId {
        let Slot { name, data_type, level, .. } = &self[input];
        let data_type = if holds_json(data_type) { data_type.clone() } else { DataType::Utf8View };
        self.add(&format!("{name}'"), data_type, *level, Producer::Respelled(input, kind, separator))
    }

    /// The slot for `path` inside `base`, if the operator that fills `base` can find paths as it goes.
    pub(super) fn add_path(&mut self, base: SlotId, path: &Path) -> Option<SlotId> {
        let Slot { name, data_type, level, producer, .. } = &self[base];
        let extended = |prefix: &Path| Path([prefix.0.as_slice(), &path.0].concat());
        let producer = match producer {
            Producer::Source(SourceColumn::Value(prefix)) => {
                Producer::Source(SourceColumn::Value(extended(prefix)))
            }
            Producer::Source(SourceColumn::Matched(column, prefix)) => {
                Producer::Source(SourceColumn::Matched(*column, extended(prefix)))
            }
            Producer::Flatten(FlattenColumn::Value(prefix)) => {
                Producer::Flatten(FlattenColumn::Value(extended(prefix)))
            }
            _ => return None,
        };
        Some(self.add(&format!("{name}:{path}"), data_type.clone(), *level, producer))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (SlotId, &Slot)> {
        self.all.iter().enumerate().map(|(id, slot)| (SlotId(id), slot))
    }

    pub(super) fn expr(&self, id: SlotId) -> Expr {
        ident(&self[id].name)
    }

    /// The slot, if `expr` is no more than one.
    pub(super) fn as_slot(&self, expr: &Expr) -> Option<SlotId> {
        self.by_name.get(&expr.try_as_col()?.name).copied()
    }

    pub(super) fn read_by(&self, expr: &Expr) -> SlotSet {
        expr.column_refs().iter().filter_map(|column| self.by_name.get(&column.name).copied()).collect()
    }

    /// The first level at which everything that `expr` reads exists.
    pub(super) fn level_of(&self, expr: &Expr) -> Level {
        self.read_by(expr).iter().map(|&id| self[id].level).max().unwrap_or(0)
    }

    pub(super) fn schema_for(&self, expr: &Expr) -> Result<DFSchema> {
        let field = |id: SlotId| self[id].field();
        DFSchema::try_from(Schema::new(self.read_by(expr).into_iter().map(field).collect::<Vec<_>>()))
    }

    pub(super) fn field_of(&self, expr: &Expr) -> Result<Field> {
        Ok(Arc::unwrap_or_clone(expr.to_field(&self.schema_for(expr)?)?.1))
    }

    pub(super) fn type_of(&self, expr: &Expr) -> Result<DataType> {
        expr.get_type(&self.schema_for(expr)?)
    }
}

impl std::ops::Index<SlotId> for Slots {
    type Output = Slot;

    fn index(&self, id: SlotId) -> &Slot {
        &self.all[id.0]
    }
}

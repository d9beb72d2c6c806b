//! A pipe bound to its tables: its plan, its target and its lookup indexes, as of one moment.
//!
//! It never changes. A chunk keeps the one under which it was accepted, and later chunks get a newer one.

mod index;
mod reading;

use std::collections::HashSet;
use std::sync::Arc;

use datafusion_pipes_exec::table::{SqlTable, storable};
use datafusion_pipes_sql::dialect::normalize;
use datafusion_pipes_streaming::pipe::{Dimension, LookupIndex, PipePlan, PipeSpec, SchemaChange, Target};
use datafusion_pipes_table::Table;
use futures::future::BoxFuture;
use tokio::sync::OnceCell;

use self::index::LoadedIndex;
use self::reading::{Reading, has_same_columns, read_by_functions};
use crate::context::definitions::{Functions, PipeDefinition};
use crate::context::{Context, Limits};
use crate::error::{Error, ErrorKind, Result};

#[derive(Clone)]
pub(crate) struct BoundPipe {
    pub(crate) definition: PipeDefinition,
    pub(crate) target: SqlTable,
    /// The columns of the target that `plan` fills.
    pub(crate) columns: Target,
    pub(crate) plan: Arc<PipePlan>,
    indexes: Vec<LoadedIndex>,
    /// The tables that MEMOIZABLE functions read. Their results are constants of `plan`.
    memoized: Vec<Reading>,
    definitions_version: Option<u64>,
    /// The version of the definitions does not cover these.
    temporary_functions: Functions,
    limits: Limits,
    error_table: OnceCell<Table>,
}

impl BoundPipe {
    /// Plans `definition` and loads its dimensions, or says why it cannot run.
    pub(crate) async fn check(context: &Context, definition: PipeDefinition) -> Result<Self> {
        Self::bind(context, definition, None, None).await
    }

    /// Takes over the indexes of `earlier` whose dimensions have not changed.
    pub(super) async fn bind(
        context: &Context,
        definition: PipeDefinition,
        definitions_version: Option<u64>,
        earlier: Option<&Self>,
    ) -> Result<Self> {
        let name = definition.title();
        let binding = async {
            let (limits, temporary_functions) = (context.limits(), context.temporary_functions());
            let target = definition.target_in(context).await?;
            let columns = target.target();
            // Before planning, so that a change in between causes another binding.
            let memoized = read_by_functions(context, &definition).await?;
            let plan = Arc::new(plan(context, &definition, columns.clone(), limits).await?);
            if definition.settings.strict && plan.flattens() && target.error_logging() == Some(true) {
                return Err(Error::invalid_input(format!(
                    "Snowflake does not allow FLATTEN into a table with ERROR_LOGGING = TRUE; \
                     unset it on {}, or SET pipes.strict = false",
                    definition.target
                )));
            }
            let loading = plan
                .dimensions()
                .iter()
                .map(|dimension| LoadedIndex::load(dimension, &plan, limits, earlier));
            let indexes = futures::future::try_join_all(loading).await?;
            Ok(Self {
                definition,
                target,
                columns,
                plan,
                indexes,
                memoized,
                definitions_version,
                temporary_functions,
                limits,
                error_table: OnceCell::new(),
            })
        };
        Box::pin(binding).await.map_err(|error| error.context(name))
    }

    /// The same pipe planned as if its target had had `change`. The table is not touched.
    pub(super) fn with_change<'a>(
        &'a self,
        context: &'a Context,
        change: &SchemaChange,
    ) -> BoxFuture<'a, Result<Self>> {
        let mut columns = self.columns.clone();
        change.apply_to(&mut columns);
        Box::pin(async move {
            let plan = Arc::new(plan(context, &self.definition, columns.clone(), self.limits).await?);
            Ok(Self { columns, plan, ..self.clone() })
        })
    }

    /// Whether binding again would give the same plan and indexes.
    pub(super) async fn is_current(
        &self,
        context: &Context,
        definitions_version: Option<u64>,
    ) -> Result<bool> {
        if self.definitions_version != definitions_version
            || self.temporary_functions != context.temporary_functions()
            || self.limits != context.limits()
            || !self.is_current_in_host(context)
            || (self.definition.is_default_pipe()
                && self.definition.settings != context.default_pipe_settings())
        {
            return Ok(false);
        }
        let Some(target) = context.table(&self.definition.target).await? else { return Ok(false) };
        if !has_same_columns(target.table(), self.table())
            || target.table().spec_id() != self.table().spec_id()
            || target.target() != self.columns
            || target.error_logging() != self.target.error_logging()
        {
            return Ok(false);
        }
        for read in self.indexes.iter().map(|loaded| &loaded.read).chain(&self.memoized) {
            if !read.is_current(context).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether the host has kept what the plan took from it. Unlike [`Self::is_current`], this asks no catalog.
    pub(super) fn is_current_in_host(&self, context: &Context) -> bool {
        self.plan.is_current_in(&context.host.state_ref().read())
            && self.indexes.iter().all(LoadedIndex::is_running)
    }

    /// An index for each dimension. It fails while one of the host's cannot be read.
    pub(super) fn current_indexes(&self) -> Result<Vec<Arc<LookupIndex>>> {
        let indexes = self.indexes.iter().map(LoadedIndex::current).collect::<Result<_>>();
        indexes.map_err(|error| error.context(self.definition.title()))
    }

    pub(crate) fn table(&self) -> &Table {
        self.target.table()
    }

    pub(super) async fn error_table(&self) -> Result<&Table> {
        Ok(self.error_table.get_or_try_init(|| self.table().errors_or_create()).await?)
    }

    pub(super) fn keeps_rejected(&self) -> bool {
        self.definition.keeps_rejected(&self.target)
    }

    /// What to select the rejected records from, if they are kept.
    pub(crate) fn error_table_name(&self) -> Option<String> {
        self.definition.error_table_name(&self.target)
    }

    pub(super) fn dimensions(&self) -> impl Iterator<Item = (&Dimension, &LoadedIndex)> {
        self.plan.dimensions().iter().zip(&self.indexes)
    }

    pub(super) fn dimension_snapshots(&self) -> Vec<(String, i64)> {
        self.dimensions()
            .filter_map(|(dimension, loaded)| Some((dimension.name.clone(), loaded.snapshot?)))
            .collect()
    }
}

impl PipeDefinition {
    pub(crate) async fn target_in(&self, context: &Context) -> Result<SqlTable> {
        context.table(&self.target).await?.ok_or_else(|| {
            let message = format!("its target table {} does not exist; create it", self.target);
            Error::new(ErrorKind::NotFound, message)
        })
    }

    /// The columns that it means to fill, each with its position.
    pub(crate) fn columns_to_fill(&self, target: &SqlTable) -> Vec<(usize, String)> {
        let listed: Option<HashSet<_>> =
            self.copy.columns.as_ref().map(|it| it.iter().map(normalize).collect());
        let names = target.columns().iter().map(|column| column.name.clone()).enumerate();
        names.filter(|(_, name)| listed.as_ref().is_none_or(|listed| listed.contains(name))).collect()
    }

    fn keeps_rejected(&self, target: &SqlTable) -> bool {
        target.error_logging() != Some(false) && self.reads.as_ref().is_none_or(|reads| reads.logs)
    }

    pub(crate) fn error_table_name(&self, target: &SqlTable) -> Option<String> {
        self.keeps_rejected(target).then(|| format!("ERROR_TABLE({})", self.target))
    }
}

/// The tables that a pipe looks up, without reading them.
pub(crate) async fn dimensions_of(
    context: &Context,
    definition: &PipeDefinition,
    target: &SqlTable,
) -> Result<Vec<Dimension>> {
    let plan = Box::pin(plan(context, definition, target.target(), context.limits())).await?;
    Ok(plan.dimensions().to_vec())
}

async fn plan(
    context: &Context,
    definition: &PipeDefinition,
    target: Target,
    limits: Limits,
) -> Result<PipePlan> {
    let planner = context.planner_for(definition).await?;
    let (copy, source) = (&definition.copy, definition.reads.as_ref().map(|reads| &reads.source));
    let spec =
        PipeSpec { target, storable, binary: definition.binary_text(), skip: copy.on_error_skips, limits };
    Ok(PipePlan::new(spec, copy, source, &planner).await?)
}

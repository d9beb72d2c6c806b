//! The kept and the changed rows of one table, each followed by its id.
//!
//! Usually every row of a changed file counts as changed, since a mere copy cancels out in the end. It would not if
//! its id had changed, or if the query gave another result for it each time. Then copies are found here.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Column, JoinType, Result};
use datafusion::datasource::provider_as_source;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_pipes_sql::kernel::Kernel;
use datafusion_pipes_table::{Difference, Point, ROW_ID_TYPE, Scan, StoredFile};

use super::TableChanges;
use super::tracked::{Part, Side};
use crate::table::stream_scan::row_id;
use crate::table::{SqlTable, external};

const VALUES: &str = "#values";
const TWIN: &str = "#twin";

pub(super) struct TableRows<'a> {
    changes: &'a TableChanges,
    finds_copies: bool,
}

impl<'a> TableRows<'a> {
    pub(super) fn new(changes: &'a TableChanges, is_volatile: bool) -> Self {
        let Difference { removed, added, ids_changed } = &changes.files;
        let may_have_copies = !removed.is_empty() && !added.is_empty();
        Self { changes, finds_copies: may_have_copies && (is_volatile || *ids_changed) }
    }

    /// Plans that together give `part` of the rows on `side`.
    pub(super) fn plan(&self, side: Side, part: Part) -> Result<Vec<LogicalPlan>> {
        let mut plans = Vec::new();
        if part != Part::Changed {
            let TableChanges { from, files, .. } = self.changes;
            plans.push(self.scan(Files::At { point: *from, except: files.removed.clone() }, "kept")?);
            if self.finds_copies {
                plans.push(self.compare(Side::After, JoinType::LeftSemi)?);
            }
        }
        if part != Part::Kept && !self.files(side).is_empty() {
            plans.push(if self.finds_copies {
                self.compare(side, JoinType::LeftAnti)?
            } else {
                self.changed(side)?
            });
        }
        Ok(plans)
    }

    fn files(&self, side: Side) -> &[StoredFile] {
        match side {
            Side::Before => &self.changes.files.removed,
            Side::After => &self.changes.files.added,
        }
    }

    fn changed(&self, side: Side) -> Result<LogicalPlan> {
        self.scan(Files::These(self.files(side).to_vec()), "changed")
    }

    fn scan(&self, files: Files, name: &str) -> Result<LogicalPlan> {
        let table = self.changes.table.clone();
        let mut fields = table.schema().fields().to_vec();
        fields.push(Arc::new(Field::new("#stored_row", ROW_ID_TYPE, false)));
        let rows = FileRows { table, files, schema: Arc::new(Schema::new(fields)) };
        LogicalPlanBuilder::scan(name, provider_as_source(Arc::new(rows)), None)?.build()
    }

    /// The rows of the changed files of `side` that have a copy on the other side (semi), or have none (anti).
    fn compare(&self, side: Side, join: JoinType) -> Result<LogicalPlan> {
        let other = if side == Side::Before { Side::After } else { Side::Before };
        let keys = |table: &str| [VALUES, TWIN].map(|name| Column::new(Some(table), name)).to_vec();
        let width = self.changes.table.columns().len() + 1;
        (self.with_keys(side)?.alias("ours")?)
            .join(
                self.with_keys(other)?.alias("theirs")?.build()?,
                join,
                (keys("ours"), keys("theirs")),
                None,
            )?
            .select(0..width)?
            .build()
    }

    /// Adds the two columns in which a row and its copy agree. Without ids, equal rows pair off in any order.
    fn with_keys(&self, side: Side) -> Result<LogicalPlanBuilder> {
        let rows = self.changed(side)?;
        let id = row_id(&rows);
        let columns: Vec<_> = rows.schema().columns().into_iter().map(Expr::Column).collect();
        let values = fingerprint(&columns[..columns.len() - 1]).alias(VALUES);
        let rows = LogicalPlanBuilder::from(rows);
        if !self.changes.files.ids_changed {
            return rows.project(columns.into_iter().chain([values, id.alias(TWIN)]));
        }
        let nth = (row_number().partition_by(vec![Expr::Column(Column::from_name(VALUES))]))
            .order_by(vec![id.sort(true, true)])
            .build()?;
        rows.project(columns.into_iter().chain([values]))?.window([nth.alias(TWIN)])
    }
}

/// Bytes that are equal only for rows that are stored alike, whatever their types and NULLs.
fn fingerprint(columns: &[Expr]) -> Expr {
    Kernel::new("fingerprint", DataType::Binary, columns.iter().cloned()).batch(|batch| {
        let fields = batch.args.iter().map(|column| SortField::new(column.data_type().clone()));
        let rows = RowConverter::new(fields.collect())?.convert_columns(batch.args)?;
        Ok(Arc::new(rows.try_into_binary()?))
    })
}

#[derive(Debug)]
enum Files {
    These(Vec<StoredFile>),
    /// Listed only if they are read.
    At {
        point: Point,
        except: Vec<StoredFile>,
    },
}

/// The rows of some files that a table has or had, with their ids.
#[derive(Debug)]
struct FileRows {
    table: SqlTable,
    files: Files,
    schema: SchemaRef,
}

#[async_trait]
impl TableProvider for FileRows {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (table, width) = (self.table.table(), self.table.columns().len());
        let files = match &self.files {
            Files::These(files) => files.clone(),
            Files::At { point, except } => {
                StoredFile::except(&table.files_at(*point).await.map_err(external)?, except)
            }
        };
        // The optimizer asks for columns in their own order, so the id stays last.
        let wanted = projection.cloned().unwrap_or_else(|| (0..=width).collect());
        let columns: Vec<_> = wanted.iter().copied().filter(|&index| index < width).collect();
        let scan = Scan { row_id: wanted.contains(&width), ..Scan::of(&columns) };
        let splits = table.read(&files, &scan).await.map_err(external)?;
        Ok(self.table.read_splits(&columns, splits, Arc::new(self.schema.project(&wanted)?), state.config()))
    }
}

//! `INSERT`: every row lands in one commit, or none does.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::{Result, exec_err};
use datafusion::datasource::sink::DataSink;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use datafusion_pipes_json::validate;
use datafusion_pipes_sql::kernel::quoted;
use datafusion_pipes_sql::types::SqlType;
use datafusion_pipes_sql::variant;
use datafusion_pipes_table::{Commit, WrittenFile};
use futures::TryStreamExt;

use super::row_writer::RowWriter;
use super::{Column, SqlTable, encoding, external};

#[derive(Debug)]
pub(super) struct InsertSink {
    table: SqlTable,
    /// All nullable, since DataFusion's own check would not name the column.
    schema: SchemaRef,
}

impl InsertSink {
    pub(super) fn new(table: SqlTable) -> Self {
        let fields =
            table.declaration.schema.fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
        Self { schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())), table }
    }
}

impl SqlTable {
    /// Writes new files, ending their row groups early when the memory pool runs short.
    pub async fn write_files(
        &self,
        mut batches: SendableRecordBatchStream,
        context: &TaskContext,
    ) -> Result<Vec<WrittenFile>> {
        let mut writer = RowWriter::new(self, self.table.writer(), context);
        while let Some(batch) = batches.try_next().await? {
            writer.write(self.checked(batch.columns())?).await?;
        }
        writer.finish().await
    }

    /// What the table's writer takes for one array for each column, if their values fit.
    pub(super) fn checked(&self, arrays: &[ArrayRef]) -> Result<RecordBatch> {
        let fitted = arrays.iter().zip(self.columns()).map(|(array, column)| fitted(array, column));
        self.to_storage(fitted.collect::<Result<_>>()?)
    }

    /// The same for the column at `index` alone.
    pub(super) fn checked_column(&self, index: usize, array: &ArrayRef) -> Result<ArrayRef> {
        self.column_to_storage(index, fitted(array, &self.columns()[index])?)
    }
}

fn fitted(array: &ArrayRef, column: &Column) -> Result<ArrayRef> {
    let array = encoding::convert(Arc::clone(array), &column.sql_type.arrow_type())?;
    if let SqlType::Varchar(Some(limit)) = column.sql_type
        && let Some(length) = array.as_string_view().iter().flatten().map(|text| text.chars().count()).max()
        && length > limit as usize
    {
        let Column { name, sql_type, .. } = column;
        return exec_err!("a text of {length} characters is too long for column {name}, a {sql_type}");
    }
    if column.sql_type.is_json() {
        check_json(&array, column)?;
    }
    Ok(array)
}

/// DataFusion casts any struct with the right field to a VARIANT, whatever its text.
fn check_json(array: &ArrayRef, Column { name, sql_type, .. }: &Column) -> Result<()> {
    let opener = match sql_type {
        SqlType::Array => "[",
        SqlType::Object => "{",
        _ => "",
    };
    let is_valid = |json: &&str| {
        json.trim_ascii().len() == json.len()
            && json.starts_with(opener)
            && validate(json.as_bytes(), usize::MAX).is_ok()
    };
    variant::json_text(array)?.iter().flatten().find(|json| !is_valid(json)).map_or(Ok(()), |text| {
        exec_err!(
            "{} is not the JSON of a {sql_type}, which column {name} holds; use PARSE_JSON",
            quoted(text)
        )
    })
}

impl DisplayAs for InsertSink {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "InsertSink(table={})", self.table.name())
    }
}

#[async_trait]
impl DataSink for InsertSink {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    async fn write_all(&self, batches: SendableRecordBatchStream, context: &Arc<TaskContext>) -> Result<u64> {
        let files = self.table.write_files(batches, context).await?;
        let rows = WrittenFile::rows_in(&files);
        if rows == 0 {
            return Ok(0);
        }
        let table = &self.table.table;
        let commit = Commit { files, ..Commit::default() };
        // When the commit itself fails its outcome may be unknown, so the files stay.
        if table.commit(&commit).await.map_err(external)?.committed().is_none() {
            table.discard(commit.files).await;
            return exec_err!(
                "table {} was dropped or replaced during the INSERT; no row was added",
                self.table.name()
            );
        }
        Ok(rows)
    }
}

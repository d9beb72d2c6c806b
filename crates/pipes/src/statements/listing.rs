//! Builds the rows that `SHOW` and `DESCRIBE` return.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, StringViewArray,
    TimestampMicrosecondArray,
};
use datafusion::arrow::compute::{filter_record_batch, ilike};
use datafusion_pipes_sql::statement::Scope;
use datafusion_pipes_streaming::pipe::PipePlan;

use crate::Result;
use crate::context::{Context, ObjectName, PARAMETERS, Schema, Session};

/// A result with one row for each item, built a column at a time.
pub(super) struct Listing<'a, T> {
    items: &'a [T],
    columns: Vec<(&'static str, ArrayRef, bool)>,
}

impl<'a, T> Listing<'a, T> {
    pub(super) fn of(items: &'a [T]) -> Self {
        Self { items, columns: Vec::new() }
    }

    pub(super) fn text<S: AsRef<str>>(self, name: &'static str, value: impl Fn(&'a T) -> S) -> Self {
        self.optional_text(name, |item| Some(value(item)))
    }

    pub(super) fn optional_text<S: AsRef<str>>(
        self,
        name: &'static str,
        value: impl Fn(&'a T) -> Option<S>,
    ) -> Self {
        let array: StringViewArray = self.items.iter().map(value).collect();
        self.column(name, array)
    }

    pub(super) fn flag<V: Into<Option<bool>>>(self, name: &'static str, value: impl Fn(&'a T) -> V) -> Self {
        let array: BooleanArray = self.items.iter().map(|item| value(item).into()).collect();
        self.column(name, array)
    }

    pub(super) fn count<V: Into<Option<u64>>>(self, name: &'static str, value: impl Fn(&'a T) -> V) -> Self {
        let array: Int64Array =
            self.items.iter().map(|item| i64::try_from(value(item).into()?).ok()).collect();
        self.column(name, array)
    }

    pub(super) fn instant<V: Into<Option<DateTime<Utc>>>>(
        self,
        name: &'static str,
        value: impl Fn(&'a T) -> V,
    ) -> Self {
        let micros = self.items.iter().map(|item| Some(value(item).into()?.timestamp_micros()));
        let array = micros.collect::<TimestampMicrosecondArray>().with_timezone_utc();
        self.column(name, array)
    }

    /// The columns `name`, `database_name` and `schema_name`.
    pub(super) fn names(self, name: impl Fn(&'a T) -> &'a ObjectName) -> Self {
        self.text("name", |item| &name(item).name)
            .optional_text(DATABASE, |item| name(item).database.as_ref())
            .text("schema_name", |item| &name(item).schema)
    }

    fn column(mut self, name: &'static str, array: impl Array + 'static) -> Self {
        self.columns.push((name, Arc::new(array), true));
        self
    }

    pub(super) fn finish(self) -> Result<RecordBatch> {
        Ok(RecordBatch::try_from_iter_with_nullable(self.columns)?)
    }
}

/// The column that names an object's database. It is NULL for the warehouse's own, until [`with_catalog`] fills it.
pub(super) const DATABASE: &str = "database_name";

pub(super) fn with_catalog(rows: &RecordBatch, catalog: &str) -> Result<RecordBatch> {
    let Ok(at) = rows.schema().index_of(DATABASE) else { return Ok(rows.clone()) };
    let mut columns = rows.columns().to_vec();
    let names = columns[at].as_string_view().iter().map(|name| name.unwrap_or(catalog));
    columns[at] = Arc::new(StringViewArray::from_iter_values(names));
    Ok(RecordBatch::try_new(rows.schema(), columns)?)
}

/// The rows whose column `name` matches a `LIKE` pattern, in any case.
pub(super) fn named_like(rows: &RecordBatch, pattern: &str) -> Result<RecordBatch> {
    let names = rows.column(rows.schema().index_of("name")?);
    Ok(filter_record_batch(rows, &ilike(names, &StringViewArray::new_scalar(pattern))?)?)
}

/// The schemas that `scope` reaches into, in order of name.
pub(super) async fn schemas_in(context: &Context, scope: &Scope) -> Result<Vec<Schema>> {
    let schema = match scope {
        Scope::Database(database) => {
            let database = context.unless_lake(database.as_deref());
            let names = context.warehouse.database(database)?.namespaces().await?;
            return Ok(names.into_iter().map(|name| Schema::new(database, name)).collect());
        }
        Scope::Current => Schema::new(None, context.current_schema()),
        Scope::Schema(name) => context.resolve_schema(name),
        Scope::Table(name) | Scope::Pipe(name) => context.resolve(name)?.parent(),
    };
    context.require_schema(&schema).await?;
    Ok(vec![schema])
}

/// What `EXPLAIN` shows of a pipe or a pipeline.
pub(super) fn explained(plan: &PipePlan, analyze: bool) -> Result<RecordBatch> {
    let text = if analyze { plan.explain_analyze() } else { plan.explain() };
    Listing::of(&text.lines().collect::<Vec<_>>()).text("plan", |line| line).finish()
}

/// `SHOW PARAMETERS`
pub(super) fn parameters(context: &Context) -> Result<RecordBatch> {
    let (session, defaults) = (context.session.read(), Session::default());
    Listing::of(PARAMETERS)
        .text("name", |parameter| parameter.name)
        .text("value", |parameter| (parameter.get)(&session))
        .text("default", |parameter| (parameter.get)(&defaults))
        .text("description", |parameter| parameter.description)
        .finish()
}

//! Fits the result of a query to the columns of a new table or a view.

use datafusion::arrow::datatypes::Schema;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::LogicalPlan;

use super::Planner;
use super::detour::Target;
use super::typed::{assign, columns, project};

impl Planner {
    /// The rows of `query` under the names of `schema`, each value cast as `INSERT` would.
    pub fn conform(&self, query: LogicalPlan, schema: &Schema) -> Result<LogicalPlan> {
        let names: Vec<_> = schema.fields().iter().map(|field| field.name().clone()).collect();
        let query = rename_columns(query, Some(&names))?;
        let values = columns(&query).into_iter().zip(schema.fields());
        let values = values.map(|(value, field)| assign(value, &Target::new(field, None), &self.settings));
        project(query, values.collect::<Result<_>>()?, &names)
    }
}

/// The rows of `query` under `names`, or else under its own. Either way they must differ from each other.
pub fn rename_columns(query: LogicalPlan, names: Option<&[String]>) -> Result<LogicalPlan> {
    let own: Vec<_> = query.schema().fields().iter().map(|field| field.name().clone()).collect();
    let names = names.unwrap_or(&own);
    if names.len() != own.len() {
        let (count, names) = (names.len(), names.join(", "));
        return plan_err!("{count} columns are named ({names}), but the query has {}", own.len());
    }
    if let Some((_, name)) = names.iter().enumerate().find(|(index, name)| names[..*index].contains(name)) {
        return plan_err!("column {name} would appear twice; give one of them another name with AS");
    }
    let values = columns(&query);
    project(query, values, names)
}

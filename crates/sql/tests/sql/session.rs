//! The least that a user of the planner needs: a context, settings and a list of functions.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::dataframe::DataFrame;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::Token;
use datafusion_pipes_sql::planner::Planner;
use datafusion_pipes_sql::types::Settings;
use datafusion_pipes_sql::udf::{FunctionDefinition, UserFunctions};
use datafusion_pipes_sql::{dialect, render};

pub(crate) struct Session {
    pub(crate) context: SessionContext,
    settings: Settings,
    functions: Vec<FunctionDefinition>,
}

impl Session {
    pub(crate) fn new() -> Self {
        let context = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(2));
        Self { context, settings: Settings::default(), functions: Vec::new() }
    }

    pub(crate) fn planner(&self) -> Planner {
        let functions = Arc::new(UserFunctions::new(self.functions.clone()));
        Planner::new(self.context.state(), self.settings.clone(), functions)
    }

    pub(crate) async fn plan(&self, sql: &str) -> Result<LogicalPlan> {
        self.planner().plan_statement(dialect::parse_statement(dialect::tokenize(sql)?)?).await
    }

    /// Runs one statement, and returns its rows as text.
    pub(crate) async fn run(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        if let Some(function) = parse_create_function(sql)? {
            self.create_function(function).await?;
        } else if let Some(zone) = sql.strip_prefix("ALTER SESSION SET TIMEZONE = ") {
            let zone = zone.trim().trim_matches('\'').parse();
            self.settings.time_zone = zone.map_err(|_| plan_datafusion_err!("unknown time zone"))?;
        } else if let Some(strict) = sql.strip_prefix("SET pipes.strict = ") {
            self.settings.strict = strict.trim() == "true";
        } else {
            let frame = match self.plan(sql).await? {
                plan @ (LogicalPlan::Ddl(_) | LogicalPlan::Statement(_)) => {
                    self.context.execute_logical_plan(plan).await?
                }
                plan => DataFrame::new(self.planner().state().clone(), plan),
            };
            return rows(&frame.collect().await?);
        }
        Ok(Vec::new())
    }

    async fn create_function(&mut self, function: FunctionDefinition) -> Result<()> {
        self.planner().check_function(&function).await?;
        // Stored as text and read back, as a warehouse does.
        let stored =
            FunctionDefinition::parse(&mut dialect::parser(dialect::tokenize(&function.to_string())?))?;
        assert_eq!(stored, FunctionDefinition { temporary: false, if_not_exists: false, ..function });
        self.functions.retain(|old| old.name != stored.name || !old.has_signature(&stored.argument_types()));
        self.functions.push(stored);
        Ok(())
    }
}

pub(crate) fn parse_create_function(sql: &str) -> Result<Option<FunctionDefinition>> {
    let mut parser = dialect::parser(dialect::tokenize(sql)?);
    let creates = parser.parse_keyword(Keyword::CREATE);
    let _ = parser.parse_keywords(&[Keyword::OR, Keyword::REPLACE]);
    if !(creates && FunctionDefinition::is_next(&parser)) {
        return Ok(None);
    }
    let function = FunctionDefinition::parse(&mut parser)?;
    parser.expect_token(&Token::EOF)?;
    Ok(Some(function))
}

pub(crate) fn rows(batches: &[RecordBatch]) -> Result<Vec<Vec<String>>> {
    let mut rows = Vec::new();
    for batch in batches {
        let first = rows.len();
        rows.resize(first + batch.num_rows(), Vec::new());
        for column in batch.columns() {
            for (row, value) in rows[first..].iter_mut().zip(&render::to_text(column)?) {
                row.push(value.unwrap_or("NULL").to_owned());
            }
        }
    }
    Ok(rows)
}

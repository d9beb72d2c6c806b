//! Runs SQL in a session: the main one of [`Pipes`], or one of the caller's own.

use std::fmt;
use std::sync::Arc;

use datafusion::common::{DataFusionError, ParamValues, plan_err};
use datafusion::prelude::{DataFrame, SQLOptions};
use datafusion_pipes_exec::table::RunStatement;
use datafusion_pipes_sql::cancel::Cancellation;
use datafusion_pipes_sql::statement::split_script;
use futures::TryStreamExt;

use super::Pipes;
use crate::context::Context;
use crate::statements::Statements;
use crate::{Error, Result};

/// Settings, a current schema and temporary functions of one's own, for one user or one request.
///
/// It starts with those of its [`Pipes`], and with the functions and options that the `SessionContext` has then.
/// Nothing that it sets reaches another session or a pipe. Clones are the same session.
#[derive(Clone)]
pub struct Session {
    pipes: Pipes,
    context: Arc<Context>,
    cancellation: Cancellation,
}

impl Pipes {
    /// Runs SQL in our dialect, in the main session.
    ///
    /// Whatever changes something (`CREATE`, `INSERT`, `SET` and so on) has taken effect when this returns. A
    /// query runs when its `DataFrame` is collected.
    ///
    /// Several statements run in order, each atomic by itself, and the result is that of the last. They stop at
    /// the first error, which names its line. [`Error::from`] gives the error's [kind](Error::kind).
    pub async fn sql(&self, sql: &str) -> Result<DataFrame, DataFusionError> {
        self.run_script(&self.context, sql, ParamValues::List(Vec::new()), SQLOptions::new()).await
    }

    /// Starts a session, which can also bind parameters and be cancelled.
    pub fn session(&self) -> Session {
        let cancellation = Cancellation::default();
        let context = Arc::new(self.context.new_session(cancellation.clone()));
        Session { pipes: self.clone(), context, cancellation }
    }

    /// Runs statements for the host's catalog, which must not keep the pipes alive.
    pub(super) fn statement_runner(&self) -> RunStatement {
        let services =
            (Arc::downgrade(&self.context), Arc::downgrade(&self.views), Arc::downgrade(&self.runners));
        RunStatement(Box::new(move |sql| {
            let services = (services.0.upgrade(), services.1.upgrade(), services.2.upgrade());
            Box::pin(async move {
                let (Some(context), Some(views), Some(runners)) = &services else {
                    return plan_err!(
                        "{sql} needs the Pipes that installed the catalog, and that has been dropped"
                    );
                };
                let (params, options) = (ParamValues::List(Vec::new()), SQLOptions::new());
                Ok(Statements { context, views, runners, params, options }.run(&sql).await.map(drop)?)
            })
        }))
    }

    async fn run_script(
        &self,
        context: &Arc<Context>,
        sql: &str,
        params: ParamValues,
        options: SQLOptions,
    ) -> Result<DataFrame, DataFusionError> {
        let script = split_script(sql);
        let Some((last, earlier)) = script.split_last() else {
            return plan_err!("the SQL text holds no statement");
        };
        let located = |error: Error, line: usize| {
            if earlier.is_empty() { error } else { error.context(format!("statement at line {line}")) }
        };
        let statements = Statements { context, views: &self.views, runners: &self.runners, params, options };
        context.find_databases().await;
        for statement in earlier {
            let to_end = async {
                let mut batches = statements.run(statement.text()).await?.execute_stream().await?;
                while batches.try_next().await?.is_some() {}
                Ok(())
            };
            to_end.await.map_err(|error| located(error, statement.line()))?;
        }
        Ok(statements.run(last.text()).await.map_err(|error| located(error, last.line()))?)
    }
}

impl Session {
    /// As [`Pipes::sql`].
    pub async fn sql(&self, sql: &str) -> Result<DataFrame, DataFusionError> {
        self.sql_with(sql, ParamValues::List(Vec::new()), SQLOptions::new()).await
    }

    /// As [`Pipes::sql`], with values for its parameters, and only the kinds of statement that `options` allows.
    ///
    /// A list of values binds `$1`, `$2` and so on, or each `?` in turn. A map binds `$name` and `:name`.
    pub async fn sql_with(
        &self,
        sql: &str,
        params: impl Into<ParamValues>,
        options: SQLOptions,
    ) -> Result<DataFrame, DataFusionError> {
        self.pipes.run_script(&self.context, sql, params.into(), options).await
    }

    /// Makes the session's running queries fail within moments, and every later statement at once.
    ///
    /// A statement that writes has then taken effect whole, or not at all.
    pub fn cancel(&self) {
        self.cancellation.cancel();
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("schema", &self.context.current_schema()).finish_non_exhaustive()
    }
}

//! The host's functions and rules, in a pipe and in a query over a streaming source.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use async_trait::async_trait;
use datafusion_pipes::datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion_pipes::datafusion::common::config::ConfigOptions;
use datafusion_pipes::datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion_pipes::datafusion::common::{DFSchema, Result, internal_err};
use datafusion_pipes::datafusion::execution::FunctionRegistry;
use datafusion_pipes::datafusion::logical_expr::async_udf::{AsyncScalarUDF, AsyncScalarUDFImpl};
use datafusion_pipes::datafusion::logical_expr::expr_rewriter::{FunctionRewrite, NamePreserver};
use datafusion_pipes::datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility, create_udf, lit,
};
use datafusion_pipes::datafusion::optimizer::{AnalyzerRule, OptimizerConfig, OptimizerRule};
use datafusion_pipes::datafusion::scalar::ScalarValue;

use crate::fixture::Fixture;
use crate::ingesting::{NEVER, SOURCE, records};
use crate::parts::source;

fn function(
    name: &str,
    volatility: Volatility,
    body: impl Fn(&ColumnarValue) -> Result<ColumnarValue> + Send + Sync + 'static,
) -> ScalarUDF {
    create_udf(name, vec![DataType::Int64], DataType::Int64, volatility, Arc::new(move |args| body(&args[0])))
}

fn constant(value: i64) -> ColumnarValue {
    ColumnarValue::Scalar(ScalarValue::from(value))
}

impl Fixture {
    async fn pipe_of(&self, value: &str) {
        let query = format!("SELECT {} FROM {SOURCE}", value.replace("id", "$1:id::INT"));
        self.run(&format!(
            "CREATE OR REPLACE TABLE t (n INT); CREATE OR REPLACE PIPE p AS COPY INTO t (n) FROM ({query})"
        ))
        .await;
    }

    /// Checks that `value`, an expression over `id`, is `expected` for the ids 1 to 3, in a pipe and in a query.
    async fn assert_computes(&self, value: &str, expected: &str) {
        self.pipe_of(value).await;
        assert_eq!(self.land("p", records(1..=3)).await.unwrap().last_rejection, None, "{value}");
        assert_eq!(self.rows("SELECT * FROM t").await.replace('\n', " "), expected, "{value} in a pipe");

        self.ctx.deregister_table("events").unwrap();
        self.ctx.register_table("events", Arc::new(source(records(1..=3), 100))).unwrap();
        let query = format!("SELECT {value} FROM (SELECT (record:id)::BIGINT AS id FROM events)");
        assert_eq!(self.host_rows(&query).await.replace('\n', " "), expected, "{value} in a query");
    }
}

/// `tag(x)` gives `x` an extension type, `is_tagged(x, y)` tells whether `x` has one, and `fetched(x)` is async.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Custom(&'static str, Signature);

impl Custom {
    fn new(name: &'static str) -> Self {
        Self(name, Signature::variadic_any(Volatility::Immutable))
    }
}

impl ScalarUDFImpl for Custom {
    fn name(&self) -> &str {
        self.0
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Int64)
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs) -> Result<FieldRef> {
        let extension =
            (self.0 == "tag").then(|| ("ARROW:extension:name".to_owned(), "app.money".to_owned()));
        Ok(Arc::new(Field::new(self.0, DataType::Int64, true).with_metadata(extension.into_iter().collect())))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        match self.0 {
            "tag" => Ok(call.args[0].clone()),
            "is_tagged" => Ok(constant(call.arg_fields[0].extension_type_name().is_some().into())),
            other => internal_err!("{other} cannot be called so"),
        }
    }
}

#[async_trait]
impl AsyncScalarUDFImpl for Custom {
    fn ideal_batch_size(&self) -> Option<usize> {
        Some(2)
    }

    async fn invoke_async_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        assert!(call.number_rows <= 2);
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        Ok(call.args[0].clone())
    }
}

#[tokio::test]
async fn a_function_may_be_async_or_wait_by_itself() {
    let fixture = Fixture::new().await;
    fixture.ctx.register_udf(AsyncScalarUDF::new(Arc::new(Custom::new("fetched"))).into_scalar_udf());
    let waits = |value: &ColumnarValue| futures::executor::block_on(async { Ok(value.clone()) });
    fixture.ctx.register_udf(function("waits", Volatility::Immutable, waits));
    fixture.assert_computes("fetched(id) + fetched(10)", "11 12 13").await;
    fixture.assert_computes("CASE WHEN id > 1 THEN fetched(fetched(id)) END", "NULL 2 3").await;
    fixture.assert_computes("waits(id)", "1 2 3").await;
}

#[tokio::test]
async fn a_field_keeps_its_metadata_between_operators() {
    let fixture = Fixture::with("CREATE TABLE t (a INT, b INT)").await;
    for name in ["tag", "is_tagged"] {
        fixture.ctx.register_udf(ScalarUDF::new_from_impl(Custom::new(name)));
    }
    let query = format!(
        "SELECT tag(s.$1:id::INT), is_tagged(tag(s.$1:id::INT), f.index) FROM {SOURCE} s, LATERAL FLATTEN(s.$1) f"
    );
    fixture.run(&format!("CREATE PIPE p AS COPY INTO t (a, b) FROM ({query})")).await;
    fixture.land("p", records(7..=7)).await.unwrap();
    assert_eq!(fixture.rows("SELECT * FROM t").await, "7 | 1");
}

/// Replaces each call of the function with its name by ten times the argument.
#[derive(Debug)]
struct Tenfold(&'static str);

impl Tenfold {
    fn expr(&self, expr: Expr) -> Transformed<Expr> {
        match expr {
            Expr::ScalarFunction(mut call) if call.name() == self.0 => {
                Transformed::yes(call.args.remove(0) * lit(10_i64))
            }
            other => Transformed::no(other),
        }
    }

    fn plan(&self, plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        plan.transform_up(|node| {
            let names = NamePreserver::new(&node);
            node.map_expressions(|expr| {
                let name = names.save(&expr);
                Ok(expr.transform_up(|part| Ok(self.expr(part)))?.update_data(|expr| name.restore(expr)))
            })
        })
    }
}

impl FunctionRewrite for Tenfold {
    fn name(&self) -> &str {
        self.0
    }

    fn rewrite(&self, expr: Expr, _: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        Ok(self.expr(expr))
    }
}

impl AnalyzerRule for Tenfold {
    fn name(&self) -> &str {
        self.0
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        Ok(self.plan(plan)?.data)
    }
}

impl OptimizerRule for Tenfold {
    fn name(&self) -> &str {
        self.0
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        self.plan(plan)
    }
}

#[tokio::test]
async fn the_hosts_rules_apply() {
    let fixture = Fixture::new().await;
    for name in ["rewritten", "analyzed", "optimized"] {
        fixture.ctx.register_udf(ScalarUDF::new_from_impl(Custom::new(name)));
    }
    fixture.ctx.state_ref().write().register_function_rewrite(Arc::new(Tenfold("rewritten"))).unwrap();
    fixture.ctx.add_analyzer_rule(Arc::new(Tenfold("analyzed")));
    fixture.ctx.add_optimizer_rule(Arc::new(Tenfold("optimized")));
    fixture.assert_computes("rewritten(analyzed(optimized(id)))", "1000 2000 3000").await;
}

#[tokio::test]
async fn a_stable_function_is_called_for_each_chunk_and_a_new_one_replaces_the_old_at_once() {
    let fixture = Fixture::committing_every(NEVER, "SELECT 1").await;
    let calls = AtomicI64::new(0);
    fixture.ctx.register_udf(function("f", Volatility::Stable, move |_| {
        Ok(constant(calls.fetch_add(1, Ordering::SeqCst)))
    }));
    fixture.pipe_of("f(0)").await;
    let mut channel = fixture.open("c").await;
    for _ in 0..2 {
        channel.append(records(1..=2), 0).await.unwrap();
        channel.flush().await.unwrap();
    }
    channel.append(records(1..=1), 0).await.unwrap();
    fixture.ctx.register_udf(function("f", Volatility::Immutable, |_| Ok(constant(99))));
    channel.append(records(1..=1), 0).await.unwrap();
    channel.flush().await.unwrap();
    assert_eq!(fixture.rows("SELECT n FROM t ORDER BY n").await.replace('\n', " "), "0 0 1 1 2 99");
}

#[tokio::test]
async fn explain_analyze_counts_what_each_operator_of_a_pipe_has_done() {
    let fixture = Fixture::of_ids("", NEVER).await;
    fixture.land("p", records(1..=3) + "oops").await.unwrap();
    let plan = fixture.rows("EXPLAIN ANALYZE PIPE p").await;
    assert_eq!(
        plan.lines().filter(|line| line.contains("output_rows=3, elapsed_compute=")).count(),
        plan.lines().count(),
        "{plan}"
    );
    let scan = fixture.rows("EXPLAIN ANALYZE SELECT id FROM t").await;
    assert!(scan.contains("output_rows=3") && !scan.contains("elapsed_compute=1ns"), "{scan}");
}

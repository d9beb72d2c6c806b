//! What callers rely on besides values: names, the shape of plans, and SQL that parses back.

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, LogicalPlan, col};
use datafusion_pipes_sql::flatten::FlattenNode;
use datafusion_pipes_sql::types::SqlType;
use datafusion_pipes_sql::{dialect, variant};

use crate::session::Session;

async fn plan_expr(session: &Session, sql: &str) -> Expr {
    let schema = Schema::new(vec![Field::new("$1", SqlType::Variant.arrow_type(), true)]);
    let schema = DFSchema::try_from(schema).unwrap();
    session.planner().plan_expr(dialect::parse_expr(sql).unwrap(), &schema).await.unwrap()
}

#[tokio::test]
async fn columns_are_named_as_they_were_written() {
    let sql = "SELECT A, a+1, a + 1, a, a AS a_2, v:x.\"Y\"::int, COUNT(*), 'it''s' AS \"B\"
               FROM (SELECT 1 AS a, {} AS v) GROUP BY a, v";
    let plan = Session::new().plan(sql).await.unwrap();
    let names: Vec<_> = plan.schema().fields().iter().map(|field| field.name().as_str()).collect();
    assert_eq!(names, ["a", "a + 1", "a + 1_2", "a_3", "a_2", "v:x.\"Y\"::INT", "COUNT(*)", "B"]);
}

#[tokio::test]
async fn a_constant_path_is_one_call_even_through_a_function() {
    let mut session = Session::new();
    session.run("CREATE FUNCTION first_of(v VARIANT) RETURNS VARIANT AS 'v[0]'").await.unwrap();
    let expr = plan_expr(&session, "first_of($1:a['b']):c").await;
    assert_eq!(variant::as_path(&expr), Some((&col("\"$1\""), &"a.b[0].c".parse().unwrap())));
}

#[tokio::test]
async fn a_memoizable_function_that_reads_a_table_is_a_constant() {
    let mut session = Session::new();
    session.run("CREATE TABLE t AS VALUES (4), (9)").await.unwrap();
    session.run("CREATE FUNCTION most() RETURNS INT MEMOIZABLE AS 'SELECT MAX($1) FROM t'").await.unwrap();
    assert_eq!(plan_expr(&session, "most()").await, datafusion::logical_expr::lit(9_i64));
}

#[tokio::test]
async fn flatten_is_one_node_over_all_to_its_left() {
    let sql = "SELECT f.value FROM (VALUES ([1])) a LEFT JOIN (VALUES (2)) b ON TRUE, LATERAL FLATTEN(a.$1, OUTER => TRUE) f";
    let query = dialect::parser(dialect::tokenize(sql).unwrap()).parse_query().unwrap();
    let plan = Session::new().planner().plan_query(*query).await.unwrap();
    let flatten = FlattenNode::of(plan.inputs()[0]).unwrap();
    assert!(matches!(flatten.input, LogicalPlan::Join(_)) && flatten.options.outer);
    assert_eq!(flatten.expr, col("a.column1"));
}

#[test]
fn printed_sql_parses_back() {
    const PIECES: [&str; 10] = ["'", "\\", "\"", "n", "x41", "u", "$$", "é", "\n", "0"];
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..500 {
        let text: String = (0..random.usize(..8)).map(|_| PIECES[random.usize(..PIECES.len())]).collect();
        let literal = dialect::quote_string(&text);
        let sql = format!(
            "f({literal}, v[{literal}], {{{literal}: 1}}, s LIKE 'a' ESCAPE {literal})::ARRAY(NUMBER(5,2))"
        );
        let expr = dialect::parse_expr(&sql).unwrap();
        assert_eq!(dialect::parse_expr(&dialect::to_sql(&expr)).unwrap(), expr, "{sql}");
    }
}

#[test]
fn two_minus_signs_do_not_print_as_a_comment() {
    assert_eq!(dialect::to_sql(&dialect::parse_expr("- - -1").unwrap()), "-(-(-1))");
}

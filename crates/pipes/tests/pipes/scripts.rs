//! Scripts: how they split, how they run, and what their errors say.

use datafusion_pipes::datafusion::error::DataFusionError;
use datafusion_pipes::{ErrorKind, ScriptStatement, split_script};

use crate::fixture::Fixture;

fn split(script: &str) -> Vec<(usize, &str, bool)> {
    split_script(script)
        .iter()
        .map(|statement| (statement.line(), statement.text(), statement.is_complete()))
        .collect()
}

#[test]
fn semicolons_in_quotes_and_comments_do_not_split() {
    let statements = [
        r"SELECT 'a;''b;', 'c\';', 'd\\'",
        r#"SELECT "x;""y" -- one;
           /* two; */ // three;
           FROM t"#,
        "CREATE FUNCTION f() RETURNS INT AS $$ ';' ; $$",
        "SELECT $tag$ $$; $tag$, $1, a$$b, 'é;'",
    ];
    let script = statements.join(";");
    assert_eq!(split_script(&script).iter().map(ScriptStatement::text).collect::<Vec<_>>(), statements);
}

#[test]
fn a_statement_starts_on_the_line_of_its_first_word() {
    let script = "\u{feff}-- head\r\nSELECT 'a\nb';;\n/* c\n */ SELECT 2; -- tail";
    assert_eq!(split(script), [(2, "SELECT 'a\nb'", true), (5, "SELECT 2", true)]);
    assert_eq!(split(" ;\n-- nothing\n/* at all */"), []);
}

#[test]
fn what_is_left_open_is_one_incomplete_statement() {
    for open in ["SELECT 2", "SELECT 'a; b;", r"SELECT 'a\", "SELECT \"a;", "SELECT $$a;", "/* a;"] {
        assert_eq!(split(&format!("SELECT 1;\n{open}")), [(1, "SELECT 1", true), (2, open, false)]);
    }
}

#[test]
fn only_requests_for_rows_return_rows() {
    let script =
        "-- c\nselect 1; (SELECT 1); WITH a AS (SELECT 1) SELECT 1; show pipes; DESC t; EXPLAIN PIPE p;
                  INSERT INTO t SELECT 1; CREATE TABLE t (a INT); SET x = 1; selected";
    let returns_rows: Vec<_> = split_script(script).iter().map(ScriptStatement::returns_rows).collect();
    assert_eq!(returns_rows, [true, true, true, true, true, true, false, false, false, false]);
}

#[tokio::test]
async fn statements_take_effect_without_being_collected() {
    let fixture = Fixture::new().await;
    fixture.pipes.sql("CREATE TABLE t (a INT)").await.unwrap();
    let inserted = fixture.pipes.sql("INSERT INTO t VALUES (1), (2)").await.unwrap();
    assert_eq!(fixture.rows("SELECT count(*) FROM t").await, "2");

    assert_eq!(crate::fixture::text(inserted).await, "2");
    assert_eq!(fixture.rows("SELECT count(*) FROM t").await, "2", "collecting must not insert again");
}

#[tokio::test]
async fn a_script_stops_at_its_first_error_and_names_the_line() {
    let fixture = Fixture::with("CREATE TABLE t (a INT)").await;
    for mistake in ["SELECT 'open", "SELECT 'x'::INT", "DROP PIPE nowhere"] {
        let script = format!("INSERT INTO t VALUES (1);\n\n{mistake};\nINSERT INTO t VALUES (100);");
        let message = fixture.error(&script).await.to_string();
        assert!(message.contains("statement at line 3"), "{message}");
    }
    assert_eq!(fixture.rows("SELECT 1; SELECT sum(a) FROM t; -- the end").await, "3");
}

#[tokio::test]
async fn errors_are_sorted_by_remedy() {
    let fixture = Fixture::with("CREATE TABLE t (a INT NOT NULL)").await;
    for sql in
        ["", "SELEC 1", "CREATE TABLE t (a INT)", "INSERT INTO t VALUES (NULL)", "SELECT 'x'::INT", "BEGIN"]
    {
        assert_eq!(fixture.error(sql).await.kind(), ErrorKind::InvalidInput, "{sql}");
    }
    for sql in ["DROP TABLE u", "SELECT 1; DESCRIBE PIPE p", "USE SCHEMA s", "DROP FUNCTION f()"] {
        assert_eq!(fixture.error(sql).await.kind(), ErrorKind::NotFound, "{sql}");
    }
    assert_eq!(fixture.error("DROP TABLE u").await.to_string(), "table u does not exist");
    assert!(matches!(fixture.pipes.sql("CREATE TABLE u (").await, Err(DataFusionError::SQL(..))));
    assert!(matches!(fixture.pipes.sql("CREATE TABLE t (a INT)").await, Err(DataFusionError::Plan(_))));
}

#[tokio::test]
async fn sql_can_run_on_another_task() {
    let fixture = Fixture::new().await;
    let pipes = fixture.pipes.clone();
    let frame = tokio::spawn(async move { pipes.sql("SELECT 7").await }).await.unwrap().unwrap();
    assert_eq!(crate::fixture::text(frame).await, "7");
}

/// Whatever a cut leaves, it must be run or refused without a panic, and leave a warehouse that opens.
#[tokio::test]
async fn statements_cut_short_never_damage_the_warehouse() {
    let mut fixture = Fixture::with("CREATE TABLE t (a INT)").await;
    let statements = [
        "CREATE TABLE \"é\" (a INT DEFAULT -1 NOT NULL COMMENT 'é', CONSTRAINT k PRIMARY KEY (a) RELY) ERROR_LOGGING = TRUE",
        "CREATE PIPE p COMMENT = 'é' AS COPY INTO t FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING')) MATCH_BY_COLUMN_NAME = CASE_SENSITIVE",
        "ALTER PIPE IF EXISTS p SET COMMENT = 'x'",
        "SHOW TABLES LIKE 'é%' IN SCHEMA lake.public",
        "TRUNCATE TABLE IF EXISTS ERROR_TABLE(t)",
    ];
    for statement in statements {
        for (end, _) in statement.char_indices() {
            _ = fixture.query(&statement[..end]).await;
        }
    }
    fixture.restart().await;
    assert!(fixture.rows("DESCRIBE SCHEMA public").await.ends_with("t | TABLE\né | TABLE"));
}

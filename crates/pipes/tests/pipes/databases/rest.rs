//! A REST catalog that works.

use datafusion_pipes::datafusion::catalog::MemoryCatalogProvider;
use tokio::sync::oneshot;

use super::mock::{Fault, Mock, SECRET};
use super::table_and_pipe;
use crate::fixture::Fixture;
use crate::ingesting::{NEVER, SOURCE, eventually, records};

pub(super) async fn in_rest() -> (Fixture, Mock) {
    let mock = Mock::start().await;
    (Fixture::committing_every(NEVER, &format!("{}; {}", mock.definition(""), table_and_pipe())).await, mock)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_database_is_stored_listed_and_forgotten() {
    let mock = Mock::start().await;
    let fixture = Fixture::new().await;
    let other = fixture.another().await;
    fixture.run(&format!("{}; {}", mock.definition(", warehouse = 'w'"), table_and_pipe())).await;
    fixture
        .run(r#"CREATE TABLE prod.sales."A/b c+%?" (a INT); INSERT INTO prod.sales."A/b c+%?" VALUES (1)"#)
        .await;

    let column = async |sql: &str, column: usize| -> Vec<String> {
        other.query(sql).await.unwrap().into_iter().map(|mut row| row.remove(column)).collect()
    };
    assert_eq!(column("SHOW DATABASES", 1).await, ["lake", "prod"]);
    assert_eq!(column("DESCRIBE DATABASE prod", 0).await, ["catalog", "uri", "warehouse"]);
    assert_eq!(other.rows("SHOW SCHEMAS IN DATABASE prod").await, "sales | prod | false");
    assert_eq!(column("SHOW TABLES IN prod.sales", 0).await, ["A/b c+%?", "t"]);
    assert_eq!(column("DESCRIBE TABLE prod.sales.t", 0).await, ["id"]);
    assert_eq!(other.host_rows(r#"SELECT a FROM prod.sales."A/b c+%?""#).await, "1");

    fixture.run("DROP DATABASE prod; DROP DATABASE IF EXISTS prod").await;
    other.assert_refused("INSERT INTO prod.sales.t VALUES (1)", "prod").await;
    fixture.run(&mock.definition("")).await;
    other.assert_refused("DROP SCHEMA prod.sales", "still holds the table").await;
    other.run("DROP TABLE prod.sales.t; DROP SCHEMA prod.sales CASCADE").await;
    assert_eq!(fixture.rows("SHOW SCHEMAS IN DATABASE prod").await, "");
}

#[tokio::test(flavor = "multi_thread")]
async fn its_tables_serve_wherever_the_warehouses_do() {
    let (fixture, _mock) = in_rest().await;
    fixture.write("in/a.json", records(7..=7));
    fixture
        .run(&format!(
            "CREATE TABLE prod.sales.names (id INT PRIMARY KEY RELY, name STRING);
             INSERT INTO prod.sales.names VALUES (2, 'two');
             ALTER TABLE prod.sales.t ADD COLUMN name STRING;
             CREATE MATERIALIZED VIEW total REFRESH USING INSERT ONLY AS SELECT sum(id) AS n FROM prod.sales.t;
             CREATE VIEW named AS SELECT * FROM prod.sales.t WHERE name IS NOT NULL;
             CREATE STREAM changes ON VIEW named;
             CREATE STREAM all_changes ON TABLE prod.sales.t;
             CREATE OR REPLACE PIPE p AS COPY INTO prod.sales.t (id, name) FROM (
               SELECT s.$1:id::INT, d.name FROM {SOURCE} s LEFT JOIN prod.sales.names d ON s.$1:id::INT = d.id);
             CREATE SOURCE s (id INT) WITH (connector = 'files', path = '{{dir}}/in');
             CREATE SINK k WITH (connector = 'iceberg', table = 'prod.sales.sunk');
             CREATE STREAMING PIPELINE l AS INSERT INTO k SELECT id FROM s"
        ))
        .await;
    fixture.land("p", records(1..=3) + "oops").await.unwrap();
    fixture.land("prod.sales.t-STREAMING", records(4..=4)).await.unwrap();
    fixture.ctx.sql("INSERT INTO prod.sales.t (id) VALUES (5)").await.unwrap().collect().await.unwrap();
    fixture.pipes.drain("l").await.unwrap();
    assert_eq!(fixture.rows("SELECT * FROM total, named, prod.sales.sunk").await, "15 | 2 | two | 7");
    assert_eq!(fixture.rows("SELECT count(*) FROM ERROR_TABLE(prod.sales.t)").await, "1");

    fixture
        .run(
            "UPDATE prod.sales.t SET name = 'one' WHERE id = 1; DELETE FROM prod.sales.t WHERE id > 3;
             MERGE INTO prod.sales.names n USING changes c ON n.id = c.id
               WHEN NOT MATCHED THEN INSERT VALUES (c.id, c.name)",
        )
        .await;
    assert_eq!(fixture.rows("SELECT * FROM prod.sales.names ORDER BY id").await, "1 | one\n2 | two");
    assert_eq!(
        fixture.rows("SELECT (SELECT count(*) FROM changes), count(*) FROM all_changes").await,
        "0 | 3"
    );
    fixture.run("ALTER TABLE prod.sales.t ADD COLUMN x INT; ALTER TABLE prod.sales.t DROP COLUMN x").await;
    fixture.assert_ids_in_prod(1..=3).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn another_engines_table_answers_to_its_name_in_lower_case() {
    let (fixture, mock) = in_rest().await;
    fixture.run(r#"CREATE TABLE prod.sales."ORDERS" (id INT)"#).await;
    mock.state().disown("ORDERS");
    fixture
        .run(
            "CREATE MATERIALIZED VIEW total REFRESH USING INSERT ONLY AS SELECT sum(id) AS n FROM prod.sales.orders;
             INSERT INTO prod.sales.orders VALUES (1), (2)",
        )
        .await;
    assert_eq!(fixture.rows("SELECT n FROM total").await, "3");
}

#[tokio::test(flavor = "multi_thread")]
async fn what_it_cannot_do_is_refused() {
    let (fixture, mock) = in_rest().await;
    fixture.ctx.register_catalog("taken", std::sync::Arc::new(MemoryCatalogProvider::new()));
    fixture.run("INSERT INTO prod.sales.t VALUES (1); CREATE OR REPLACE TABLE prod.sales.new (a INT)").await;
    for (sql, reason) in [
        ("CREATE TABLE prod.sales.t (a INT)", "already exists"),
        ("CREATE OR REPLACE TABLE prod.sales.t (a INT)", "drop it first"),
        ("CREATE TABLE prod.sales.u AS SELECT 1 AS a", "create the table, then insert"),
        (
            "CREATE TABLE prod.sales.u (a INT) WITH (format = 'parquet', location = '{dir}/u')",
            "only Iceberg tables",
        ),
        ("CREATE TABLE prod.nowhere.u (a INT)", "schema prod.nowhere does not exist"),
        (r#"DROP TABLE prod.sales."..""#, "cannot be called"),
        ("CREATE VIEW prod.sales.v AS SELECT 1 AS a", "holds only tables"),
        ("USE prod.sales", "only a schema of lake"),
        ("DROP DATABASE lake", "the warehouse's own"),
        (&*mock.definition("").replace("prod", "taken"), "already has a catalog"),
        (&*mock.definition("").replace("OR REPLACE", ""), "already exists"),
        (&*mock.definition("").replace("' )", "/wrong')"), "404"),
        (&*mock.definition(", scope = 'all'"), "scope"),
        (&*mock.definition(", client_id = 'me'"), "both client_id and client_secret"),
    ] {
        fixture.assert_refused(sql, reason).await;
    }
    for sql in [
        mock.definition(&format!(", token = '{SECRET}'")),
        mock.definition("").replace("http://", &format!("http://me:{SECRET}@")),
    ] {
        assert!(!fixture.error(&sql).await.to_string().contains(SECRET));
    }
    fixture.assert_ids_in_prod(1..=1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn rival_writers_are_fenced() {
    let (fixture, _mock) = in_rest().await;
    fixture.assert_rivals_are_fenced().await;
}

/// The commit is seen to be sent a second time, by its meeting the next fault.
#[tokio::test(flavor = "multi_thread")]
async fn a_change_of_properties_alone_fences_a_commit_that_rests_on_the_old_ones() {
    let (fixture, mock) = in_rest().await;
    let rival = fixture.another().await;
    let (release, held) = oneshot::channel();
    mock.state().faults.extend([Fault::Hold(held), Fault::Discard]);
    let overtake = async {
        eventually(async || mock.state().faults.len() == 1).await;
        let next = mock.state().faults.pop_front().unwrap();
        rival.run("ALTER TABLE prod.sales.t SET ERROR_LOGGING = FALSE").await;
        mock.state().faults.push_back(next);
        drop(release);
    };
    tokio::join!(fixture.run("INSERT INTO prod.sales.t VALUES (1)"), overtake);
    assert!(mock.state().faults.is_empty(), "the INSERT landed on properties that it had not read");
    fixture.assert_ids_in_prod(1..=1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_catalog_that_is_down_disturbs_nothing_else() {
    let (fixture, mock) = in_rest().await;
    mock.state().is_down = true;
    let other = fixture.another().await;
    other.run("CREATE TABLE t AS SELECT 1 AS id; SHOW DATABASES").await;
    other.assert_ids(&[1..=1]).await;
    other.assert_refused("SELECT * FROM prod.sales.t", "503 Service Unavailable: back soon").await;
}

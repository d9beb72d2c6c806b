//! Whatever changes the rows, and wherever a writer or a consumer dies, what streams feed equals their source.
//!
//! Each standard stream feeds a replica by `MERGE` on the row id, as users would. That forgives a repeated change, so
//! a twin of the stream also feeds a journal, whose inserts less its deletes must be the source too.

use std::sync::Arc;

use datafusion_pipes::Pipes;
use datafusion_pipes_table::Warehouse;
use fastrand::Rng;
use object_store::memory::InMemory;

use super::{Ids, compact};
use crate::mortal::{Engine, LOCATION};
use crate::views::{OneStore, load};

const SEEDS: u64 = 2;
const STEPS: usize = 50;

/// Every row of `items` has its own `id`, which nothing changes.
const SETUP: &str = "
    CREATE TABLE items (id INT, k INT, v VARIANT);
    CREATE TABLE kinds (k INT, label STRING);
    INSERT INTO items VALUES (-1, 0, NULL), (-2, 1, NULL);
    INSERT INTO kinds VALUES (0, 'a'), (1, 'b'), (1, 'b'), (2, NULL);
    CREATE VIEW labelled AS
      SELECT i.id % 5 AS id, i.k, OBJECT_CONSTRUCT('v', i.v, 'label', d.label)::VARIANT AS v
      FROM items i JOIN kinds d ON i.k = d.k WHERE d.label IS DISTINCT FROM 'hidden';
    CREATE VIEW mixed AS
      SELECT a.id, b.k, b.v FROM labelled a JOIN items b ON a.id = b.k
      UNION ALL SELECT id, k, v FROM items WHERE k > 1
      UNION ALL SELECT 0, 0, NULL;
    CREATE TABLE arrivals (id INT, k INT, v VARIANT);
    CREATE STREAM inserted ON TABLE items APPEND_ONLY = TRUE";

const TAKE_ARRIVALS: &str = "INSERT INTO arrivals SELECT id, k, v FROM inserted";

#[tokio::test(start_paused = true)]
async fn replicas_of_a_table_equal_it() {
    follow("TABLE", "items").await;
}

#[tokio::test(start_paused = true)]
async fn replicas_of_a_join_equal_it() {
    follow("VIEW", "labelled").await;
}

#[tokio::test(start_paused = true)]
async fn replicas_of_nested_joins_and_unions_equal_them() {
    follow("VIEW", "mixed").await;
}

/// `SEED=n` runs another seed.
async fn follow(kind: &str, source: &str) {
    let chosen = std::env::var("SEED").ok().map(|seed| seed.parse::<u64>().unwrap());
    for seed in chosen.map_or(0..SEEDS, |seed| seed..seed + 1) {
        Box::pin(run(kind, source, seed)).await;
    }
}

async fn run(kind: &str, source: &str, seed: u64) {
    const CONSUMERS: [&str; 3] = [
        "MERGE INTO replica r
         USING (SELECT * FROM to_replica WHERE metadata$action = 'INSERT' OR NOT metadata$isupdate) c
         ON r.row_id = c.metadata$row_id
         WHEN MATCHED AND c.metadata$action = 'DELETE' THEN DELETE
         WHEN MATCHED AND c.metadata$isupdate THEN UPDATE SET id = c.id, k = c.k, v = c.v
         WHEN NOT MATCHED THEN INSERT VALUES (c.metadata$row_id, c.id, c.k, c.v)",
        "INSERT INTO journal SELECT IFF(metadata$action = 'INSERT', 1, -1), id, k, v FROM to_journal",
        TAKE_ARRIVALS,
    ];
    let mut rng = Rng::with_seed(seed * 31 + source.len() as u64);
    let memory = Arc::new(InMemory::new());
    let mut engines = [Engine::start(&memory).await, Engine::start(&memory).await];
    let warehouse = Warehouse::open(LOCATION, Arc::new(OneStore(memory))).await.unwrap();
    let streams = format!(
        "{SETUP};
         CREATE TABLE replica (row_id STRING, id INT, k INT, v VARIANT);
         CREATE TABLE journal (sign INT, id INT, k INT, v VARIANT);
         CREATE STREAM to_replica ON {kind} {source} SHOW_INITIAL_ROWS = TRUE;
         CREATE STREAM to_journal ON {kind} {source} SHOW_INITIAL_ROWS = TRUE"
    );
    engines[0].sql(&streams).await;

    let mut inserted = Vec::new();
    for step in 1..=STEPS {
        let (first_id, engine) = (step * 10, &mut engines[rng.usize(..2)]);
        let sql = match rng.u8(..10) {
            0 => {
                compact(&load(&warehouse, "items").await, Ids::Kept).await;
                continue;
            }
            1..4 => CONSUMERS[rng.usize(..CONSUMERS.len())].to_owned(),
            _ => random_change(&mut rng, first_id),
        };
        if rng.u8(..3) == 0 {
            // A change takes about 6 writes, and a consumer about 15.
            let writes = rng.usize(..if CONSUMERS.contains(&sql.as_str()) { 17 } else { 8 });
            engine.crash_during(writes, async |pipes: &Pipes| pipes.sql(&sql).await).await;
        } else {
            engine.sql(&sql).await;
        }
        inserted.extend(engine.sql(&format!("SELECT * FROM items WHERE id >= {first_id}")).await);
        if step % (STEPS / 2) == 0 {
            // Twice, since the initial rows may still be to come.
            engine.sql(&[CONSUMERS.join(";"), CONSUMERS.join(";")].join(";")).await;
            inserted.sort();
            check(engine, source, &inserted, &format!("seed {seed}, step {step}")).await;
        }
    }
}

async fn check(engine: &Engine, source: &str, inserted: &[String], case: &str) {
    let rows = engine.sql(&format!("SELECT * FROM {source}")).await;
    assert_eq!(engine.sql("SELECT id, k, v FROM replica").await, rows, "the replica, {case}");
    let counts = engine.sql(&format!("SELECT id, k, v, COUNT(*) FROM {source} GROUP BY ALL")).await;
    let journal =
        engine.sql("SELECT id, k, v, SUM(sign) FROM journal GROUP BY 1, 2, 3 HAVING SUM(sign) <> 0").await;
    assert_eq!(journal, counts, "the journal, {case}");
    assert_eq!(engine.sql("SELECT * FROM arrivals").await, inserted, "the arrivals, {case}");
}

/// A statement whose new rows of `items` have ids from `first_id` on.
fn random_change(rng: &mut Rng, first_id: usize) -> String {
    let (k, other, remainder, count) = (rng.u8(..4), rng.u8(..4), rng.u8(..3), rng.usize(1..6));
    let label = ["'a'", "'b'", "'hidden'", "NULL"][rng.usize(..4)];
    let new_items = format!(
        "SELECT {first_id} + value AS id, NULLIF((value + {k}) % 5, 4) AS k, [value]::VARIANT AS v FROM range({count})"
    );
    match rng.u8(..20) {
        0..5 => format!("INSERT INTO items {new_items}"),
        5..7 => format!("UPDATE items SET v = {other}::VARIANT WHERE id % 3 = {remainder}"),
        7..9 => format!("UPDATE items SET k = {other} WHERE k = {k}"),
        9..11 => format!("DELETE FROM items WHERE id % 3 = {remainder} AND k <> {k}"),
        11..14 => format!(
            "MERGE INTO items i USING ({new_items}) n ON i.k = n.k
             WHEN MATCHED AND i.id % 3 = {remainder} THEN DELETE
             WHEN MATCHED THEN UPDATE SET v = n.v
             WHEN NOT MATCHED THEN INSERT VALUES (n.id, n.k, n.v)"
        ),
        14 => format!("INSERT OVERWRITE INTO items {new_items}"),
        15 => "TRUNCATE TABLE items".to_owned(),
        16 | 17 => format!("INSERT INTO kinds VALUES ({k}, {label})"),
        18 => format!("UPDATE kinds SET label = {label} WHERE k = {k}"),
        _ => format!("DELETE FROM kinds WHERE k = {k}"),
    }
}

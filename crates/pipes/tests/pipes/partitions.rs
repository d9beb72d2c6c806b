//! Partitioned tables under pipes, and scans that prune.

use std::sync::Arc;

use datafusion_pipes::datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool};
use datafusion_pipes::datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion_pipes::datafusion::prelude::{SessionConfig, SessionContext};
use fastrand::Rng;

use crate::fixture::{Fixture, TABLE_KINDS};
use crate::ingesting::{NEVER, SOURCE, files_ending, records};

/// Records in no order, for more partitions than a process may have open files.
#[tokio::test(flavor = "multi_thread")]
async fn a_shuffled_backlog_lands_in_one_file_for_each_day() {
    const RECORDS: usize = 200_000;
    const DAYS: usize = 4000;
    const MEMORY: usize = 256 << 20;
    let pool: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(MEMORY));
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::clone(&pool)).build_arc().unwrap();
    let ctx = SessionContext::new_with_config_rt(SessionConfig::new().with_target_partitions(2), runtime);
    let fixture = Fixture::on(ctx, |builder| builder.commit_interval(NEVER)).await;
    let script = format!(
        "CREATE TABLE t (id INT, day DATE) PARTITION BY (day) {};
         CREATE PIPE p AS COPY INTO t (id, day) FROM (
             SELECT $1:id, DATEADD(day, $1:id::INT % {DAYS}, '1968-01-01'::DATE) FROM {SOURCE})",
        TABLE_KINDS[1]
    );
    fixture.run(&script).await;
    let mut ids: Vec<_> = (1..=RECORDS as u32).collect();
    Rng::with_seed(17).shuffle(&mut ids);

    let mut channel = fixture.open("backlog").await;
    for chunk in ids.chunks(2000) {
        channel.append(chunk.iter().map(|&id| records(id..=id)).collect::<String>(), "token").await.unwrap();
        assert!(pool.reserved() <= MEMORY);
    }
    let folder = fixture.dir().join("files");
    assert!(files_ending(&folder, ".staged").len() <= 2 * 16, "only open files exist before the commit");
    channel.flush().await.unwrap();

    // Each of the two writers streams the first partition that it meets to a file of its own.
    assert!((DAYS..=DAYS + 2).contains(&files_ending(&folder, ".parquet").len()));
    let totals = fixture.rows("SELECT COUNT(*), COUNT(DISTINCT id), MIN(id), MAX(id) FROM t").await;
    assert_eq!(totals, format!("{RECORDS} | {RECORDS} | 1 | {RECORDS}"));
    for file in files_ending(&folder, ".parquet") {
        let reader = parquet::file::reader::SerializedFileReader::try_from(file.as_path()).unwrap();
        let day = file.parent().unwrap().file_name().unwrap().to_str().unwrap().replace('=', ": ");
        assert!(reader.into_iter().all(|row| row.unwrap().to_string().contains(&day)), "{}", file.display());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fenced_channels_rows_leave_every_partition_of_a_shared_commit() {
    for kind in TABLE_KINDS {
        let fixture = Fixture::of_ids(&format!("PARTITION BY (bucket(5, id)) {kind}"), NEVER).await;
        let (mut kept, mut fenced) = (fixture.open("kept").await, fixture.open("fenced").await);
        for start in (0..300).step_by(100) {
            kept.append(records(start + 1..=start + 100), "token").await.unwrap();
            fenced.append(records(start + 1001..=start + 1100), "token").await.unwrap();
        }
        let _rival = fixture.another().await.open("fenced").await;
        kept.flush().await.unwrap();
        fenced.flush().await.unwrap_err();
        fixture.assert_ids(&[1..=300]).await;
        assert_eq!(fixture.rows("SELECT id FROM t WHERE id IN (7, 1007)").await, "7");
    }
}

/// Each column with its type, and constants at the edges of what statistics and transforms can tell.
fn columns() -> Vec<(&'static str, &'static str, Vec<String>)> {
    let list = |values: &str| values.split(';').map(|value| format!("'{value}'")).collect::<Vec<_>>();
    let (long, greatest) = ("x".repeat(70), "\u{10FFFF}".repeat(20));
    let times = "1969-12-30 23:59:59.5;1969-12-31 23:59:59.999999;1970-01-01 00:00:00;2024-02-29 23:00:00;\
                 2024-02-29 23:59:59.999999;2024-03-01 00:00:00;2025-01-01 00:00:00";
    vec![
        (
            "i",
            "BIGINT",
            list("-9223372036854775808;-9223372036854775801;-11;-10;-1;0;9;10;9223372036854775807"),
        ),
        ("f", "DOUBLE", list("NaN;-inf;-1.5;-0.0;0.0;2.5;inf")),
        ("n", "DECIMAL(9,2)", list("-9999999.99;-0.01;0;0.49;0.50;12.34")),
        ("s", "VARCHAR", list(&format!(";a;ab;abc;b;é;éé;{long};{long}a;{long}b;{greatest};{greatest}a"))),
        ("b", "BOOLEAN", list("true;false")),
        ("d", "DATE", list("1969-12-31;1970-01-01;2024-02-29;2024-03-01;2025-01-01")),
        ("w", "TIMESTAMP", list(times)),
        ("z", "TIMESTAMP_TZ", list(&(times.replace(';', " +02:00;") + " -08:00"))),
    ]
}

fn predicate(random: &mut Rng, columns: &[(&str, &str, Vec<String>)], depth: u32) -> String {
    let (name, sql_type, values) = &columns[random.usize(..columns.len())];
    let mut constant = || format!("CAST({} AS {sql_type})", values[random.usize(..values.len())]);
    let (first, second) = (constant(), constant());
    let not = ["", "NOT "][random.usize(..2)];
    match random.u32(..if depth == 0 { 7 } else { 11 }) {
        0 => format!("{name} IS {not}NULL"),
        1 => format!("{name} {not}IN ({first}, {second}, {first}, {})", ["NULL", &second][random.usize(..2)]),
        2 => format!("{name} {not}BETWEEN {first} AND {second}"),
        3..7 => format!("{name} {} {first}", ["=", "<>", "<", "<=", ">", ">="][random.usize(..6)]),
        choice => {
            let (left, right) =
                (predicate(random, columns, depth - 1), predicate(random, columns, depth - 1));
            format!("{not}({left} {} {right})", if choice < 9 { "AND" } else { "OR" })
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn pruning_never_changes_a_result() {
    let partitionings = [
        "",
        "PARTITION BY (i, f, n, s, b, d, w)",
        "PARTITION BY (truncate(10, i), truncate(50, n), truncate(1, s), year(d), month(w), day(z))",
        "PARTITION BY (bucket(3, i), bucket(3, n), bucket(3, s), bucket(3, d), hour(w), bucket(3, z), void(f))",
    ];
    let (fixture, columns, mut random) = (Fixture::new().await, columns(), Rng::with_seed(8));
    for partitioning in partitionings {
        let declared: Vec<_> =
            columns.iter().map(|(name, sql_type, _)| format!("{name} {sql_type}")).collect();
        fixture
            .run(&format!("CREATE OR REPLACE TABLE t (id INT, {}) {partitioning}", declared.join(", ")))
            .await;
        for commit in 0..10 {
            let row = |row| {
                let values = columns.iter().map(|(_, _, values)| {
                    values.get(random.usize(..=values.len())).map_or("NULL", String::as_str)
                });
                format!("({commit}{row}, {})", values.collect::<Vec<_>>().join(", "))
            };
            let rows: Vec<_> = (0..=commit % 3).map(row).collect();
            fixture.run(&format!("INSERT INTO t VALUES {}", rows.join(", "))).await;
        }

        let mut pruned = 0;
        for case in 0..45 {
            // The host's SQL has no TIMESTAMP_TZ, and orders floats otherwise.
            let is_hosts = case % 3 == 0;
            let predicate =
                predicate(&mut random, &columns[..columns.len() - usize::from(is_hosts)], case % 2 * 2);
            let rows = async |sql: String| {
                if is_hosts { fixture.host_rows(&sql).await } else { fixture.rows(&sql).await }
            };
            let all = rows(format!("SELECT id, {predicate} FROM lake.public.t ORDER BY id")).await;
            let expected: Vec<_> = all.lines().filter_map(|row| row.strip_suffix(" | true")).collect();
            let query = format!("SELECT id FROM lake.public.t WHERE {predicate} ORDER BY id");
            pruned += usize::from(rows(format!("EXPLAIN {query}")).await.contains("_pruned="));
            assert_eq!(rows(query).await, expected.join("\n"), "{predicate} on {partitioning}");
        }
        assert!(pruned > 20, "only {pruned} scans were pruned on {partitioning}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn explain_shows_what_was_pruned() {
    let fixture = Fixture::with(
        "CREATE TABLE t (id INT, at TIMESTAMP_TZ, x FLOAT) PARTITION BY (day(at), bucket(2, id));
         INSERT INTO t VALUES (1, '2024-01-01 23:30 -02:00', 1), (3, '2024-01-02 10:00 +00:00', 2);
         INSERT INTO t VALUES (1, '2024-01-05 10:00 +00:00', 3)",
    )
    .await;
    for (predicate, shown) in [
        ("at < '2024-01-03' AND id = 3", "manifests_pruned=1/2, files_pruned=1/2"),
        ("x > 2", "files_pruned=2/3"),
    ] {
        let plan = fixture.rows(&format!("EXPLAIN ANALYZE SELECT x FROM t WHERE {predicate}")).await;
        assert!(plan.contains(shown), "{plan}");
    }
}

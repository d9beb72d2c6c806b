//! A pipe against its oracle: the same expressions in an ordinary query, and the same input cut differently.

use std::sync::Arc;

use datafusion_pipes::datafusion::arrow::array::{RecordBatch, StringArray};
use fastrand::Rng;

use crate::fixture::Fixture;
use crate::ingesting::{NEVER, SOURCE};
use crate::parts::source;

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn value(random: &mut Rng, depth: u32) -> String {
    let scalars = [
        "null",
        "true",
        "0",
        "7",
        "-12",
        "2.5",
        "1e2",
        "9223372036854775807",
        r#""""#,
        r#""7""#,
        r#""x""#,
        r#""a,b""#,
        r#""caf\u00e9 \"au\" lait, a long one""#,
        r#""2026-03-29 01:30:00""#,
    ];
    let comma = pick(random, &[",", ", "]);
    match random.u32(..if depth == 0 { 1 } else { 5 }) {
        3 => format!(
            "[{}]",
            (0..random.u32(..4)).map(|_| value(random, depth - 1)).collect::<Vec<_>>().join(comma)
        ),
        4 => object(random, depth - 1, ""),
        _ => pick(random, &scalars).to_owned(),
    }
}

fn object(random: &mut Rng, depth: u32, first: &str) -> String {
    let mut members: Vec<String> = [first.to_owned()].into_iter().filter(|first| !first.is_empty()).collect();
    for key in [pick(random, &["a", r"\u0061"]), "b", "c d"] {
        if random.u32(..5) > 0 {
            members.push(format!(r#""{key}": {}"#, value(random, depth)));
        }
    }
    random.shuffle(&mut members);
    format!("{{{}}}", members.join(","))
}

fn path(random: &mut Rng) -> String {
    format!("s.$1{}", pick(random, &[":a", ":b", r#":"c d""#, ":a.b", ":b[0]", ":a[1].a", "['b']['a']"]))
}

/// An expression of type STRING, which fails on some records.
fn expression(random: &mut Rng, depth: u32) -> String {
    let (p, q) = (path(random), path(random));
    if depth == 0 {
        return match random.u32(..8) {
            0 => format!("{p}::INT::STRING"),
            1 => format!("({p}::NUMBER(6,2) / {q}::INT)::STRING"),
            2 => format!("{p}::TIMESTAMP_NTZ::STRING"),
            3 => format!("TYPEOF({p})"),
            4 => format!("TO_JSON({p})"),
            5 => format!("TRY_CAST({p}::STRING AS FLOAT)::STRING"),
            6 => format!("ARRAY_SIZE({p})::STRING"),
            _ => format!("{p}::STRING"),
        };
    }
    let (a, b) = (expression(random, depth - 1), expression(random, depth - 1));
    match random.u32(..6) {
        0 => format!("IFF(TYPEOF({p}) = 'INTEGER', ({p}::INT % 5)::STRING, {a})"),
        1 => format!("COALESCE({a}, {b})"),
        2 => format!("({a} || {b})"),
        3 => format!("CASE WHEN {p} = {q} THEN {a} WHEN {p} IS NULL THEN {b} END"),
        4 => format!("UPPER(SUBSTR({a}, 2))"),
        _ => format!("DECODE({a}, 'x', {b}, '7', 'seven')"),
    }
}

impl Fixture {
    /// Makes `records` the rows of the host's table `raw`, and returns a relation with them as `$1`.
    fn as_relation(&self, records: &[String]) -> &'static str {
        let rows = RecordBatch::try_from_iter([("line", Arc::new(StringArray::from(records.to_vec())) as _)])
            .unwrap();
        self.ctx.deregister_table("raw").unwrap();
        self.ctx.register_batch("raw", rows).unwrap();
        r#"(SELECT PARSE_JSON(line) AS "$1" FROM raw)"#
    }
}

#[tokio::test]
async fn an_expression_gives_the_same_value_in_a_pipe_as_over_parse_json() {
    let fixture = Fixture::new().await;
    let (mut landed, mut rejected) = (0, 0);
    for seed in 0..30 {
        let mut random = Rng::with_seed(seed);
        let select = format!("SELECT s.$1:id::INT AS id, {}", expression(&mut random, seed as u32 % 3));
        let records: Vec<String> =
            (0..24).map(|id| object(&mut random, 2, &format!(r#""id": {id}"#))).collect();
        let pipe = format!("CREATE OR REPLACE PIPE p AS COPY INTO t (id, v) FROM ({select} FROM {SOURCE} s)");
        fixture.run(&format!("CREATE OR REPLACE TABLE t (id INT, v STRING); {pipe}")).await;
        fixture.land("p", records.join("\n")).await.unwrap();

        let rows = fixture.query("SELECT id, v FROM t ORDER BY id").await.unwrap();
        let has_landed = |id: usize| rows.iter().any(|row| row[0] == id.to_string());
        let (good, bad): (Vec<_>, Vec<_>) =
            records.into_iter().enumerate().partition(|(id, _)| has_landed(*id));
        let good: Vec<String> = good.into_iter().map(|(_, record)| record).collect();
        let plain =
            fixture.query(&format!("{select} FROM {} s ORDER BY id", fixture.as_relation(&good))).await;
        assert_eq!(rows, plain.unwrap_or_else(|error| panic!("{select}: {error}")), "{select}");
        for (_, record) in bad.iter().take(3) {
            fixture
                .error(&format!("{select} FROM {} s", fixture.as_relation(std::slice::from_ref(record))))
                .await;
        }
        (landed, rejected) = (landed + good.len(), rejected + bad.len());
    }
    assert!(landed > 200 && rejected > 50, "the cases are one-sided: {landed} landed and {rejected} did not");
}

const DIMENSION: &str = "CREATE TABLE d (k STRING PRIMARY KEY RELY, name STRING, tags ARRAY);
    INSERT INTO d SELECT '7', 'seven, a name of some length', [1, 2] UNION ALL SELECT 'x', NULL, [] UNION ALL SELECT '', 'empty', NULL";

/// Queries over `{source}` whose columns fit `t (id INT, n INT, a STRING, b STRING)`, and that never fail.
const SAFE_QUERIES: [&str; 5] = [
    "SELECT s.$1:id::INT, f.index, f.value:a::STRING, s.$1:b::STRING FROM {source} s, LATERAL FLATTEN(input => s.$1:a) f",
    "SELECT s.$1:id::INT, f.index, f.key, f.path FROM {source} s, LATERAL FLATTEN(input => s.$1:b, OUTER => TRUE, RECURSIVE => TRUE) f",
    "SELECT s.$1:id::INT, g.index, f.key, g.value::STRING FROM {source} s, LATERAL FLATTEN(input => s.$1) f, LATERAL FLATTEN(input => f.value) g
     WHERE f.key <> 'b' AND (g.index > 0 OR g.key = 'a')",
    "SELECT e.id, g.value::INT, d.name, e.b FROM (
       SELECT s.$1:id::INT AS id, s.$1:b::STRING AS b, f.value::STRING AS k FROM {source} s, LATERAL FLATTEN(input => s.$1) f) e
     LEFT OUTER JOIN d ON e.k = d.k, LATERAL FLATTEN(input => d.tags, OUTER => TRUE) g WHERE d.k IS NOT NULL",
    "SELECT s.$1:id::INT, LENGTH(x.name), x.name, y.k FROM {source} s
     LEFT JOIN d x ON x.k = s.$1:a::STRING LEFT JOIN d y ON y.k = COALESCE(x.name, 'x')",
];

const FAILING_QUERY: &str = "SELECT e.id, e.n, d.name, e.seq::STRING FROM (
      SELECT s.$1:id::INT AS id, f.value::INT AS n, f.key AS key, s.$1:a::INT::STRING AS k, f.seq AS seq
      FROM {source} s, LATERAL FLATTEN(input => s.$1) f) e
    LEFT OUTER JOIN d ON e.k = d.k WHERE e.key <> 'c d' AND (e.key = 'id' OR e.n > 0)";

/// The rows and the rejections that `query` gives when the records are cut into appends at random.
async fn land_in_pieces(
    fixture: &Fixture,
    query: &str,
    records: &[String],
    most: usize,
    random: &mut Rng,
) -> (String, String) {
    let pipe = format!(
        "CREATE OR REPLACE PIPE p AS COPY INTO t (id, n, a, b) FROM ({})",
        query.replace("{source}", SOURCE)
    );
    fixture.run(&format!("CREATE OR REPLACE TABLE t (id INT, n INT, a STRING, b STRING); {pipe}")).await;
    let mut channel = fixture.open("c").await;
    let mut rest = records;
    while !rest.is_empty() {
        let (piece, later) = rest.split_at(random.usize(1..=most).min(rest.len()));
        channel.append(piece.join("\n"), later.len()).await.unwrap();
        rest = later;
    }
    channel.flush().await.unwrap();
    let status = channel.status();
    let kept = "SELECT error_metadata:details.record_number::INT, error_metadata:error_message::STRING FROM ERROR_TABLE(t) ORDER BY 1";
    let rejections = format!("{} filtered\n{}", status.records_filtered, fixture.rows(kept).await);
    (fixture.rows("SELECT * FROM t ORDER BY 1, 2, 3, 4").await, rejections)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pipe_lands_the_rows_of_its_query_however_the_input_is_cut() {
    let fixture = Fixture::committing_every(NEVER, DIMENSION).await;
    for (seed, query) in (0..).zip(SAFE_QUERIES) {
        let mut random = Rng::with_seed(seed);
        let records: Vec<String> =
            (0..200).map(|id| object(&mut random, 2, &format!(r#""id": {id}"#))).collect();
        let plain = query.replace("{source}", fixture.as_relation(&records));
        let expected = fixture.rows(&format!("{plain} ORDER BY 1, 2, 3, 4")).await;
        assert!(expected.lines().count() > 20, "{query}");
        for most in [1, 9, 1000] {
            assert_eq!(
                land_in_pieces(&fixture, query, &records, most, &mut random).await.0,
                expected,
                "{query}"
            );
        }
    }
}

/// Queries over `{source}` that mean the same in both dialects, and some of which fail on some records.
fn portable_query(random: &mut Rng) -> String {
    let mut value =
        |base: &str| format!("({base}{})", pick(random, &[":a", ":b", ":a.b", ":b[0]", ":a[1].a"]));
    let (input, n, key, text) = (value("s.$1"), value("f.value"), value("s.$1"), value("f.value"));
    let input = pick(random, &[&input, "s.$1"]).to_owned();
    let flatten = match random.u32(..3) {
        0 => format!("CROSS JOIN LATERAL FLATTEN(input => {input}) f"),
        1 => format!("CROSS JOIN LATERAL FLATTEN(input => {input}, recursive => true) f"),
        _ => format!("LEFT JOIN LATERAL FLATTEN(input => {input}) f ON true"),
    };
    let n =
        pick(random, &[&format!("{n}::BIGINT"), "f.index", &format!("array_size({n})"), "f.seq"]).to_owned();
    let key = pick(random, &[&key, "f.value"]).to_owned();
    let condition =
        pick(random, &["true", "d.k IS NOT NULL", "f.key <> 'b' OR f.index > 0", "f.value BETWEEN 0 AND 8"]);
    format!(
        "SELECT (s.$1:id)::BIGINT, {n} AS n, coalesce(d.name, f.path), {text}::VARCHAR AS t FROM {{source}} s {flatten}
         LEFT JOIN lake.public.d d ON {key}::VARCHAR = d.k WHERE {condition}"
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_over_a_streaming_source_gives_the_rows_that_its_pipe_lands() {
    let fixture = Fixture::committing_every(NEVER, DIMENSION).await;
    let (mut rows, mut rejections) = (0, 0);
    for seed in 0..40 {
        let mut random = Rng::with_seed(seed);
        let query = portable_query(&mut random);
        let mut records: Vec<_> =
            (0..60).map(|id| object(&mut random, 3, &format!(r#""id": {id}"#))).collect();
        records[random.usize(..60)] = r#"{"id": oops}"#.to_owned();
        let (landed, rejected) = land_in_pieces(&fixture, &query, &records, 20, &mut random).await;

        let (sender, set_aside) = std::sync::mpsc::channel();
        let events = source(records.join("\n"), random.usize(1..500)).on_rejected(move |record, _| {
            sender.send(format!("{} | {}", record.line, record.reason)).unwrap();
            Ok(())
        });
        fixture.ctx.deregister_table("events").unwrap();
        fixture.ctx.register_table("events", Arc::new(events)).unwrap();
        let given = fixture.host_rows(&query.replace("{source}", "events").replace("$1", "record")).await;

        let sorted = |text: &str| {
            let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
            lines.sort();
            lines
        };
        assert_eq!(sorted(&given), sorted(&landed), "{query}");
        assert_eq!(
            set_aside.try_iter().collect::<Vec<_>>(),
            rejected.lines().skip(1).collect::<Vec<_>>(),
            "{query}"
        );
        (rows, rejections) = (rows + given.lines().count(), rejections + rejected.lines().count() - 1);
    }
    assert!(
        rows > 1000 && rejections > 50,
        "the cases are one-sided: {rows} rows and {rejections} rejections"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_same_records_are_rejected_however_the_input_is_cut() {
    let fixture = Fixture::committing_every(NEVER, DIMENSION).await;
    let mut random = Rng::with_seed(7);
    let mut records: Vec<String> =
        (0..300).map(|id| object(&mut random, 1, &format!(r#""id": {id}"#))).collect();
    for record in records.iter_mut().step_by(17) {
        record.truncate(record.len() - 1);
    }
    let one_by_one = land_in_pieces(&fixture, FAILING_QUERY, &records, 1, &mut random).await;
    assert!(one_by_one.0.lines().count() > 20 && one_by_one.1.lines().count() > 20, "{one_by_one:?}");
    for most in [4, 50, 10_000] {
        assert_eq!(land_in_pieces(&fixture, FAILING_QUERY, &records, most, &mut random).await, one_by_one);
    }
}

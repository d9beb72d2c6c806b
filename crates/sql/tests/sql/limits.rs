//! Deep or huge SQL runs or gets an error. It never overflows the 2 MiB stack of a test's thread.

use crate::session::Session;

const ONE_ROW: &str = "(SELECT column1 AS a, column2 AS s, PARSE_JSON('[1]') AS v FROM VALUES (1, 'x'))";

/// A statement that grows with `n`.
type Shape = fn(usize) -> String;

/// Each shape, with a size that must work.
const SHAPES: &[(usize, Shape)] = &[
    (60, |n| select(&format!("a{}", " + a".repeat(n)))),
    (30, |n| select(&format!("a::FLOAT{}", " * 1.5 / a".repeat(n)))),
    (500, |n| select(&format!("s{}", " || s".repeat(n)))),
    (30, |n| select(&format!("a{}", "::STRING::INT".repeat(n)))),
    (50, |n| select(&format!("v{}", ":k".repeat(n)))),
    (30, |n| select(&format!("v{}", "[a]".repeat(n)))),
    (50, |n| select(&format!("a{}", " IS NULL".repeat(n)))),
    (20, |n| select(&format!("{}a", "- ".repeat(n)))),
    (20, |n| select(&format!("{}a = 1", "NOT ".repeat(n)))),
    (40, |n| select(&nest("(", "a", ")", n))),
    (40, |n| select(&nest("UPPER(", "s", ")", n))),
    (25, |n| select(&nest("[", "a", "]", n))),
    (40, |n| select(&nest("CAST(", "a", " AS INT)", n))),
    (20, |n| select(&nest("CASE WHEN a = 2 THEN 0 ELSE ", "a", " END", n))),
    (20, |n| select(&nest("POSITION(", "s", ", s)", n))),
    (500, |n| select(&format!("CASE a {}END", "WHEN 2 THEN s ".repeat(n)))),
    (300, |n| filter(&list(n, " OR ", |i| format!("a * {i} = 7")))),
    (1000, |n| filter(&list(n, " AND ", |i| format!("a * {i} <> 7")))),
    (1000, |n| filter(&format!("NOT ({})", list(n, " OR ", |i| format!("a * {i} = 7"))))),
    (2000, |n| filter(&format!("a IN ({})", list(n, ", ", |i| i.to_string())))),
    (300, |n| filter(&format!("s LIKE ANY ({})", list(n, ", ", |i| format!("'{i}%'"))))),
    (30, |n| select(&format!("a AS c0, {}", list(n, ", ", |i| format!("c{i} + 1 AS c{}", i + 1))))),
    (5, |n| select(&format!("a AS c0, {}", list(n, ", ", |i| format!("c{i} + c{i} AS c{}", i + 1))))),
    (100, |n| list(n, " UNION ALL ", |i| format!("SELECT {i}"))),
    (10, |n| list(n, " EXCEPT ", |i| format!("SELECT {i}"))),
    (20, |n| nest("SELECT * FROM (", "SELECT 1", ")", n)),
    (8, |n| nest("SELECT (", "SELECT 1", ")", n)),
    (20, |n| format!("SELECT 1 FROM {}", list(n, ", ", |i| format!("(VALUES (1)) t{i}")))),
    (20, |n| {
        let joins = list(n, " ", |i| format!("LEFT JOIN (VALUES (1)) t{0} ON t{i}.$1 = t{0}.$1", i + 1));
        format!("SELECT t0.$1 FROM (VALUES (1)) t0 {joins}")
    }),
    (10, |n| format!("SELECT 1 FROM {}", list(n, ", ", |i| format!("LATERAL FLATTEN([1]) f{i}")))),
    (20, |n| {
        let steps = list(n, ", ", |i| format!("t{} AS (SELECT DISTINCT a + 1 AS a FROM t{i})", i + 1));
        format!("WITH t0 AS {ONE_ROW}, {steps} SELECT * FROM t{n}")
    }),
];

fn select(items: &str) -> String {
    format!("SELECT {items} FROM {ONE_ROW}")
}

fn filter(condition: &str) -> String {
    format!("{} WHERE {condition}", select("a"))
}

fn nest(open: &str, inner: &str, close: &str, depth: usize) -> String {
    format!("{}{inner}{}", open.repeat(depth), close.repeat(depth))
}

fn list(length: usize, separator: &str, item: fn(usize) -> String) -> String {
    (0..length).map(item).collect::<Vec<_>>().join(separator)
}

#[tokio::test]
async fn large_statements_run() {
    for (size, shape) in SHAPES {
        if let Err(error) = Session::new().run(&shape(*size)).await {
            panic!("{}: {error}", shape(2));
        }
    }
}

#[tokio::test]
async fn the_deepest_statement_that_plans_also_runs() {
    for (size, shape) in SHAPES.iter().filter(|(size, _)| *size <= 100) {
        let mut session = Session::new();
        assert!(session.plan(&shape(5_000)).await.is_err(), "{}", shape(2));
        let (mut accepted, mut refused) = (*size, 256);
        while accepted + 1 < refused {
            let middle = usize::midpoint(accepted, refused);
            *(if session.plan(&shape(middle)).await.is_ok() { &mut accepted } else { &mut refused }) = middle;
        }

        session.run(&shape(accepted)).await.unwrap();
    }
}

#[tokio::test]
async fn functions_that_double_at_each_level_are_refused() {
    for body in
        ["{f}(n) + {f}(n + 1) + {f}(n + 2)", "{f}({f}(n))", "{f}(ARRAY_SIZE([n, n, n, n, n, n, n, n]))"]
    {
        let mut session = Session::new();
        session.run("CREATE FUNCTION f0(n INT) RETURNS INT AS 'n'").await.unwrap();
        let mut level = 0;
        let error = loop {
            let body = body.replace("{f}", &format!("f{level}"));
            level += 1;
            if let Err(error) =
                session.run(&format!("CREATE FUNCTION f{level}(n INT) RETURNS INT AS '{body}'")).await
            {
                break error.to_string();
            }
        };
        assert!(error.contains("too large") || error.contains("may call each other"), "{error}");
    }
}

#[tokio::test]
async fn a_name_has_at_most_255_characters() {
    let mut session = Session::new();
    session.run(&format!("SELECT 1 AS {}", "n".repeat(255))).await.unwrap();
    let error = session.run(&format!("SELECT 1 AS {}", "n".repeat(256))).await.unwrap_err();
    assert!(error.to_string().contains("longer than 255"), "{error}");
}

//! The registry of built-ins, and the manual that is generated from it.

use std::collections::HashSet;
use std::fmt::Write;
use std::{env, fs};

use datafusion_pipes_sql::builtin::Builtin;
use datafusion_pipes_sql::functions::{self, FAMILIES};

const MANUAL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/functions.md");

const INTRODUCTION: &str = "\
<!-- Generated from crates/sql/src/functions. To rewrite it: UPDATE_DOCS=1 cargo test --workspace --test sql manual -->

# Functions

The built-in scalar functions of `pipes.sql` and `dfpipe`. They follow Snowflake's; [snowflake.md](snowflake.md) lists the differences.

- A NULL argument gives NULL, unless the entry says otherwise.
- Positions in text start at 1 and count characters. Indexes in arrays start at 0.
- Regular expressions are POSIX extended, plus `\\d`, `\\s`, `\\w`, `\\b` and their negations, which cover ASCII only.
  The flags are `c` (case matters, the default), `i` (it does not), `m` (`^` and `$` match at each line), `s` (`.` matches a
  newline) and `e` (extract a group). `from` and `nth` default to 1.
- Functions that join, repeat, pad or replace text, or build an array or an object from other values, fail for a result over 16 MiB.
";

fn row(builtin: &Builtin) -> String {
    let others = builtin.names.iter().map(|name| name.to_uppercase());
    let others = others.filter(|name| !builtin.syntax.starts_with(&format!("{name}(")));
    let others: Vec<_> = others.map(|name| format!("`{name}`")).collect();
    let cells = [format!("`{}`", builtin.syntax), builtin.summary.to_owned(), others.join(", ")];
    format!("| {} |", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
}

#[test]
fn the_manual_is_current() {
    let mut manual = INTRODUCTION.to_owned();
    for family in FAMILIES {
        writeln!(manual, "\n## {}\n\n| Function | Returns | Other names |\n|---|---|---|", family.title)
            .unwrap();
        for builtin in family.builtins {
            writeln!(manual, "{}", row(builtin)).unwrap();
        }
    }
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(MANUAL, &manual).unwrap();
    }
    let is_current = fs::read_to_string(MANUAL).unwrap() == manual;
    assert!(is_current, "docs/functions.md is stale; run this test with UPDATE_DOCS=1");
}

#[test]
fn each_name_finds_one_function() {
    let mut seen = HashSet::new();
    for name in functions::all().flat_map(|builtin| builtin.names) {
        assert!(seen.insert(name), "{name} is defined twice");
        assert!(functions::find(&name.to_uppercase()).unwrap().names.contains(name));
    }
}

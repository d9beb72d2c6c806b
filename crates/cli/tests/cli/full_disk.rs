//! A warehouse on a small file system of its own, which runs out of space at one step of a load after another.

use std::process::{Command, Stdio};

use crate::support::{Folder, Run};

/// For each amount of free space: add a row to the input, fill the disk, load, empty it, and count.
const SCRIPT: &str = r#"
    set -e
    mount -t tmpfs -o size=8m tmpfs warehouse
    "$0" -c 'CREATE TABLE t (id INT)'
    for pages in 0 1 2 3 4 5 6 7 8 9 10 12 64; do
        echo "{\"id\": $pages}" >>in.json
        cat /dev/zero >warehouse/filler 2>/dev/null || truncate -s -$((pages * 4))K warehouse/filler
        "$0" load t-streaming in.json || echo failed
        "$0" --format csv -c 'SELECT COUNT(*) AS "rows", COUNT(DISTINCT id) FROM t' | tail -n 1
        rm warehouse/filler
        "$0" load t-streaming in.json
    done"#;

/// Eight megabytes of noise for a disk of six.
const LARGE_FILE: &str = r#"
    set -e
    mount -t tmpfs -o size=6m tmpfs warehouse
    "$0" -c 'CREATE TABLE t (n INT)'
    "$0" -c 'INSERT INTO t SELECT RANDOM() FROM range(1000000)' || echo failed
    "$0" --format csv -c 'SELECT COUNT(*) FROM t' | tail -n 1
    find warehouse -name '*.parquet'"#;

fn with_own_mounts(script: &str) -> Run {
    let folder = Folder::new();
    std::fs::create_dir(folder.path("warehouse")).unwrap();
    let mut shell = Command::new("unshare");
    shell.args(["--map-root-user", "--mount", "sh", "-c", script, env!("CARGO_BIN_EXE_dfpipe")]);
    shell.current_dir(folder.path("")).stdout(Stdio::piped()).stderr(Stdio::piped());
    Run::of(shell.spawn().unwrap()).exits(0)
}

#[test]
#[ignore = "mounts a file system, for which it needs `unshare --map-root-user --mount`"]
fn a_file_that_fills_the_disk_is_removed() {
    let run = with_own_mounts(LARGE_FILE);
    assert_eq!(run.output, "failed\n0\n", "{run:?}");
    assert!(run.messages.contains("the disk is full"), "{run:?}");
}

#[test]
#[ignore = "mounts a file system, for which it needs `unshare --map-root-user --mount`"]
fn a_full_disk_is_a_clear_error_that_loses_nothing() {
    let run = with_own_mounts(SCRIPT);
    let (mut lines, mut failures) = (run.output.lines().peekable(), 0);
    for loaded in 1..=13 {
        let has_failed = lines.next_if_eq(&"failed").is_some();
        failures += usize::from(has_failed);
        let rows = loaded - usize::from(has_failed);
        assert_eq!(lines.next(), Some(&*format!("{rows},{rows}")), "{run:?}");
    }
    assert!((4..13).contains(&failures), "{run:?}");
    assert_eq!(run.messages.matches("the disk is full").count(), failures, "{run:?}");
}

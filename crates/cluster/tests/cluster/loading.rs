//! A cluster lands what `dfpipe load` does, whichever of its processes is killed.

use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::processes::{STEP_COMMITTED, Scheduler, TASK_BEGUN};
use crate::readings::{Readings, gzip, records};

#[test]
fn two_executors_share_the_work() {
    let (readings, scheduler) = (Readings::new(), Scheduler::start());
    let mut executors = [scheduler.executor(), scheduler.executor()];
    let client = scheduler.load(&readings.shared.location, &["readings_pipe", &readings.input]);
    client.exits(0).says("Records: 27500,").says("Files: 7, and 0 with nothing new");
    for executor in &mut executors {
        executor.wait_for(TASK_BEGUN);
    }
    readings.assert_loaded_once();
}

#[test]
fn a_killed_executor_is_noticed_and_its_tasks_run_again() {
    let (readings, mut scheduler) = (Readings::new(), Scheduler::start());
    let (mut victim, _survivor) = (scheduler.executor(), scheduler.executor());
    let client = scheduler.load(&readings.shared.location, &["readings_pipe", &readings.input]);
    victim.wait_for(TASK_BEGUN);
    victim.wait_for(TASK_BEGUN);
    victim.kill();
    let killed = Instant::now();
    scheduler.process.wait_for("Removing executor");
    assert!(killed.elapsed() < Duration::from_secs(30), "{:?}", killed.elapsed());
    client.exits(0).says("Records: 27500,");
    readings.assert_loaded_once();
}

/// No other task ends afterwards, which is what would make the scheduler offer the lost one again.
#[test]
fn the_last_task_is_not_lost_with_its_executor() {
    let (readings, scheduler) = (Readings::empty(), Scheduler::start());
    readings.write("only.ndjson.gz", gzip(&records(&mut Rng::with_seed(1), 2_000)));
    let mut victim = scheduler.executor();
    let client = scheduler.load(&readings.shared.location, &["readings_pipe", &readings.input]);
    victim.wait_for(TASK_BEGUN);
    victim.kill();
    let _successor = scheduler.executor();
    client.exits(0);
    readings.assert_loaded_once();
}

#[test]
fn a_killed_client_is_run_again() {
    let (readings, scheduler) = (Readings::new(), Scheduler::start());
    let _executors = [scheduler.executor(), scheduler.executor()];
    let load = || scheduler.load(&readings.shared.location, &["--tasks=2", "readings_pipe", &readings.input]);
    let mut client = load();
    client.wait_for(STEP_COMMITTED);
    client.kill();
    assert_ne!(readings.shared.rows("SELECT COUNT(*) FROM readings"), ["0"]);
    let records = load().exits(0).number_after("Records: ");
    assert!((1..27_500).contains(&records), "{records}");
    readings.assert_loaded_once();
}

#[test]
fn one_machine_goes_on_from_a_killed_client() {
    let (readings, scheduler) = (Readings::new(), Scheduler::start());
    let executor = scheduler.executor();
    let mut client =
        scheduler.load(&readings.shared.location, &["--tasks=1", "readings_pipe", &readings.input]);
    client.wait_for(STEP_COMMITTED);
    client.kill();
    executor.kill();
    let report = readings.shared.load("readings_pipe", &readings.input);
    assert!((1..27_500).contains(&report.records), "{report:?}");
    readings.assert_loaded_once();
}

#[test]
fn javascript_rejected_records_views_and_settings_work_as_on_one_machine() {
    let (readings, scheduler) = (Readings::empty(), Scheduler::start());
    let _executor = scheduler.executor();
    let Readings { shared, input, .. } = &readings;
    shared.rows(
        "CREATE FUNCTION shout(word STRING) RETURNS STRING LANGUAGE JAVASCRIPT AS $$ return WORD.toUpperCase(); $$;
         CREATE TABLE words (word STRING, n INT);
         CREATE MATERIALIZED VIEW totals REFRESH USING INSERT ONLY AS SELECT word, SUM(n) AS n FROM words GROUP BY word;
         CREATE PIPE p AS COPY INTO words (word, n) FROM (
           SELECT shout($1:word::STRING), $1:n::INT FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING')))",
    );
    let lines =
        [r#""a","n":1"#, r#""b","n":"two""#, r#""a","n":3"#, r#""a word too long for the limit","n":4"#];
    readings.write("words.json", lines.map(|line| format!("{{\"word\":{line}}}\n")).concat());

    let client = scheduler.load(&shared.location, &["--set", "pipes.max_record_bytes=30", "p", input]);
    client.exits(3).says("words.json:2: n: ").says("SELECT * FROM ERROR_TABLE(words)");
    assert_eq!(shared.rows("SELECT * FROM totals"), [r#""A" 4"#]);
    assert_eq!(
        shared.rows("SELECT error_metadata:details.line::INT FROM ERROR_TABLE(words) ORDER BY 1"),
        ["2", "4"]
    );
}

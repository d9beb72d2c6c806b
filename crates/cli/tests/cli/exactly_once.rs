//! Every row and every rejected record lands once, through `kill -9` and through loads that race.
//!
//! Timing decides only where a load is interrupted; no assertion depends on it.

use std::fmt::Write;
use std::ops::Range;
use std::time::Instant;

use fastrand::Rng;

use crate::support::{Folder, Run};

const ICEBERG: &str = "";
const PARQUET: &str = "WITH (format = 'parquet', location = 'out')";
const LOAD: [&str; 5] = ["--commit-interval", "1ms", "load", "p", "in"];

/// Enough to make each round's share of the largest file more than one chunk.
const RECORDS_A_ROUND: u64 = 2000;
const NAME_BYTES: usize = 800;

/// A warehouse, and input that grows a round at a time. Of every hundred records, two are bad.
pub(crate) struct Scene {
    folder: Folder,
    options: &'static str,
    records: u64,
}

impl Scene {
    fn new(options: &'static str) -> Self {
        Self { options, ..Self::on(Folder::with_pipe(options)) }
    }

    /// In a folder whose pipe fills an Iceberg table.
    pub(crate) fn on(folder: Folder) -> Self {
        folder.write("in/grows.ndjson", "");
        Self { folder, options: ICEBERG, records: 0 }
    }

    fn grow(&mut self) {
        let start = self.records;
        self.records += RECORDS_A_ROUND;
        for from in (start..start + 400).step_by(100) {
            self.folder.write(&format!("in/{from}.ndjson"), lines(from..from + 100));
        }
        self.folder.append("in/grows.ndjson", &lines(start + 400..self.records));
    }

    /// How many rows a glob over the Parquet folder shows. None may repeat, whatever has happened.
    fn rows_in_folder(&self) -> u64 {
        let is_parquet =
            |entry: std::fs::DirEntry| entry.path().extension().is_some_and(|it| it == "parquet");
        if !self.folder.path("out").read_dir().into_iter().flatten().flatten().any(is_parquet) {
            return 0;
        }
        // Another warehouse, so that looking does not finish what a killed load left undone.
        let sql = "CREATE EXTERNAL TABLE f STORED AS PARQUET LOCATION 'out/*.parquet';
                   SELECT COUNT(*), COUNT(DISTINCT id) FROM f";
        let run = self.folder.run(&["--warehouse", "onlooker", "--format", "csv", "-c", sql]).exits(0);
        let (rows, distinct) = run.output.lines().last().unwrap().split_once(',').unwrap();
        assert_eq!(rows, distinct);
        rows.parse().unwrap()
    }

    fn assert_all_landed_once(&self) {
        let (good, bad) = (self.records / 100 * 98, self.records / 100 * 2);
        let table = &self.folder.table;
        assert_eq!(
            self.folder.query(&format!("SELECT COUNT(*), COUNT(DISTINCT id) FROM {table}")),
            [format!("{good},{good}")]
        );
        let rejected =
            format!(r#"SELECT COUNT(*), COUNT(DISTINCT error_data:"$1"::STRING) FROM ERROR_TABLE({table})"#);
        assert_eq!(self.folder.query(&rejected), [format!("{bad},{bad}")]);
        assert_eq!(self.rows_in_folder(), if self.options == PARQUET { good } else { 0 });
    }
}

fn lines(ids: Range<u64>) -> String {
    let name = "n".repeat(NAME_BYTES);
    ids.fold(String::new(), |mut text, id| {
        match id % 100 {
            13 => writeln!(text, r#"{{"id":"not {id}"}}"#),
            77 => writeln!(text, r#"{{"id":{id},"name":"cut"#),
            _ => writeln!(text, r#"{{"id":{id},"name":"{name}"}}"#),
        }
        .unwrap();
        text
    })
}

fn assert_finished(run: &Run) {
    assert!(matches!(run.code, Some(0 | 3)), "{run:?}");
}

pub(crate) fn survives_kills(mut scene: Scene, seed: u64, rounds: usize) {
    let mut rng = Rng::with_seed(seed);
    for _ in 0..rounds {
        // An undisturbed load shows how long the moments to choose from last on this machine.
        scene.grow();
        let started = Instant::now();
        scene.folder.run(&LOAD).exits(3);
        let duration = started.elapsed();

        for _ in 0..4 {
            scene.grow();
            let mut load = scene.folder.spawn(&LOAD);
            std::thread::sleep(duration.mul_f64(rng.f64()));
            load.kill().unwrap();
            let run = Run::of(load);
            assert!(matches!(run.code, None | Some(3)), "{run:?}");
            scene.rows_in_folder();
        }
        assert_finished(&scene.folder.run(&LOAD));
    }
    scene.assert_all_landed_once();
}

pub(crate) fn survives_races(mut scene: Scene) {
    for _ in 0..4 {
        scene.grow();
        let racers = [scene.folder.spawn(&LOAD), scene.folder.spawn(&LOAD)];
        racers.map(Run::of).iter().for_each(assert_finished);
        scene.assert_all_landed_once();
    }
}

#[test]
fn an_iceberg_table_survives_kills() {
    survives_kills(Scene::new(ICEBERG), 1, 4);
}

#[test]
fn a_parquet_table_survives_kills() {
    survives_kills(Scene::new(PARQUET), 2, 4);
}

#[test]
fn an_iceberg_table_survives_racing_loads() {
    survives_races(Scene::new(ICEBERG));
}

#[test]
fn a_parquet_table_survives_racing_loads() {
    survives_races(Scene::new(PARQUET));
}

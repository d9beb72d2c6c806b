//! A watched folder whose logs are rotated, renamed and compressed while they grow.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use fastrand::Rng;

use super::pipeline;
use crate::fixture::Fixture;
use crate::ingesting::{gzip, records};

/// The log `in/app.log`, and what was rotated out of it.
struct Log<'a> {
    fixture: &'a Fixture,
    is_csv: bool,
    /// The last id that was begun, and what is left to write of its line.
    last: u32,
    unwritten: String,
    /// Newest first.
    rotated: Vec<PathBuf>,
    names: u32,
}

impl Log<'_> {
    fn path(&self, name: &str) -> PathBuf {
        self.fixture.dir().join("in").join(name)
    }

    /// Ends the last line, and adds so many. It leaves the last `held` bytes for later.
    fn write(&mut self, lines: u32, held: usize) {
        let mut text = std::mem::take(&mut self.unwritten);
        if self.is_csv && fs::metadata(self.path("app.log")).map_or(0, |it| it.len()) == 0 {
            text.push_str("note,id\n");
        }
        for id in self.last + 1..=self.last + lines {
            text.extend([if self.is_csv { format!("text,{id}\n") } else { records(id..=id) }]);
        }
        self.last += lines;
        self.unwritten = text.split_off(text.len() - held);
        self.fixture.write("in/app.log", text);
    }

    /// As logrotate does, with numbers that shift, by renaming or by copying and truncating.
    fn rotate(&mut self, copies: bool) {
        self.write(0, 0);
        for (number, old) in self.rotated.iter_mut().enumerate().rev() {
            let extension = if old.extension().is_some_and(|it| it == "gz") { ".gz" } else { "" };
            let new = old.with_file_name(format!("app.log.{}{extension}", number + 2));
            fs::rename(std::mem::replace(old, new), old).unwrap();
        }
        let (log, first) = (self.path("app.log"), self.path("app.log.1"));
        if copies {
            fs::copy(&log, &first).and_then(|_| fs::write(&log, "")).unwrap();
        } else {
            fs::rename(&log, &first).unwrap();
        }
        self.fixture.write("in/app.log", "");
        self.rotated.insert(0, first);
    }

    fn change(&mut self, rng: &mut Rng) {
        let chosen = rng.choice(0..self.rotated.len());
        match (rng.u8(..7), chosen) {
            (0, _) => self.rotate(false),
            (1, _) => self.rotate(true),
            (2, Some(at)) if self.rotated[at].extension().is_some_and(|it| it != "gz") => {
                let plain = self.rotated[at].clone();
                self.rotated[at] = plain.with_added_extension("gz");
                fs::write(&self.rotated[at], gzip(fs::read(&plain).unwrap())).unwrap();
                fs::remove_file(plain).unwrap();
            }
            (3, Some(at)) => {
                self.names += 1;
                let new =
                    self.path(&format!("{}-{}", self.names, self.rotated[at].file_name().unwrap().display()));
                fs::rename(std::mem::replace(&mut self.rotated[at], new), &self.rotated[at]).unwrap();
            }
            _ => self.write(rng.u32(1..30), rng.usize(..4)),
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_record_of_a_log_lands_once_whatever_is_done_to_it() {
    for seed in 0..12 {
        let (rng, fixture) = (&mut Rng::with_seed(seed), Fixture::watching(&pipeline("")).await);
        let (unwritten, rotated) = Default::default();
        let mut log = Log { fixture: &fixture, is_csv: seed % 2 == 0, last: 0, unwritten, rotated, names: 0 };
        for _ in 0..12 {
            (0..rng.u8(1..6)).for_each(|_| log.change(rng));
            fixture.drain().await;
        }
        log.write(1, 0);
        assert_eq!(fixture.drain().await.unfinished, [], "seed {seed}");
        fixture.assert_ids(&[1..=log.last]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_that_wait_for_their_commit_follow_a_rotation() {
    let fixture = Fixture::watching(&pipeline("checkpoint_interval = '1 hour'")).await;
    fixture.pipes.run_pipelines().await.unwrap();
    let path = |name: &str| fixture.dir().join("in").join(name);
    for round in 0..5 {
        fixture.write("in/app.log", records(round * 2 + 1..=round * 2 + 1));
        tokio::time::sleep(super::OFTEN * 5).await;
        fixture.write("in/app.log", records(round * 2 + 2..=round * 2 + 2));
        fs::rename(path("app.log"), path(&format!("app.log.{round}"))).unwrap();
    }
    fixture.pipes.shutdown().await.unwrap();
    let fixture = fixture.another().await;
    fixture.drain().await;
    fixture.assert_ids(&[1..=10]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_is_followed_out_of_the_pattern_and_replaced_once_it_has_left_the_folder() {
    let source = "CREATE SOURCE s (id INT) WITH (connector = 'files', path = '{dir}/in', pattern = '*.log')";
    let fixture = Fixture::with(&format!("{source}; {}", pipeline(""))).await;
    let path = |name: &str| fixture.dir().join(name);
    fixture.write("in/app.log", records(1..=2));
    fixture.drain().await;
    fixture.write("in/app.log", records(3..=3));
    fs::copy(path("in/app.log"), path("in/app.log.1")).unwrap();
    fs::write(path("in/app.log"), records(4..=6)).unwrap();
    assert_eq!(fixture.drain().await.records, 4);

    fs::rename(path("in/app.log"), path("outside")).unwrap();
    fixture.write("in/app.log", records(7..=9));
    assert_eq!(fixture.drain().await.records, 3);
    fs::rename(path("outside"), path("in/back.log")).unwrap();
    assert_eq!(fixture.drain().await.records, 0);

    // An editor saves a new file under the old name too.
    fixture.write("edited", records(0..=0) + &records(8..=9));
    fs::rename(path("edited"), path("in/app.log")).unwrap();
    assert!(fixture.drain_error().await.contains("app.log has changed"));
    fixture.assert_ids(&[1..=9]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_that_was_read_past_its_copy_or_only_truncated_goes_on() {
    let fixture = Fixture::watching(&pipeline("")).await;
    let log = fixture.dir().join("in/app.log");
    fixture.write("in/app.log", records(1..=4));
    fixture.drain().await;
    fixture.write("in/app.log.1", records(1..=3));
    fs::write(&log, records(5..=9)).unwrap();
    assert_eq!(fixture.drain().await.records, 5);

    fs::write(&log, "").unwrap();
    assert_eq!(fixture.drain().await.records, 0);
    fixture.write("in/app.log", records(10..=10));
    fixture.drain().await;
    fixture.assert_ids(&[1..=10]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edit_that_leaves_a_backup_is_a_change() {
    let fixture = Fixture::watching(&pipeline("")).await;
    fixture.write("in/a.json", records(1..=3));
    fixture.drain().await;
    fs::rename(fixture.dir().join("in/a.json"), fixture.dir().join("in/a.json.bak")).unwrap();
    fixture.write("in/a.json", records(1..=2) + &records(33..=33));
    for _ in 0..2 {
        assert!(fixture.drain_error().await.contains("a.json has changed"));
    }
    fixture.assert_ids(&[1..=3]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_compressed_copy_waits_for_its_original_to_go() {
    let fixture = Fixture::watching(&pipeline("")).await;
    fixture.write("in/a.json", records(1..=3));
    fixture.pipes.run_pipelines().await.unwrap();
    fixture.await_rows(3).await;
    fixture.write("whole", gzip(records(1..=3)));
    fs::rename(fixture.dir().join("whole"), fixture.dir().join("in/a.json.gz")).unwrap();
    tokio::time::sleep(super::OFTEN * 5).await;
    fs::remove_file(fixture.dir().join("in/a.json")).unwrap();
    fixture.await_described("lag", "0").await;
    fixture.pipes.shutdown().await.unwrap();
    fixture.assert_ids(&[1..=3]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_last_row_with_no_line_end_waits_until_its_file_is_quiet() {
    let fixture = Fixture::watching(&pipeline("")).await;
    fixture.write("in/a.csv", "note,id\na,12");
    assert!(fixture.drain().await.unfinished[0].awaits_line_end);
    fixture.write("in/a.csv", "345\nb,6");
    assert_eq!(fixture.drain().await.records, 1);

    let file = fs::File::options().append(true).open(fixture.dir().join("in/a.csv")).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_mins(2)).unwrap();
    assert_eq!(fixture.drain().await.unfinished, []);
    fixture.assert_ids(&[6..=6, 12345..=12345]).await;
}

#[cfg(unix)]
#[tokio::test(flavor = "multi_thread")]
async fn an_entry_that_cannot_be_listed_holds_up_no_file() {
    let fixture = Fixture::watching(&pipeline("")).await;
    std::os::unix::fs::symlink("loop", fixture.dir().join("in/loop")).unwrap();
    fixture.write("in/z.json", records(1..=2));
    assert!(fixture.drain_error().await.contains("in/loop: Too many levels of symbolic links"));
    fixture.assert_ids(&[1..=2]).await;
    fixture.run("ALTER PIPELINE p SKIP 'loop'").await;
    assert_eq!(fixture.drain().await.records, 0);
}

//! `dfpipe drain`.

use crate::support::{Folder, Run};

fn with_pipeline() -> Folder {
    let folder = Folder::new();
    folder.query(
        "CREATE SOURCE s (id INT) WITH (connector = 'files', path = 'in');
         CREATE SINK k WITH (connector = 'iceberg', table = 't');
         CREATE STREAMING PIPELINE p WITH (start_paused = true, checkpoint_interval = '1 ms')
         AS INSERT INTO k SELECT id FROM s WHERE id > 0",
    );
    folder
}

#[test]
fn drain_says_what_became_of_the_records() {
    let folder = with_pipeline();
    folder.run(&["drain", "nope"]).exits(1).says("pipeline nope does not exist");
    folder.write("in/a.json", "{\"id\": 1}\n{\"id\": 0}\n{\"id\": \"x\"}\n");
    let run = folder.run(&["drain", "p"]).exits(3).says("a.json:3: id: ").says("1 row from 3 new records");
    assert_eq!(run.says("1 record gave no row").says("see SELECT * FROM ERROR_TABLE(t)").output, "");
    folder.run(&["drain", "p"]).exits(0).says("0 rows from 0 new records");
    assert_eq!(folder.ids(), ["1"]);
    assert!(folder.query("SHOW PIPELINES")[0].contains(",Stopped,"));
}

#[test]
fn drains_that_race_and_are_killed_land_each_record_once() {
    let (folder, mut random) = (with_pipeline(), fastrand::Rng::with_seed(6));
    for round in 0..8 {
        for id in round * 25 + 1..=round * 25 + 25 {
            folder.write(&format!("in/{id}.json"), format!("{{\"id\": {id}}}\n"));
        }
        let (mut killed, rival) = (folder.spawn(&["drain", "p"]), folder.spawn(&["drain", "p"]));
        std::thread::sleep(std::time::Duration::from_millis(random.u64(50..400)));
        killed.kill().unwrap();
        killed.wait().unwrap();
        Run::of(rival).exits(0);
    }
    assert_eq!(folder.ids(), (1..=200).map(|id| id.to_string()).collect::<Vec<_>>());
}

//! The program against a real S3 server, REST catalog and PostgreSQL. `.ci/services` starts them.

use std::io::{BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use crate::exactly_once::{Scene, survives_kills, survives_races};
use crate::support::Folder;

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run this test through .ci/services"))
}

/// A schema or a prefix that no other run uses.
fn fresh_name() -> String {
    format!("test_{}", fastrand::u64(..))
}

fn in_bucket() -> String {
    format!("{}/{}", variable("TEST_S3_BUCKET"), fresh_name())
}

fn on_s3() -> Folder {
    Folder::with_flags(&["--warehouse", &in_bucket()]).having_pipe("t", "")
}

fn in_postgres() -> Folder {
    let folder =
        Folder::with_flags(&["--warehouse", &in_bucket(), "--catalog", &variable("TEST_POSTGRES_URL")]);
    let schema = fresh_name();
    folder.query(&format!("CREATE SCHEMA {schema}"));
    folder.having_pipe(&format!("{schema}.t"), "")
}

fn in_rest(uri: &str) -> Folder {
    let (folder, schema, prefix) = (Folder::new(), fresh_name(), variable("TEST_REST_PREFIX"));
    folder.query(&format!(
        "CREATE DATABASE prod WITH (catalog = 'rest', uri = '{uri}', prefix = '{prefix}'); CREATE SCHEMA prod.{schema}"
    ));
    folder.having_pipe(&format!("prod.{schema}.t"), "PARTITION BY (bucket(2, id))")
}

/// The address of a proxy that passes requests to the REST catalog one at a time.
///
/// SeaweedFS 4.18 checks a commit's requirements and applies it in two steps, so of two that overlap it may confirm
/// both and keep one. No client can fence through that.
fn one_at_a_time(uri: &str) -> String {
    let (listener, catalog) = (TcpListener::bind("127.0.0.1:0").unwrap(), uri.replace("http://", ""));
    let address = format!("http://{}", listener.local_addr().unwrap());
    let relay = move |client: TcpStream| {
        let (mut request, mut first_line) = (BufReader::new(&client), String::new());
        request.read_line(&mut first_line)?;
        let server = TcpStream::connect(&catalog)?;
        write!(&server, "{first_line}connection: close\r\n")?;
        // The client hangs up once it has its answer, which the server does not.
        std::thread::scope(|scope| {
            scope.spawn(|| std::io::copy(&mut &server, &mut &client));
            _ = std::io::copy(&mut request, &mut &server);
            server.shutdown(Shutdown::Both)
        })
    };
    std::thread::spawn(move || listener.incoming().for_each(|client| _ = client.and_then(&relay)));
    address
}

/// Every kind of change that a table goes through.
fn takes_every_change(folder: &Folder) {
    let table = &folder.table;
    let rows = folder.query(&format!(
        "INSERT INTO {table} VALUES (1, 'a'), (2, 'b'), (3, 'c');
         CREATE STREAM s ON TABLE {table};
         CREATE MATERIALIZED VIEW v REFRESH USING INSERT ONLY AS SELECT SUM(id) AS total FROM {table};
         ALTER TABLE {table} ADD COLUMN note STRING;
         ALTER TABLE {table} SET ERROR_LOGGING = FALSE;
         UPDATE {table} SET note = 'n' WHERE id = 1;
         DELETE FROM {table} WHERE id = 2;
         INSERT INTO {table} (id) VALUES (4);
         ALTER TABLE {table} DROP COLUMN name;
         SELECT SUM(id), COUNT(note), (SELECT total FROM v), (SELECT COUNT(*) FROM s) FROM {table}"
    ));
    assert_eq!(rows.last().unwrap(), "8,1,10,4");
    folder.query(&format!("DROP STREAM s; DROP MATERIALIZED VIEW v; OPTIMIZE {table}"));
    let swept = folder.query(&format!("VACUUM {table} RETAIN 0 SECONDS"));
    assert!(swept[0].split(',').take(3).all(|count| count != "0"), "{swept:?}");
    assert_eq!(folder.query(&format!("SELECT SUM(id) FROM {table}")), ["8"]);
    folder.query(&format!("DROP TABLE {table}; CREATE TABLE {table} (id INT)"));
    assert_eq!(folder.ids(), [""; 0]);
}

#[test]
#[ignore = "needs the services of .ci/services"]
fn a_warehouse_on_s3_takes_every_change_and_large_files() {
    let (folder, files) = (on_s3(), in_bucket());
    takes_every_change(&folder);
    // Hashes do not compress, so the file takes several parts.
    folder.query(&format!(
        "CREATE TABLE large WITH (format = 'parquet', location = '{files}') AS
           SELECT SHA2(value::STRING, 512) AS hash FROM generate_series(1, 1100000)"
    ));
    // From another warehouse, as an outside reader would.
    let rows = on_s3().query(&format!(
        "CREATE EXTERNAL TABLE seen STORED AS PARQUET LOCATION '{files}/';
         SELECT COUNT(DISTINCT hash) FROM seen"
    ));
    assert_eq!(rows, ["1100000"]);
}

#[test]
#[ignore = "needs the services of .ci/services"]
fn a_warehouse_on_s3_survives_kills_and_races() {
    survives_kills(Scene::on(on_s3()), 3, 2);
    survives_races(Scene::on(on_s3()));
}

#[test]
#[ignore = "needs the services of .ci/services"]
fn a_rest_catalog_takes_every_change() {
    takes_every_change(&in_rest(&variable("TEST_REST_URI")));
}

#[test]
#[ignore = "needs the services of .ci/services"]
fn a_rest_catalog_survives_kills_and_races() {
    let uri = variable("TEST_REST_URI");
    survives_kills(Scene::on(in_rest(&uri)), 4, 2);
    survives_races(Scene::on(in_rest(&one_at_a_time(&uri))));
}

#[test]
#[ignore = "needs the services of .ci/services"]
fn postgres_takes_every_change_and_keeps_its_password() {
    let folder = in_postgres();
    let table = &folder.table;
    folder.query(&format!(
        "CREATE TABLE {table}2 AS SELECT 1 AS id; CREATE OR REPLACE TABLE {table}2 AS SELECT id + 1 AS id FROM {table}2"
    ));
    assert_eq!(folder.query(&format!("SELECT id FROM {table}2")), ["2"]);
    takes_every_change(&folder);

    let (url, plain) = (variable("TEST_POSTGRES_URL"), Folder::new());
    let wrong = plain.run(&["--catalog", &url.replace('@', "-hush@"), "-c", "SELECT 1"]);
    assert!(!wrong.exits(1).says("password authentication failed").messages.contains("hush"));
    plain.run(&["--catalog", &url, "-c", "SELECT 1"]).exits(0);
    plain.run(&["-c", "SELECT 1"]).exits(1).says("keeps its catalog in PostgreSQL");
}

#[test]
#[ignore = "needs the services of .ci/services"]
fn postgres_survives_kills_and_races() {
    survives_kills(Scene::on(in_postgres()), 5, 2);
    survives_races(Scene::on(in_postgres()));
}

#[test]
fn a_catalog_url_that_cannot_be_used_is_refused_without_its_password() {
    let (folder, closed) = (Folder::new(), TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    for (url, reason) in [
        (format!("postgresql://me:hush@{closed}/db"), "cannot access postgresql://127.0.0.1:"),
        (format!("postgresql://me:1/hush@{closed}/db"), "percent-encoded"),
        (format!("mysql://me:hush@{closed}/db"), "must have the form"),
    ] {
        assert!(
            !folder
                .run(&["--catalog", &url, "-c", "SELECT 1"])
                .exits(1)
                .says(reason)
                .messages
                .contains("hush")
        );
    }
    folder.query("SELECT 1");
    folder
        .run(&["--catalog", &format!("postgresql://{closed}"), "-c", "SELECT 1"])
        .exits(1)
        .says("of its own");
}

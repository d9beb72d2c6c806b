//! A bucket with a key that the S3 client cannot express. SeaweedFS would tidy it away, so the store is a mock.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::support::{Folder, Run};

const RECORD: &str = "{\"id\":1}\n";
const MODIFIED: &str = "2031-02-03T00:00:00Z";

/// Lists `keys`, and gives [`RECORD`] for any object.
fn serve(keys: &[&str]) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, size) = (format!("http://{}", listener.local_addr().unwrap()), RECORD.len());
    let entry = |key| {
        format!(
            "<Contents><Key>{key}</Key><Size>{size}</Size><LastModified>{MODIFIED}</LastModified></Contents>"
        )
    };
    let listing = format!(
        "<ListBucketResult>{}</ListBucketResult>",
        keys.iter().map(entry).collect::<Vec<_>>().concat()
    );
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let request: Vec<_> =
                BufReader::new(&client).lines().map_while(|it| it.ok().filter(|it| !it.is_empty())).collect();
            let (status, body) = if request.first().is_some_and(|line| line.contains("list-type=2")) {
                ("200 OK".to_owned(), listing.as_str())
            } else {
                (format!("206 Partial Content\r\ncontent-range: bytes 0-{}/{size}", size - 1), RECORD)
            };
            let headers = "etag: \"1\"\r\nlast-modified: Mon, 03 Feb 2031 00:00:00 GMT\r\nconnection: close";
            _ = write!(
                client,
                "HTTP/1.1 {status}\r\n{headers}\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            );
        }
    });
    address
}

#[test]
fn such_a_key_is_reported_and_holds_up_no_other() {
    let folder = Folder::with_pipe("");
    folder.query(
        "CREATE SOURCE s (id INT) WITH (connector = 'files', path = 's3://bucket/in/');
         CREATE SINK k WITH (connector = 'iceberg', table = 't');
         CREATE STREAMING PIPELINE q AS INSERT INTO k SELECT id FROM s",
    );
    let mut drain = folder.command(&["drain", "q"]);
    drain
        .env_clear()
        .env("AWS_ENDPOINT_URL", serve(&["in//b.json", "in/a.json", "in/c&#x1;.json", "in/d.json"]));
    drain.envs([
        ("AWS_ACCESS_KEY_ID", "made-up"),
        ("AWS_SECRET_ACCESS_KEY", "made-up"),
        ("AWS_ALLOW_HTTP", "true"),
    ]);
    Run::of(drain.spawn().unwrap()).exits(1).says("2 files cannot be read").says("its key has //");
    assert_eq!(folder.ids(), ["1", "1"]);
}

//! Folders, globs and URLs.

use std::fs;
use std::sync::Arc;

use datafusion_pipes_source::{Error, Input, ReadOptions, Result, expand};
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use tempfile::TempDir;

use crate::support::{Read, find};

const FILES: [&str; 11] = [
    "z/_day=1/j.json",
    "b.json",
    "a.json",
    "c[1].csv",
    "sub/d.json",
    ".e.json",
    "_SUCCESS",
    "_tmp/f.txt",
    "x/day=1/g.csv",
    "x/_tmp/h.csv",
    "y[1]/i.csv",
];
const SEARCHES: [(&str, &[&str]); 9] = [
    ("", &["a.json", "b.json", "c[1].csv", "sub/d.json", "x/day=1/g.csv", "y[1]/i.csv", "z/_day=1/j.json"]),
    ("?/day=1/*.csv", &["x/day=1/g.csv"]),
    ("sub", &["sub/d.json"]),
    ("?.json", &["a.json", "b.json"]),
    ("**/*.json", &["a.json", "b.json", "sub/d.json", "z/_day=1/j.json"]),
    ("c[1].csv", &["c[1].csv"]),
    ("[ax]*", &["a.json", "x/day=1/g.csv"]),
    ("[ax]*/", &["x/day=1/g.csv"]),
    ("y[1]", &["y[1]/i.csv"]),
];

fn names<'a>(inputs: &'a [Input], root: &str) -> Vec<&'a str> {
    inputs.iter().map(|input| input.name().strip_prefix(root).unwrap()).collect()
}

async fn find_in(store: &Arc<InMemory>, pattern: &str) -> Result<Vec<Input>> {
    expand(pattern, &|_| {
        Ok(datafusion_pipes_source::Store { client: store.clone(), timeout: std::time::Duration::MAX })
    })
    .await
    .map(|listing| listing.inputs)
}

#[test]
fn local_files_are_found_in_order_under_one_name() {
    let folder = TempDir::new().unwrap();
    let root = folder.path().canonicalize().unwrap();
    for path in FILES.map(|name| root.join(name)) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "{}").unwrap();
    }
    let prefix = format!("{}/", root.display());
    for (pattern, expected) in SEARCHES {
        assert_eq!(names(&find(&root.join("sub/..").join(pattern)).unwrap(), &prefix), expected, "{pattern}");
    }
    assert_eq!(names(&find(format!("file://{prefix}a.json").as_ref()).unwrap(), &prefix), ["a.json"]);
    for missing in ["z.json", "*.xml"] {
        assert!(matches!(find(&root.join(missing)), Err(Error::NotFound { .. })));
    }
}

#[test]
#[cfg(unix)]
fn a_glob_names_a_file_by_where_its_links_lead() {
    let folder = TempDir::new().unwrap();
    let root = folder.path().canonicalize().unwrap();
    fs::create_dir(root.join("real")).unwrap();
    fs::write(root.join("real/a.json"), "{}").unwrap();
    std::os::unix::fs::symlink("a.json", root.join("real/b.json")).unwrap();
    std::os::unix::fs::symlink("real", root.join("linked")).unwrap();
    let found = find(&root.join("linked/*.json")).unwrap();
    assert_eq!(names(&found, &format!("{}/", root.display())), ["real/a.json"]);
}

#[test]
#[cfg(unix)]
fn a_glob_of_dot_files_takes_neither_their_folder_nor_its_parent() {
    let folder = TempDir::new().unwrap();
    let root = folder.path().canonicalize().unwrap();
    for path in ["above.json", "real/a.json", "real/.b.json", "real/.in/c.json"].map(|name| root.join(name)) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "{}").unwrap();
    }
    std::os::unix::fs::symlink("real", root.join("linked")).unwrap();
    let found =
        |glob: &str| names(&find(&root.join(glob)).unwrap(), &format!("{}/", root.display())).join(" ");
    assert_eq!(found("linked/.*"), "real/.b.json real/.in/c.json");
    assert_eq!(found("real/.*/*.json"), "real/.in/c.json");
    assert_eq!(found("real/./**/*.json"), "real/a.json");
    assert_eq!(found("real/**/.b*"), "real/.b.json");
}

#[tokio::test]
async fn objects_are_found_as_files_are() {
    let store = Arc::new(InMemory::new());
    for name in FILES {
        let key = object_store::path::Path::parse(format!("in/{name}")).unwrap();
        store.put(&key, "{}".into()).await.unwrap();
    }
    for (pattern, expected) in SEARCHES {
        let inputs = find_in(&store, &format!("mem://bucket/in/{pattern}")).await.unwrap();
        assert_eq!(names(&inputs, "mem://bucket/in/"), expected, "{pattern}");
    }
}

#[tokio::test]
async fn credentials_stay_out_of_names_and_messages() {
    let store = Arc::new(InMemory::new());
    store.put(&"a.json".into(), "{}".into()).await.unwrap();
    let found = find_in(&store, "mem://me:secret@bucket/a.json?signature=secret").await.unwrap();
    assert_eq!(found[0].name(), "mem://bucket/a.json");
    let error = find_in(&store, "mem://me:secret@bucket/b.json?signature=secret").await.unwrap_err();
    assert_eq!(error.to_string(), "no file matches mem://bucket/b.json");
}

#[tokio::test]
async fn a_query_is_never_shown_and_never_widens_a_search() {
    let store = Arc::new(InMemory::new());
    store.put(&"in/a.json".into(), "{}".into()).await.unwrap();
    for query in ["sig=secret/*?/x=[", "a/b&sig=secret", "sig=secret@host/"] {
        let found = find_in(&store, &format!("mem://bucket/in/a.json?{query}")).await.unwrap();
        assert_eq!(names(&found, "mem://bucket/"), ["in/a.json"]);
        for start in ["mem://bucket", "mem://bucket/in/", "mem://bucket/in/*.json", "file:///in/"] {
            let error = find_in(&store, &format!("{start}?{query}")).await.unwrap_err().to_string();
            assert!(error.contains("is followed by a query") && !error.contains("secret"), "{error}");
        }
    }
}

#[tokio::test]
async fn an_object_is_read_in_ranges_of_one_version() {
    let store = Arc::new(InMemory::new());
    let line = format!("{{\"a\":\"{}\"}}\n", "x".repeat(991));
    store.put(&"big".into(), line.repeat(9000).into()).await.unwrap();
    let input = find_in(&store, "mem://bucket/big").await.unwrap().remove(0);
    let read = |input: Input| {
        tokio::task::spawn_blocking(move || Read::all(input.open(None, &ReadOptions::default())?))
    };
    let whole = read(input.clone()).await.unwrap().unwrap();
    assert_eq!((whole.lines().len(), Some(whole.stored_bytes)), (9000, input.size()));

    store.put(&"big".into(), line.repeat(9001).into()).await.unwrap();
    assert!(matches!(read(input).await.unwrap(), Err(Error::Read { .. })));
}

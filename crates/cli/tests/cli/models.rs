//! `dfpipe generate`, and what its SQL does when it runs.

use crate::support::Folder;

/// A folder with the table `t (id, name, at)` and a model.
struct Project(Folder);

impl Project {
    fn new(rows: &str) -> Self {
        let folder = Folder::new();
        folder.query(&format!("CREATE TABLE t (id INT, name STRING, at INT); INSERT INTO t VALUES {rows}"));
        Self(folder)
    }

    fn deploy(&self, objects: &[String]) {
        self.0.write("model.toml", objects.concat());
        self.0.query(&self.0.run(&["generate", "model.toml"]).exits(0).output);
    }

    /// Runs `changes`, and then the loaders twice.
    fn load_after(&self, changes: &str) {
        let loaders = self.0.run(&["generate", "model.toml", "--loaders"]).exits(0).output;
        self.0.query(&format!("{changes};\n{}", loaders.repeat(2)));
    }

    fn rows(&self, table: &str) -> String {
        self.0.query(&format!("SELECT id, name FROM {table} ORDER BY 1, 2")).join(" ")
    }
}

fn object(name: &str, kind: &str, options: &str, dataflows: &[(&str, bool)]) -> String {
    let dataflow = |(source, use_stream): &(&str, bool)| {
        format!("[[object.dataflow]]\nsource = '''{source}'''\nuse_stream = {use_stream}\n")
    };
    let dataflows: String = dataflows.iter().map(dataflow).collect();
    format!("[[object]]\nname = '''{name}'''\ntype = '{kind}'\n{options}\n{dataflows}")
}

const ALL: &str = "SELECT * FROM t";
const KEYED: &str = "key = ['id']";

#[test]
fn an_invalid_model_prints_every_error_and_no_sql() {
    let folder = Folder::new();
    let virtual_hub = object("a", "Hub", "implementation_type = 'Virtual'", &[(ALL, true)]);
    folder.write("bad.toml", virtual_hub + &object("b", "Fact", "incremental = 'at'", &[(ALL, true)]));
    let run = folder.run(&["generate", "bad.toml"]).exits(1).says("(a): ID-30000").says("(b): ID-30004");
    assert_eq!(run.output, "");
    folder.run(&["generate", "none.toml"]).exits(1).says("cannot read none.toml");
    folder.run(&["generate"]).exits(2);
    assert!(!folder.path("warehouse").exists());
}

#[test]
fn keyed_objects_are_the_same_after_a_redeployment_with_or_without_streams() {
    let model = |use_stream| {
        let source = [("SELECT id, name, CURRENT_TIMESTAMP AS loaded FROM t", use_stream)];
        ["Hub", "Satellite", "Entity"].map(|kind| object("x", kind, KEYED, &source))
    };
    let project = Project::new("(1, 'm', 1), (NULL, 'n', 1), (NULL, 'n', 2)");
    project.deploy(&model(true));
    project.load_after("");
    project.load_after("INSERT INTO t VALUES (1, 'z', 2), (2, 'b', 2)");
    project.load_after("INSERT INTO t VALUES (1, 'p', 3)");
    for use_stream in [true, false, true] {
        project.deploy(&model(use_stream));
        project.load_after("");
        assert_eq!(project.rows("rdv_hub_x"), "1,m 2,b ,n");
        assert_eq!(project.rows("rdv_sat_x"), "1,m 1,p 1,z 2,b ,n");
        assert_eq!(project.rows("cor_en_x"), "1,p 2,b ,n");
    }
}

#[test]
fn a_reference_table_follows_every_change() {
    let model = [
        object("streamed", "Reference Table", KEYED, &[(ALL, true)]),
        object("read", "Reference Table", KEYED, &[(ALL, false)]),
        object("keyless", "Reference Table", "", &[(ALL, true)]),
    ];
    let project = Project::new("(1, 'a', 1), (2, 'b', 1), (3, 'c', 1), (4, 'd', 1)");
    let check = |expected| {
        for table in ["rdv_ref_streamed", "rdv_ref_read", "rdv_ref_keyless"] {
            assert_eq!(project.rows(table), expected, "{table}");
        }
    };
    project.deploy(&model);
    project.load_after("");
    project.load_after(
        "UPDATE t SET name = 'A' WHERE id = 1; UPDATE t SET id = 5 WHERE id = 2; DELETE FROM t WHERE id = 3;
         INSERT INTO t VALUES (3, 'C', 2)",
    );
    check("1,A 3,C 4,d 5,b");
    project.0.query("DELETE FROM t WHERE id = 4");
    project.deploy(&model);
    project.load_after("");
    check("1,A 3,C 5,b");
}

#[test]
fn a_reference_table_keeps_a_key_while_any_source_row_holds_it() {
    let halves = [("SELECT * FROM t WHERE at < 10", true), ("SELECT * FROM t WHERE at >= 10", true)];
    let project = Project::new("(1, 'moves', 10), (2, 'twin', 1), (2, 'twin', 2), (NULL, 'goes', 10)");
    project.deploy(&[object("x", "Reference Table", KEYED, &halves)]);
    project.load_after("");
    project.load_after("UPDATE t SET at = 1 WHERE id = 1; DELETE FROM t WHERE at = 2 OR id IS NULL");
    assert_eq!(project.rows("rdv_ref_x"), "1,moves 2,twin");
}

#[test]
fn a_row_with_no_mark_never_replaces_one_that_has_one() {
    let project = Project::new("(1, 'old', NULL), (1, 'new', 5), (2, 'x', 6)");
    project.deploy(&[object("x", "Entity", "key = ['id']\nincremental = 'at'", &[(ALL, false)])]);
    project.load_after("");
    assert_eq!(project.rows("cor_en_x"), "1,new 2,x");
}

#[test]
fn dataflows_are_matched_by_name_and_share_no_mark() {
    let halves = |first, second| {
        [("SELECT * FROM t WHERE id < 10", first), ("SELECT at, name, id FROM t WHERE id >= 10", second)]
    };
    let project = Project::new("(1, 'a', 5), (1, 'a', 5), (10, 'b', 1)");
    project.deploy(&[
        object("full", "Fact", "", &halves(false, false)),
        object("mixed", "Fact", "implementation_type = 'FactLoadStrategy'", &halves(false, true)),
        object("rising", "Fact", "incremental = 'at'", &halves(false, false)),
        object("virtual", "Fact", "implementation_type = 'Virtual'", &halves(false, false)),
        object("latest", "Fact", "key = ['id']\nincremental = 'at'", &halves(false, false)),
        object("cached", "Fact", "key = ['id']\nimplementation_type = 'Cached'", &halves(false, false)),
    ]);
    project.load_after("");
    project.load_after("INSERT INTO t VALUES (2, 'c', 5), (11, 'e', 9), (11, 'd', 8), (3, 'f', NULL)");
    for table in ["full", "mixed", "rising", "virtual", "cached"] {
        assert_eq!(project.rows(&format!("cor_fa_{table}")), "1,a 1,a 2,c 3,f 10,b 11,d 11,e", "{table}");
    }
    assert_eq!(project.rows("cor_fa_latest"), "1,a 2,c 3,f 10,b 11,e");
}

#[test]
fn awkward_names_stay_names() {
    let source =
        r#"SELECT id, name, at AS "order", at AS "a""b", at AS "Exact", RANDOM() AS "it's" FROM t -- all"#;
    let options = "schema = 'my schema'\nkey = ['order', 'a\"b', '\"Exact\"']";
    let project = Project::new("(1, 'a', 1)");
    let model = [object("x\"; DROP TABLE t; --", "Business Satellite", options, &[(source, true)])];
    for _ in 0..2 {
        project.deploy(&model);
        project.load_after("");
    }
    assert_eq!(project.rows(r#""my schema"."BDV_SAT_X""; DROP TABLE T; --""#), "1,a");
    assert_eq!(project.rows("t"), "1,a");
}

//! The text that a model gives, and its errors. The program's tests run that text.

#![expect(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

use datafusion_pipes_model::Model;

const STREAMED: &str = "source = 'SELECT id FROM t'\nuse_stream = true";

fn object(name: &str, kind: &str, options: &str, dataflows: &[&str]) -> String {
    let dataflows: Vec<_> =
        dataflows.iter().map(|dataflow| format!("[[object.dataflow]]\n{dataflow}\n")).collect();
    format!("[[object]]\nname = '''{name}'''\ntype = '{kind}'\n{options}\n{}", dataflows.concat())
}

fn deployment(model: &str) -> String {
    model.parse::<Model>().unwrap().deployment()
}

fn errors(model: &str) -> String {
    model.parse::<Model>().unwrap_err().to_string()
}

#[test]
fn a_stream_takes_the_name_of_its_source_view() {
    let dataflows = [STREAMED, "source = '''\n  SELECT ';' AS id FROM u; -- old\n'''"];
    assert_eq!(
        deployment(&object("Customer", "Satellite", "schema = 'vault'", &dataflows)),
        "CREATE SCHEMA IF NOT EXISTS lake.vault;

-- Satellite lake.vault.RDV_SAT_CUSTOMER
DROP VIEW IF EXISTS lake.vault.RDV_SAT_CUSTOMER_SOURCE;
CREATE OR REPLACE VIEW lake.vault.RDV_SAT_CUSTOMER_SOURCE_STREAMSOURCE COPY GRANTS AS
SELECT id FROM t;
CREATE OR REPLACE STREAM lake.vault.RDV_SAT_CUSTOMER_SOURCE
ON VIEW lake.vault.RDV_SAT_CUSTOMER_SOURCE_STREAMSOURCE
APPEND_ONLY = TRUE
SHOW_INITIAL_ROWS = TRUE;
DROP STREAM IF EXISTS lake.vault.RDV_SAT_CUSTOMER_2_SOURCE;
CREATE OR REPLACE VIEW lake.vault.RDV_SAT_CUSTOMER_2_SOURCE COPY GRANTS AS
SELECT ';' AS id FROM u;
CREATE TABLE IF NOT EXISTS lake.vault.RDV_SAT_CUSTOMER AS
SELECT * FROM (SELECT * FROM lake.vault.RDV_SAT_CUSTOMER_SOURCE_STREAMSOURCE
UNION ALL BY NAME SELECT * FROM lake.vault.RDV_SAT_CUSTOMER_2_SOURCE) AS sources WHERE FALSE;
"
    );
}

#[test]
fn only_a_reference_table_gets_a_standard_stream() {
    let kinds = "Stage, Store Entity, Store Composite, Entity, Fact, Core Composite, Mart Dimension, Mart Fact, \
                 Mart Composite, Mart Out, Vault Out, Reference Table, RawVault Composite, BusinessVault Composite, \
                 Hub, Link, Satellite, Business Hub, Business Link, Business Satellite";
    let objects = kinds.split(", ").map(|kind| (kind, object("x", kind, "", &[STREAMED])));
    for (kind, object) in objects.clone() {
        let sql = deployment(&object);
        assert!(sql.contains("SHOW_INITIAL_ROWS = TRUE"), "{sql}");
        assert_eq!(sql.contains("APPEND_ONLY = TRUE"), kind != "Reference Table", "{sql}");
    }
    let all: String = objects.map(|(_, object)| object).collect();
    assert_eq!(deployment(&all).matches("CREATE OR REPLACE STREAM").count(), 20);
}

#[test]
fn every_error_is_reported_at_once() {
    let model = [
        object("a", "Hub", "implementation_type = 'Virtual'\nincremental = 'at'", &[STREAMED, STREAMED]),
        object("b", "Hubb", "key = 'id'\nincremental = 'at'", &[STREAMED, "use_streams = true"]),
        object("A", "Hub", "key = ['id', 'ID']", &["source = 'SELECT 1'\nuse_stream = 'yes'"]),
        object("line\nbreak", "Link", "implementation_type = 'virtual'", &[]),
    ];
    let errors = errors(&model.concat());
    let expected = [
        "13 errors",
        "object 1 (a): ID-30000: ",
        "object 1 (a): ID-30004: ",
        "object 2 (b): type must be one of Stage, ",
        "object 2 (b): key must be a list of column names",
        "object 2 (b), dataflow 2: there is no field \"use_streams\"",
        "object 2 (b), dataflow 2: source is missing",
        "object 2 (b): ID-30004: ",
        "object 3 (A): key names ID twice",
        "object 3 (A), dataflow 1: use_stream must be true or false, not \"yes\"",
        "object 3 (A): lake.public.RDV_HUB_A is also generated for object 1 (a)",
        "object 4 (line\\nbreak): name must be ",
        "object 4 (line\\nbreak): implementation_type must be one of Permanent, ",
        "object 4 (line\\nbreak): it needs at least one [[object.dataflow]]",
    ];
    assert_eq!(errors.lines().count(), expected.len(), "{errors}");
    for (line, start) in errors.lines().zip(expected) {
        assert!(line.trim_start().starts_with(start), "{line}");
    }
}

#[test]
fn what_is_no_model_is_refused() {
    assert!(errors("").contains("at least one [[object]]"));
    assert!(errors("[object]\nname = 'a'").contains("at least one [[object]]"));
    assert!(errors("[[object]]\nname = ").contains("line 2"));
}

#[test]
fn a_source_must_be_one_whole_query() {
    for (source, problem) in [
        ("SELECT 1; DROP TABLE t", "more than one statement"),
        ("SELECT 1) UNION (SELECT 2", "never opened"),
        ("SELECT (1", "never closes"),
        ("SELECT 'a\\' ", "never ends"),
        ("SELECT $$;", "never ends"),
        ("SELECT 1 /* ", "never ends"),
        ("orders", "must be a query"),
        ("-- SELECT 1", "must be a query"),
    ] {
        let errors = errors(&object("a", "Hub", "", &[&format!("source = '''{source}'''")]));
        assert!(errors.contains(problem), "{source}: {errors}");
    }
}

#[test]
fn names_are_quoted_as_needed() {
    let options = "database = 'my-db'\nschema = 'Select'\nkey = ['Id', 'order', 'a\"b', '\"Exact\"']";
    let model: Model = object("x\"; DROP TABLE t; --", "Hub", options, &[STREAMED]).parse().unwrap();
    let view = r#"VIEW "my-db"."select"."RDV_HUB_X""; DROP TABLE T; --_SOURCE_STREAMSOURCE" COPY"#;
    assert!(model.deployment().contains(view), "{}", model.deployment());
    let key = r#"PARTITION BY arrived.Id, arrived."order", arrived."a""b", arrived."Exact")"#;
    assert!(model.loaders().contains(key), "{}", model.loaders());
}

#[test]
fn only_columns_that_hold_no_data_are_left_out_of_comparisons() {
    let source = "source = '''WITH q AS (SELECT NOW() AS inside) SELECT DISTINCT CURRENT_TIMESTAMP::DATE AS Day, \
                  CAST(RANDOM() AS STRING) dice, now AS plain, doc:random AS path, IFF(due < CURRENT_DATE, 1, n) AS late, \
                  CONVERT_TIMEZONE('UTC', SYSDATE()) AS \"It's\" FROM t'''";
    let loaders = object("a", "Satellite", "", &[source]).parse::<Model>().unwrap().loaders();
    assert!(
        loaders.contains("OBJECT_DELETE(OBJECT_CONSTRUCT(source.*), 'It''s', 'day', 'dice')"),
        "{loaders}"
    );
}

#[test]
fn an_object_comes_after_those_that_it_reads() {
    let reading =
        |name, table: &str| object(name, "Stage", "", &[&format!("source = 'SELECT * FROM {table}'")]);
    let model = [reading("c", "stg_st_b"), reading("b", "public.STG_ST_A"), reading("a", "t -- stg_st_c")];
    let loaders = model.concat().parse::<Model>().unwrap().loaders();
    let order: Vec<_> =
        loaders.lines().filter_map(|line| line.strip_prefix("-- Stage lake.public.STG_ST_")).collect();
    assert_eq!(order, ["A", "B", "C"]);
}

#[test]
fn a_cycle_comes_before_what_reads_it() {
    let reading =
        |name, tables: &str| object(name, "Stage", "", &[&format!("source = 'SELECT * FROM {tables}'")]);
    let model = [
        reading("e", "stg_st_d"),
        reading("c", "stg_st_d, stg_st_b"),
        reading("d", "stg_st_c"),
        reading("a", "stg_st_b"),
        reading("b", "stg_st_a"),
    ];
    let loaders = model.concat().parse::<Model>().unwrap().loaders();
    let order: Vec<_> =
        loaders.lines().filter_map(|line| line.strip_prefix("-- Stage lake.public.STG_ST_")).collect();
    assert_eq!(order, ["A", "B", "C", "D", "E"]);
}

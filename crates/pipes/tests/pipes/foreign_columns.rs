//! Tables whose columns another engine has changed, knowing nothing of what SQL declared.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion_pipes::datafusion::arrow::array::{Array, Int32Array, ListArray, RecordBatch, new_null_array};
use datafusion_pipes::datafusion::arrow::datatypes::{DataType, Field, Int32Type};
use datafusion_pipes_table::{Alteration, Commit, Error, Result, Stores, Table, TableName, Warehouse};
use object_store::ObjectStore;
use url::Url;

use crate::fixture::Fixture;

#[derive(Debug)]
struct LocalOnly;

impl Stores for LocalOnly {
    fn store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        Err(Error::storage(url.as_str(), "not a local file"))
    }
}

/// Alters the table `t` below the level of SQL.
async fn alter(fixture: &Fixture, alteration: Alteration) -> Table {
    let warehouse =
        Warehouse::open(fixture.warehouse().to_str().unwrap(), Arc::new(LocalOnly)).await.unwrap();
    let table = warehouse.load_table(&TableName::new("public", "t")).await.unwrap().unwrap();
    table.alter(alteration).await.unwrap()
}

#[tokio::test]
async fn added_columns_take_the_nearest_type_and_leave_ours_alone() {
    let fixture = Fixture::with("CREATE TABLE t (id INT PRIMARY KEY RELY, v VARIANT DEFAULT [1])").await;
    let list = ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(7), None])]);
    let add_columns =
        vec![Field::new("small", DataType::Int32, true), Field::new("list", list.data_type().clone(), true)];
    let table = alter(&fixture, Alteration { add_columns, ..Alteration::default() }).await;

    let columns = vec![
        new_null_array(&DataType::Int64, 1),
        new_null_array(&DataType::Utf8View, 1),
        Arc::new(Int32Array::from(vec![5])),
        Arc::new(list),
    ];
    let mut writer = table.writer();
    writer.write(&RecordBatch::try_new(table.schema(), columns).unwrap()).unwrap();
    let commit = Commit { files: writer.finish().unwrap(), ..Commit::default() };
    table.commit(&commit).await.unwrap().committed().unwrap();

    fixture.run("INSERT INTO t (id, small) VALUES (1, 2147483647)").await;
    fixture.error("INSERT INTO t (id, small) VALUES (2, 2147483648)").await;
    fixture.run("INSERT INTO t (id, list) SELECT 3, [1]").await;
    let refused = fixture.error("INSERT INTO t (id, list) SELECT 4, ['one']").await;
    assert!(refused.to_string().contains("a value does not fit column list"), "{refused}");
    assert_eq!(
        fixture.rows("SELECT id, v[0], small, list FROM t ORDER BY small").await,
        "NULL | NULL | 5 | [7,null]\n1 | 1 | 2147483647 | NULL\n3 | 1 | NULL | [1]"
    );
}

#[tokio::test]
async fn a_declaration_goes_with_the_column_that_it_described() {
    let fixture =
        Fixture::with("CREATE TABLE t (a INT, b INT, v OBJECT DEFAULT {}, PRIMARY KEY (a, b) RELY)").await;
    let alteration = Alteration {
        drop_columns: vec!["b".into(), "v".into()],
        add_columns: vec![Field::new("v", DataType::Date32, true)],
        ..Alteration::default()
    };
    alter(&fixture, alteration).await;
    assert_eq!(
        fixture.rows("DESCRIBE t").await,
        "a | INT | true | NULL | false | NULL | NULL\nv | DATE | true | NULL | false | NULL | NULL"
    );
}

#[tokio::test]
async fn a_table_declared_by_a_newer_release_can_only_be_dropped() {
    let fixture = Fixture::with("CREATE TABLE t (a INT)").await;
    let set_properties = HashMap::from([("pipes.sql.version".into(), "2".into())]);
    alter(&fixture, Alteration { set_properties, ..Alteration::default() }).await;
    let error = fixture.error("SELECT * FROM t").await;
    assert!(error.to_string().contains("upgrade datafusion-pipes"), "{error}");
    fixture.run("DROP TABLE t").await;
}

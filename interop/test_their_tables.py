"""Checks tables that PyIceberg created and goes on changing, as targets, as dimensions and under followers."""

import unittest
import uuid
from datetime import date
from typing import Any
from unittest.mock import patch

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent, ManifestWriterV2
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation
from pyiceberg.table.update.snapshot import _FastAppendFiles
from pyiceberg.transforms import BucketTransform, IdentityTransform, MonthTransform
from pyiceberg.typedef import Record
from pyiceberg.types import (
    DateType,
    FixedType,
    FloatType,
    IcebergType,
    IntegerType,
    ListType,
    LongType,
    MapType,
    NestedField,
    StringType,
    StructType,
    UUIDType,
)
from warehouse import Row, WarehouseTest

SOURCE = "TABLE(DATA_SOURCE(TYPE => 'STREAMING'))"


def schema_of(columns: dict[str, IcebergType], is_keyed: bool = False) -> Schema:
    """With a key, that is the first column."""
    fields = [NestedField(id, *column, required=is_keyed and id == 1) for id, column in enumerate(columns.items(), 1)]
    return Schema(*fields, identifier_field_ids=[1] if is_keyed else [])


def append(table: Table, rows: list[Row]) -> None:
    table.refresh().append(pa.Table.from_pylist(rows, table.schema().as_arrow()))


def rows_of(table: Table, row_filter: str = "true") -> list[tuple[Any, ...]]:
    return sorted(tuple(row.values()) for row in table.refresh().scan(row_filter).to_arrow().to_pylist())


class DeletesWriter(ManifestWriterV2):
    """PyIceberg reads delete files, but has no writer of their manifests."""

    def content(self) -> ManifestContent:
        return ManifestContent.DELETES

    @property
    def _meta(self) -> dict[str, str]:
        return {**super()._meta, "content": "deletes"}


class TheirTables(WarehouseTest):
    def commit_deletes(self, table: Table, columns: dict[tuple[str, int], list[Any]], **description: Any) -> None:
        fields = [pa.field(name, pa.array(values).type, metadata={"PARQUET:field_id": str(id)}) for (name, id), values in columns.items()]
        rows, path = pa.table(list(columns.values()), pa.schema(fields)), self.folder / f"{uuid.uuid4()}.parquet"
        pq.write_table(rows, path)
        file = DataFile.from_args(
            file_path=str(path),
            file_format=FileFormat.PARQUET,
            partition=Record(),
            record_count=rows.num_rows,
            file_size_in_bytes=path.stat().st_size,
            **description,
        )
        file.spec_id = 0
        with patch("pyiceberg.manifest.ManifestWriterV2", DeletesWriter), table.refresh().transaction() as transaction:
            _FastAppendFiles(Operation.OVERWRITE, transaction, table.io).append_data_file(file).commit()

    def test_their_types_are_written_and_read(self) -> None:
        place = StructType(NestedField(20, "city", StringType()), NestedField(21, "zip", IntegerType()))
        columns: dict[str, IcebergType] = {"id": IntegerType(), "ratio": FloatType(), "key": UUIDType(), "code": FixedType(2)}
        columns |= {"place": place, "tags": ListType(22, StringType(), element_required=False), "counts": MapType(23, StringType(), 24, LongType())}
        table = self.catalog.create_table("public.t", schema_of(columns))
        with table.update_spec() as spec:
            spec.add_field("key", BucketTransform(4))
        key = uuid.UUID("f79c3e09-677c-4bbd-a479-3f349cb785e7")
        nested = {"place": {"city": "Łódź", "zip": 90001}, "tags": ["a", None], "counts": {"x": 1}}
        good = {"id": 1, "ratio": 0.5, "key": key, "code": "YWI=", **nested}
        bad: list[Row] = [{"key": "nonsense"}, {"code": "YWJj"}, {"place": {"zip": "none"}}, {"tags": {"a": 1}}]
        self.load("t-STREAMING", [*bad, good, {"id": 2}], exit_code=3)

        expected = (1, 0.5, key, b"ab", nested["place"], nested["tags"], [("x", 1)])
        self.assertEqual(rows_of(table), [expected, (2, *[None] * 6)])
        self.assertEqual(rows_of(table, f"key = '{key}'"), [expected])
        self.sql("UPDATE t SET tags = ['b'], id = 3 WHERE place:zip = 90001")
        with table.refresh().update_schema() as update:
            update.rename_column("place.city", "town").add_column(("place", "country"), StringType())
        self.assertEqual(
            self.sql("SELECT key, place:town, place:country, tags, counts FROM t WHERE id = 3"),
            [(str(key), "Łódź", None, ["b"], {"x": 1})],
        )

    def test_names_in_another_case(self) -> None:
        self.catalog.create_namespace("Sales")
        orders = self.catalog.create_table("Sales.Orders", schema_of({"OrderId": LongType(), "REGION": StringType()}))
        regions = self.catalog.create_table("public.REGIONS", schema_of({"Code": StringType(), "Name": StringType()}, is_keyed=True))
        append(regions, [{"Code": "n", "Name": "north"}])
        self.sql(f"""CREATE PIPE p AS COPY INTO sales.orders (orderid, "REGION") FROM (
                SELECT s.$1:id, r.name FROM {SOURCE} s LEFT OUTER JOIN regions r ON s.$1:code::STRING = r."Code");
            CREATE PIPE exact AS COPY INTO "Sales"."Orders" FROM {SOURCE} MATCH_BY_COLUMN_NAME = CASE_SENSITIVE;
            CREATE STREAM changes ON TABLE sales.orders;
            CREATE MATERIALIZED VIEW total REFRESH USING INSERT ONLY AS SELECT SUM(OrderId) AS n FROM Sales.Orders""")
        self.load("p", [{"id": 1, "code": "n"}])
        self.load("exact", [{"OrderId": 2, "region": "unmatched"}])
        self.sql("""INSERT INTO sales.orders ("OrderId", Region) VALUES (3, 'east');
            UPDATE sales.orders SET "REGION" = 'west' WHERE "OrderId" = 3""")
        expected = [(1, "north"), (2, None), (3, "west")]
        self.assertEqual(rows_of(orders), expected)
        self.assertEqual(self.sql("SELECT orderid, region FROM changes ORDER BY 1; SELECT n FROM total"), [*expected, (6,)])

        twins = self.catalog.create_table("public.twins", schema_of({"Ab": LongType(), "AB": LongType()}))
        append(twins, [{"Ab": 1, "AB": 2}])
        self.assertEqual(self.sql('SELECT "AB" FROM twins'), [(2,)])
        self.error("SELECT ab FROM twins")

    def test_specs_and_columns_evolve_between_our_writes(self) -> None:
        for version in ["1", "2"]:
            with self.subTest(version):
                columns: dict[str, IcebergType] = {"id": IntegerType(), "my region": StringType(), "day": DateType()}
                table = self.catalog.create_table(f"public.t{version}", schema_of(columns), properties={"format-version": version})
                self.check_evolution(table, f"t{version}")
                self.assertEqual(str(table.refresh().format_version), version)

    def check_evolution(self, table: Table, name: str) -> None:
        def write_both(id: int) -> None:
            append(table, [{"id": id, "my region": "theirs", "day": date(2024, id, 1)}])
            self.load(f"{name}-STREAMING", [{"id": id + 1, "my region": "ours", "day": date(2024, id, 1)}])

        write_both(1)
        with table.refresh().update_spec() as spec:
            spec.add_identity("my region").add_field("id", IdentityTransform(), "by_id")
        write_both(3)
        with table.refresh().update_spec() as spec:
            spec.remove_field("by_id").add_field("day", MonthTransform())
        with table.update_schema() as update:
            update.update_column("id", LongType())
        write_both(5)
        self.assertEqual([row[0] for row in rows_of(table, "day >= '2024-03-01'")], [3, 4, 5, 6])
        self.assertEqual(self.sql(f"""SELECT id FROM {name} WHERE "my region" = 'theirs' AND id > 1 ORDER BY 1"""), [(3,), (5,)])

        self.sql(f"""UPDATE {name} SET "my region" = 'moved' WHERE id IN (1, 3); DELETE FROM {name} WHERE id = 6""")
        self.assertEqual([row[0] for row in rows_of(table, "\"my region\" = 'moved'")], [1, 3])
        self.assertEqual([row[0] for row in rows_of(table)], [1, 2, 3, 4, 5])

    def test_imported_files_lack_ids_and_their_partition_column(self) -> None:
        table = self.catalog.create_table("public.t", schema_of({"id": LongType(), "tags": ListType(9, StringType()), "region": StringType()}))
        with table.update_spec() as spec:
            spec.add_identity("region")
        path = self.folder / "imported.parquet"
        pq.write_table(pa.table({"tags": [["a"]], "id": [1]}), path)
        file = DataFile.from_args(
            content=DataFileContent.DATA,
            file_path=str(path),
            file_format=FileFormat.PARQUET,
            partition=Record("eu"),
            record_count=1,
            file_size_in_bytes=path.stat().st_size,
        )
        file.spec_id = table.spec().spec_id
        with table.transaction() as transaction:
            transaction.set_properties({"schema.name-mapping.default": table.schema().name_mapping.model_dump_json()})
            with transaction.update_snapshot().fast_append() as appending:
                appending.append_data_file(file)
        with table.update_schema() as update:
            update.rename_column("id", "number")
        self.assertEqual(self.sql("SELECT * FROM t WHERE region = 'eu'"), [(1, ["a"], "eu")])
        self.sql("UPDATE t SET number = 2")
        self.assertEqual(rows_of(table), [(2, ["a"], "eu")])

    def test_delete_files_reach_scans_lookups_followers_and_row_changes(self) -> None:
        table = self.catalog.create_table("public.d", schema_of({"id": LongType(), "name": StringType()}))
        append(table, [{"id": id, "name": name} for id, name in enumerate("abcd")])
        self.sql(f"""ALTER TABLE d ADD PRIMARY KEY (id) RELY; CREATE TABLE t (id INT, name STRING);
            CREATE PIPE p AS COPY INTO t (id, name) FROM (
                SELECT s.$1:id, d.name FROM {SOURCE} s LEFT OUTER JOIN d ON s.$1:id::INT = d.id);
            CREATE STREAM net ON TABLE d; CREATE STREAM adds ON TABLE d APPEND_ONLY = TRUE""")
        [task] = table.scan().plan_files()
        positions: dict[tuple[str, int], list[Any]] = {("file_path", 2147483546): [task.file.file_path], ("pos", 2147483545): [1]}
        self.commit_deletes(table, positions, content=DataFileContent.POSITION_DELETES)
        self.assertEqual(self.sql("SELECT * FROM d"), rows_of(table))
        self.commit_deletes(table, {("id", 1): [2]}, content=DataFileContent.EQUALITY_DELETES, equality_ids=[1])
        append(table, [{"id": 2, "name": "again"}])

        self.assertEqual(self.sql("SELECT COUNT(*) FROM d; SELECT name FROM adds"), [(3,), ("again",)])
        changes = self.sql("SELECT name, METADATA$ACTION FROM net ORDER BY 1")
        self.assertEqual(changes, [("again", "INSERT"), ("b", "DELETE"), ("c", "DELETE")])
        self.load("p", [{"id": id} for id in range(3)])
        self.assertEqual(self.sql("SELECT name FROM t ORDER BY id"), [("a",), (None,), ("again",)])
        view = "CREATE MATERIALIZED VIEW v REFRESH USING INSERT ONLY AS SELECT COUNT(*) AS n FROM d; SELECT n FROM v"
        self.assertEqual(self.sql(view), [(3,)])

        # The rewritten file has no deleted row, and the delete files leave with the old one.
        self.sql("UPDATE d SET name = 'z' WHERE id IN (1, 3)")
        self.assertEqual(rows_of(table), [(0, "a"), (2, "again"), (3, "z")])
        self.assertEqual(self.sql("SELECT name FROM net WHERE METADATA$ISUPDATE ORDER BY 1"), [("d",), ("z",)])


if __name__ == "__main__":
    unittest.main()

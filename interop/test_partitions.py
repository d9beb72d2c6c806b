"""Checks our partitions with PyIceberg's own transforms and scans, and our Hive-style folders with DuckDB."""

import unittest
from datetime import UTC, date, datetime, time
from decimal import Decimal
from itertools import cycle
from typing import Any

import duckdb
import pyarrow.parquet as pq
from pyiceberg.expressions import EqualTo, IsNull
from pyiceberg.partitioning import partition_record_value
from warehouse import WarehouseTest

TIMES = [datetime(1969, 12, 30, 23, 59, 59, 500000), datetime(1970, 1, 1), datetime(2024, 2, 29, 23, 59, 59, 999999)]
TEMPORAL = ["year({})", "month({})", "day({})", "bucket(7, {})", "{}"]
SCALAR = ["truncate(3, {})", "bucket(7, {})", "{}"]
# Each type with its values, and its transforms.
CASES: dict[str, tuple[list[Any], list[str]]] = {
    "INT": ([-(2**62), -1, 0, 34], [*SCALAR, "void({})"]),
    "NUMBER(9,2)": ([Decimal("-1.28"), Decimal("0.00"), Decimal("14.20")], SCALAR),
    "STRING": (["", "iceberg", "żółw 🐢"], SCALAR),
    "BINARY": ([b"", b"\x00\x01\x02\xff"], SCALAR),
    "BOOLEAN": ([True, False], ["{}"]),
    "FLOAT": ([-1.5, 1024.0], ["{}"]),
    "TIME": ([time(0), time(22, 31, 8)], ["bucket(7, {})", "{}"]),
    "DATE": ([date(1, 1, 1), date(1969, 12, 31), date(2024, 2, 29)], TEMPORAL),
    "TIMESTAMP_NTZ": (TIMES, ["hour({})", *TEMPORAL]),
    "TIMESTAMP_LTZ": ([wall.replace(tzinfo=UTC) for wall in TIMES], ["hour({})", *TEMPORAL]),
}
TEXTS = [
    *["a/b", "..", ".", "../../up", "a\0b", "100%", "%41", "a=b", "", " ", "a+b", "a\\b", "*?[", "x.parquet"],
    *[None, "NULL", "null", "__HIVE_DEFAULT_PARTITION__", "żółw 🐢", "eu", "EU", "line\nbreak"],
]


class Partitions(WarehouseTest):
    def test_every_transform_agrees_with_pyiceberg(self) -> None:
        for number, (sql_type, (values, transforms)) in enumerate(CASES.items()):
            with self.subTest(sql_type):
                self.check_transforms(f"t{number}", sql_type, [*values, None], transforms)

    def check_transforms(self, name: str, sql_type: str, values: list[Any], transforms: list[str]) -> None:
        """Each transform gets a column of its own, and all columns of a row have the same value."""
        columns = [f"c{number}" for number in range(len(transforms))]
        terms = ", ".join(transform.format(column) for transform, column in zip(transforms, columns))
        self.sql(f"""CREATE TABLE {name} ({", ".join(f"{column} {sql_type}" for column in columns)}) PARTITION BY ({terms});
            CREATE PIPE {name} AS COPY INTO {name} ({", ".join(columns)}) FROM (
                SELECT {", ".join([f"$1:v::STRING::{sql_type}"] * len(columns))} FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING')))""")
        self.load(name, [{"v": value.hex() if isinstance(value, bytes) else value} for value in values])

        table = self.catalog.load_table(f"public.{name}")
        tasks = list(table.scan().plan_files())
        self.assertEqual(len(tasks), len(values))
        for task in tasks:
            [row] = pq.read_table(task.file.file_path.removeprefix("file://")).to_pylist()
            for position, field in enumerate(table.spec().fields):
                value = partition_record_value(field, row[columns[position]], table.schema())
                source = table.schema().find_type(field.source_id)
                self.assertEqual(task.file.partition[position], field.transform.transform(source)(value), field)
        for column in columns:
            for value in values:
                scan = table.scan(IsNull(column) if value is None else EqualTo(column, value))  # type: ignore
                self.assertEqual(scan.to_arrow()[column].to_pylist(), [value])

    def test_a_timestamp_tz_is_partitioned_by_its_day_in_utc(self) -> None:
        self.sql("""CREATE TABLE t (at TIMESTAMP_TZ, "my region" STRING) PARTITION BY (day(at), "my region");
            INSERT INTO t VALUES ('1970-01-02 23:30 -02:00', 'a'), (NULL, 'b')""")
        scan = self.catalog.load_table("public.t").scan()
        self.assertCountEqual([(task.file.partition[0], task.file.partition[1]) for task in scan.plan_files()], [(2, "a"), (None, "b")])
        self.assertEqual(scan.to_arrow().num_rows, 2)

    def land_texts(self, texts: list[str | None]) -> list[tuple[int, str | None]]:
        self.sql(f"""CREATE TABLE t (id INT, text STRING, at TIMESTAMP_NTZ) PARTITION BY (text, day(at))
            WITH (format = 'parquet', location = '{self.folder}/out')""")
        rows = list(enumerate(texts))
        self.load("t-STREAMING", [{"id": id, "text": text, "at": at} for (id, text), at in zip(rows, cycle(TIMES))])
        self.assertEqual(self.sql("SELECT id, text FROM t ORDER BY id"), rows)
        files = [file.relative_to(self.folder / "out") for file in self.folder.rglob("*.parquet")]
        self.assertEqual([len(file.parts) for file in files], [3] * len(texts))
        return rows

    def duckdb(self, columns: str, options: str = "") -> list[tuple[Any, ...]]:
        files = f"read_parquet('{self.folder}/out/**/*.parquet' {options})"
        return duckdb.execute(f"SELECT {columns} FROM {files} ORDER BY id").fetchall()

    def test_duckdb_reads_any_text_from_the_folders(self) -> None:
        rows, hive = self.land_texts(TEXTS), ", hive_partitioning = true"
        self.assertEqual(self.duckdb("id, text", hive), rows)
        self.assertEqual(set(self.duckdb("at_day = \"at\"::DATE", hive)), {(True,)})
        self.assertEqual(self.catalog.load_table("public.t").scan().to_arrow().num_rows, len(rows))

        self.sql("UPDATE t SET text = 'c/d' WHERE text = 'a/b'; DELETE FROM t WHERE id > 1")
        self.assertEqual(self.duckdb("id, text", hive), [(0, "c/d"), (1, "..")])
        (self.folder / "out/text=eu/notes.txt").write_text("not ours")
        self.sql("DROP TABLE t")
        self.assertEqual(sorted(path.name for path in (self.folder / "out").rglob("*")), ["notes.txt", "text=eu"])

    def test_a_text_too_long_for_a_folder_is_never_misread(self) -> None:
        rows = self.land_texts(["short", "x" * 5000, "x" * 5001, "é" * 100])
        self.assertEqual(self.duckdb("id, text"), rows)


if __name__ == "__main__":
    unittest.main()

"""Checks that PyIceberg and DuckDB read what dfpipe lands. The variable DFPIPE names the program."""

import json
import os
import subprocess
import tempfile
import unittest
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb
import pyarrow.parquet as pq
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.types import FloatType, IntegerType

Row = dict[str, Any]

COLUMNS = """id INT, name STRING, region STRING, price NUMBER(38,8), ratio FLOAT, ok BOOLEAN, day DATE,
    wall TIMESTAMP_NTZ, zoned TIMESTAMP_TZ, marks ARRAY(TIMESTAMP_NTZ), doc VARIANT, landed TIMESTAMP_LTZ"""
PIPE = """CREATE PIPE p AS COPY INTO t (id, name, region, price, ratio, ok, day, wall, zoned, marks, doc, landed) FROM (
    SELECT s.$1:id, s.$1:name, d.region, s.$1:price, s.$1:ratio, s.$1:ok, s.$1:at, s.$1:at, s.$1:at, s.$1:marks,
           s.$1:doc, CURRENT_TIMESTAMP
    FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING')) s LEFT OUTER JOIN regions d ON s.$1:code::STRING = d.code)"""
RECORDS = """\
{"id": 9007199254740993, "name": "Zoë", "code": "n", "price": 98765432109876.54321098, "ratio": 0.1, "ok": true, \
"at": "2026-03-01 10:00:00.123456 +02:00", "marks": ["2026-03-01 00:00:00.000001", null], "doc": {"a": [1]}}
{"id": 2}
"""
FULL: Row = {
    "id": 9007199254740993,
    "name": "Zoë",
    "region": "north",
    "price": Decimal("98765432109876.54321098"),
    "ratio": 0.1,
    "ok": True,
    "day": date(2026, 3, 1),
    "wall": datetime(2026, 3, 1, 10, 0, 0, 123456),
    "zoned": {"timestamp": datetime(2026, 3, 1, 8, 0, 0, 123456, UTC), "offset_minutes": 120},
    "marks": [datetime(2026, 3, 1, 0, 0, 0, 1), None],
    "doc": {"a": [1]},
}
EXPECTED = [dict.fromkeys(FULL) | {"id": 2}, FULL]


class OtherReaders(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def dfpipe(self, *arguments: str, exit_code: int = 0) -> None:
        run = subprocess.run([os.environ["DFPIPE"], "--warehouse", str(self.folder / "warehouse"), *arguments])
        self.assertEqual(run.returncode, exit_code)

    def land(self, table_options: str, then: str = "") -> None:
        self.dfpipe("-c", f"""CREATE TABLE regions (code STRING PRIMARY KEY RELY, region STRING);
            INSERT INTO regions VALUES ('n', 'north'); CREATE TABLE t ({COLUMNS}) {table_options}; {PIPE}; {then}""")
        (self.folder / "in.ndjson").write_text(RECORDS, encoding="utf-8")
        self.dfpipe("load", "p", str(self.folder / "in.ndjson"))

    def catalog(self) -> SqlCatalog:
        return SqlCatalog("lake", uri=f"sqlite:///{self.folder}/warehouse/catalog.db")

    def check(self, files: list[str], rows: list[Row]) -> None:
        """`rows` are one reader's; DuckDB is the other."""
        result = duckdb.execute("SELECT * FROM read_parquet(?)", [files])
        names = [column[0] for column in result.description]
        duckdb_rows = [dict(zip(names, row)) for row in result.fetchall()]
        self.assertCountEqual(rows, duckdb_rows)
        for row in rows:
            self.assertLess(abs(datetime.now(UTC) - row.pop("landed")), timedelta(hours=1))
            row["doc"] = row["doc"] and json.loads(row["doc"])
        self.assertCountEqual(rows, EXPECTED)

        types = [str(column.logical_type) for file in files for column in pq.ParquetFile(file).schema]
        timestamps = [name for name in types if name.startswith("Timestamp")]
        self.assertEqual(len(timestamps), 4 * len(files))
        self.assertTrue(all("timeUnit=microseconds" in name for name in timestamps), timestamps)

    def test_iceberg_table(self) -> None:
        self.land("")
        scan = self.catalog().load_table("public.t").scan()
        self.check([task.file.file_path.removeprefix("file://") for task in scan.plan_files()], scan.to_arrow().to_pylist())

    def test_parquet_table(self) -> None:
        self.land(f"WITH (format = 'parquet', location = '{self.folder}/out')")
        files = [str(file) for file in (self.folder / "out").rglob("*.parquet")]
        self.check(files, pq.read_table(files).to_pylist())

    def test_a_value_that_another_engines_column_cannot_hold_costs_only_its_record(self) -> None:
        self.dfpipe("-c", "CREATE TABLE t (id INT)")
        with self.catalog().load_table("public.t").update_schema() as update:
            update.add_column("small", IntegerType()).add_column("single", FloatType())
        records = '{"id": 1, "small": 3000000000}\n{"id": 2, "single": 1e300}\n{"id": 3, "small": 3, "single": 0.5}\n'
        (self.folder / "in.ndjson").write_text(records)
        self.dfpipe("load", "t-STREAMING", str(self.folder / "in.ndjson"), exit_code=3)
        rows = self.catalog().load_table("public.t").scan().to_arrow().to_pylist()
        self.assertEqual(rows, [{"id": 3, "small": 3, "single": 0.5}])

    def test_materialized_view(self) -> None:
        self.land("", """CREATE MATERIALIZED VIEW v REFRESH USING INSERT ONLY AS
            SELECT region, COUNT(*) AS n FROM t GROUP BY region""")
        rows = self.catalog().load_table("public.v").scan().to_arrow().to_pylist()
        self.assertCountEqual(rows, [{"region": "north", "n": 1}, {"region": None, "n": 1}])


if __name__ == "__main__":
    unittest.main()

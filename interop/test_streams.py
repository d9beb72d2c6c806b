"""Checks streams on tables that PyIceberg writes. The variable DFPIPE names the program."""

import os
import subprocess
import tempfile
import unittest

import pyarrow as pa
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import Table


class StreamsBesidePyIceberg(unittest.TestCase):
    def setUp(self) -> None:
        self.warehouse = self.enterContext(tempfile.TemporaryDirectory())
        self.sql("""CREATE TABLE t (k INT); INSERT INTO t VALUES (1), (2); CREATE TABLE sink (k INT);
            CREATE STREAM net ON TABLE t; CREATE STREAM adds ON TABLE t APPEND_ONLY = TRUE""")
        self.catalog = SqlCatalog("lake", uri=f"sqlite:///{self.warehouse}/catalog.db")

    def run_sql(self, sql: str) -> subprocess.CompletedProcess[str]:
        command = [os.environ["DFPIPE"], "--warehouse", self.warehouse, "--format", "csv", "-c", sql]
        return subprocess.run(command, capture_output=True, text=True)

    def sql(self, sql: str) -> list[str]:
        run = self.run_sql(sql)
        self.assertEqual(run.returncode, 0, run.stderr)
        return run.stdout.splitlines()[1:]

    def changes(self, stream: str) -> list[str]:
        return self.sql(f"SELECT k, METADATA$ACTION FROM {stream} ORDER BY 1, 2")

    def table(self, name: str = "t") -> Table:
        return self.catalog.load_table(f"public.{name}")

    def append(self, k: int) -> None:
        self.table().append(pa.table({"k": [k]}))

    def expire_all_but_the_last(self) -> None:
        table = self.table()
        old = [snapshot.snapshot_id for snapshot in table.snapshots() if snapshot != table.current_snapshot()]
        table.maintenance.expire_snapshots().by_ids(old).commit()

    def test_its_appends_and_removed_files_are_changes(self) -> None:
        self.append(3)
        self.table().delete("k < 3")
        self.assertEqual(self.changes("net"), ["1,DELETE", "2,DELETE", "3,INSERT"])
        self.sql("INSERT INTO sink SELECT k FROM adds")
        self.assertEqual(self.table("sink").scan().to_arrow().to_pylist(), [{"k": 3}])
        self.assertEqual(self.table().format_version, 2)

    def test_its_rewritten_file_ends_only_the_append_only_stream(self) -> None:
        self.table().delete("k = 1")
        self.assertEqual(self.changes("net"), ["1,DELETE", "2,DELETE", "2,INSERT"])
        self.assertIn("is stale, because another engine overwrote rows", self.run_sql("SELECT * FROM adds").stderr)

    def test_expiring_unread_snapshots_makes_a_stream_stale(self) -> None:
        self.append(3)
        self.append(4)
        self.expire_all_but_the_last()
        self.assertIn("is stale, because snapshots of table", self.run_sql("SELECT * FROM adds").stderr)

    def test_expiring_what_was_consumed_spares_an_append_only_stream(self) -> None:
        self.append(3)
        self.sql("INSERT INTO sink SELECT k FROM adds UNION ALL SELECT k FROM net")
        self.append(4)
        self.expire_all_but_the_last()
        self.assertEqual(self.changes("adds"), ["4,INSERT"])
        self.assertIn("is stale", self.run_sql("SELECT * FROM net").stderr)


if __name__ == "__main__":
    unittest.main()

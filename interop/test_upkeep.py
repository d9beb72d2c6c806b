"""Checks upkeep beside PyIceberg."""

import unittest

import pyarrow as pa
from pyiceberg.table import Table
from warehouse import WarehouseTest


class UpkeepBesidePyIceberg(WarehouseTest):
    def setUp(self) -> None:
        super().setUp()
        self.sql("CREATE TABLE t (id INT) MIN_SNAPSHOTS = 3 SNAPSHOT_RETENTION = 0 DAYS")

    def insert_each(self, ids: range, table: str = "t") -> None:
        self.sql(";".join(f"INSERT INTO {table} VALUES ({id})" for id in ids))

    def table(self, name: str = "t") -> Table:
        return self.catalog.load_table(f"public.{name}")

    def ids(self, snapshot_id: int | None = None) -> list[int]:
        return sorted(self.table().scan(snapshot_id=snapshot_id).to_arrow()["id"].to_pylist())

    def test_it_reads_a_table_after_compaction_and_expiry(self) -> None:
        self.insert_each(range(40))
        self.assertEqual(self.ids(), list(range(40)))
        self.assertLess(len(list(self.table().scan().plan_files())), 24)
        self.assertLess(len(self.table().snapshots()), 12)

        self.sql("OPTIMIZE t; VACUUM t RETAIN 0 SECONDS")
        self.assertEqual(len(self.table().snapshots()), 1)
        self.assertEqual(len(list(self.folder.rglob("*.parquet"))), 1)
        self.table().append(pa.table({"id": [40]}))
        self.assertEqual(self.ids(), list(range(41)))

    def test_its_tags_and_branches_stay_readable(self) -> None:
        self.table().append(pa.table({"id": [0]}))
        tagged = self.table().snapshots()[0].snapshot_id
        self.table().manage_snapshots().create_tag(tagged, "audited").create_branch(tagged, "trial").commit()
        self.table().append(pa.table({"id": [-1]}), branch="trial")
        self.insert_each(range(1, 4))
        self.sql("OPTIMIZE t; VACUUM t RETAIN 0 SECONDS")

        references = self.table().refs()
        self.assertEqual(self.ids(references["audited"].snapshot_id), [0])
        self.assertEqual(self.ids(references["trial"].snapshot_id), [-1, 0])
        self.assertEqual(self.ids(), list(range(4)))

    def test_its_own_table_gets_no_upkeep(self) -> None:
        self.catalog.create_table("public.theirs", pa.schema([("id", pa.int64())]))
        self.insert_each(range(24), "theirs")
        self.assertEqual(len(list(self.table("theirs").scan().plan_files())), 24)

    def test_a_load_resumes_after_it_rewrote_the_files_and_expired_the_rest(self) -> None:
        records = self.folder / "records.ndjson"

        def load(last: int) -> None:
            records.write_text("".join(f'{{"id": {id}}}\n' for id in range(1, last + 1)))
            self.dfpipe("load", "t-STREAMING", str(records))

        load(400)
        table = self.table()
        table.overwrite(table.scan().to_arrow())
        old = [snapshot.snapshot_id for snapshot in table.snapshots() if snapshot != table.current_snapshot()]
        table.maintenance.expire_snapshots().by_ids(old).commit()
        load(450)
        self.assertEqual(self.ids(), list(range(1, 451)))


if __name__ == "__main__":
    unittest.main()

"""A test with a warehouse that dfpipe and PyIceberg share. The variable DFPIPE names the program."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

from pyiceberg.catalog.sql import SqlCatalog

Row = dict[str, Any]


class WarehouseTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.sql("SHOW TABLES")
        uri = f"sqlite:///{self.folder}/warehouse/catalog.db"
        self.catalog = SqlCatalog("lake", uri=uri, warehouse=f"file://{self.folder}/theirs")

    def dfpipe(self, *arguments: str, exit_code: int = 0) -> subprocess.CompletedProcess[str]:
        command = [os.environ["DFPIPE"], "--warehouse", str(self.folder / "warehouse"), "--format", "ndjson"]
        run = subprocess.run([*command, *arguments], capture_output=True, text=True)
        self.assertEqual(run.returncode, exit_code, run.stderr)
        return run

    def sql(self, sql: str) -> list[tuple[Any, ...]]:
        return [tuple(json.loads(line).values()) for line in self.dfpipe("-c", sql).stdout.splitlines()]

    def error(self, sql: str) -> str:
        return self.dfpipe("-c", sql, exit_code=1).stderr

    def load(self, pipe: str, records: list[Row], exit_code: int = 0) -> None:
        with tempfile.NamedTemporaryFile("w", suffix=".ndjson", dir=self.folder, delete=False) as file:
            file.writelines(json.dumps(record, default=str) + "\n" for record in records)
        self.dfpipe("load", pipe, file.name, exit_code=exit_code)

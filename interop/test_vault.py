"""Runs examples/vault, and reads every table that it leaves with PyIceberg. The variable DFPIPE names the program."""

import hashlib
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

from pyiceberg.catalog.sql import SqlCatalog

EXAMPLE = Path(__file__).resolve().parent.parent / "examples" / "vault" / "run.sh"
PLANS = [("basic", 6), ("family", 12), ("team", 30)]
HISTORY = [
    ("M1", "trial", "Porto"),
    ("M1", "basic", "Porto"),
    ("M1", "basic", "Braga"),
    ("M2", "student", "Kyoto"),
    ("M2", "basic", "Kyoto"),
    ("M3", "family", "Lima"),
]


def key(member: str) -> str:
    return hashlib.md5(member.encode()).hexdigest()


class Vault(unittest.TestCase):
    def test_every_table_after_a_redeployment(self) -> None:
        warehouse = self.enterContext(tempfile.TemporaryDirectory())
        subprocess.run([EXAMPLE, warehouse], check=True)
        catalog = SqlCatalog("lake", uri=f"sqlite:///{warehouse}/catalog.db")
        names = [name for namespace in catalog.list_namespaces() for name in catalog.list_tables(namespace)]
        tables = {".".join(name): catalog.load_table(name).scan().to_arrow().to_pylist() for name in names}

        def check(table: str, columns: list[str], expected: list[Any]) -> None:
            self.assertCountEqual([tuple(row[column] for column in columns) for row in tables.pop(table)], expected)

        check("public.events", ["event"], [(event,) for event in range(1, 8)])
        check("public.plans", ["plan", "price"], PLANS)
        check("stage.stg_st_signup", ["member", "plan", "city"], HISTORY)
        check("vault.rdv_hub_member", ["member_key", "member"], [(key(name), name) for name in ["M1", "M2", "M3"]])
        check("vault.rdv_sat_member", ["member_key", "plan", "city"], [(key(name), *rest) for name, *rest in HISTORY])
        check("vault.rdv_ref_plan", ["plan", "price"], PLANS)
        # What remains holds the offsets of the four streams. Those that were replaced left nothing.
        self.assertEqual([name.split(".")[1].split("-")[0] for name in tables], ["$stream"] * 4)


if __name__ == "__main__":
    unittest.main()

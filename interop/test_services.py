"""Checks that PyIceberg and dfpipe share tables on the services that .ci/services starts. DFPIPE names the program."""

import os
import subprocess
import tempfile
import unittest
import uuid

import pyarrow as pa
from pyiceberg.catalog import Catalog
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.catalog.sql import SqlCatalog


@unittest.skipUnless("TEST_REST_URI" in os.environ, "needs the services of .ci/services")
class Services(unittest.TestCase):
    def setUp(self) -> None:
        self.schema = f"test_{uuid.uuid4().hex}"
        self.flags = ["--warehouse", f"{os.environ['TEST_S3_BUCKET']}/{self.schema}"]
        self.folder = self.enterContext(tempfile.TemporaryDirectory())
        self.store = {
            "s3.endpoint": os.environ["AWS_ENDPOINT_URL"],
            "s3.region": os.environ["AWS_REGION"],
            "s3.access-key-id": os.environ["AWS_ACCESS_KEY_ID"],
            "s3.secret-access-key": os.environ["AWS_SECRET_ACCESS_KEY"],
        }

    def dfpipe(self, *arguments: str) -> str:
        command = [os.environ["DFPIPE"], *self.flags, "--format", "csv", *arguments]
        run = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        self.assertEqual(run.returncode, 0, run.stderr)
        return run.stdout

    def load(self, table: str, number: int) -> None:
        with open(f"{self.folder}/in.json", "a") as records:
            print(f'{{"id": {number}}}', file=records)
        self.dfpipe("load", f"{table}-streaming", "in.json")

    def check_shared(self, catalog: Catalog, database: str) -> None:
        """Each side reads what the other wrote, and a load goes on where it was after the other's commit."""
        table = f"{database}.{self.schema}.t"
        self.dfpipe("-c", f"CREATE SCHEMA {database}.{self.schema}; CREATE TABLE {table} (id INT)")
        self.load(table, 1)
        catalog.load_table((self.schema, "t")).append(pa.table({"id": [2]}))
        self.load(table, 3)
        self.dfpipe("-c", f"ALTER TABLE {table} ADD COLUMN note STRING; UPDATE {table} SET note = 'x' WHERE id = 2")
        self.dfpipe("-c", f"OPTIMIZE {table}; VACUUM {table} RETAIN 0 SECONDS")
        self.assertEqual(len(list(catalog.load_table((self.schema, "t")).scan().plan_files())), 1)

        rows = catalog.load_table((self.schema, "t")).scan().to_arrow().sort_by("id").to_pylist()
        self.assertEqual(rows, [{"id": 1, "note": None}, {"id": 2, "note": "x"}, {"id": 3, "note": None}])
        self.assertEqual(self.dfpipe("-c", f"SELECT SUM(id) AS total FROM {table}"), "total\n6\n")

    def test_rest_catalog(self) -> None:
        uri, prefix = os.environ["TEST_REST_URI"], os.environ["TEST_REST_PREFIX"]
        self.dfpipe("-c", f"CREATE DATABASE prod WITH (catalog = 'rest', uri = '{uri}', prefix = '{prefix}')")
        self.check_shared(RestCatalog("prod", uri=uri, prefix=prefix, **self.store), "prod")

    def test_postgres(self) -> None:
        url = os.environ["TEST_POSTGRES_URL"]
        self.flags += ["--catalog", url]
        self.dfpipe("-c", "SELECT 1")
        uri = url.replace("postgresql:", "postgresql+psycopg2:")
        self.check_shared(SqlCatalog("lake", uri=uri, **self.store), "lake")

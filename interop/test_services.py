"""Checks dfpipe on the services that .ci/services starts, alone and sharing tables with PyIceberg."""

import os
import unittest
import uuid
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
from azure.storage.blob import ContainerClient
from pyiceberg.catalog import Catalog
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.catalog.sql import SqlCatalog
from warehouse import ProgramTest, needs_services


@needs_services
class Services(ProgramTest):
    def setUp(self) -> None:
        super().setUp()
        self.schema = f"test_{uuid.uuid4().hex}"
        self.flags = ["--warehouse", f"{os.environ['TEST_S3_BUCKET']}/{self.schema}"]
        self.store = {
            "s3.endpoint": os.environ["AWS_ENDPOINT_URL"],
            "s3.region": os.environ["AWS_REGION"],
            "s3.access-key-id": os.environ["AWS_ACCESS_KEY_ID"],
            "s3.secret-access-key": os.environ["AWS_SECRET_ACCESS_KEY"],
        }

    def use_rest_catalog(self) -> Catalog:
        uri, prefix = os.environ["TEST_REST_URI"], os.environ["TEST_REST_PREFIX"]
        self.sql(f"CREATE DATABASE prod WITH (catalog = 'rest', uri = '{uri}', prefix = '{prefix}')")
        return RestCatalog("prod", uri=uri, prefix=prefix, **self.store)

    def use_postgres(self, url: str) -> Catalog:
        self.flags += ["--catalog", url]
        self.sql("SELECT 1")
        catalog = SqlCatalog("lake", uri=url.replace("postgresql:", "postgresql+psycopg2:"), **self.store)
        self.addCleanup(catalog.close)
        return catalog

    def load_growing_file(self, table: str, *ids: int) -> None:
        with open(self.folder / "in.json", "a") as records:
            records.writelines(f'{{"id": {id}}}\n' for id in ids)
        self.dfpipe("load", f"{table}-streaming", records.name)

    def insert_at_once(self, table: str, ids: range, processes: int) -> None:
        """Each id is a commit."""
        scripts = ["".join(f"INSERT INTO {table} VALUES ({id});" for id in ids[n::processes]) for n in range(processes)]
        with ThreadPoolExecutor(processes) as pool:
            list(pool.map(self.sql, scripts))

    def ids(self, table: str) -> list[int]:
        return [id for (id,) in self.sql(f"SELECT id FROM {table} ORDER BY id")]

    def check_shared(self, catalog: Catalog, database: str) -> None:
        """Each side reads what the other wrote, and a load goes on where it was after the other's commit."""
        table = f"{database}.{self.schema}.t"
        self.sql(f"CREATE SCHEMA {database}.{self.schema}; CREATE TABLE {table} (id INT)")
        self.load_growing_file(table, 1)
        catalog.load_table((self.schema, "t")).append(pa.table({"id": [2]}))
        self.load_growing_file(table, 3)
        self.sql(f"ALTER TABLE {table} ADD COLUMN note STRING; UPDATE {table} SET note = 'x' WHERE id = 2")
        self.sql(f"OPTIMIZE {table}; VACUUM {table} RETAIN 0 SECONDS")
        self.assertEqual(len(list(catalog.load_table((self.schema, "t")).scan().plan_files())), 1)

        rows = catalog.load_table((self.schema, "t")).scan().to_arrow().sort_by("id").to_pylist()
        self.assertEqual(rows, [{"id": 1, "note": None}, {"id": 2, "note": "x"}, {"id": 3, "note": None}])
        self.assertEqual(self.ids(table), [1, 2, 3])

    def test_rest_catalog(self) -> None:
        self.check_shared(self.use_rest_catalog(), "prod")

    def test_two_servers_lose_no_acknowledged_row_in_the_rest_catalog(self) -> None:
        """SeaweedFS checks a commit and applies it in two steps, so it may confirm two that overlap and keep one."""
        self.use_rest_catalog()
        table = f"prod.{self.schema}.t"
        self.sql(f"CREATE SCHEMA prod.{self.schema}; CREATE TABLE {table} (id INT)")
        servers, acknowledged = [self.serve(), self.serve()], set()

        def append(id: int) -> None:
            if servers[id % 2](table, [{"id": id}]):
                acknowledged.add(id)

        with ThreadPoolExecutor(2) as pool:
            for id in range(0, 70, 2):
                list(pool.map(append, [id, id + 1]))
        landed = self.ids(table)
        self.assertEqual(acknowledged - set(landed), set())
        self.assertEqual(landed, sorted(set(landed)))
        self.assertGreater(len(acknowledged), 60)

    def test_postgres(self) -> None:
        self.check_shared(self.use_postgres(os.environ["TEST_POSTGRES_URL"]), "lake")

    def test_pgbouncer(self) -> None:
        self.check_shared(self.use_postgres(os.environ["TEST_PGBOUNCER_URL"]), "lake")

    def test_pgbouncer_with_several_processes_and_an_awkward_name(self) -> None:
        catalog, name = self.use_postgres(os.environ["TEST_PGBOUNCER_URL"]), """it's "żółw" \\' $1 \\"""
        table = '{}."{}"'.format(self.schema, name.replace('"', '""'))
        self.sql(f"CREATE SCHEMA {self.schema}; CREATE TABLE {table} (id INT)")
        self.insert_at_once(table, range(20), processes=4)
        self.assertEqual(self.ids(table), list(range(20)))
        self.assertEqual(catalog.list_tables(self.schema), [(self.schema, name)])
        self.assertEqual(catalog.load_table((self.schema, name)).scan().to_arrow().num_rows, 20)
        self.sql(f"DROP TABLE {table}")
        self.assertEqual(catalog.list_tables(self.schema), [])

    def test_azure(self) -> None:
        account, key = os.environ["AZURE_STORAGE_ACCOUNT_NAME"], os.environ["AZURE_STORAGE_ACCOUNT_KEY"]
        url, name = f"{os.environ['AZURITE_BLOB_STORAGE_URL']}/{account}", uuid.uuid4().hex
        container = self.enterContext(ContainerClient(url, name, {"account_name": account, "account_key": key}))
        container.create_container()
        self.flags = ["--warehouse", f"az://{name}/lake"]

        def data_files() -> int:
            return sum(blob.endswith(".parquet") for blob in container.list_blob_names())

        self.sql("CREATE TABLE t (id INT)")
        self.load_growing_file("t", 0, 1)
        self.load_growing_file("t")
        self.assertEqual(self.ids("t"), [0, 1])
        self.insert_at_once("t", range(2, 12), processes=2)
        self.assertEqual(self.ids("t"), list(range(12)))

        self.sql("CREATE STREAM s ON TABLE t; UPDATE t SET id = 12 WHERE id = 0")
        self.assertEqual(self.sql("SELECT id, METADATA$ACTION FROM s ORDER BY id"), [(0, "DELETE"), (12, "INSERT")])
        self.sql("DROP STREAM s; OPTIMIZE t; VACUUM t RETAIN 0 SECONDS")
        self.assertEqual((self.ids("t"), data_files()), (list(range(1, 13)), 1))
        self.assertEqual(self.sql("DROP TABLE t; SHOW TABLES"), [])
        self.assertEqual(data_files(), 0)


if __name__ == "__main__":
    unittest.main()

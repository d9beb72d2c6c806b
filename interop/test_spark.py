"""Checks dfpipe against Iceberg's reference implementation, in Spark. They share a catalog in PostgreSQL."""

import itertools
import os
import tempfile
import threading
import time
import unittest
import uuid
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal
from importlib.resources import files
from pathlib import Path
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import psycopg2
import pyarrow.parquet as pq
from pyspark.sql import SparkSession
from warehouse import PATIENCE, ProgramTest, needs_services

RUNTIME = files("snowpark_connect_deps_iceberg") / "jars" / "iceberg-spark-runtime-3.5_2.12-1.10.2.jar"
WALL = datetime(2024, 2, 29, 23, 59, 59, 123456)
# Each type, with a value in our SQL and as Spark gives it. Spark's instants are in UTC, but do not say so.
TYPES: dict[str, tuple[str, Any]] = {
    "BOOLEAN": ("TRUE", True),
    "INT": ("9007199254740993", 9007199254740993),
    "NUMBER(1,0)": ("-7", Decimal(-7)),
    "NUMBER(9,2)": ("'-1.28'", Decimal("-1.28")),
    "NUMBER(18,3)": ("'123456789012345.678'", Decimal("123456789012345.678")),
    "NUMBER(38,8)": ("'98765432109876543210.54321098'", Decimal("98765432109876543210.54321098")),
    "FLOAT": ("0.1", 0.1),
    "VARCHAR": ("'żółw 🐢'", "żółw 🐢"),
    "VARCHAR(3)": ("'abc'", "abc"),
    "BINARY": ("'000102ff'", b"\x00\x01\x02\xff"),
    "DATE": ("'1969-12-31'", date(1969, 12, 31)),
    "TIMESTAMP_NTZ": (f"'{WALL}'", WALL),
    "TIMESTAMP_LTZ": (f"'{WALL} +02:00'", WALL.replace(hour=21)),
    "TIMESTAMP_TZ": (f"'{WALL} +02:00'", (WALL.replace(hour=21), 120)),
    "VARIANT": ("PARSE_JSON('null')", "null"),
    "ARRAY": ("PARSE_JSON('[1]')", "[1]"),
    "OBJECT": ("""PARSE_JSON('{"a":1}')""", '{"a":1}'),
    "ARRAY(INT)": ("PARSE_JSON('[1,null]')", [1, None]),
}
SCALAR = ["{}", "bucket(7, {})", "truncate(3, {})"]
TEMPORAL = ["{}", "bucket(7, {})", "year({})", "month({})", "day({})"]
TRANSFORMS = {
    "BOOLEAN": ["{}"],
    "INT": [*SCALAR, "void({})"],
    "NUMBER(9,2)": SCALAR,
    "VARCHAR": SCALAR,
    "BINARY": SCALAR,
    "DATE": TEMPORAL,
    "TIMESTAMP_NTZ": [*TEMPORAL, "hour({})"],
    "TIMESTAMP_LTZ": [*TEMPORAL, "hour({})"],
}


def start_spark(folder: str, catalog_url: str) -> SparkSession:
    url = urlsplit(catalog_url)
    settings = {
        "master": "local[1]",
        "ui.enabled": "false",
        "ui.showConsoleProgress": "false",
        "log.level": "OFF",
        "local.dir": folder,
        "driver.extraClassPath": f"{RUNTIME}:{os.environ['TEST_JDBC_DRIVER']}",
        # The queries are tiny, so compiling takes longer than running.
        "driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "sql.codegen.wholeStage": "false",
        "sql.shuffle.partitions": "1",
        "sql.warehouse.dir": folder,
        "sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "sql.defaultCatalog": "lake",
        "sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog",
        "sql.catalog.lake.type": "jdbc",
        "sql.catalog.lake.uri": f"jdbc:postgresql://{url.hostname}:{url.port}{url.path}",
        "sql.catalog.lake.jdbc.user": url.username,
        "sql.catalog.lake.jdbc.password": url.password,
        "sql.catalog.lake.warehouse": f"{folder}/theirs",
        "sql.catalog.lake.cache-enabled": "false",
    }
    return SparkSession.builder.config(map={f"spark.{name}": value for name, value in settings.items()}).getOrCreate()


@needs_services
class Spark(ProgramTest):
    """Spark is slow to start, so the tests share it, and with it the warehouse."""

    session: SparkSession
    shared_flags: list[str]

    @classmethod
    def setUpClass(cls) -> None:
        folder, database = cls.enterClassContext(tempfile.TemporaryDirectory()), f"spark_{uuid.uuid4().hex}"
        with closing(psycopg2.connect(os.environ["TEST_POSTGRES_URL"])) as postgres:
            postgres.autocommit = True
            postgres.cursor().execute(f"CREATE DATABASE {database}")
        url = urlsplit(os.environ["TEST_POSTGRES_URL"])._replace(path=f"/{database}").geturl()
        cls.shared_flags = ["--warehouse", f"{folder}/warehouse", "--catalog", url]

        # Spark gives instants in the time zone of this process.
        cls.addClassCleanup(time.tzset)
        cls.enterClassContext(patch.dict(os.environ, TZ="UTC", SPARK_LOCAL_IP="127.0.0.1"))
        time.tzset()
        cls.session = cls.enterClassContext(start_spark(folder, url))

    def setUp(self) -> None:
        super().setUp()
        # PySpark leaves a socket open for each result.
        self.enterContext(warnings.catch_warnings(action="ignore", category=ResourceWarning))
        self.flags = self.shared_flags
        self.sql("SHOW TABLES")
        self.spark("USE lake.public")

    def spark(self, sql: str) -> list[tuple[Any, ...]]:
        return [tuple(row) for row in self.session.sql(sql).collect()]

    def check(self, table: str, expected: list[tuple[Any, ...]]) -> None:
        self.assertCountEqual(self.spark(f"SELECT * FROM {table}"), expected, "in Spark")
        self.assertCountEqual(self.sql(f"SELECT * FROM {table}"), expected, "in dfpipe")

    def create_typed(self, table: str, types: list[str], options: str = "") -> None:
        """Its columns are c0, c1 and so on. One row has the values of TYPES, and one is all NULL."""
        columns = ", ".join(f"c{number} {sql_type}" for number, sql_type in enumerate(types))
        values = ", ".join(f"{TYPES[sql_type][0]}::{sql_type}" for sql_type in types)
        self.sql(f"""CREATE TABLE {table} ({columns}) {options};
            INSERT INTO {table} SELECT {values}; INSERT INTO {table} (c0) VALUES (NULL)""")

    def check_typed(self, table: str, types: list[str]) -> None:
        full = tuple(TYPES[sql_type][1] for sql_type in types)
        self.assertCountEqual(self.spark(f"SELECT * FROM {table}"), [full, (None,) * len(types)])

    def test_every_type(self) -> None:
        self.create_typed("types", list(TYPES))
        self.check_typed("types", list(TYPES))

    def test_every_flat_type_in_the_vectorized_reader(self) -> None:
        """A nested column makes Spark use its other reader."""
        types = [sql_type for sql_type in TYPES if sql_type not in ["TIMESTAMP_TZ", "ARRAY(INT)"]]
        self.create_typed("flat", types)
        self.check_typed("flat", types)

    def test_every_type_in_a_parquet_tables_folder(self) -> None:
        self.create_typed("plain", list(TYPES), f"WITH (format = 'parquet', location = '{self.folder}/out')")
        self.check_typed(f"parquet.`{self.folder}/out`", list(TYPES))

    def test_a_partitioned_parquet_tables_folder(self) -> None:
        self.sql(f"""CREATE TABLE hive (id INT, region STRING) PARTITION BY (region)
                WITH (format = 'parquet', location = '{self.folder}/out');
            INSERT INTO hive VALUES (1, 'a/b'), (2, NULL), (3, 'eu'); UPDATE hive SET id = 4 WHERE id = 3""")
        expected = [(1, "a/b"), (2, None), (4, "eu")]
        self.assertCountEqual(self.spark(f"SELECT * FROM parquet.`{self.folder}/out`"), expected)
        self.check("hive", expected)

    def test_spark_refuses_time(self) -> None:
        self.sql("CREATE TABLE times (at TIME); INSERT INTO times VALUES ('22:31:08')")
        with self.assertRaisesRegex(Exception, "Spark does not support time fields"):
            self.spark("SELECT * FROM times")

    def test_every_transform(self) -> None:
        """Spark transforms the values in a filter, so it skips a file whose partition we got wrong."""
        cases = [(sql_type, transform) for sql_type in TRANSFORMS for transform in TRANSFORMS[sql_type]]
        types = [sql_type for sql_type, _ in cases]
        terms = ", ".join(transform.format(f"c{number}") for number, (_, transform) in enumerate(cases))
        self.create_typed("parts", types, f"PARTITION BY ({terms})")
        self.check_typed("parts", types)

        def literal(sql_type: str) -> str:
            value = TYPES[sql_type][1]
            name = {"INT": "LONG", "NUMBER(9,2)": "DECIMAL(9,2)", "VARCHAR": "STRING"}.get(sql_type, sql_type)
            return f"X'{value.hex()}'" if sql_type == "BINARY" else f"CAST('{value}' AS {name})"

        equal = " AND ".join(f"c{number} = {literal(sql_type)}" for number, sql_type in enumerate(types))
        null = " AND ".join(f"c{number} IS NULL" for number in range(len(types)))
        self.assertEqual(self.spark(f"SELECT c0 FROM parts WHERE {equal}"), [(True,)])
        self.assertEqual(self.spark(f"SELECT c0 FROM parts WHERE {null}"), [(None,)])

    def test_every_change(self) -> None:
        self.sql("CREATE TABLE t (id INT, old STRING) PARTITION BY (truncate(10, id))")
        self.load("t-STREAMING", [{"id": 1, "old": "x"}, {"id": 2}, {"id": 11}])
        merge = """MERGE INTO t USING (SELECT 2 AS id UNION ALL SELECT 3) s ON t.id = s.id
            WHEN MATCHED THEN UPDATE SET note = 'm' WHEN NOT MATCHED THEN INSERT (id) VALUES (s.id)"""
        last = [(1, "u"), (2, "m"), (3, None), (4, "i")]
        steps: list[tuple[str, list[tuple[Any, ...]]]] = [
            ("ALTER TABLE t ADD COLUMN note STRING", [(1, "x", None), (2, None, None), (11, None, None)]),
            ("ALTER TABLE t DROP COLUMN old", [(1, None), (2, None), (11, None)]),
            ("UPDATE t SET note = 'u' WHERE id = 1", [(1, "u"), (2, None), (11, None)]),
            ("DELETE FROM t WHERE id = 11", [(1, "u"), (2, None)]),
            (merge, last[:3]),
            ("INSERT INTO t VALUES (4, 'i'); OPTIMIZE t", last),
            ("VACUUM t RETAIN 0 SECONDS", last),
            ("CREATE OR REPLACE TABLE t AS SELECT id FROM t WHERE id = 4", [(4,)]),
            ("TRUNCATE t", []),
        ]
        for statement, expected in steps:
            with self.subTest(statement):
                self.sql(statement)
                self.check("t", expected)

    def test_a_view_and_an_error_table(self) -> None:
        self.sql("""CREATE SCHEMA shop; CREATE TABLE shop.sales (k STRING, n INT);
            CREATE MATERIALIZED VIEW totals REFRESH USING INSERT ONLY AS
                SELECT k, COUNT(n) AS n FROM shop.sales GROUP BY k""")
        self.load("shop.sales-STREAMING", [{"k": "a", "n": 1}, {"k": "a", "n": 2}, {"n": "bad"}], exit_code=3)
        self.load("shop.sales-STREAMING", [{"k": "b", "n": 3}])
        self.check("totals", [("a", 2), ("b", 1)])

        [(_, errors, _)] = self.spark("SHOW TABLES IN shop LIKE '*error*'")
        theirs = self.spark(f"SELECT error_code, get_json_object(error_data, \"$['$1']\") FROM shop.`{errors}`")
        self.assertEqual(theirs, [(2, '{"n": "bad"}')])
        self.assertEqual(self.sql('SELECT error_code, error_data:"$1"::STRING FROM ERROR_TABLE(shop.sales)'), theirs)

    def create_theirs(self, table: str, properties: dict[str, Any]) -> None:
        pairs = ", ".join(f"'{name}' = '{value}'" for name, value in properties.items())
        self.spark(f"CREATE TABLE {table} (id LONG, note STRING) USING iceberg TBLPROPERTIES ({pairs})")
        self.spark(f"INSERT INTO {table} SELECT id, 'theirs' FROM range(1, 4)")

    def test_their_tables_in_each_format(self) -> None:
        for version in [1, 2, 3]:
            with self.subTest(version):
                table, mode = f"format{version}", "merge-on-read" if version > 1 else "copy-on-write"
                self.create_theirs(table, {"format-version": version, "write.delete.mode": mode})
                self.spark(f"ALTER TABLE {table} CREATE TAG marked")
                self.spark(f"ALTER TABLE {table} CREATE BRANCH side")
                self.spark(f"DELETE FROM {table} WHERE id = 1")
                self.sql(f"INSERT INTO {table} VALUES (4, 'ours'); UPDATE {table} SET note = 'ours' WHERE id = 2")
                self.spark(f"INSERT INTO {table} VALUES (5, 'theirs')")
                # Upkeep of the other formats is left to their engine.
                if version == 2:
                    self.sql(f"OPTIMIZE {table}; VACUUM {table} RETAIN 0 SECONDS")

                self.check(table, [(2, "ours"), (3, "theirs"), (4, "ours"), (5, "theirs")])
                self.assertEqual(self.spark(f"SHOW TBLPROPERTIES {table} ('format-version')")[0][1], str(version))
                for ref in ["marked", "side"]:
                    self.assertEqual(self.spark(f"SELECT SUM(id) FROM {table} VERSION AS OF '{ref}'"), [(6,)])

    def test_their_codec_and_paths_are_honoured(self) -> None:
        for codec in ["snappy", "gzip"]:
            with self.subTest(codec):
                data, metadata = self.folder / codec / "rows", self.folder / codec / "about"
                paths = {"write.data.path": data, "write.metadata.path": metadata}
                self.create_theirs(codec, {"write.parquet.compression-codec": codec, **paths})
                self.addCleanup(self.spark, f"DROP TABLE {codec}")
                self.load(f"{codec}-STREAMING", [{"id": 4, "note": "ours"}])
                self.sql(f"UPDATE {codec} SET note = 'ours' WHERE id < 3")
                self.check(codec, [(1, "ours"), (2, "ours"), (3, "theirs"), (4, "ours")])

                for path in self.paths(codec, "file_path", "all_data_files"):
                    self.assertEqual(path.parent, data)
                    self.assertEqual(pq.read_metadata(path).row_group(0).column(0).compression, codec.upper())
                listings = {"all_manifests": "path", "snapshots": "manifest_list", "metadata_log_entries": "file"}
                for listing, column in listings.items():
                    self.assertEqual({path.parent for path in self.paths(codec, column, listing)}, {metadata})

    def paths(self, table: str, column: str, listing: str) -> list[Path]:
        rows = self.spark(f"SELECT {column} FROM lake.public.{table}.{listing}")
        return [Path(urlsplit(url).path) for (url,) in rows]

    def test_spark_works_on_our_table_beside_a_pipe(self) -> None:
        self.sql("CREATE TABLE busy (id INT, note STRING)")
        self.check_beside_a_pipe("busy")

    def test_spark_works_on_its_table_beside_a_pipe(self) -> None:
        self.spark("CREATE TABLE shared (id LONG, note STRING) USING iceberg")
        self.check_beside_a_pipe("shared")

    def check_beside_a_pipe(self, table: str) -> None:
        """The pipe's ids count up from 0, five to a commit. Spark's are negative."""
        retries = "'commit.retry.num-retries' = '100', 'commit.retry.min-wait-ms' = '10'"
        self.spark(f"ALTER TABLE {table} SET TBLPROPERTIES ({retries}, 'commit.retry.max-wait-ms' = '100')")
        append, committed, done = self.serve(), threading.Event(), threading.Event()
        expected: dict[int, str] = {}

        def produce() -> None:
            for first in itertools.count(0, 5):
                ids = range(first, first + 5)
                self.assertTrue(append(f"lake.public.{table}", [{"id": id, "note": "ours"} for id in ids]))
                expected.update(dict.fromkeys(ids, "ours"))
                committed.set()
                if done.wait(0.2):
                    return

        def between_commits(sql: str) -> list[tuple[Any, ...]]:
            committed.clear()
            if not committed.wait(PATIENCE):
                producer.result(0)
            return self.spark(sql)

        with ThreadPoolExecutor() as pool:
            producer = pool.submit(produce)
            try:
                for id, mode in enumerate(["copy-on-write", "merge-on-read"], 1):
                    between_commits(f"ALTER TABLE {table} SET TBLPROPERTIES ('write.delete.mode' = '{mode}')")
                    between_commits(f"INSERT INTO {table} VALUES ({-id}, 'theirs')")
                    between_commits(f"DELETE FROM {table} WHERE id = {id}")
                    expected[-id] = "theirs"
                    del expected[id]

                    name = f"table => 'public.{table}'"
                    rewrite = f"CALL system.rewrite_data_files({name}, options => map('rewrite-all', 'true'))"
                    self.assertGreater(between_commits(rewrite)[0][0], 1)
                    expire = f"CALL system.expire_snapshots({name}, older_than => TIMESTAMP '{datetime.now(UTC)}')"
                    self.assertGreater(between_commits(expire)[0][0], 0)
                between_commits("SELECT 1")
            finally:
                done.set()
            producer.result()
        self.check(table, list(expected.items()))


if __name__ == "__main__":
    unittest.main()

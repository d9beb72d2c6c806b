"""Tests that run dfpipe, which the variable DFPIPE names, on a warehouse of their own."""

import json
import os
import re
import subprocess
import tempfile
import threading
import time
import unittest
from collections.abc import Callable
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from socketserver import TCPServer
from typing import Any

from pyiceberg.catalog.sql import SqlCatalog

Row = dict[str, Any]
PATIENCE = 120

needs_services = unittest.skipUnless("TEST_REST_URI" in os.environ, "needs the services of .ci/services")


class ProgramTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.flags = ["--warehouse", str(self.folder / "warehouse")]
        self.environment = dict(os.environ)

    def command(self, *arguments: str) -> list[str]:
        return [os.environ["DFPIPE"], *self.flags, "--format", "ndjson", *arguments]

    def dfpipe(self, *arguments: str, exit_code: int = 0) -> subprocess.CompletedProcess[str]:
        command = self.command(*arguments)
        run = subprocess.run(command, env=self.environment, capture_output=True, text=True, timeout=PATIENCE)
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

    def serve(self) -> Callable[[str, list[Row]], bool]:
        """Starts a server. The function appends to a `database.schema.table`, and says if that was acknowledged."""
        log = Path(self.enterContext(tempfile.TemporaryDirectory()), "log")
        with log.open("w") as messages:
            command = self.command("--commit-interval", "50ms", "serve", "--listen", "127.0.0.1:0")
            server = self.enterContext(subprocess.Popen(command, env=self.environment, stderr=messages))
        self.addCleanup(server.kill)
        while not (listening := re.search(r"Listening on http://(\S+)\n", log.read_text())):
            self.assertIsNone(server.poll(), log.read_text())
            time.sleep(0.02)
        address = listening[1]

        def append(table: str, records: list[Row]) -> bool:
            path = "/v2/streaming/data/databases/{}/schemas/{}/tables/{}/rows".format(*table.split("."))
            with closing(HTTPConnection(address, timeout=PATIENCE)) as connection:
                connection.request("POST", path, "\n".join(map(json.dumps, records)))
                reply = connection.getresponse()
                self.assertIn(reply.status, [200, 503], reply.read())
                return reply.status == 200

        return append

    def start_stub(self, stub: TCPServer) -> str:
        """Runs it until the test ends, and gives its `host:port`."""
        threading.Thread(target=self.enterContext(stub).serve_forever, args=[0.02]).start()
        self.addCleanup(stub.shutdown)
        return f"127.0.0.1:{stub.server_address[1]}"

    def isolate_from_aws(self, endpoint: str) -> None:
        """Leaves dfpipe no credentials, and nowhere but that endpoint to ask for any."""
        endpoints = ["ENDPOINT_URL", "ENDPOINT_URL_STS", "METADATA_ENDPOINT", "EC2_METADATA_SERVICE_ENDPOINT"]
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        self.environment |= {f"AWS_{name}": endpoint for name in endpoints}
        self.environment |= {"HOME": str(self.folder), "AWS_EC2_METADATA_DISABLED": "true", "AWS_ALLOW_HTTP": "true"}

    def file(self, name: str, text: str) -> str:
        (self.folder / name).write_text(text)
        return str(self.folder / name)


class WarehouseTest(ProgramTest):
    """PyIceberg shares the warehouse."""

    def setUp(self) -> None:
        super().setUp()
        self.sql("SHOW TABLES")
        uri = f"sqlite:///{self.folder}/warehouse/catalog.db"
        self.catalog = SqlCatalog("lake", uri=uri, warehouse=f"file://{self.folder}/theirs")

#!/usr/bin/env python3
"""Time a long load into a local warehouse, and into S3 and a REST catalog that answer late.

    .ci/services python3 benches/slow_catalog.py --bin target/release/dfpipe [readings] [--copies 20]

A relay before the services holds back every request to the store by 50 ms, and every commit by 300 ms. The target is
80% of the local throughput. The relay and the services take their share of the machine's cores.
"""

import argparse
import http.client
import os
import re
import statistics
import subprocess
import tempfile
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import generate

STORE_DELAY, COMMIT_DELAY = 0.05, 0.3
WORKLOADS = Path(__file__).parent / "workloads"


class Relay(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, upstream: str, is_store: bool) -> None:
        super().__init__(("127.0.0.1", 0), Request)
        self.upstream, self.is_store, self.is_slow = urlsplit(upstream).netloc, is_store, False
        self.delayed: list[str] = []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Request(BaseHTTPRequestHandler):
    server: Relay
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.server.is_store or self.command == "POST":
            self.server.delayed.append(f"{self.command} {self.path}")
            time.sleep(self.server.is_slow * (STORE_DELAY if self.server.is_store else COMMIT_DELAY))
        upstream = http.client.HTTPConnection(self.server.upstream)
        upstream.request(self.command, self.path, body, dict(self.headers))
        reply = upstream.getresponse()
        content = reply.read()
        upstream.close()
        self.send_response_only(reply.status)
        for name, value in ({"Content-Length": str(len(content))} | dict(reply.getheaders())).items():
            if name != "Transfer-Encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET


class Bench:
    def __init__(self, binary: str, workload: str, records: Path) -> None:
        self.binary, self.workload, self.records = binary, workload, records
        self.script = (WORKLOADS / f"{workload}.sql").read_text().replace("{data}", str(records.parent))
        self.store = Relay(os.environ["AWS_ENDPOINT_URL"], is_store=True)
        self.catalog = Relay(os.environ["TEST_REST_URI"], is_store=False)
        self.counts: set[str] = set()

    def load(self, warehouse: str, table: str, setup: str) -> float:
        """Returns the seconds that the whole process took."""
        dfpipe = ["env", f"AWS_ENDPOINT_URL={self.store.url}", self.binary, "--warehouse", warehouse, "--format", "csv"]
        script = re.sub(rf"(TABLE|INTO) {self.workload} \(", rf"\1 {table} (", self.script)
        subprocess.check_output([*dfpipe, "-c", setup + script])
        self.store.delayed.clear()
        self.catalog.delayed.clear()
        started = time.perf_counter()
        subprocess.run([*dfpipe, "load", f"{self.workload}_pipe", self.records], check=True, capture_output=True)
        seconds = time.perf_counter() - started
        print(f"{seconds:6.2f} s, {len(self.store.delayed):4} store requests, {len(self.catalog.delayed):3} commits")
        self.counts.add(subprocess.check_output([*dfpipe, "-c", f"SELECT COUNT(*) FROM {table}"], text=True))
        if len(self.counts) > 1:
            raise SystemExit("the loads landed different numbers of rows")
        return seconds

    def local(self) -> float:
        with tempfile.TemporaryDirectory(dir=self.records.parent) as warehouse:
            return self.load(warehouse, self.workload, "")

    def remote(self, is_slow: bool) -> float:
        self.store.is_slow = self.catalog.is_slow = is_slow
        name = f"bench_{uuid.uuid4().hex}"
        options = f"catalog = 'rest', uri = '{self.catalog.url}', prefix = '{os.environ['TEST_REST_PREFIX']}'"
        setup = f"CREATE DATABASE prod WITH ({options}); CREATE SCHEMA prod.{name};"
        return self.load(f"{os.environ['TEST_S3_BUCKET']}/{name}", f"prod.{name}.t", setup)


def main(binary: str, workload: str, data: Path, copies: int, runs: int) -> None:
    sample = generate.ensure(data, workload).read_bytes()
    with tempfile.NamedTemporaryFile(dir=data, suffix=".ndjson") as records:
        records.writelines([sample] * copies)
        records.flush()
        os.sync()
        bench = Bench(binary, workload, Path(records.name))
        times = [(bench.local(), bench.remote(is_slow=False), bench.remote(is_slow=True)) for _ in range(runs)]
    medians = [statistics.median(case) for case in zip(*times, strict=True)]
    for case, seconds in zip(["local", "prompt services", "slow services"], medians, strict=True):
        print(f"{case:<16}{seconds:6.2f} s, {medians[0] / seconds:4.0%} of the local throughput")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workload", nargs="?", default="readings", choices=list(generate.RECORDS))
    parser.add_argument("--bin", required=True, help="the dfpipe binary")
    parser.add_argument("--data", type=Path, default=Path(tempfile.gettempdir()) / "dfpipe-bench")
    parser.add_argument("--copies", type=int, default=20, help="how many times the workload's input is repeated")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    main(args.bin, args.workload, args.data, args.copies, args.runs)

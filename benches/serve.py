#!/usr/bin/env python3
"""Measure `dfpipe serve` on loopback: latency, throughput beside `dfpipe load`, and commits with many channels.

    serve.py --bin target/release/dfpipe [--scale 1] [--runs 3] [WORKLOAD...]

The client shares the machine with the server, so it prepares its bodies beforehand and only sends them.
`--scale` sets the size of the inputs, and how long the other two measurements last.
"""

import argparse
import json
import re
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import pyarrow as pa

import generate
from compare import time_load, workload_sql

ADMIN_TOKEN = "benchmark"
SCHEMA = "databases/lake/schemas/public"
TICKS = "CREATE TABLE ticks (id INT)"
TICKS_PIPE = "ticks-streaming"
BODY_BYTES = 4_000_000
PRODUCERS = 4
CHANNELS = 2000

# What is sent, and its headers.
Body = tuple[bytes, dict[str, str]]


class Client:
    def __init__(self, port: int) -> None:
        self.connection = HTTPConnection("127.0.0.1", port)

    def ask(self, method: str, path: str, body: bytes = b"", headers: dict[str, str] | None = None) -> bytes:
        while True:
            self.connection.request(method, path, body, {"Authorization": f"Bearer {ADMIN_TOKEN}", **(headers or {})})
            reply = self.connection.getresponse()
            text = reply.read()
            if reply.status == 200:
                return text
            if reply.status != 429:
                raise SystemExit(f"{method} {path} gave {reply.status}: {text.decode()}")
            time.sleep(0.01)

    def value(self, sql: str) -> Any:
        return json.loads(self.ask("POST", "/sql", sql.encode()))["rows"][0][0]

    def commits(self) -> int:
        found = re.search(rb"^dfpipe_commits_total\S+ (\d+)", self.ask("GET", "/metrics"), re.MULTILINE)
        return int(found[1]) if found else 0

    def committed_offset(self, pipe: str, channel: str) -> str | None:
        asked = json.dumps({"channel_names": [channel]}).encode()
        reply = json.loads(self.ask("POST", f"/v2/streaming/{SCHEMA}/pipes/{pipe}:bulk-channel-status", asked))
        offset: str | None = reply["channel_statuses"][channel]["last_committed_offset_token"]
        return offset


class Channel:
    def __init__(self, client: Client, pipe: str, name: str) -> None:
        self.client, self.path = client, f"{SCHEMA}/pipes/{pipe}/channels/{name}"
        self.token = json.loads(client.ask("PUT", f"/v2/streaming/{self.path}"))["next_continuation_token"]

    def append(self, offset: int, body: bytes, headers: dict[str, str] | None = None) -> None:
        path = f"/v2/streaming/data/{self.path}/rows?continuationToken={self.token}&endOffsetToken={offset}"
        self.token = json.loads(self.client.ask("POST", path, body, headers))["next_continuation_token"]

    def tick(self, number: int) -> None:
        self.append(number, b'{"id": %d}' % number)


@contextmanager
def serving(binary: str, warehouse: Path, setup: str, *flags: str) -> Iterator[int]:
    """Give the port of a new server. On leaving, it has committed everything and exited."""
    tokens = warehouse.with_suffix(".token")
    tokens.write_text(ADMIN_TOKEN)
    command = [binary, "--warehouse", str(warehouse), "-c", setup, "serve", "--listen", "127.0.0.1:0",
               "--admin-token-file", str(tokens), *flags]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr
        try:
            greeting = server.stderr.readline()
            if not greeting.startswith("Listening"):
                raise SystemExit(greeting)
            yield int(greeting.rsplit(":", 1)[1])
        finally:
            server.terminate()
        messages = server.stderr.read()
        if server.wait() != 0:
            raise SystemExit(messages)


def latency(binary: str, scratch: Path, seconds: float, *flags: str) -> str:
    """Append a row every 10 ms. A row counts as queryable once a query has returned it."""
    sent: list[float] = []
    committed: list[float] = []
    queried: list[float] = []
    total = int(seconds * 100)
    with serving(binary, scratch / "latency", TICKS, *flags) as port:
        channel, watcher = Channel(Client(port), TICKS_PIPE, "clock"), Client(port)

        def produce() -> None:
            for number in range(total):
                sent.append(time.perf_counter())
                channel.tick(number)
                time.sleep(0.01)

        threading.Thread(target=produce, daemon=True).start()
        while len(queried) < total:
            # The status only says when to ask, since querying all the time would take a core from the server.
            count = int(watcher.committed_offset(TICKS_PIPE, "clock") or -1) + 1
            committed += [time.perf_counter()] * (count - len(committed))
            if count > len(queried):
                count = watcher.value(f"SELECT MAX(id) FROM ticks WHERE id >= {len(queried)}") + 1
                queried += [time.perf_counter()] * (count - len(queried))
            else:
                time.sleep(0.003)

    def percentiles(ends: list[float]) -> str:
        cuts = statistics.quantiles((end - start for start, end in zip(sent, ends)), n=100, method="inclusive")
        return f"median {cuts[49] * 1000:.0f} ms, p99 {cuts[98] * 1000:.0f} ms"

    return f"returned by a query after {percentiles(queried)}; in the status after {percentiles(committed)}"


def bodies(src: Path) -> dict[str, list[Body]]:
    with src.open("rb") as lines:
        texts = list(iter(lambda: lines.read(BODY_BYTES) + lines.readline(), b""))

    def compressed(text: bytes) -> Body:
        headers = {"Content-Encoding": "zstd", "x-snowflake-uncompressed-content-length": str(len(text))}
        return pa.compress(text, codec="zstd", asbytes=True), headers

    return {"plain": [(text, {}) for text in texts], "zstd": [compressed(text) for text in texts]}


def time_http(binary: str, workload: str, src: Path, warehouse: Path, sent: list[Body]) -> float:
    """From the first request until the server has committed and exited."""
    with serving(binary, warehouse, workload_sql(workload, src.parent)) as port:
        def produce(producer: int) -> None:
            channel = Channel(Client(port), f"{workload}_pipe", f"producer-{producer}")
            for offset, body in enumerate(sent[producer::PRODUCERS]):
                channel.append(offset, *body)

        start = time.perf_counter()
        with ThreadPoolExecutor(PRODUCERS) as pool:
            list(pool.map(produce, range(PRODUCERS)))
    return time.perf_counter() - start


def throughput(binary: str, workload: str, src: Path, runs: int) -> str:
    prepared = bodies(src)
    seconds: dict[str, list[float]] = {way: [] for way in ["load", *prepared]}
    counts: set[bytes] = set()
    for _ in range(runs):
        for way, times in seconds.items():
            with tempfile.TemporaryDirectory(dir=src.parent) as scratch:
                warehouse = Path(scratch, "warehouse")
                if way == "load":
                    times.append(time_load(binary, workload, src, warehouse))
                else:
                    times.append(time_http(binary, workload, src, warehouse, prepared[way]))
                count = [binary, "--warehouse", str(warehouse), "-c", f"SELECT COUNT(*) FROM {workload}"]
                counts.add(subprocess.run(count, check=True, capture_output=True).stdout)
    if len(counts) != 1:
        raise SystemExit(f"{workload}: HTTP and load landed different numbers of rows")
    speed = {way: src.stat().st_size / 1e6 / statistics.median(times) for way, times in seconds.items()}
    over_http = (f"{way} {speed[way]:.0f} MB/s ({speed[way] / speed['load']:.0%} of load)" for way in prepared)
    return f"load {speed['load']:.0f} MB/s; " + "; ".join(over_http)


def many_channels(binary: str, scratch: Path, seconds: float) -> str:
    """One client opens the channels one after another, and then appends to each in turn."""
    with serving(binary, scratch / "channels", TICKS) as port:
        client, start = Client(port), time.perf_counter()
        channels = [Channel(client, TICKS_PIPE, f"channel-{number}") for number in range(CHANNELS)]
        opening = time.perf_counter() - start
        before, start, appends = client.commits(), time.perf_counter(), 0
        while time.perf_counter() - start < seconds or appends < CHANNELS:
            channels[appends % CHANNELS].tick(appends)
            appends += 1
        commits, elapsed = client.commits() - before, time.perf_counter() - start
        while client.committed_offset(TICKS_PIPE, f"channel-{(appends - 1) % CHANNELS}") != str(appends - 1):
            time.sleep(0.05)
        if client.value("SELECT COUNT(DISTINCT id) FROM ticks") != appends:
            raise SystemExit("some of the channels' rows did not land")
    return (f"opened in {opening:.1f} s; {appends / elapsed:.0f} appends a second; "
            f"{commits} commits in {elapsed:.1f} s, or {commits / elapsed:.2f} an interval")


def main(binary: str, workloads: list[str], data: Path, scale: float, runs: int) -> None:
    inputs = {workload: generate.ensure(data, workload, scale) for workload in workloads}
    seconds = max(30 * scale, 3)
    for name, flags in {"default settings": [], "100 ms interval": ["--commit-interval", "100ms"]}.items():
        with tempfile.TemporaryDirectory(dir=data) as scratch:
            print(f"latency, {name}: {latency(binary, Path(scratch), seconds, *flags)}")
    for workload, src in inputs.items():
        print(f"throughput, {workload}: {throughput(binary, workload, src, runs)}")
    with tempfile.TemporaryDirectory(dir=data) as scratch:
        print(f"{CHANNELS} channels: {many_channels(binary, Path(scratch), seconds)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(generate.RECORDS))
    parser.add_argument("--bin", required=True, help="the dfpipe binary")
    parser.add_argument("--data", type=Path, default=Path(tempfile.gettempdir()) / "dfpipe-bench")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    main(args.bin, args.workloads, args.data, args.scale, args.runs)

#!/usr/bin/env python3
"""Measure how `dfpipe load` scales with cores, with its input, and with a large dimension. Linux only.

    scaling.py --bin target/release/dfpipe [--runs 3] [--times 10] [WORKLOAD...]
"""

import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import generate
from compare import set_up

# A row has an INT, two views of 16 bytes and twice 30 bytes of text.
DIMENSION_ROWS, DIMENSION_ROW_BYTES = 10_000_000, 100
LARGE_DIMENSION = f"""
    CREATE TABLE large (id INT PRIMARY KEY RELY, a STRING, b STRING);
    INSERT INTO large SELECT value * 1000, LPAD(value::STRING, 30, 'a'), LPAD(value::STRING, 30, 'b')
    FROM range({DIMENSION_ROWS});
    CREATE TABLE found (a STRING, b STRING);
    CREATE PIPE p AS COPY INTO found (a, b) FROM (
      SELECT d.a, d.b FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING')) s LEFT OUTER JOIN large d ON s.$1:id::INT = d.id)"""


@dataclass
class Cost:
    seconds: float
    megabytes: float


def measure(command: list[str], cores: int) -> Cost:
    """GNU time reports the peak, since a child of this process would count our own memory as its."""
    allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    start = time.perf_counter()
    done = subprocess.run(["taskset", "-c", allowed, "time", "-f", "%M", *command], check=True, capture_output=True)
    return Cost(time.perf_counter() - start, int(done.stderr.split()[-1]) * 1024 / 1e6)


def load(binary: str, workload: str, src: Path, cores: int) -> Cost:
    with tempfile.TemporaryDirectory(dir=src.parent) as warehouse:
        return measure([*set_up(binary, workload, src.parent, Path(warehouse)), str(src)], cores)


def scale(binary: str, workload: str, src: Path, runs: int, times: int) -> None:
    with tempfile.NamedTemporaryFile(dir=src.parent, suffix=".ndjson") as repeated:
        for _ in range(times):
            with src.open("rb") as once:
                shutil.copyfileobj(once, repeated)
        repeated.flush()
        os.fsync(repeated.fileno())
        cases = [(src, 1), (src, 2), (Path(repeated.name), 2)]
        turns = [[load(binary, workload, file, cores) for file, cores in cases] for _ in range(runs)]
    one, two, large = (Cost(statistics.median(cost.seconds for cost in costs), max(cost.megabytes for cost in costs))
                       for costs in zip(*turns))
    print(f"{workload}: {two.seconds:.2f} s in {two.megabytes:.0f} MB; two cores give {one.seconds / two.seconds:.2f}x one; "
          f"{times} times the input takes {large.seconds / two.seconds:.1f}x as long, in {large.megabytes:.0f} MB")


def large_dimension(binary: str, data: Path) -> None:
    with tempfile.TemporaryDirectory(dir=data) as folder:
        dfpipe, record = [binary, "--warehouse", f"{folder}/warehouse"], Path(folder) / "record.ndjson"
        subprocess.run([*dfpipe, "-c", LARGE_DIMENSION], check=True, capture_output=True)
        record.write_text('{"id": 7000}\n')
        cost = measure([*dfpipe, "load", "p", str(record)], 2)
    size = DIMENSION_ROWS * DIMENSION_ROW_BYTES / 1e6
    print(f"a dimension of {size:.0f} MB loads in {cost.seconds:.1f} s, in {cost.megabytes / size:.2f}x its size")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(generate.RECORDS))
    parser.add_argument("--bin", required=True, help="the dfpipe binary")
    parser.add_argument("--data", type=Path, default=Path(tempfile.gettempdir()) / "dfpipe-bench")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--times", type=int, default=10, help="how many times larger the large input is")
    args = parser.parse_args()
    for name in args.workloads:
        scale(args.bin, name, generate.ensure(args.data, name), args.runs, args.times)
    large_dimension(args.bin, args.data)

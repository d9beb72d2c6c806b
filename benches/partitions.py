#!/usr/bin/env python3
"""Load a shuffled backlog into a table with a partition for each day, and watch memory and open files (Linux).

    partitions.py --bin target/release/dfpipe [--records 200000] [--days 4000]

The same records also go into a table without partitions, and into one with 8 buckets.
"""

import argparse
import os
import random
import subprocess
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path

OPEN_FILE_LIMIT = 256
POLL_SECONDS = 0.005


def write_backlog(path: Path, records: int, days: int) -> None:
    ids = list(range(1, records + 1))
    random.Random(0).shuffle(ids)
    with path.open("w") as out:
        for id in ids:
            out.write(f'{{"id": {id}, "day": "{date(2010, 1, 1) + timedelta(id % days)}", "note": "record number {id}"}}\n')


def watch(command: list[str]) -> tuple[float, int, int]:
    """Seconds, peak resident megabytes, and the most open files seen."""
    limited = ["prlimit", f"--nofile={OPEN_FILE_LIMIT}", *command]
    started, process, open_files = time.perf_counter(), subprocess.Popen(limited, stderr=subprocess.DEVNULL), 0
    while True:
        open_files = max(open_files, len(os.listdir(f"/proc/{process.pid}/fd")))
        ended, status, usage = os.wait4(process.pid, os.WNOHANG)
        if ended:
            if status != 0:
                raise SystemExit(f"{' '.join(command)} failed")
            return time.perf_counter() - started, usage.ru_maxrss >> 10, open_files
        time.sleep(POLL_SECONDS)


def main(binary: str, records: int, days: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        backlog = Path(folder) / "backlog.ndjson"
        write_backlog(backlog, records, days)
        for number, clause in enumerate(["", "PARTITION BY (bucket(8, id))", "PARTITION BY (day)"]):
            warehouse = Path(folder) / str(number)
            dfpipe = [binary, "--warehouse", str(warehouse), "--format", "csv"]
            subprocess.run([*dfpipe, "-c", f"CREATE TABLE t (id INT, day DATE, note STRING) {clause}"], check=True)
            seconds, megabytes, open_files = watch([*dfpipe, "load", "t-STREAMING", str(backlog)])
            check = f"SELECT COUNT(*), COUNT(DISTINCT id) FROM t WHERE day = DATEADD(day, id % {days}, '2010-01-01'::DATE)"
            if subprocess.check_output([*dfpipe, "-c", check], text=True).split()[-1] != f"{records},{records}":
                raise SystemExit(f"the table {clause} does not hold each record once")
            files = len(list(warehouse.rglob("*.parquet")))
            print(f"{clause or 'unpartitioned':<30}{seconds:7.2f} s {megabytes:5} MB {open_files:4} open {files:6} files")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--bin", required=True, help="the dfpipe binary")
    parser.add_argument("--records", type=int, default=200_000)
    parser.add_argument("--days", type=int, default=4000)
    args = parser.parse_args()
    main(args.bin, args.records, args.days)

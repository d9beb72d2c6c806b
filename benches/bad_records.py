#!/usr/bin/env python3
"""Time the orders workload with some or all of its records bad.

    bad_records.py --bin target/release/dfpipe [--runs 5]

A record that should fail a cast is also made to pass the pipe's WHERE, so that every bad record is rejected and kept.
"""

import argparse
import random
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

import orjson

import generate
from compare import time_load

Damage = Callable[[bytes], bytes]

SOME_WERE_REJECTED = 3


def malformed(line: bytes) -> bytes:
    return line[: len(line) // 2] + b"\n"


def failed_cast(line: bytes) -> bytes:
    return orjson.dumps(orjson.loads(line) | {"region": "EU", "status": "paid", "amount": "n/a"}) + b"\n"


def damaged(src: Path, damage: Damage, share: float) -> Path:
    path = src.with_name(f"{src.stem}-{damage.__name__}-{share:g}.ndjson")
    if not path.exists():
        r = random.Random(0)
        with src.open("rb") as lines, path.with_suffix(".partial").open("wb") as out:
            out.writelines(damage(line) if r.random() < share else line for line in lines)
        path.with_suffix(".partial").rename(path)
    return path


def medians(binary: str, inputs: dict[Path, int], runs: int) -> list[float]:
    """The inputs, each with its expected exit code, take turns."""
    seconds: dict[Path, list[float]] = {src: [] for src in inputs}
    for _ in range(runs):
        for src, exit_code in inputs.items():
            # The other inputs may have pushed this one out of the page cache.
            with src.open("rb") as file:
                while file.read(1 << 24):
                    pass
            with tempfile.TemporaryDirectory(dir=src.parent) as warehouse:
                seconds[src].append(time_load(binary, "orders", src, Path(warehouse), exit_code))
    return [statistics.median(times) for times in seconds.values()]


def main(binary: str, data: Path, runs: int) -> None:
    whole, quarter = generate.ensure(data, "orders"), generate.ensure(data, "orders", 0.25)
    for damage in (malformed, failed_cast):
        bad = [damaged(whole, damage, 0.01), damaged(quarter, damage, 1), damaged(whole, damage, 1)]
        clean, few, small, large = medians(binary, {whole: 0} | dict.fromkeys(bad, SOME_WERE_REJECTED), runs)
        print(f"{damage.__name__}: clean {clean:.3f} s; 1% bad {few:.3f} s ({few / clean - 1:+.0%}); "
              f"all bad {large:.3f} s, {large / small:.1f}x the time of a quarter as many")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--bin", required=True, help="the dfpipe binary")
    parser.add_argument("--data", type=Path, default=Path(tempfile.gettempdir()) / "dfpipe-bench")
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    main(args.bin, args.data, args.runs)

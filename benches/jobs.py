#!/usr/bin/env python3
"""Time everyday jobs on dfpipe beside DuckDB, ClickHouse and Polars, and check that all land the same rows.

    pip install -r requirements.txt
    jobs.py [--bin target/release/dfpipe]... [--scale 1] [--runs 5] [--data DIR] [JOB...]

The engines take turns and the median is reported. A peer is timed in process, after its import, writing a bare
Parquet file; dfpipe is timed as a whole process, with its durable Iceberg commit and without its set-up.
It fails if the rows differ, but not if a target is missed. The jobs are in job_list.py.
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from compare import Engine, committed_files, hash_rows, report, run_peer, take_turns, time_command
from job_list import JOBS, Job, declared
from peers import write_clickhouse, write_duckdb, write_polars


def location(folder: Path) -> str:
    """The folder's only file, or a glob of all its files."""
    first, *others = folder.iterdir()
    return str(folder / f"*{first.suffix}" if others else first)


def set_up(binary: str, job: Job, src: str, warehouse: Path) -> list[str]:
    """Prepare a new warehouse for the job, and return the command to time."""
    dfpipe = [binary, "--warehouse", str(warehouse)]
    time_command([*dfpipe, "-c", f"CREATE TABLE landed ({declared(job.output)}); {job.setup.replace('{src}', src)}"])
    return [*dfpipe, *(argument.replace("{src}", src) for argument in job.command)]


def run_dfpipe(binary: str, job: Job, src: str, scratch: Path) -> tuple[float, list[str]]:
    return time_command(set_up(binary, job, src, scratch)), committed_files(scratch, "landed")


def gather(files: list[str], folder: Path) -> Path:
    """Move the files into a new folder, and return it."""
    folder.mkdir()
    for number, file in enumerate(files):
        Path(file).rename(folder / f"{number:06}.parquet")
    return folder


def peers(job: Job, src: str) -> dict[str, Engine]:
    writers: dict[str, Callable[[Path], None]] = {
        "duckdb": partial(write_duckdb, job.duckdb.replace("{src}", src)),
        "clickhouse": partial(write_clickhouse, job.clickhouse.replace("{src}", src)),
        "polars": lambda out: write_polars(job.polars(src), out),
    }
    return {name: partial(run_peer, write) for name, write in writers.items()}


def measure(name: str, builds: dict[str, str], data: Path, scale: float, runs: int) -> dict[str, float]:
    """Print one job's table, and return each build's lead over the fastest peer."""
    job = JOBS[name]
    folder = job.input.ensure(data, scale)
    src = location(folder)
    compared = ", ".join(column.type.compared.format(column.name) for column in job.output)
    with tempfile.TemporaryDirectory(dir=data) as temporary:
        scratch = Path(temporary)
        if job.source_table and builds:
            # The peers read the table as the first build writes it.
            set_up(next(iter(builds.values())), job, src, scratch / "warehouse")
            folder = gather(committed_files(scratch / "warehouse", job.source_table), scratch / "source")
        engines = peers(job, location(folder))
        engines |= {build: partial(run_dfpipe, binary, job, src) for build, binary in builds.items()}
        results = take_turns(engines, runs, scratch, lambda _, files: hash_rows(compared, files))
        seconds = report(name, sum(file.stat().st_size for file in folder.iterdir()), results)
    if wrong := [engine for engine in results if engine not in seconds]:
        raise SystemExit(f"{name}: the rows of {', '.join(wrong)} differ from DuckDB's")
    fastest_peer = min(time for engine, time in seconds.items() if engine not in builds)
    return {build: fastest_peer / seconds[build] for build in builds}


def summarize(leads: dict[str, dict[str, float]], builds: dict[str, str]) -> None:
    """Print each job's leads beside its target, and their geometric means."""
    rows = [(f"{name}: {JOBS[name].title}", JOBS[name].target, lead) for name, lead in leads.items()]
    means = {build: statistics.geometric_mean(lead[build] for lead in leads.values()) for build in builds}
    rows.append(("geometric mean", statistics.geometric_mean(JOBS[name].target for name in leads), means))
    width = max(len(title) for title, _, _ in rows) + 2
    print(f"\n{'lead over the fastest peer':<{width}}target   " + "".join(f"{build:<14}" for build in builds).rstrip())
    for title, target, lead in rows:
        cells = (f"{lead[build]:.2f}x {'' if lead[build] >= target else 'missed'}" for build in builds)
        print(f"{title:<{width}}{target:.2f}x    " + "".join(f"{cell:<14}" for cell in cells).rstrip())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), metavar="JOB", help=f"any of: {', '.join(JOBS)}")
    parser.add_argument("--bin", action="append", default=[],
                        help="a dfpipe binary; repeat it to compare builds; without it only the peers run")
    parser.add_argument("--data", type=Path, default=Path(tempfile.gettempdir()) / "dfpipe-bench",
                        help="where the inputs are cached")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    if unknown := [name for name in args.jobs if name not in JOBS]:
        parser.error(f"no job is named {', '.join(unknown)}; the jobs are {', '.join(JOBS)}")
    if args.runs < 1 or args.scale <= 0:
        parser.error("--runs and --scale must be positive")

    builds = {f"dfpipe {n}" if len(args.bin) > 1 else "dfpipe": binary for n, binary in enumerate(args.bin, 1)}
    for build, binary in builds.items():
        print(f"{build} is {binary}")
    leads = {name: measure(name, builds, args.data.resolve(), args.scale, args.runs) for name in args.jobs}
    if builds:
        summarize(leads, builds)


if __name__ == "__main__":
    main()

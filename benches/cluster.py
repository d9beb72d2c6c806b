#!/usr/bin/env python3
"""Time a cluster of two one-core executors beside `dfpipe load` on the same two cores. Linux only.

    cluster.py [--bin target/release] [--runs 5] [--copies 8] [WORKLOAD...]

The scheduler and the client run on those two cores too. Each workload is loaded as one file, and as many copies of it.
The two programs take turns, after a first turn that checks that they land the same rows, and the median is reported.
"""

import argparse
import os
import re
import resource
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import generate
from compare import committed_files, fingerprint, set_up

LOG = {**os.environ, "DFPIPE_LOG": "ballista=warn,datafusion_pipes::load=debug"}


@dataclass
class Service:
    process: subprocess.Popen[bytes]
    log: Path

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def wait_for(self, pattern: str) -> str:
        while self.process.poll() is None:
            if found := re.search(pattern, self.log.read_text()):
                return found[1]
            time.sleep(0.05)
        raise SystemExit(self.log.read_text())


@dataclass
class Cluster:
    address: str
    scheduler: Service
    executors: list[Service]

    def counters(self) -> tuple[float, float, int]:
        """The CPU seconds of the scheduler and of the executors so far, and how many tasks those have run."""
        tasks = sum(len(re.findall("loading a task|surveyed a file", it.log.read_text())) for it in self.executors)
        return self.scheduler.cpu_seconds(), sum(it.cpu_seconds() for it in self.executors), tasks


@dataclass
class Run:
    seconds: float
    cpu_seconds: float
    log: str


@contextmanager
def service(command: list[str], cores: list[int]) -> Iterator[Service]:
    with tempfile.NamedTemporaryFile() as log:
        with subprocess.Popen(["taskset", "-c", ",".join(map(str, cores)), *command], stderr=log, env=LOG) as process:
            try:
                yield Service(process, Path(log.name))
            finally:
                process.terminate()


@contextmanager
def cluster_on(program: str, cores: list[int]) -> Iterator[Cluster]:
    with ExitStack() as stack:
        scheduler = stack.enter_context(service([program, "scheduler", "--listen", "127.0.0.1:0"], cores))
        address = scheduler.wait_for(r"Scheduler on (\S+)\n")
        command = [program, "executor", "--scheduler", address]
        yield Cluster(address, scheduler, [stack.enter_context(service(command, [core])) for core in cores])


def timed(command: list[str]) -> Run:
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, env=LOG)
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    return Run(seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, done.stderr)


def logged(event: str, field: str, log: str) -> list[float]:
    return [float(value) for value in re.findall(rf"{event} .*\b{field}=(\S+)", log)]


def compare(args: argparse.Namespace, cluster: Cluster, workload: str, files: list[Path]) -> None:
    def load(is_spread: bool, is_checked: bool = False) -> tuple[Run, object, int]:
        with tempfile.TemporaryDirectory(dir=args.data) as folder:
            command = set_up(str(args.bin / "dfpipe"), workload, args.data, Path(folder))
            if is_spread:
                command = [str(args.bin / "dfpipe-cluster"), *command[1:], "--scheduler", cluster.address, *args.flag]
            run = timed([*command, *map(str, files)])
            landed = committed_files(Path(folder), workload) if is_checked else []
            return run, landed and fingerprint(workload, landed), sum(Path(file).stat().st_size for file in landed)

    (_, expected, written), (_, found, _) = load(False, True), load(True, True)
    if found != expected:
        raise SystemExit(f"{workload}: the cluster's rows differ from those of dfpipe load")
    before = cluster.counters()
    alone, spread = zip(*[(load(False)[0], load(True)[0]) for _ in range(args.runs)])
    scheduler, executors, tasks = (now - then for now, then in zip(cluster.counters(), before))

    size = sum(file.stat().st_size for file in files)
    gigabytes = args.runs * size / 1e9
    one, two = (statistics.median(run.seconds for run in runs) for runs in (alone, spread))
    log = "".join(run.log for run in spread)
    print(f"{workload}, {len(files)} x {size / len(files) / 1e6:.0f} MB: dfpipe load {one:.2f} s, "
          f"cluster {two:.2f} s, {one / two:.0%} of its throughput")
    print(f"  CPU seconds for a GB: dfpipe load {sum(run.cpu_seconds for run in alone) / gigabytes:.2f}, "
          f"executors {executors / gigabytes:.2f}; {written / size:.0%} as many bytes are written")
    print(f"  CPU for each of {tasks / args.runs:.0f} tasks: scheduler {1000 * scheduler / tasks:.1f} ms, "
          f"client {1000 * sum(run.cpu_seconds for run in spread) / tasks:.1f} ms")
    print(f"  a commit takes {1000 * statistics.median(logged('committed a step', 'seconds', log)):.0f} ms, "
          f"for {statistics.mean(logged('committed a step', 'pieces', log)):.1f} tasks")
    surveys = logged("surveyed a file", "seconds", "".join(it.log.read_text() for it in cluster.executors))
    if surveys:
        print(f"  the quickest survey read {size / len(files) / min(surveys) / 1e9:.1f} GB/s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=["readings"])
    parser.add_argument("--bin", type=Path, default=Path("target/release"), help="where dfpipe and dfpipe-cluster are")
    parser.add_argument("--data", type=Path, default=Path(tempfile.gettempdir()) / "dfpipe-bench")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--copies", type=int, default=8)
    parser.add_argument("--flag", action="append", default=[], help="for the cluster's load, as --flag=--task-size=64MB")
    args = parser.parse_args()
    two_cores = sorted(os.sched_getaffinity(0))[:2]
    os.sched_setaffinity(0, two_cores)
    for name in args.workloads:
        src = generate.ensure(args.data, name)
        with tempfile.TemporaryDirectory(dir=args.data) as links:
            copies = [Path(links) / f"{number}.ndjson" for number in range(args.copies)]
            for copy in copies:
                copy.hardlink_to(src)
            for inputs in [src], copies:
                with cluster_on(str(args.bin / "dfpipe-cluster"), two_cores) as running:
                    compare(args, running, name, inputs)

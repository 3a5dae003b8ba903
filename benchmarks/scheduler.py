"""What a real scheduler with many jobs costs at rest, and how promptly it then fires.

python benchmarks/scheduler.py [--jobs N] [--files N] [--rate N] [--seconds N] [--deadlines]
"""

import argparse
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from datetime import datetime
from pathlib import Path

import psutil

CHAIN = """
steps:
  s: {shell: 'echo "$AT $(date +%s.%N)" >> began', env: {AT: "{{ planned.timestamp() }}"}}
rules: [TRUE -> START s, s COMPLETED -> END s.ERROR_CODE]
jobs:
"""
# The first firings also pay for imports and for starting the processes that supervise steps.
WARM_UP_SECONDS = 4


def write_chain(root: Path, name: str, jobs: list[str], options: argparse.Namespace) -> None:
    head = "deadline: {within: 1h}" if options.deadlines else ""
    lines = (f"  {name}_{number}: {{{keys}}}\n" for number, keys in enumerate(jobs))
    (root / "chains" / f"{name}.yaml").write_text(head + CHAIN + "".join(lines))


def query(root: Path, sql: str) -> list[tuple[str, ...]]:
    with closing(sqlite3.connect(root / ".chainflow/state.db", timeout=30)) as connection:
        return connection.execute(sql).fetchall()


def await_reload(scheduler: subprocess.Popen[str], log: Path, count: int) -> None:
    while log.read_text().count("watching") < count:
        assert scheduler.poll() is None, log.read_text()
        time.sleep(0.1)


def cpu_over(process: psutil.Process, seconds: float) -> float:
    before = sum(process.cpu_times()[:2])
    time.sleep(seconds)
    return sum(process.cpu_times()[:2]) - before


def report(title: str, delays: list[float]) -> None:
    cuts = statistics.quantiles(delays, n=100, method="inclusive")
    print(
        f"{title}: median {cuts[49] * 1e3:.0f} ms, 99th percentile {cuts[98] * 1e3:.0f} ms, of {len(delays)}"
    )


def measure(root: Path, scheduler: subprocess.Popen[str], options: argparse.Namespace) -> None:
    process, seconds = psutil.Process(scheduler.pid), options.seconds
    await_reload(scheduler, root / "log", 1)
    print(f"loading {options.jobs:,} jobs: {sum(process.cpu_times()[:2]):.1f} s of CPU")
    time.sleep(2)
    print(f"at rest: {cpu_over(process, seconds) / seconds:.2%} of a core")

    write_chain(
        root, "busy", ["schedule: FREQ=SECONDLY, catch_up: all, overlap: allow"] * options.rate, options
    )
    await_reload(scheduler, root / "log", 2)
    time.sleep(WARM_UP_SECONDS)
    since = time.time()
    print(f"firing: {cpu_over(process, seconds) / seconds / options.rate * 1e3:.1f} ms of CPU a run")
    scheduler.terminate()
    scheduler.wait()
    starts = "SELECT req_start_date, log_date FROM user_scheduler_job_log WHERE operation = 'CHAIN_START'"
    runs = [[datetime.fromisoformat(f"{text}Z").timestamp() for text in row] for row in query(root, starts)]
    steps = [list(map(float, line.split())) for line in (root / "began").read_text().splitlines()]
    for title, pairs in (("the run starts", runs), ("its step's shell has run `date`", steps)):
        report(title, [began - planned for planned, began in pairs if planned >= since])
    print(f"load {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--files", type=int, default=100)
    parser.add_argument("--rate", type=int, default=10, help="Firings a second, all at the same instant.")
    parser.add_argument("--seconds", type=int, default=30, help="Of each of the two measurements.")
    parser.add_argument(
        "--deadlines", action="store_true", help="Give every job one, so that it plans ahead."
    )
    options = parser.parse_args()
    month = (time.localtime().tm_mon + 5) % 12 + 1
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        (root / "chains").mkdir()
        for file in range(options.files):
            numbers = range(file, options.jobs, options.files)
            write_chain(
                root,
                f"c{file}",
                [f"schedule: '{n % 60} {n % 24} {n % 28 + 1} {month} *'" for n in numbers],
                options,
            )
        command = [sys.executable, "-m", "chainflow", "scheduler", "--workspace", scratch]
        with (root / "log").open("w") as log, subprocess.Popen(command, stderr=log, text=True) as scheduler:
            try:
                measure(root, scheduler, options)
            finally:
                scheduler.kill()


if __name__ == "__main__":
    main()

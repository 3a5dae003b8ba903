"""What runs cost while they only wait: `status` with thousands of them, and the scheduler that recovers and holds them.

python -m benchmarks.waiting [--runs N] [--steps N] [--rounds N] [--deadlines] [--seconds N] [--only NAME]...
"""

import argparse
import json
import resource
import signal
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from datetime import timedelta
from itertools import pairwise
from pathlib import Path
from typing import Any

import psutil

from benchmarks._copies import copy_rows
from benchmarks.scheduler import cpu_over, query
from chainflow.engine.runtime.ownership import this_process
from chainflow.protocols.environment import utc_now
from chainflow.scheduler.daemon import Scheduler
from chainflow.store.database import Store
from chainflow.store.queries import drivers, runs
from chainflow.workspace.folder import Folder

EVENT = {"wait": {"event": "paid", "key": "{{ n }}"}}
JOB = {"trigger": {"event": "order"}, "params": {"n": "{{ trigger.key }}"}, "max_run_duration": "1d"}
# What the runs wait for, as arguments of `empty_workspace`.
WAITS: dict[str, dict[str, Any]] = {
    "event": {},
    "file": {"first": {"wait": {"file": "paid/{{ n }}.csv"}}},
    "delay": {"start": "AFTER 23:00:00 START"},
    "pool": {"first": {"run": "sleep 86400", "pool": "single"}},
    "serial": {"serial": True},
    "deadline": {"deadline": {"within": "1d"}},
    "max_run_duration": {"jobs": {"orders": JOB}},
}


def chainflow(folder: Folder, *arguments: str) -> bytes:
    command = [sys.executable, "-m", "chainflow", *arguments, "--workspace", str(folder.root)]
    return subprocess.run(command, capture_output=True, check=True).stdout


def empty_workspace(
    root: Path, steps: int = 100, first: object = EVENT, start: str = "START", **keys: object
) -> Folder:
    """A workspace whose chain `order` waits for the event `paid` with the key `n`, and then runs a line of steps."""
    names = ["paid", *(f"s{number}" for number in range(1, steps))]
    chain = {
        "params": {"n": {"type": "int"}},
        "steps": {name: {"run": "true"} for name in names} | {"paid": first},
        "rules": [
            f"TRUE -> {start} paid",
            *(f"{before} SUCCEEDED -> START {after}" for before, after in pairwise(names)),
            f"{names[-1]} SUCCEEDED -> END",
            "OTHERWISE -> END 1",
        ],
    }
    (root / "chains").mkdir(parents=True, exist_ok=True)
    (root / "chains/order.yaml").write_text(json.dumps(chain | keys, indent=1))
    (root / "chainflow.yaml").write_text("pools: {single: 1}")
    return Folder(root)


def waiting_workspace(root: Path, count: int, steps: int = 100, **keys: Any) -> Folder:
    """That workspace with runs 1 to `count` waiting, as a scheduler that was stopped leaves them for the next.

    `chainflow event paid --key N` lets run N go on. The first run is real, and the rest are copies of its rows.
    """
    folder = empty_workspace(root, steps, **keys)
    chainflow(folder, "run", "orders" if "jobs" in keys else "order", "-p", "n=1", "--detach")
    with Store.open(folder.store) as store, closing(Scheduler(store, folder, 0, utc_now())) as scheduler:
        # Of a serial chain only one run may have begun, so there the copies are of one that has not.
        while not (keys.get("serial") or has_begun_to_wait(store)):
            scheduler.tick(utc_now())
    with closing(sqlite3.connect(folder.store)) as db, db:
        db.execute("UPDATE runs SET state = 'QUEUED', driver_id = NULL")
        db.execute("CREATE TEMP TABLE copies (n INTEGER PRIMARY KEY, source INTEGER)")
        db.executemany("INSERT INTO copies VALUES (?, 1)", ((n,) for n in range(2, count + 1)))
        params = """'{"n": "' || n || '"}'"""
        copy_rows(db, "instances", "id", key="n", identity=params)
        copy_rows(db, "runs", "id", instance_id="n", params=params)
        for table in ("run_steps", "attempts", "log"):
            copy_rows(db, table, "run_id")
        copy_rows(db, "watches", "run_id", occasion="n", params=params)
    return folder


def has_begun_to_wait(store: Store) -> bool:
    with store.read() as tx:
        return bool((run := runs.get(tx, 1)) and run.started_at)


def own_every_run(folder: Folder) -> None:
    """Stand in for a scheduler that has taken the runs up, for as long as this process lives."""
    driver = this_process("scheduler", utc_now())
    with Store.open(folder.store) as store, store.write() as tx:
        drivers.renew(tx, driver, utc_now() + timedelta(days=1))
        tx.exec_driver_sql("UPDATE runs SET state = 'RUNNING', driver_id = ?", (driver.id,))


def cpu_seconds(folder: Folder, *arguments: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    chainflow(folder, *arguments)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def compare_status(title: str, empty: Folder, full: Folder, rounds: int) -> None:
    for output in ("text", "json"):
        # The first round loads the files and fills the caches.
        _, *pairs = (
            [cpu_seconds(folder, "status", "--format", output) for folder in (empty, full)]
            for _ in range(1 + rounds)
        )
        none, many = (statistics.median(column) for column in zip(*pairs, strict=True))
        ratio = statistics.median(b / a for a, b in pairs)
        print(f"status as {output}, {title}: {many:.2f} s of CPU, against {none:.2f} s: {ratio:.2f} times")


def measure_scheduler(name: str, options: argparse.Namespace, root: Path) -> None:
    """Have a real scheduler recover the runs of one that was killed, hold them, and hand them back."""
    folder, notes = waiting_workspace(root, options.runs, options.steps, **WAITS[name]), root / "transactions"
    with closing(sqlite3.connect(folder.store)) as db, db:
        db.execute(
            "UPDATE runs SET driver_id = 'killed', state = CASE WHEN started_at THEN 'RUNNING' ELSE state END"
        )
    command = [sys.executable, "-m", "benchmarks._timed_store", notes, "scheduler", "--workspace", root]
    with (root / "log").open("w") as log, subprocess.Popen(command, stderr=log) as scheduler:
        try:
            process, began = psutil.Process(scheduler.pid), time.monotonic()
            while query(root, "SELECT 1 FROM runs WHERE ended_at IS NULL AND driver_id = 'killed' LIMIT 1"):
                assert scheduler.poll() is None, (root / "log").read_text()
                time.sleep(0.5)
            recovery = f"{time.monotonic() - began:.0f} s ({sum(process.cpu_times()[:2]):.0f} s of CPU)"
            time.sleep(2)
            share, memory = cpu_over(process, options.seconds) / options.seconds, process.memory_info().rss
            scheduler.terminate()
            time.sleep(1)
            scheduler.send_signal(signal.SIGINT)  # Which stops the step that fills the pool.
            scheduler.wait()
        finally:
            scheduler.kill()
    assert query(root, "SELECT count(*) FROM runs WHERE state = 'QUEUED'") == [
        (options.runs - (name == "pool"),)
    ]
    held, cpu = map(
        max, zip(*(map(float, line.split()) for line in notes.read_text().splitlines()), strict=True)
    )
    print(
        f"{name}: {share:.1%} of a core and {memory / 1e6:.0f} MB at rest; recovered in {recovery};"
        f" the longest transaction took {held:.2f} s ({cpu:.2f} s of CPU)",
        flush=True,
    )


def measure_status(options: argparse.Namespace, root: Path) -> None:
    keys = WAITS["deadline"] if options.deadlines else {}
    empty = empty_workspace(root / "empty", options.steps, **keys)
    full = waiting_workspace(root / "full", options.runs, options.steps, **keys)
    compare_status(f"{options.runs:,} runs and no scheduler", empty, full, options.rounds)
    own_every_run(full)
    compare_status(f"{options.runs:,} runs under a scheduler", empty, full, options.rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5000)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--deadlines", action="store_true", help="For `status`, give every run a deadline.")
    parser.add_argument(
        "--seconds", type=int, default=20, help="For how long a scheduler at rest is measured."
    )
    parser.add_argument("--only", action="append", choices=["status", *WAITS])
    options = parser.parse_args()
    for name in options.only or ["status", *WAITS]:
        with tempfile.TemporaryDirectory() as scratch:
            if name == "status":
                measure_status(options, Path(scratch))
            else:
                measure_scheduler(name, options, Path(scratch))


if __name__ == "__main__":
    main()

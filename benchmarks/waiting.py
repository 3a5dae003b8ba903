"""What runs cost while they only wait: `status` with thousands of them, against a store with none.

python -m benchmarks.waiting [--runs N] [--steps N] [--rounds N] [--deadlines]
"""

import argparse
import json
import resource
import sqlite3
import statistics
import subprocess
import sys
import tempfile
from contextlib import closing
from datetime import timedelta
from itertools import pairwise
from pathlib import Path

from benchmarks._copies import copy_rows
from chainflow.engine.runtime.ownership import this_process
from chainflow.protocols.environment import utc_now
from chainflow.scheduler.daemon import Scheduler
from chainflow.store.database import Store
from chainflow.store.queries import drivers, runs
from chainflow.workspace.folder import Folder


def chainflow(folder: Folder, *arguments: str) -> bytes:
    command = [sys.executable, "-m", "chainflow", *arguments, "--workspace", str(folder.root)]
    return subprocess.run(command, capture_output=True, check=True).stdout


def empty_workspace(root: Path, steps: int = 100, **keys: object) -> Folder:
    """A workspace whose chain `order` waits for the event `paid` with the key `n`, and then runs a line of steps."""
    names = ["paid", *(f"s{number}" for number in range(1, steps))]
    chain = {
        "params": {"n": {"type": "int"}},
        "steps": {name: {"run": "true"} for name in names}
        | {"paid": {"wait": {"event": "paid", "key": "{{ n }}"}}},
        "rules": [
            "TRUE -> START paid",
            *(f"{before} SUCCEEDED -> START {after}" for before, after in pairwise(names)),
            f"{names[-1]} SUCCEEDED -> END",
            "OTHERWISE -> END 1",
        ],
    }
    (root / "chains").mkdir(parents=True, exist_ok=True)
    (root / "chains/order.yaml").write_text(json.dumps(chain | keys, indent=1))
    return Folder(root)


def waiting_workspace(root: Path, count: int, steps: int = 100, **keys: object) -> Folder:
    """That workspace with runs 1 to `count` waiting, as a scheduler that was stopped leaves them for the next.

    `chainflow event paid --key N` lets run N go on. The first run is real, and the rest are copies of its rows.
    """
    folder = empty_workspace(root, steps, **keys)
    chainflow(folder, "run", "order", "-p", "n=1", "--detach")
    with Store.open(folder.store) as store, closing(Scheduler(store, folder, 1, utc_now())) as scheduler:
        while not has_begun_to_wait(store):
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
        return bool(runs.attempts_of(tx, 1))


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5000)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--deadlines", action="store_true", help="Give every run a deadline.")
    options = parser.parse_args()
    keys = {"deadline": {"within": "1d"}} if options.deadlines else {}
    with tempfile.TemporaryDirectory() as scratch:
        empty = empty_workspace(Path(scratch, "empty"), options.steps, **keys)
        full = waiting_workspace(Path(scratch, "full"), options.runs, options.steps, **keys)
        compare_status(f"{options.runs:,} runs and no scheduler", empty, full, options.rounds)
        own_every_run(full)
        compare_status(f"{options.runs:,} runs under a scheduler", empty, full, options.rounds)


if __name__ == "__main__":
    main()

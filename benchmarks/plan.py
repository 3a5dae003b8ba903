"""How well `plan` agrees with a real scheduler on a night of sleeping steps, and what it costs against `status`.

python -m benchmarks.plan [night] [clocked] [cost] [--seed N] [--chains N] [--rounds N]
"""

import argparse
import heapq
import json
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from functools import partial
from itertools import combinations, count, pairwise
from pathlib import Path
from random import Random
from typing import Any
from unittest.mock import patch

from benchmarks._copies import copy_rows
from benchmarks.scheduler import await_reload, query
from benchmarks.waiting import chainflow, cpu_seconds
from chainflow.api.admin.plan import get_plan
from chainflow.api.context import Context
from chainflow.api.serialize import to_json
from chainflow.engine.handlers.local_executor import LocalExecutor
from chainflow.engine.runtime.clock import Periodic
from chainflow.engine.runtime.tick import Tick
from chainflow.engine.state.run import LiveRun
from chainflow.executors.supervisor_pool import AttemptKey
from chainflow.protocols.attempts import Outcome
from chainflow.protocols.environment import utc_now
from chainflow.protocols.states import StepStatus
from chainflow.scheduler.daemon import Scheduler
from chainflow.store.database import Store
from chainflow.workspace.folder import Folder

NIGHT_CHAINS, SLOTS, POOL = 50, 8, 2
# For the scheduler to load the chains, and for the plan to be taken.
LEAD = timedelta(seconds=30)
HISTORY_DAYS = 30

SUCCESSES = "SELECT chain_name, started_at, ended_at FROM runs WHERE state = 'SUCCEEDED'"

Keys = dict[str, Any]
Row = tuple[str, ...]


def write_chain(
    folder: Folder, name: str, steps: list[Keys], *, is_parallel: bool = False, **keys: object
) -> None:
    names = [f"s{number}" for number in range(len(steps))]
    everyone = ", ".join(names)
    in_line = ["TRUE -> START s0", *(f"{a} SUCCEEDED -> START {b}" for a, b in pairwise(names))]
    rules = [f"TRUE -> START {everyone}"] if is_parallel else in_line
    chain = {
        "params": {"day": {"type": "date", "default": "{{ planned.date() }}"}},
        "steps": dict(zip(names, steps, strict=True)),
        "rules": [*rules, f"ALL({everyone}) SUCCEEDED -> END", "OTHERWISE -> END 1"],
    }
    folder.chains.mkdir(parents=True, exist_ok=True)
    (folder.chains / f"{name}.yaml").write_text(json.dumps(chain | keys, indent=1))


def write_night(folder: Folder, begins: datetime, chance: Random, size: int = NIGHT_CHAINS) -> None:
    """Ten feeds, and chains that need earlier ones: by a schedule, by `trigger: needs`, or as followers."""
    needed = []
    for number in range(size):
        spans = (round(chance.uniform(4, 16), 3) for _ in range(chance.randint(1, 3)))
        steps: list[Keys] = [{"run": f"sleep {span}", "takes": span} for span in spans]
        if chance.random() < 0.3:
            steps[-1]["pool"] = "db"
        at = begins + timedelta(seconds=chance.randrange(20))
        job: Keys = {"schedule": f"FREQ=DAILY;BYHOUR={at.hour};BYMINUTE={at.minute};BYSECOND={at.second}"}
        keys: Keys = {"serial": chance.random() < 0.1, "max_parallel": 2}
        if number % 10 == 9:
            job = {"trigger": {"job": f"j{chance.choice(needed)}"}}
        else:
            if number >= 10:
                keys["needs"] = [f"c{each}" for each in chance.sample(needed, chance.randint(1, 2))]
                job = chance.choice([job, {"trigger": "needs"}])
            needed.append(number)
        if number >= size * 0.6 and chance.random() < 0.4:
            keys["deadline"] = {"within": chance.randint(120, 240)}
        write_chain(
            folder, f"c{number}", steps, is_parallel=chance.random() < 0.3, jobs={f"j{number}": job}, **keys
        )
    folder.settings_file.write_text(f"timezone: UTC\npools: {{db: {POOL}}}")


def measure_night(folder: Folder, seed: int) -> None:
    begins = (utc_now() + LEAD).replace(microsecond=0)
    write_night(folder, begins, Random(seed))
    root, log = folder.root, folder.root / "log"
    command = [
        sys.executable,
        "-m",
        "chainflow",
        "scheduler",
        "--max-parallel",
        str(SLOTS),
        "--workspace",
        str(root),
    ]
    with log.open("w") as output, subprocess.Popen(command, stderr=output, text=True) as scheduler:
        try:
            await_reload(scheduler, log, 1)
            plan = json.loads(chainflow(folder, "plan", "--date", str(begins.date()), "--format", "json"))[
                "runs"
            ]
            assert utc_now() < begins, "the machine was too busy to take the plan before the night began"
            while len(runs := query(root, SUCCESSES)) < NIGHT_CHAINS:
                assert scheduler.poll() is None, log.read_text()
                time.sleep(2)
        finally:
            scheduler.terminate()
    report_night(plan, runs, begins)


def play_clocked_night(
    folder: Folder, seed: int, size: int = NIGHT_CHAINS
) -> tuple[list[Keys], list[Row], datetime]:
    """Have the scheduler play a night with its time passed in, and with steps that take just what they say.

    That leaves out the time to start a process, which is enough to turn a close race for a slot the other way.
    """
    begins = (utc_now() + timedelta(days=1)).replace(hour=2, minute=0, second=0, microsecond=0)
    write_night(folder, begins, Random(seed), size)
    now, numbers = begins - LEAD, count()
    events: list[tuple[datetime, int, Callable[[], None]]] = []

    def submit(executor: LocalExecutor, run: LiveRun, step: str, _: Tick) -> None:
        def end(tick: Tick) -> None:
            executor._context.slots.free(AttemptKey(run.id, step))
            tick.lock_for_update(run)
            run.end_attempt(step, Outcome(StepStatus.succeeded()), tick.now)

        ends_at = now + (run.definition(step).takes or timedelta())
        heapq.heappush(events, (ends_at, next(numbers), partial(executor._context.post, end)))

    with (
        patch.object(LocalExecutor, "submit", submit),
        patch("chainflow.api.admin.plan.utc_now", lambda: now),
        # So that everything which a scheduler looks for now and then is found at once.
        patch.object(Periodic, "is_due", lambda *_: True),
        Store.open(folder.store) as store,
        closing(Scheduler(store, folder, SLOTS, now)) as scheduler,
    ):
        scheduler.tick(now)
        plan = json.loads(json.dumps(to_json(get_plan(Context(folder), begins.date())), default=str))["runs"]
        events += [(begins + timedelta(seconds=second), next(numbers), lambda: None) for second in range(20)]
        while events:
            now, _, happen = heapq.heappop(events)
            happen()
            for _ in range(4):
                scheduler.tick(now)
    return plan, query(folder.root, SUCCESSES), begins


def report_night(plan: list[Keys], runs: list[Row], begins: datetime) -> None:
    for column, key in enumerate(("start", "finish"), 1):
        planned = {run["chain"]: datetime.fromisoformat(run[key]) - begins for run in plan}
        real = {row[0]: datetime.fromisoformat(row[column]).replace(tzinfo=UTC) - begins for row in runs}
        errors = sorted(abs(real[name] - planned[name]).total_seconds() for name in real)
        pairs = [(a, b) for a, b in combinations(real, 2) if planned[a] != planned[b]]
        in_order = sum((planned[a] < planned[b]) == (real[a] < real[b]) for a, b in pairs) / len(pairs)
        print(
            f"{key}: {in_order:.1%} of pairs in order; off by {statistics.median(errors):.1f} s in the median,"
            f" {errors[len(errors) * 9 // 10]:.1f} s at the 90th percentile and {errors[-1]:.1f} s at most;"
            f" the last was planned at {max(planned.values()).total_seconds():.1f} s"
            f" and came at {max(real.values()).total_seconds():.1f} s",
            flush=True,
        )


def write_estate(folder: Folder, size: int) -> None:
    """Nightly chains of three steps, each with two needs. A tenth have a deadline, and a tenth use a pool."""
    chance = Random(1)
    for number in range(size):
        steps: list[Keys] = [{"run": "true", "takes": chance.randint(10, 200)} for _ in range(3)]
        steps[1] |= {"pool": "db"} if number % 10 == 5 else {}
        keys: Keys = {"deadline": {"at": "06:00"}} if number % 10 == 0 else {}
        keys["needs"] = [f"c{each}" for each in chance.sample(range(number), min(number, 2))]
        job = {"schedule": f"{chance.randrange(60)} {chance.randrange(3)} * * *"}
        write_chain(folder, f"c{number}", steps, jobs={f"j{number}": job}, **keys)
    folder.settings_file.write_text("timezone: Europe/Berlin\npools: {db: 4}")


def add_history(folder: Folder, size: int) -> None:
    """Give each chain a month of runs up to today, as copies of a real one with noisy durations."""
    chainflow(folder, "run", "c0", "-p", f"day={date(2000, 1, 1)}")
    days = [utc_now().date() - timedelta(days=back) for back in reversed(range(HISTORY_DAYS))]
    rows = ((f"c{number}", str(day)) for day in days for number in range(size))
    with closing(sqlite3.connect(folder.store)) as db, db:
        db.execute("CREATE TEMP TABLE copies (n INTEGER PRIMARY KEY, source INTEGER, name TEXT, day TEXT)")
        db.executemany("INSERT INTO copies VALUES (?, 1, ?, ?)", ((n, *row) for n, row in enumerate(rows, 2)))
        params, night = """'{"day": "' || day || '"}'""", "day || ' 00:00:00.000000'"
        same = {"chain_name": "copies.name", "generation": "n"}
        copy_rows(
            db, "instances", "id", key="n", identity=params, business_date="day", success_run_id="n", **same
        )
        copy_rows(db, "runs", "id", instance_id="n", params=params, planned_at=night, **same)
        later = "datetime(day, (60 + (n * 7919 + t.position * 31) % 23) || ' seconds') || '.000000'"
        copy_rows(db, "run_steps", "run_id", started_at=night, ended_at=later)


def compare_cost(title: str, folder: Folder, rounds: int) -> None:
    chainflow(folder, "status")
    (folder.state / "plan-cache.json").unlink(missing_ok=True)
    first, *later = (
        [cpu_seconds(folder, command) for command in ("status", "plan")] for _ in range(1 + rounds)
    )
    status, plan = (statistics.median(column) for column in zip(*later, strict=True))
    runs = json.loads(chainflow(folder, "plan", "--format", "json"))["runs"]
    print(
        f"{title}: {plan:.2f} s of CPU against {status:.2f} s, {statistics.median(b / a for a, b in later):.1f} times;"
        f" the first took {first[1]:.1f} s, {first[1] / status:.1f} times;"
        f" {sum(bool(run['finish']) for run in runs):,} of {len(runs):,} runs have a finish",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["night", "clocked", "cost"])
    parser.add_argument(
        "--seed", type=int, action="append", help="Of a night. Repeatable. [default: 1, 2 and 3]"
    )
    parser.add_argument("--chains", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for seed in options.seed or (1, 2, 3):
            if "night" in options.parts:
                print(f"night {seed}, with real processes")
                measure_night(Folder(Path(scratch, f"night{seed}")), seed)
            if "clocked" in options.parts:
                print(f"night {seed}, with the time passed in")
                report_night(*play_clocked_night(Folder(Path(scratch, f"clocked{seed}")), seed))
        if "cost" in options.parts:
            write_estate(folder := Folder(Path(scratch, "estate")), options.chains)
            add_history(folder, options.chains)
            compare_cost(f"{options.chains:,} chains with {HISTORY_DAYS} runs each", folder, options.rounds)


if __name__ == "__main__":
    main()

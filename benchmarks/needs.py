"""What needs cost at run time: how soon a dependent starts, what a success costs, and `grid` against `status`.

python -m benchmarks.needs [latency] [success] [grid] [--chains N] [--rounds N]
"""

import argparse
import json
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import date, datetime, timedelta
from itertools import pairwise
from pathlib import Path

from benchmarks import needs_proof
from benchmarks._copies import copy_rows
from benchmarks.scheduler import report
from benchmarks.waiting import chainflow, cpu_seconds
from chainflow.engine.launch.open import RunRequest, open_run, prepare
from chainflow.protocols.environment import utc_now
from chainflow.scheduler.daemon import Scheduler
from chainflow.store.database import Store
from chainflow.workspace.files import Workspace
from chainflow.workspace.folder import Folder

NOTHING = {"run": "true", "skip": True}
# The measured runs are for the dates after this one, and the copies for those before it.
TODAY = date(2030, 1, 1)
THREE_YEARS = 1096
DEPENDENTS = 10


def write_chain(folder: Folder, name: str, step: object = NOTHING, **keys: object) -> None:
    chain = {
        "params": {"day": {"type": "date", "default": "{{ planned.date() }}"}},
        "dates": "FREQ=DAILY",
        "steps": {"s": step},
        "rules": ["TRUE -> START s", "s COMPLETED -> END s.ERROR_CODE"],
    }
    folder.chains.mkdir(parents=True, exist_ok=True)
    (folder.chains / f"{name}.yaml").write_text(json.dumps(chain | keys))


def queue(folder: Folder, store: Store, names: list[str], day: date) -> None:
    """Open runs as `run --detach` does, without a process for each."""
    workspace, now = Workspace(folder), utc_now()
    with store.write() as tx:
        for name in names:
            request = RunRequest(
                chain=workspace.chain_named(name),
                given={"day": day},
                planned=now,
                user="u",
                workspace=workspace,
            )
            open_run(tx, prepare(tx, request, now), now)


def query(folder: Folder, sql: str) -> list[tuple[object, ...]]:
    with closing(sqlite3.connect(folder.store, timeout=30)) as db:
        return db.execute(sql).fetchall()


def copy_back(folder: Folder, rows: list[tuple[int, str, date]]) -> None:
    """Add a copy of the run and the instance `source`, which have one id, for each source, chain and date."""
    with closing(sqlite3.connect(folder.store)) as db, db:
        (last,) = db.execute("SELECT max(id) FROM runs").fetchone()
        db.execute("CREATE TEMP TABLE copies (n INTEGER PRIMARY KEY, source INTEGER, name TEXT, day TEXT)")
        numbered = ((last + n, source, name, str(day)) for n, (source, name, day) in enumerate(rows, 1))
        db.executemany("INSERT INTO copies VALUES (?, ?, ?, ?)", numbered)
        params, named = """'{"day": "' || day || '"}'""", {"chain_name": "copies.name"}
        dated = {"business_date": "day", "success_run_id": "CASE WHEN t.outcome IS NOT NULL THEN n END"}
        copy_rows(db, "instances", "id", key="n", identity=params, **dated, **named)
        copy_rows(db, "runs", "id", instance_id="n", params=params, **named)
        copy_rows(db, "instance_summaries", "instance_id", run_id="n")
        copy_rows(db, "run_needs", "run_id", instance_id="n", business_date="day")
        copy_rows(db, "watches", "run_id", occasion="n", params=params, **named)
        for table in ("run_steps", "log"):
            copy_rows(db, table, "run_id")


@contextmanager
def scheduler_in_process(folder: Folder) -> Iterator[tuple[Store, Scheduler]]:
    with Store.open(folder.store) as store, closing(Scheduler(store, folder, 1, utc_now())) as scheduler:
        scheduler.tick(utc_now())
        yield store, scheduler


def latency(scratch: Path, options: argparse.Namespace) -> None:
    """A real scheduler runs a line of chains, each of which needs the one before."""
    line, days = [f"c{number}" for number in range(21)], range(1 + options.rounds)
    with line_of_chains(scratch / "waiting", line, "a waiting run") as (folder, store, await_end):
        for number in days:
            queue(folder, store, line, TODAY + timedelta(days=number))
            await_end()
    with line_of_chains(scratch / "trigger", line, "trigger: needs", is_triggered=True) as (
        folder,
        store,
        await_end,
    ):
        for number in days:
            queue(folder, store, line[:1], TODAY + timedelta(days=number))
            await_end()
    with line_of_chains(scratch / "apart", line[:2], "a run freed by another process") as (
        folder,
        store,
        await_end,
    ):
        for number in range(1 + 3 * options.rounds):
            queue(folder, store, line[1:2], day := TODAY + timedelta(days=number))
            chainflow(folder, "run", line[0], "-p", f"day={day}")
            await_end()


@contextmanager
def line_of_chains(
    root: Path, line: list[str], title: str, *, is_triggered: bool = False
) -> Iterator[tuple[Folder, Store, Callable[[], object]]]:
    """Yield a workspace under a scheduler, and a function that waits for the line's end. Then report the delays."""
    folder, step = Folder(root), {"shell": 'echo "$CHAINFLOW_PARAM_DAY $(date +%s.%N)" >> marks'}
    write_chain(folder, line[0], step)
    for before, name in pairwise(line):
        write_chain(
            folder,
            name,
            step,
            needs=[before],
            jobs={f"{name}_job": {"trigger": "needs"}} if is_triggered else {},
        )
    command = [sys.executable, "-m", "chainflow", "scheduler", "--workspace", str(root)]
    with (
        Store.open(folder.store) as store,
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as daemon,
    ):
        try:
            next(text for text in daemon.stderr if "watching" in text)
            yield (
                folder,
                store,
                lambda: next(text for text in daemon.stderr if f"of {line[-1]} SUCCEEDED" in text),
            )
        finally:
            daemon.terminate()
    # The first day pays for imports, and for starting the process that supervises steps.
    runs = query(
        folder, "SELECT business_date, start_date, end_date FROM user_scheduler_instances ORDER BY 1, 2"
    )
    starts = [
        (datetime.fromisoformat(after[1]) - datetime.fromisoformat(before[2])).total_seconds()
        for before, after in pairwise(runs[len(line) :])
        if before[0] == after[0]
    ]
    marks = [text.split() for text in (root / "marks").read_text().splitlines()[len(line) :]]
    steps = [float(after[1]) - float(before[1]) for before, after in pairwise(marks) if before[0] == after[0]]
    report(f"{title}, from the success to the start", starts)
    report(f"{title}, from one step's `date` to the next's", steps)


def success_workspace(root: Path, waiting: int, days_of_history: int) -> Folder:
    """A feed, its dependents, and a report on them all. Some runs wait for dates that never come."""
    folder, names = Folder(root), [f"d{number}" for number in range(DEPENDENTS)]
    write_chain(folder, "feed")
    write_chain(folder, "report", needs=names, jobs={"report_job": {"trigger": "needs"}})
    for name in names:
        write_chain(folder, name, needs=[{"chain": "feed", "timeout": "9d"}])
    with scheduler_in_process(folder) as (store, scheduler):
        run_a_day(folder, store, scheduler, TODAY)
        done = query(folder, "SELECT id, chain_name FROM runs")
        queue(folder, store, names, TODAY - timedelta(days=1))
    queued = query(folder, "SELECT id, chain_name FROM runs WHERE ended_at IS NULL")
    past = [
        TODAY - timedelta(days=2 + number) for number in range(waiting // DEPENDENTS - 1 + days_of_history)
    ]
    history, stuck = past[:days_of_history], past[days_of_history:]
    copy_back(
        folder,
        [(*run, day) for runs, days in ((done, history), (queued, stuck)) for day in days for run in runs],
    )
    return folder


def run_a_day(folder: Folder, store: Store, scheduler: Scheduler, day: date) -> float:
    """Return the CPU time of the feed's success and of all that follows from it, up to the report's."""
    queue(folder, store, [*(f"d{number}" for number in range(DEPENDENTS)), "feed"], day)
    # The scheduler looks for queued runs twice a second, by the time that it is told.
    now = utc_now() + timedelta(seconds=(day - TODAY).days + 1)
    began = time.process_time()
    for _ in range(4):
        scheduler.tick(now)
    seconds = time.process_time() - began
    state = f"SELECT outcome FROM instances WHERE chain_name = 'report' AND business_date = '{day}'"
    assert query(folder, state) == [("SUCCEEDED",)]
    return seconds


def success(scratch: Path, options: argparse.Namespace) -> None:
    cases = {
        "50 waiting runs": (50, 0),
        "5,000 waiting runs": (5000, 0),
        "three years of history": (50, THREE_YEARS),
    }
    folders = [success_workspace(scratch / title, *sizes) for title, sizes in cases.items()]
    with ExitStack() as stack:
        running = [(folder, *stack.enter_context(scheduler_in_process(folder))) for folder in folders]
        days = (TODAY + timedelta(days=number) for number in range(1, 2 + 6 * options.rounds))
        _, *rounds = ([run_a_day(*each, day) for each in running] for day in days)
    for index, title in enumerate(cases):
        each = statistics.median(times[index] for times in rounds) / (DEPENDENTS + 2)
        ratio = statistics.median(times[index] / times[0] for times in rounds)
        print(f"a run with {title}: {each * 1e3:.1f} ms of CPU: {ratio:.2f} times")


def grid_workspace(root: Path, estate: str, size: int) -> Folder:
    """Chains with three needs each, and a success with a deadline for every one of the last 31 dates."""
    needs_proof.write(root, needs_proof.ESTATES[estate], size, with_needs=True)
    folder = Folder(root)
    write_chain(folder, "source", deadline={"within": "1h"})
    chainflow(folder, "run", "source")
    (folder.chains / "source.yaml").unlink()
    days = [date.today() - timedelta(days=number) for number in range(-1, 32)]  # noqa: DTZ011
    copy_back(folder, [(1, f"c{number}", day) for day in days for number in range(size)])
    chainflow(folder, "status")
    return folder


def grid(scratch: Path, options: argparse.Namespace) -> None:
    for estate in ("alike", "varied"):
        folder = grid_workspace(scratch / estate, estate, options.chains)
        cold, status = cpu_seconds(folder, "grid"), cpu_seconds(folder, "status")
        print(
            f"{estate}: the first grid after an edit: {cold:.2f} s of CPU: {cold / status:.1f} times status"
        )
        compare_grid(f"{estate}, as text", folder, options.rounds, "--all")
        compare_grid(f"{estate}, as JSON", folder, options.rounds, "--format", "json")
        with closing(sqlite3.connect(folder.store)) as db, db:
            db.execute("UPDATE instances SET business_date = NULL WHERE id % 97 = 0")
        compare_grid(f"{estate}, with one date in a hundred missing", folder, options.rounds)
        shutil.rmtree(folder.root)


def compare_grid(title: str, folder: Folder, rounds: int, *arguments: str) -> None:
    pairs = [
        [cpu_seconds(folder, command, *arguments) for command in ("status", "grid")] for _ in range(rounds)
    ]
    status, seconds = (statistics.median(column) for column in zip(*pairs, strict=True))
    ratio = statistics.median(b / a for a, b in pairs)
    print(f"{title}: {seconds:.2f} s of CPU, against {status:.2f} s: {ratio:.2f} times", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (latency, success, grid)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    parser.add_argument("--chains", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.parts) - parts.keys():
        parser.error(f"there is no part '{min(unknown)}'.")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.parts or parts:
            parts[name](Path(scratch), options)


if __name__ == "__main__":
    main()

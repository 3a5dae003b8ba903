"""Whether a page costs the same with 100,000 runs in the store as with 1,000.

python -m benchmarks.web [--rounds N] [--runs N]
"""

import argparse
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from flask.testing import FlaskClient
from sqlalchemy import Engine, event

from benchmarks._copies import copy_rows
from chainflow.web.access import Role, Tokens
from chainflow.web.address import Address
from chainflow.web.app import Site, create_app
from chainflow.workspace.folder import Folder

FEW = 1000
FAILS_ONE_IN = 20
CHAIN = """
params:
  day: {type: str, default: "{{ planned.date() }}"}
  code: {type: int, default: 0, identifying: false}
deadline: {within: 1h}
steps:
  extract: {run: "true"}
  load: {run: [sh, -c, "exit {{ code }}"]}
rules: [TRUE -> START extract, extract SUCCEEDED -> START load, load SUCCEEDED -> END, %s]
jobs:
  %s_job: {schedule: "FREQ=DAILY;BYHOUR=2"}
"""
# `busy` gets the history. The only run of `rare` lies under all of it, where a query with no index finds it last.
PAGES = (
    *("/", "/runs", "/runs?chain=rare", "/runs?job=rare_job", "/runs?before=500"),
    *("/runs/1", "/runs/busy", "/runs/busy/steps/load", "/runs/3/restart"),
    *("/chains", "/chains/busy", "/chains/rare", "/jobs", "/jobs/busy_job", "/jobs/rare_job"),
    *("/api/v1/status", "/metrics"),
)


def workspace(root: Path, runs: int) -> Folder:
    """Three real runs: a stall, a success and a failure. The rest are copies of the last two."""
    (root / "chains").mkdir(parents=True)
    (root / "chains/rare.yaml").write_text(CHAIN % ("extract FAILED -> END 1", "rare"))
    (root / "chains/busy.yaml").write_text(CHAIN % ("OTHERWISE -> END 1", "busy"))
    for job, day, code in (("rare_job", "a", 1), ("busy_job", "b", 0), ("busy_job", "c", 1)):
        command = [sys.executable, "-m", "chainflow", "run", job, "-p", f"day={day}", "-p", f"code={code}"]
        subprocess.run([*command, "--workspace", root], capture_output=True)
    folder = Folder(root)
    with closing(sqlite3.connect(folder.store)) as db, db:
        db.execute("CREATE TEMP TABLE copies (n INTEGER PRIMARY KEY, source INTEGER)")
        db.executemany(
            "INSERT INTO copies VALUES (?, ?)",
            ((n, 2 if n % FAILS_ONE_IN else 3) for n in range(4, runs + 1)),
        )
        copy_rows(db, "instances", "id", key="n")
        copy_rows(db, "runs", "id", instance_id="n")
        for table in ("run_steps", "attempts", "log"):
            copy_rows(db, table, "run_id")
        copy_rows(db, "watches", "run_id", occasion="n", ring_at="NULL")
        db.execute(
            "INSERT INTO log (at, operation, job_name, info) SELECT at, 'SKIPPED', 'busy_job', 'it overlapped'"
            " FROM copies, (SELECT at FROM log LIMIT 1) WHERE n % 10 = 0"
        )
        assert db.execute("SELECT count(*) FROM runs").fetchone() == (runs,)
    return folder


def client_for(folder: Folder) -> FlaskClient:
    tokens = Tokens.pop_from({})
    client = create_app(Site(folder, Address("127.0.0.1", 0), tokens)).test_client()
    client.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {tokens.by_role[Role.OPERATOR]}"
    client.get(f"/?token={tokens.by_role[Role.OPERATOR]}")
    return client


def seconds(client: FlaskClient, page: str) -> float:
    start = time.process_time()
    response = client.get(page)
    assert response.status_code == 200, (page, response.text)
    return time.process_time() - start


def instructions(client: FlaskClient, page: str) -> int:
    """How many SQLite carries out for the page. Unlike a time, it is the same on a busy machine."""
    ticks: list[None] = []

    def count(connection: sqlite3.Connection, *_: object) -> None:
        connection.set_progress_handler(lambda: ticks.append(None), 1)

    event.listen(Engine, "connect", count)
    client.get(page)
    event.remove(Engine, "connect", count)
    return len(ticks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--runs", type=int, default=100_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        clients = [
            client_for(workspace(Path(scratch, name), runs))
            for name, runs in (("a", FEW), ("b", options.runs))
        ]
        print(
            f"{'CPU ms with this many runs':<28}{FEW:>9,}{options.runs:>9,}{'ratio':>7}{'ratio of SQL work':>19}"
        )
        for page in PAGES:
            # The first round fills the caches.
            _, *rounds = ([seconds(client, page) for client in clients] for _ in range(1 + options.rounds))
            few, many = (1000 * statistics.median(column) for column in zip(*rounds, strict=True))
            ratio = statistics.median(b / a for a, b in rounds)
            less, more = (instructions(client, page) for client in clients)
            print(f"{page:<28}{few:>9.1f}{many:>9.1f}{ratio:>7.2f}{more / less:>19.2f}")


if __name__ == "__main__":
    main()

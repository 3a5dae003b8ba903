"""Whether a page costs the same with 2,000 chains and 100,000 runs as with 25 chains and 1,250 runs.

python -m benchmarks.web [--rounds N] [--chains N] [--runs N] [--keep FOLDER] [--profile] [PAGE...]
"""

import argparse
import cProfile
import pstats
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from datetime import timedelta
from pathlib import Path

from flask.testing import FlaskClient

from benchmarks._copies import copy_rows
from chainflow.engine.launch.verdict_cache import release
from chainflow.protocols.environment import utc_now
from chainflow.protocols.states import Verdict
from chainflow.store.database import Store
from chainflow.store.queries import definitions
from chainflow.web.access import Role, Tokens
from chainflow.web.address import Address
from chainflow.web.app import Site, create_app
from chainflow.workspace.files import Workspace
from chainflow.workspace.folder import Folder

FEW_CHAINS, FEW_RUNS = 25, 1250
FAILS_ONE_IN = 19
CHAIN = """\
owner: team_{team}
tags: [tier_{tier}]
{needs}
params:
  day: {{type: date, default: "{{{{ planned.date() }}}}"}}
  code: {{type: int, default: 0, identifying: false}}
deadline: {{within: 1h}}
steps:
  extract: {{run: "true"}}
  load: {{run: [sh, -c, "exit {{{{ code }}}}"]}}
rules: [TRUE -> START extract, extract SUCCEEDED -> START load, load SUCCEEDED -> END, OTHERWISE -> END 1]
jobs:
  {name}_job: {{schedule: "FREQ=DAILY;BYHOUR=2"}}
"""
WEEKS_AGO = utc_now().date() - timedelta(weeks=3)
# The runs of `rare` lie under all the others, where a query with no index finds them last.
PAGES = (
    *("/", "/runs", "/runs?before=500", "/runs?chain=rare", "/runs?job=rare_job", "/runs?state=failed"),
    *("/runs?state=dead", "/runs?owner=team_1", "/runs?q=chain_000", f"/runs?to={WEEKS_AGO}"),
    *(
        f"/runs?state=failed&to={WEEKS_AGO}",
        f"/runs?from={WEEKS_AGO}&to={WEEKS_AGO}",
        f"/runs?param=day={WEEKS_AGO}",
    ),
    *("/runs/1", "/runs/2", "/runs/2/steps/load", "/runs/2/rejects", "/runs/2/restart"),
    *("/chains", "/chains?q=chain", "/chains?state=succeeded", "/chains/chain_0003", "/chains/rare"),
    *("/jobs", "/jobs?q=chain", "/jobs?state=scheduled", "/jobs/chain_0003_job", "/jobs/rare_job"),
    *("/grid", f"/grid/chain_0003/{WEEKS_AGO}", "/needs", "/plan"),
    *("/api/v1/status", "/metrics"),
)


def workspace(root: Path, chains: int, runs: int) -> Folder:
    """Make a workspace, unless it was kept. Every fourth chain needs the one before it."""
    folder = Folder(root.resolve())
    if root.exists():
        return folder
    (root / "chains").mkdir(parents=True)
    (root / "chains/rare.yaml").write_text(CHAIN.format(name="rare", team=0, tier=0, needs=""))
    for day, code in (("2020-01-01", 0), ("2020-01-02", 1)):
        command = [
            sys.executable,
            "-m",
            "chainflow",
            "run",
            "rare_job",
            "-p",
            f"day={day}",
            "-p",
            f"code={code}",
        ]
        subprocess.run([*command, "--workspace", root], capture_output=True)
    for number in range(chains):
        name, needs = f"chain_{number:04}", f"needs: [chain_{number - 1:04}]" if number % 4 == 3 else ""
        text = CHAIN.format(name=name, team=number % 20, tier=number % 3, needs=needs)
        (root / f"chains/{name}.yaml").write_text(text)
    files = Workspace(folder)
    # Each chain is proved once in its life, which is not what is measured here.
    with Store.open(folder.store) as store, store.write() as tx:
        for file in files.chain_files:
            definitions.save_verdict(tx, files.chain(file).digest, release(), Verdict.PROVED, None)
    add_history(folder, chains, runs)
    return folder


def add_history(folder: Folder, chains: int, runs: int) -> None:
    """Give each chain a run a day, as copies of the real success and failure. The failures were given up."""

    def earlier(*columns: str) -> dict[str, str]:
        return {column: f"datetime(t.{column}, ago) || '.000000'" for column in columns}

    def copy(n: int) -> tuple[int, int, str, str]:
        return n, 1 if n % FAILS_ONE_IN else 2, f"chain_{n % chains:04}", f"-{1 + (runs - n) // chains} days"

    day, times = "date('now', ago)", earlier("planned_at", "created_at", "started_at", "ended_at")
    identity = f"""'{{"day": "' || {day} || '"}}'"""
    names = {"chain_name": "chain", "job_name": "chain || '_job'"}
    with closing(sqlite3.connect(folder.store)) as db, db:
        db.execute("CREATE TEMP TABLE copies (n INTEGER PRIMARY KEY, source INTEGER, chain TEXT, ago TEXT)")
        db.executemany("INSERT INTO copies VALUES (?, ?, ?, ?)", map(copy, range(3, runs + 1)))
        done = {
            "outcome": "coalesce(outcome, 'ABANDONED')",
            "success_run_id": "CASE source WHEN 1 THEN n END",
        }
        copy_rows(db, "instances", "id", key="n", identity=identity, business_date=day, **done, **names)
        copy_rows(db, "instance_summaries", "instance_id", run_id="n", **times)
        copy_rows(db, "runs", "id", instance_id="n", params=identity, **times, **names)
        for table in ("run_steps", "attempts"):
            copy_rows(db, table, "run_id", **times)
        copy_rows(db, "log", "run_id", **earlier("at"), **times, **names)
        copy_rows(
            db,
            "watches",
            "run_id",
            occasion="n",
            ring_at="NULL",
            **earlier("due_at", "met_at"),
            **times,
            **names,
        )
        # With a deadline in danger, only the small workspace would be planned whole, which would flatter the ratio.
        db.execute("DELETE FROM watches WHERE met_at IS NULL")
        assert db.execute("SELECT count(*) FROM runs").fetchone() == (runs,)


def client_for(folder: Folder) -> FlaskClient:
    tokens = Tokens.pop_from({})
    client = create_app(Site(folder, Address("127.0.0.1", 0), tokens)).test_client()
    client.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {tokens.by_role[Role.OPERATOR]}"
    client.get(f"/?token={tokens.by_role[Role.OPERATOR]}")
    return client


def measure(client: FlaskClient, page: str) -> tuple[float, int]:
    """Return the CPU seconds of the thread that answers, and the size of the answer."""
    start = time.thread_time()
    response = client.get(page)
    assert response.status_code == 200, (page, response.text)
    return time.thread_time() - start, len(response.data)


def print_profile(client: FlaskClient, page: str) -> None:
    with cProfile.Profile() as profile:
        measure(client, page)
    pstats.Stats(profile).sort_stats("cumulative").print_stats("chainflow/", 22)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", default=PAGES)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--chains", type=int, default=2000)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument(
        "--keep", type=Path, help="Where to build the workspaces, or find them from last time."
    )
    parser.add_argument("--profile", action="store_true", help="Say where a page's time goes, if it misses.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sizes = (FEW_CHAINS, FEW_RUNS), (options.chains, options.runs)
        place = options.keep or Path(scratch)
        clients = [client_for(workspace(place / f"{chains} {runs}", chains, runs)) for chains, runs in sizes]
        print(f"{'CPU ms':<44}{'small':>8}{'large':>8}{'ratio':>7}{'ratio of size':>15}{'first, large':>14}")
        for page in options.pages:
            # The first round fills the caches.
            first, *rounds = (
                [measure(client, page) for client in clients] for _ in range(1 + options.rounds)
            )
            small, large = (1000 * statistics.median(each[side][0] for each in rounds) for side in (0, 1))
            ratio = statistics.median(b / a for (a, _), (b, _) in rounds)
            size, cold = first[1][1] / first[0][1], 1000 * first[1][0]
            print(f"{page:<44}{small:>8.1f}{large:>8.1f}{ratio:>7.2f}{size:>15.2f}{cold:>14.0f}", flush=True)
            if options.profile and ratio > 2:
                print_profile(clients[1], page)


if __name__ == "__main__":
    main()

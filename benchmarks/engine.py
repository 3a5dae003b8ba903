"""The engine against DBOS, Luigi and the floor, interleaved. Each figure is the median of its rounds.

python benchmarks/engine.py [--rounds N] [--peers DIR] [--only NAME]...
"""

import argparse
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import pairwise
from pathlib import Path

import psutil

PEERS = ("dbos==3.9.0", "luigi==3.8.1")
STEPS = 2000
ENVIRONMENT = {
    **{name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"},
    "OTEL_SDK_DISABLED": "true",
    "DO_NOT_TRACK": "1",
}
CHAINFLOW = str(Path(sys.executable).with_name("chainflow"))


class Workspace:
    """A chain of no-op steps, run once already so that its store and its verdict exist."""

    def __init__(self, root: Path, shape: str, count: int, step: str = "{python: 'work:nothing'}") -> None:
        self.root = Path(tempfile.mkdtemp(dir=root))
        names = [f"s{number}" for number in range(count)]
        if shape == "line":
            rules = [f"{before} SUCCEEDED -> START {after}" for before, after in pairwise(names)]
            rules = ["TRUE -> START s0", *rules]
        else:
            rules = [f"TRUE -> START {', '.join(names)}", "ALL(s*) SUCCEEDED -> START join"]
            names.append("join")
        rules += [f"{names[-1]} SUCCEEDED -> END", "OTHERWISE -> END 1"]
        self.count = len(names)
        (self.root / "chains").mkdir()
        lines = [
            "steps:",
            *(f"  {name}: {step}" for name in names),
            "rules: |",
            *(f"  {rule}" for rule in rules),
        ]
        (self.root / "chains/c.yaml").write_text("\n".join(lines))
        (self.root / "work.py").write_text("def nothing(): pass\n")
        self.command("run", "c")

    def command(self, *words: str) -> float:
        return timed([CHAINFLOW, *words], self.root)

    def run(self) -> float:
        """From opening the run to its end, as the store has them, once the store shows that each step ran."""
        self.command("run", "c")
        return self._last_run()

    def whole_run(self) -> float:
        """The whole command, which also reads the chain and reports on the run."""
        seconds = self.command("run", "c")
        self._last_run()
        return seconds

    def _last_run(self) -> float:
        ((run, seconds),) = self.sql(
            "SELECT id, (julianday(ended_at) - julianday(created_at)) * 86400 FROM runs ORDER BY id DESC LIMIT 1"
        )
        assert self.sql(f"SELECT count(*) FROM attempts WHERE run_id = {run} AND state = 'SUCCEEDED'") == [
            (self.count,)
        ]
        return seconds

    def commits(self) -> int:
        """A turn stamps all that it records with one time, and is one commit."""
        self.run()
        last = "run_id = (SELECT max(id) FROM runs)"
        moments = (
            f"SELECT started_at FROM attempts WHERE {last} UNION SELECT ended_at FROM attempts WHERE {last}"
        )
        return len(self.sql(moments))

    def peak_megabytes(self) -> float:
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with psutil.Popen([CHAINFLOW, "run", "c"], cwd=self.root, env=ENVIRONMENT, **quiet) as process:
            peak = 0
            while process.poll() is None:
                peak = max(peak, process.memory_info().rss)
                time.sleep(0.02)
        return peak / 1e6

    def fill_history(self, attempts: int) -> None:
        """Copies of the one real run, each an instance of its own."""
        copies = (
            f"WITH RECURSIVE n(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM n LIMIT {attempts // self.count})"
        )
        numbered = {"id": "n", "instance_id": "n", "run_id": "n", "key": "'copy' || n"}
        for table in ("instances", "runs", "run_steps", "attempts", "log"):
            columns = [
                row[1] for row in self.sql(f"PRAGMA table_info({table})") if (table, row[1]) != ("log", "id")
            ]
            values = ", ".join(numbered.get(column, column) for column in columns)
            self.sql(
                f"INSERT INTO {table} ({', '.join(columns)}) {copies} SELECT {values} FROM n CROSS JOIN {table}"
            )

    def sql(self, statement: str) -> list:
        with closing(sqlite3.connect(self.root / ".chainflow/state.db")) as store, store:
            return store.execute(statement).fetchall()


class Bench:
    def __init__(self, root: Path, peers: Path, rounds: int) -> None:
        self.root, self.peers, self.rounds = root, peers, rounds
        if not peers.exists():
            subprocess.run([sys.executable, "-m", "venv", peers], check=True)
            subprocess.run([peers / "bin/pip", "install", "--quiet", *PEERS], check=True)

    def peer(self, name: str, shape: str, count: int) -> float:
        folder = tempfile.mkdtemp(dir=self.root)
        done = subprocess.run(
            self._peer(name, shape, count), cwd=folder, env=ENVIRONMENT, capture_output=True
        )
        assert done.returncode == 0, done.stderr.decode()
        return float(done.stdout.split()[-1])

    def compare(
        self, title: str, unit: float, ours: Callable[[], float], **others: Callable[[], float]
    ) -> None:
        """`unit` turns seconds into the milliseconds that are printed."""
        rounds = [
            {"chainflow": ours(), **{n: other() for n, other in others.items()}} for _ in range(self.rounds)
        ]
        print(f"{title}: {statistics.median(each['chainflow'] for each in rounds) * unit:.2f} ms")
        for name in others:
            ratios = sorted(each["chainflow"] / each[name] for each in rounds)
            middle, theirs = (
                statistics.median(ratios),
                statistics.median(each[name] for each in rounds) * unit,
            )
            print(
                f"  {name}: {theirs:.2f} ms; we take {middle:.3f} of that ({ratios[0]:.3f} to {ratios[-1]:.3f}),"
                f" or are {1 / middle:.1f} times as fast",
                flush=True,
            )

    def line(self) -> None:
        ours, one_step = Workspace(self.root, "line", STEPS), Workspace(self.root, "line", 1)
        self.compare(
            f"a line of {STEPS:,} Python steps, a step",
            1000 / STEPS,
            # Neither side counts the start of its program.
            lambda: ours.whole_run() - one_step.whole_run(),
            dbos=lambda: self.peer("dbos", "line", STEPS),
            luigi=lambda: self.peer("luigi", "line", STEPS),
            one_commit=lambda: floor(self.root, STEPS),
        )
        print(f"  commits: {ours.commits():,}")

    def fan(self) -> None:
        ours = Workspace(self.root, "fan", STEPS)
        self.compare(
            f"{STEPS:,} parallel Python steps and a join, a step",
            1000 / STEPS,
            ours.run,
            dbos=lambda: self.peer("dbos", "fan", STEPS),
            luigi=lambda: self.peer("luigi", "fan", STEPS),
        )
        print(f"  commits: {ours.commits():,}")

    def commands(self) -> None:
        ours = Workspace(self.root, "line", 1000, "{run: 'true'}")
        self.compare("a line of `true`, a step", 1, ours.run, floor=lambda: floor(self.root, 1000, ["true"]))

    def scale(self) -> None:
        large, small = Workspace(self.root, "line", 10_000), Workspace(self.root, "line", 1000)
        self.compare("a line of 10,000, a step", 1, lambda: large.run() / 10, a_line_of_1000=small.run)
        print(f"  the driver's peak: {large.peak_megabytes():.0f} MB")

    def start(self) -> None:
        ours, folder = Workspace(self.root, "line", 1), Path(tempfile.mkdtemp(dir=self.root))
        dbos = self._peer("dbos", "line", 1)
        timed(dbos, folder)
        self.compare(
            "a one-step run", 1000, lambda: ours.command("run", "c"), dbos=lambda: timed(dbos, folder)
        )
        luigi = [self.peers / "bin/luigi", "--help"]
        self.compare("--help", 1000, lambda: ours.command("--help"), luigi=lambda: timed(luigi, folder))

    def history(self) -> None:
        full, empty = Workspace(self.root, "line", 10), Workspace(self.root, "line", 10)
        full.fill_history(1_000_000)
        views = (
            ["view", name, "--limit", "10"]
            for name in ("running-chains", "job-run-details", "job-log", "jobs")
        )
        for words in (["run", "c"], ["status"], *views):
            self.compare(
                f"{' '.join(words[:2])} with a million attempts",
                1000,
                partial(full.command, *words),
                almost_empty=partial(empty.command, *words),
            )

    def _peer(self, name: str, shape: str, count: int) -> list:
        return [
            self.peers / "bin/python",
            Path(__file__).resolve().parent / f"peers/with_{name}.py",
            shape,
            str(count),
        ]


def timed(command: list, folder: Path) -> float:
    # Into a file, as under cron. Through a pipe, our own reading would be measured too.
    with tempfile.TemporaryFile() as output:
        began = time.perf_counter()
        subprocess.run(command, cwd=folder, env=ENVIRONMENT, stdout=output, stderr=output, check=True)
        return time.perf_counter() - began


def floor(root: Path, count: int, command: list[str] | None = None) -> float:
    """What no durable engine can do without: a synced commit for each step, and the command if there is one."""
    with closing(sqlite3.connect(Path(tempfile.mkdtemp(dir=root), "floor.db"))) as store:
        store.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE done (step)")
        began = time.perf_counter()
        for step in range(count):
            if command:
                subprocess.run(command, check=True)
            with store:
                store.execute("INSERT INTO done VALUES (?)", [step])
        return time.perf_counter() - began


def main() -> None:
    works = ("line", "fan", "commands", "scale", "start", "history")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--peers", type=Path, help="an environment for DBOS and Luigi, kept for next time")
    parser.add_argument("--only", action="append", choices=works)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        bench = Bench(Path(root), (options.peers or Path(root, "peers")).absolute(), options.rounds)
        for work in options.only or works:
            getattr(bench, work)()


if __name__ == "__main__":
    main()

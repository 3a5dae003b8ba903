"""Chunk steps on PostgreSQL against psql, a bare COPY loop, dlt and pgloader: whole commands, interleaved.

python -m benchmarks.loads [CASE]... [--rows N] [--rounds N] [--dlt PYTHON] [--earlier CHECKOUT] [--without PEER]

It starts its own PostgreSQL, with fsync on. PYTHON has `dlt[postgres,parquet]` installed, and CHECKOUT is another
version of chainflow. Each figure is the median of its rounds.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import psycopg

from tests.servers import running_postgres

HERE = Path(__file__).resolve().parent
COLUMNS = "id bigint PRIMARY KEY, name text, amount numeric(12, 2), day date"
CSV, SOURCE = {"csv": "sales.csv"}, {"table": "source", "connection": "dwh", "key": "id"}
TABLE = {"table": "sales", "connection": "dwh"}
UPSERT = TABLE | {"upsert_on": "id"}
TYPES = {"id": "int", "amount": "decimal", "day": "date"}
PROCESS = "def shout(row):\n    row['name'] = row['name'].upper()\n    return row\n"
PSQL_UPDATE = (
    "CREATE TEMP TABLE new (LIKE sales)",
    r"\copy new FROM sales.csv CSV HEADER",
    "INSERT INTO sales TABLE new ON CONFLICT (id) DO UPDATE"
    " SET name = excluded.name, amount = excluded.amount, day = excluded.day",
)


@dataclass(frozen=True)
class Case:
    """A chunk step, and the commands that do the same."""

    chunk: dict
    peers: tuple[str, ...]
    starts_full: bool = False


CASES = {
    "insert": Case({"read": CSV, "write": TABLE}, ("psql", "loop", "dlt", "pgloader")),
    "upsert": Case({"read": CSV, "write": UPSERT}, ("psql",)),
    "update": Case({"read": CSV, "write": UPSERT}, ("psql",), starts_full=True),
    "small": Case({"read": CSV, "write": TABLE, "size": 1000}, ("loop",)),
    "export": Case({"read": SOURCE, "write": {"csv": "out.csv"}}, ("psql",)),
    "table": Case({"read": SOURCE, "write": TABLE}, ("earlier",)),
    "types": Case({"read": CSV | {"types": TYPES}, "write": TABLE}, ("earlier",)),
    "process": Case({"read": CSV, "process": "helpers:shout", "write": TABLE}, ("earlier",)),
}


class Loads:
    def __init__(self, root: Path, url: str, options: argparse.Namespace) -> None:
        self.root, self.options = root, options
        self.url = url.replace("+psycopg", "")
        for version in ("chainflow", "earlier"):  # Each has a store of its own.
            (root / version / "chains").mkdir(parents=True)
            (root / version / "chainflow.yaml").write_text(f"connections: {{dwh: '{url}'}}")
            (root / version / "helpers.py").write_text(PROCESS)
            (root / version / "sales.csv").symlink_to(root / "sales.csv")
        (root / "sales.csv").write_text("id,name,amount,day\n")
        self.sql(f"CREATE TABLE source ({COLUMNS})", f"CREATE TABLE sales ({COLUMNS})")

    def warm_up(self, name: str) -> None:
        """Run a case on no rows, since only a chain's first run makes the store and proves the rules."""
        for who in {"chainflow", "earlier"}.intersection(["chainflow", *CASES[name].peers]):
            if command := self.command(who, name):
                subprocess.run(command, cwd=self.root / who, capture_output=True, check=True)

    def fill(self) -> None:
        root = self.root
        with (root / "sales.csv").open("a") as file:
            file.writelines(
                f"{n},customer {n * 7919 % 100_000},{n % 9973}.{n % 100:02},2026-{n % 12 + 1:02}-{n % 28 + 1:02}\n"
                for n in range(self.options.rows)
            )
        with psycopg.connect(self.url) as db, db.cursor().copy("COPY source FROM STDIN CSV HEADER") as copy:
            copy.write((root / "sales.csv").read_bytes())
        self.sql("VACUUM ANALYZE source")

    def sql(self, *statements: str) -> tuple | None:
        with psycopg.connect(self.url, autocommit=True) as db:
            cursors = [db.execute(statement) for statement in statements]
            return cursors[-1].fetchone() if cursors[-1].description else None

    def command(self, who: str, name: str) -> list | None:
        """Return the command with which a peer does a case, or None if the peer is not installed."""
        chunk = {"size": 10_000} | CASES[name].chunk
        if who in ("chainflow", "earlier"):
            chain = {
                "steps": {"load": {"chunk": chunk}},
                "rules": ["TRUE -> START load", "load COMPLETED -> END"],
            }
            (self.root / who / f"chains/{name}.yaml").write_text(json.dumps(chain))
            checkout = self.options.earlier if who == "earlier" else HERE.parent
            return checkout and [
                "env",
                f"PYTHONPATH={checkout}",
                sys.executable,
                "-m",
                "chainflow",
                "run",
                name,
            ]
        if who == "loop":
            return [sys.executable, HERE / "peers/with_copy.py", self.url, "sales.csv", str(chunk["size"])]
        if who == "dlt":
            return self.options.dlt and [self.options.dlt, HERE / "peers/with_dlt.py", self.url, "sales.csv"]
        if not shutil.which(who):
            return None
        if who == "pgloader":
            options = ["--type=csv", "--with=skip header = 1", "--with=fields terminated by ','"]
            return [
                who,
                f"--root-dir={self.root}/pgloader/",
                *options,
                "sales.csv",
                f"{self.url}?tablename=sales",
            ]
        statements = {"update": PSQL_UPDATE, "export": [r"\copy source TO out.csv CSV HEADER"]}
        default = [r"\copy sales FROM sales.csv CSV HEADER"]
        return [who, "-X1", self.url, *(f"--command={each}" for each in statements.get(name, default))]

    def seconds(self, who: str, name: str, command: list) -> float:
        """Time a command from the case's first state, and check that it has moved every row."""
        folder = self.root / ("earlier" if who == "earlier" else "chainflow")
        (folder / "out.csv").unlink(missing_ok=True)
        fill = ["INSERT INTO sales SELECT id, 'old' FROM source"] if CASES[name].starts_full else []
        self.sql("TRUNCATE sales", "DROP SCHEMA IF EXISTS dlt CASCADE", *fill, "CHECKPOINT")
        began = time.perf_counter()
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        took = time.perf_counter() - began
        if name == "export":
            moved = (folder / "out.csv").read_bytes().count(b"\n") - 1
        else:
            (moved,) = self.sql(f"SELECT count(day) FROM {'dlt.' if who == 'dlt' else ''}sales")
        if done.returncode or moved != self.options.rows:
            sys.exit(f"{who} moved {moved:,} rows in {name}:\n{done.stdout}{done.stderr}")
        return took

    def compare(self, name: str) -> None:
        commands = {}
        for who in ("chainflow", *CASES[name].peers):
            if who not in self.options.without and (command := self.command(who, name)):
                commands[who] = command
            else:
                print(f"{name}: {who} is not given or not installed, and is skipped")
        times = defaultdict(list)
        for _ in range(self.options.rounds):
            for who, command in commands.items():
                times[who].append(self.seconds(who, name, command))
        ours = times.pop("chainflow")
        line = f"{name}: chainflow {statistics.median(ours):.2f} s"
        for who, theirs in times.items():
            ratio = statistics.median(their / our for their, our in zip(theirs, ours, strict=True))
            line += f"; {who} {statistics.median(theirs):.2f} s, so {ratio:.2f} of its rate"
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="|".join(CASES))
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--dlt", type=os.path.abspath)
    parser.add_argument("--earlier", type=os.path.abspath)
    parser.add_argument("--without", action="append", default=[])
    options = parser.parse_args()
    with running_postgres(durable=True) as server, tempfile.TemporaryDirectory() as folder:
        loads = Loads(Path(folder), server.new_database(), options)
        for name in options.names or CASES:
            loads.warm_up(name)
        loads.fill()
        for name in options.names or CASES:
            loads.compare(name)


if __name__ == "__main__":
    main()

"""What PostgreSQL and Celery cost: the delay from a completion to the next start, and steps a second.

python -m benchmarks.cluster [--only line|wide] [--steps N] [--rounds N]

It starts its own PostgreSQL, with fsync on, its own Redis, and two workers of four places each.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import psutil
from sqlalchemy import Connection

from chainflow.store.database import Store
from tests.cluster.deployment import Deployment, deployed
from tests.cluster.redis_server import running_redis
from tests.servers import running_postgres

PLACES = 4
FIGURES = {"line": ["median ms", "p95 ms"], "wide": ["steps/s"]}
TURNS: list[float] = []
_write = Store.write


@contextmanager
def timed_write(store: Store) -> Iterator[Connection]:
    with _write(store) as tx:
        began = time.perf_counter()
        yield tx
    TURNS.append(time.perf_counter() - began)


def prepare(cluster: Deployment, count: int) -> None:
    names = [f"s{number}" for number in range(count)]
    steps = "".join(f"  {name}: {{python: 'clock:now'}}\n" for name in names)
    links = "".join(f"  {one} COMPLETED -> START {other}\n" for one, other in pairwise(names))
    rules = f"  TRUE -> START s0\n{links}  {names[-1]} COMPLETED -> END\n"
    cluster.write("chainflow.yaml", "executor: celery")
    cluster.write("clock.py", "import time\n\ndef now():\n    return time.time()\n")
    cluster.write("chains/line.yaml", f"steps:\n{steps}rules: |\n{rules}")
    wide = cluster.client.one_step({"python": "clock:now", "partition": {"values": names}})
    wide.rename(wide.with_name("wide.yaml"))


def measure(cluster: Deployment, chain: str, store: str, executor: str) -> dict[str, float]:
    """Each step gives the time at which it ran, and takes none itself."""
    os.environ["CHAINFLOW_EXECUTOR"] = executor
    TURNS.clear()
    commits, worked, driven = commits_so_far(cluster), workers_seconds(cluster), time.process_time()
    report = cluster.client.json("run", chain, "--db", store, "--max-parallel", 4 * PLACES)
    first = report["steps"][0]
    times = sorted(first["output"].values() if "parts" in first else (s["output"] for s in report["steps"]))
    gaps = [later - earlier for earlier, later in pairwise(times)]
    # The first quarter is left out of the rate, since processes are still starting then.
    warm = gaps[len(gaps) // 4 :]
    return {
        "median ms": statistics.median(gaps) * 1000,
        "p95 ms": statistics.quantiles(gaps, n=20)[-1] * 1000,
        "steps/s": len(warm) / sum(warm),
        "turns/step": len(TURNS) / len(times),
        "locked ms/step": sum(TURNS) / len(times) * 1000,
        "commits/step": (commits_so_far(cluster) - commits) / len(times),
        "driver CPU ms/step": (time.process_time() - driven) / len(times) * 1000,
        "worker CPU ms/step": (workers_seconds(cluster) - worked) / len(times) * 1000,
    }


def commits_so_far(cluster: Deployment) -> int:
    """Of transactions on PostgreSQL that wrote something."""
    return int(cluster.sql("SELECT pg_snapshot_xmax(pg_current_snapshot())::text")[0][0])


def workers_seconds(cluster: Deployment) -> float:
    return sum(sum(psutil.Process(worker.pid).cpu_times()[:2]) for worker in cluster.alive("worker"))


def compare(cluster: Deployment, chain: str, rounds: int) -> None:
    ways = {
        "SQLite, local": (cluster.client.folder.store, "local"),
        "PostgreSQL, local": (cluster.store, "local"),
        "PostgreSQL, Celery": (cluster.store, "celery"),
    }
    found = defaultdict(list)
    for _ in range(rounds):
        for way, (store, executor) in ways.items():
            found[way].append(measure(cluster, chain, store, executor))
    figures = [
        *FIGURES[chain],
        "turns/step",
        "locked ms/step",
        "commits/step",
        "driver CPU ms/step",
        "worker CPU ms/step",
    ]
    print(f"\n{chain:20}", *figures, f"{figures[0]} to SQLite's", sep="  ")
    for way, results in found.items():
        medians = (f"{statistics.median(r[name] for r in results):{len(name)}.2f}" for name in figures)
        ratios = (
            r[figures[0]] / base[figures[0]] for r, base in zip(results, found["SQLite, local"], strict=True)
        )
        print(f"{way:20}", *medians, f"{statistics.median(ratios):.2f}", sep="  ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=FIGURES)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    Store.write = timed_write
    with (
        tempfile.TemporaryDirectory() as root,
        running_postgres(durable=True) as postgres,
        running_redis() as redis,
        deployed(Path(root), postgres, redis) as cluster,
    ):
        prepare(cluster, options.steps)
        os.environ.update(cluster.environment, CHAINFLOW_WORKSPACE=str(cluster.client.root))
        for _ in range(2):
            cluster.start("worker", "--max-parallel", PLACES)
        cluster.ensure_running(schedulers=0, workers=2)
        for chain in [options.only] if options.only else FIGURES:
            compare(cluster, chain, options.rounds)


if __name__ == "__main__":
    main()

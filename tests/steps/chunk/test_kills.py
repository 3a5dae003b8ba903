"""Loads that are killed again and again end as an undisturbed one does. CHAINFLOW_TEST_KILLS=N tries N seeds."""

import itertools
import os
import random
import signal
import time
import traceback

import pytest

from chainflow.steps.chunk.checkpoints.session import ChunkSession
from tests.steps.chunk.bench import TABLE

SEEDS = range(int(os.environ.get("CHAINFLOW_TEST_KILLS", "1")))
ROWS = 400
OPTIONS = {"process": "own:clean", "size": 25, "skip_limit": ROWS}


def prepare(bench, chance):
    """Write an input in which some rows fail at each stage, and some are filtered."""
    bench.module("def clean(row): return row if 100 // int(row['amount']) else None")
    amounts = chance.choices(["7", "-1", "0", "999", "1,2"], [85, 6, 3, 3, 3], k=ROWS)
    bench.write("in.csv", "id,amount\n" + "".join(f"{n},{amount}\n" for n, amount in enumerate(amounts)))


def die_at_a_statement(bench, number):
    """Kill this process just before or after a statement. The file `narrowing` counts the deaths that came within a savepoint."""
    moments, depth = itertools.count(), [0]

    def maybe_die():
        if next(moments) == number:
            with (bench.root / "narrowing").open("a") as file:
                file.write("x" * depth[0])
            os.kill(os.getpid(), signal.SIGKILL)

    def with_kill_points(method):
        def call(session, *arguments):
            maybe_die()
            result = method(session, *arguments)
            depth[0] += {"SAVEPOINT piece": 1, "RELEASE SAVEPOINT piece": -1}.get(
                arguments and arguments[0], 0
            )
            maybe_die()
            return result

        return call

    for name in ("execute", "execute_many", "commit"):
        setattr(ChunkSession, name, with_kill_points(getattr(ChunkSession, name)))


def kills_until_done(bench, chance, write, longest):
    """Each attempt is a process, which dies in turn at a random statement and at a random instant."""
    for kills in range(1000):
        # Lives grow longer, so that a slow machine gets to the end too.
        statement, seconds = chance.randrange(longest + 10 * kills), chance.uniform(0, 0.02 + kills / 500)
        if not (pid := os.fork()):
            try:
                if kills % 2 == 0:
                    die_at_a_statement(bench, statement)
                bench.run(write=write, **OPTIONS)
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        if kills % 2:
            time.sleep(seconds)
            os.kill(pid, signal.SIGKILL)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert code in (0, -signal.SIGKILL)
        if code == 0:
            return kills
    raise AssertionError("the load gets nowhere")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_plain_insert_happens_exactly_once(db, seed):
    chance = random.Random(seed)
    prepare(db, chance)
    undisturbed = db.run(**OPTIONS), db.sql("SELECT * FROM t ORDER BY id"), db.rejects()
    assert all(undisturbed[0])
    db.write("narrowing", "")
    while len(db.read("narrowing")) < 3:
        db.sql("DELETE FROM t")
        db.start_over()
        kills_until_done(db, chance, TABLE, longest=150)
        rows = db.sql("SELECT * FROM t ORDER BY id")
        assert (db.run(**OPTIONS), rows, db.rejects()) == undisturbed


@pytest.mark.parametrize("seed", SEEDS)
def test_a_file_ends_as_if_nothing_had_happened(bench, seed):
    chance, kills = random.Random(seed), 0
    prepare(bench, chance)
    undisturbed = bench.run(write={"csv": "whole.csv"}, **OPTIONS), bench.read("whole.csv"), bench.rejects()
    while kills < 10:
        bench.start_over()
        kills += kills_until_done(bench, chance, {"csv": "out.csv"}, longest=50)
        content = bench.read("out.csv")
        assert (bench.run(write={"csv": "out.csv"}, **OPTIONS), content, bench.rejects()) == undisturbed
        (bench.root / "out.csv").unlink()

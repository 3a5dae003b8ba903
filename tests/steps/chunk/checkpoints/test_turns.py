"""Parts that write to one SQLite database take turns."""

import copy
import fcntl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

from chainflow.steps.chunk.checkpoints.dialects import sqlite
from chainflow.steps.chunk.checkpoints.repository import CheckpointRepository
from tests.steps.chunk.bench import numbered

PARTS, CHUNKS = "abc", 12


def test_no_part_keeps_the_write_lock_to_itself(bench, monkeypatch):
    bench.sql("CREATE TABLE t (id INTEGER, part TEXT)")
    all_have_begun, advance = threading.Barrier(len(PARTS), timeout=30), CheckpointRepository.advance

    def slow_advance(*arguments):
        time.sleep(0.01)  # Writing takes far longer than reading.
        advance(*arguments)

    monkeypatch.setattr(CheckpointRepository, "advance", slow_advance)

    def load(part):
        own, waits = copy.copy(bench), [all_have_begun.wait]
        own.should_stop = lambda: bool(waits) and waits.pop()() is None
        own.write(f"{part}.csv", "id,part\n" + "".join(f"{n},{part}\n" for n in range(CHUNKS)))
        own.run({"csv": "{{ partition }}.csv"}, part=part, partition=part, size=1)

    with ThreadPoolExecutor(len(PARTS)) as pool:
        list(pool.map(load, PARTS))
    order = [part for (part,) in bench.sql("SELECT part FROM t ORDER BY rowid")]
    assert sorted(order) == sorted(PARTS * CHUNKS)
    assert len(list(groupby(order))) >= len(order) / 2, "".join(order)


def test_a_part_that_froze_while_it_was_next_does_not_stop_the_others(bench, monkeypatch):
    monkeypatch.setattr(sqlite, "_LONGEST_WAIT_IN_LINE", 0.01)
    bench.sql("CREATE TABLE t (id INTEGER, amount INTEGER)")
    bench.write("in.csv", numbered(2))
    bench.run()
    (line,) = bench.root.glob(".chainflow/turns/*")
    with line.open() as frozen:
        fcntl.flock(frozen, fcntl.LOCK_EX)
        bench.start_over()
        assert bench.run() == (2, 2, 0, 0)

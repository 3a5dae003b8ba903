import time
from contextlib import closing
from datetime import timedelta

import pytest

from chainflow.engine.runtime import timers
from chainflow.protocols.environment import utc_now
from chainflow.scheduler.daemon import Scheduler
from chainflow.store.database import Store
from chainflow.store.queries import runs
from tests.faults.lost_commits import lose_one_answer
from tests.project import eventually

RUNS = range(1, 6)


@pytest.mark.parametrize("committed", [True, False])
def test_each_timer_is_moved_once_for_each_step_of_the_clock_although_a_tick_fails(
    project, monkeypatch, committed
):
    monkeypatch.setattr(timers, "MOST_RUNS_WOKEN", 2)
    project.one_step({"wait": {"event": "go"}, "timeout": "1h"}, "params: {n: {type: int}}")
    for n in RUNS:
        project.cli("run", "c", "-p", f"n={n}", "--detach")
    true_time, ahead = time.time, timedelta()
    monkeypatch.setattr(time, "time", lambda: true_time() + ahead.total_seconds())
    with (
        Store.open(project.folder.store) as store,
        closing(Scheduler(store, project.folder, 1, utc_now())) as it,
    ):

        def minutes_left():
            it.tick(now := utc_now() + ahead)
            with store.read() as tx:
                ends = [runs.get_step(tx, n, "s").due_at for n in RUNS]
            return {end and round((end - now) / timedelta(minutes=1)) for end in ends}

        eventually(lambda: minutes_left() == {60})
        ahead = timedelta(days=365)
        lost = lose_one_answer(
            monkeypatch, lambda tx: runs.get_step(tx, 3, "s").due_at > utc_now() + ahead, committed=committed
        )
        eventually(lambda: minutes_left() and lost)
        ahead = timedelta(minutes=-10)
        eventually(lambda: minutes_left() == {60})
        for _ in range(3):
            it.tick(utc_now() + ahead + timedelta(minutes=61))
    assert project.sql("SELECT DISTINCT state FROM runs") == [("FAILED",)]

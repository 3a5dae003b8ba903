import random
import time
from datetime import datetime, timedelta
from itertools import pairwise

import pytest

from chainflow.engine.runtime import repository
from chainflow.protocols.errors import StoreError
from chainflow.scheduler import skip_policy
from chainflow.scheduler.restart_delays import move_restarts
from chainflow.scheduler.tick import SchedulerTick
from chainflow.store.backends.base import ValueRefused
from chainflow.store.queries import events, firings
from tests.project import GATE, eventually
from tests.scheduler.conftest import FAILS, WAITS


def count(project, query):
    return project.sql(f"SELECT count(*) FROM {query}")[0][0]


@pytest.mark.slow
def test_two_schedulers_killed_at_random_start_each_firing_once(project):
    step = {"shell": 'echo "$AT" >> effects', "env": {"AT": "{{ planned }}"}}
    project.one_step(step, "jobs: {j: {schedule: FREQ=SECONDLY, catch_up: all, overlap: allow}}")
    project.cli("status")
    chance, pair = random.Random(5), [project.spawn("scheduler") for _ in range(2)]
    for _ in range(4):
        fired = count(project, "firings")
        eventually(lambda fired=fired: count(project, "firings") > fired)
        # Now and then in the very moments in which a firing is dealt with.
        time.sleep(-time.time() % 1 + chance.choice([0.03, 0.3]) * chance.random())
        victim = chance.randrange(2)
        pair[victim].kill()
        pair[victim] = project.spawn("scheduler")
    fired = count(project, "firings")
    eventually(lambda: count(project, "firings") > fired)
    project.cli("disable", "j")
    eventually(lambda: not count(project, "runs WHERE ended_at IS NULL"))

    query = "SELECT req_start_date FROM user_scheduler_job_log WHERE operation = 'CHAIN_START' ORDER BY 1"
    started = [datetime.fromisoformat(text) for (text,) in project.sql(query)]
    assert {later - earlier for earlier, later in pairwise(started)} == {timedelta(seconds=1)}
    effects = project.read("effects").splitlines()
    assert count(project, "runs WHERE state = 'SUCCEEDED'") <= len(effects) == len(set(effects))


def test_sigterm_finishes_the_work_and_leaves_the_wait_to_the_next_scheduler(project):
    project.chain(f"""
        steps: {{work: {{shell: '{GATE}'}}, inner: {{chain: inner}}}}
        rules: [TRUE -> START work, work COMPLETED -> START inner, inner COMPLETED -> END work.ERROR_CODE]
    """)
    project.chain(f"steps: {{s: {WAITS}}}\nrules: [TRUE -> START s, s COMPLETED -> END]", "inner")
    project.cli("run", "c", "--detach")
    first = project.spawn("scheduler")
    project.pid_of("work")
    first.terminate()
    eventually(lambda: "waiting for 1 run" in first.stderr.readline())
    project.write("go", "")
    assert first.wait(30) == 0
    outer, inner = project.json("status")["running"]
    assert (outer["state"], outer["next_command"], inner["parent"]) == ("QUEUED", "chainflow scheduler", 1)
    project.cli("event", "go")
    project.spawn("scheduler")
    eventually(lambda: count(project, "runs WHERE state = 'SUCCEEDED'") == 2)


def test_a_passing_store_error_costs_no_run(days, project, monkeypatch):
    days.job(step=WAITS)
    days.at(0)
    days.at(1)
    project.cli("event", "go")

    def fail(*_):
        raise StoreError("the disk is full.")

    with monkeypatch.context() as patch:
        patch.setattr("chainflow.scheduler.daemon.PAUSE", timedelta())
        patch.setattr(days.store, "write", fail)
        days.at(1, 10)
    days.until(1.1, lambda: days.row()["last_status"] == "SUCCEEDED")
    assert days.started() == [1]


def test_a_job_or_a_run_that_trips_our_code_stops_no_other(days, project, monkeypatch):
    def tripping(real, is_bad):
        return lambda *arguments: 1 / 0 if is_bad(*arguments) else real(*arguments)

    for name in ("bad_job", "bad_run", "j"):
        days.job(chain=f"{name}_chain", name=name)
    monkeypatch.setattr("chainflow.scheduler.daemon.PAUSE", timedelta())
    monkeypatch.setattr(
        skip_policy,
        "apply_catch_up",
        tripping(skip_policy.apply_catch_up, lambda job, *_: job.name == "bad_job"),
    )
    monkeypatch.setattr(
        repository, "load", tripping(repository.load, lambda _, run, *__: run.job_name == "bad_run")
    )
    days.at(0)
    days.until(1, days.started)
    days.until(2, lambda: days.started() == [1, 2])
    assert "cannot take it up" in project.json("status")["running"][0]["why"]


def test_events_that_trip_our_code_keep_no_other_event_waiting(days, project, monkeypatch, caplog):
    def refusing(tx, name, key, *more):
        if key.startswith("bad"):
            raise ValueRefused("s", "it is odd")
        return consume(tx, name, key, *more)

    consume = events.consume
    monkeypatch.setattr("chainflow.scheduler.daemon._MOST_FOUND", 2)
    days.job(when="trigger: {event: e}")
    for key in ("bad 1", "bad 2", "bad 3", "good"):
        project.cli("event", "e", "--key", key)
    with monkeypatch.context() as patch:
        patch.setattr(events, "consume", refusing)
        for second in range(2, 12):
            days.at(0, second)
        assert len(days.started()) == 1
    assert caplog.text.count("the event e with key 'bad 1' met an error") == 1
    days.until(0.6, lambda: len(days.started()) == 4)


@pytest.mark.parametrize("step", [timedelta(minutes=-10), timedelta(days=365)])
def test_the_delay_of_a_restart_keeps_its_length_however_many_schedulers_see_the_clock_step(days, step):
    days.job("restarts: 1, restart_delay: 1h", step=FAILS)
    days.at(0)
    days.at(1)
    now = days.midnight + timedelta(days=1, minutes=40) + step
    for _ in range(2):
        with days.store.write() as tx:
            move_restarts(step, SchedulerTick(tx, now, days.scheduler._active, now))
            (firing,) = firings.waiting(tx, "j")
        assert firing.due_at - now == timedelta(minutes=20, seconds=1)

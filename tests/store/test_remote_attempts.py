from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from chainflow.store.database import Store
from chainflow.store.queries import remote_attempts
from chainflow.store.queries.remote_attempts import RemoteAttempt

LEASE, NO_TIME = timedelta(minutes=1), timedelta()


@pytest.fixture
def store(project, postgres_store):
    project.one_step({"run": "true"})
    run = project.json("run", "c", "--detach", "--db", postgres_store)["run"]
    with Store(postgres_store) as store:
        with store.write() as tx:
            where = {"queue": "default", "queued_at": datetime.now(UTC), "driver_id": "driver"}
            remote_attempts.add(tx, RemoteAttempt(id="p", run_id=run, step_name="s", **where))
        yield store


def claim(store, token, lease=LEASE):
    with store.autocommit() as db:
        return remote_attempts.claim(db, "p", token, lease, "worker", "1@host")


def test_of_simultaneous_claims_one_wins_and_may_repeat_itself(store):
    with ThreadPoolExecutor(4) as pool:
        (winner,) = filter(None, pool.map(claim, [store] * 8, "abcdefgh"))
    assert claim(store, winner.token)
    with store.write() as tx:
        assert not remote_attempts.remove_unclaimed(tx, "p")
        assert not remote_attempts.remove_expired(tx, winner)


def test_a_worker_whose_attempt_was_removed_can_report_nothing(store):
    attempt = claim(store, "a", NO_TIME)
    with store.write() as tx:
        assert remote_attempts.remove_expired(tx, attempt)
        assert not remote_attempts.save_report(tx, attempt, 2, LEASE, urgent=True)
        assert remote_attempts.instructions(tx, ["a"]) == {}


def test_a_late_result_that_comes_before_the_removal_is_not_lost(store):
    attempt = claim(store, "a", NO_TIME)
    with store.write() as tx:
        assert remote_attempts.save_report(tx, attempt, 2, NO_TIME, urgent=True)
        assert not remote_attempts.remove_expired(tx, attempt)

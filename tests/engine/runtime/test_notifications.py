from dataclasses import replace
from datetime import timedelta

import pytest

from chainflow.engine.runtime import run_events
from chainflow.engine.runtime.notifications import queue_step_message
from chainflow.engine.state.steps import Changes
from chainflow.protocols.errors import BadInput
from chainflow.protocols.records import InstanceRecord
from chainflow.protocols.states import StepStatus
from chainflow.store.database import Store
from chainflow.store.queries import instances
from tests.definitions.texts import read
from tests.engine.bench import NOON, Bench
from tests.notify.outbox_helpers import waiting

ENDS = "['TRUE -> START load', 'load COMPLETED -> END load.ERROR_CODE']"
STALLS = "['TRUE -> START load', 'load SUCCEEDED -> END']"


@pytest.fixture
def store(tmp_path):
    with Store.open(str(tmp_path / "state.db")) as store:
        with store.write() as tx:
            instances.add(tx, InstanceRecord(chain_name="c", key="k", identity={}, generation="g"))
        yield store


def run_of(notify, status, rules=ENDS, more="", step="{to: ops}", **record):
    bench = Bench(
        read(
            f"notify: {notify}\nsteps: {{load: {{run: x}}, tell: {{notify: {step}}}}}\nrules: {rules}\n{more}"
        )
    )
    vars(bench.run.record).update(record)
    if status:
        bench.end("load", status, error="no rate for CHF" if status.error_code else None)
    return bench.run


def told(store, run, changes=None):
    with store.write() as tx:
        run_events.handle(tx, run, (changes or run.changes).events, NOON)
    return waiting(store)


def test_a_failure_names_the_run_the_step_the_error_and_what_to_type(store):
    (letter,) = told(
        store, run_of("{failed: ops, succeeded: mail}", StepStatus.failed(3), job_name="nightly")
    )
    assert (letter.channel, letter.level, letter.title) == ("ops", "error", "c failed at load (run 1)")
    assert letter.body.splitlines() == [
        "Step load failed with code 3: no rate for CHF",
        "Run 1 failed with code 3: ended by the rule on line 3: load COMPLETED -> END load.ERROR_CODE",
        "",
        "Job: nightly",
        "Planned: 2026-03-02 12:00:00+00:00",
        "",
        "To see the log: chainflow logs 1 load",
        "To see the run: chainflow show 1",
        "To try again from there: chainflow restart 1",
    ]


def test_an_ending_is_told_once_and_only_by_the_turn_that_made_it(store):
    run = run_of("{succeeded: ops}", StepStatus.succeeded())
    assert told(store, run, Changes()) == []
    told(store, run)
    assert [letter.title for letter in told(store, run)] == ["c succeeded (run 1)"]


def test_a_stop_is_not_a_failure(store):
    bench = Bench(run_of("{failed: ops, stopped: mail}", None).chain)
    bench.run.stop("stopped by oncall", NOON)
    assert told(store, bench.run) == []
    bench.end("load", StepStatus.stopped())
    (letter,) = told(store, bench.run)
    assert (letter.channel, letter.title) == ("mail", "c stopped (run 1)")
    assert "Run 1 stopped: stopped by oncall" in letter.body


def test_each_stall_is_told_with_what_the_rules_need(store):
    run = run_of("{stalled: ops}", StepStatus.failed(), STALLS)
    told(store, run)
    (letter,) = told(store, run)
    assert letter.title == "c stalled after load (run 1)"
    assert "The rule on line 3 needs load SUCCEEDED." in letter.body
    again = Changes(events=[replace(run.changes.events[-1], at=NOON + timedelta(minutes=5))])
    assert len(told(store, run, again)) == 2


def test_an_exit_status_is_told_when_a_step_reported_it(store):
    notify = "{exit_status: {no_data: ops, OTHER: mail, FAILED: mail}}"
    (letter,) = told(store, run_of(notify, StepStatus.succeeded("NO_DATA")))
    assert (letter.channel, letter.title) == ("ops", "c ended with no_data (run 1)")
    assert letter.body.startswith("load reported no_data.")


def test_a_template_sees_the_facts_and_the_parameters(store):
    notify = "{failed: {to: ops, level: critical, body: '{{ event }} {{ run }} {{ step }} {{ error_code }} {{ error }} {{ day }}'}}"
    run = run_of(
        notify, StepStatus.failed(3), more="params: {day: {type: date}}", params={"day": "2026-03-01"}
    )
    (letter,) = told(store, run)
    assert (letter.level, letter.title) == ("critical", "c failed at load (run 1)")
    assert letter.body == "failed 1 load 3 no rate for CHF 2026-03-01"


def test_a_template_that_fails_still_sends_the_default(store):
    (letter,) = told(
        store, run_of("{failed: {to: ops, body: '{{ steps.load.output.rows }}'}}", StepStatus.failed())
    )
    assert letter.body.startswith("Step load failed with code 1: no rate for CHF")
    assert (
        "This is the default message, since the template under 'notify' failed: cannot render" in letter.body
    )


@pytest.mark.parametrize(
    ("record", "channels"),
    [({}, ["ops"]), ({"job_name": "j"}, ["mail", "ops"]), ({"job_name": "j", "parent_id": 9}, ["ops"])],
)
def test_a_jobs_subscribers_hear_only_of_its_own_runs(record, channels, store):
    jobs = "jobs: {j: {schedule: '@daily', notify: {failed: [mail, ops]}}}"
    run = run_of("{failed: ops}", StepStatus.failed(), more=jobs, **record)
    assert [letter.channel for letter in told(store, run)] == channels


def test_a_step_is_queued_once_for_its_key(store):
    run = run_of("{}", StepStatus.failed(), step="{to: ops, message: '{{ step }}: {{ error }}'}")
    with store.write() as tx:
        assert [queue_step_message(tx, run, "tell", key, NOON) for key in "aab"] == [
            True,
            False,
            True,
        ]
    assert {(letter.title, letter.body) for letter in waiting(store)} == {
        ("c: tell (run 1)", "load: no rate for CHF")
    }


def test_a_step_whose_template_fails_queues_nothing(store):
    run = run_of("{}", None, step="{to: ops, message: '{{ 1 / 0 }}'}")
    with store.write() as tx, pytest.raises(BadInput, match="division by zero"):
        queue_step_message(tx, run, "tell", "a", NOON)
    assert waiting(store) == []

"""When a step counts as slow."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from chainflow.deadlines.history import ChainHistory, PastInstance
from chainflow.deadlines.step_statistics import StepSample
from chainflow.definitions.document import Document
from chainflow.definitions.loader import read_chain
from chainflow.protocols.records import StepRecord
from chainflow.protocols.states import StepState
from chainflow.rehearsal.comparison import Measurements, RunOutcome, StepOutcome

START = datetime(2026, 1, 1, tzinfo=UTC)
CHAIN = read_chain(Document("steps: {s: {run: x}}\nrules: [TRUE -> START s]", "c.yaml"))


def record(seconds, read=None):
    times = {"started_at": START, "ended_at": START + timedelta(seconds=seconds)}
    counters = read and {"read": read}
    return StepRecord(name="s", position=0, state=StepState.SUCCEEDED, attempts=1, counters=counters, **times)


def run(seconds, read=None, parts=(), is_single_attempt=True):
    result = StepOutcome(record(seconds, read), list(map(record, parts)), is_single_attempt, None, None)
    return RunOutcome(SimpleNamespace(id=1, planned=START), {"s": result})


def judged(rehearsed, real=None, history=None, was_serial=False):
    (step,) = Measurements({"c": history}, {}, {}, was_serial).compare(CHAIN, rehearsed, real)
    return step


@pytest.mark.parametrize(
    ("rehearsed", "real", "slowdown"),
    [
        (run(600), run(60), 10),
        (run(100), run(60), None),
        (run(0.5), run(0.01), None),
        (run(600, read=10_000), run(60, read=1000), None),
        (run(6000, read=10_000), run(60, read=1000), 10),
        (run(600), run(60, is_single_attempt=False), None),
    ],
)
def test_a_slowdown_allows_for_noise_for_volume_and_for_a_real_step_that_resumed(rehearsed, real, slowdown):
    assert judged(rehearsed, real).slowdown == slowdown


def test_parts_that_ran_one_at_a_time_are_compared_by_their_sum():
    real = run(60, parts=[60] * 4)
    assert judged(run(240, parts=[60] * 4), real, was_serial=True).slowdown is None
    assert judged(run(2400, parts=[600] * 4), real, was_serial=True).slowdown == 10


def test_the_forecast_is_for_the_rehearsals_own_volume():
    history = ChainHistory(
        [PastInstance(START, {"s": StepSample(n / 10, n)}) for n in (1000, 2000, 3000, 4000, 5000)]
    )
    assert judged(run(810, read=8000), history=history).fits_forecast is True
    assert judged(run(810, read=2000), history=history).fits_forecast is False
    assert judged(run(810, read=2000)).fits_forecast is None

import time
from datetime import timedelta

from chainflow.engine.runtime.clock import ClockStepDetector, Periodic
from tests.engine.bench import NOON

SECOND = timedelta(seconds=1)


def test_what_recurs_is_due_after_its_period_or_once_the_clock_has_gone_back():
    renewal = Periodic(5 * SECOND)
    assert renewal.is_due(NOON)
    renewal.mark_done(NOON)
    assert [renewal.is_due(NOON + n * SECOND) for n in (-30, 0, 4, 5)] == [True, False, False, True]


def test_each_step_of_the_wall_clock_is_noticed_once(monkeypatch):
    detector, true_time = ClockStepDetector(), time.time
    assert detector.take_step() is None
    monkeypatch.setattr(time, "time", lambda: true_time() - 30)
    assert round(detector.take_step() / SECOND) == -30
    assert detector.take_step() is None

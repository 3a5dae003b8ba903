import time

from chainflow.protocols.clock_steps import ClockStepDetector


def test_each_step_of_the_wall_clock_is_noticed_once(monkeypatch):
    detector, true_time = ClockStepDetector(), time.time
    assert not detector.take_step()
    monkeypatch.setattr(time, "time", lambda: true_time() - 30)
    assert round(detector.take_step().total_seconds()) == -30
    assert not detector.take_step()

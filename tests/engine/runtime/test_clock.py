from datetime import timedelta

from chainflow.engine.runtime.clock import Periodic
from tests.engine.bench import NOON

SECOND = timedelta(seconds=1)


def test_what_recurs_is_due_after_its_period_or_once_the_clock_has_gone_back():
    renewal = Periodic(5 * SECOND)
    assert renewal.is_due(NOON)
    renewal.mark_done(NOON)
    assert [renewal.is_due(NOON + n * SECOND) for n in (-30, 0, 4, 5)] == [True, False, False, True]

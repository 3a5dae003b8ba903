import math
import random

import pytest

from chainflow.deadlines.estimates import Estimate, Scatter, t_quantile


@pytest.mark.parametrize(("freedom", "t"), [(1, 6.314), (2, 2.920), (3, 2.353), (10, 1.812), (1000, 1.646)])
def test_students_t_is_that_of_the_tables(freedom, t):
    assert t_quantile(freedom) == pytest.approx(t, abs=0.01)


@pytest.mark.parametrize(("outliers", "above"), [(0, 0.08), (2, 0.08), (20, 1)])
def test_outliers_widen_the_scatter_only_if_they_are_frequent(outliers, above):
    chance = random.Random(1)
    scatter = Scatter.of({key: chance.gauss(key < outliers, 0.05) for key in range(200)})
    assert (scatter.below, scatter.above) == pytest.approx((0.08, above), abs=0.03)


def test_margins_are_capped():
    assert math.isfinite(Estimate.around(1, 1e6, 1e6).high)


@pytest.mark.parametrize(("seconds", "is_slow"), [(150, False), (201, True)])
def test_only_much_longer_is_slow(seconds, is_slow):
    assert Estimate(90, 100, 110).is_exceeded_by(seconds) is is_slow
    assert not Estimate(0.01, 0.02, 0.03).is_exceeded_by(0.5)

import math
import random

import pytest

from chainflow.deadlines.estimates import Estimate, GrowthModel, Point, estimate_typical, fit_growth
from tests.deadlines.histories import history_of

MODELS = {
    GrowthModel.CONSTANT: lambda n: 30,
    GrowthModel.LINEAR: lambda n: 2 + n / 100,
    GrowthModel.N_LOG_N: lambda n: n * math.log(n) / 1000,
    GrowthModel.QUADRATIC: lambda n: 5 + n**2 / 1e6,
}
VOLUMES = [round(1000 * 1.5**step) for step in range(12)]


def noisy(model, chance, volumes=VOLUMES):
    return [Point(volume, MODELS[model](volume) * chance.lognormvariate(0, 0.05)) for volume in volumes]


@pytest.mark.parametrize("model", MODELS)
def test_a_known_law_is_recovered_from_noisy_runs(model):
    chance = random.Random(model.value)
    assert sum(fit_growth(noisy(model, chance)).model is model for _ in range(100)) >= 90


@pytest.mark.parametrize("volumes", [VOLUMES, VOLUMES[:4], [round(1e5 * 1.03**month) for month in range(12)]])
@pytest.mark.parametrize("model", MODELS)
def test_the_range_holds_the_next_run_at_three_times_the_volume(model, volumes):
    chance, held = random.Random(7), 0
    for _ in range(100):
        (later,) = noisy(model, chance, [3 * volumes[-1]])
        low, _, high = fit_growth(noisy(model, chance, volumes)).at(later.volume)
        held += low <= later.seconds <= high
    assert held >= 85


def test_the_range_is_narrow_where_there_are_runs():
    low, likely, high = fit_growth(noisy(GrowthModel.LINEAR, random.Random(1))).at(20_000)
    assert likely == pytest.approx(202, rel=0.05)
    assert high / low < 1.4


def test_three_points_can_show_worse_than_linear():
    found = fit_growth([Point(1000, 12), Point(3000, 38), Point(10_000, 330)])
    assert (found.model, found.is_worse_than_linear) == (GrowthModel.QUADRATIC, True)
    assert not fit_growth([Point(1000, 12), Point(3000, 35), Point(10_000, 121)]).is_worse_than_linear


@pytest.mark.parametrize("volumes", [[], [10], [10, 20], [10, 10, 20, 20], [1000, 1010, 1020, 1030]])
def test_too_few_or_too_close_volumes_give_no_law(volumes):
    assert fit_growth([Point(volume, volume) for volume in volumes]) is None


@pytest.mark.parametrize("factor", [0.001, 20])
def test_one_freak_run_does_not_bend_the_law(factor):
    points = noisy(GrowthModel.QUADRATIC, random.Random(2))
    points[5] = Point(points[5].volume, points[5].seconds * factor)
    assert fit_growth(points).at(100_000).likely == pytest.approx(10_005, rel=0.1)


def test_a_cliff_at_the_largest_volume_is_not_taken_for_a_freak():
    points = noisy(GrowthModel.LINEAR, random.Random(2))
    points[-1] = Point(points[-1].volume, points[-1].seconds * 10)
    assert fit_growth(points).at(points[-1].volume).high > 2 * MODELS[GrowthModel.LINEAR](points[-1].volume)


def test_the_usual_duration_narrows_as_runs_agree():
    one, many = estimate_typical([100]), estimate_typical([100, 101, 99, 100, 102, 98])
    assert one.low < many.low < many.likely < many.high < one.high
    assert many.likely == pytest.approx(100)


def test_a_step_that_has_become_quicker_is_expected_to_stay_so():
    history = history_of(*({"s": (n / (10 if n < 2400 else 15), n)} for n in range(1000, 3000, 100)))
    assert history.expected("s", {"s": 3000}).likely == pytest.approx(200, rel=0.05)


@pytest.mark.parametrize(("seconds", "is_slow"), [(150, False), (201, True)])
def test_only_much_longer_is_slow(seconds, is_slow):
    assert Estimate(90, 100, 110).is_exceeded_by(seconds) is is_slow
    assert not Estimate(0.01, 0.02, 0.03).is_exceeded_by(0.5)

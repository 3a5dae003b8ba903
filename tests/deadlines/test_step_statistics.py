import math
import random
from datetime import timedelta

import pytest

from chainflow.deadlines.fitting.growth import GrowthModel
from tests.deadlines.histories import DAY, MONTH, history_of
from tests.engine.bench import NOON

MODELS = {
    GrowthModel.CONSTANT: lambda n: 30,
    GrowthModel.LINEAR: lambda n: 2 + n / 100,
    GrowthModel.N_LOG_N: lambda n: n * math.log(n) / 1000,
    GrowthModel.QUADRATIC: lambda n: 5 + n**2 / 1e6,
}
VOLUMES = [round(1000 * 1.5**step) for step in range(12)]


def noisy(model, chance, volumes=VOLUMES, noise=0.05):
    return [(MODELS[model](volume) * chance.lognormvariate(0, noise), volume) for volume in volumes]


def fit(samples, every=MONTH):
    return history_of(*({"s": sample} for sample in samples), every=every).steps["s"].fit


def expected(samples, volume=None, days=0, every=MONTH):
    history = history_of(*({"s": sample} for sample in samples), every=every)
    return history.expected("s", NOON + days * DAY, {"s": volume})


def nightly(seconds_on, count=120, noise=0.04):
    """The durations up to today, which is day 0 and a Monday."""
    chance = random.Random(noise)
    return [seconds_on(day) * chance.lognormvariate(0, noise) for day in range(1 - count, 1)]


@pytest.mark.parametrize("model", MODELS)
def test_a_known_law_is_recovered_from_noisy_runs(model):
    chance = random.Random(model.value)
    assert sum(fit(noisy(model, chance)).model is model for _ in range(100)) >= 90


@pytest.mark.parametrize("volumes", [VOLUMES, VOLUMES[:4], [round(1e5 * 1.03**month) for month in range(12)]])
@pytest.mark.parametrize("model", MODELS)
def test_the_range_holds_the_next_run_at_three_times_the_volume(model, volumes):
    chance, held = random.Random(7), 0
    for _ in range(40):
        ((seconds, volume),) = noisy(model, chance, [3 * volumes[-1]])
        low, _, high = expected(noisy(model, chance, volumes), volume)
        held += low <= seconds <= high
    assert held >= 34


def test_the_range_is_narrow_where_there_are_runs():
    low, likely, high = expected(noisy(GrowthModel.LINEAR, random.Random(1)), 20_000)
    assert likely == pytest.approx(202, rel=0.05)
    assert high / low < 1.4


def test_three_points_can_show_worse_than_linear():
    found = fit([(12, 1000), (38, 3000), (330, 10_000)])
    assert (found.model, found.is_worse_than_linear) == (GrowthModel.QUADRATIC, True)
    assert not fit([(12, 1000), (35, 3000), (121, 10_000)]).is_worse_than_linear


@pytest.mark.parametrize("noise", [0.03, 0.1, 0.25])
def test_five_runs_tell_a_linear_step_from_a_quadratic_one(noise):
    def accused(model):
        chance, volumes = random.Random(5), [10_000, 20_000, 40_000, 80_000, 160_000]
        return sum(fit(noisy(model, chance, volumes, noise)).is_worse_than_linear for _ in range(200))

    assert accused(GrowthModel.LINEAR) <= 1
    assert accused(GrowthModel.QUADRATIC) > (190 if noise < 0.2 else 80)


def test_one_slow_run_at_the_largest_volume_is_no_verdict():
    assert not fit([(10, 1000), (20, 2000), (30, 3000), (40, 4000), (150, 5000)]).is_worse_than_linear


def test_a_step_that_became_slower_one_day_is_still_linear():
    volumes = nightly(lambda day: 1e6 * 1.004**day, noise=0.01)
    paces = nightly(lambda day: 0.002 if day > -60 else 0.001)
    samples = [(volume * pace, round(volume)) for volume, pace in zip(volumes, paces, strict=True)]
    assert not fit(samples, DAY).is_worse_than_linear
    assert expected(samples, days=100, every=DAY).likely == pytest.approx(2000 * 1.004**100, rel=0.08)


@pytest.mark.parametrize("volumes", [[10], [10, 20], [10, 10, 20, 20], [1000, 1010, 1020, 1030]])
def test_too_few_or_too_close_volumes_give_no_law(volumes):
    assert fit([(volume, volume) for volume in volumes]) is None


@pytest.mark.parametrize("factor", [0.001, 20])
def test_one_freak_run_does_not_bend_the_law(factor):
    samples = noisy(GrowthModel.QUADRATIC, random.Random(2))
    samples[5] = samples[5][0] * factor, samples[5][1]
    assert expected(samples, 100_000).likely == pytest.approx(10_005, rel=0.1)


def test_a_cliff_at_the_largest_volume_is_not_taken_for_a_freak():
    *samples, (seconds, volume) = noisy(GrowthModel.LINEAR, random.Random(2))
    assert expected([*samples, (seconds * 10, volume)], volume).high > 2 * seconds


def test_the_usual_duration_narrows_as_runs_agree():
    one, many = expected([100]), expected([100, 101, 99, 100, 102, 98])
    assert one.low < many.low < many.likely < many.high < one.high
    assert many.likely == pytest.approx(100, rel=0.01)


def test_a_step_that_has_become_quicker_is_expected_to_stay_so():
    samples = [(n / (10 if n < 2400 else 15), n) for n in range(1000, 3000, 100)]
    assert expected(samples, 3000).likely == pytest.approx(200, rel=0.05)


@pytest.mark.parametrize(
    ("seconds_on", "days"),
    [
        (lambda day: 100, 300),
        (lambda day: 100 * 1.005**day, 60),
        (lambda day: 200 + 1.5 * day, 60),
        (lambda day: 100 * (2 if day > -50 else 1), 300),
        (lambda day: 100 * (0.5 if day > -4 else 1), 30),
        (lambda day: 100 * (5 if day % 37 == 20 else 1), 30),
        (lambda day: 100 * 1.01 ** max(day, -45), 20),
        (lambda day: 100 * (1.5, 1, 1, 1, 1, 0.5, 0.5)[day % 7], 7),
        (lambda day: 100 * (1.5, 1, 1, 1, 1, 0.5, 0.5)[day % 7], 5),
        (lambda day: 100 * (3 if (NOON + (day + 1) * DAY).day == 1 else 1), 29),
    ],
    ids=["flat", "share", "amount", "shift", "late", "outliers", "bend", "monday", "saturday", "month-end"],
)
def test_a_duration_is_carried_forward_by_date(seconds_on, days):
    low, likely, high = expected(nightly(seconds_on), days=days, every=DAY)
    assert likely == pytest.approx(seconds_on(days), rel=0.08)
    assert low < seconds_on(days) < high < 1.8 * low


def test_the_hour_tells_two_daily_runs_apart():
    history = history_of(
        *({"s": seconds} for seconds in nightly(lambda n: (100, 300)[n % 2], 30)), every=DAY / 2
    )
    at_noon, at_night = (history.expected("s", NOON + timedelta(hours=hours)).likely for hours in (24, 12))
    assert (at_noon, at_night) == pytest.approx((100, 300), rel=0.05)


@pytest.mark.parametrize("slow_runs", [1, 2])
def test_the_latest_runs_alone_widen_the_range_but_move_nothing(slow_runs):
    _, likely, high = expected(nightly(lambda day: 300 if day > -slow_runs else 100), days=1, every=DAY)
    assert (likely, high) == pytest.approx((100, 300), rel=0.12)


@pytest.mark.parametrize(("power", "seconds"), [(0, 100), (1, 300)])
def test_a_surprise_in_the_chains_volume_moves_only_the_steps_that_follow_it(power, seconds):
    sizes = nightly(lambda day: 1, 30, noise=0.2)
    runs = ({"a": (10, round(1e6 * n)), "b": (100 * n**power, round(1000 * n**power))} for n in sizes)
    found = history_of(*runs, every=DAY).expected("b", NOON + DAY, {"a": 3e6})
    assert found.likely == pytest.approx(seconds, rel=0.03)


def test_a_volume_that_was_only_lately_reported_does_not_hide_the_trend():
    durations = nightly(lambda day: 100 * 1.005**day)
    samples = [*durations[:-3], *zip(durations[-3:], (900, 1200, 1000), strict=True)]
    assert expected(samples, days=60, every=DAY).likely == pytest.approx(100 * 1.005**60, rel=0.07)

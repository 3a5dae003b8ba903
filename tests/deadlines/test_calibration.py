"""A small sample of the benchmark, so that no change makes the ranges wrong unnoticed."""

from statistics import fmean

from benchmarks.forecast import TARGET, score


def test_the_ranges_hold_without_being_wide_and_the_forecast_beats_same_as_lately():
    kinds = [score(kind, range(4)) for kind in ("30 steep nights", "monthly change", "steps grow apart")]
    for name in kinds[0]:
        assert fmean(scores[name].held for scores in kinds) >= TARGET, name
    for scores in kinds:
        assert scores["next"].width < 3 * scores["next"].least_width
        assert scores["far"].error < scores["far"].naive_error

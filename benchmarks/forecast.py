"""How often the ranges of the forecast and of the predicted finish hold, on seeded histories of many kinds.

The models were tuned on the seeds below 1000. This reports on others.
"""

import argparse
import math
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import timedelta
from itertools import accumulate
from statistics import fmean, median, quantiles
from typing import NamedTuple

from benchmarks._histories import CHAIN, KINDS, STAGES, STRETCH, TODAY, YEAR, World, duration_of
from chainflow.deadlines.duration_model import DurationModel
from chainflow.deadlines.estimates import Estimate
from chainflow.deadlines.forecast import Forecast, Target
from chainflow.deadlines.history import MAX_RUNS, MAX_SAMPLED_RUNS, ChainHistory, PastInstance
from chainflow.deadlines.prediction import RunPredictor
from chainflow.deadlines.projection import ParallelLimits
from chainflow.engine.restart.initial_steps import fresh_steps
from chainflow.protocols.records import RunRecord, StepRecord
from chainflow.protocols.states import StepState

TARGET = 0.85
SHARES = (0, 0.25, 0.5, 0.75, 0.9, 0.97)
FUTURE_RUNS, LIVE_RUNS, NEWEST = 42, 5, 30


class Score(NamedTuple):
    """Says how one estimate did. Widths and errors are logarithms of factors."""

    held: float
    width: float
    error: float
    # For a forecast: the width that the true law needs for nine runs in ten, and the error of "same as lately".
    least_width: float = 0
    naive_error: float = 0


def score_forecast(world: World, past: list[PastInstance]) -> Iterator[tuple[str, Score]]:
    """Score the next run, and one as far ahead as the history is long, up to a year, against the runs of that week."""
    if len(past) > MAX_SAMPLED_RUNS:  # A stand-in for the store's sample, which is spread more evenly.
        older = world.chance.sample(past[:-NEWEST], MAX_SAMPLED_RUNS - NEWEST)
        past = sorted(older, key=lambda run: run.planned) + past[-NEWEST:]
    forecast = Forecast(DurationModel(CHAIN, ChainHistory(past), ParallelLimits()), {}, TODAY)
    is_nightly = world.kind.days_apart == 1
    lately = median(map(duration_of, past[-7 if is_nightly else -3 :]))
    for name, day in (("next", world.kind.days_apart), ("far", min(world.span, YEAR))):
        low, likely, high = forecast.duration_at(Target(TODAY + timedelta(days=day)))
        days = [day + (number % 7 - 3) * world.kind.has_rhythm for number in range(FUTURE_RUNS)]
        actual = [duration_of(world.run(each)) for each in days]
        errors = [fmean(abs(math.log(guess / each)) for each in actual) for guess in (likely, lately)]
        cuts = quantiles(actual, n=20, method="inclusive")
        held = fmean(low <= each <= high for each in actual)
        yield name, Score(held, math.log(high / low), errors[0], math.log(cuts[-1] / cuts[0]), errors[1])


def score_predictions(world: World, past: list[PastInstance]) -> Iterator[tuple[str, Score]]:
    """Score the predicted finish of some possible next runs, at shares of the way through each."""
    history = ChainHistory(past[-MAX_RUNS:])
    for _ in range(LIVE_RUNS):
        run = world.run(world.kind.days_apart + world.chance.randrange(7) * world.kind.has_rhythm)
        took = duration_of(run)
        stretches = {step: world.stretches() for step in run.steps if world.chance.random() < 0.5}
        record = RunRecord(
            instance_id=1, generation="", chain_name=CHAIN.name, digest="", params={},
            planned_at=run.planned, timezone="UTC", user_name="", created_at=run.planned,
        )  # fmt: skip
        for share in SHARES:
            steps, now = (
                steps_after(run, share * took, stretches),
                run.planned + timedelta(seconds=share * took),
            )
            finish = RunPredictor(CHAIN, record, steps, history, ParallelLimits(), now).predict().finish
            assert finish
            low, likely, high = Estimate(*((moment - run.planned).total_seconds() for moment in finish))
            yield (
                f"{share:.0%}",
                Score(low <= took <= high, math.log(high / low), abs(math.log(likely / took))),
            )


def steps_after(
    run: PastInstance, seconds: float, stretches: Mapping[str, list[float]]
) -> dict[str, StepRecord]:
    """Return the steps as the store has them so far into the run. Those with `stretches` report their progress."""
    steps, begin = {step.name: step for step in fresh_steps(CHAIN)}, 0.0
    for stage in STAGES:
        for name in stage if begin <= seconds else ():
            step, (took, volume, _) = steps[name], run.steps[name]
            step.state, step.attempts = StepState.RUNNING, 1
            step.started_at = started = run.planned + timedelta(seconds=begin)
            for number, share in enumerate(accumulate(stretches.get(name, [])[:-1])):
                if begin + share * took <= seconds:
                    step.report_progress(number * STRETCH, 1, started + timedelta(seconds=share * took))
                    step.counters = {"read": round(volume * number * STRETCH)} if volume else None
            if begin + took <= seconds:
                step.state, step.error_code = StepState.SUCCEEDED, 0
                step.ended_at, step.counters = started + timedelta(seconds=took), {"read": volume or 0}
        begin += max(run.steps[name].seconds for name in stage)
    return steps


def score(kind: str, seeds: range) -> dict[str, Score]:
    """Return a kind's scores, by what was estimated: the mean of the shares and errors, and the median widths."""
    scores = defaultdict(list)
    for seed in seeds:
        world = World(KINDS[kind], random.Random(f"{kind} {seed}"))
        past = world.past()
        for name, each in (*score_forecast(world, past), *score_predictions(world, past)):
            scores[name].append(each)
    averages = fmean, median, fmean, median, fmean
    return {
        name: Score(
            *(average(column) for average, column in zip(averages, zip(*each, strict=True), strict=True))
        )
        for name, each in scores.items()
    }


def either_way(width: float) -> str:
    return f"±{math.expm1(width / 2):.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(KINDS), metavar="KIND")
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=60)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    results = {kind: score(kind, seeds) for kind in options.kinds}
    for name, title in (("next", "the next run"), ("far", "a run far ahead")):
        print(f'\nThe forecast of {title}: held, range, least range, error, error of "same as lately"')
        for kind, scores in results.items():
            held, width, error, least, naive = scores[name]
            print(f"{kind:18}{held:6.0%}{either_way(width):>7}{either_way(least):>7}{error:8.1%}{naive:8.1%}")
    names = [f"{share:.0%}" for share in SHARES]
    print(f"\nThe predicted finish: held, range and error at {', '.join(names)} of the way")
    for kind, scores in results.items():
        cells = (
            f"{scores[n].held:7.0%}{either_way(scores[n].width):>5}{scores[n].error:6.1%}" for n in names
        )
        print(f"{kind:18}{''.join(cells)}")
    missed = [
        f"{kind} ({name})" for kind, each in results.items() for name in each if each[name].held < TARGET
    ]
    missed += [kind for kind, each in results.items() if each["far"].error >= each["far"].naive_error]
    print(f"\nTargets missed: {', '.join(missed) or 'none'}")


if __name__ == "__main__":
    main()

"""Compare each rehearsed step with the same step of a real run, and with its forecast."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from sqlalchemy import Connection

from chainflow.deadlines.estimates import Estimate
from chainflow.deadlines.history import ChainHistory, volume_of
from chainflow.definitions.chain import Chain
from chainflow.executors.supervisor_pool import AttemptKey
from chainflow.protocols.records import RunRecord, StepRecord
from chainflow.protocols.states import StepState
from chainflow.rehearsal.plan import StepMode, mode_of
from chainflow.store.queries import runs

# A step is slower than the real one if it takes this many times as long, and a start of a process on top.
SLOWDOWN_FACTOR, SLOWDOWN_MARGIN_SECONDS = 2, 1


@dataclass(frozen=True)
class StepOutcome:
    """This is what became of a step in one run."""

    record: StepRecord
    parts: list[StepRecord]
    # Whether it did all its work in one attempt, so that its time says something.
    is_single_attempt: bool
    log: str | None
    nested: "RunOutcome | None"
    # For a partitioned `chain` step, by the name of the part.
    nested_parts: Mapping[str, "RunOutcome"] = field(default_factory=dict)

    @property
    def seconds(self) -> float | None:
        return _seconds(self.record) if self.record.attempts or self.record.kept_from else None

    @property
    def serial_seconds(self) -> float | None:
        """Return how long the step would have taken had its parts run one after another."""
        return sum(self.part_seconds) if self.parts else self.seconds

    @property
    def part_seconds(self) -> list[float]:
        return [_seconds(part) or 0 for part in self.parts]


@dataclass(frozen=True)
class RunOutcome:
    """This is a run with the outcome of each step, by its name in lower case."""

    run: RunRecord
    steps: Mapping[str, StepOutcome]

    @cached_property
    def volumes(self) -> dict[str, int | None]:
        return {each.record.name: volume_of(each.record.counters) for each in self.steps.values()}


class OutputChange(NamedTuple):
    """This is a value in a step's output that differs from the real step's. One that is absent is None."""

    # The keys that lead to it, joined by dots. Empty for the whole output.
    key: str
    real: Any
    rehearsed: Any


@dataclass(frozen=True)
class StepComparison:
    """This is one step's line in the report of a rehearsal."""

    # `outer.inner` for a step of a nested chain.
    path: str
    mode: StepMode
    rehearsed: StepOutcome
    real: StepOutcome | None
    peak_bytes: int | None
    # How many times as long as the real step it took, allowing for more volume. None unless that is much longer.
    slowdown: float | None
    forecast: Estimate | None
    # What running it again changed. None if it was not run again.
    repeat: list[str] | None
    output_changes: list[OutputChange]

    @property
    def fits_forecast(self) -> bool | None:
        return self.forecast and not self.forecast.is_exceeded_by(self.rehearsed.seconds or 0)


def read_outcome(tx: Connection, run: RunRecord) -> RunOutcome:
    records, parts = runs.steps_of(tx, run.id), defaultdict(list)
    for record in records:
        parts[record.part_of].append(record)
    nested = {child.parent_step: child for child in runs.children(tx, run.id)}
    logs = {attempt.step_name: attempt.log for attempt in runs.attempts_of(tx, run.id)}
    begun_earlier = {step.epoch for step in runs.steps_of(tx, run.restart_of)} if run.restart_of else set()

    def result(step: StepRecord) -> StepOutcome:
        own = parts[step.name]
        is_resumed = step.epoch in begun_earlier and not step.kept_from
        failed = next((part for part in own if part.state is StepState.FAILED), step)
        inner = read_outcome(tx, nested[step.name]) if step.name in nested else None
        is_single_attempt = not is_resumed and all(each.attempts <= 1 for each in (step, *own))
        of_parts = {part.name: read_outcome(tx, nested[part.name]) for part in own if part.name in nested}
        return StepOutcome(step, own, is_single_attempt, logs.get(failed.name), inner, of_parts)

    return RunOutcome(run, {step.name.casefold(): result(step) for step in parts[None]})


@dataclass(frozen=True)
class Measurements:
    """These are what a rehearsal measured, and the histories that it is judged against."""

    # By the name of the chain.
    histories: Mapping[str, ChainHistory]
    peaks: Mapping[AttemptKey, int]
    repeats: Mapping[AttemptKey, list[str]]
    # Parts ran one at a time, so a step that has them took longer by the clock than it will.
    was_serial: bool
    # The real place of each folder of the copy, since a path that differs only in that is the same.
    real_folders: Mapping[str, str] = field(default_factory=dict)

    def compare(
        self, chain: Chain, rehearsed: RunOutcome, real: RunOutcome | None, prefix: str = ""
    ) -> Iterator[StepComparison]:
        """Yield a comparison for each step of the real chain, and of the chains nested in it."""
        # The copied data is that of the real run's day, whichever day of the week it is now.
        history, planned = self.histories.get(chain.name), (real or rehearsed).run.planned
        for name, step in chain.steps.items():
            trial, actual = (
                rehearsed.steps[name.casefold()],
                real.steps.get(name.casefold()) if real else None,
            )
            keys = [AttemptKey(rehearsed.run.id, each.name) for each in trial.parts or [trial.record]]
            # A nested chain is judged by its steps, and a wait's time is not its own.
            is_real_work = mode_of(step) is StepMode.ITSELF and step.handler not in ("nested", "wait")
            is_timed = is_real_work and _is_timeable(trial)
            has_forecast = is_timed and not (self.was_serial and trial.parts)
            repeats = [self.repeats[key] for key in keys if key in self.repeats]
            yield StepComparison(
                path=prefix + name,
                mode=mode_of(step),
                rehearsed=trial,
                real=actual,
                peak_bytes=max(self.peaks.get(key, 0) for key in keys) or None,
                slowdown=self._slowdown(trial, actual) if is_timed and actual else None,
                forecast=history.expected(name, planned, rehearsed.volumes)
                if history and has_forecast
                else None,
                # The first part that shows it says enough.
                repeat=next(filter(None, repeats), []) if repeats else None,
                output_changes=self._output_changes(trial.record, actual.record)
                if is_real_work and actual
                else [],
            )
            if trial.nested:
                inner = actual.nested if actual else None
                yield from self.compare(chain.children[name], trial.nested, inner, f"{prefix}{name}.")
            for part, outcome in trial.nested_parts.items():
                inner = actual.nested_parts.get(part) if actual else None
                yield from self.compare(chain.children[name], outcome, inner, f"{prefix}{part}.")

    def _output_changes(self, trial: StepRecord, actual: StepRecord) -> list[OutputChange]:
        if not all(each.state is StepState.SUCCEEDED and not each.skip for each in (trial, actual)):
            return []
        text = json.dumps(trial.output)
        for copy, real in self.real_folders.items():
            text = text.replace(json.dumps(copy)[1:-1], json.dumps(real)[1:-1])
        return list(_changes(json.loads(json.dumps(actual.output)), json.loads(text)))

    def _slowdown(self, trial: StepOutcome, actual: StepOutcome) -> float | None:
        seconds, before = (
            each.serial_seconds if self.was_serial else each.seconds for each in (trial, actual)
        )
        if not (seconds and before and _is_timeable(actual)):
            return None
        volume, volume_before = volume_of(trial.record.counters), volume_of(actual.record.counters)
        expected = before * (max(1, volume / volume_before) if volume and volume_before else 1)
        return seconds / expected if seconds > SLOWDOWN_FACTOR * expected + SLOWDOWN_MARGIN_SECONDS else None


def _changes(real: Any, rehearsed: Any, keys: tuple[str, ...] = ()) -> Iterator[OutputChange]:
    if isinstance(real, dict) and isinstance(rehearsed, dict):
        for key in {**rehearsed, **real}:
            yield from _changes(real.get(key), rehearsed.get(key), (*keys, key))
    elif isinstance(real, list) and isinstance(rehearsed, list) and len(real) == len(rehearsed):
        for index, (old, new) in enumerate(zip(real, rehearsed, strict=True)):
            yield from _changes(old, new, (*keys, str(index)))
    elif real != rehearsed:
        yield OutputChange(".".join(keys), real, rehearsed)


def _is_timeable(result: StepOutcome) -> bool:
    return result.is_single_attempt and result.record.state is StepState.SUCCEEDED and not result.record.skip


def _seconds(step: StepRecord) -> float | None:
    return (step.ended_at - step.started_at).total_seconds() if step.started_at and step.ended_at else None

"""Lay out a run's steps as bars on one time axis."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from chainflow.api.runs import failures
from chainflow.api.runs.detail import critical_path
from chainflow.api.runs.report import RunReport
from chainflow.protocols.records import AttemptRecord, StepRecord
from chainflow.protocols.states import ACTIVE, StepState

MOST_ROWS = 500
# Of the parts of one step. The step's own page lists them all.
MOST_PARTS = 8
_THINNEST = 0.6
_UNREMARKABLE = (StepState.SUCCEEDED, StepState.NOT_STARTED)


class TimelineBar(NamedTuple):
    """Places one attempt, in percent of the axis."""

    left: float
    width: float
    state: str


class TimelineRow(NamedTuple):
    """Holds the bars of one step."""

    path: str
    step: StepRecord
    # The run that it is a step of.
    owner: RunReport
    # It is a part, or a step of a nested run.
    is_inner: bool
    is_critical: bool
    bars: list[TimelineBar]


class RunTimeline(NamedTuple):
    """Holds the rows that are shown, the number of those left out, and the length of the axis."""

    rows: list[TimelineRow]
    hidden: int
    length: timedelta


def timeline(report: RunReport, shown: list[tuple[str, StepRecord, RunReport]] | None = None) -> RunTimeline:
    """Lay out a run, with rows for the steps in `shown` or else for those that matter most.

    The axis ends with the last work, so that a night spent stalled does not squeeze the bars.
    """
    steps, now = list(failures.walk_steps(report)), report.at
    attempts: defaultdict[tuple[int, str], list[AttemptRecord | StepRecord]] = defaultdict(list)
    for owner in {owner.run.id: owner for _, _, owner in steps}.values():
        for attempt in owner.attempts:
            attempts[attempt.run_id, attempt.step_name].append(attempt)

    # The bar of a step that died ends with the last that is known of the run.
    recorded = (each.ended_at or each.started_at for each in report.attempts)
    last_known = max(filter(None, recorded), default=None)

    def intervals(step: StepRecord, owner: RunReport) -> Iterator[tuple[datetime, datetime, str]]:
        for each in [] if step.kept_from else attempts[step.run_id, step.name] or [step]:
            if each.started_at and (each.ended_at or each.state in ACTIVE):
                if each.ended_at or not owner.is_halted(step):
                    yield each.started_at, each.ended_at or now, each.state
                else:
                    yield each.started_at, max(each.started_at, last_known or each.started_at), "DEAD"

    moments = [
        moment for _, step, owner in steps for interval in intervals(step, owner) for moment in interval[:2]
    ]
    start, end = min(moments, default=now), max(moments, default=now)
    percent = max(end - start, timedelta(milliseconds=1)) / 100

    def bar(started: datetime, ended: datetime, state: str) -> TimelineBar:
        left = min((started - start) / percent, 100 - _THINNEST)
        return TimelineBar(round(left, 2), round(max((ended - started) / percent, _THINNEST), 2), state)

    critical = _critical_steps(report)
    rows = [
        TimelineRow(
            path,
            step,
            owner,
            bool(step.part_of) or owner is not report,
            owner is report and step.name in critical,
            [bar(*interval) for interval in intervals(step, owner)],
        )
        for path, step, owner in (_visible_steps(steps) if shown is None else shown)
    ]
    return RunTimeline(rows, len(steps) - len(rows), end - start)


def _critical_steps(report: RunReport) -> set[str]:
    """Return the steps that have held the run up so far and, where that can be predicted, those that will."""
    ahead = report.outlook.critical_path if report.outlook else []
    return critical_path(report.steps, ahead[0] if ahead else None) | set(ahead)


def _visible_steps(steps: list[tuple[str, StepRecord, RunReport]]) -> list[tuple[str, StepRecord, RunReport]]:
    """Choose the steps to show. Of too many, those that succeeded or have not begun are left out first."""
    kept: list[int] = []
    parts: defaultdict[tuple[int, str | None], int] = defaultdict(int)
    for index in sorted(range(len(steps)), key=lambda index: steps[index][1].state in _UNREMARKABLE):
        step = steps[index][1]
        parts[step.run_id, step.part_of] += 1
        if not step.part_of or parts[step.run_id, step.part_of] <= MOST_PARTS:
            kept.append(index)
    return [steps[index] for index in sorted(kept[:MOST_ROWS])]

"""Reduce all that a rehearsal measured to the summary that programs read."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from chainflow.api.runs.report import all_counters
from chainflow.api.serialize import Inline, copy_as
from chainflow.deadlines.estimates import Estimate
from chainflow.protocols.states import RunState, StepState
from chainflow.rehearsal.comparison import OutputChange, StepComparison, StepOutcome
from chainflow.rehearsal.file_diff import FileDifference
from chainflow.rehearsal.report import RehearsalReport
from chainflow.rehearsal.table_diff import RowSample, TableDifference
from chainflow.rehearsal.timing import DeadlineCheck


class _RunEnd(NamedTuple):
    state: RunState
    error_code: int | None
    exit_status: str | None
    reason: str | None
    params: dict[str, str]


class _RealRun(NamedTuple):
    run: int
    end: Inline[_RunEnd]


class _StepEnd(NamedTuple):
    state: StepState
    error_code: int | None
    exit_status: str | None
    error: str | None
    counters: dict[str, int]
    seconds: float | None


class _Step(NamedTuple):
    step: str
    role: str
    rehearsed: Inline[_StepEnd]
    peak_memory_bytes: int | None
    real: _StepEnd | None
    slowdown: float | None
    forecast: Estimate | None
    fits_forecast: bool | None
    idempotent: bool | None
    second_time: Sequence[str] | None
    output_changes: list[OutputChange]


class _Table(NamedTuple):
    connection: str
    table: str
    real_rows: int | None
    rehearsed_rows: int | None
    added: int
    removed: int
    changed: int
    samples: list[RowSample]


class _Message(NamedTuple):
    channel: str
    event: str
    title: str


class RehearsalSummary(NamedTuple):
    """Says how a rehearsal ended, and how its steps, tables and files compare with the real ones."""

    chain: str
    end: Inline[_RunEnd]
    against: _RealRun | None
    # None unless each step was run twice.
    not_idempotent: list[str] | None
    too_slow: list[str]
    fits_forecast: bool | None
    steps: list[_Step]
    tables: list[_Table]
    files: list[FileDifference]
    deadlines: list[DeadlineCheck]
    held_back: list[_Message]
    kept_in: Path | None


def summarise_rehearsal(report: RehearsalReport) -> RehearsalSummary:
    return RehearsalSummary(
        chain=report.run.chain_name,
        end=copy_as(_RunEnd, report.run),
        against=_RealRun(report.against.id, copy_as(_RunEnd, report.against)) if report.against else None,
        not_idempotent=[step.path for step in report.not_idempotent] if report.twice else None,
        too_slow=[step.path for step in report.too_slow],
        fits_forecast=report.fits_forecast,
        steps=list(map(_step, report.steps)),
        tables=list(map(_table, report.tables)),
        files=report.files,
        deadlines=report.deadlines,
        held_back=[copy_as(_Message, message) for message in report.held_back],
        kept_in=report.kept_in,
    )


def _step(step: StepComparison) -> _Step:
    return _Step(
        step=step.path,
        role=step.mode,
        rehearsed=_step_end(step.rehearsed),
        peak_memory_bytes=step.peak_bytes,
        real=_step_end(step.real) if step.real else None,
        slowdown=step.slowdown and round(step.slowdown, 1),
        forecast=step.forecast.rounded() if step.forecast else None,
        fits_forecast=step.fits_forecast,
        idempotent=None if step.repeat is None else not step.repeat,
        second_time=step.repeat,
        output_changes=step.output_changes,
    )


def _step_end(outcome: StepOutcome) -> _StepEnd:
    return copy_as(_StepEnd, outcome.record, counters=all_counters(outcome.record), seconds=outcome.seconds)


def _table(table: TableDifference) -> _Table:
    return copy_as(
        _Table, table, **{change: table.counts[change] for change in ("added", "removed", "changed")}
    )

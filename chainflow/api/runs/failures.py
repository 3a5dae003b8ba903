"""Find the steps and rules that explain a failure or a stall, in a run and the runs nested in it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self, TypeVar

from sqlalchemy import Connection

from chainflow.api.context import Context
from chainflow.api.runs.logs import log_tail
from chainflow.api.runs.report import RunReport
from chainflow.api.unmet_rules import UnmetRuleReport
from chainflow.engine.state import blame
from chainflow.protocols.errors import listing
from chainflow.protocols.event_waits import AwaitedEvent
from chainflow.protocols.records import RunRecord, StepRecord
from chainflow.protocols.states import RunState, StepState
from chainflow.store.queries import definitions, runs

MOST_FAILURES = 3
FAILURE_LINES = 12


class _RunWithSteps(Protocol):
    """This is the part of a report that says which steps are to blame."""

    @property
    def steps(self) -> list[StepRecord]: ...
    @property
    def culprits(self) -> list[StepRecord]: ...
    @property
    def nested(self) -> Mapping[str, Self]: ...


_Run = TypeVar("_Run", bound=_RunWithSteps)


@dataclass(frozen=True)
class _RunOutline:
    """Holds that part alone, which takes a list of many runs far fewer queries than their reports would."""

    steps: list[StepRecord]
    culprits: list[StepRecord]
    nested: "dict[str, _RunOutline]"

    @classmethod
    def read(cls, tx: Connection, run: RunRecord) -> "_RunOutline":
        steps, latest = (
            runs.steps_of(tx, run.id),
            {str(each.parent_step): each for each in runs.children(tx, run.id)},
        )
        culprits = blame.culprits(run, steps, lambda: definitions.pinned(tx, run.digest))
        return cls(steps, culprits, {step: cls.read(tx, child) for step, child in latest.items()})


class FailureExcerpt(NamedTuple):
    """Holds a failed step, the name of its log, and that log's last lines."""

    path: str
    step: StepRecord
    log: str | None
    last_lines: list[str]


def failure_excerpts(context: Context, report: RunReport) -> list[FailureExcerpt]:
    """Return the first few failures of a run, each with the end of its log."""
    return [
        FailureExcerpt(path, step, log := latest_log(step, owner), log_tail(context, log, FAILURE_LINES))
        for path, step, owner in find_failures(report)[:MOST_FAILURES]
    ]


def walk_steps(report: _Run, path: str = "") -> Iterator[tuple[str, StepRecord, _Run]]:
    """Yield each step's path, record and run, followed by its parts or its nested run's steps."""
    parts: dict[str | None, list[StepRecord]] = {}
    for step in report.steps:
        parts.setdefault(step.part_of, []).append(step)
    for step in parts[None]:
        for each in (step, *parts.get(step.name, ())):
            yield path + each.name, each, report
            if each.name in report.nested:
                yield from walk_steps(report.nested[each.name], f"{path}{each.name}.")


def find_failures(report: _Run, path: str = "") -> list[tuple[str, StepRecord, _Run]]:
    """List the innermost failures, the one to blame first. A step stands for its parts or its nested steps."""
    found: list[tuple[str, StepRecord, _Run]] = []
    rank = {step.name: index for index, step in enumerate(report.culprits) if step.state is StepState.FAILED}
    failed_parts: dict[str, list[StepRecord]] = {}
    for part in sorted(report.steps, key=lambda step: step.ended_at.timestamp() if step.ended_at else 0):
        if part.part_of and part.state is StepState.FAILED and not part.kept_from:
            failed_parts.setdefault(part.part_of, []).append(part)
    for step in sorted(report.steps, key=lambda step: rank.get(step.name, len(rank))):
        if step.name in report.nested:
            if not step.part_of or step.state is not StepState.FAILED:
                inside = find_failures(report.nested[step.name], f"{path}{step.name}.")
                found += inside or ([(path + step.name, step, report)] if step.name in rank else [])
        elif step.name in rank or step.name in failed_parts:
            for each in failed_parts.get(step.name, [step]):
                inner = report.nested.get(each.name)
                inside = find_failures(inner, f"{path}{each.name}.") if inner else []
                found += inside or [(path + each.name, each, report)]
    return found


def find_causes(report: _Run) -> list[tuple[str, StepRecord, _Run]]:
    """List the innermost steps that hold a run up or are to blame for it, the chief one first."""
    own = [each for each in walk_steps(report) if not each[1].kept_from]
    if found := [each for each in own if each[1].state is StepState.PAUSED] + find_failures(report):
        return found
    halted = [each for each in own if each[1].state in (StepState.STALLED, StepState.STOPPED)]
    # A step comes just before those that are inside it.
    following = [path for path, _, _ in halted[1:]] + [""]
    return [
        each
        for each, after in zip(halted, following, strict=False)
        if not after.startswith((f"{each[0]}.", f"{each[0]}["))
    ]


def describe_cause(tx: Connection, run: RunRecord) -> str:
    """Say in a line why a run has stalled or has not succeeded."""
    causes = [] if run.state is RunState.STOPPED else find_causes(_RunOutline.read(tx, run))
    if not causes:
        return run.reason or "No rule can fire."
    (path, step, _), others = causes[0], [path for path, _, _ in causes[1:]]
    also = f" (also {listing(others, 3)})" if others else ""
    return f"{path} {step.state}{also}" + (f": {step.error}" if step.error else "")


def repairable_steps(report: RunReport) -> list[tuple[str, StepRecord, RunReport]]:
    """List the steps of a live run that an operator is most likely to want in another state."""
    return [
        (path, step, owner)
        for path, step, owner in walk_steps(report)
        if step.state in (StepState.FAILED, StepState.STOPPED) and not step.part_of
        if owner is report or not owner.run.ended_at
    ]


def awaited_events(report: RunReport) -> list[tuple[str, AwaitedEvent]]:
    """List the steps that wait for an event, each by its path."""
    return [(path, event) for path, step, _ in walk_steps(report) if (event := AwaitedEvent.of_step(step))]


def run_ended_by_missing_rule(report: RunReport) -> RunReport | None:
    """Return the run, this one or a nested one, that ended with no step at fault because no rule applied."""
    if report.run.ended_at and report.unmet:
        return report
    return next(filter(None, map(run_ended_by_missing_rule, report.nested.values())), None)


def runs_with_unmet_rules(report: RunReport) -> list[RunReport]:
    """List the runs whose unmet rules are worth showing: the nested ones that do not go on, and then this one."""
    inner = (nested for nested in report.nested.values() if nested.run.state is not RunState.RUNNING)
    return [run for nested in inner for run in runs_with_unmet_rules(nested)] + (
        [report] if report.unmet else []
    )


def unmet_rules_by_relevance(report: RunReport) -> list[UnmetRuleReport]:
    """Sort the unmet rules. Those that only wait for steps which never started are no cause, and come last."""

    def distance(unmet: UnmetRuleReport) -> tuple[bool, int]:
        idle = sum(part.step_state is StepState.NOT_STARTED for part in unmet.parts)
        return idle == len(unmet.parts), idle

    return sorted(report.unmet, key=distance)


def latest_log(step: StepRecord, owner: RunReport) -> str | None:
    """Return the name of the log of the step's latest attempt."""
    return next((a.log for a in reversed(owner.attempts) if a.step_name == step.name), None)

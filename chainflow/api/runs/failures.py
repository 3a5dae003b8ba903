"""Find the steps and rules that explain a failure or a stall, in a run and the runs nested in it."""

from collections.abc import Iterator
from typing import NamedTuple

from chainflow.api.context import Context
from chainflow.api.runs.logs import log_tail
from chainflow.api.runs.report import RunReport
from chainflow.api.unmet_rules import UnmetRuleReport
from chainflow.protocols.event_waits import AwaitedEvent
from chainflow.protocols.records import StepRecord
from chainflow.protocols.states import StepState

MOST_FAILURES = 3
FAILURE_LINES = 12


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


def walk_steps(report: RunReport, path: str = "") -> Iterator[tuple[str, StepRecord, RunReport]]:
    """Yield each step's path, record and run, followed by its parts or its nested run's steps."""
    parts: dict[str | None, list[StepRecord]] = {}
    for step in report.steps:
        parts.setdefault(step.part_of, []).append(step)
    for step in parts[None]:
        for each in (step, *parts.get(step.name, ())):
            yield path + each.name, each, report
            if each.name in report.nested:
                yield from walk_steps(report.nested[each.name], f"{path}{each.name}.")


def find_failures(report: RunReport, path: str = "") -> list[tuple[str, StepRecord, RunReport]]:
    """List the innermost failures, the one to blame first. A step stands for its parts or its nested steps."""
    found: list[tuple[str, StepRecord, RunReport]] = []
    rank = {step.name: index for index, step in enumerate(report.culprits) if step.state is StepState.FAILED}
    failed_parts: dict[str, list[StepRecord]] = {}
    for part in sorted(report.steps, key=lambda step: step.ended_at or report.at):
        if part.part_of and part.state is StepState.FAILED and not part.kept_from:
            failed_parts.setdefault(part.part_of, []).append(part)
    for step in sorted(report.steps, key=lambda step: rank.get(step.name, len(rank))):
        if step.name in report.nested:
            if not step.part_of or step.state is not StepState.FAILED:
                found += find_failures(report.nested[step.name], f"{path}{step.name}.")
        elif step.name in rank or step.name in failed_parts:
            for each in failed_parts.get(step.name, [step]):
                inner = report.nested.get(each.name)
                inside = find_failures(inner, f"{path}{each.name}.") if inner else []
                found += inside or [(path + each.name, each, report)]
    return found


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


def unmet_rules_by_relevance(report: RunReport) -> list[UnmetRuleReport]:
    """Sort the unmet rules. Those that only wait for steps which never started are no cause, and come last."""

    def distance(unmet: UnmetRuleReport) -> tuple[bool, int]:
        idle = sum(part.step_state is StepState.NOT_STARTED for part in unmet.parts)
        return idle == len(unmet.parts), idle

    return sorted(report.unmet, key=distance)


def latest_log(step: StepRecord, owner: RunReport) -> str | None:
    """Return the name of the log of the step's latest attempt."""
    return next((a.log for a in reversed(owner.attempts) if a.step_name == step.name), None)

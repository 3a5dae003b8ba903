"""Find the steps and rules that explain a failure or a stall, in a run and the runs nested in it."""

from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection

from chainflow.api.context import Context
from chainflow.api.runs.logs import log_tail
from chainflow.api.runs.redaction import redacted_steps, steps_nesting_hidden
from chainflow.api.runs.report import RunReport
from chainflow.api.unmet_rules import UnmetRuleReport
from chainflow.engine.runtime.causes import find_causes as find_causes
from chainflow.engine.runtime.causes import find_failures as find_failures
from chainflow.engine.runtime.causes import read_causes
from chainflow.engine.runtime.causes import walk_steps as walk_steps
from chainflow.protocols.errors import listing
from chainflow.protocols.event_waits import AwaitedEvent
from chainflow.protocols.records import RunRecord, StepRecord
from chainflow.protocols.states import RunState, StepState
from chainflow.protocols.wording import Control
from chainflow.store.queries import definitions, runs

MOST_FAILURES = 3
FAILURE_LINES = 12


class FailureExcerpt(NamedTuple):
    """Holds a failed step, the name of its log, and that log's last lines."""

    path: str
    step: StepRecord
    log: str | None
    last_lines: list[str]

    @property
    def advises_starting_over(self) -> bool:
        """Tell whether its error does. A step cannot know who will read that, so it names the option."""
        return Control.AGAIN.flag in (self.step.error or "")


def failure_excerpts(context: Context, report: RunReport) -> list[FailureExcerpt]:
    """Return the first few failures of a run, each with the end of its log."""
    return [
        FailureExcerpt(path, step, log := latest_log(step, owner), log_tail(context, log, FAILURE_LINES))
        for path, step, owner in find_failures(report)[:MOST_FAILURES]
    ]


def describe_cause(tx: Connection, context: Context, run: RunRecord) -> str:
    """Say in a line why a run has stalled or has not succeeded."""
    permissions = context.permissions
    causes = [] if run.state is RunState.STOPPED else read_causes(tx, run, may_show=permissions.sees)
    if not causes:
        return run.reason or "No rule can fire."
    (path, step), others = causes[0], [path for path, _ in causes[1:]]
    if permissions.is_limited and (owner := runs.get(tx, step.run_id)):
        nesting = steps_nesting_hidden(permissions, partial(definitions.pinned, tx, owner.digest))
        (step,) = redacted_steps([step], nesting)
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

"""Read a run or one of its steps, with all that a web page shows beside the report."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile

from sqlalchemy import Connection

from chainflow.api.context import Context
from chainflow.api.runs.failures import (
    FailureExcerpt,
    failure_excerpts,
    find_causes,
    unmet_rules_by_relevance,
    walk_steps,
)
from chainflow.api.runs.logs import log_tail
from chainflow.api.runs.lookup import find_run
from chainflow.api.runs.report import RunReport, RunSummary, read_report, summarise_run, with_outlook
from chainflow.api.runs.state import live_drivers
from chainflow.definitions.chain import Chain
from chainflow.definitions.steps import Step
from chainflow.engine.runtime.ownership import has_scheduler
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import BadInput, suggest
from chainflow.protocols.records import AttemptRecord, StepRecord
from chainflow.protocols.states import COMPLETED, RunState
from chainflow.store.queries import definitions, run_history

TAIL_LINES = 500
CACHED_CHAINS = 32

# By digest, so never stale. A page that follows a run asks for its chain every few seconds.
_chains_by_digest: dict[str, Chain] = {}


@dataclass(frozen=True)
class RunDetail:
    """Holds what the page of a run shows."""

    report: RunReport
    # The definition that the run is pinned to.
    chain: Chain
    failures: list[FailureExcerpt]
    has_scheduler: bool

    @property
    def tally(self) -> list[tuple[str, int]]:
        """Count the whole steps in each state."""
        report = self.report
        return sorted(
            Counter(report.state_of(step) for step in report.steps if not step.part_of).items(), reverse=True
        )

    @property
    def focus(self) -> str | None:
        """Name the step at which a large graph opens: where the trouble is, or where the rules led no further."""
        report = self.report
        if report.summary.state in (RunState.FAILED, RunState.CHAIN_STALLED):
            if causes := find_causes(report):
                # The steps inside a step follow it, so the last whole step on the way there holds the cause.
                before = takewhile(lambda each: each[1] is not causes[0][1], walk_steps(report))
                whole = [
                    step for _, step, owner in (*before, causes[0]) if owner is report and not step.part_of
                ]
                return whole[-1].name
            parts = (part for rule in unmet_rules_by_relevance(report) for part in rule.parts)
            if step := next((part.step for part in parts if part.step_state in COMPLETED), None):
                return step
            return max(report.steps, key=lambda step: step.sequence or 0).name
        return None


@dataclass(frozen=True)
class StepDetail:
    """Holds what the page of a step shows."""

    report: RunReport
    step: StepRecord
    definition: Step
    parts: list[StepRecord]
    attempts: list[AttemptRecord]
    # The attempt whose log is in `tail`.
    attempt: AttemptRecord | None
    tail: list[str]


def get_run_detail(context: Context, reference: str | int) -> RunDetail:
    with context.read() as tx:
        report, chain = _report_and_chain(tx, context, reference)
        report, is_scheduled = with_outlook(tx, context, report), has_scheduler(tx, report.at)
    return RunDetail(report, chain, failure_excerpts(context, report), is_scheduled)


def get_step_detail(context: Context, reference: str | int, name: str, attempt: int | None) -> StepDetail:
    """Read a step with the end of one attempt's log, which is the latest attempt's by default."""
    with context.read() as tx:
        report, chain = _report_and_chain(tx, context, reference)
    steps = {step.name: step for step in report.steps}
    if (step := steps.get(name)) is None:
        raise BadInput(f"run {report.run.id} has no step '{name}'. {suggest(name, steps, 'steps')}")
    attempts = {each.number: each for each in report.attempts if each.step_name == name}
    if attempt is not None and attempt not in attempts:
        raise BadInput(f"{name} has no attempt {attempt} in run {report.run.id}.")
    shown = attempts.get(attempt or max(attempts, default=0))
    return StepDetail(
        report=report,
        step=step,
        definition=chain.steps[step.part_of or name],
        parts=[part for part in report.steps if part.part_of == name],
        attempts=list(attempts.values()),
        attempt=shown,
        tail=log_tail(context, shown.log if shown else None, TAIL_LINES),
    )


def list_runs(
    context: Context, before: int | None, count: int, *, chain: str | None = None, job: str | None = None
) -> list[RunSummary]:
    """List up to `count` runs with numbers below `before`, the newest first."""
    with context.read() as tx:
        runs = run_history.runs_before(tx, before, count, chain=chain, job=job)
        alive = live_drivers(tx, utc_now())
        return [
            summarise_run(tx, context, run, alive) for run in runs if context.permissions.sees(run.chain_name)
        ]


def critical_path(steps: Iterable[StepRecord], last: str | None = None) -> set[str]:
    """Return a step, by default the last so far, the step that started it, and so on back to the beginning."""
    whole = [step for step in steps if not step.part_of and not step.kept_from]
    by_sequence = {step.sequence: step for step in whole if step.sequence}
    begun = [step for step in whole if step.started_at and last in (None, step.name)]
    step = max(begun, key=lambda step: (not step.ended_at, step.ended_at or step.started_at), default=None)
    path: set[str] = set()
    while step and step.name not in path:
        path.add(step.name)
        step = by_sequence.get(step.started_after or 0)
    return path


def _report_and_chain(tx: Connection, context: Context, reference: str | int) -> tuple[RunReport, Chain]:
    run = find_run(tx, context, reference)
    if (chain := _chains_by_digest.get(run.digest)) is None:
        if len(_chains_by_digest) >= CACHED_CHAINS:
            _chains_by_digest.clear()
        chain = _chains_by_digest[run.digest] = definitions.pinned(tx, run.digest)
    return read_report(tx, context, run.id, utc_now(), chain), chain

"""A run or one of its steps, with all that a page shows beside the report."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from sqlalchemy import Connection

from chainflow.api.context import find_run, open_store
from chainflow.api.runs import failures as diagnosis
from chainflow.api.runs.logs import log_tail
from chainflow.api.runs.report import RunReport, is_dead, report, with_outlook
from chainflow.definitions.chain import Chain
from chainflow.definitions.steps import Step
from chainflow.engine.runtime.driver import utc_now
from chainflow.engine.runtime.ownership import has_scheduler
from chainflow.protocols.errors import BadInput, ChainflowError, suggest
from chainflow.protocols.records import AttemptRecord, RunRecord, StepRecord
from chainflow.store import browsing, definitions, drivers
from chainflow.workspace.folder import Folder

if TYPE_CHECKING:
    from chainflow.api.runs.rejects import Skipped

MOST_REJECTS = 50
MOST_FAILURES = 3
FAILURE_LINES = 12
TAIL_LINES = 500
PINNED_CHAINS = 32

# By digest, so never stale. A page that follows a run asks for its chain every few seconds.
_pinned: dict[str, Chain] = {}


class Failure(NamedTuple):
    path: str
    step: StepRecord
    last_lines: list[str]


class Rejects(NamedTuple):
    total: int
    first: "list[Skipped]"
    # Why they cannot be read.
    problem: str | None = None


@dataclass(frozen=True)
class Inspection:
    report: RunReport
    # As the run is pinned to it.
    chain: Chain
    failures: list[Failure]
    has_scheduler: bool


@dataclass(frozen=True)
class StepInspection:
    report: RunReport
    step: StepRecord
    definition: Step
    parts: list[StepRecord]
    attempts: list[AttemptRecord]
    # The one whose log is in `tail`.
    attempt: AttemptRecord | None
    tail: list[str]


def inspect_run(folder: Folder, reference: str | int) -> Inspection:
    with open_store(folder) as store, store.read() as tx:
        found, chain = _report(tx, reference)
        found, is_scheduled = with_outlook(tx, folder, found), has_scheduler(tx, found.at)
    failures = [
        Failure(path, step, _tail(folder, diagnosis.log_of(step, owner), FAILURE_LINES))
        for path, step, owner in diagnosis.failures(found)[:MOST_FAILURES]
    ]
    return Inspection(found, chain, failures, is_scheduled)


def inspect_step(folder: Folder, reference: str | int, name: str, attempt: int | None) -> StepInspection:
    """With the end of one attempt's log: by default, the latest's."""
    with open_store(folder) as store, store.read() as tx:
        found, chain = _report(tx, reference)
    steps = {step.name: step for step in found.steps}
    if (step := steps.get(name)) is None:
        raise BadInput(f"run {found.run.id} has no step '{name}'. {suggest(name, steps, 'steps')}")
    attempts = {each.number: each for each in found.attempts if each.step_name == name}
    if attempt is not None and attempt not in attempts:
        raise BadInput(f"{name} has no attempt {attempt} in run {found.run.id}.")
    shown = attempts.get(attempt or max(attempts, default=0))
    return StepInspection(
        report=found,
        step=step,
        definition=chain.steps[step.part_of or name],
        parts=[part for part in found.steps if part.part_of == name],
        attempts=list(attempts.values()),
        attempt=shown,
        tail=_tail(folder, shown.log if shown else None, TAIL_LINES),
    )


def skipped_items(folder: Folder, found: RunReport, step: StepRecord | None = None) -> Rejects:
    """They are kept beside the data, in a database that is asked only if the counters say that there are some."""
    count = sum(
        (each.counters or {}).get("skip", 0)
        for each in found.steps
        if each is step or not (step or each.part_of)
    )
    if not count:
        return Rejects(0, [])
    from chainflow.api.runs.rejects import rejects

    try:
        _, items = rejects(folder, str(found.run.id), (step.part_of or step.name) if step else None)
    except ChainflowError as error:
        return Rejects(count, [], str(error))
    items = [
        item for item in items if not (step and step.part_of) or f"{item.step}[{item.part}]" == step.name
    ]
    return Rejects(len(items), items[:MOST_REJECTS])


def history(
    folder: Folder, before: int | None, count: int, *, chain: str | None = None, job: str | None = None
) -> tuple[list[RunRecord], set[int]]:
    """Runs, the newest first, and the numbers of those whose process is gone."""
    with open_store(folder) as store, store.read() as tx:
        found, known = browsing.runs_before(tx, before, count, chain=chain, job=job), drivers.every(tx)
    return found, {run.id for run in found if is_dead(run, known.get(run.driver_id or ""), utc_now())}


def critical_path(steps: Iterable[StepRecord], last: str | None = None) -> set[str]:
    """A step, by default the last so far, the one whose completion started it, and so on back to the beginning."""
    whole = [step for step in steps if not step.part_of and not step.kept_from]
    by_sequence = {step.sequence: step for step in whole if step.sequence}
    begun = [step for step in whole if step.started_at and last in (None, step.name)]
    step = max(begun, key=lambda step: (not step.ended_at, step.ended_at or step.started_at), default=None)
    path: set[str] = set()
    while step and step.name not in path:
        path.add(step.name)
        step = by_sequence.get(step.started_after or 0)
    return path


def _report(tx: Connection, reference: str | int) -> tuple[RunReport, Chain]:
    run = find_run(tx, reference)
    if (chain := _pinned.get(run.digest)) is None:
        if len(_pinned) >= PINNED_CHAINS:
            _pinned.clear()
        chain = _pinned[run.digest] = definitions.pinned(tx, run.digest)
    return report(tx, run.id, utc_now(), chain), chain


def _tail(folder: Folder, log: str | None, count: int) -> list[str]:
    return log_tail(folder, log, count) if log else []

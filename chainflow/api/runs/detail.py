"""Read a run or one of its steps, with all that a web page shows beside the report."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from sqlalchemy import Connection

from chainflow.api.context import find_run, open_store
from chainflow.api.runs import failures as diagnosis
from chainflow.api.runs.logs import log_tail
from chainflow.api.runs.report import RunReport, is_dead, read_report, with_outlook
from chainflow.definitions.chain import Chain
from chainflow.definitions.steps import Step
from chainflow.engine.runtime.ownership import has_scheduler
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import BadInput, ChainflowError, suggest
from chainflow.protocols.records import AttemptRecord, RunRecord, StepRecord
from chainflow.store.queries import definitions, drivers, run_history
from chainflow.workspace.folder import Folder

if TYPE_CHECKING:
    from chainflow.api.runs.rejects import RejectedItem

MOST_REJECTS = 50
MOST_FAILURES = 3
FAILURE_LINES = 12
TAIL_LINES = 500
CACHED_CHAINS = 32

# By digest, so never stale. A page that follows a run asks for its chain every few seconds.
_chains_by_digest: dict[str, Chain] = {}


class FailureExcerpt(NamedTuple):
    """Holds a failed step and the last lines of its log."""

    path: str
    step: StepRecord
    last_lines: list[str]


class RejectSample(NamedTuple):
    """Holds the number of items that were skipped, and the first of them."""

    total: int
    first: "list[RejectedItem]"
    # Why they cannot be read.
    problem: str | None = None


@dataclass(frozen=True)
class RunDetail:
    """Holds what the page of a run shows."""

    report: RunReport
    # The definition that the run is pinned to.
    chain: Chain
    failures: list[FailureExcerpt]
    has_scheduler: bool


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


def get_run_detail(folder: Folder, reference: str | int) -> RunDetail:
    with open_store(folder) as store, store.read() as tx:
        found, chain = _report_and_chain(tx, reference)
        found, is_scheduled = with_outlook(tx, folder, found), has_scheduler(tx, found.at)
    failures = [
        FailureExcerpt(path, step, _tail(folder, diagnosis.latest_log(step, owner), FAILURE_LINES))
        for path, step, owner in diagnosis.find_failures(found)[:MOST_FAILURES]
    ]
    return RunDetail(found, chain, failures, is_scheduled)


def get_step_detail(folder: Folder, reference: str | int, name: str, attempt: int | None) -> StepDetail:
    """Read a step with the end of one attempt's log, which is the latest attempt's by default."""
    with open_store(folder) as store, store.read() as tx:
        found, chain = _report_and_chain(tx, reference)
    steps = {step.name: step for step in found.steps}
    if (step := steps.get(name)) is None:
        raise BadInput(f"run {found.run.id} has no step '{name}'. {suggest(name, steps, 'steps')}")
    attempts = {each.number: each for each in found.attempts if each.step_name == name}
    if attempt is not None and attempt not in attempts:
        raise BadInput(f"{name} has no attempt {attempt} in run {found.run.id}.")
    shown = attempts.get(attempt or max(attempts, default=0))
    return StepDetail(
        report=found,
        step=step,
        definition=chain.steps[step.part_of or name],
        parts=[part for part in found.steps if part.part_of == name],
        attempts=list(attempts.values()),
        attempt=shown,
        tail=_tail(folder, shown.log if shown else None, TAIL_LINES),
    )


def sample_rejects(folder: Folder, found: RunReport, step: StepRecord | None = None) -> RejectSample:
    """Read the first rejects of a run or a step. Their database is asked only if the counters show some."""
    count = sum(
        (each.counters or {}).get("skip", 0)
        for each in found.steps
        if each is step or not (step or each.part_of)
    )
    if not count:
        return RejectSample(0, [])
    from chainflow.api.runs.rejects import list_rejects

    try:
        _, items = list_rejects(folder, str(found.run.id), (step.part_of or step.name) if step else None)
    except ChainflowError as error:
        return RejectSample(count, [], str(error))
    items = [
        item for item in items if not (step and step.part_of) or f"{item.step}[{item.part}]" == step.name
    ]
    return RejectSample(len(items), items[:MOST_REJECTS])


def list_runs(
    folder: Folder, before: int | None, count: int, *, chain: str | None = None, job: str | None = None
) -> tuple[list[RunRecord], set[int]]:
    """Runs, the newest first, and the numbers of those whose process is gone."""
    with open_store(folder) as store, store.read() as tx:
        found, known = run_history.runs_before(tx, before, count, chain=chain, job=job), drivers.get_all(tx)
    return found, {run.id for run in found if is_dead(run, known.get(run.driver_id or ""), utc_now())}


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


def _report_and_chain(tx: Connection, reference: str | int) -> tuple[RunReport, Chain]:
    run = find_run(tx, reference)
    if (chain := _chains_by_digest.get(run.digest)) is None:
        if len(_chains_by_digest) >= CACHED_CHAINS:
            _chains_by_digest.clear()
        chain = _chains_by_digest[run.digest] = definitions.pinned(tx, run.digest)
    return read_report(tx, run.id, utc_now(), chain), chain


def _tail(folder: Folder, log: str | None, count: int) -> list[str]:
    return log_tail(folder, log, count) if log else []

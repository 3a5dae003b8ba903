"""Read a chain as it stands today, with the outcomes and durations of its recent runs."""

from dataclasses import dataclass
from functools import lru_cache
from statistics import median

from chainflow.api.catalog import ChainSummary, find_chain, list_chains
from chainflow.api.chains.validate import validate
from chainflow.api.chains.validation_report import ValidationReport
from chainflow.api.context import Context
from chainflow.api.runs.detail import list_runs
from chainflow.api.runs.report import RunSummary
from chainflow.definitions.chain import Chain
from chainflow.protocols.environment import utc_now
from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import StepState, Verdict
from chainflow.store.queries import catalog, run_history
from chainflow.store.queries.run_history import StepSummary
from chainflow.workspace.files import Workspace
from chainflow.workspace.fingerprint import fingerprint_now
from chainflow.workspace.folder import Folder

RECENT_RUNS = 25
MOST_STEPS = 300
# Somebody is waiting for a page. `validate` is for the proofs that take longer.
PROOF_SECONDS, CHECK_SECONDS = 10, 2


@dataclass(frozen=True)
class StepHistory:
    """Holds one step's results in a chain's recent runs."""

    name: str
    # One for each run. None where that run's definition had no such step.
    cells: list[StepSummary | None]

    @property
    def seconds(self) -> list[float]:
        """List the durations of the successes that were really executed, the oldest first."""
        return [
            (cell.ended_at - cell.started_at).total_seconds()
            for cell in self.cells
            if cell and cell.state is StepState.SUCCEEDED and not cell.kept_from
            if cell.started_at and cell.ended_at
        ]

    @property
    def usual(self) -> float | None:
        return median(seconds) if (seconds := self.seconds) else None


@dataclass(frozen=True)
class ChainDetail:
    """Holds what the page of a chain shows."""

    summary: ChainSummary
    validation: ValidationReport
    # None if it is invalid.
    chain: Chain | None
    # The oldest first.
    runs: list[RunSummary]
    steps: list[StepHistory]

    @property
    def seconds(self) -> list[float]:
        """List the duration of each run. That of a live run is 0."""
        return [
            (run.ended_at - run.started_at).total_seconds() if run.started_at and run.ended_at else 0
            for run in self.runs
        ]


def get_chain_detail(context: Context, name: str) -> ChainDetail:
    summary, folder = find_chain(context, name), context.folder
    file = folder.root / summary.file
    with context.read() as tx:
        fingerprint = fingerprint_now(folder, catalog.fingerprint(tx) or "")
    # A chain that was run by its path is not in the fingerprint, and the proof of needs begins with today.
    version = fingerprint, file.exists() and file.stat().st_mtime_ns, f"{utc_now():%F %H}"
    validation, chain = _validate_cached(folder, str(file), version)
    runs = list_runs(context, None, RECENT_RUNS, chain=name)[::-1]
    steps = list(chain.steps if chain else ())[:MOST_STEPS]
    with context.read() as tx:
        cells = run_history.step_summaries(tx, [run.id for run in runs], steps)
    histories = [StepHistory(step, [cells.get((run.id, step)) for run in runs]) for step in steps]
    return ChainDetail(summary, validation, chain, runs, histories)


def recent_runs_by_chain(context: Context, count: int) -> list[tuple[ChainSummary, list[RunRecord]]]:
    """List every chain with its latest `count` runs, the oldest of them first."""
    chains = list_chains(context)
    with context.read() as tx:
        return [(chain, run_history.runs_before(tx, None, count, chain=chain.name)[::-1]) for chain in chains]


@lru_cache(maxsize=32)
def _validate_cached(folder: Folder, file: str, _version: object) -> tuple[ValidationReport, Chain | None]:
    # Where the settings are wrong, that comes first, and is the cause.
    validation = next(
        validate(Context(folder), [file], proof_seconds=PROOF_SECONDS, check_seconds=CHECK_SECONDS)
    )
    if validation.verdict is Verdict.INVALID:
        return validation, None
    workspace = Workspace(folder)
    return validation, workspace.chain(workspace.find(file)[0])

"""Read a chain as it stands today, with the outcomes and durations of its recent runs."""

from dataclasses import dataclass
from functools import lru_cache
from statistics import median
from typing import Any

from chainflow.api.admin.views import read_view
from chainflow.api.chains.validate import ValidationReport, validate
from chainflow.api.context import open_store
from chainflow.api.runs.detail import list_runs
from chainflow.definitions.chain import Chain
from chainflow.engine.launch.budget import Budgets
from chainflow.protocols.errors import BadInput, suggest
from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import StepState, Verdict
from chainflow.store.queries import run_history
from chainflow.store.queries.run_history import StepSummary
from chainflow.workspace.files import Workspace
from chainflow.workspace.folder import Folder

RECENT_RUNS = 25
MOST_STEPS = 300
# Somebody is waiting for a page. `validate` is for the proofs that take longer.
BUDGETS = Budgets(proof=10, checks=2)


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
    # Its row in the view `chains`.
    listed: dict[str, Any]
    validation: ValidationReport
    # None if it is invalid.
    chain: Chain | None
    # The oldest first.
    runs: list[RunRecord]
    dead: set[int]
    steps: list[StepHistory]

    @property
    def seconds(self) -> list[float]:
        """List the duration of each run. That of a live run is 0."""
        return [
            (run.ended_at - run.started_at).total_seconds() if run.started_at and run.ended_at else 0
            for run in self.runs
        ]


def listed(folder: Folder, kind: str, name: str) -> dict[str, Any]:
    """The row of a `chain` or a `job`. Only a name will do: a path could lead out of the workspace."""
    rows = {row[f"{kind}_name"]: row for row in read_view(folder, f"{kind}s", {}).rows}
    if name not in rows:
        raise BadInput(f"there is no {kind} '{name}'. {suggest(name, rows, f'{kind}s')}")
    return rows[name]


def target_of(folder: Folder, kind: str, name: str) -> str:
    """What `launch_of` takes for a listed `chain` or `job`."""
    row = listed(folder, kind, name)
    return str(folder.root / row["file"]) if kind == "chain" else name


def get_chain_detail(folder: Folder, name: str) -> ChainDetail:
    row = listed(folder, "chain", name)
    file = folder.root / row["file"]
    # A chain that was run by its path is not in the fingerprint.
    validation, chain = _validate_cached(
        folder, str(file), (folder.fingerprint(), file.exists() and file.stat().st_mtime_ns)
    )
    newest_first, dead = list_runs(folder, None, RECENT_RUNS, chain=name)
    runs, steps = newest_first[::-1], list(chain.steps if chain else ())[:MOST_STEPS]
    with open_store(folder) as store, store.read() as tx:
        cells = run_history.step_summaries(tx, [run.id for run in runs], steps)
    histories = [StepHistory(step, [cells.get((run.id, step)) for run in runs]) for step in steps]
    return ChainDetail(row, validation, chain, runs, dead, histories)


def list_chains(folder: Folder, count: int) -> list[tuple[dict[str, Any], list[RunRecord]]]:
    """Each row of the view `chains`, with its latest runs, the oldest first."""
    rows = read_view(folder, "chains", {}).rows
    with open_store(folder) as store, store.read() as tx:
        return [
            (row, run_history.runs_before(tx, None, count, chain=row["chain_name"])[::-1]) for row in rows
        ]


@lru_cache(maxsize=32)
def _validate_cached(folder: Folder, file: str, _edition: object) -> tuple[ValidationReport, Chain | None]:
    # Where the settings are wrong, that comes first, and is the cause.
    validation = next(validate(folder, [file], BUDGETS))
    if validation.verdict is Verdict.INVALID:
        return validation, None
    workspace = Workspace(folder)
    return validation, workspace.chain(workspace.find(file)[0])

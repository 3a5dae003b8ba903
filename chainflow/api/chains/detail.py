"""Read a chain as it stands today, with the outcomes and durations of its recent runs."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from statistics import median

from chainflow.api.catalog import ChainSummary, current_catalog, find_chain, settings_error
from chainflow.api.chains.need_index import get_need_index
from chainflow.api.chains.validate import validate_in
from chainflow.api.chains.validation_report import FindingReport, ValidationReport
from chainflow.api.context import Context
from chainflow.api.runs.detail import list_runs
from chainflow.api.runs.report import RunSummary
from chainflow.definitions.chain import Chain
from chainflow.engine.launch.budget import Budgets
from chainflow.protocols.environment import utc_now
from chainflow.protocols.states import StepState, Verdict
from chainflow.scheduler.workspace_snapshot import settings_in_force
from chainflow.store.queries import catalog, run_history
from chainflow.store.queries.run_history import LatestResult as LatestResult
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

    # It has the verdict, as every list of chains does.
    summary: ChainSummary
    validation: ValidationReport
    # None if it is invalid.
    chain: Chain | None
    # The oldest first.
    runs: list[RunSummary]
    steps: list[StepHistory]
    last_good_in_force: bool
    settings_error: str | None

    @property
    def meaning(self) -> str | None:
        """Put the verdict into words, unless the file cannot be read."""
        if self.chain is None or self.summary.verdict is Verdict.INVALID:
            return None
        return replace(self.validation, verdict=self.summary.verdict).meaning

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
    validation, chain = _validate_cached(folder, file, version)
    if context.permissions.is_limited:
        validation = _redacted(context, validation)
    runs = list_runs(context, None, RECENT_RUNS, chain=name)[::-1]
    steps = list(chain.steps if chain else ())[:MOST_STEPS]
    with context.read() as tx:
        cells = run_history.step_summaries(tx, [run.id for run in runs], steps)
        has_last_good = summary.is_unsound and name in catalog.last_good_definitions(tx)
    histories = [StepHistory(step, [cells.get((run.id, step)) for run in runs]) for step in steps]
    return ChainDetail(summary, validation, chain, runs, histories, has_last_good, settings_error(context))


def latest_results(context: Context) -> list[LatestResult]:
    with current_catalog(context) as tx:
        return [each for each in run_history.latest_results(tx) if context.permissions.sees(each.chain)]


def _redacted(context: Context, validation: ValidationReport) -> ValidationReport:
    """Leave out the details of the findings that may quote other chains."""
    sees_needs = get_need_index(context).has_all_above(validation.name)

    def redacted(finding: FindingReport) -> FindingReport:
        if finding.code == "bad-trigger" or (finding.is_about_needs and not sees_needs):
            message = "this has a problem that involves other chains. For the details: chainflow validate"
            return replace(finding, message=message, story=(), fix=(), fix_effects=())
        return finding

    return replace(
        validation,
        findings=tuple(redacted(each) for each in validation.findings if each.file == validation.file),
    )


@lru_cache(maxsize=32)
def _validate_cached(folder: Folder, file: Path, _version: object) -> tuple[ValidationReport, Chain | None]:
    """Validate a chain under the settings in force, since a mistake in those is not the chain's."""
    workspace = Workspace(folder)
    if settings := settings_in_force(workspace):
        workspace.settings = settings
    elif folder.layout.shapes_chains:  # Without its vars and defaults, it would seem to have mistakes.
        return ValidationReport(file.stem, folder.label(file), Verdict.INVALID, ()), None
    else:
        workspace.ignore_settings()
    (validation,) = validate_in(workspace, [file], Budgets(PROOF_SECONDS, CHECK_SECONDS))
    return validation, None if validation.verdict is Verdict.INVALID else workspace.chain(file)

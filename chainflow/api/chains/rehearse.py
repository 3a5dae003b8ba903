"""Run a chain on a copy of its data, and compare that with a real run."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from chainflow.api.chains.time_allowed import planned_times, time_allowed
from chainflow.api.context import Context
from chainflow.api.runs.logs import log_tail
from chainflow.api.runs.lookup import find_run
from chainflow.api.runs.progress import ProgressListener, as_run_listener
from chainflow.api.runs.start import DEFAULT_MAX_PARALLEL, StartOptions, build_run_request
from chainflow.connections.clone_locks import DatabaseInUse
from chainflow.deadlines.history import ChainHistory, sample_history
from chainflow.deadlines.projection import ParallelLimits
from chainflow.deadlines.status import parallel_limits
from chainflow.definitions.chain import Chain
from chainflow.definitions.params import bind
from chainflow.engine.launch.open import RunRequest
from chainflow.engine.runtime.loop import signals_caught
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import BadInput, Refused
from chainflow.protocols.records import RunOptions
from chainflow.protocols.states import RunState, StepState
from chainflow.rehearsal.comparison import Measurements, RunOutcome, read_outcome
from chainflow.rehearsal.file_diff import FileComparison
from chainflow.rehearsal.isolation import Isolation
from chainflow.rehearsal.plan import RehearsalPlan, chain_tree
from chainflow.rehearsal.report import RehearsalReport
from chainflow.rehearsal.runner import RehearsalRunner
from chainflow.rehearsal.sandbox import Sandbox
from chainflow.rehearsal.snapshots import take_snapshot
from chainflow.rehearsal.table_diff import TableComparison
from chainflow.rehearsal.tables import Databases
from chainflow.rehearsal.task_builder import RehearsalTaskBuilder
from chainflow.rehearsal.timing import Timing
from chainflow.store.database import Store
from chainflow.store.queries import outbox, runs
from chainflow.workspace.files import Workspace

LOG_LINES = 12
MOST_REFUSALS = 50


@dataclass(frozen=True, kw_only=True)
class RehearsalOptions:
    """Holds what a caller asks of a rehearsal."""

    report_progress: Callable[[str], None]
    params: Mapping[str, object] = field(default_factory=dict)
    # A real run, whose parameters are then used too. By default the latest success, whose are not.
    against: str | None = None
    twice: bool = False
    keep: bool = False
    max_parallel: int | None = None
    listener: ProgressListener | None = None


@dataclass(frozen=True)
class _Baseline:
    """Holds the real run and the history that a rehearsal is compared with."""

    run: RunOutcome | None = None
    histories: Mapping[str, ChainHistory] = field(default_factory=dict)


def rehearse(context: Context, target: str, options: RehearsalOptions) -> RehearsalReport:
    """Rehearse a chain or a job. Raises Refused, before any step runs, if anything could reach the real world."""
    try:
        return _rehearse(context, target, options)
    except DatabaseInUse as error:
        raise Refused(
            f"cloning was given up, so nothing was run: {error}. Try again when that work has ended."
        ) from None


def _rehearse(context: Context, target: str, options: RehearsalOptions) -> RehearsalReport:
    real, settings = context.folder, context.workspace.settings.spec
    request = build_run_request(context, target, StartOptions(params=options.params))
    baseline = _read_baseline(context, request.chain, options.against)
    if options.against and baseline.run:
        real_params = {
            name: text for name, text in baseline.run.run.params.items() if name in request.chain.spec.params
        }
        request = replace(
            request,
            given={**request.given, **real_params, **options.params},
            planned=baseline.run.run.planned,
        )
    # A wrong parameter should not cost a clone.
    bind(request.chain.spec.params, request.given, request.planned)
    plan = RehearsalPlan(request.chain, real.root)
    isolation = Isolation(plan, settings.connections, real, options.report_progress)
    _refuse_if_any(request.chain, [*plan.refusals, *isolation.refusals])
    with _uninterruptible_cleanup() as cleanup:
        sandbox = Sandbox(
            real, Path(tempfile.mkdtemp(prefix="chainflow-rehearsal-")), options.report_progress
        )
        cleanup.callback(_remove_copies, sandbox, options)
        options.report_progress(f"rehearsing {request.chain.name} in {sandbox.folder.root}")
        urls = isolation.isolate(sandbox, cleanup)
        for pattern in sandbox.fill(plan):
            options.report_progress(f"the workspace has no '{pattern}' to copy")
        tasks = RehearsalTaskBuilder(plan, sandbox, settings, urls)
        # Its store is empty, and its data is what the other chains have left.
        waive = [need.chain for need in request.chain.spec.needs]
        request = replace(
            request,
            chain=plan.chain,
            options=RunOptions(unwatched=True),
            waive=waive,
            reason="a rehearsal" if waive else None,
        )
        timing = _timing(context.workspace, plan.real, request, baseline, options)
        return _run_rehearsal(request, plan, sandbox, tasks, baseline, timing, options)


def _timing(
    workspace: Workspace,
    outermost: Chain,
    request: RunRequest,
    baseline: _Baseline,
    options: RehearsalOptions,
) -> Timing:
    def limits_of(chain: Chain) -> ParallelLimits:
        limits = parallel_limits(chain, None, workspace.settings.spec.pools)
        return limits._replace(max_parallel=options.max_parallel or limits.max_parallel)

    # Without a schedule, a deadline at a time of day counts from when the real run was planned.
    planned = baseline.run.run.planned if baseline.run else request.planned
    firings = planned_times(workspace, outermost, request.job, planned, utc_now())

    def allowed_for(chain: Chain) -> dict[str, float]:
        # A nested run has the planned time of the outermost, and none of its jobs.
        return time_allowed(chain, firings if chain is outermost else [(None, at) for _, at in firings])

    return Timing(baseline.histories, limits_of, allowed_for, was_serial=options.twice)


def _read_baseline(context: Context, chain: Chain, against: str | None) -> _Baseline:
    if not context.unopened_store().exists():
        if against:
            raise BadInput("nothing has run here yet, so leave out --against.")
        return _Baseline()
    with context.read() as tx:
        successes = runs.latest(tx, chain_name=chain.name, state=RunState.SUCCEEDED)
        run = find_run(tx, context, against) if against else next(iter(successes), None)
        if run and run.chain_name != chain.name:
            raise BadInput(f"run {run.id} is of {run.chain_name}. Name a run of {chain.name}.")
        histories = {each.name: sample_history(tx, each) for each in chain_tree(chain)}
        return _Baseline(read_outcome(tx, run) if run else None, histories)


def _refuse_if_any(chain: Chain, refusals: list[str]) -> None:
    if lines := list(dict.fromkeys(refusals)):
        rest = [f"and {len(lines) - MOST_REFUSALS:,} more"] if lines[MOST_REFUSALS:] else []
        headline = f"a rehearsal of {chain.name} could reach the real world, so nothing was run."
        raise Refused("\n  ".join([headline, *lines[:MOST_REFUSALS], *rest]))


@contextmanager
def _uninterruptible_cleanup() -> Iterator[ExitStack]:
    """Let a signal to end this process interrupt the work, but not the removal of the copies."""

    def interrupt() -> None:
        raise KeyboardInterrupt

    with signals_caught(lambda: None), ExitStack() as cleanup, signals_caught(interrupt):
        yield cleanup


def _remove_copies(sandbox: Sandbox, options: RehearsalOptions) -> None:
    """Remove the copies. The store goes even with `keep`, as a run resumed from it would do real work."""
    unwanted = sandbox.own if options.keep else sandbox.home
    shutil.rmtree(unwanted, ignore_errors=True)
    if unwanted.exists():
        options.report_progress(f"{unwanted} could not be removed, and may hold a copy of your data")


def _run_rehearsal(
    request: RunRequest,
    plan: RehearsalPlan,
    sandbox: Sandbox,
    tasks: RehearsalTaskBuilder,
    baseline: _Baseline,
    timing: Timing,
    options: RehearsalOptions,
) -> RehearsalReport:
    folder = sandbox.folder
    databases = Databases(tasks.settings.connections, folder.root, plan.ignored_columns)
    tables = TableComparison(databases, plan.tables, sandbox.own / "rows.db")
    files = FileComparison(databases, sandbox, tasks.file_servers)
    # Only with one step at a time can a change be traced to one step.
    limit = 1 if options.twice else options.max_parallel
    request = replace(request, options=request.options._replace(max_parallel=limit))
    with Store.open(folder.store) as store:
        capacity = limit or request.chain.spec.max_parallel or DEFAULT_MAX_PARALLEL
        state = partial(take_snapshot, databases, sandbox) if options.twice else None
        runner = RehearsalRunner(store, tasks, capacity, as_run_listener(options.listener), state)
        run_id = runner.run(request)
        with store.read() as tx:
            rehearsed, held_back = (
                read_outcome(tx, find_run(tx, Context(folder), run_id)),
                outbox.undelivered(tx),
            )
    real_folders = {str(folder.root): str(sandbox.real.root), str(sandbox.outside): ""}
    measurements = Measurements(
        baseline.histories, runner.memory.peaks, runner.repeats, options.twice, real_folders
    )
    steps = list(measurements.compare(plan.real, rehearsed, baseline.run))
    failed = {
        step.path: step.rehearsed.log for step in steps if step.rehearsed.record.state is StepState.FAILED
    }
    return RehearsalReport(
        run=rehearsed.run,
        against=baseline.run.run if baseline.run else None,
        steps=steps,
        tables=[] if runner.is_interrupted else tables.differences(),
        files=[] if runner.is_interrupted else list(files.differences()),
        deadlines=list(timing.check(plan.real, rehearsed)),
        held_back=held_back,
        log_ends={path: log_tail(Context(folder), log, LOG_LINES) for path, log in failed.items() if log},
        twice=options.twice,
        kept_in=folder.root if options.keep else None,
    )

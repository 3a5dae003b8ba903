"""Run a chain on a copy of its data, and compare that with a real run."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from chainflow.api.context import Context
from chainflow.api.runs.logs import log_tail
from chainflow.api.runs.lookup import find_run
from chainflow.api.runs.start import DEFAULT_MAX_PARALLEL, Order, launch_of
from chainflow.deadlines.history import ChainHistory, read_history
from chainflow.definitions.chain import Chain
from chainflow.definitions.params import bind
from chainflow.engine.launch.open import RunRequest
from chainflow.engine.runtime.driver import RunListener
from chainflow.engine.runtime.loop import signals_caught
from chainflow.protocols.errors import BadInput, Refused
from chainflow.protocols.records import RunOptions
from chainflow.protocols.states import RunState, StepState
from chainflow.rehearsal.comparison import Measurements, RunOutcome, read_outcome
from chainflow.rehearsal.isolation import Isolation
from chainflow.rehearsal.plan import RehearsalPlan, chain_tree
from chainflow.rehearsal.report import RehearsalReport
from chainflow.rehearsal.runner import RehearsalRunner
from chainflow.rehearsal.sandbox import Sandbox
from chainflow.rehearsal.snapshots import take_snapshot
from chainflow.rehearsal.table_diff import TableComparison
from chainflow.rehearsal.tables import Databases
from chainflow.rehearsal.task_builder import RehearsalTaskBuilder
from chainflow.store.database import Store
from chainflow.store.queries import outbox, runs

LOG_LINES = 12
MOST_REFUSALS = 50


@dataclass(frozen=True, kw_only=True)
class RehearsalOptions:
    """Holds what a caller asks of a rehearsal."""

    report_progress: Callable[[str], None]
    params: Mapping[str, object] = field(default_factory=dict)
    # A real run, which also lends its parameters. By default the latest success, which lends none.
    against: str | None = None
    twice: bool = False
    keep: bool = False
    max_parallel: int | None = None
    listener: RunListener | None = None


@dataclass(frozen=True)
class _Baseline:
    """Holds the real run and the history that a rehearsal is compared with."""

    run: RunOutcome | None = None
    histories: Mapping[str, ChainHistory] = field(default_factory=dict)


def rehearse(context: Context, target: str, request: RehearsalOptions) -> RehearsalReport:
    """Rehearse a chain or a job. Raises Refused, before any step runs, if anything could reach the real world."""
    real, settings = context.folder, context.workspace.settings.spec
    launch = launch_of(context.workspace, target, Order(user=context.user, params=request.params))
    past = _read_baseline(context, launch.chain, request.against)
    if request.against and past.run:
        lent = {name: text for name, text in past.run.run.params.items() if name in launch.chain.spec.params}
        launch = replace(
            launch, given={**launch.given, **lent, **request.params}, planned=past.run.run.planned
        )
    # A wrong parameter should not cost a clone.
    bind(launch.chain.spec.params, launch.given, launch.planned)
    plan = RehearsalPlan(launch.chain, real.root)
    isolation = Isolation(plan, settings.connections, real)
    _refuse_if_any(launch.chain, [*plan.refusals, *isolation.refusals])
    with _uninterruptible_cleanup() as cleanup:
        sandbox = Sandbox(real, Path(tempfile.mkdtemp(prefix="chainflow-rehearsal-")))
        cleanup.callback(_remove_copies, sandbox, request)
        request.report_progress(f"rehearsing {launch.chain.name} in {sandbox.folder.root}")
        urls = isolation.isolate(sandbox, cleanup, request.report_progress)
        for pattern in sandbox.fill(plan):
            request.report_progress(f"the workspace has no '{pattern}' to copy")
        tasks = RehearsalTaskBuilder(plan, sandbox, settings, urls)
        launch = replace(launch, chain=plan.chain, options=RunOptions(unwatched=True))
        return _run_rehearsal(launch, plan, sandbox, tasks, past, request)


def _read_baseline(context: Context, chain: Chain, against: str | None) -> _Baseline:
    if not context.unopened_store().exists():
        if against:
            raise BadInput("nothing has run here yet, so leave out --against.")
        return _Baseline()
    with context.read() as tx:
        successes = runs.latest(tx, chain_name=chain.name, state=RunState.SUCCEEDED)
        run = find_run(tx, against) if against else next(iter(successes), None)
        if run and run.chain_name != chain.name:
            raise BadInput(f"run {run.id} is of {run.chain_name}. Name a run of {chain.name}.")
        histories = {each.name: read_history(tx, each) for each in chain_tree(chain)}
        return _Baseline(read_outcome(tx, run) if run else None, histories)


def _refuse_if_any(chain: Chain, refusals: list[str]) -> None:
    if lines := list(dict.fromkeys(refusals)):
        rest = [f"and {len(lines) - MOST_REFUSALS:,} more"] if lines[MOST_REFUSALS:] else []
        opening = f"a rehearsal of {chain.name} could reach the real world, so nothing was run."
        raise Refused("\n  ".join([opening, *lines[:MOST_REFUSALS], *rest]))


@contextmanager
def _uninterruptible_cleanup() -> Iterator[ExitStack]:
    """Let a signal to end this process interrupt the work, but not the removal of the copies."""

    def break_off() -> None:
        raise KeyboardInterrupt

    with signals_caught(lambda: None), ExitStack() as cleanup, signals_caught(break_off):
        yield cleanup


def _remove_copies(sandbox: Sandbox, request: RehearsalOptions) -> None:
    """Remove the copies. The store goes even with `keep`, as a run resumed from it would do real work."""
    unwanted = sandbox.own if request.keep else sandbox.home
    shutil.rmtree(unwanted, ignore_errors=True)
    if unwanted.exists():
        request.report_progress(f"{unwanted} could not be removed, and may hold a copy of your data")


def _run_rehearsal(
    launch: RunRequest,
    plan: RehearsalPlan,
    sandbox: Sandbox,
    tasks: RehearsalTaskBuilder,
    past: _Baseline,
    request: RehearsalOptions,
) -> RehearsalReport:
    folder = sandbox.folder
    databases = Databases(tasks.settings.connections, folder.root, plan.ignored_columns)
    tables = TableComparison(databases, plan.tables, sandbox.own / "rows.db")
    # Only with one step at a time can a change be traced to one step.
    limit = 1 if request.twice else request.max_parallel
    launch = replace(launch, options=launch.options._replace(max_parallel=limit))
    with Store.open(folder.store) as store:
        capacity = limit or launch.chain.spec.max_parallel or DEFAULT_MAX_PARALLEL
        state = partial(take_snapshot, databases, sandbox) if request.twice else None
        runner = RehearsalRunner(store, tasks, capacity, request.listener, state)
        run_id = runner.run(launch)
        with store.read() as tx:
            rehearsed, held_back = read_outcome(tx, find_run(tx, run_id)), outbox.undelivered(tx)
    evidence = Measurements(past.histories, runner.memory.peaks, runner.repeats, was_serial=request.twice)
    steps = list(evidence.compare(plan.real, rehearsed, past.run))
    failed = {
        step.path: step.rehearsed.log for step in steps if step.rehearsed.record.state is StepState.FAILED
    }
    return RehearsalReport(
        run=rehearsed.run,
        against=past.run.run if past.run else None,
        steps=steps,
        tables=[] if runner.is_interrupted else tables.differences(),
        held_back=held_back,
        log_ends={path: log_tail(Context(folder), log, LOG_LINES) for path, log in failed.items() if log},
        twice=request.twice,
        kept_in=folder.root if request.keep else None,
    )

"""Start, restart or resume a run: in this process, or by handing it to a scheduler."""

import itertools
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection

from chainflow.analysis.checks.totals import steps_by_total_param
from chainflow.api.context import Context
from chainflow.api.runs.control import deliver_outbox
from chainflow.api.runs.lookup import find_run_to_act_on
from chainflow.api.runs.needs import bring_up_to_date, refuse_if_waiting
from chainflow.api.runs.progress import ProgressListener, as_run_listener
from chainflow.api.runs.report import RunReport, read_report, with_explanation
from chainflow.api.runs.warnings import check_files_unchanged, file_warnings, run_warnings, stall_warning
from chainflow.definitions.chain import Chain
from chainflow.engine.handlers.task_builder import TaskBuilder
from chainflow.engine.launch import hints, serial
from chainflow.engine.launch.guards import start_mark
from chainflow.engine.launch.open import PreparedRun, open_run, prepare
from chainflow.engine.launch.open import RunRequest as RunRequest
from chainflow.engine.launch.verdict_cache import cached_verdict
from chainflow.engine.runtime import repository
from chainflow.engine.runtime.command_delivery import read_live_run, send_command
from chainflow.engine.runtime.driver import Driver
from chainflow.engine.runtime.loop import Foreground, drive
from chainflow.engine.runtime.ownership import has_scheduler, is_driven
from chainflow.engine.runtime.tick import Tick
from chainflow.engine.state.operator_commands import OperatorCommand
from chainflow.executors.head_start import HeadStart
from chainflow.notify.sender import OutboxSender
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import BadInput, InvalidDefinition, Refused
from chainflow.protocols.guards import check_guard
from chainflow.protocols.records import RestartOverrides, RunOptions, RunRecord
from chainflow.protocols.states import RunState
from chainflow.protocols.wording import (
    run_action,
    start_chain,
)
from chainflow.scheduler.catalog_sync import sync_chain
from chainflow.store.database import Store
from chainflow.store.queries import definitions, run_needs, runs
from chainflow.store.queries.request_keys import Receipt

DEFAULT_MAX_PARALLEL = 8


@dataclass(frozen=True, kw_only=True)
class StartOptions:
    """Holds what a caller asks of a start or a restart."""

    params: Mapping[str, object] = field(default_factory=dict)
    overrides: RestartOverrides = field(default_factory=RestartOverrides)
    start_at: Sequence[str] = ()
    again: bool = False
    # The needs to go without, each CHAIN or CHAIN:DATE.
    waive: Sequence[str] = ()
    reason: str | None = None
    # That of a plan. The start is refused if the plan has changed since.
    guard: str | None = None


# Either `build_run_request` or `build_restart_request`.
RequestBuilder = Callable[[Context, str, StartOptions], RunRequest]


@dataclass(frozen=True, kw_only=True)
class ExecutionOptions:
    """Says how a run is to be driven, and who is told about it."""

    warn: Callable[[str], None]
    listener: ProgressListener | None = None
    max_parallel: int | None = None
    detach: bool = False
    # The caller sees to it that a detached run gets a driver.
    will_hand_over: bool = False
    # Called afterwards with the signal that stopped the run, if one did.
    on_signal: Callable[[signal.Signals], None] | None = None
    head_start: HeadStart | None = None


class ResumeResult(NamedTuple):
    """Holds a resumed run, and says whether it was left to another process."""

    report: RunReport
    is_elsewhere: bool


def build_run_request(
    context: Context, target: str, options: StartOptions, *, is_job: bool = False
) -> RunRequest:
    """Build the request to run a chain, or a job with its parameters. A name of both is the job if `is_job`."""
    workspace = context.workspace
    file, job_name = (workspace.find_job(target) if is_job else None) or workspace.find(target)
    if not job_name:
        workspace.refuse_if_ambiguous(target)
    chain = workspace.chain(file)
    job = chain.spec.jobs[job_name] if job_name else None
    planned = utc_now().astimezone(workspace.zone(job)).replace(microsecond=0)
    given = {**(job.params_for(planned) if job else {}), **options.params}
    return _run_request(context, chain, given, planned, job_name, options)


def build_restart_request(context: Context, reference: str | int, options: StartOptions) -> RunRequest:
    """Build the request to restart the instance of an earlier run, on today's definition."""
    workspace = context.workspace
    with context.read() as tx:
        named = find_run_to_act_on(tx, context, reference)
        if named.parent_id:
            raise Refused(hints.restart_outermost(tx, named, options.overrides, options.again))
        (last,) = runs.latest(tx, instance_id=named.instance_id)
        file = workspace.folder.root / definitions.file_of(tx, last.digest)
    is_in_place = file.is_file() and workspace.name_of(file) == last.chain_name
    chain = workspace.chain(file if is_in_place else workspace.find(last.chain_name)[0])
    earlier = {name: text for name, text in last.params.items() if name in chain.spec.params}
    for name in options.params.keys() & earlier.keys():
        param, given = chain.spec.params[name], options.params[name]
        if param.identifying and not _are_equal(param.read, given, earlier[name], last.planned):
            advice = f"For another value: {start_chain(chain.name, {name: '...'})}"
            if step := steps_by_total_param(chain).get(name):
                advice = (
                    f"To correct the control total, write the figure under 'expect' of {step}, and restart."
                    " A new run would write its rows a second time."
                )
            raise BadInput(
                f"'{name}' identifies the instance, so a restart keeps it at {earlier[name]}. {advice}"
            )
    job = last.job_name if last.job_name in chain.spec.jobs else None
    request = _run_request(context, chain, earlier | dict(options.params), last.planned, job, options)
    return replace(request, instance_id=last.instance_id)


def start_run(context: Context, request: RunRequest, execution: ExecutionOptions) -> RunReport:
    """Open a run and drive it until it ends or stalls or, if it is detached, leave it queued."""
    chain, request = request.chain, replace(request, options=RunOptions(max_parallel=execution.max_parallel))
    with context.open_store(anywhere=True) as store:
        cached = cached_verdict(store, chain)
        if may_stall := stall_warning(chain, cached):
            execution.warn(may_stall)
        check_files_unchanged(store, context.folder.root, request)

        def open_in(tx: Connection, now: datetime) -> tuple[RunRecord, Iterator[str]]:
            sync_chain(tx, context.workspace, chain, cached, now)
            prepared = prepare(tx, request, now)
            if request.guard is not None:
                check_guard(request.guard, [start_mark(tx, prepared)], "the plan")
            record = open_run(tx, prepared, now)
            receipt = Receipt(started_message(record), record.id, [record.id])
            context.record_work(tx, receipt, {"warnings": prepared.warnings})
            return record, check_opened(tx, context, prepared, record, now, detach=execution.detach)

        def warn(warnings: Iterator[str]) -> None:
            for warning in warnings:
                execution.warn(warning)

        def begin(driver: Driver, tick: Tick) -> RunRecord:
            record, warnings = open_in(tick.tx, tick.now)
            driver.adopt(record, tick, chain)
            tick.after_commit.append(partial(warn, warnings))
            return record

        if not execution.detach:
            return _drive_in_foreground(store, context, chain, execution, begin)
        with store.write() as tx:
            record, warnings = open_in(tx, utc_now())
        warn(warnings)
        return _report_detached(store, context, record, execution)


def started_message(run: RunRecord) -> str:
    if run.restart_of:
        return f"Run {run.id} restarts run {run.restart_of}."
    return f"Run {run.id} is {'queued' if run.waits_for else 'started'}."


def check_opened(
    tx: Connection, context: Context, prepared: PreparedRun, run: RunRecord, now: datetime, *, detach: bool
) -> Iterator[str]:
    """Refuse a new run that would wait in the foreground. Return its warnings, to be iterated after the commit."""
    if not detach:
        refuse_if_waiting(tx, context, run, now, is_new=True)
    block = serial.find_block(tx, run, now) if prepared.request.chain.spec.serial and not detach else None
    if block and not block.clears_by_itself:
        raise Refused(f"{block.reason}\nTo have this one wait its turn under the scheduler, add --detach")
    stored = run_warnings(tx, context, prepared, run, run_needs.of_run(tx, run.id))
    return itertools.chain(stored, file_warnings(prepared, context.folder.root))


def resume_run(
    context: Context,
    reference: str | int,
    steps: Sequence[str],
    reason: str | None,
    execution: ExecutionOptions,
    guard: str | None = None,
) -> ResumeResult:
    """Lift the pause of these steps, or of all, and drive the run here unless it is detached or has a driver."""
    command = OperatorCommand(
        verb="resume",
        user=context.user,
        reason=reason,
        steps=steps,
        guard=guard,
        request_key=context.request_key,
    )
    with context.open_store() as store:
        with store.read() as tx:
            record = read_live_run(tx, find_run_to_act_on(tx, context, reference).id)
            is_left_to_us = not (record.started_at or has_scheduler(tx, utc_now()))
        if is_left_to_us:
            with store.write() as tx:
                bring_up_to_date(tx, context, read_live_run(tx, record.id), utc_now())
        with store.read() as tx:
            record = read_live_run(tx, record.id)
            refuse_if_waiting(tx, context, record, utc_now(), is_new=False)
            root = repository.root_of(tx, record)
            is_elsewhere, chain = is_driven(tx, root, utc_now()), definitions.pinned(tx, root.digest)
        if is_elsewhere or execution.detach:
            send_command(store, record.id, command, requeue=True)
            return ResumeResult(_report_detached(store, context, root, execution), is_elsewhere=True)

        def begin(driver: Driver, tick: Tick) -> RunRecord:
            adopted = _adopt(root.id, chain, driver, tick)
            driver.apply(command, driver.runs[record.id], tick)
            return adopted

        return ResumeResult(_drive_in_foreground(store, context, chain, execution, begin), is_elsewhere=False)


def adopt_run(context: Context, run_id: int, execution: ExecutionOptions) -> RunReport:
    """Drive a queued or dead run here, as a scheduler would."""
    with context.open_store() as store:
        with store.read() as tx:
            root = repository.root_of(tx, read_live_run(tx, find_run_to_act_on(tx, context, run_id).id))
            chain = definitions.pinned(tx, root.digest)
        return _drive_in_foreground(store, context, chain, execution, partial(_adopt, root.id, chain))


@contextmanager
def foreground_driver(
    store: Store,
    context: Context,
    capacity: int,
    warn: Callable[[str], None],
    listener: ProgressListener | None = None,
    head_start: HeadStart | None = None,
) -> Iterator[Driver]:
    """Yield a driver whose notifications are sent from its first commit on, and for a short while after it closes."""
    folder, settings = context.folder, context.workspace.settings.spec
    sender = OutboxSender(store, folder, settings.channels)
    with Driver(
        store,
        TaskBuilder(folder, settings),
        role="run",
        capacity=capacity,
        now=utc_now(),
        listener=as_run_listener(listener),
        on_outbox_changed=sender.wake,
        head_start=head_start,
    ) as driver:
        if settings.channels:
            driver.post(lambda tick: tick.after_commit.append(sender.start))
        yield driver
    deliver_outbox(sender, warn)


def _adopt(run_id: int, chain: Chain, driver: Driver, tick: Tick) -> RunRecord:
    record = read_live_run(tick.tx, run_id)
    if record.waits_for:
        raise Refused(f"run {run_id} now {record.reason}. See: {run_action('show', run_id)}")
    if is_driven(tick.tx, record, tick.now) or not driver.adopt(record, tick, chain):
        raise Refused(f"another process has just taken up run {run_id}. See: {run_action('show', run_id)}")
    return record


def _run_request(
    context: Context,
    chain: Chain,
    given: Mapping[str, object],
    planned: datetime,
    job: str | None,
    options: StartOptions,
) -> RunRequest:
    context.permissions.check_start(chain)
    context.permissions.check_waivers(options.waive)
    # A waived need may name a chain that is gone.
    if not options.waive and (problems := context.workspace.need_problems(chain)):
        raise InvalidDefinition(problems)
    return RunRequest(
        chain=chain,
        given=given,
        planned=planned,
        user=context.user,
        job=job,
        again=options.again,
        overrides=options.overrides,
        start_at=[chain.step_named(step) for step in options.start_at],
        reason=options.reason,
        waive=options.waive,
        guard=options.guard,
        workspace=context.workspace,
    )


def _are_equal(
    read: Callable[[object, datetime], object], one: object, other: object, planned: datetime
) -> bool:
    try:
        return read(one, planned) == read(other, planned)
    except ValueError:
        return False


def _report_detached(
    store: Store, context: Context, record: RunRecord, execution: ExecutionOptions
) -> RunReport:
    with store.read() as tx:
        report = with_explanation(tx, context, read_report(tx, context, record.id, utc_now()))
        will_be_driven = execution.will_hand_over or has_scheduler(tx, report.at)
    if report.run.state is RunState.QUEUED and not will_be_driven:
        execution.warn(f"no scheduler is running, so run {record.id} waits. Start one: chainflow scheduler")
    return report


def _drive_in_foreground(
    store: Store,
    context: Context,
    chain: Chain,
    execution: ExecutionOptions,
    begin: Callable[[Driver, Tick], RunRecord],
) -> RunReport:
    capacity = execution.max_parallel or chain.spec.max_parallel or DEFAULT_MAX_PARALLEL
    started = []
    with foreground_driver(
        store, context, capacity, execution.warn, execution.listener, execution.head_start
    ) as driver:
        received = drive(Foreground(driver, lambda tick: started.append(begin(driver, tick))))
    if received and execution.on_signal:
        execution.on_signal(received[0])
    with store.read() as tx:
        return read_report(tx, context, started[0].id, utc_now(), chain)

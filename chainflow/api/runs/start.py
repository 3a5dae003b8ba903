"""Start, restart or resume a run: in this process, or by handing it to a scheduler."""

import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial

from sqlalchemy import Connection

from chainflow.api.context import open_store
from chainflow.api.runs import control
from chainflow.api.runs.lookup import find_run
from chainflow.api.runs.report import RunReport, read_report
from chainflow.api.runs.warnings import cautions
from chainflow.definitions.chain import Chain
from chainflow.engine.handlers.task_builder import TaskBuilder
from chainflow.engine.launch import serial
from chainflow.engine.launch.open import PreparedRun, RunRequest, open_run, prepare
from chainflow.engine.launch.replaced_files import replaced_files
from chainflow.engine.launch.verdict_cache import cached_verdict
from chainflow.engine.runtime import repository
from chainflow.engine.runtime.command_delivery import read_live_run, send_command
from chainflow.engine.runtime.driver import Driver, RunListener
from chainflow.engine.runtime.loop import Foreground, drive
from chainflow.engine.runtime.ownership import has_scheduler, is_driven
from chainflow.engine.runtime.tick import Tick
from chainflow.engine.state.operator_commands import OperatorCommand
from chainflow.notify.sender import OutboxSender
from chainflow.protocols.environment import user_name, utc_now
from chainflow.protocols.errors import BadInput, Refused
from chainflow.protocols.records import RestartOverrides, RunOptions, RunRecord
from chainflow.protocols.states import RunState, Verdict
from chainflow.scheduler.catalog_sync import sync_chain
from chainflow.store.database import Store
from chainflow.store.queries import definitions, runs
from chainflow.workspace.files import Workspace
from chainflow.workspace.folder import Folder

DEFAULT_MAX_PARALLEL = 8


@dataclass(frozen=True, kw_only=True)
class Order:
    """What a person asks of a start or a restart."""

    params: Mapping[str, object] = field(default_factory=dict)
    steering: RestartOverrides = field(default_factory=RestartOverrides)
    start_at: Sequence[str] = ()
    again: bool = False
    reason: str | None = None
    user: str = field(default_factory=user_name)


@dataclass(frozen=True, kw_only=True)
class Manner:
    """How the run is to be driven, and who hears of it."""

    warn: Callable[[str], None]
    watcher: RunListener | None = None
    max_parallel: int | None = None
    detach: bool = False
    # The caller sees to it that a detached run gets a driver.
    will_hand_over: bool = False
    # Called afterwards with the signal that stopped the run, if one did.
    on_signal: Callable[[signal.Signals], None] | None = None


def launch_of(workspace: Workspace, target: str, order: Order, *, is_job: bool = False) -> RunRequest:
    """For a chain, or for a job's chain with the job's parameters. A name of both means the chain, unless `is_job`."""
    file, job_name = (workspace.find_job(target) if is_job else None) or workspace.find(target)
    chain = workspace.chain(file)
    job = chain.spec.jobs[job_name] if job_name else None
    planned = utc_now().astimezone(workspace.zone(job)).replace(microsecond=0)
    given = {**(job.params_for(planned) if job else {}), **order.params}
    return _launch(workspace, chain, given, planned, job_name, order)


def relaunch_of(workspace: Workspace, reference: str | int, order: Order) -> RunRequest:
    """For the instance of an earlier run, on today's definition."""
    with open_store(workspace.folder) as store, store.read() as tx:
        named = find_run(tx, reference)
        if named.parent_id:
            root = repository.root_of(tx, named).id
            command = f"chainflow restart {root}{' --again' if order.again else ''}"
            raise Refused(f"run {named.id} is nested in run {root}. Restart that: {command}")
        (last,) = runs.latest(tx, instance_id=named.instance_id)
        file = workspace.folder.root / definitions.file_of(tx, last.digest)
    is_in_place = file.is_file() and workspace.name_of(file) == last.chain_name
    chain = workspace.chain(file if is_in_place else workspace.find(last.chain_name)[0])
    earlier = {name: text for name, text in last.params.items() if name in chain.spec.params}
    for name in order.params.keys() & earlier.keys():
        param = chain.spec.params[name]
        if param.identifying and not _are_equal(param.read, order.params[name], earlier[name], last.planned):
            raise BadInput(
                f"'{name}' identifies the instance, so a restart keeps it at {earlier[name]}."
                f" For another value: chainflow run {chain.name} -p {name}=..."
            )
    job = last.job_name if last.job_name in chain.spec.jobs else None
    launch = _launch(workspace, chain, earlier | dict(order.params), last.planned, job, order)
    return replace(launch, instance_id=last.instance_id)


def plan(folder: Folder, launch: RunRequest) -> PreparedRun:
    """What `start` would do. It changes nothing."""
    with Store.open(folder.store) as store, store.read() as tx:
        return prepare(tx, launch, utc_now())


def start(workspace: Workspace, launch: RunRequest, manner: Manner) -> RunReport:
    chain = launch.chain
    launch = replace(launch, options=RunOptions(max_parallel=manner.max_parallel))
    with Store.open(workspace.folder.store) as store:
        judgement = cached_verdict(store, chain)
        if judgement.verdict in (Verdict.STALLS, Verdict.UNDECIDED) and chain.spec.on_stall != "wait":
            manner.warn(f"{chain.name} may stall: {judgement.problem} See: chainflow validate {chain.file}")
        warnings: list[str] = []
        openings: list[PreparedRun] = []

        def opened(tx: Connection, now: datetime) -> RunRecord:
            sync_chain(tx, workspace, chain, judgement, now)
            openings.append(opening := prepare(tx, launch, now))
            record = open_run(tx, opening, now)
            warnings.extend(opening.warnings)
            hold = serial.find_block(tx, record, now) if chain.spec.serial else None
            if hold and not hold.clears_by_itself and not manner.detach:
                raise Refused(
                    f"{hold.reason}\nTo have this one wait its turn under the scheduler, add --detach"
                )
            warnings.extend(
                [f"run {record.id} waits: {hold.reason}"]
                if hold
                else cautions(tx, workspace.folder, opening, record)
            )
            return record

        def warn() -> None:
            # After the commit, since the store must not be locked while files are hashed.
            for warning in (*warnings, *replaced_files(openings[0], workspace.folder.root)):
                manner.warn(warning)

        def begin(driver: Driver, tick: Tick) -> RunRecord:
            record = opened(tick.tx, tick.now)
            driver.adopt(record, tick, chain)
            tick.after_commit.append(warn)
            return record

        if not manner.detach:
            return _in_foreground(store, workspace, chain, manner, begin)
        with store.write() as tx:
            record = opened(tx, utc_now())
        warn()
        return _detached(store, record, manner)


def resume(
    workspace: Workspace, reference: str | int, act: OperatorCommand, manner: Manner
) -> tuple[RunReport, bool]:
    """Also says whether the run was left to another process."""
    with open_store(workspace.folder) as store:
        with store.read() as tx:
            record = read_live_run(tx, find_run(tx, reference).id)
            root = repository.root_of(tx, record)
            is_elsewhere, chain = is_driven(tx, root, utc_now()), definitions.pinned(tx, root.digest)
        if is_elsewhere or manner.detach:
            send_command(store, record.id, act, requeue=True)
            return _detached(store, root, manner), True

        def begin(driver: Driver, tick: Tick) -> RunRecord:
            adopted = _adopt(root.id, chain, driver, tick)
            driver.apply(act, driver.runs[record.id], tick)
            return adopted

        return _in_foreground(store, workspace, chain, manner, begin), False


def take_up(workspace: Workspace, run_id: int, manner: Manner) -> RunReport:
    """Drive a queued or dead run here, as a scheduler would."""
    with open_store(workspace.folder) as store:
        with store.read() as tx:
            root = repository.root_of(tx, read_live_run(tx, find_run(tx, run_id).id))
            chain = definitions.pinned(tx, root.digest)
        return _in_foreground(store, workspace, chain, manner, partial(_adopt, root.id, chain))


@contextmanager
def foreground_driver(
    store: Store,
    workspace: Workspace,
    capacity: int,
    warn: Callable[[str], None],
    listener: RunListener | None = None,
) -> Iterator[Driver]:
    """Yield a driver whose notifications are sent from its first commit on, and for a short while after it closes."""
    folder, settings = workspace.folder, workspace.settings.spec
    sender = OutboxSender(store, folder, settings.channels)
    with Driver(
        store,
        TaskBuilder(folder, settings),
        role="run",
        capacity=capacity,
        now=utc_now(),
        listener=listener,
        on_outbox_changed=sender.wake,
    ) as driver:
        if settings.channels:
            driver.post(lambda tick: tick.after_commit.append(sender.start))
        yield driver
    control.deliver(sender, warn)


def _adopt(run_id: int, chain: Chain, driver: Driver, tick: Tick) -> RunRecord:
    record = read_live_run(tick.tx, run_id)
    if is_driven(tick.tx, record, tick.now) or not driver.adopt(record, tick, chain):
        raise Refused(f"another process has just taken up run {run_id}. See: chainflow show {run_id}")
    return record


def _launch(
    workspace: Workspace,
    chain: Chain,
    given: Mapping[str, object],
    planned: datetime,
    job: str | None,
    order: Order,
) -> RunRequest:
    return RunRequest(
        chain=chain,
        given=given,
        planned=planned,
        user=order.user,
        job=job,
        again=order.again,
        overrides=order.steering,
        start_at=[chain.step_named(step) for step in order.start_at],
        reason=order.reason,
        workspace=workspace,
    )


def _are_equal(
    read: Callable[[object, datetime], object], one: object, other: object, planned: datetime
) -> bool:
    try:
        return read(one, planned) == read(other, planned)
    except ValueError:
        return False


def _detached(store: Store, record: RunRecord, manner: Manner) -> RunReport:
    with store.read() as tx:
        found = read_report(tx, record.id, utc_now())
        will_be_driven = manner.will_hand_over or has_scheduler(tx, found.at)
    if found.run.state is RunState.QUEUED and not will_be_driven:
        manner.warn(f"no scheduler is running, so run {record.id} waits. Start one: chainflow scheduler")
    return found


def _in_foreground(
    store: Store,
    workspace: Workspace,
    chain: Chain,
    manner: Manner,
    begin: Callable[[Driver, Tick], RunRecord],
) -> RunReport:
    capacity = manner.max_parallel or chain.spec.max_parallel or DEFAULT_MAX_PARALLEL
    begun = []
    with foreground_driver(store, workspace, capacity, manner.warn, manner.watcher) as driver:
        received = drive(Foreground(driver, lambda tick: begun.append(begin(driver, tick))))
    if received and manner.on_signal:
        manner.on_signal(received[0])
    with store.read() as tx:
        return read_report(tx, begun[0].id, utc_now(), chain)

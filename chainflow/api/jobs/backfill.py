"""Run a job for the times that it had in the past."""

import signal
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, time, timedelta
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

from sqlalchemy import Connection

from chainflow.api.context import open_store
from chainflow.api.runs.start import DEFAULT_MAX_PARALLEL, Order, foreground_driver
from chainflow.calendars.model import YEARS
from chainflow.definitions.params import bind, written
from chainflow.engine.launch import serial
from chainflow.engine.launch.identity import identify
from chainflow.engine.launch.open import RunRequest, open_run, prepare
from chainflow.engine.launch.verdict_cache import cached_verdict
from chainflow.engine.runtime.driver import Driver
from chainflow.engine.runtime.loop import Foreground, drive
from chainflow.engine.runtime.ownership import is_driven
from chainflow.engine.runtime.tick import Tick
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import BadInput, Refused, suggest
from chainflow.protocols.formats import read_date, read_datetime
from chainflow.scheduler.active_definitions import LoadedJob
from chainflow.scheduler.catalog_sync import load_job, sync_chain
from chainflow.store.database import Store
from chainflow.store.queries import instances, jobs, runs
from chainflow.workspace.files import Workspace

MOST_FIRINGS = 10_000
RUN, RESTART, SKIP, REFUSED, NOT_RUN = "run", "restart", "skip", "refused", "not run"


@dataclass
class Slot:
    """One planned time."""

    launch: RunRequest
    params: dict[str, str]
    plan: str
    reason: str | None = None
    run_id: int | None = None
    # The state that its run came to, or why it had none.
    outcome: str | None = None
    # Of rows that its run would insert a second time.
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Backfill:
    job: LoadedJob
    slots: list[Slot]
    warnings: list[str]

    @property
    def to_do(self) -> list[Slot]:
        return [slot for slot in self.slots if slot.plan in (RUN, RESTART)]


def plan(workspace: Workspace, wanted: str, first: str, last: str, order: Order) -> Backfill:
    """Changes nothing. `first` and `last` are as a person typed them."""
    file, name = workspace.find_job(wanted) or workspace.find(wanted)
    chain, now = workspace.chain(file), utc_now()
    if name is None and len(chain.spec.jobs) != 1:
        raise BadInput(
            f"'{wanted}' is a chain, and a backfill wants a job. {suggest('', chain.spec.jobs, 'jobs in it')}"
        )
    name = name or next(iter(chain.spec.jobs))
    with open_store(workspace.folder) as store, store.read() as tx:
        record = jobs.get(tx, name)
        job = load_job(workspace, chain, name, record.anchor if record else now)
        begin, end = _moment("--from", first, time.min, job.zone), _moment("--to", last, time.max, job.zone)
        seen: dict[str, Slot] = {}
        slots = [_slot(tx, job, planned, order, seen, now) for planned in _times(job, begin, end, now)]
    ahead = job.timetable.next_after(now) if job.timetable else None
    warnings = ["times that have not come yet are left out."] if ahead and ahead <= end else []
    warnings += [
        f"{job.format_time(slot.launch.planned)}: {text}" for slot in slots for text in slot.warnings
    ]
    return Backfill(job, slots, warnings)


def carry_out(
    workspace: Workspace,
    work: Backfill,
    parallel: int,
    on_end: Callable[[Slot], None],
    warn: Callable[[str], None],
) -> None:
    """Gives each slot its outcome. A failure does not hold up the others, unless the chain is serial."""
    chain = work.job.chain
    if chain.spec.serial and parallel > 1:
        warn(f"{chain.name} is serial, so its runs go one at a time.")
        parallel = 1
    capacity = parallel * (chain.spec.max_parallel or DEFAULT_MAX_PARALLEL)
    with open_store(workspace.folder) as store:
        judgement = cached_verdict(store, chain)
        with store.write() as tx:
            sync_chain(tx, workspace, chain, judgement, utc_now())
        with foreground_driver(store, workspace, capacity, warn) as driver:
            drive(_BackfillWorkload(driver, store, work, parallel, on_end))
    for slot in work.slots:
        slot.outcome = slot.outcome or (NOT_RUN if slot.plan in (RUN, RESTART) else slot.plan)


class _BackfillWorkload(Foreground):
    """Opens the run of each planned time as soon as there is room for it."""

    def __init__(
        self, driver: Driver, store: Store, work: Backfill, parallel: int, on_end: Callable[[Slot], None]
    ) -> None:
        super().__init__(driver)
        self._store, self._job, self._parallel, self._on_end = store, work.job, parallel, on_end
        self._waiting = deque(work.to_do)
        self._begun: list[Slot] = []
        self._has_just_begun = False

    @property
    def has_work(self) -> bool:
        return bool(self._waiting or self._begun) or super().has_work

    def advance(self) -> None:
        self._tick()
        self._report_ends()
        self._has_just_begun = False
        if self._waiting and len(self._begun) < self._parallel:
            self._tick(self._begin)

    def wait_for_work(self) -> None:
        self._driver.wait(utc_now(), at_most=0 if self._has_just_begun and not self._driver.runs else 0.25)

    def on_signal(self, received: Sequence[signal.Signals]) -> None:
        self._waiting.clear()
        super().on_signal(received)

    def _report_ends(self) -> None:
        for slot in [each for each in self._begun if each.run_id not in self._driver.runs]:
            self._begun.remove(slot)
            with self._store.read() as tx:
                if run := runs.get(tx, slot.run_id) if slot.run_id else None:
                    slot.outcome, slot.reason = run.state, run.reason if run.error_code != 0 else None
            if self._job.chain.spec.serial and slot.outcome != "SUCCEEDED":
                self._waiting.clear()
            self._on_end(slot)

    def _begin(self, tick: Tick) -> None:
        tx, job = tick.tx, self._job
        live = [] if job.spec.overlap == "allow" else jobs.live_runs(tx, job.name)
        others = [run for run in live if run.started_at and is_driven(tx, run, tick.now)]
        if not self._waiting or len(others) >= self._parallel:
            return
        slot, run, refusal = self._waiting[0], None, None
        try:
            with tx.begin_nested():
                opened = open_run(tx, prepare(tx, slot.launch, tick.now), tick.now)
                hold = serial.find_block(tx, opened, tick.now) if job.chain.spec.serial else None
                if hold and not hold.clears_by_itself:
                    raise Refused(hold.reason)
            self._driver.adopt(run := opened, tick, job.chain)
        except (BadInput, Refused) as error:
            refusal = str(error)

        def committed() -> None:
            slot.run_id, slot.outcome, slot.reason = (run.id, None, None) if run else (None, REFUSED, refusal)
            self._begun.append(self._waiting.popleft())
            self._has_just_begun = True

        tick.after_commit.append(committed)


def _moment(option: str, text: str, of_day: time, zone: ZoneInfo) -> datetime:
    try:
        moment = read_datetime(text)
    except ValueError as error:
        raise BadInput(f"{option}: {error}") from None
    with suppress(ValueError):
        moment = datetime.combine(read_date(text), of_day)
    if moment.year not in YEARS:
        raise BadInput(f"{option}: the year must be from {YEARS.start} to {YEARS.stop - 1}.")
    return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)


def _times(job: LoadedJob, begin: datetime, end: datetime, now: datetime) -> list[datetime]:
    if job.timetable is None:
        raise BadInput(f"job {job.name} has a trigger and no schedule, so it has no past times to run.")
    if end < begin:
        raise BadInput("--to is before --from. Swap them.")
    coming = job.timetable.after(begin - timedelta(microseconds=1))
    times = list(islice(takewhile(lambda moment: moment <= min(end, now), coming), MOST_FIRINGS + 1))
    if len(times) > MOST_FIRINGS:
        raise BadInput(
            f"that is more than {MOST_FIRINGS:,} firings, the limit of one backfill. Shorten the span."
        )
    if not times:
        start = f" Nothing fires before its 'start', {job.spec.start}." if job.spec.start else ""
        raise BadInput(
            f"job {job.name} has no past firing from {job.format_time(begin)} to {job.format_time(end)}.{start}"
        )
    return times


def _slot(
    tx: Connection, job: LoadedJob, planned: datetime, order: Order, seen: dict[str, Slot], now: datetime
) -> Slot:
    launch = job.run_request(planned)
    reason = f"backfill: {order.reason}" if order.reason else "backfill"
    launch = replace(launch, given={**launch.given, **order.params}, user=order.user, reason=reason)
    params = bind(job.chain.spec.params, launch.given, launch.planned)
    key = identify(job.chain, params, (job.name, launch.planned)).key
    slot = Slot(launch, {name: written(value) for name, value in params.items()}, RUN)
    if (first := seen.setdefault(key, slot)) is not slot:
        return replace(
            slot, plan=SKIP, reason=f"the same instance as {job.format_time(first.launch.planned)}"
        )
    instance = instances.find(tx, job.chain.name, key)
    if instance and instance.outcome:
        if not order.again:
            past = "was abandoned" if instance.outcome == instances.ABANDONED else "has already succeeded"
            return replace(slot, plan=SKIP, reason=f"it {past}")
        slot.launch, slot.reason = replace(launch, again=True), "again, from nothing"
    try:
        opening = prepare(tx, slot.launch, now)
    except Refused as refusal:
        return replace(slot, plan=REFUSED, reason=str(refusal))
    if opening.refusal_reasons:
        return replace(slot, plan=REFUSED, reason=opening.refusal_reasons[0])
    slot.warnings = tuple(opening.warnings)
    if opening.previous and opening.last:
        return replace(slot, plan=RESTART, reason=f"run {opening.last.id} is {opening.last.state}")
    return slot

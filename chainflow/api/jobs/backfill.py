"""Run a job for the times that it had in the past."""

import signal
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Annotated

from sqlalchemy import Connection

from chainflow.api.context import Context
from chainflow.api.jobs.past_firings import read_past_firings
from chainflow.api.runs.needs import explainer
from chainflow.api.runs.start import DEFAULT_MAX_PARALLEL, StartOptions, foreground_driver
from chainflow.api.serialize import Hidden, Key
from chainflow.definitions.params import bind, written
from chainflow.engine.launch import serial
from chainflow.engine.launch.identity import identify
from chainflow.engine.launch.open import RunRequest, last_run_for, open_run, prepare
from chainflow.engine.launch.verdict_cache import cached_verdict
from chainflow.engine.needs import requirements
from chainflow.engine.runtime.driver import Driver
from chainflow.engine.runtime.loop import Foreground, drive
from chainflow.engine.runtime.ownership import is_driven
from chainflow.engine.runtime.tick import Tick, WithFallback
from chainflow.needs.instances import instance_ref
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import BadInput, Refused
from chainflow.protocols.records import RunRecord
from chainflow.scheduler.active_definitions import LoadedJob
from chainflow.scheduler.catalog_sync import sync_chain
from chainflow.store.backends.base import StoreOutage
from chainflow.store.database import Store
from chainflow.store.queries import instances, jobs, runs

RUN, RESTART, SKIP, REFUSED, NOT_RUN = "run", "restart", "skip", "refused", "not run"


@dataclass
class BackfillFiring:
    """Says what a backfill is to do for one planned time, and what came of it."""

    planned: datetime
    params: dict[str, str]
    plan: str
    request: Hidden[RunRequest]
    # The state that its run came to, or why it had none.
    outcome: str | None = None
    run_id: Annotated[int | None, Key("run")] = None
    reason: str | None = None
    # Of rows that its run would insert a second time.
    warnings: Hidden[tuple[str, ...]] = ()
    has_unmet_needs: Hidden[bool] = False


@dataclass(frozen=True)
class Backfill:
    """Holds the firings of a job that a backfill covers."""

    job_name: Annotated[str, Key("job")]
    firings: list[BackfillFiring]
    job: Hidden[LoadedJob]
    warnings: Hidden[list[str]]

    @property
    def pending(self) -> list[BackfillFiring]:
        return [firing for firing in self.firings if firing.plan in (RUN, RESTART)]


def plan_backfill(context: Context, wanted: str, first: str, last: str, options: StartOptions) -> Backfill:
    """Decide what to do for each past firing from `first` to `last`, as a person typed them. Change nothing."""
    job, requests, warnings = read_past_firings(context, wanted, first, last, options)
    seen: dict[str, BackfillFiring] = {}
    with context.read() as tx:
        now = utc_now()
        firings = [_plan_firing(tx, job, request, options.again, seen, now) for request in requests]
    if job.chain.spec.needs:
        _refuse_those_with_unmet_needs(context, job, firings, now)
    warnings += [
        f"{job.format_time(firing.planned)}: {text}" for firing in firings for text in firing.warnings
    ]
    return Backfill(job.name, firings, job, warnings)


def run_backfill(
    context: Context,
    backfill: Backfill,
    parallel: int,
    on_end: Callable[[BackfillFiring], None],
    warn: Callable[[str], None],
) -> None:
    """Run the firings and set each one's outcome. A failure holds up no other, unless the chain is serial."""
    chain = backfill.job.chain
    if parallel > 1 and (chain.spec.serial or any(need.is_on(chain.name) for need in chain.spec.needs)):
        warn(
            f"{chain.name} {'is serial' if chain.spec.serial else 'needs itself'}, so its runs go one at a time."
        )
        parallel = 1
    capacity = parallel * (chain.spec.max_parallel or DEFAULT_MAX_PARALLEL)
    with context.open_store() as store:
        verdict = cached_verdict(store, chain)
        with store.write() as tx:
            sync_chain(tx, context.workspace, chain, verdict, utc_now())
        with foreground_driver(store, context, capacity, warn) as driver:
            drive(_BackfillWorkload(driver, store, context, backfill, parallel, on_end))
    for firing in backfill.firings:
        firing.outcome = firing.outcome or (NOT_RUN if firing.plan in (RUN, RESTART) else firing.plan)


class _BackfillWorkload(Foreground):
    """Opens the run of each planned time as soon as there is room for it."""

    def __init__(
        self,
        driver: Driver,
        store: Store,
        context: Context,
        backfill: Backfill,
        parallel: int,
        on_end: Callable[[BackfillFiring], None],
    ) -> None:
        super().__init__(driver)
        self._store, self._job, self._parallel, self._on_end = store, backfill.job, parallel, on_end
        self._context = context
        self._waiting = deque(backfill.pending)
        self._started: list[BackfillFiring] = []
        self._has_just_started = False
        self._start = WithFallback(self._start_next, lambda error: partial(self._refuse_next, error))
        # The run of the next firing, as a tick has opened it that is not known to have been committed.
        self._opened: RunRecord | None = None

    @property
    def has_work(self) -> bool:
        return bool(self._waiting or self._started) or super().has_work

    def advance(self) -> None:
        self._tick()
        with suppress(StoreOutage):
            self._report_ends()
        self._has_just_started = False
        if self._waiting and len(self._started) < self._parallel:
            self._tick(self._start)

    def wait_for_work(self) -> None:
        self._driver.wait(utc_now(), at_most=0 if self._has_just_started and not self._driver.runs else 0.25)

    def on_signal(self, received: Sequence[signal.Signals]) -> None:
        self._waiting.clear()
        super().on_signal(received)

    def _report_ends(self) -> None:
        for firing in [each for each in self._started if not self._driver.owns(each.run_id or 0)]:
            with self._store.read() as tx:
                if run := runs.get(tx, firing.run_id) if firing.run_id else None:
                    firing.outcome, firing.reason = run.state, run.reason if run.error_code != 0 else None
            self._started.remove(firing)
            if self._job.chain.spec.serial and firing.outcome != "SUCCEEDED":
                self._waiting.clear()
            self._on_end(firing)

    def _start_next(self, tick: Tick) -> None:
        tx, job = tick.tx, self._job
        if (
            self._opened
            and (run := runs.get(tx, self._opened.id))
            and run.created_at == self._opened.created_at
        ):
            tick.after_commit.append(partial(self._note_start, run, None))
            return
        live = [] if job.spec.overlap == "allow" else jobs.live_runs(tx, job.name)
        others = [run for run in live if run.started_at and is_driven(tx, run, tick.now)]
        if not self._waiting or len(others) >= self._parallel:
            return
        try:
            with tx.begin_nested():
                run = open_run(tx, prepare(tx, self._waiting[0].request, tick.now), tick.now)
                if run.waits_for:
                    raise Refused(explainer(tx, self._context, tick.now).of_run(run).reason_for(run))
                block = serial.find_block(tx, run, tick.now) if job.chain.spec.serial else None
                if block and not block.clears_by_itself:
                    raise Refused(block.reason)
        except (BadInput, Refused) as refusal:
            self._refuse_next(refusal, tick)
            return
        self._opened = run
        self._driver.adopt(run, tick, job.chain)
        tick.after_commit.append(partial(self._note_start, run, None))

    def _refuse_next(self, error: Exception, tick: Tick) -> None:
        tick.after_commit.append(partial(self._note_start, None, str(error)))

    def _note_start(self, run: RunRecord | None, refusal: str | None) -> None:
        self._opened, self._has_just_started = None, True
        if self._waiting:  # A signal may have emptied it meanwhile.
            self._started.append(firing := self._waiting.popleft())
            firing.run_id, firing.outcome, firing.reason = (
                (run.id, None, None) if run else (None, REFUSED, refusal)
            )


def _refuse_those_with_unmet_needs(
    context: Context, job: LoadedJob, firings: list[BackfillFiring], now: datetime
) -> None:
    """Plan not to run the firings that need what has not succeeded, unless an earlier one of them is to meet that."""
    chain, resolver, coming = job.chain, job.resolver, set()
    assert resolver is not None
    with context.write() as tx:
        requirements.update_dates(tx, resolver, chain)
    with context.read() as tx:
        explain = explainer(tx, context, now).of_needs
        for firing in (each for each in firings if each.plan in (RUN, RESTART)):
            instance = instance_ref(chain, firing.params)
            last = last_run_for(tx, firing.request) if firing.plan == RESTART else None
            needs = requirements.resolve(
                tx, resolver, chain, instance, now, last.options.waivers if last else ()
            )
            if missing := [
                n for n in requirements.look_up(tx, needs) if n.is_missing and n.needed not in coming
            ]:
                firing.plan, firing.reason = REFUSED, f"its needs are not met: {explain(missing)}"
                firing.has_unmet_needs = True
            else:
                coming.add(instance)


def _plan_firing(
    tx: Connection,
    job: LoadedJob,
    request: RunRequest,
    again: bool,
    seen: dict[str, BackfillFiring],
    now: datetime,
) -> BackfillFiring:
    params = bind(job.chain.spec.params, request.given, request.planned)
    key = identify(job.chain, params, (job.name, request.planned)).key
    firing = BackfillFiring(
        request.planned, {name: written(value) for name, value in params.items()}, RUN, request
    )
    if (first := seen.setdefault(key, firing)) is not firing:
        return replace(firing, plan=SKIP, reason=f"the same instance as {job.format_time(first.planned)}")
    instance = instances.find(tx, job.chain.name, key)
    if instance and instance.outcome:
        if not again:
            past = "was abandoned" if instance.outcome == instances.ABANDONED else "has already succeeded"
            return replace(firing, plan=SKIP, reason=f"it {past}")
        firing.request, firing.reason = replace(request, again=True), "again, from nothing"
    try:
        prepared = prepare(tx, firing.request, now)
    except Refused as refusal:
        return replace(firing, plan=REFUSED, reason=str(refusal))
    if prepared.refusal_reasons:
        return replace(firing, plan=REFUSED, reason=prepared.refusal_reasons[0])
    firing.warnings = tuple(prepared.warnings)
    if prepared.previous and prepared.last:
        return replace(firing, plan=RESTART, reason=f"run {prepared.last.id} is {prepared.last.state}")
    return firing

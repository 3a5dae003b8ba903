"""Keep a scheduler's plan up to date, off the thread that fires: warn of deadlines in danger, and rank the runs."""

import logging
import math
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import islice

from sqlalchemy import Connection

from chainflow.deadlines.records import deadlines_of
from chainflow.deadlines.status import DeadlineStatus
from chainflow.definitions.chain import Chain
from chainflow.engine.deadlines.warnings import next_state, warn
from chainflow.engine.runtime.driver import Driver
from chainflow.engine.runtime.faults import ErrorLog
from chainflow.planning.expected import ExpectedRun
from chainflow.protocols.environment import utc_now
from chainflow.scheduler.lookahead import deadlines
from chainflow.scheduler.lookahead.advice import PlanAdvice
from chainflow.scheduler.lookahead.planner import Lookahead, PlanScope, WorkspacePlanner
from chainflow.scheduler.workspace_snapshot import WorkspaceSnapshot
from chainflow.store.backends.base import StoreOutage
from chainflow.store.database import Store
from chainflow.store.queries import deadline_warnings, lookahead
from chainflow.store.queries.deadline_warnings import WarningState

logger = logging.getLogger("chainflow.scheduler")

POLL_SECONDS = 0.5
# The share of a core that planning may take, and the seconds of it that may be saved up.
CPU_SHARE, _MOST_CREDIT = 0.015, 0.5
# While nothing happens the plan changes only as firings come into sight, so it is seldom made anew.
_LONGEST_PAUSE, _LONGEST_PAUSE_AT_WORK = 600, 30
# While a step is at work, a plan lasts for this share of the age of the youngest run at work.
_PAUSE_SHARE = 0.05
# So that a fault far upstream does not hold the store's lock with all its warnings at once.
_MOST_AT_ONCE = 50
# How long the first runs wait for the first plan, so that they get their slots in its order.
_FIRST_PLAN_SECONDS = 1
_BEFORE_AN_ALERT = 10
_SWITCH_INTERVAL = 0.0001


@dataclass
class _Planning:
    """This is the planning by one version of the definitions."""

    snapshot: WorkspaceSnapshot
    planner: WorkspacePlanner | None = None
    # The state of the store that the last plan was made from, and for how long it holds if that stays the same.
    stamp: object = None
    valid_from: float = 0
    valid_until: float = 0


class PlanWatcher:
    """Plans whenever something has happened, within its share of a core. Without deadlines it does nothing."""

    def __init__(self, store: Store, driver: Driver) -> None:
        self._store, self._driver = store, driver
        self._planning: _Planning | None = None
        self._credit: float = _MOST_CREDIT
        self._polled_at: datetime | None = None
        self._errors = ErrorLog(logger)
        self._thread: threading.Thread | None = None
        self._woken, self._has_planned, self._is_closed = threading.Event(), threading.Event(), False

    def use(self, snapshot: WorkspaceSnapshot) -> None:
        """Plan by these definitions from now on."""
        if any(map(_has_deadline, snapshot.active.values())):
            self._planning = _Planning(snapshot)
            self._woken.set()
            if self._thread:
                self._has_planned.wait(_FIRST_PLAN_SECONDS)
        else:
            self._planning = None
        self._has_planned.set()

    def watch_in_background(self) -> None:
        self._thread = threading.Thread(target=self._watch, name="plan-watcher", daemon=True)
        self._thread.start()

    def poll(self, now: datetime) -> None:
        """Plan here and now if that is due, unless a thread sees to it."""
        if self._thread is None and not self._is_closed:
            self._plan_if_due(now)

    def close(self) -> None:
        self._is_closed = True
        self._woken.set()

    def _watch(self) -> None:
        while True:
            self._woken.wait(POLL_SECONDS if self._planning else None)
            self._woken.clear()
            if self._is_closed:
                return
            try:
                self._plan_if_due(utc_now())
            except StoreOutage:
                pass  # The driver reports it.
            except Exception as error:
                if not self._is_closed:
                    self._errors.write("cannot look ahead for deadlines in danger, and tries again", error)
            self._has_planned.set()

    def _plan_if_due(self, now: datetime) -> None:
        elapsed, self._polled_at = abs(now - (self._polled_at or now)), now
        self._credit = min(self._credit + elapsed.total_seconds() * CPU_SHARE, _MOST_CREDIT)
        if (planning := self._planning) is None or self._credit <= 0:
            return
        with self._store.read() as tx:
            stamp = lookahead.change_stamp(tx)
            if stamp == planning.stamp and planning.valid_from <= now.timestamp() < planning.valid_until:
                return
            began, is_first = time.thread_time(), planning.planner is None
            try:
                with _yielding_promptly():
                    planning.valid_until = self._plan(tx, planning, now)
            finally:
                # The first plan reads every history. Like loading the files, that is the price of an edit.
                self._credit -= 0 if is_first else time.thread_time() - began
        planning.stamp, planning.valid_from = stamp, now.timestamp()

    def _plan(self, tx: Connection, planning: _Planning, now: datetime) -> float:
        """Make a plan, and hand the driver what follows from it. Return until when it holds."""
        snapshot = planning.snapshot
        planning.planner = planning.planner or WorkspacePlanner(
            tx, snapshot.workspace, snapshot.fingerprint, snapshot.chain_named
        )
        found = planning.planner.look_ahead(tx, PlanScope(), now)
        news = list(islice(_news(found, deadline_warnings.of_coming_deadlines(tx, now)), _MOST_AT_ONCE))
        for record in (status.record for status in news if not status.record.id):
            deadline = deadlines_of(snapshot.chain_named(record.chain_name), record.job_name)[
                record.step_name
            ]
            record.warn = list(deadline.prediction_channels)
        advice, valid_until = PlanAdvice(found), _valid_until(found)
        if not self._is_closed:
            for action in (partial(self._driver.follow, advice), *(partial(warn, status) for status in news)):
                self._driver.post(action)
        return found.plan.now if len(news) == _MOST_AT_ONCE else valid_until


def _has_deadline(chain: Chain) -> bool:
    return bool(chain.deadlines(None)) or any(job.deadline for job in chain.spec.jobs.values())


def _news(found: Lookahead, warned: dict[tuple[str, str], WarningState]) -> Iterator[DeadlineStatus]:
    """Yield the deadlines whose owners are to be warned, and those that have recovered since they were."""

    def state_of(run: ExpectedRun, goal: str) -> WarningState | None:
        return warned.get((deadlines.record_of(found, run, goal).occasion, goal))

    in_danger = dict.fromkeys(deadlines.in_danger(found))
    every = ((run, goal) for run in found.plan.runs for goal in run.deadlines)
    is_any_held_up = WarningState.HELD_UP in warned.values()
    held_up = [each for each in every if is_any_held_up and state_of(*each) is WarningState.HELD_UP]
    for run, goal in in_danger | dict.fromkeys(held_up):
        state, stored = state_of(run, goal), found.deadlines.get((run, goal))
        # Whoever has stopped a run knows that it is not going to finish.
        if state is WarningState.LATE or (stored and stored.warned_at) or run.state == "STOPPED":
            continue
        if next_state(status := deadlines.status_of(found, run, goal), state):
            yield status


def _valid_until(found: Lookahead) -> float:
    """Return the first moment at which a deadline can come into danger with nothing happening."""
    plan = found.plan
    moments = [plan.now + _LONGEST_PAUSE]
    for run in plan.runs:
        if run.started is not None and any(each.is_working and each.slot for each in run.network.activities):
            moments.append(plan.now + min((plan.now - run.started) * _PAUSE_SHARE, _LONGEST_PAUSE_AT_WORK))
        if run.hold and run.hold.since > plan.now:
            moments.append(run.hold.since)
        for goal, due in run.deadlines.items():
            if due > plan.now and (finish := plan.finish_at_best(run, goal)):
                if finish > due:
                    moments.append(due)
                elif plan.finish(run, goal) is None:
                    moments.append(plan.now + due - finish)
    # An alert quotes the plan, which must be fresh by then.
    alerts = (
        each.next_alert_at.timestamp() - _BEFORE_AN_ALERT
        for each in found.deadlines.values()
        if each.next_alert_at
    )
    return min(*moments, *(moment for moment in alerts if moment > plan.now), math.inf)


@contextmanager
def _yielding_promptly() -> Iterator[None]:
    """Have Python hand its lock back soon, since the thread that fires asks for it again after each query."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_INTERVAL)
    try:
        yield
    finally:
        sys.setswitchinterval(before)

"""Start a deadline's fallbacks within a driver's ticks.

One with `stop: true` is stored as pending with its alert. From there any process can go on with it: the late run's own
driver stops that run, a scheduler stops one that has no driver, and either starts the fallback once the run has ended.
"""

import logging
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, timedelta
from functools import partial

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.engine.deadlines.fallbacks import notices
from chainflow.engine.deadlines.fallbacks.late_work import USER, LateWork, instance_of_firing
from chainflow.engine.handlers.base import DriverContext
from chainflow.engine.launch.checks import refuse_if_any
from chainflow.engine.launch.open import PreparedRun, RunRequest, open_run, prepare
from chainflow.engine.needs.requirements import stored_resolver
from chainflow.engine.runtime import recovery, repository
from chainflow.engine.runtime.command_delivery import apply_as_driver
from chainflow.engine.runtime.ownership import is_driven
from chainflow.engine.runtime.tick import Tick, TickAction, WithFallback
from chainflow.engine.state.operator_commands import OperatorCommand
from chainflow.engine.state.run import LiveRun
from chainflow.protocols.errors import BadInput, Refused
from chainflow.protocols.records import QUARANTINE, RunOptions, RunRecord
from chainflow.store.queries import deadlines, fallbacks, runs
from chainflow.store.queries.deadlines import DeadlineRecord, PendingAlert
from chainflow.store.queries.fallbacks import FallbackKey, FallbackRecord
from chainflow.workspace.files import Workspace

logger = logging.getLogger("chainflow.deadlines")

Adopt = Callable[[RunRecord, Tick, Chain], object]
AFTER_AN_ERROR = "after an error that chainflow has logged"
# A late run that has not ended this long after its steps' grace is reported.
_TIME_TO_END = timedelta(minutes=1)


class FallbackStarter:
    """Starts fallbacks, and stops the late runs that they take over from."""

    def __init__(self, context: DriverContext, live_runs: Mapping[int, LiveRun], adopt: Adopt) -> None:
        self._context, self._runs, self._adopt = context, live_runs, adopt
        # Those for which this driver has stopped a run. It stays to start them, even if it is no scheduler.
        self.awaited: set[FallbackKey] = set()

    def start(self, deadline: DeadlineRecord, alert: PendingAlert, tick: Tick) -> str:
        """Start the alert's fallback, or begin to make way for it. Return what the alert is to say of that."""
        channels = list(dict.fromkeys([*alert["to"], *deadline.warn]))
        fallback = FallbackRecord(
            deadline_id=deadline.id,
            alert=alert["number"],
            name=str(alert["start"]),
            channels=channels,
            takes_over=alert.get("stop", False),
        )
        work = None
        if fallback.takes_over:
            fallback.firing_instance = instance_of_firing(tick.tx, self._workspace(), deadline)
            work = LateWork(tick.tx, deadline, fallback.firing_instance)
        outcome = self._advance(fallback, deadline, work, tick)
        fallbacks.add(tick.tx, fallback)
        if not (fallback.is_pending or fallback.run_id):
            others = [channel for channel in channels if channel not in alert["to"]]
            self._report(fallback, deadline, "was not started", outcome, tick, others)
        self._log(deadline, outcome, tick)
        return outcome

    def poll(self, tx: Connection, now: datetime, *, is_scheduler: bool = False) -> Iterator[TickAction]:
        """Yield an action for each pending fallback that this driver can take further."""
        pending = fallbacks.pending(tx)
        self.awaited.intersection_update(fallback.key for fallback in pending)
        for fallback in pending:
            deadline = deadlines.get(tx, fallback.deadline_id)
            assert deadline is not None
            live = LateWork(tx, deadline, fallback.firing_instance).live_runs
            is_due = any(run.id in self._runs and not run.pending_final_state for run in live)
            if is_scheduler or fallback.key in self.awaited:
                is_due |= (
                    not live or _is_overdue(fallback, now) or any(_has_no_driver(tx, r, now) for r in live)
                )
            if is_due:
                yield self._action_for(fallback.key)

    def _action_for(self, key: FallbackKey) -> TickAction:
        return WithFallback(partial(self._go_on, key), lambda _: partial(self._give_up, key))

    def _go_on(self, key: FallbackKey, tick: Tick) -> None:
        # Read again, now that we alone may write: another process may have been here since we looked.
        fallback, deadline = fallbacks.get_pending(tick.tx, key), deadlines.get(tick.tx, key[0])
        if fallback is None or deadline is None:
            return
        work = LateWork(tick.tx, deadline, fallback.firing_instance)
        outcome = self._advance(fallback, deadline, work, tick)
        if not fallback.is_pending:
            self._log(deadline, outcome, tick)
        if not (fallback.is_pending or fallback.run_id):
            self._report(fallback, deadline, "was not started", "\n".join([outcome, *work.ways_on()]), tick)
        elif fallback.is_pending and _is_overdue(fallback, tick.now):
            fallback.overdue_at = None
            why = "The late run should have ended by now. The process that drives it may be suspended."
            self._report(fallback, deadline, "is held up", "\n".join([why, *work.ways_on()]), tick)
        fallbacks.save(tick.tx, fallback)

    def _give_up(self, key: FallbackKey, tick: Tick) -> None:
        if (fallback := fallbacks.get_pending(tick.tx, key)) and (deadline := deadlines.get(tick.tx, key[0])):
            fallback.is_pending = False
            fallbacks.save(tick.tx, fallback)
            outcome = f"The fallback {fallback.name} could not be started, {AFTER_AN_ERROR}."
            self._report(fallback, deadline, "was not started", outcome, tick)
            self._log(deadline, outcome, tick)

    def _advance(
        self, fallback: FallbackRecord, deadline: DeadlineRecord, work: LateWork | None, tick: Tick
    ) -> str:
        """Start the fallback, or leave it pending, or give it up. Return a sentence that says which."""
        tx, name, was_pending = tick.tx, fallback.name, fallback.is_pending
        fallback.is_pending, live = False, work.live_runs if work else []
        # A run that is ending may yet succeed, and is judged only once it has ended.
        if was_pending and live and all(run.pending_final_state for run in live):
            fallback.is_pending = True
            return ""
        goes_on = f" Run {live[0].id} is left to go on." if live else ""
        if work and (obstacle := work.obstacle()):
            return f"The fallback {name} is not started, since {obstacle}{goes_on}"
        try:
            # Also while a run is live, which must not be stopped for a fallback that cannot start.
            prepared = _prepare(tx, self._workspace(), name, deadline, tick.now)
            record = None if live else open_run(tx, prepared, tick.now)
        except (BadInput, Refused) as refusal:
            return f"The fallback {name} could not be started: {refusal}{goes_on}"
        if record is None:
            self._make_way(fallback, live, tick, is_new=not was_pending)
            return f"Run {live[0].id} is being stopped. The fallback {name} starts once it has ended."
        fallback.run_id = record.id
        if work:
            work.close(f"the fallback {name} (run {record.id})", tick.now)
        self._adopt(record, tick, prepared.request.chain)
        if record.waits_for:
            return f"The fallback {name} has been queued, as run {record.id}, but {record.reason}."
        return f"The fallback {name} has {'taken over' if work else 'been started'}, as run {record.id}."

    def _make_way(self, fallback: FallbackRecord, live: list[RunRecord], tick: Tick, *, is_new: bool) -> None:
        fallback.is_pending = True
        if is_new:
            grace = max(_longest_grace(repository.chain_of(tick.tx, run)) for run in live)
            fallback.overdue_at = tick.now + grace + _TIME_TO_END
        reason = f"the fallback {fallback.name} is to take over"
        for record in live:
            if record.id in self._runs or _has_no_driver(tick.tx, record, tick.now):
                self._stop(record, OperatorCommand(verb="stop", user=USER, reason=reason), tick)
                tick.after_commit.append(partial(self.awaited.add, fallback.key))

    def _stop(self, record: RunRecord, command: OperatorCommand, tick: Tick) -> None:
        """Stop a run that is this driver's, or nobody's."""
        if record.waits_for:
            recovery.close_unowned(tick.tx, record, command.by_whom("stopped"), tick.now)
        elif record.id not in self._runs:
            # As its driver we hear when its steps have ended, even those on workers.
            root = repository.root_of(tick.tx, record)
            self._adopt(root, tick, repository.chain_of(tick.tx, root))
        if (run := self._runs.get(record.id)) and tick.lock_for_update(run):
            run.process_completions(tick.now)
            if not (run.record.ended_at or run.record.pending_final_state):
                apply_as_driver(command, run, tick)
            tick.current_run = None

    def _workspace(self) -> Workspace:
        return Workspace(self._context.tasks.folder)

    def _report(
        self,
        fallback: FallbackRecord,
        deadline: DeadlineRecord,
        what: str,
        body: str,
        tick: Tick,
        channels: list[str] | None = None,
    ) -> None:
        tick.outbox_changed |= notices.report(
            tick.tx, fallback, deadline, what, body, tick.now, channels=channels
        )

    def _log(self, deadline: DeadlineRecord, outcome: str, tick: Tick) -> None:
        notices.log(tick.tx, deadline, outcome, tick.now)
        tick.after_commit.append(partial(logger.warning, "%s", outcome))


def _has_no_driver(tx: Connection, run: RunRecord, now: datetime) -> bool:
    return run.driver_id != QUARANTINE and not is_driven(tx, run, now)


def _is_overdue(fallback: FallbackRecord, now: datetime) -> bool:
    return fallback.overdue_at is not None and fallback.overdue_at <= now


def _longest_grace(chain: Chain) -> timedelta:
    own = (step.stop_grace for step in chain.steps.values())
    return max([*own, *map(_longest_grace, set(chain.children.values()))])


def _prepare(
    tx: Connection, workspace: Workspace, name: str, deadline: DeadlineRecord, now: datetime
) -> PreparedRun:
    """Prepare a run with the late firing's planned time and parameters. Raises Refused or BadInput."""
    file, job = workspace.find(name)
    chain, planned = workspace.chain(file), deadline.local(deadline.planned_at)
    late = runs.get(tx, deadline.run_id) if deadline.run_id else None
    covered = [*(late.options.fallback_for if late else ()), deadline.chain_name]
    if chain.name in covered:
        raise Refused(f"fallbacks cannot go in a circle, but {' -> '.join([*covered, chain.name])}.")
    given = {param: text for param, text in deadline.params.items() if param in chain.spec.params}
    request = RunRequest(
        chain=chain,
        given={**given, **(chain.spec.jobs[job].params_for(planned) if job else {})},
        planned=planned,
        user=USER,
        job=job,
        reason=f"the fallback for {deadline.chain_name}, planned for {planned.isoformat(' ')}",
        options=RunOptions(fallback_for=covered),
        resolver=stored_resolver(tx, workspace, now) if chain.spec.needs else None,
    )
    prepared = prepare(tx, request, now)
    refuse_if_any(prepared.refusal_reasons)
    return prepared

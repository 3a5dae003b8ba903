"""Warn the owner of a deadline that it is in danger, ahead of its alerts, and only once.

A second warning goes out only if the first was of a fault that was then mended in time, and the run is late after all.
"""

from chainflow.deadlines import messages
from chainflow.deadlines.status import DeadlineState, DeadlineStatus
from chainflow.engine.deadlines.alerts import send_notice
from chainflow.engine.deadlines.fallbacks.notices import describe_takeover
from chainflow.engine.runtime.tick import Tick
from chainflow.store.queries import deadline_warnings, deadlines
from chainflow.store.queries.deadline_warnings import WarningState


def next_state(status: DeadlineStatus, state: WarningState | None) -> WarningState | None:
    """Return the state that a prediction moves a deadline's warning to, or None if it changes nothing."""
    holdup = status.holdup
    if status.state is DeadlineState.LIKELY_LATE:
        return None if state is WarningState.LATE else WarningState.LATE
    if holdup and holdup.needs_a_person:
        # Of its own failure, the owner hears through `notify`.
        return WarningState.HELD_UP if holdup.is_upstream and state is None else None
    return WarningState.RECOVERED if state is WarningState.HELD_UP and status.slack is not None else None


def warn(status: DeadlineStatus, tick: Tick) -> None:
    """Act on a prediction. The deadline need not be stored yet, and another process may have been here first."""
    deadline = status.record
    stored = next(
        (
            each
            for each in deadlines.of_occasion(tick.tx, deadline.occasion)
            if each.step_name == deadline.step_name
        ),
        None,
    )
    if (stored and (stored.met_at or stored.warned_at)) or deadline.due_at <= tick.now:
        return
    if stored and describe_takeover(tick.tx, stored):  # Its work is now the fallback's.
        return
    before = deadline_warnings.get(tick.tx, deadline)
    if (state := next_state(status, before)) is None:
        return
    deadline_warnings.put(tick.tx, deadline, state, tick.now)
    if stored and state is WarningState.LATE:
        stored.warned_at = tick.now
        deadlines.save(tick.tx, stored)
    if before is not WarningState.HELD_UP:
        send_notice(stored or deadline, state, deadline.warn, messages.warning_notice(status), tick)

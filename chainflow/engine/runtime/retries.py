"""Try a tick again until it is committed, each time with one more remedy for what made it fail."""

from collections.abc import Callable, Sequence
from datetime import datetime

from chainflow.engine.runtime.faults import LEFT_UNDONE, ErrorLog, Faults
from chainflow.engine.runtime.tick import Tick, TickAction
from chainflow.store.backends.base import StoreOutage


def commit_with_retries(
    commit: Callable[[Tick, Sequence[TickAction]], None],
    actions: Sequence[TickAction],
    now: datetime,
    driver_id: str,
    errors: ErrorLog,
) -> Tick:
    """Return the try that was committed. An outage is raised, and so is an error of no run and no action."""
    faults = Faults()
    while True:
        tick = Tick(now, driver_id, faults)
        try:
            commit(tick, actions)
            return tick
        except StoreOutage:
            raise
        except Exception as error:
            if run := tick.current_run:
                errors.write(f"run {run.id} of {run.chain_name} met an error", error)
                if not faults.blame_run(run, error):
                    raise
            elif not tick.current_action:
                raise
            elif not faults.blame_action(tick.current_action):
                errors.write(LEFT_UNDONE, error)
                actions = [action for action in actions if action != tick.current_action]

"""Try a tick again until it is committed, each time with one more remedy for what made it fail."""

from collections.abc import Callable, Sequence
from datetime import datetime

from chainflow.engine.runtime.faults import LEFT_UNDONE, ErrorLog, Faults, RecentErrors
from chainflow.engine.runtime.tick import Tick, TickAction, WithFallback
from chainflow.store.backends.base import StoreOutage


class TickRetrier:
    """Blames each error of a tick on a run or an action, for the next try to act on."""

    def __init__(
        self, driver_id: str, commit: Callable[[Tick, Sequence[TickAction]], None], errors: ErrorLog
    ) -> None:
        self._driver_id = driver_id
        self._commit = commit
        self._errors = errors
        self._recent = RecentErrors()

    def commit(self, actions: Sequence[TickAction], now: datetime) -> Tick:
        """Return the try that was committed. An outage is raised, and so is an error of no run and no action."""
        faults = Faults(self._recent)
        while True:
            tick = Tick(now, self._driver_id, faults)
            try:
                self._commit(tick, actions)
                break
            except StoreOutage:
                raise
            except Exception as error:
                if run := tick.current_run:
                    self._errors.write(f"run {run.id} of {run.chain_name} met an error", error)
                    if not faults.blame_run(run, error):
                        raise
                elif not (action := tick.current_action):
                    raise
                elif not faults.blame_action(action):
                    self._errors.write(LEFT_UNDONE, error)
                    actions = [each for each in actions if each != action]
                    actions += [action.fallback(error)] if isinstance(action, WithFallback) else []
        faults.remember()
        for live, changes in tick.saved if self._recent else ():
            if changes.ended:
                self._recent.forget(live.root.record)
        return tick

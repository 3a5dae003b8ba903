"""Work out the state in which a run is shown: the one that is stored, or DEAD if its process is gone.

`store/queries/live_runs.py` says the same in SQL, with `shown_state` and `is_shown_as`.
"""

from datetime import datetime
from typing import Literal

from sqlalchemy import Connection

from chainflow.engine.runtime.ownership import SCHEDULER, is_alive
from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import RunState
from chainflow.store.queries import drivers
from chainflow.store.queries.live_runs import LiveDrivers

ShownState = RunState | Literal["DEAD"]


def live_drivers(tx: Connection, now: datetime) -> LiveDrivers:
    alive = [driver for driver in drivers.get_all(tx).values() if is_alive(driver, now)]
    return LiveDrivers({driver.id for driver in alive}, any(driver.role == SCHEDULER for driver in alive))


def shown_state(run: RunRecord, alive: LiveDrivers) -> ShownState:
    return "DEAD" if run.driver_id is not None and run.driver_id not in alive.ids else run.state

"""Hold back a run of a `serial` chain until the instances before it have succeeded or been abandoned."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from chainflow.engine.launch.identity import describe
from chainflow.engine.runtime.ownership import is_driven
from chainflow.engine.runtime.repository import root_of
from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import RunState
from chainflow.protocols.wording import (
    run_action,
)
from chainflow.store.queries import instances, runs


class SerialBlock(NamedTuple):
    """Why a run may not begin yet."""

    reason: str
    # The earlier instance is getting on by itself, so waiting for it makes sense.
    clears_by_itself: bool


def position(run: RunRecord) -> int:
    """Return what the runs of a serial chain begin in the order of."""
    return run.instance_id


def find_block(tx: Connection, run: RunRecord, now: datetime) -> SerialBlock | None:
    if run.options.turn:  # It has needs, and `engine/needs/waiting.py` gives it its turn by date.
        return None
    earlier = instances.unfinished(tx, run.chain_name, before=run.instance_id)
    # An old instance that is redone comes first in the order, yet must not cut in on one that is under way.
    last = runs.latest(tx, instance_id=earlier.id)[0] if earlier else runs.other_under_way(tx, run)
    if last is None:
        return None
    name = describe(run.chain_name, (earlier or instances.get(tx, last.instance_id)).identity)
    if last.state is not RunState.CHAIN_STALLED and is_driven(tx, last, now):
        return SerialBlock(
            f"the chain is serial, and {name} is still running, as run {last.id}", clears_by_itself=True
        )
    state = "DEAD" if last.driver_id and last.state is not RunState.CHAIN_STALLED else last.state
    verb, root = "resume" if last.state is RunState.QUEUED else "restart", root_of(tx, last).id
    ways = f"{run_action(verb, root)}, or {run_action('abandon', root)}"
    return SerialBlock(
        f"the chain is serial, and run {last.id} of {name} is {state}. First: {ways}", clears_by_itself=False
    )

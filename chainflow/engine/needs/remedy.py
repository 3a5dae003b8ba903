"""Give the command that mends a stale instance. It is apart from `staleness.py`, so that `status` loads little."""

from sqlalchemy import Connection

from chainflow.needs.instances import FIRING_KEYS
from chainflow.protocols.records import Staleness
from chainflow.store.queries import instances, runs


def mending_command(tx: Connection, staleness: Staleness) -> tuple[str, ...]:
    """Return the words, after "chainflow", that redo all that is stale for this reason, and nothing else."""
    return *instance_command(tx, staleness.origin), "--downstream"


def instance_command(tx: Connection, instance_id: int) -> tuple[str, ...]:
    """Return the words that start an instance again: by its latest run or, if that is purged, by its parameters."""
    if found := runs.latest(tx, instance_id=instance_id):
        return "restart", str(found[0].id)
    purged = instances.get(tx, instance_id)
    given = {name: text for name, text in purged.identity.items() if name not in FIRING_KEYS}
    params = (word for name, text in given.items() for word in ("-p", f"{name}={text}"))
    return "run", purged.chain_name, *params

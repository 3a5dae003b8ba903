"""Store instances. An instance is a chain together with the values that identify one piece of work."""

from sqlalchemy import Connection, bindparam, insert, select, update

from chainflow.protocols.records import InstanceRecord
from chainflow.store.backends.base import insert_and_get_id
from chainflow.store.schema.history import instances
from chainflow.store.schema.rows import instance_from_row

ABANDONED = "ABANDONED"

_FIND = select(instances).filter_by(chain_name=bindparam("chain"), key=bindparam("key"))
_GET = select(instances).where(instances.c.id == bindparam("instance"))
_ADD = insert(instances)
_UPDATE = update(instances).where(instances.c.id == bindparam("instance"))


def find(tx: Connection, chain_name: str, key: str) -> InstanceRecord | None:
    row = tx.execute(_FIND, {"chain": chain_name, "key": key}).mappings().first()
    return instance_from_row(row, InstanceRecord) if row else None


def get(tx: Connection, instance_id: int) -> InstanceRecord:
    return instance_from_row(tx.execute(_GET, {"instance": instance_id}).mappings().one(), InstanceRecord)


def unfinished(
    tx: Connection, chain_name: str, before: int, *, newest: bool = False
) -> InstanceRecord | None:
    """Return the chain's oldest, or newest, instance before this id that has neither succeeded nor been abandoned."""
    query = select(instances).where(
        instances.c.chain_name == chain_name, instances.c.outcome.is_(None), instances.c.id < before
    )
    query = query.order_by(instances.c.id.desc() if newest else instances.c.id).limit(1)
    row = tx.execute(query).mappings().first()
    return instance_from_row(row, InstanceRecord) if row else None


def nested_in(tx: Connection, instance_id: int) -> list[InstanceRecord]:
    query = select(instances).where(instances.c.parent_id == instance_id)
    return [instance_from_row(row, InstanceRecord) for row in tx.execute(query).mappings()]


def purged_parent_identities(tx: Connection, chain_name: str) -> list[dict[str, str]]:
    """Return the identifying parameters of the outermost instances in which purged runs of the chain were nested."""
    above = (
        select(instances.c.parent_id.label("id"))
        .where(instances.c.chain_name == chain_name, instances.c.purged, instances.c.parent_id.is_not(None))
        .cte(recursive=True)
    )
    above = above.union(select(instances.c.parent_id).where(instances.c.id == above.c.id))
    query = select(instances.c.identity).where(
        instances.c.id.in_(select(above.c.id)), instances.c.parent_id.is_(None)
    )
    return [identity for identity in tx.scalars(query) if identity]


def add(tx: Connection, instance: InstanceRecord) -> None:
    values = {name: value for name, value in vars(instance).items() if name != "id"}
    instance.id = insert_and_get_id(tx, _ADD, values)


def finish(
    tx: Connection,
    instance_id: int,
    outcome: str,
    *,
    has_nested: bool = True,
    success_run_id: int | None = None,
) -> None:
    """Record the instance's outcome, and abandon its unfinished nested instances, which nothing will restart."""
    success = {"success_run_id": success_run_id} if success_run_id else {}
    tx.execute(_UPDATE, {"instance": instance_id, "outcome": outcome, **success})
    for nested in nested_in(tx, instance_id) if has_nested else ():
        if nested.outcome is None:
            finish(tx, nested.id, ABANDONED)


def take_over(tx: Connection, instance_id: int, successor: str) -> None:
    """Abandon the instance, and record for good what has been started in its place."""
    tx.execute(_UPDATE, {"instance": instance_id, "taken_over_by": successor})
    finish(tx, instance_id, ABANDONED)


def reopen(tx: Connection, instance: InstanceRecord, generation: str) -> None:
    """Mark a finished instance as unfinished again, in this generation."""
    instance.generation, instance.outcome = generation, None
    tx.execute(_UPDATE, {"instance": instance.id, "generation": generation, "outcome": None})

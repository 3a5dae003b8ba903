"""Turn a chain's needs into the records of one run, and look up which of them are met."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.engine.needs.waivers import is_waived
from chainflow.needs.instances import InstanceRef
from chainflow.protocols.errors import BadInput, InvalidDefinition
from chainflow.store.queries import dated_instances, jobs
from chainflow.store.queries.dated_instances import InstanceLookup
from chainflow.store.queries.run_needs import NeedRecord
from chainflow.workspace.files import Workspace

if TYPE_CHECKING:
    from chainflow.needs.resolver import NeedResolver

# Over all the needs of one run.
MAX_INSTANCES = 50_000


def stored_resolver(tx: Connection, workspace: Workspace, now: datetime) -> "NeedResolver":
    """Return a resolver for the workspace's files, in which a job's INTERVAL counts from when it was first seen."""
    anchors = jobs.anchors(tx)
    return workspace.need_resolver(lambda job: anchors.get(job, now))


def update_dates(tx: Connection, resolver: "NeedResolver | None", chain: Chain) -> None:
    """See that the stored instances of a chain, and of those that it needs, have their business dates."""
    date_params = {chain.name: chain.date_param}
    for index in range(len(chain.spec.needs)):
        with suppress(BadInput):
            if resolver:
                other = resolver.bind(chain, index).other
                date_params[other.name] = other.date_param
    dated_instances.update_dates(tx, date_params)


def resolve(
    tx: Connection,
    resolver: "NeedResolver",
    chain: Chain,
    instance: InstanceRef,
    queued_at: datetime | None,
    waivers: Sequence[str] = (),
    *,
    has_earlier: bool = False,
) -> list[NeedRecord]:
    """Return a record for each instance that this one needs, without looking up whether it is met.

    Without `queued_at`, no need times out. `has_earlier` says that the chain is about to get an earlier instance.
    """
    records: dict[tuple[InstanceRef, str | None], NeedRecord] = {}
    for index, need in enumerate(chain.spec.needs):
        expires_at = queued_at + need.timeout if need.timeout and queued_at else None
        most = MAX_INSTANCES - len(records)
        for needed, problem in _needed(tx, resolver, chain, index, instance, most, has_earlier):
            new = NeedRecord(needed=needed, problem=problem, waived=is_waived(waivers, needed))
            record = records.setdefault((needed, problem), new)
            record.expires_at = min(filter(None, [record.expires_at, expires_at]), default=None)
    return list(records.values())


def look_up(tx: Connection, needs: list[NeedRecord]) -> list[NeedRecord]:
    """Set which run meets each need now, and return the needs."""
    lookup = InstanceLookup(tx, [need.needed for need in needs])
    for need in needs:
        need.met_by = None if need.problem else lookup.meeting_run(need.needed)
    return needs


def _needed(
    tx: Connection,
    resolver: "NeedResolver",
    chain: Chain,
    index: int,
    instance: InstanceRef,
    most: int,
    has_earlier: bool,
) -> Iterator[tuple[InstanceRef, str | None]]:
    """Yield what one need requires or, if that cannot be told, a stand-in with the reason. The run then waits."""
    try:
        bound = resolver.bind(chain, index)
        if bound.is_own_previous and not (has_earlier or dated_instances.has_earlier(tx, instance)):
            return
        if len(found := bound.resolve(instance).instances) > most:
            raise BadInput(
                f"with it, the run would need over {MAX_INSTANCES:,} instances, which is the limit."
            )
    except BadInput as error:
        first = error.problems[0] if isinstance(error, InvalidDefinition) else None
        problem = f"{first.position}: {first.message}" if first else str(error)
        yield InstanceRef(chain.spec.needs[index].chain, instance.date), problem
    else:
        yield from ((needed, None) for needed in found)

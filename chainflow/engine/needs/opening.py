"""Give a new run its needs, and hold back the runs that its opening concerns."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.engine.needs import edits, requirements, waiting
from chainflow.engine.needs.waivers import is_waived, read_waivers
from chainflow.needs.instances import instance_ref
from chainflow.protocols.records import InstanceRecord, RunRecord
from chainflow.store.queries import dated_instances, run_needs, runs
from chainflow.store.queries.run_needs import NeedRecord

if TYPE_CHECKING:
    from chainflow.needs.resolver import NeedResolver


class PlannedNeeds(NamedTuple):
    """These are the needs that a run would have, as they stand now."""

    records: list[NeedRecord]
    # The waivers that were asked for with it, and those that it has in all.
    new_waivers: list[str]
    waivers: list[str]
    resolver: "NeedResolver | None"

    @property
    def missing(self) -> list[NeedRecord]:
        return [record for record in self.records if record.is_missing]


def plan_needs(
    tx: Connection,
    resolver: "NeedResolver | None",
    chain: Chain,
    params: Mapping[str, str],
    queued_at: datetime | None,
    *,
    waive: Sequence[str],
    reason: str | None,
    earlier_waivers: Sequence[str],
) -> PlannedNeeds:
    """Work out the needs of a run that is yet to be opened. A chain with needs wants a resolver. Raises BadInput."""
    records = []
    if chain.spec.needs:
        assert resolver is not None
        records = requirements.look_up(
            tx, requirements.resolve(tx, resolver, chain, instance_ref(chain, params), queued_at)
        )
    chains = [need.chain for need in chain.spec.needs]
    new = read_waivers(
        waive,
        reason,
        chains,
        [record.needed for record in records],
        resolver.planner.find_chain if resolver else None,
    )
    waivers = list(dict.fromkeys([*earlier_waivers, *new]))
    for record in records:
        record.waived = is_waived(waivers, record.needed)
    return PlannedNeeds(records, new, waivers, resolver)


def on_run_opened(
    tx: Connection, run: RunRecord, chain: Chain, instance: InstanceRecord, needs: PlannedNeeds, now: datetime
) -> None:
    """Make a run that has just been stored wait if it must. If it is a redo, those that need it wait again too."""
    if chain.spec.needs:
        run_needs.put(tx, run, needs.records)
        _put_later_dates_behind(tx, run, chain, needs, now)
    if chain.spec.needs or run.options.turn:
        waiting.settle(tx, run)
    if instance.business_date:
        waiting.follow_instances(tx, chain.name, instance.business_date, now)


def _put_later_dates_behind(
    tx: Connection, run: RunRecord, chain: Chain, needs: PlannedNeeds, now: datetime
) -> None:
    """See to the chain's other runs that have not started, in case this one is for an earlier date."""

    def others(*, also_waiting: bool) -> list[RunRecord]:
        found = runs.unstarted(tx, also_waiting=also_waiting)
        return [other for other in found if other.chain_name == chain.name and other.id != run.id]

    has_own_previous = any(need.is_on(chain.name) and need.date == "previous" for need in chain.spec.needs)
    # The instance that was the earliest until now had no need of a previous one.
    if (
        has_own_previous
        and needs.resolver
        and not dated_instances.has_earlier(tx, instance_ref(chain, run.params))
    ):
        edits.refresh(tx, needs.resolver, others(also_waiting=True), now)
    if run.options.turn == "chain":
        waiting.settle_all(tx, [other.id for other in others(also_waiting=False)])

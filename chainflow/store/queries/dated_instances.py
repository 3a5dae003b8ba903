"""Find instances by their business date. A nested instance has none."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, bindparam, delete, func, insert, select, update

from chainflow.needs.instances import InstanceRef
from chainflow.protocols.records import InstanceRecord, Staleness
from chainflow.protocols.states import RunState
from chainflow.store.backends.base import has_privilege
from chainflow.store.schema.catalog import marks
from chainflow.store.schema.history import instances, runs
from chainflow.store.schema.rows import instance_from_row

# Says which parameter a chain's instances have their dates from.
_MARK = "date of "
_STALE_MARK = "stale changed by"

_MARK_VALUE = select(marks.c.value).where(marks.c.name == bindparam("mark"))
_LAST_RUN = select(func.max(runs.c.id)).where(runs.c.instance_id == instances.c.id).scalar_subquery()
_OF_CHAIN = instances.c.chain_name == bindparam("chain")
_BETWEEN = select(instances, _LAST_RUN.label("last_run_id")).where(
    _OF_CHAIN, instances.c.business_date.between(bindparam("first"), bindparam("last"))
)
_BEFORE = select(instances.c.identity).where(_OF_CHAIN, instances.c.business_date < bindparam("day"))
_FIRST_UNFINISHED = (
    select(instances)
    .where(_OF_CHAIN, instances.c.outcome.is_(None), instances.c.business_date.is_not(None))
    .order_by(instances.c.business_date, instances.c.id)
    .limit(1)
)
_UPDATE = update(instances).where(instances.c.id == bindparam("instance"))
_IS_STALE = instances.c.stale.is_not(None) & (instances.c.outcome == RunState.SUCCEEDED)


@dataclass(kw_only=True)
class DatedInstance(InstanceRecord):
    """This is an instance with its latest run, unless that has been purged."""

    last_run_id: int | None


class StaleChain(NamedTuple):
    """Counts the stale instances of one chain, and says why the earliest is."""

    chain: str
    instances: int
    first_date: date
    last_date: date
    staleness: Staleness


class InstanceLookup:
    """Holds the stored instances of some chains and dates, to tell how each that is needed stands.

    Two of them can have one date and the same parameters, as when a file arrives twice. The later is then a redo.
    """

    def __init__(self, tx: Connection, wanted: Collection[InstanceRef]) -> None:
        self._by_date: dict[tuple[str, date | None], list[DatedInstance]] = {}
        for chain, first, last in _spans(wanted):
            for instance in between(tx, chain, first, last):
                self._by_date.setdefault((chain, instance.business_date), []).append(instance)

    def matching(self, wanted: InstanceRef) -> list[DatedInstance]:
        return [
            each
            for each in self._by_date.get((wanted.chain, wanted.date), ())
            if wanted.matches(each.identity)
        ]

    def current(self, wanted: InstanceRef) -> DatedInstance | None:
        """Return the matching instance that has the latest run."""
        found = self.matching(wanted)
        return max(
            found, key=lambda each: (each.last_run_id or each.success_run_id or 0, each.id), default=None
        )

    def meeting_run(self, wanted: InstanceRef) -> int | None:
        """Return the run that meets a need for this instance: its success, while no redo of it is unfinished."""
        instance = self.current(wanted)
        return instance.success_run_id if instance and instance.outcome == RunState.SUCCEEDED else None


def between(tx: Connection, chain_name: str, first: date, last: date) -> list[DatedInstance]:
    rows = tx.execute(_BETWEEN, {"chain": chain_name, "first": first, "last": last})
    return [instance_from_row(row, DatedInstance) for row in rows.mappings()]


def has_earlier(tx: Connection, instance: InstanceRef) -> bool:
    """Return whether the chain has an instance of an earlier date, with the same further parameters."""
    query = _BEFORE if instance.params else _BEFORE.limit(1)
    with tx.execute(query, {"chain": instance.chain, "day": instance.date}) as rows:
        return any(instance.matches(identity) for identity in rows.scalars())


def first_unfinished(tx: Connection, chain_name: str) -> InstanceRecord | None:
    """Return the chain's instance of the earliest date that has neither succeeded nor been abandoned."""
    row = tx.execute(_FIRST_UNFINISHED, {"chain": chain_name}).mappings().first()
    return instance_from_row(row, InstanceRecord) if row else None


def set_stale(tx: Connection, by_instance: Mapping[int, Staleness | None], run_id: int) -> None:
    """Set or clear the marks of instances, as the success of this run requires."""
    rows = [{"instance": key, "stale": stale and stale._asdict()} for key, stale in by_instance.items()]
    if rows:
        tx.execute(_UPDATE, rows)
        tx.execute(delete(marks).where(marks.c.name == _STALE_MARK))
        tx.execute(insert(marks), {"name": _STALE_MARK, "value": str(run_id)})


def last_stale_change(tx: Connection) -> str | None:
    """Return something that is new each time that a success has changed what is stale."""
    found: str | None = tx.scalar(_MARK_VALUE, {"mark": _STALE_MARK})
    return found


def stale_after(
    tx: Connection, chain_names: Collection[str], after: InstanceRecord | None, most: int
) -> list[InstanceRecord]:
    """Return the next stale instances of these chains, by date."""
    order = instances.c.business_date, instances.c.id
    query = select(instances).where(_IS_STALE, instances.c.chain_name.in_(chain_names), order[0].is_not(None))
    if after:
        query = query.where(
            (order[0] > after.business_date) | ((order[0] == after.business_date) & (order[1] > after.id))
        )
    rows = tx.execute(query.order_by(*order).limit(most))
    return [instance_from_row(row, InstanceRecord) for row in rows.mappings()]


def set_superseded(tx: Connection, instance_id: int) -> None:
    """Forget an instance's success, since another of the same date and parameters has taken its place."""
    tx.execute(_UPDATE, {"instance": instance_id, "stale": None, "success_run_id": None})


def stale_chains(tx: Connection) -> list[StaleChain]:
    day = instances.c.business_date
    groups: Select[*tuple[Any, ...]] = select(
        instances.c.chain_name, func.count(), func.min(day), func.max(day)
    )
    first = select(instances.c.stale).where(_IS_STALE, _OF_CHAIN).order_by(day).limit(1)
    rows = tx.execute(groups.where(_IS_STALE).group_by(instances.c.chain_name)).all()
    return [
        StaleChain._make([*row, Staleness(**tx.scalar(first, {"chain": row[0]}))]) for row in sorted(rows)
    ]


def update_dates(tx: Connection, date_params: Mapping[str, str | None]) -> None:
    """Date anew the instances of those chains whose business date is now in another parameter, or in none."""
    for chain, param in date_params.items():
        mark = _MARK + chain
        if tx.scalar(_MARK_VALUE, {"mark": mark}) == param or not has_privilege(tx, "UPDATE", "instances"):
            continue
        outermost = select(instances.c.id, instances.c.identity).where(
            _OF_CHAIN, instances.c.parent_id.is_(None)
        )
        rows = tx.execute(outermost, {"chain": chain})
        if dates := [{"instance": key, "business_date": date_in(identity, param)} for key, identity in rows]:
            tx.execute(_UPDATE, dates)
        tx.execute(delete(marks).where(marks.c.name == mark))
        if param:
            tx.execute(insert(marks), {"name": mark, "value": param})


def date_in(identity: Mapping[str, str], param: str | None) -> date | None:
    try:
        return date.fromisoformat(identity[param]) if param and param in identity else None
    except ValueError:  # The parameter had another type then.
        return None


def _spans(wanted: Collection[InstanceRef]) -> Iterator[tuple[str, date, date]]:
    """Cover the instances with a few spans of dates, so that a month takes one query."""
    span: tuple[str, date, date] | None = None
    for chain, day in sorted({(each.chain, each.date) for each in wanted}):
        if span and span[0] == chain and (day - span[2]).days <= 7:
            span = chain, span[1], day
            continue
        if span:
            yield span
        span = chain, day, day
    if span:
        yield span

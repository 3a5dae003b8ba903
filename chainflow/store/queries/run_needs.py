"""Store what each run needs, and which runs have met that."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, Select, bindparam, case, delete, func, insert, select, update

from chainflow.needs.instances import FIRING_KEYS, InstanceRef
from chainflow.protocols.records import InstanceRecord, RunRecord
from chainflow.protocols.states import RunState
from chainflow.store.queries.runs import IS_UNSTARTED, is_of_chains
from chainflow.store.schema.history import instances, runs
from chainflow.store.schema.needs import run_needs
from chainflow.store.schema.rows import instance_from_row

_need = run_needs.c
_OF_RUN = select(run_needs).where(_need.run_id == bindparam("run"))
_ALL_OF_RUN = _OF_RUN.order_by(_need.position)
_MISSING = _OF_RUN.where(_need.met_by.is_(None), ~_need.waived)
_FIRST_MISSING = _MISSING.order_by(_need.expires_at.is_(None), _need.expires_at, _need.position).limit(
    bindparam("most")
)
_ON_DATE = (_need.chain_name == bindparam("chain")) & (_need.business_date == bindparam("day"))
# A subquery, so that the planner begins with the few rows of one date and not with the live runs.
_IS_UNSTARTED = select(IS_UNSTARTED).where(runs.c.id == _need.run_id).scalar_subquery()
_OF_UNSTARTED_ON_DATE = select(run_needs).where(_ON_DATE, _need.problem.is_(None), _IS_UNSTARTED)
_USES = (
    select(instances, _need.params.label("needed_params"), _need.met_by)
    .join_from(run_needs, instances, instances.c.id == _need.instance_id)
    .where(_ON_DATE, _need.met_by.is_not(None), instances.c.success_run_id == _need.run_id)
)
_HAS_STARTED = select(runs.c.started_at.is_not(None)).where(runs.c.id == _need.run_id).scalar_subquery()
_USERS = (
    select(instances, _need.params.label("needed_params"))
    .join_from(run_needs, instances, instances.c.id == _need.instance_id)
    .where(_ON_DATE, _need.met_by.is_not(None))
    .where((instances.c.success_run_id == _need.run_id) | (instances.c.outcome.is_(None) & _HAS_STARTED))
    .order_by(instances.c.id)
)
_NEEDING = (
    select(run_needs, instances.c.identity)
    .add_columns(instances.c.chain_name.label("own_chain"), instances.c.business_date.label("own_date"))
    .join_from(run_needs, instances, instances.c.id == _need.instance_id)
    .where(_ON_DATE, _need.problem.is_(None), instances.c.business_date.is_not(None))
    .order_by(_need.run_id)
)
_UPDATE = update(run_needs).filter_by(run_id=bindparam("run"), position=bindparam("at"))


@dataclass(kw_only=True)
class NeedRecord:
    """This is a row of the `run_needs` table, which explains the fields."""

    run_id: int = 0
    position: int = 0
    needed: InstanceRef
    met_by: int | None = None
    waived: bool = False
    expires_at: datetime | None = None
    problem: str | None = None

    @property
    def is_missing(self) -> bool:
        return self.met_by is None and not self.waived


class Use(NamedTuple):
    """Says that an instance's last success had a need met by a certain run."""

    user: InstanceRecord
    needed: InstanceRef
    met_by: int


def put(tx: Connection, run: RunRecord, needs: Sequence[NeedRecord]) -> None:
    """Store these as the run's needs, in place of any that it had."""
    tx.execute(delete(run_needs).where(_need.run_id == run.id))
    rows = []
    for position, need in enumerate(needs):
        need.run_id, need.position = run.id, position
        row = vars(need) | {"instance_id": run.instance_id}
        del row["needed"]
        chain, day, params = need.needed
        rows.append(row | {"chain_name": chain, "business_date": day, "params": dict(params)})
    if rows:
        tx.execute(insert(run_needs), rows)


def save(tx: Connection, needs: Collection[NeedRecord]) -> None:
    rows = [{"run": n.run_id, "at": n.position, "met_by": n.met_by, "waived": n.waived} for n in needs]
    if rows:
        tx.execute(_UPDATE, rows)


def of_run(tx: Connection, run_id: int) -> list[NeedRecord]:
    return _records(tx, _ALL_OF_RUN, run=run_id)


def missing(tx: Connection, run_id: int, most: int) -> list[NeedRecord]:
    """Return some of the run's needs that are neither met nor waived, beginning with the first to time out."""
    return _records(tx, _FIRST_MISSING, run=run_id, most=most)


def missing_of_runs(tx: Connection, run_ids: Collection[int]) -> list[NeedRecord]:
    query = select(run_needs).where(_need.run_id.in_(run_ids), _need.met_by.is_(None), ~_need.waived)
    return _records(tx, query.order_by(_need.run_id, _need.position))


def first_waiters(tx: Connection, chains: Collection[str] | None) -> list[tuple[str, int]]:
    """Return the first run that waits for each chain and date that no live run is at, with the chain waited for.

    Of each serial chain or job, the first run that waits for its turn is there too. `chains` limits the runs.
    """
    is_waiting = runs.c.ended_at.is_(None) & is_of_chains(chains)
    first = func.min(_need.run_id).label("run")
    missing = (
        select(_need.chain_name, _need.business_date, first)
        .where(_need.run_id.in_(select(runs.c.id).where(is_waiting, runs.c.waits_for == "needs")))
        .where(_need.met_by.is_(None), ~_need.waived)
        .group_by(_need.chain_name, _need.business_date)
        .subquery()
    )
    is_live = (
        select(runs.c.id).where(runs.c.instance_id == instances.c.id, runs.c.ended_at.is_(None)).exists()
    )
    # With no instance this is NULL. With several, as for further parameters, each must have a live run.
    all_live = select(func.min(case((is_live, 1), else_=0))).where(
        instances.c.chain_name == missing.c.chain_name,
        instances.c.business_date == missing.c.business_date,
        func.coalesce(instances.c.outcome, "") != RunState.SUCCEEDED.value,
    )
    for_needs = select(missing.c.chain_name, missing.c.run).where(
        func.coalesce(all_live.scalar_subquery(), 0) == 0
    )
    for_turn = (
        select(runs.c.chain_name, func.min(runs.c.id))
        .where(is_waiting, runs.c.waits_for == "turn")
        .group_by(runs.c.chain_name)
    )
    return sorted(
        ((chain, run) for chain, run in tx.execute(for_needs.union(for_turn))), key=lambda row: row[1]
    )


def of_unstarted_runs(tx: Connection) -> dict[int, list[NeedRecord]]:
    found: dict[int, list[NeedRecord]] = {}
    unstarted = select(runs.c.id).where(IS_UNSTARTED)
    query = select(run_needs).where(_need.run_id.in_(unstarted)).order_by(_need.run_id, _need.position)
    for need in _records(tx, query):
        found.setdefault(need.run_id, []).append(need)
    return found


def of_unstarted_runs_on(tx: Connection, chain_name: str, day: date) -> list[NeedRecord]:
    """Return the needs for this chain and date, of the runs that have yet to start."""
    return _records(tx, _OF_UNSTARTED_ON_DATE, chain=chain_name, day=day)


def uses_of(tx: Connection, instance: InstanceRecord) -> list[Use]:
    """Return the uses that the last successes of other instances made of this one, in any of its runs."""
    if (day := instance.business_date) is None:
        return []
    uses = []
    for row in tx.execute(_USES, {"chain": instance.chain_name, "day": day}).mappings():
        values = dict(row)
        needed = InstanceRef(instance.chain_name, day, tuple(sorted(values.pop("needed_params").items())))
        met_by = values.pop("met_by")
        if needed.matches(instance.identity):
            uses.append(Use(instance_from_row(values, InstanceRecord), needed, met_by))
    return uses


def users_of(tx: Connection, chain_name: str, day: date, identity: Mapping[str, str]) -> list[InstanceRecord]:
    """Return the instances that have used this one: in their last success or, if they are unfinished, in any run."""
    users = {}
    for row in tx.execute(_USERS, {"chain": chain_name, "day": day}).mappings():
        values = dict(row)
        needed = InstanceRef(chain_name, day, tuple(values.pop("needed_params").items()))
        if needed.matches(identity) and row["business_date"]:
            users[row["id"]] = instance_from_row(values, InstanceRecord)
    return list(users.values())


def needing(tx: Connection, chain_name: str, day: date) -> list[tuple[InstanceRef, NeedRecord]]:
    """Return the needs for this chain and date, each with the instance that has it, the oldest run first."""
    found = []
    for row in tx.execute(_NEEDING, {"chain": chain_name, "day": day}):
        further = sorted(pair for pair in row.identity.items() if pair[1] != str(row.own_date))
        params = tuple(pair for pair in further if pair[0] not in FIRING_KEYS)
        found.append((InstanceRef(row.own_chain, row.own_date, params), _record(row)))
    return found


def _records(tx: Connection, query: Select[*tuple[Any, ...]], **values: object) -> list[NeedRecord]:
    return [_record(row) for row in tx.execute(query, values)]


def _record(row: Row[*tuple[Any, ...]]) -> NeedRecord:
    return NeedRecord(
        run_id=row.run_id,
        position=row.position,
        needed=InstanceRef(row.chain_name, row.business_date, tuple(sorted(row.params.items()))),
        met_by=row.met_by,
        waived=row.waived,
        expires_at=row.expires_at,
        problem=row.problem,
    )

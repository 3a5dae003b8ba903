"""Find the newest runs that a filter asks for.

An OR would keep the database off its indexes. So each alternative is a query of its own, and their results are merged.
"""

import json
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from itertools import product
from typing import NamedTuple

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Text,
    and_,
    bindparam,
    cast,
    func,
    or_,
    select,
    text,
    true,
)

from chainflow.protocols import masked
from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import RunState
from chainflow.store.backends.base import is_postgres
from chainflow.store.queries import live_runs
from chainflow.store.queries.catalog_search import ChainScope
from chainflow.store.queries.live_runs import LIVE_IDS, LiveDrivers
from chainflow.store.schema.catalog import chains
from chainflow.store.schema.columns import is_among
from chainflow.store.schema.history import IS_UNSUCCESSFUL, runs
from chainflow.store.schema.rows import run_from_row

_Alternatives = list[ColumnElement[bool]]


class RunNames(NamedTuple):
    """Lists names of chains and of jobs."""

    chains: Collection[str]
    jobs: Collection[str]


@dataclass(frozen=True, kw_only=True)
class RunCriteria:
    """Says what a run must be like. It must meet all that is given."""

    scope: ChainScope | None = None
    chain: str | None = None
    job: str | None = None
    # It is of one of these chains or jobs.
    named: RunNames | None = None
    states: Collection[str] = ()
    # When it started or, if it never has, was created. `until` is not included.
    since: datetime | None = None
    until: datetime | None = None
    # Each parameter has one of the values.
    params: Mapping[str, Collection[str]] = field(default_factory=dict)
    before: int | None = None


class RecentRun(NamedTuple):
    """Says just enough of a run for a row of small signs."""

    id: int
    state: str
    created_at: datetime


def newest(tx: Connection, criteria: RunCriteria, drivers: LiveDrivers, count: int) -> list[RunRecord]:
    """Return up to `count` runs, the newest first."""
    matching = select(runs.c.id).where(*_required(tx, criteria))
    is_narrowed = criteria.scope or criteria.chain or criteria.job or criteria.named
    if (criteria.since or criteria.until) and not (is_narrowed or {*criteria.states} - {"SUCCEEDED"}):
        # SQLite would walk back through all the runs. A limit keeps it on the index of times, from the end.
        matching = (
            matching if is_postgres(tx) else matching.order_by(runs.c.started_at.desc()).limit(sys.maxsize)
        )
    ids: set[int] = set()
    for chosen in product(_by_name(criteria.named), _by_state(criteria.states, drivers), _by_time(criteria)):
        found = matching.where(*chosen).subquery()
        ids.update(tx.scalars(select(found.c.id).order_by(found.c.id.desc()).limit(count)))
    rows = tx.execute(select(runs).where(runs.c.id.in_(sorted(ids)[-count:])).order_by(runs.c.id.desc()))
    return [run_from_row(row) for row in rows.mappings()]


def names(tx: Connection) -> RunNames:
    """Return every name that a run has, whether or not a file still has it."""
    return RunNames(_distinct(tx, runs.c.chain_name), _distinct(tx, runs.c.job_name))


def recent(tx: Connection, of: Iterable[str], count: int, drivers: LiveDrivers) -> dict[str, list[RecentRun]]:
    """Return the latest runs of each of these chains, the oldest of them first."""
    query = (
        select(runs.c.id, live_runs.shown_state(drivers), runs.c.created_at)
        .where(runs.c.chain_name == bindparam("chain"))
        .order_by(runs.c.id.desc())
        .limit(count)
    )
    return {name: [RecentRun(*row) for row in tx.execute(query, {"chain": name})][::-1] for name in of}


def _distinct(tx: Connection, column: Column[str]) -> list[str]:
    """List a column's values with one look into its index for each, where DISTINCT would read all of it."""
    found = select(func.min(column).label("name")).cte(recursive=True)
    following = select(func.min(column)).where(column > found.c.name).scalar_subquery()
    found = found.union_all(select(following).where(found.c.name.is_not(None)))
    return list(filter(None, tx.scalars(select(found.c.name)).all()))


def _required(tx: Connection, criteria: RunCriteria) -> Iterable[ColumnElement[bool]]:
    if criteria.before is not None:
        yield runs.c.id < criteria.before
    if criteria.chain:
        yield runs.c.chain_name == criteria.chain
    if criteria.job:
        yield runs.c.job_name == criteria.job
    if criteria.scope:
        yield runs.c.chain_name.in_(
            select(chains.c.name).where(criteria.scope.holds(chains.c, chains.c.name))
        )
    for name, values in criteria.params.items():
        yield _has_param(tx, name, values)


def _has_param(tx: Connection, name: str, values: Collection[str]) -> ColumnElement[bool]:
    """Look for a parameter in the text of the JSON, which is quicker than parsing it and takes any character.

    Beside a masked value, the others are stored as pairs. The masked one is an object, and so matches no text.
    """
    position, stored = func.strpos if is_postgres(tx) else func.instr, cast(runs.c.params, Text)

    def has(pair: Callable[[str], str]) -> ColumnElement[bool]:
        return or_(*(position(stored, pair(value)) > 0 for value in sorted(values)))

    is_wrapped = position(stored, json.dumps(masked.WRAPPER)) == 2
    as_key = has(lambda value: json.dumps({name: value})[1:-1]) & ~is_wrapped
    as_pair = is_wrapped & has(lambda value: json.dumps([name, value]))
    # The first test alone rules out nearly every run.
    return has(json.dumps) & (as_key | as_pair)


def _by_name(named: RunNames | None) -> _Alternatives:
    if named is None:
        return [true()]
    asked = (runs.c.chain_name, named.chains), (runs.c.job_name, named.jobs)
    return [is_among(column, values) for column, values in asked if values]


def _by_state(states: Collection[str], drivers: LiveDrivers) -> _Alternatives:
    # A partial index is used only by a query that repeats its condition.
    indexed = {RunState.FAILED.value, RunState.STOPPED.value}
    return [
        and_(live_runs.is_shown_as(state, drivers), text(IS_UNSUCCESSFUL) if state in indexed else true())
        for state in states
    ] or [true()]


def _by_time(criteria: RunCriteria) -> _Alternatives:
    since, until = criteria.since, criteria.until
    if not (since or until):
        return [true()]

    def within(moment: ColumnElement[datetime]) -> ColumnElement[bool]:
        return and_(moment >= since if since else true(), moment < until if until else true())

    has_ended = runs.c.ended_at.is_not(None)
    return [
        has_ended & within(runs.c.started_at),
        has_ended & runs.c.started_at.is_(None) & within(runs.c.created_at),
        runs.c.id.in_(LIVE_IDS) & within(func.coalesce(runs.c.started_at, runs.c.created_at)),
    ]

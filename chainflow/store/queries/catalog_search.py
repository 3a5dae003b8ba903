"""Find the names of the chains and jobs that a filter asks for. Only one page of them is then read in full."""

from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, and_, case, exists, func, or_, select, true

from chainflow.protocols.records import Attribution
from chainflow.protocols.states import RunState
from chainflow.store import views
from chainflow.store.queries import live_runs
from chainflow.store.queries.live_runs import LiveDrivers
from chainflow.store.schema.columns import is_among
from chainflow.store.schema.history import runs

DISABLED = "DISABLED"
# A job's own state says nothing of how its last run ended.
RESULTS = (RunState.SUCCEEDED, RunState.FAILED, RunState.STOPPED)


class ChainScope(NamedTuple):
    """Selects the chains with one of these owners and one of these lists of tags, as stored. None allows any."""

    owners: Collection[str] | None
    tag_lists: Collection[str] | None
    # They must also have one of these names.
    names: Collection[str] | None = None

    def holds(self, columns: Any, name: ColumnElement[str]) -> ColumnElement[bool]:
        """Select the rows in the scope, of a table or a view that has `owner`, `tags` and a chain's `name`."""
        asked = (columns.owner, self.owners), (columns.tags, self.tag_lists), (name, self.names)
        return and_(true(), *(is_among(column, values) for column, values in asked if values is not None))


class StateCondition(NamedTuple):
    """Selects what is shown in one of these states."""

    states: Collection[str]
    drivers: LiveDrivers


def distinct_attributions(
    tx: Connection, names: Collection[str] | None = None
) -> dict[tuple[str, str], Attribution]:
    """Return each pairing of an owner and tags that some chain has, or one of these, by its two stored values."""
    view = views.source(tx, "chains").c
    query = select(view.owner, view.tags).distinct()
    rows = tx.execute(query if names is None else query.where(is_among(view.chain_name, names)))
    return {
        (owner or "", tags or ""): Attribution(owner, tags.split(",") if tags else ()) for owner, tags in rows
    }


def chains(
    tx: Connection, scope: ChainScope | None, state: StateCondition | None
) -> Select[*tuple[Any, ...]]:
    """Select the name of each chain that is asked for, and then the other texts that a search looks through."""
    view = views.source(tx, "chains").c
    query = select(view.chain_name, view.comments, view.owner, view.tags).order_by(view.chain_name)
    if state:
        newest = runs.alias()
        last_id = select(func.max(newest.c.id)).where(newest.c.chain_name == view.chain_name)
        last_run_matches = exists().where(
            runs.c.id == last_id.correlate_except(newest).scalar_subquery(),
            live_runs.shown_state(state.drivers).in_(state.states),
        )
        either: list[ColumnElement[bool]] = [view.verdict.in_(state.states)]
        if DISABLED in state.states:
            either.append(view.enabled == "FALSE")
        if {*RunState, "DEAD"}.intersection(state.states):
            either.append(last_run_matches)
        query = query.where(or_(*either))
    return query.where(scope.holds(view, view.chain_name)) if scope else query


def jobs(
    tx: Connection, scope: ChainScope | None, state: StateCondition | None, chain: str | None
) -> Select[*tuple[Any, ...]]:
    """Select the name of each job that is asked for, and then the other texts that a search looks through."""
    view = views.source(tx, "jobs").c
    query = select(view.job_name, view.job_action, view.comments, view.owner, view.tags).order_by(
        view.job_name
    )
    if chain:
        query = query.where(view.job_action == chain)
    if state:
        dead = select(runs.c.id).where(live_runs.is_shown_as("DEAD", state.drivers))
        either = []
        if own := [each for each in state.states if each not in RESULTS]:
            either.append(case((view.last_run_id.in_(dead), "DEAD"), else_=view.state).in_(own))
        if results := [each for each in state.states if each in RESULTS]:
            either.append(view.last_status.in_(results))
        query = query.where(or_(*either))
    return query.where(scope.holds(view, view.job_action)) if scope else query

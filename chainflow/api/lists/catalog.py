"""Search, filter and page the chains and the jobs."""

from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar, get_args

from sqlalchemy import Connection, Select

from chainflow.api.catalog import ChainSummary, JobState, current_catalog, read_chains, read_jobs
from chainflow.api.context import Context
from chainflow.api.jobs.detail import JobDetail, job_details
from chainflow.api.lists.query import ListQuery, Paging, Search
from chainflow.api.lists.runs import RUN_STATES
from chainflow.api.lists.scope import chain_scope
from chainflow.api.numbered_pages import PagePosition
from chainflow.api.runs.state import live_drivers
from chainflow.api.selection import Selection
from chainflow.protocols.environment import utc_now
from chainflow.protocols.states import Verdict
from chainflow.store.queries import catalog_search, run_search
from chainflow.store.queries.catalog_search import DISABLED, RESULTS, StateCondition
from chainflow.store.queries.run_search import RecentRun

ROWS_PER_PAGE = 25
CHAIN_STATES = (*Verdict, DISABLED, *RUN_STATES)
JOB_STATES = (*get_args(JobState), *RESULTS)

_Row = TypeVar("_Row")


@dataclass(frozen=True)
class ChainFilter:
    """Says which chains are wanted. A state is a verdict, DISABLED, or the state of the chain's last run."""

    search: Search
    selection: Selection
    states: frozenset[str]

    @classmethod
    def read(cls, query: ListQuery) -> Self:
        return cls(query.search(), query.selection(), query.states(CHAIN_STATES, "chain"))


@dataclass(frozen=True)
class JobFilter:
    """Says which jobs are wanted. A state is the job's own, or the result of its last run."""

    search: Search
    selection: Selection
    states: frozenset[str]
    chain: str | None

    @classmethod
    def read(cls, query: ListQuery) -> Self:
        return cls(query.search(), query.selection(), query.states(JOB_STATES, "job"), query.name("chain"))


@dataclass(frozen=True)
class CatalogPage(Generic[_Row]):
    """Holds one page of chains or jobs, in order of name."""

    rows: list[_Row]
    position: PagePosition


def search_chains(context: Context, wanted: ChainFilter, paging: Paging) -> CatalogPage[ChainSummary]:
    with current_catalog(context) as tx:
        scope = chain_scope(tx, context, wanted.selection)
        query = catalog_search.chains(tx, scope, _state_condition(tx, wanted.states))
        names, position = _page_of_names(tx, query, wanted.search, paging)
        return CatalogPage(read_chains(tx, names), position)


def search_jobs(context: Context, wanted: JobFilter, paging: Paging) -> CatalogPage[JobDetail]:
    with current_catalog(context) as tx:
        scope = chain_scope(tx, context, wanted.selection)
        query = catalog_search.jobs(tx, scope, _state_condition(tx, wanted.states), wanted.chain)
        names, position = _page_of_names(tx, query, wanted.search, paging)
        summaries = read_jobs(tx, names, context=context)
    return CatalogPage(job_details(context, summaries), position)


def recent_runs(context: Context, chains: list[ChainSummary], count: int) -> dict[str, list[RecentRun]]:
    """Return the latest `count` runs of each of these chains, the oldest of them first."""
    with context.read() as tx:
        return run_search.recent(tx, [chain.name for chain in chains], count, live_drivers(tx, utc_now()))


def _state_condition(tx: Connection, states: frozenset[str]) -> StateCondition | None:
    return StateCondition(sorted(states), live_drivers(tx, utc_now())) if states else None


def _page_of_names(
    tx: Connection, query: Select[*tuple[Any, ...]], search: Search, paging: Paging
) -> tuple[list[str], PagePosition]:
    # The search is not left to the database, since SQLite knows the letter case only of ASCII.
    if search:
        names = [row[0] for row in tx.execute(query).all() if search.matches(*row)]
    else:
        names = list(tx.scalars(query.with_only_columns(query.selected_columns[0])).all())
    return paging.take(names)

"""Search, filter and page the runs."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import NamedTuple, Self

from sqlalchemy import Connection

from chainflow.api.catalog import current_catalog
from chainflow.api.context import Context
from chainflow.api.date_span import DateFilter, read_span
from chainflow.api.lists.query import ListQuery, Search
from chainflow.api.lists.scope import chain_scope
from chainflow.api.runs.report import RunSummary, summarise_run
from chainflow.api.runs.state import live_drivers
from chainflow.api.selection import Selection
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import BadInput
from chainflow.protocols.formats import read_date
from chainflow.protocols.states import RunState
from chainflow.protocols.text import shortened
from chainflow.store.queries import run_search
from chainflow.store.queries.run_search import RunCriteria, RunNames

RUN_STATES = (*RunState, "DEAD")
RUNS_PER_PAGE = 50


@dataclass(frozen=True, kw_only=True)
class RunFilter:
    """Says which runs are wanted."""

    # In the name of the chain, or in that of the job.
    search: Search
    selection: Selection
    states: frozenset[str]
    chain: str | None
    job: str | None
    # The days on which it started or, if it never has, was queued. They are in this machine's zone, as the pages are.
    days: DateFilter
    # Each of these has one of the values.
    params: Mapping[str, set[str]]

    @classmethod
    def read(cls, query: ListQuery) -> Self:
        job = query.name("job")
        return cls(
            search=query.search(),
            selection=query.selection(),
            states=query.states(RUN_STATES, "run"),
            chain=None if job else query.name("chain"),
            job=job,
            days=read_span(query.text("from"), query.text("to")),
            params=_read_params(query.values("param")),
        )


class RunPaging(NamedTuple):
    """Asks for the runs below a number, so that new runs never shift a page."""

    before: int | None = None
    limit: int = RUNS_PER_PAGE

    @classmethod
    def read(cls, query: ListQuery) -> Self:
        limit = query.limit("For older runs, ask again with 'before'.")
        return cls(query.number("before"), limit or RUNS_PER_PAGE)


class RunPage(NamedTuple):
    """Holds some runs, the newest first."""

    runs: list[RunSummary]
    # The `before` of the next page, if there is one.
    older: int | None


def search_runs(context: Context, wanted: RunFilter, paging: RunPaging) -> RunPage:
    # A nested run has the job of its outermost one, which may be hidden.
    if wanted.job and not context.permissions.sees_job(wanted.job):
        return RunPage([], None)
    first, last = wanted.days
    # Only owners and tags come from the files.
    with current_catalog(context) if wanted.selection else context.read() as tx:
        criteria = RunCriteria(
            scope=chain_scope(tx, context, wanted.selection),
            chain=wanted.chain,
            job=wanted.job,
            named=_matching_names(tx, context, wanted.search) if wanted.search else None,
            states=sorted(wanted.states),
            since=_midnight(first) if first else None,
            until=_midnight(last + timedelta(days=1)) if last else None,
            params=wanted.params,
            before=paging.before,
        )
        alive = live_drivers(tx, utc_now())
        found = run_search.newest(tx, criteria, alive, paging.limit + 1)
        runs = [summarise_run(tx, context, run, alive) for run in found[: paging.limit]]
    return RunPage(runs, runs[-1].id if len(found) > len(runs) else None)


def _matching_names(tx: Connection, context: Context, search: Search) -> RunNames:
    chains, jobs = (filter(search.matches, names) for names in run_search.names(tx))
    return RunNames(list(chains), list(filter(context.permissions.sees_job, jobs)))


def _midnight(day: date) -> datetime:
    return datetime.combine(day, time()).astimezone()


def _read_params(texts: list[str]) -> dict[str, set[str]]:
    params: dict[str, set[str]] = {}
    for text in texts:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (equals and name.isidentifier()):
            raise BadInput(f"'param' is like day=2026-01-31, but got '{shortened(text, 60)}'.")
        params.setdefault(name, set()).update(_as_stored(value))
    return params


def _as_stored(value: str) -> set[str]:
    """Return the value, and the text that a run would have for it if the parameter were a date or a flag."""
    with suppress(ValueError):
        return {value, read_date(value).isoformat()}
    return {value, value.lower()} if value.lower() in ("true", "false") else {value}

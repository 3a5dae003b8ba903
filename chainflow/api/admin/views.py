"""Read one of the `user_scheduler_*` views."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any

from sqlalchemy import Connection

from chainflow.api.catalog import find_chain, load_changed_files
from chainflow.api.context import Context
from chainflow.api.date_span import Day, read_span
from chainflow.api.runs.state import live_drivers
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import BadInput, listing, suggest
from chainflow.store import views
from chainflow.store.backends.base import has_privilege
from chainflow.store.queries import live_runs

HISTORY_ROWS = 1000


@dataclass(frozen=True)
class ViewRows:
    """Holds the rows that were read from a view."""

    name: str
    columns: list[str]
    rows: list[dict[str, Any]]
    # There are more rows than were asked for.
    is_truncated: bool
    warning: str | None


def read_view(
    context: Context,
    name: str,
    where: Mapping[str, str],
    limit: int | None = None,
    first: Day | None = None,
    last: Day | None = None,
) -> ViewRows:
    """Read a view's rows. A `limit` of 0 means all; with none, a history gives its newest HISTORY_ROWS."""
    wanted = name.lower().removeprefix(views.PREFIX).replace("_", "-")
    if wanted not in views.QUERIES:
        raise BadInput(f"there is no view '{name}'. {suggest(wanted, views.QUERIES, 'views')}")
    columns, where = views.columns(wanted), {column.lower(): value for column, value in where.items()}
    for column in where.keys() - columns:
        raise BadInput(f"{wanted} has no column '{column}'. {suggest(column, columns, 'columns')}")
    is_history, span = wanted in views.HISTORIES, read_span(first, last)
    if any(span) and not is_history:
        raise BadInput(f"{wanted} has no dates. --from and --to go with: {listing(list(views.HISTORIES))}.")
    if wanted != "instances":  # Only the rows of this one are known to be of one chain each.
        context.permissions.check_unlimited()
    limit = HISTORY_ROWS if limit is None and is_history else limit
    with context.open_store() as store:
        # The files also say which parameter of an instance is its business date.
        needs_files = wanted == "instances" or not is_history
        warning = load_changed_files(store, context.folder) if needs_files else None
        with store.read() as tx:
            rows = views.rows(tx, wanted, where, limit and limit + 1, span, context.permissions.chains)
            warning = "\n".join(filter(None, [warning, _dead_runs_warning(tx, wanted, rows)])) or None
    shown = rows if not limit else rows[-limit:] if is_history else rows[:limit]
    if wanted == "instances":
        shown.sort(key=lambda row: (row["business_date"] or date.min, row["run_id"] or 0))
    return ViewRows(wanted, columns, shown, len(shown) < len(rows), warning)


def _dead_runs_warning(tx: Connection, view: str, rows: list[dict[str, Any]]) -> str | None:
    """Name the runs that a view shows as live although their processes are gone, if its reader may know."""
    column = {"running-chains": "run_id", "instances": "run_id", "jobs": "last_run_id"}.get(view)
    if not (column and rows and has_privilege(tx, "SELECT", "runs")):
        return None
    dead = live_runs.dead_among(tx, live_drivers(tx, utc_now()), [row[column] for row in rows])
    names = listing([f"run {run}" for run in sorted(dead)])
    return f"a view has the state that was last recorded, but these are DEAD: {names}." if dead else None


def list_instances(
    context: Context, chain: str | None, first: Day | None, last: Day | None, limit: int
) -> list[dict[str, Any]]:
    """Read the newest rows of the view `instances`, or with a `limit` of 0 all. A misspelled chain is BadInput."""
    found = read_view(context, "instances", {"chain_name": chain} if chain else {}, limit, first, last).rows
    if chain and not (found or read_view(context, "instances", {"chain_name": chain}, 1).rows):
        find_chain(context, chain)
    return found

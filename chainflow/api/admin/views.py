"""Read one of the `user_scheduler_*` views."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from chainflow.api.context import open_store
from chainflow.protocols.errors import BadInput, InvalidDefinition, suggest
from chainflow.store import views
from chainflow.store.admin import roles
from chainflow.store.database import Store
from chainflow.store.queries import catalog
from chainflow.workspace.folder import Folder

HISTORY_ROWS = 1000


@dataclass(frozen=True)
class ViewRows:
    """Holds the rows that were read from a view."""

    name: str
    columns: list[str]
    rows: list[dict[str, Any]]
    # There are more rows than were asked for.
    cut: bool
    warning: str | None


def read_view(folder: Folder, name: str, where: Mapping[str, str], limit: int | None = None) -> ViewRows:
    """Read a view's rows. A `limit` of 0 means all; with none, a history gives its newest HISTORY_ROWS."""
    wanted = name.lower().removeprefix(views.PREFIX).replace("_", "-")
    if wanted not in views.QUERIES:
        raise BadInput(f"there is no view '{name}'. {suggest(wanted, views.QUERIES, 'views')}")
    columns, where = views.columns(wanted), {column.lower(): value for column, value in where.items()}
    for column in where.keys() - columns:
        raise BadInput(f"{wanted} has no column '{column}'. {suggest(column, columns, 'columns')}")
    is_history = wanted in views.HISTORIES
    limit = HISTORY_ROWS if limit is None and is_history else limit
    with open_store(folder) as store:
        warning = None if is_history else refresh_catalog(store, folder)
        with store.read() as tx:
            rows = views.rows(tx, wanted, where, limit and limit + 1)
    shown = rows if not limit else rows[-limit:] if is_history else rows[:limit]
    return ViewRows(wanted, columns, shown, len(shown) < len(rows), warning)


def refresh_catalog(store: Store, folder: Folder) -> str | None:
    """Load the definitions into the store if their files have changed. Return a warning if that fails."""
    with store.read() as tx:
        if not roles.may_define(tx):
            return None
        # A store may be watched from a folder that has no definitions at all.
        if catalog.fingerprint(tx) == folder.fingerprint() or not folder.chains.is_dir():
            return None
    from chainflow.scheduler.catalog_sync import refresh_catalog

    try:
        flaw = refresh_catalog(store, folder, datetime.now(UTC)).settings_error
    except InvalidDefinition as error:
        return f"definitions are shown as they last were, since the settings cannot be read:\n{error}"
    if flaw is None:
        return None
    return f"the settings cannot be read, so the last good ones are in force:\n{flaw.details}"

"""Keep defining apart from running: publish a workspace's chains, and write the SQL for the roles."""

import re
from datetime import UTC, datetime
from typing import NamedTuple

from chainflow.api.context import open_store
from chainflow.protocols.environment import user_name
from chainflow.protocols.errors import BadInput, Refused, listing
from chainflow.protocols.records import LogEntry
from chainflow.store.admin import roles
from chainflow.store.queries import audit_log
from chainflow.workspace.folder import Folder


class Publication(NamedTuple):
    """Lists the chains by what publishing did to them."""

    added: list[str]
    changed: list[str]
    unchanged: list[str]
    removed: list[str]

    def __str__(self) -> str:
        return "; ".join(
            f"{change}: {listing(names, 20)}" for change, names in self._asdict().items() if names
        )


def publish(folder: Folder) -> Publication:
    """Make the workspace's chains the ones that runners may run. It publishes all of them, or none."""
    from chainflow.scheduler.catalog_sync import sync_catalog
    from chainflow.scheduler.workspace_snapshot import read_snapshot

    if not folder.chain_files():
        raise BadInput(folder.no_chains_advice)
    with open_store(folder) as store:
        with store.read() as tx:
            if not roles.may_define(tx):
                raise Refused(f"only an author may publish, and this user of {store.label} is not one.")
        snapshot = read_snapshot(store, folder)
        if errors := [
            error.details for error in (snapshot.settings_error, *snapshot.errors.values()) if error
        ]:
            raise BadInput("\n".join(["nothing was published, since not every file is sound:", *errors]))
        with store.write() as tx:
            now, before = datetime.now(UTC), roles.published_digests(tx)
            sync_catalog(tx, snapshot, now)
            roles.publish(tx, snapshot.active.values())
            publication = _compare_digests(before, roles.published_digests(tx))
            audit_log.write(
                tx, [LogEntry(at=now, operation="PUBLISH", user_name=user_name(), info=str(publication))]
            )
    return publication


def grants_script(prefix: str, schema: str) -> str:
    """Return the SQL that creates PostgreSQL's author, runner and viewer roles."""
    from chainflow.store.admin.grants import script

    if not re.fullmatch(r"[a-z_][a-z0-9_]{0,55}", prefix):
        raise BadInput(
            f"'{prefix}' cannot begin the name of a role. Use up to 56 small letters, digits and _."
        )
    if not schema:
        raise BadInput("the schema has no name. PostgreSQL's default is public.")
    return script(prefix, schema)


def _compare_digests(before: dict[str, str], after: dict[str, str]) -> Publication:
    kept = sorted(before.keys() & after.keys())
    return Publication(
        added=sorted(after.keys() - before.keys()),
        changed=[name for name in kept if before[name] != after[name]],
        unchanged=[name for name in kept if before[name] == after[name]],
        removed=sorted(before.keys() - after.keys()),
    )

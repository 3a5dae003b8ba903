"""Enforce the PostgreSQL roles: an author publishes chains, a runner runs them, and a viewer reads the views."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from sqlalchemy import Connection, delete, insert, select

from chainflow.protocols.errors import Refused
from chainflow.store.backends.base import has_privilege
from chainflow.store.queries import definitions
from chainflow.store.schema.workers import published

if TYPE_CHECKING:
    from chainflow.definitions.chain import Chain


def may_define(tx: Connection) -> bool:
    """Return whether the store's user may define chains, as an author or the owner may."""
    return has_privilege(tx, "INSERT", "definitions")


def publish(tx: Connection, chains: Iterable["Chain"]) -> None:
    """Make these chains the only ones that a runner may start."""
    tx.execute(delete(published))
    for chain in chains:
        definitions.pin(tx, chain)
        tx.execute(insert(published), {"chain_name": chain.name, "digest": chain.digest})


def published_digests(tx: Connection) -> dict[str, str]:
    """Return the digest of each published chain, by its name."""
    return {row.chain_name: row.digest for row in tx.execute(select(published))}


def check_published(tx: Connection, chain: "Chain") -> None:
    """Raise Refused if the user may not define chains, and this definition is not the published one."""
    if may_define(tx):
        return
    digest = tx.scalar(select(published.c.digest).where(published.c.chain_name == chain.name))
    if digest != chain.digest:
        state = "differs from what was published" if digest else "has not been published"
        raise Refused(
            f"the chain {chain.name} in {chain.file} {state}, and this user of the store may not define chains."
            " As an author, run: chainflow db publish"
        )

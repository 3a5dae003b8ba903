"""Store definitions and their verdicts by digest."""

from dataclasses import replace
from typing import TYPE_CHECKING

from sqlalchemy import Connection, bindparam, delete, insert, select, union

from chainflow.protocols.states import Verdict
from chainflow.store.schema.catalog import chains, last_good
from chainflow.store.schema.history import definitions, runs, verdicts
from chainflow.store.schema.workers import published

if TYPE_CHECKING:
    from chainflow.definitions.chain import Chain

_IS_PINNED = select(definitions.c.digest).where(definitions.c.digest == bindparam("digest"))


def pin(tx: Connection, chain: "Chain") -> None:
    """Store the definition and those nested in it, so that a run can keep to it whatever happens to the file."""
    if tx.scalar(_IS_PINNED, {"digest": chain.digest}) is None:
        for child in chain.children.values():
            pin(tx, child)
        row = {
            "digest": chain.digest,
            "file": chain.file,
            "text": chain.document.text,
            "programs": chain.programs,
            "inherited": chain.inherited.as_json(),
            "children": {step: child.digest for step, child in chain.children.items()},
        }
        tx.execute(insert(definitions), row)


def pinned(tx: Connection, digest: str) -> "Chain":
    """Return the stored definition with this digest."""
    # Most commands that read the store never need a definition, and its reader is slow to import.
    from chainflow.definitions.chain import Inherited
    from chainflow.definitions.loader import read_pinned_chain

    row = tx.execute(select(definitions).where(definitions.c.digest == digest)).one()
    nested = {child: pinned(tx, child) for child in set(row.children.values())}
    children = {step: nested[child] for step, child in row.children.items()}
    chain = read_pinned_chain(row.text, row.file, row.programs, Inherited(**row.inherited or {}))
    return replace(chain, children=children)


def latest(tx: Connection, chain_name: str) -> "Chain | None":
    """Return the newest definition of a chain that is stored: the catalog's, or else that of its latest run."""
    in_catalog = select(chains.c.digest).join(definitions, definitions.c.digest == chains.c.digest)
    of_run = select(runs.c.digest).where(runs.c.chain_name == chain_name).order_by(runs.c.id.desc()).limit(1)
    digest = tx.scalar(in_catalog.where(chains.c.name == chain_name)) or tx.scalar(of_run)
    return pinned(tx, digest) if digest else None


def in_force(tx: Connection) -> list[str]:
    """Return the digests that can run whatever the files say: of live runs, and the last good and published ones."""
    live = select(runs.c.digest).where(runs.c.ended_at.is_(None))
    return list(tx.scalars(union(live, select(last_good.c.digest), select(published.c.digest))))


def file_of(tx: Connection, digest: str) -> str:
    return str(tx.execute(select(definitions.c.file).where(definitions.c.digest == digest)).scalar_one())


def get_verdict(tx: Connection, digest: str, release: str) -> tuple[Verdict, str | None] | None:
    """Return the verdict and the problem that this release found for the definition, if it has proved it."""
    row = tx.execute(select(verdicts).where(verdicts.c.digest == f"{digest} {release}")).first()
    return (Verdict(row.verdict), row.problem) if row else None


def save_verdict(tx: Connection, digest: str, release: str, verdict: Verdict, problem: str | None) -> None:
    key = f"{digest} {release}"
    tx.execute(delete(verdicts).where(verdicts.c.digest == key))
    tx.execute(insert(verdicts), {"digest": key, "verdict": verdict, "problem": problem})

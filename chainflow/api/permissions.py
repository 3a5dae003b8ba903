"""Decide which chains somebody may look at and act on. The use cases ask here, so that no route has to.

Whatever is outside a person's limit is treated as if it did not exist. An action that would reach it is refused whole.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Self, TypeVar

from sqlalchemy import Connection

from chainflow.protocols.errors import Forbidden
from chainflow.protocols.people import ChainLimits, Person, Role, name_key
from chainflow.protocols.records import RunRecord
from chainflow.store.queries import catalog, definitions, runs

if TYPE_CHECKING:
    from chainflow.definitions.chain import Chain
    from chainflow.store.database import Store
    from chainflow.workspace.folder import Folder

# It names no chain, and is the same whether or not there is one.
_OUTSIDE = (
    "this may reach beyond the chains that your role is limited to, so nothing was done."
    " Ask an operator whose role has no limit."
)

_T = TypeVar("_T")


@dataclass(frozen=True)
class Permissions:
    """Says what one asker may do. The default is that of the command line and the shared tokens: anything."""

    may_act: bool = True
    limits: ChainLimits = ChainLimits()  # noqa: RUF009
    # The names that are within the limits, or None if there are no limits.
    chains: frozenset[str] | None = None
    jobs: frozenset[str] | None = None

    @classmethod
    def unlimited(cls, person: Person | None) -> Self:
        return cls(may_act=person is None or person.role is Role.OPERATOR)

    @classmethod
    def limited(cls, person: Person, store: "Store", folder: "Folder") -> Self:
        """Find a person's chains. Whose one is counts only while its file and the settings can be read."""
        from chainflow.api.catalog import load_changed_files

        settings_are_wrong = load_changed_files(store, folder) is not None
        with store.read() as tx:
            known = {} if settings_are_wrong else catalog.attributions(tx, only_valid=True)
            chain_of_job = catalog.chains_of_jobs(tx)
        # Thousands of chains have only a few owners and lists of tags between them.
        is_within = cache(lambda owner, tags: _is_within(person.limits, owner, tags))
        chains = frozenset(name for name, each in known.items() if is_within(each.owner, tuple(each.tags)))
        jobs = frozenset(job for job, chain in chain_of_job.items() if chain in chains)
        return cls(person.role is Role.OPERATOR, person.limits, chains, jobs)

    @property
    def is_limited(self) -> bool:
        return self.chains is not None

    def sees(self, chain: str) -> bool:
        return self.chains is None or chain in self.chains

    def sees_job(self, job: str | None) -> bool:
        return self.jobs is None or job in self.jobs

    def sees_all_of(self, chain: "Chain") -> bool:
        """Tell whether a chain is within the limits, with all that it nests."""
        return self.chains is None or all(self.sees(each.name) for each in with_nested(chain))

    def seen(self, by_chain: Mapping[str, _T]) -> Mapping[str, _T]:
        if self.chains is None:
            return by_chain
        return {name: each for name, each in by_chain.items() if name in self.chains}

    def check_action(self, touched: Iterable[str] = ()) -> None:
        """Raise Forbidden unless the asker may act, and on each of these chains."""
        if not self.may_act:
            raise Forbidden("a viewer can look, but not act. This needs an operator.")
        self.check_within(touched)

    def check_within(self, chains: Iterable[str]) -> None:
        """Raise Forbidden unless each of these chains is within the limits, whatever the role."""
        if self.is_limited and not all(map(self.sees, chains)):
            raise Forbidden(_OUTSIDE)

    def check_unlimited(self) -> None:
        """Raise Forbidden for a limited role, since what is asked for is not tied to particular chains."""
        if self.is_limited:
            raise Forbidden(_OUTSIDE)

    def check_start(self, chain: "Chain") -> None:
        """Check an action that may start a chain as its file has it, and so those that it nests."""
        self.check_action()
        for each in with_nested(chain) if self.is_limited else ():
            # The catalog may be a moment behind the file, or have another file of the same name.
            if not (self.sees(each.name) and _is_within(self.limits, each.spec.owner, each.spec.tags)):
                raise Forbidden(_OUTSIDE)

    def check_run(self, tx: Connection, run: RunRecord) -> None:
        """Check an action on a run, which bears on its outermost run and on all that is nested in that."""
        self.check_action()
        if self.is_limited:
            while run.parent_id and (parent := runs.get(tx, run.parent_id)):
                run = parent
            self.check_action(each.name for each in with_nested(definitions.pinned(tx, run.digest)))

    def check_waivers(self, texts: Iterable[str]) -> None:
        """Check waivers, each CHAIN or CHAIN:DATE. To go without a chain is to overrule whoever answers for it."""
        self.check_action()
        if self.chains is not None:
            keys = {name.casefold() for name in self.chains}
            if any(keys.isdisjoint({text, text.rpartition(":")[0]}) for text in map(str.casefold, texts)):
                raise Forbidden(_OUTSIDE)


def with_nested(chain: "Chain") -> Iterator["Chain"]:
    """Yield a chain and those that it nests at any depth, each once."""
    found, pending = {chain}, [chain]
    while pending:
        yield (each := pending.pop())
        pending += (new := set(each.children.values()) - found)
        found |= new


def _is_within(limits: ChainLimits, owner: str | None, tags: Iterable[str]) -> bool:
    if owner and name_key(owner) in map(name_key, limits.owners):
        return True
    return not set(map(name_key, limits.tags)).isdisjoint(map(name_key, tags))
